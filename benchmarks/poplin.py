"""poplin and popsparse through the engine, beside numpy and scipy, and the planner by itself."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.linalg
import scipy.sparse
from numpy.lib.stride_tricks import sliding_window_view

from benchmarks.harness import Row, seconds_of, side_by_side
from poplar_core import (
    F143,
    FLOAT,
    HALF,
    QUARTER,
    Copy,
    Engine,
    Graph,
    IPUModel,
    QuarterMetadata,
    Sequence,
    Tensor,
    Type,
)
from poplar_core.numbers import encode
from poplibs_core import poplin, popsparse

RNG = np.random.default_rng(0)


class TimedProgram:
    """A graph whose variables start with given values, timed through the engine."""

    def __init__(self) -> None:
        self.device = IPUModel("ipu21").create_device()
        self.graph, self.prog = Graph(self.device.target), Sequence()
        poplin.add_codelets(self.graph)
        popsparse.add_codelets(self.graph)

    def put(self, values: np.ndarray, type: Type = FLOAT) -> Tensor:
        metadata = QuarterMetadata(F143) if type is QUARTER else None
        tensor = self.graph.add_variable(type, values.shape, mapping="linear", metadata=metadata)
        self.graph.set_initial_value(tensor, encode(values, F143).view(np.uint8) if metadata else values)
        return tensor

    def beside(self, work: str, out: Tensor, peer: str, theirs: Callable[[], Any]) -> Row:
        self.graph.create_host_read("out", out)
        engine = Engine(self.graph, self.prog)
        engine.load(self.device)
        ours, others = side_by_side(engine.run, theirs, seconds=0.2)
        return Row(work, ours, peer, others)


def normal(*shape: int) -> np.ndarray:
    return RNG.standard_normal(shape, np.float32)


def products() -> Iterator[Row]:
    kinds = [(FLOAT, "float"), (HALF, "float"), (HALF, "half"), (QUARTER, "half")]
    for m, k, n in [(33, 65, 47), (1000, 1030, 990)]:
        a, b = normal(k, m), normal(k, n)
        for type, partials in kinds:
            p = TimedProgram()
            out = poplin.mat_mul(
                p.graph, p.put(a, type).transpose(), p.put(b, type), p.prog, "", {"partialsType": partials}
            )
            work = f"mat_mul {m}x{k}x{n}, {type}, {partials} partials"
            yield p.beside(work, out, "numpy float32", partial(np.matmul, a.T, b))
    p = TimedProgram()
    a = normal(300, 300).astype(np.float16)
    out = poplin.mat_mul(p.graph, p.put(a, HALF), p.put(a, HALF), p.prog)
    yield p.beside("mat_mul 300x300x300, half", out, "numpy float16", partial(np.matmul, a, a.copy()))


def windows(x: np.ndarray) -> np.ndarray:
    return sliding_window_view(np.pad(x, [(0, 0), (0, 0), (1, 1), (1, 1)]), (3, 3), (2, 3))


def convolutions(batch: int, channels: int, field: int) -> Iterator[Row]:
    same = poplin.InputTransform(padding_lower=1, padding_upper=1)
    params = poplin.ConvParams(FLOAT, batch, (field, field), (3, 3), channels, channels, 1, same)
    x, w, dy = (normal(*shape) for shape in (params.input_shape, params.weights_shape, params.output_shape))
    layer, peer = f"3x3 convolution, {batch}x{channels}x{field}x{field}", "numpy tensordot"
    p = TimedProgram()
    out = poplin.convolution(p.graph, p.put(x), p.put(w), params, False, p.prog)
    yield p.beside(
        f"{layer}, forward", out, peer, lambda: np.tensordot(windows(x), w[0], ([1, 4, 5], [1, 2, 3]))
    )
    p = TimedProgram()
    out = poplin.calculate_weight_deltas(p.graph, p.put(dy), p.put(x), params, p.prog)
    yield p.beside(
        f"{layer}, weight update", out, peer, lambda: np.tensordot(dy, windows(x), ([0, 2, 3], [0, 2, 3]))
    )


def solvers(n: int) -> Iterator[Row]:
    a, b = normal(n, n) + n * np.eye(n, dtype=np.float32), normal(n, n)
    p = TimedProgram()
    out = poplin.triangular_solve(p.graph, p.put(a), p.put(b), True, True, False, p.prog)
    yield p.beside(
        f"triangular_solve {n}x{n}", out, "scipy", lambda: scipy.linalg.solve_triangular(a, b, lower=True)
    )
    p = TimedProgram()
    r, q = poplin.create_qr_factorization_matrices(p.graph, FLOAT, n, n)
    p.prog.add(Copy(p.put(b), r))
    poplin.qr_factorization(p.graph, r, q, p.prog)
    yield p.beside(f"qr_factorization {n}x{n}", q, "scipy", lambda: scipy.linalg.qr(b))


def sparse(size: int, block: int, density: float) -> Row:
    mask = np.kron(RNG.random((size // block,) * 2) < density, np.ones((block, block), bool))
    array = normal(size, size) * mask
    dense = normal(size, size // 8)
    p = TimedProgram()
    params = popsparse.MatMulParams.create_for_sparse_dense(1, size, size, size // 8)
    lhs = popsparse.create_sparse_dense_mat_mul_lhs(
        p.graph, FLOAT, params, popsparse.CSRMatrix.from_array(array, block)
    )
    out = popsparse.sparse_dense_mat_mul(p.graph, lhs, p.put(dense[None]), p.prog)
    theirs = scipy.sparse.csr_array(array)  # Quicker than its block format at every block length.
    return p.beside(
        f"sparse {size}x{size}, blocks of {block}, density {density}", out, "scipy", lambda: theirs @ dense
    )


def measure() -> Iterator[Row]:
    yield from products()
    yield from convolutions(2, 5, 9)
    yield from convolutions(8, 60, 54)
    yield from solvers(30)
    yield from solvers(700)
    yield sparse(64, 4, 0.2)
    for block in (1, 4, 16):
        yield from (sparse(2048, block, density) for density in (0.2, 0.05, 0.01))
    plan = partial(poplin.mat_mul_report_plan, TimedProgram().graph, HALF, HALF, [3001, 4099], [4099, 2053])
    yield Row("planning a new 3001x4099x2053 mat_mul", seconds_of(plan))
