import numpy as np
import pytest

import poplar_core as pc
from poplar_core import FLOAT, INT, Engine, Execute, Field, InOut, Input, Output, Sequence, Vector, Vertex
from tests.poplar_core.harness import constant, loaded, new_graph, results, variable


class Sum(Vertex):
    values = Input(Vector(FLOAT))
    out = Output(FLOAT)

    def compute(self):
        self.out = self.values.sum()
        return True


class Count(pc.MultiVertex):
    data = InOut(Vector(INT))
    step = Field(pc.UNSIGNED_CHAR)

    def compute(self, worker):
        self.data[worker :: self.num_workers()] += self.step


class Lengths(Vertex):
    rows = Input(pc.VectorList(FLOAT))
    out = Output(Vector(INT))
    calls = Field(INT)

    def compute(self):
        self.calls += 1
        self.out = [len(row) * self.calls for row in self.rows]


def add(graph, compute_set, codelet, tile=0, **fields):
    vertex = graph.add_vertex(compute_set, codelet, fields)
    graph.set_tile_mapping(vertex, tile)
    return vertex


def test_each_vertex_sums_a_suffix(capsys):
    graph = new_graph()
    graph.add_codelets(Sum)
    v1, v2, sums = constant(graph, [1, 1.5, 2, 2.5]), variable(graph, [4]), graph.add_compute_set("sums")
    for i in range(4):
        vertex = graph.add_vertex(sums, "Sum")
        graph.connect(vertex["values"], v1.slice(i, 4))
        graph.connect(vertex["out"], v2[i])
        graph.set_tile_mapping(vertex, i)
    loaded(graph, Sequence(Execute(sums), pc.PrintTensor("v2", v2))).run()
    assert capsys.readouterr().err == "v2: [7.0000000 6.0000000 4.5000000 2.5000000]\n"


@pytest.mark.parametrize(("given", "stored"), [(3, 3), (300, 255), (-5, 0), (2**70, 255)])
def test_workers_share_a_multi_vertex_and_its_state_saturates(given, stored):
    graph = new_graph()
    a, b, step = variable(graph, [5], type=INT), variable(graph, [9], type=INT), graph.add_compute_set()
    graph.set_initial_value(add(graph, step, Count, data=pc.concat(a, b))["step"], given)
    assert results(graph, pc.Repeat(2, Execute(step)), pc.concat(b, a))[0].tolist() == [2 * stored] * 14
    assert graph.get_max_vertex_field_value("Count", "step") == 255


def test_each_replica_has_its_own_vertex_state():
    graph = new_graph(2)
    x, out, step = variable(graph, [5]), variable(graph, [2], type=INT), graph.add_compute_set()
    graph.set_initial_value(add(graph, step, Lengths, rows=[x[:1], x[1:]], out=out)["calls"], 0)
    engine = loaded(graph, Execute(step), out=out)
    engine.run()
    engine.run()
    assert engine.read_tensor("out").tolist() == [[2, 8], [2, 8]]


def test_conflicts_are_found_exactly():
    rng, found = np.random.default_rng(0), 0
    for _ in range(150):
        graph = new_graph()
        x, step, uses = variable(graph, [12], "x"), graph.add_compute_set(), []
        for _ in range(3):
            start, out = int(rng.integers(12)), int(rng.integers(12))
            part = slice(start, start + int(rng.integers(5)), int(rng.integers(1, 3)))
            add(graph, step, Sum, values=x[part], out=x[out])
            uses.append((out, {out, *range(12)[part]}))
        if any(a[0] in b[1] for a in uses for b in uses if a is not b):
            found += 1
            with pytest.raises(pc.GraphConnectionError, match=r"writes element \d+ of 'x'"):
                Engine(graph, Execute(step))
        else:
            Engine(graph, Execute(step))
    assert 20 < found < 130


def test_mistakes_name_the_vertex_and_the_field():
    graph = new_graph()
    x, step = variable(graph, [4], "x"), graph.add_compute_set("step")
    with pytest.raises(pc.UnknownVertexType, match="add_codelets"):
        graph.add_vertex(step, "Sum")
    vertex = graph.add_vertex(step, Sum, {"values": x})
    for act, error, message in [
        (lambda: vertex["input"], pc.UnknownField, "values, out"),
        (lambda: graph.set_field_size(vertex["values"], 2.0), pc.GraphConnectionError, "whole number"),
        (lambda: graph.connect(vertex["values"], x), pc.GraphConnectionError, "already"),
        (lambda: graph.connect(vertex["out"], x), pc.GraphConnectionError, "scalar.*'x'"),
        (lambda: graph.connect(vertex["out"], x[0].reinterpret(INT)), pc.PoplarTypeError, "'x'"),
        (lambda: Engine(graph, Execute(step)), pc.InvalidTileMapping, r"vertex 0 \(Sum\) of 'step'"),
    ]:
        with pytest.raises(error, match=message):
            act()
    graph.set_tile_mapping(vertex, 0)
    with pytest.raises(pc.GraphConnectionError, match=r"'out'.*not connected"):
        Engine(graph, Execute(step))


@pytest.mark.parametrize(
    ("body", "message"), [("return False", "returned False"), ("self.values[0] = 1", "read-only")]
)
def test_a_codelet_from_a_file_cannot_fail_quietly(tmp_path, body, message):
    file = tmp_path / "codelets.py"
    header = "from poplar_core import *\nclass Bad(Vertex):\n    values = Input(Vector(FLOAT))\n"
    file.write_text(f"{header}    def compute(self):\n        {body}\n")
    graph = new_graph()
    graph.add_codelets(file)
    step = graph.add_compute_set()
    add(graph, step, "Bad", values=variable(graph, [2]))
    with pytest.raises(pc.ApplicationRuntimeError, match=f"(?s)Bad.*{message}"):
        loaded(graph, Execute(step)).run()


def test_a_tile_costs_its_busiest_worker_and_remote_edges_cost_exchange():
    graph = new_graph()
    x, out, step = constant(graph, np.ones(100)), variable(graph, [7]), graph.add_compute_set("step")
    graph.set_tile_mapping(out, 1)
    graph.register_perf_estimator(Sum, lambda vertex, target: (vertex["values"].size, 99))
    for i in range(7):
        add(graph, step, Sum, 1, values=x, out=out[i])
    engine = loaded(graph, Execute(step), {"debug.retainDebugInformation": True})
    engine.run()
    (profile,) = engine.get_report().steps
    assert (profile.compute_cycles, profile.exchange_cycles) == (2 * (6 * 100 + 11), 7 * 400 // 4)
    assert profile.flops == 7 * 99


@pytest.mark.parametrize(("nanoo", "overflowed"), [(True, np.nan), (False, -65504)])
def test_a_half_overflows_in_a_vertex_as_on_a_tile(nanoo, overflowed):
    class Double(pc.Vertex):
        x = pc.InOut(pc.Vector(pc.HALF))

        def compute(self):
            self.x *= 2

    graph = new_graph()
    x, step = (
        variable(graph, [2, 2], type=pc.HALF, value=[[-60000, 1], [-np.inf, 3]]),
        graph.add_compute_set(),
    )
    for row in x:
        graph.set_tile_mapping(graph.add_vertex(step, Double, {"x": row}), 0)
    (found,) = results(graph, pc.Execute(step), x, options={"debug.nanOverflowMode": nanoo})
    np.testing.assert_array_equal(found, [[overflowed, 2], [-np.inf, 6]])


@pytest.mark.parametrize(("name", "message"), [("owt", "has no field 'owt'"), ("out", "uint8 codes")])
def test_a_write_that_would_be_lost_stops_the_vertex(name, message):
    class Slip(pc.Vertex):
        out = pc.Output(pc.QUARTER)

        def compute(self):
            setattr(self, name, 1.5)

    graph = new_graph()
    out, step = variable(graph, [], type=pc.QUARTER), graph.add_compute_set()
    graph.set_tile_mapping(graph.add_vertex(step, Slip, {"out": out}), 0)
    with pytest.raises(pc.ApplicationRuntimeError, match=message):
        results(graph, pc.Execute(step))
