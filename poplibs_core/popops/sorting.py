"""Sorting, and choosing the k largest or smallest. NaN counts as greater than every number."""

from collections.abc import Callable
from collections.abc import Sequence as Many
from dataclasses import dataclass, replace
from enum import Enum
from typing import Any

import numpy as np

from poplar_core import Cost, Graph, Sequence, Tensor, Type
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.numbers import widen
from poplibs_core.poputil.call import ANY, NUMBERS, Call
from poplibs_core.poputil.estimate import sweep

__all__ = [
    "SortOrder",
    "TopKParams",
    "choose_top_k",
    "create_top_k_input",
    "sort",
    "sort_in_place",
    "sort_key_value",
    "sort_key_value_in_place",
    "top_k",
    "top_k_key_value",
    "top_k_with_permutation",
]


class SortOrder(Enum):
    NONE = "none"
    ASCENDING = "ascending"
    DESCENDING = "descending"


@dataclass(frozen=True)
class TopKParams:
    """How many values `top_k` takes, from which end, and in what order."""

    k: int
    largest: bool = True
    sort_order: SortOrder | str = SortOrder.DESCENDING
    stable_sort: bool = False
    """Whether equal keys keep their order, so that the earliest are the ones chosen."""


def _ranking(keys: np.ndarray, descending: bool, stable: bool) -> np.ndarray:
    """The positions of each row's keys, in order."""
    if not stable:
        return np.argsort(keys)[..., :: -1 if descending else 1]
    if not descending:
        return np.argsort(keys, kind="stable")
    # Reversing a stable sort would reverse equal keys too, unless they were reversed beforehand.
    return keys.shape[-1] - 1 - np.argsort(keys[..., ::-1], kind="stable")[..., ::-1]


def _chosen(keys: np.ndarray, params: TopKParams) -> np.ndarray:
    """The positions of each row's top k, in the order asked for."""
    k = params.k
    length = keys.shape[-1]
    descending = params.sort_order is SortOrder.DESCENDING
    if k == length:
        return _ranking(keys, descending, params.stable_sort)
    if params.stable_sort:
        positions = np.sort(_ranking(keys, params.largest, stable=True)[..., :k])
    else:
        positions = _unordered_top(np.argpartition, keys, params)
    order = _ranking(np.take_along_axis(keys, positions, -1), descending, params.stable_sort)
    return np.take_along_axis(positions, order, -1)


def _unordered_top(partition: Callable[..., np.ndarray], keys: np.ndarray, params: TopKParams) -> np.ndarray:
    """The top k of each row, in no order."""
    rest = keys.shape[-1] - params.k
    if params.largest:
        return partition(keys, rest)[..., rest:]
    return partition(keys, params.k - 1)[..., : params.k]


def _cost(keys: Tensor, carried: Many[Tensor], outputs: Many[Tensor], k: int) -> Callable[[Graph], Cost]:
    """PopLibs' bitonic network: it sorts runs of k, and merges them, keeping the better half each time."""
    depth = max(k - 1, 1).bit_length()
    merges = depth + 1 if k < keys.shape[-1] else 0
    stages = depth * (depth + 1) // 2 + merges
    one_stage = sweep(keys, carried, outputs, cycles=4 * len(outputs))

    def cost(graph: Graph) -> Cost:
        stage = one_stage(graph)
        held = graph.tile_elements(keys) * sum(t.type.size for t in outputs)
        return Cost(
            cycles=stage.cycles * stages,
            exchange_bytes=stage.exchange_bytes + stages * held / 2,
            temporary_bytes=stage.temporary_bytes + held,
            flops=stages * keys.size,
            syncs=stages,
        )

    return cost


def _select(
    call: Call, params: TopKParams, keys: Tensor, values: Tensor | None, outputs: Many[Tensor], prog: Sequence
) -> None:
    """Along the last dimension. A second output takes the keys' `values`, or their positions."""

    def keys_alone(_: Replica, keys: np.ndarray, out: np.ndarray) -> None:
        wide = widen(keys)
        top = wide if params.k == keys.shape[-1] else _unordered_top(np.partition, wide, params)
        ascending = out[..., ::-1] if params.sort_order is SortOrder.DESCENDING else out
        if ascending.dtype == top.dtype and ascending.flags.c_contiguous:
            ascending[...] = top
            ascending.sort()
        else:
            ascending[...] = np.sort(top)

    def with_values(_: Replica, keys: np.ndarray, *rest: np.ndarray) -> None:
        *values, top_keys, top_values = rest
        positions = _chosen(widen(keys), params)
        top_keys[...] = np.take_along_axis(keys, positions, -1)
        top_values[...] = np.take_along_axis(values[0], positions, -1) if values else positions

    carried = [] if values is None else [values]
    kernel: Callable[..., None] = keys_alone if len(outputs) == 1 else with_values
    if outputs[0].size:
        call.add(prog, kernel, [keys, *carried], outputs, _cost(keys, carried, outputs, params.k), raw=True)


def choose_top_k(
    call: Call, prog: Sequence, keys: Tensor, params: TopKParams, values: Tensor | None, second: Type | None
) -> list[Tensor]:
    """The top keys and, if `second` is a type, their `values` or else their positions."""
    if not isinstance(params, TopKParams):
        raise call.error("params", f"must be a TopKParams, not {params!r}")
    if not call.tensor("t", keys, NUMBERS).rank:
        raise call.error("t", f"is {keys}; it needs a dimension to choose along")
    k = call.whole_number("params.k", params.k, keys.shape[-1] + 1)
    order = call.member("params.sort_order", SortOrder, params.sort_order)
    if order is SortOrder.NONE:
        order = SortOrder.DESCENDING if params.largest else SortOrder.ASCENDING
    outputs = [call.output(type, [*keys.shape[:-1], k], [keys]) for type in (keys.type, second) if type]
    _select(call, replace(params, sort_order=order), keys, values, outputs, prog)
    return outputs


def create_top_k_input(
    graph: Graph, type: Any, shape: Many[int], params: TopKParams, debug_context: Context = None
) -> Tensor:
    """A variable to choose from, spread evenly."""
    return Call(graph, "popops.create_top_k_input", debug_context).output(type, shape)


def top_k(
    graph: Graph, prog: Sequence, t: Tensor, params: TopKParams, debug_context: Context = None
) -> Tensor:
    """The k largest or smallest elements along the last dimension. As in PopLibs, `prog` comes second.

    Returns
    -------
    A new tensor, whose last dimension is k. With SortOrder.NONE the best comes first.

    Raises
    ------
    PoplibsError
        If k is more than the last dimension.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> scores = box.variable([[3, 9, 1, 7]])
    >>> box.read(popops.top_k(box.graph, box.prog, scores, popops.TopKParams(2))).tolist()
    [[9, 7]]
    """
    return choose_top_k(Call(graph, "popops.top_k", debug_context), prog, t, params, None, None)[0]


def top_k_key_value(
    graph: Graph,
    prog: Sequence,
    keys: Tensor,
    values: Tensor,
    params: TopKParams,
    debug_context: Context = None,
) -> tuple[Tensor, Tensor]:
    """`top_k` of the keys, and the elements of `values` that lie in the same places."""
    call = Call(graph, "popops.top_k_key_value", debug_context)
    call.tensor("values", values, ANY, shape=call.tensor("keys", keys).shape)
    top_keys, top_values = choose_top_k(call, prog, keys, params, values, values.type)
    return top_keys, top_values


def top_k_with_permutation(
    graph: Graph, prog: Sequence, t: Tensor, params: TopKParams, debug_context: Context = None
) -> tuple[Tensor, Tensor]:
    """`top_k`, and where each came from in the last dimension, as UNSIGNED_INT."""
    call = Call(graph, "popops.top_k_with_permutation", debug_context)
    top, positions = choose_top_k(call, prog, t, params, None, Type.UNSIGNED_INT)
    return top, positions


def _sort(call: Call, tensors: dict[str, Tensor], dim: int, prog: Sequence, in_place: bool) -> Tensor:
    """Sort the tensors by the first of them, and give the last. Errors call them by their keys."""
    (name, keys), *others = tensors.items()
    (dim,) = call.dimensions("dim", [dim], call.tensor(name, keys, NUMBERS, written=in_place).rank)
    for name, values in others:
        call.tensor(name, values, ANY, shape=keys.shape, written=in_place)
    results = [t if in_place else call.output(t.type, t.shape, [t]) for t in tensors.values()]
    rolled, outputs = ([t.dim_roll(dim, t.rank - 1) for t in side] for side in (tensors.values(), results))
    params = TopKParams(keys.shape[dim], largest=False, sort_order=SortOrder.ASCENDING, stable_sort=True)
    _select(call, params, rolled[0], rolled[1] if others else None, outputs, prog)
    return results[-1]


def sort(graph: Graph, t: Tensor, dim: int, prog: Sequence, debug_context: Context = None) -> Tensor:
    """A new tensor, in ascending order along dimension `dim`. NaNs come last.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> box.read(popops.sort(box.graph, box.variable([[3, 1], [2, 4]]), 0, box.prog)).tolist()
    [[2, 1], [3, 4]]
    """
    return _sort(Call(graph, "popops.sort", debug_context), {"t": t}, dim, prog, in_place=False)


def sort_in_place(graph: Graph, t: Tensor, dim: int, prog: Sequence, debug_context: Context = None) -> None:
    """Put a tensor in ascending order along one dimension."""
    _sort(Call(graph, "popops.sort_in_place", debug_context), {"t": t}, dim, prog, in_place=True)


def sort_key_value(
    graph: Graph, k: Tensor, v: Tensor, dim: int, prog: Sequence, debug_context: Context = None
) -> Tensor:
    """The values `v`, in the order that sorts the keys `k` along one dimension. The sort is stable."""
    call = Call(graph, "popops.sort_key_value", debug_context)
    return _sort(call, {"k": k, "v": v}, dim, prog, in_place=False)


def sort_key_value_in_place(
    graph: Graph, k: Tensor, v: Tensor, dim: int, prog: Sequence, debug_context: Context = None
) -> None:
    """Sort the keys `k` along one dimension, and move the values `v` with them."""
    call = Call(graph, "popops.sort_key_value_in_place", debug_context)
    _sort(call, {"k": k, "v": v}, dim, prog, in_place=True)
