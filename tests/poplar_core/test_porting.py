"""What programs written for Poplar turned out to need."""

import io
import json
import tempfile
from pathlib import Path

import numpy as np
import pytest

import poplar_core as pc
from gclsim_core.errors import InputError
from poplar_core import (
    FLOAT,
    HALF,
    INT,
    Engine,
    Execute,
    Field,
    InOut,
    Input,
    Output,
    Sequence,
    Vector,
    Vertex,
)
from poplibs_core import poputil
from tests.poplar_core.harness import apply, loaded, new_graph, results, variable


class Fill(Vertex, template=["T", "negate"]):
    out = Output(Vector("T"))
    value = Field("T")

    def compute(self):
        self.out = -self.value if self.negate else self.value


class Bump(Vertex):
    data = InOut(Vector(INT))
    index = Field(INT)

    def compute(self):
        self.data[self.index] += 1


class Lengths(Vertex):
    rows = Input(pc.VectorList(FLOAT))
    scalars = Input(Vector(FLOAT))
    out = Output(Vector(FLOAT))

    def compute(self):
        self.out = [*map(len, self.rows), *self.scalars]


def add(graph, step, codelet, fields, tile=0, **values):
    graph.set_tile_mapping(vertex := graph.add_vertex(step, codelet, fields), tile)
    for name, value in values.items():
        graph.set_initial_value(vertex[name], value)
    return vertex


def filling(graph):
    graph.add_codelets([Fill], "-O3 -I codelets")
    step, halves, counts = (
        graph.add_compute_set("fill"),
        variable(graph, [2], "h", HALF),
        variable(graph, [1], "n", pc.UNSIGNED_INT),
    )
    add(graph, step, poputil.template_vertex("Fill", HALF, True), {"out": halves}, value=1.5)
    add(graph, step, "Fill<unsigned, false>", {"out": counts}, value=7)
    return Execute(step), halves, counts


def test_a_template_gives_a_vertex_for_each_list_of_arguments():
    graph = new_graph()
    assert [t.tolist() for t in results(graph, *filling(graph))] == [[-1.5, -1.5], [7]]
    for name in "Fill", "Fill<float>":
        with pytest.raises(pc.UnknownVertexType, match="declared as Fill<T, negate>"):
            graph.add_vertex(graph.add_compute_set(), name)
    with pytest.raises(pc.LinkError, match=r"C\+\+ is not compiled"):
        graph.add_codelets("codelets.cpp", "-O3")


def test_workers_of_one_tile_may_share_a_buffer_but_tiles_may_not():
    graph = new_graph()
    step, data = graph.add_compute_set(), variable(graph, [3], type=INT, value=5)
    for worker in 0, 2:
        add(graph, step, Bump, {"data": data}, index=worker)
    assert results(graph, Execute(step), data)[0].tolist() == [6, 5, 6]
    add(graph, step, Bump, {"data": data}, tile=1, index=1)
    with pytest.raises(pc.GraphConnectionError, match="at the same time"):
        Engine(graph, Execute(step))


def test_a_field_is_connected_an_entry_at_a_time():
    graph = new_graph()
    step, x, out = graph.add_compute_set(), variable(graph, [5], value=np.arange(5)), variable(graph, [4])
    vertex = add(graph, step, Lengths, {"out": out})
    for name, tensors in ("rows", [x[:2], x[2:]]), ("scalars", [x[4], x[1]]):
        graph.set_field_size(vertex[name], 2)
        graph.connect(vertex[name][1], tensors[1])
        with pytest.raises(pc.GraphConnectionError, match=f"'{name}'.* is not connected"):
            Engine(graph, Execute(step))
        graph.connect(vertex[name][0], tensors[0])
    assert results(graph, Execute(step), out)[0].tolist() == [2, 3, 4, 1]


def test_the_cycle_count_is_the_simulated_time_of_what_came_before_it():
    graph = new_graph(replicas=2)
    x = variable(graph, [4])
    step = apply(np.negative, [x], x, cycles=3_000_000_000)
    timed = Sequence(pc.Repeat(2, step), pc.CrossReplicaCopy(x, x, {0: 1, 1: 0}))
    alone = loaded(graph, timed)
    alone.run()
    cycles = round(alone.simulated_time().seconds * graph.target.clock)
    count, prog = pc.cycle_count(graph, timed, 0, pc.SyncType.EXTERNAL, "timer"), Sequence(step)
    before = pc.cycle_stamp(graph, prog, 1, "before")
    prog.add(timed)
    after = pc.cycle_stamp(graph, prog, 1)
    prog.add(step)
    count, before, after = (int(t.view(np.uint64)[0]) for t in results(graph, prog, count, before, after))
    assert count == cycles > 2**32 and abs(after - before - cycles) <= 1


def test_debugging_options_a_progress_callback_and_stream_objects_are_taken(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    graph, stages, out = new_graph(), [], np.zeros(2, np.float32)
    stream = graph.add_device_to_host_fifo("out", FLOAT, 2)
    options = {
        "target.saveArchive": "archive.a",
        "debug.computeInstrumentationLevel": "tile",
        "exchange.streamBufferOverlap": "none",
        "target.workerStackSizeInBytes": "0x200",
        "autoReport.outputGraphProfile": "true",
    }
    engine = Engine(
        graph, [pc.Copy(variable(graph, [2], value=3), stream)], options, lambda *stage: stages.append(stage)
    )
    engine.connect_stream(stream, out)
    engine.load_and_run(pc.LocalDevice(graph.target))
    assert (out.tolist(), stages) == ([3, 3], [(0, 1), (1, 1)])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["profile.json", "trace.json"]
    for name, value, message in (
        ("target.saveArchiv", "a", "mean 'target.saveArchive'"),
        ("profiler.format", "v9", "v1, v3"),
    ):
        with pytest.raises(pc.InvalidOption, match=message):
            Engine(graph, Sequence(), {name: value})


def test_a_graph_describes_itself_as_json_and_as_a_picture(tmp_path):
    graph, text, binary = new_graph(), io.StringIO(), io.BytesIO()
    program = pc.Repeat(2, filling(graph)[0])
    graph.serialize(binary, [program], pc.SerializationFormat.Binary)
    described = json.loads(binary.getvalue())
    assert (described["version"], described["programs"]) == (1, [[{"step": "Repeat", "runs": [["fill"]]}]])
    assert described["compute_sets"][0]["vertices"][1] == {
        "codelet": "Fill<unsigned int,false>",
        "tile": 0,
        "variables": {"out": [1]},
    }
    graph.output_vertex_graph(text, [program])
    picture = pytest.importorskip("pygraphviz").AGraph(text.getvalue())
    assert [end.attr["label"] for end in picture.edges()[0]] == [
        "Fill<half,true> on tile 0",
        "h",
    ]


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    graph = new_graph(replicas=2)
    program, halves, _ = filling(graph)
    graph.create_host_read("h", halves)
    pc.compile_graph(graph, Sequence(program, pc.CrossReplicaCopy(halves, halves, {0: 1, 1: 0}))).serialize(
        tmp_path / "exe"
    )
    return tmp_path / "exe"


def test_a_saved_executable_runs_without_its_graph(saved):
    with saved.open("rb") as file:
        engine = Engine(executable := pc.Executable.deserialize(file, trust=True))
    engine.load_and_run(pc.LocalDevice(executable.target))
    assert engine.read_tensor("h").tolist() == [[-1.5, -1.5]] * 2 and len(engine.copy_maps()) == 1
    assert list(saved.parent.iterdir()) == [saved]


def test_an_executable_is_read_only_on_trust(saved):
    with saved.open("rb") as file:
        with pytest.raises(InputError, match="pass trust=True"):
            pc.Executable.deserialize(file)
        assert file.tell() == 0
    assert pc.Executable.deserialize("~/exe", trust=True).replicas == 2


def test_a_target_comes_back_from_a_temporary_text_file_and_from_its_path():
    target = new_graph().target
    with tempfile.NamedTemporaryFile("w") as file:
        target.serialize(file)
        file.flush()
        assert pc.Target.deserialize(Path(file.name)) == target


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda data: data[:-9], "damaged"),
        (lambda data: b"\x7fELF", "not JSON"),
        (lambda data: data.replace(b'"version": 1', b'"version": 2', 1), "version 2"),
        (lambda data: data.replace(b"on Python 3", b"on Python 4", 1), "compile the graph again"),
    ],
)
def test_an_executable_that_cannot_be_loaded_says_why(saved, damage, message):
    with pytest.raises(pc.ParseError, match=message):
        pc.Executable.deserialize(io.BytesIO(damage(saved.read_bytes())), trust=True)


def test_halves_are_converted_in_the_buffers_that_cpp_keeps_them_in():
    target, raw, back = new_graph().target, np.zeros(6, np.uint8), np.zeros(3)
    pc.copy_float_to_device_half(target, [1.0, 0.1, 5.0], raw, 2)
    pc.copy_device_half_to_float(target, raw, back)
    assert raw[:2].tolist() == [0, 0x3C] and back.tolist() == [1, np.float16(0.1), 0]


def test_a_model_takes_the_figures_that_mean_nothing_here():
    model = pc.IPUModel()
    model.relative_sync_delay = pc.IPUModel.RelativeSyncDelayType.NO_DELAY
    assert model.create_device().target.get_ipu_link_domain_size() == 64
    assert pc.Target.from_system("pod256").get_ipu_link_domain_size() == 64


def test_the_small_names_that_programs_use():
    graph, flags = new_graph(), pc.OptionFlags({"a": 1})
    graph.add_codelets(Bump, pc.CodeletFileType.Auto, "-O3")
    graph.set_cycle_estimate(vertex := graph.add_vertex(graph.add_compute_set(), "Bump"), 7)
    assert graph.get_perf_estimate(vertex) == (7, 0)
    pc.read_json(io.StringIO('{"b": true}'), flags)
    assert flags == {"a": "1", "b": "true"}
    buffer = graph.add_remote_buffer("rows", HALF, 3, 2)
    assert (buffer.element_type().to_string(), buffer.num_elements(), buffer.get_repeats()) == ("half", 3, 2)
    assert pc.QuarterMetadata(pc.QuarterMetadata.Format.F143, 0) == pc.QuarterMetadata()
    assert str(pc.DebugContext(pc.DebugContext("layer"), "bias")) == "layer/bias"


def test_an_engine_keeps_the_vertex_state_that_it_was_compiled_with():
    graph = new_graph()
    step, data = graph.add_compute_set(), variable(graph, [2], type=INT)
    vertex = add(graph, step, Bump, {"data": data}, index=0)
    first = loaded(graph, Execute(step), data=data)
    graph.set_initial_value(vertex["index"], 1)
    second = loaded(graph, (Execute(step) for _ in range(2)))
    first.run()
    second.run(1)
    assert [engine.read_tensor("data", 0).tolist() for engine in (first, second)] == [[1, 0], [0, 1]]


@pytest.mark.parametrize("count", [[2, 3], [], 2.5, -1])
def test_a_count_of_elements_is_one_whole_number(count):
    graph = new_graph()
    for make in (
        lambda: graph.add_host_to_device_fifo("in", FLOAT, count),
        lambda: graph.add_host_function("f", [(FLOAT, count)], []),
        lambda: variable(graph, [2]).broadcast(count, 0),
    ):
        with pytest.raises(pc.TensorCreationError, match="whole number"):
            make()


def test_an_index_that_is_a_float_is_refused_and_leaves_the_engine_usable():
    graph = new_graph()
    graph.add_remote_buffer("rows", FLOAT, 1, 2)
    engine = loaded(graph, Sequence())
    for act in (lambda: engine.run(0.0), lambda: engine.copy_to_remote_buffer([1], "rows", 1.0)):
        with pytest.raises(pc.PoplarIndexError):
            act()
    assert engine.copy_from_remote_buffer("rows", row=1).tolist() == [0]


@pytest.mark.parametrize(
    ("halves", "floats", "count"),
    [
        (np.zeros(2, np.float16), np.zeros(4), 3),
        (np.zeros(2, np.float16), np.zeros(2), -1),
        (np.zeros(2, np.float16), np.zeros(2, int), None),
        (np.zeros(3, np.uint8), np.zeros(2), None),
    ],
)
def test_a_conversion_of_halves_that_would_lose_some_is_refused(halves, floats, count):
    with pytest.raises(pc.PoplarTypeError, match="copy_device_half_to_float"):
        pc.copy_device_half_to_float(new_graph().target, halves, floats, count)


@pytest.mark.parametrize("context", ["forward", pc.DebugContext("forward")])
def test_a_sequence_may_be_given_only_its_debug_context(context):
    assert Sequence(context).is_empty()


def test_a_stage_counted_on_the_device_is_told_of_the_replicas():
    target = pc.Target.create_ipu_target(4)
    with pytest.raises(pc.InvalidTileMapping, match=r"this graph's 2944; .* 2 replicas.* graph\.target"):
        pc.Graph(target, 2).create_virtual_graph(target.num_tiles // 2, target.num_tiles)
