"""Sorting, padding, encodings, pooling, recurrent layers and Cholesky, beside numpy and scipy."""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

import numpy as np
import scipy.linalg
import scipy.special

from benchmarks.harness import Row
from benchmarks.poplibs import Case, time_operation
from poplar_core import FLOAT, Graph, Sequence, Tensor
from poplibs_core import poplin, popnn, popops, poputil
from poplibs_core.popnn import gru, lstm, pooling

__all__ = ["measure"]

RANDOM = np.random.default_rng(0)
SIDE = 1500
REPEATS = 3  # In each run, since starting one takes half as long as the quickest of these operations.


def _normal(*shape: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32)


def _whole_tensors() -> Iterator[Case]:
    a = _normal(SIDE, SIDE)
    labels = RANDOM.integers(SIDE, size=SIDE, dtype=np.uint32)
    levels = np.linspace(-3, 3, 30, dtype=np.float32)
    counters = np.zeros(a.size, np.int32)
    flags = a < 9
    tables = a.reshape(10, -1, SIDE)
    rows = labels.reshape(10, -1, 1) // 10
    definite = a @ a.T / SIDE + np.eye(SIDE, dtype=np.float32)
    tall = a.reshape(-1, 10)
    columns = RANDOM.integers(10, size=len(tall), dtype=np.uint32)

    def top(graph: Graph, t: Tensor, prog: Sequence) -> None:
        popops.top_k_with_permutation(graph, prog, t, popops.TopKParams(10))

    def numpy_top() -> object:
        best = np.argpartition(a, -10)[:, -10:]
        best = np.take_along_axis(best, np.argsort(-np.take_along_axis(a, best, 1)), 1)
        return np.take_along_axis(a, best, 1), best

    def pad(graph: Graph, t: Tensor, prog: Sequence) -> None:
        poputil.duplicate(graph, popops.pad(graph, t, [2, 2], [2, 2]), prog)

    def numpy_one_hot() -> object:
        hot = np.zeros_like(a)
        hot[np.arange(SIDE), labels] = 1
        return hot

    def numpy_sort_by() -> object:
        return np.take_along_axis(a, np.argsort(a, kind="stable"), 1)

    def numpy_grouped_add() -> None:
        np.add.at(updated, (np.arange(10)[:, None], rows[..., 0]), tables)

    updated = tables.copy()
    yield "sort", popops.sort, [a, 1], lambda: np.sort(a)
    yield "sort by keys", popops.sort_key_value, [a, a, 1], numpy_sort_by
    yield "top 10 with their places", top, [a], numpy_top
    yield "pad and copy", pad, [a], lambda: np.pad(a, 2)
    yield "one-hot", popops.encode_one_hot, [labels, a], numpy_one_hot
    yield "iota", popops.iota, [counters, 0], lambda: np.arange(a.size, dtype=np.int32)
    yield (
        "a scalar from each row",
        popops.select_scalar_from_rows,
        [tall, columns],
        lambda: tall[np.arange(len(tall)), columns],
    )
    yield "histogram", popops.histogram, [a, levels, False], lambda: np.histogram(a, levels)
    yield "all true", popops.all_true, [flags], flags.all
    yield "has NaN", popops.has_nan, [a], lambda: np.isnan(a).any()
    yield (
        "grouped slice",
        popops.grouped_multi_slice,
        [tables, rows, [0], [1]],
        lambda: tables[np.arange(10)[:, None], rows[..., 0]],
    )
    yield (
        "grouped update add",
        popops.grouped_multi_update_add,
        [tables, tables[:, :, None], rows, 1, [0], [1]],
        numpy_grouped_add,
    )
    yield "log-softmax", popnn.log_softmax, [a], lambda: scipy.special.log_softmax(a, 1)
    yield (
        "Cholesky",
        poplin.cholesky,
        [definite, True],
        lambda: scipy.linalg.cholesky(definite, True, check_finite=False),
    )


def _pools(kernel: int, stride: int) -> Iterator[Case]:
    """numpy is given a strided slice for each place in the window."""
    x = _normal(16, 32, 64, 64)
    name = f"{kernel} x {kernel} by {stride}"
    span = 64 - kernel + 1
    places = [np.s_[..., i : i + span : stride, j : j + span : stride] for i, j in np.ndindex(kernel, kernel)]

    def params(kind: str) -> pooling.PoolParams:
        return pooling.PoolParams(kind, [64, 64], [kernel] * 2, [stride] * 2, [0, 0], [0, 0], 32, 16, FLOAT)

    def combined(combine: np.ufunc) -> np.ndarray:
        return reduce(combine, (x[place] for place in places))

    def gradient(share: Callable[[Any], np.ndarray]) -> np.ndarray:
        out = np.zeros_like(x)
        for place in places:
            out[place] += share(place)
        return out

    def mean_gradient() -> np.ndarray:
        share = top / len(places)
        return gradient(lambda _: share)

    top = combined(np.maximum)
    yield f"max pool {name}", pooling.pool, [params("max"), x], lambda: combined(np.maximum)
    yield f"mean pool {name}", pooling.pool, [params("avg"), x], lambda: combined(np.add) / len(places)
    yield (
        f"max pool {name}, gradient",
        pooling.pool_input_gradient,
        [params("max"), x, top, top, False],
        lambda: gradient(lambda place: (x[place] == top) * top),
    )
    yield f"mean pool {name}, gradient", pooling.pool_input_gradient, [params("avg"), 1, top], mean_gradient


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return 1 / (1 + np.exp(-x))


def _numpy_lstm(x: np.ndarray, w: np.ndarray, u: np.ndarray, b: np.ndarray, train: bool) -> object:
    """The gates lie side by side in one matrix, and the inputs of all the steps are weighted at once."""
    (steps, batch, _), size = x.shape, len(u)
    weighted = (x.reshape(steps * batch, -1) @ w + b).reshape(steps, batch, -1)
    h = np.zeros((steps + 1, batch, size), np.float32)
    c = np.zeros((batch, size), np.float32)
    kept = []
    for t in range(steps):
        f, i, g, o = np.split(weighted[t] + h[t] @ u, 4, 1)
        f, i, g, o, old = _sigmoid(f), _sigmoid(i), np.tanh(g), _sigmoid(o), c
        c = f * old + i * g
        kept.append((f, i, g, o, old, squashed := np.tanh(c)))
        h[t + 1] = o * squashed
    if not train:
        return h
    d_h, d_c, deltas = np.zeros_like(c), np.zeros_like(c), np.empty_like(weighted)
    for t, (f, i, g, o, old, squashed) in reversed(list(enumerate(kept))):
        d_h = d_h + h[t + 1]
        d_c = d_c + d_h * o * (1 - squashed * squashed)
        gates = [
            d_c * old * f * (1 - f),
            d_c * g * i * (1 - i),
            d_c * i * (1 - g * g),
            d_h * squashed * o * (1 - o),
        ]
        d_h, d_c = np.concatenate(gates, 1, out=deltas[t]) @ u.T, d_c * f
    flat = deltas.reshape(steps * batch, -1)
    return flat @ w.T, x.reshape(len(flat), -1).T @ flat, h[:-1].reshape(len(flat), -1).T @ flat, flat.sum(0)


def _numpy_gru(x: np.ndarray, w: np.ndarray, u: np.ndarray, b: np.ndarray, train: bool) -> object:
    (steps, batch, _), size = x.shape, len(u)
    weighted = (x.reshape(steps * batch, -1) @ w + b).reshape(steps, batch, -1)
    h = np.zeros((steps + 1, batch, size), np.float32)
    kept = []
    for t in range(steps):
        recurrent = h[t] @ u
        r, z = np.split(_sigmoid(weighted[t, :, : 2 * size] + recurrent[:, : 2 * size]), 2, 1)
        n = np.tanh(weighted[t, :, 2 * size :] + r * recurrent[:, 2 * size :])
        h[t + 1] = n + z * (h[t] - n)
        kept.append((r, z, n, recurrent[:, 2 * size :]))
    if not train:
        return h
    d_h, d_in, d_out = np.zeros_like(h[0]), np.empty_like(weighted), np.empty_like(weighted)
    for t, (r, z, n, product) in reversed(list(enumerate(kept))):
        d_h = d_h + h[t + 1]
        d_n = d_h * (1 - z) * (1 - n * n)
        gates = [d_n * product * r * (1 - r), d_h * (h[t] - n) * z * (1 - z)]
        np.concatenate([*gates, d_n], 1, out=d_in[t])
        d_h = d_h * z + np.concatenate([*gates, d_n * r], 1, out=d_out[t]) @ u.T
    d_in, d_out = (d.reshape(steps * batch, -1) for d in (d_in, d_out))
    return (
        d_in @ w.T,
        x.reshape(len(d_in), -1).T @ d_in,
        h[:-1].reshape(len(d_in), -1).T @ d_out,
        d_in.sum(0),
        d_out.sum(0),
    )


def _recurrent(train: bool) -> Iterator[Case]:
    steps, batch, size = 50, 64, 256
    x = _normal(steps, batch, size)
    weights = _normal(4, size, size) / 16
    name = "forward and backward" if train else "forward"
    four_gates = np.concatenate(list(weights), 1)
    three_gates = np.ascontiguousarray(four_gates[:, : 3 * size])

    def run_lstm(graph: Graph, x: Tensor, w: Tensor, u: Tensor, prog: Sequence) -> None:
        params = lstm.LstmParams(FLOAT, batch, steps, [size, size])
        state = lstm.create_initial_state(graph, params)
        saved: list[Tensor] | None = [] if train else None
        given = lstm.LstmWeights(w, u, lstm.create_weights_biases(graph, params))
        out, _ = lstm.lstm_fwd(graph, params, state, x, given, saved, prog)
        if saved:
            lstm.lstm_bwd_with_wu(
                graph, params, prog, state, saved[0], given, x, out, out, None, [], lstm.LstmWeights()
            )

    def run_gru(graph: Graph, x: Tensor, w: Tensor, u: Tensor, prog: Sequence) -> None:
        params = gru.GruParams(FLOAT, batch, steps, [size, size], reset_after=True)
        state = gru.create_initial_state(graph, params)
        saved: list[Tensor] | None = [] if train else None
        given = gru.GruWeights(w, u, gru.create_weights_biases(graph, params))
        out = gru.gru_fwd(graph, params, state, x, given, saved, prog)
        if saved:
            gru.gru_bwd_with_wu(
                graph, params, prog, state, saved[0], given, x, out, out, [], gru.GruWeights()
            )

    yield (
        f"LSTM, {name}",
        run_lstm,
        [x, weights, weights],
        lambda: _numpy_lstm(x, four_gates, four_gates, four_gates[0], train),
    )
    yield (
        f"GRU, {name}",
        run_gru,
        [x, weights[:3], weights[:3]],
        lambda: _numpy_gru(x, three_gates, three_gates, three_gates[0], train),
    )


def measure() -> Iterator[Row]:
    for cases in _whole_tensors(), _pools(2, 2), _pools(3, 1), _recurrent(False), _recurrent(True):
        for name, *case in cases:
            ours, theirs = time_operation(*case, REPEATS)
            yield Row(name, ours, "numpy or scipy", theirs, 1 / 1.5)
