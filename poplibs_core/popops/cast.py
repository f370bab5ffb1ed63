"""Converting between element types."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from poplar_core import ComputeSet, Graph, QuarterMetadata, Sequence, Tensor, Type
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.numbers import decode
from poplar_core.overloads import alternative, is_a, optional_argument
from poplibs_core.poputil.call import MOVABLE, Call, Steps
from poplibs_core.poputil.estimate import sweep
from poplibs_core.poputil.kernels import NARROW

__all__ = ["cast", "cast_with_output", "convert"]


def convert(values: np.ndarray, out: np.ndarray) -> None:
    """As C converts. Where it leaves a float's integer undefined, the result saturates, and NaN gives 0."""
    if values.dtype.kind != "f" or out.dtype.kind not in "iu":
        np.copyto(out, values, "unsafe")
        return
    if out.dtype.kind == "i" and out.itemsize >= 4 and not np.may_share_memory(values, out):
        # The processor converts to these types directly and flags what does not fit, which saves a search.
        with suppress(FloatingPointError), np.errstate(invalid="raise"):
            np.copyto(out, values, "unsafe")
            return
    limits = np.iinfo(out.dtype)
    low, past = float(limits.min), float(limits.max + 1)  # Both are exact in any float type.
    if not values.size or (values.min() >= low and values.max() < past):
        np.copyto(out, values, "unsafe")
        return
    above = values >= past
    below = values < low
    np.copyto(out, np.where(above | below | np.isnan(values), 0, values), "unsafe")
    np.copyto(out, out.dtype.type(limits.max), where=above)
    np.copyto(out, out.dtype.type(limits.min), where=below)


def _cast(call: Call, source: Tensor, destination: Tensor, prog: Steps) -> None:
    def narrowing(replica: Replica, values: np.ndarray, out: np.ndarray) -> None:
        replica.store(values, out, replica.metadata(destination) if destination.has_metadata() else None)

    def widening(replica: Replica, codes: np.ndarray, out: np.ndarray) -> None:
        metadata = replica.metadata(source) if source.has_metadata() else None
        decode(codes, out, format=metadata and metadata.format, scale=metadata.scale if metadata else 0)

    def converting(_: Replica, values: np.ndarray, out: np.ndarray) -> None:
        convert(values, out)

    kernel: Callable[..., None]
    # Between float and a narrow type there is no need of a float32 copy on the way.
    if source.type is Type.FLOAT and destination.type in NARROW:
        kernel, raw = narrowing, True
    elif source.type in NARROW and destination.type is Type.FLOAT:
        kernel, raw = widening, True
    else:
        kernel = converting
        raw = source.type is destination.type and not source.has_metadata()
    call.add(prog, kernel, [source], [destination], sweep(destination, [source], cycles=2), raw=raw)


def _cast_into(
    graph: Graph, src: Tensor, dst: Tensor, debug_context: Context | ComputeSet = None
) -> Sequence | None:
    if isinstance(debug_context, ComputeSet):
        cast_with_output(graph, src, dst, debug_context)
        return None
    prog = Sequence()
    cast_with_output(graph, src, dst, prog, debug_context)
    return prog


@alternative(2, is_a(Tensor), _cast_into)
@optional_argument(3, "metadata", is_a(Tensor | QuarterMetadata))
def cast(
    graph: Graph,
    src: Tensor,
    dst_type: Any,
    prog: Sequence,
    debug_context: Context = None,
    *,
    metadata: Tensor | QuarterMetadata | None = None,
) -> Tensor:
    """A tensor's values in another type, as a new tensor.

    With a tensor in place of the type, `cast(graph, src, dst)` returns a program that casts into `dst`, and
    `cast(graph, src, dst, compute_set)` adds that step to the set.

    Parameters
    ----------
    dst_type
        A float that becomes an integer is rounded towards zero. One beyond the type's range saturates.
    metadata
        The FP8 format and scale, which are needed exactly when the type is QUARTER. It may also come
        straight after the type.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popops
    >>> box = Sandbox()
    >>> box.read(popops.cast(box.graph, box.variable([-1.75, 0.1, 1e10]), "int", box.prog)).tolist()
    [-1, 0, 2147483647]
    >>> from poplar_core import F143, FLOAT, QUARTER, QuarterMetadata
    >>> fp8 = popops.cast(box.graph, box.variable([1.3]), QUARTER, QuarterMetadata(F143, 0), box.prog)
    >>> box.read(popops.cast(box.graph, fp8, FLOAT, box.prog)).tolist()
    [1.25]
    """
    call = Call(graph, "popops.cast", debug_context)
    call.tensor("src", src, MOVABLE)
    type = call.element_type("dst_type", dst_type, MOVABLE)
    if type.requires_metadata != (metadata is not None):
        need = "is needed" if metadata is None else "is only for quarter, and cannot be given"
        raise call.error("metadata", f"{need} for a cast to {type}")
    if isinstance(metadata, Tensor):
        metadata = call.snapshot(call.scalar("metadata", metadata, [Type.QUARTER_METADATA]), prog)
    out = call.output(type, src.shape, [src], metadata)
    _cast(call, src, out, prog)
    return out


def cast_with_output(
    graph: Graph, src: Tensor, dst: Tensor, prog: Steps, debug_context: Context = None
) -> None:
    """`cast`, into a tensor of the same shape. A QUARTER `dst` is encoded as its own metadata says."""
    call = Call(graph, "popops.cast_with_output", debug_context)
    call.tensor("src", src, MOVABLE)
    _cast(call, src, call.tensor("dst", dst, MOVABLE, shape=src.shape, written=True), prog)
