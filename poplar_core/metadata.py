"""Making the tensors that hold FP8 metadata."""

from typing import Any

import numpy as np

from poplar_core.debug import Context, DebugContext, debug_name
from poplar_core.engine.replica import Replica
from poplar_core.errors import ApplicationRuntimeError, ControlProgramError, TensorMetadataError
from poplar_core.graph import Graph
from poplar_core.numbers import FloatFormat, QuarterMetadata
from poplar_core.programs.kernel import Kernel
from poplar_core.programs.protocol import Cost, Sequence
from poplar_core.tensors.tensor import Tensor
from poplar_core.types import QUARTER_METADATA

__all__ = ["create_constant_metadata_tensor", "create_variable_metadata_tensor", "set_metadata_tensor"]


def create_constant_metadata_tensor(
    graph: Graph, format: FloatFormat | str, scale: int, debug_context: Context = "metadata"
) -> Tensor:
    """A constant on tile 0 that holds an FP8 format, F143 or F152, and a scale from -32 to 31."""
    tensor = graph.add_constant(QUARTER_METADATA, [], QuarterMetadata(format, scale), debug_context)
    graph.set_tile_mapping(tensor, 0)
    return tensor


def create_variable_metadata_tensor(
    graph: Graph,
    format: FloatFormat | str,
    scale: int | Tensor,
    prog: Sequence | Any = None,
    debug_context: Context = "metadata",
) -> Tensor:
    """A variable on tile 0 that holds an FP8 format and a scale.

    `scale` is the number to start from, or a tensor, which a step that is added to `prog` will read.
    """
    name = prog if isinstance(prog, str | DebugContext) else debug_context
    tensor = graph.add_variable(QUARTER_METADATA, [], debug_context=name)
    graph.set_tile_mapping(tensor, 0)
    if not isinstance(scale, Tensor):
        graph.set_initial_value(tensor, QuarterMetadata(format, scale))
    elif isinstance(prog, Sequence):
        set_metadata_tensor(graph, format, scale, tensor, prog, debug_context)
    else:
        raise ControlProgramError(f"a scale that is a tensor, such as {scale}, needs a program to read it")
    return tensor


def set_metadata_tensor(
    graph: Graph,
    format: FloatFormat | str,
    scale: Tensor,
    metadata: Tensor,
    prog: Sequence,
    debug_context: Context = None,
) -> None:
    """Add a step that writes `metadata`, from a fixed format and a scale that is known only at run time."""
    format = QuarterMetadata(format).format
    if not scale.type.is_integer or scale.size != 1:
        raise TensorMetadataError(f"the scale of FP8 metadata must be one integer, not {scale}")
    if metadata.type is not QUARTER_METADATA or metadata.size != 1:
        raise TensorMetadataError(f"FP8 metadata goes into one QUARTER_METADATA, not {metadata}")

    def pack(replica: Replica, value: np.ndarray, out: np.ndarray) -> None:
        try:
            out[...] = QuarterMetadata(format, value.item()).get_binary()
        except TensorMetadataError as reason:
            raise ApplicationRuntimeError(f"{scale}: {reason}") from None

    cost = Cost(graph.tile_elements(metadata) * graph.target.workers)
    prog.add(Kernel(debug_name(debug_context, "setMetadataTensor"), pack, [scale], [metadata], cost))
