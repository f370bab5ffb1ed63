"""One call between replicas: check its tensors, make and map its results, and add its step."""

from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from gcl.calls.call import Call
from gcl.collectives.declarations import Collective
from gcl.collectives.operators import CollectiveOperator
from gcl.graph.collective_step import CollectiveStep
from gcl.graph.preparing import check_graph_and_prog
from gcl.groups.comm_group import CommGroup
from gcl.wires import WireLike
from gclsim_core.errors import InputError
from poplar_core import Graph, Sequence, Tensor, concat
from poplar_core.debug import Context, debug_name
from poplar_core.errors import InvalidTileMapping, PoplarTypeError
from poplar_core.options import Options
from poplibs_core.poputil import map_tensor_linearly

__all__ = ["GraphCall"]


class GraphCall:
    """A call's checked arguments. `new` or `into` then takes its tensors, and adds it to the program."""

    def __init__(
        self,
        collective: Collective,
        graph: Graph,
        prog: Sequence,
        group: CommGroup | str | None,
        context: Context,
        options: Options,
        *,
        op: CollectiveOperator | str | None = None,
        root: int = 0,
        wire: WireLike = None,
        accumulator: DTypeLike | None = None,
    ) -> None:
        self.name = debug_name(context, collective.name)
        check_graph_and_prog(self.name, graph, prog)
        self.graph = graph
        self.prog = prog
        self.target = graph.top_level.target
        self.call = Call.of(
            collective,
            system=self.target.system,
            replicas=graph.replication_factor,
            ipus_per_replica=self.target.num_ipus,
            group=group,
            op=op,
            root=root,
            options=options,
            wire=wire,
            accumulator=accumulator,
        )

    def new(self, data: Any) -> Any:
        """Add the collective, and return new variables for its results: a list if `data` is a list."""
        inputs = self._listed(data, "data")
        pieces = [self._pieces(each) for each in inputs]
        results = [self.graph.add_variable(each[0].type, self._shape(each), self.name) for each in pieces]
        pairs = self._paired(pieces, results)
        for piece, part in pairs:
            self._map(part, like=piece)
        self._add_step(pairs)
        return results[0] if isinstance(data, Tensor) else results

    def into(self, data: Any, destination: Any) -> None:
        """Add the collective, with its results in tensors that the caller has made."""
        inputs, results = self._listed(data, "data"), self._listed(destination, "destination")
        if len(results) != len(inputs):
            raise PoplarTypeError(f"{self.name} has {len(inputs)} tensors but {len(results)} destinations")
        pieces = [self._pieces(each) for each in inputs]
        for tensor, shape, result in zip(inputs, map(self._shape, pieces), results, strict=True):
            if (result.type, result.shape) != (tensor.type, shape):
                raise PoplarTypeError(
                    f"{self.name} of {tensor} gives {tensor.type} {list(shape)}, which {result} is not"
                )
            if not result.is_parallel_writeable():
                raise PoplarTypeError(
                    f"{self.name} cannot write to {result}, which holds constants or aliases"
                )
        self._check_apart(results)
        self._add_step(self._paired(pieces, results))

    def _listed(self, tensors: Any, what: str) -> list[Tensor]:
        listed = list(tensors) if isinstance(tensors, list | tuple) else [tensors]
        for each in listed:
            if not isinstance(each, Tensor):
                raise PoplarTypeError(
                    f"{self.name} takes a tensor or a list of them as its {what}, not {type(each).__name__}"
                )
        return listed

    def _check_apart(self, results: list[Tensor]) -> None:
        by_variable: dict[object, list[Tensor]] = {}
        for result in results:
            for variable in dict.fromkeys(result.base.variables):
                by_variable.setdefault(variable, []).append(result)
        for first, *others in by_variable.values():
            alike = [each.flatten() for each in others if each.type == first.type]
            if alike and not concat([first.flatten(), *alike]).is_parallel_writeable():
                raise PoplarTypeError(f"{self.name} has two destinations that overlap, in or beside {first}")

    def _pieces(self, tensor: Tensor) -> list[Tensor]:
        """For a reduce-scatter, what lies on each IPU. Any other collective takes the tensor whole."""
        if self.call.collective.scatters and tensor.rank != 1:
            raise InputError(f"{self.name} takes a 1-D tensor, as in GCL, not {tensor}; flatten it first")
        by_ipu = self.call.collective.scatters and self.target.num_ipus > 1
        if not by_ipu or not tensor.size:
            return [tensor]
        layout = self.graph.layout(tensor)
        if not layout.is_complete:
            raise InvalidTileMapping(f"{self.name} cuts {tensor} by IPU, so map it to tiles first")
        starts, tiles = layout.intervals
        ipus = tiles // self.target.tiles_per_ipu
        changes = np.flatnonzero(np.diff(ipus, prepend=-1))
        runs = np.column_stack([starts[changes], np.append(starts[changes[1:]], tensor.size)])
        return [concat(tensor.slices(runs[ipus[changes] == ipu].tolist())) for ipu in np.unique(ipus)]

    def _shape(self, pieces: list[Tensor]) -> tuple[int, ...]:
        """The shape of the results of these pieces, when they are joined."""
        shapes = [self.call.collective.output_shape(each.shape, self.call.groups.size) for each in pieces]
        return shapes[0] if len(shapes) == 1 else (sum(length for (length,) in shapes),)

    def _paired(self, pieces: list[list[Tensor]], results: list[Tensor]) -> list[tuple[Tensor, Tensor]]:
        """Each piece with its own part of its tensor's result."""
        pairs: list[tuple[Tensor, Tensor]] = []
        for own, result in zip(pieces, results, strict=True):
            parts = [result]
            if len(own) > 1:
                ends = accumulate((self._shape([each])[0] for each in own), initial=0)
                parts = result.slices(pairwise(ends))
            pairs += zip(own, parts, strict=True)
        return pairs

    def _map(self, output: Tensor, like: Tensor) -> None:
        """A result lies as its input does. A shard is spread over the IPU that it came from."""
        graph = self.graph
        layout = graph.layout(like)
        scatters = self.call.collective.scatters
        if scatters and graph.target.num_ipus > 1 and like.size:
            per_ipu = self.target.tiles_per_ipu
            first = int(layout.tiles[0]) // per_ipu * per_ipu
            map_tensor_linearly(graph.top_level.create_virtual_graph(first, first + per_ipu), output)
        elif not scatters and self.call.settings.optimised_layout and layout.is_complete:
            graph.set_tile_mapping(output, graph.layout(like.broadcast_to(output.shape)))
        else:
            map_tensor_linearly(graph, output)

    def _add_step(self, pairs: list[tuple[Tensor, Tensor]]) -> None:
        if pairs:
            sources, targets = zip(*pairs, strict=True)
            self.prog.add(CollectiveStep(self.call, sources, targets, self.name))
