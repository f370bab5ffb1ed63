"""Building, compiling and running Poplar graphs on 1,472 tiles."""

import gc
from collections.abc import Callable, Iterator

import numpy as np

import poplar_core as pc
from benchmarks.harness import Row, seconds_of, side_by_side
from poplibs_core import popops, poputil

LINEAR = pc.VariableMappingMethod.LINEAR
Built = tuple[pc.Graph, pc.Program]


class Sum(pc.Vertex):
    values = pc.Input(pc.Vector(pc.FLOAT))
    out = pc.Output(pc.FLOAT)

    def compute(self) -> None:
        self.out = self.values.sum()


def operations(count: int, side: int = 256) -> Built:
    graph, program = pc.Graph(pc.Target.create_ipu_target()), pc.Sequence()
    popops.add_codelets(graph)
    x = weights = graph.add_variable(pc.FLOAT, [side, side], LINEAR)
    for _ in range(count // 2):
        x = popops.add(graph, popops.mul(graph, x, weights.transpose(), program), weights, program)
    return graph, program


def vertices(count: int) -> Built:
    graph = pc.Graph(pc.Target.create_ipu_target())
    rows, sums = (graph.add_variable(pc.FLOAT, shape, LINEAR) for shape in ([count, 32], [count]))
    step = graph.add_compute_set()
    for i in range(count):
        vertex = graph.add_vertex(step, Sum, {"values": rows[i], "out": sums[i]})
        graph.set_tile_mapping(vertex, i % graph.target.num_tiles)
    return graph, pc.Execute(step)


def compiling(build: Callable[[int], Built], count: int, rounds: int) -> float:
    times = []
    for _ in range(rounds):
        gc.collect()
        times.append(seconds_of(lambda: pc.Engine(*build(count))))
    return float(np.median(times))


def running(side: int, count: int) -> Row:
    graph, program = operations(count, side)
    engine = pc.Engine(graph, program)
    engine.load(pc.LocalDevice(graph.target))
    weights = np.zeros((side, side), np.float32)

    def plain() -> None:
        x = weights
        for _ in range(count // 2):
            x = x * weights.T + weights

    ours, theirs = side_by_side(engine.run, plain)
    return Row(f"Run {count:,} element-wise operations on {side} x {side} floats", ours, "numpy", theirs)


def measure() -> Iterator[Row]:
    for build in (operations, vertices):
        small = compiling(build, 10_000, rounds=3)
        large = compiling(build, 100_000, rounds=1)
        yield Row(f"Build and compile 10,000 {build.__name__}", small)
        yield Row(f"Build and compile 100,000 {build.__name__}", large, note=f"{large / small:.1f}x as long")

    values = np.random.default_rng(0).random(25_000_000, np.float32)

    def add_constant() -> None:
        graph = pc.Graph(pc.Target.create_ipu_target())
        poputil.map_tensor_linearly(graph, graph.add_constant(pc.FLOAT, values.shape, values))

    ours, theirs = side_by_side(add_constant, values.copy)
    yield Row("add_constant of 100 MB", ours, "one numpy copy", theirs, 1 / 1.25)
    yield running(8, 1000)
    yield running(512, 50)
