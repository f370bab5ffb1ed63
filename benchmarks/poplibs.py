"""Each family of popops, popnn and poprand in a running program, beside its numpy or scipy equivalent."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import scipy.special

from benchmarks.harness import Row, side_by_side
from poplar_core import FLOAT, HALF, INT, Engine, Graph, IPUModel, Repeat, Sequence, Tensor
from poplibs_core import poplin, popnn, popops, poprand
from poplibs_core.popops.expr import Sqrt, _1, _2

__all__ = ["Case", "measure", "time_operation"]

Case = tuple[str, Callable[..., Any], list[Any], Callable[[], object]]
"""A name, an operation, its arguments between the graph and the program, and its peer."""


def _cases(side: int) -> Iterator[Case]:
    random = np.random.default_rng(0)
    a, b, target = random.random((3, side, side), np.float32)
    half = a.astype(np.float16)
    rows = random.integers(side, size=(side, 1), dtype=np.uint32)
    labels = rows[:, 0]
    seed = np.uint32([1, 2])
    ones = np.ones(side, np.float32)

    def layer_norm(graph: Graph, x: Tensor, gamma: Tensor, beta: Tensor, prog: Sequence) -> None:
        popnn.layer_normalise(graph, x, gamma, beta, *popnn.layer_norm_statistics(graph, x, 1e-5, prog), prog)

    def loss(graph: Graph, p: Tensor, labels: Tensor, prog: Sequence) -> None:
        prog.add(
            popnn.calc_loss(graph, p, labels, graph.clone(FLOAT, labels), graph.clone(p), "cross_entropy")
        )

    def numpy_loss() -> object:
        deltas, hot = a.copy(), (np.arange(side), labels)
        deltas[hot] -= 1
        return -np.log(a[hot] + 1e-38)

    def numpy_gelu() -> object:
        return 0.5 * a * (1 + np.tanh(0.7978845608 * a * (1 + 0.044715 * a * a)))

    def numpy_layer_norm() -> object:
        return (a - a.mean(1, keepdims=True)) / np.sqrt(a.var(1, keepdims=True) + 1e-5) * ones + ones

    def fused(graph: Graph, x: Tensor, y: Tensor, prog: Sequence) -> None:
        popops.map(graph, _1 * 0.9 + _2 / (Sqrt(_1) + 1), [x, y], prog)

    yield "add", popops.add, [a, b], lambda: a + b
    yield "add in half", popops.add, [half, half], lambda: half + half
    yield "map of 5 nodes", fused, [a, b], lambda: a * 0.9 + b / (np.sqrt(a) + 1)
    yield "cast to half", popops.cast, [a, HALF], lambda: a.astype(np.float16)
    yield "cast to int", popops.cast, [a, INT], lambda: a.astype(np.int32)
    yield "reduce", popops.reduce, [a, [0], "add"], lambda: a.sum(0)
    yield "reduce by LOG_ADD", popops.reduce, [a, [1], "log_add"], lambda: scipy.special.logsumexp(a, 1)
    yield "scaled add", popops.scaled_add_to, [a, b, 0.1], lambda: np.add(target, 0.1 * b, out=target)
    window = [a, np.uint32([3]), [0], [side // 2]]
    yield "dynamic slice", popops.dynamic_slice, window, lambda: a[3 : 3 + side // 2].copy()
    yield "multi slice", popops.multi_slice, [a, rows, [0], [1]], lambda: a[rows]
    updates = [a, b[:, None], rows, 1, [0], [1]]
    yield "multi update add", popops.multi_update_add, updates, lambda: np.add.at(target, labels, b)
    yield "gather columns", popops.gather, [a, labels, 1], lambda: a.take(labels, 1)
    yield (
        "scatter rows",
        popops.scatter,
        [a, rows, b, 1, [1], [0], [0]],
        lambda: target.__setitem__(labels, b),
    )
    yield "GELU", popnn.non_linearity, ["gelu", a], numpy_gelu
    yield "softmax", popnn.non_linearity, ["softmax_stable", a], lambda: scipy.special.softmax(a, 1)
    yield "layer norm", layer_norm, [a, ones, ones], numpy_layer_norm
    yield "cross entropy", loss, [a, labels], numpy_loss
    yield (
        "uniform",
        poprand.uniform,
        [None, 0, a, FLOAT, -1, 1],
        lambda: random.random(a.shape, a.dtype) * 2 - 1,
    )
    yield (
        "normal",
        poprand.normal,
        [None, 0, a, FLOAT, 0, 2],
        lambda: random.standard_normal(a.shape, a.dtype) * 2,
    )

    def numpy_dropout() -> object:
        return a * (np.random.default_rng(seed).random(a.shape, a.dtype) < 0.5) * 2

    yield "seeded dropout", poprand.dropout, [seed, 0, a, a, 0.5, 2], numpy_dropout


def time_operation(
    operation: Callable[..., Any], arguments: list[Any], peer: Callable[[], object], repeats: int
) -> list[float]:
    """The seconds that the operation takes in a running program, and those that its peer takes."""
    device = IPUModel("ipu2").create_device()
    graph, prog = Graph(device.target), Sequence()
    for library in poplin, popops, popnn, poprand:
        library.add_codelets(graph)

    def placed(values: np.ndarray) -> Tensor:
        tensor = graph.add_variable(values.dtype, values.shape, mapping="linear")
        graph.set_initial_value(tensor, values)
        return tensor

    def theirs() -> None:
        for _ in range(repeats):
            peer()

    operation(graph, *(placed(a) if isinstance(a, np.ndarray) else a for a in arguments), prog)
    with Engine(graph, Repeat(repeats, prog)) as engine:
        engine.load(device)
        return [seconds / repeats for seconds in side_by_side(engine.run, theirs, seconds=0.15)]


def measure() -> Iterator[Row]:
    for side, repeats in (31, 200), (1500, 2):
        for name, *case in _cases(side):
            ours, theirs = time_operation(*case, repeats)
            yield Row(f"{name}, {side:,} x {side:,}", ours, "numpy or scipy", theirs)
