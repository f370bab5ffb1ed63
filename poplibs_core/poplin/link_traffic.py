"""The bytes that a convolution sends between IPUs, for one cut between them and one mapping of its tensors.

An operand crosses once to each IPU that needs it, and each IPU sends its sums to where the result lies.
The few rows that a window reads beyond an IPU's own piece are not counted.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from poplar_core import Graph, Tensor
from poplar_core.graph.variables import LEAST_TILE_BYTES
from poplibs_core.poplin.tile_work import INS, Problem, piece_start

__all__ = ["BytesBetweenIpus", "Holdings", "linear_holdings", "link_traffic", "mapped_holdings"]

_SAMPLES = 1 << 12  # Elements that stand for a larger tensor.
_MOST_PIECES = 1 << 16  # A finer layout, such as a large transpose's, is taken to be unrelated to the cut.


class Holdings(NamedTuple):
    """Where one tensor lies."""

    elements: np.ndarray
    """On each IPU."""
    sample_ipus: np.ndarray | None = None
    """The IPU of each of its sampled elements. None if that has nothing to do with the problem's axes."""


class BytesBetweenIpus(NamedTuple):
    """Bytes by [sending IPU, receiving IPU]."""

    operands: np.ndarray
    results: np.ndarray


def link_traffic(
    problem: Problem, ways: tuple[int, ...], holdings: Sequence[Holdings], workers: np.ndarray
) -> BytesBetweenIpus:
    """`holdings` are the inputs', the weights' and the output's. The pieces go to the IPUs in `workers`."""
    tables = []
    for held, lengths in zip(holdings, problem.tensor_axes, strict=True):
        table = np.zeros((len(held.elements),) * 2)
        table[:, workers[: math.prod(ways)]] = _by_piece(problem, ways, held, lengths)
        np.fill_diagonal(table, 0)
        tables.append(table)
    inputs, weights, output = tables
    result_type = problem.partials_type if ways[INS] > 1 else problem.params.output_type
    return BytesBetweenIpus((inputs + weights) * problem.params.input_type.size, output.T * result_type.size)


def mapped_holdings(graph: Graph, problem: Problem, tensors: Sequence[Tensor]) -> list[Holdings]:
    """Where the inputs, the weights and the output really lie."""
    target = graph.top_level.target
    params = problem.params
    # A weight update's tensors come with their axes in another order than its problem's.
    planned = [params.input_shape, params.weights_shape, params.output_shape]
    in_order = not params.num_field_dims or [tensor.shape for tensor in tensors] == planned
    holdings = []
    for tensor in tensors:
        layout = graph.layout(tensor)
        held = Holdings(graph.tile_elements(tensor).reshape(target.num_ipus, -1).sum(axis=1))
        if in_order and tensor.size and layout.pieces <= _MOST_PIECES:
            starts, tiles = layout.intervals
            sampled = tiles[np.searchsorted(starts, _samples(tensor.size), "right") - 1]
            held = held._replace(sample_ipus=sampled // target.tiles_per_ipu)
        holdings.append(held)
    return holdings


def linear_holdings(problem: Problem) -> list[Holdings]:
    """Where they would lie if they were mapped linearly."""
    params = problem.params
    rates = problem.rates
    shapes = params.input_shape, params.weights_shape, params.output_shape
    holdings = []
    for shape, type in zip(shapes, (params.input_type, params.input_type, params.output_type), strict=True):
        size = math.prod(shape)
        on_each = max(math.ceil(size / rates.ipus), LEAST_TILE_BYTES // type.size * rates.tiles_per_ipu)
        edges = np.minimum(np.arange(rates.ipus + 1) * on_each, size)
        holdings.append(Holdings(np.diff(edges), _samples(size) // on_each if size else None))
    return holdings


def _by_piece(problem: Problem, ways: tuple[int, ...], held: Holdings, lengths: dict[int, int]) -> np.ndarray:
    """A tensor's elements by [IPU that holds them, piece that has them]."""
    pieces = math.prod(ways)
    size = int(held.elements.sum())
    if held.sample_ipus is None:
        return np.outer(held.elements, np.ones(pieces)) / math.prod(ways[axis] for axis in lengths)
    leading = _samples(size) // (size // math.prod(lengths.values()))
    indices = np.unravel_index(leading, tuple(lengths.values()))
    places = np.unravel_index(np.arange(pieces), ways)
    has = np.ones((pieces, len(leading)), bool)
    for (axis, length), index in zip(lengths.items(), indices, strict=True):
        if ways[axis] > 1:
            whole = problem.sizes[axis]
            edges = piece_start(0, whole, np.arange(ways[axis]), ways[axis], problem.grains[axis])
            has &= np.searchsorted(edges, index * whole // length, "right") - 1 == places[axis][:, None]
    counts = [np.bincount(held.sample_ipus[own], minlength=len(held.elements)) for own in has]
    return np.transpose(counts) * size / len(leading)


def _samples(size: int) -> np.ndarray:
    """One position in each of many equal stretches, at offsets that keep step with no row length."""
    if size <= _SAMPLES:
        return np.arange(size)
    stretches = np.arange(_SAMPLES)
    offsets = stretches * (math.sqrt(5) - 1) / 2 % 1
    return ((stretches + offsets) * (size / _SAMPLES)).astype(np.int64)
