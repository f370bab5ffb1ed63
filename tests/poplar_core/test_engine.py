import gc
import io
import json

import numpy as np
import pytest

import poplar_core as pc
from poplar_core import Copy, Engine, LocalDevice, Repeat, Sequence
from tests.poplar_core.harness import apply, loaded, new_graph, variable

PROFILED = {"debug.retainDebugInformation": "true"}


def doubler(replicas=2, options=None, device=None):
    graph = new_graph(replicas)
    x = variable(graph, [2, 3], "x")
    graph.create_host_write("x", x)
    double = apply(np.add, [x, x], x, cycles=50)
    return loaded(
        graph, [double, Sequence(double, pc.Abort("stop")), Repeat(3, double)], options, device, x=x
    )


def test_tensors_go_in_and_out_with_the_replica_first():
    engine, data = doubler(), np.arange(12).reshape(2, 2, 3)
    for form in (data, data.reshape(2, 6), data.ravel().tolist(), np.asfortranarray(data)):
        engine.write_tensor("x", form)
        before = engine.read_tensor("x")
        engine.run()
        np.testing.assert_array_equal([before, engine.read_tensor("x")], [data, 2 * data])
    for wrong in (data[0], data.reshape(2, 3, 2), data.reshape(3, 4)):
        with pytest.raises(pc.StreamConnectionError, match=r"'x'.*\[2, 2, 3\]"):
            engine.write_tensor("x", wrong)
    np.testing.assert_array_equal(engine.read_tensor("x", 1), 2 * data[1])
    alone = doubler(1)
    alone.write_tensor("x", data[0])
    np.testing.assert_array_equal(alone.read_tensor("x"), data[:1])


def test_nothing_can_be_read_after_a_failed_run_until_the_engine_is_loaded_again():
    device = LocalDevice(new_graph(2).contents.target)
    engine = doubler(device=device)
    engine.write_tensor("x", np.ones(12))
    with pytest.raises(pc.ApplicationRuntimeError):
        engine.run(1)
    for act in (lambda: engine.read_tensor("x"), engine.run):
        with pytest.raises(pc.TensorIOStateError, match=r"failed part way.*stop.*load it again"):
            act()
    engine.load(device)
    assert not engine.read_tensor("x").any()


def test_a_replica_that_lost_its_tensors_is_an_error():
    device = LocalDevice(new_graph(2).contents.target)
    engine = doubler(device=device)
    device.execute(lambda context, lose: lose and context.state.clear(), [False, True])
    with pytest.raises(pc.RecoverableRuntimeError, match=r"replica 1.*load the engine again"):
        engine.read_tensor("x")


def test_tensors_are_freed_on_close_on_reloading_and_on_collection():
    device = LocalDevice(new_graph(2).contents.target)

    def held():
        return device.execute(lambda context, _: len(context.state), [None, None])

    first, second = doubler(device=device), doubler(device=device)
    first.load(device)
    assert held() == [2, 2]
    first.close()
    with pytest.raises(pc.TensorIOStateError, match="not loaded"):
        first.run()
    assert held() == [1, 1]
    del second
    gc.collect()
    assert held() == [0, 0]


def test_a_device_must_fit_the_graph():
    for model, message in [(pc.IPUModel("ipu2", 1), "num_ipus = 2"), (pc.IPUModel("ipu21", 2), "ipu21")]:
        with pytest.raises(pc.InvalidMachineModel, match=message):
            doubler(device=model.create_device())


def test_compile_time_options_cannot_change_later(caplog, monkeypatch):
    engine = doubler(options={"prng.seed": "0x10"})
    engine.run(0, "", {"prng.seed": 16, "target.syncMethod": "polling"})
    assert not caplog.records
    engine.run(0, "", {"opt.maxCompilationThreads": 4})
    assert "opt.maxCompilationThreads was 0" in caplog.text
    with pytest.raises(pc.InvalidOption, match=r"prng\.seed was 16.*compile"):
        Engine(engine.executable, {"prng.seed": 1})
    monkeypatch.setenv("POPLAR_RUNTIME_OPTIONS", '{"debug.nanOverflowMode": "false"}')
    with pytest.raises(pc.InvalidOption, match="nanOverflowMode"):
        engine.run()


def test_the_profile_needs_debug_information(monkeypatch):
    with pytest.raises(pc.MissingGraphProfile, match=r"debug\.retainDebugInformation"):
        doubler().print_profile_summary()
    monkeypatch.setenv("POPLAR_ENGINE_OPTIONS", json.dumps(PROFILED))
    assert doubler(options={"debug.retainDebugInformation": False}).get_report().cycles == 0


def test_the_profile_counts_runs_once_for_all_replicas():
    engine, out = doubler(4, PROFILED), io.StringIO()
    engine.run(2)
    engine.disable_execution_profiling()
    engine.run(0)
    (execution,) = engine.get_report().executions
    assert (execution.replicas, execution.total()) == ([0, 1, 2, 3], 3 * (150 + 50))
    engine.print_profile_summary(out, {"showExecutionSteps": "true", "showVarStorage": "true"})
    for words in ("624 KiB", "19.5 MiB", "always live", "Cycles per step"):
        assert words in out.getvalue()
    engine.reset_execution_profile()
    assert engine.get_report().cycles == 0


def test_auto_report_writes_a_profile_and_a_trace(tmp_path):
    doubler(options={"autoReport.all": True, "autoReport.directory": tmp_path / "report"}).run(2)
    profile, trace = (
        json.loads((tmp_path / "report" / f"{n}.json").read_text()) for n in ("profile", "trace")
    )
    assert profile["executions"][0]["steps"][0]["executions"] == 3
    assert sum(event.get("name") == "add" for event in trace["traceEvents"]) == 2 * 3


def test_copies_cost_by_how_far_the_data_goes():
    graph, times = new_graph(ipus=2), []
    for tile in (0, 1, 8):
        a, b = variable(graph, [1000]), variable(graph, [1000])
        graph.set_tile_mapping(a, 0)
        graph.set_tile_mapping(b, tile)
        engine = loaded(graph, Copy(a, b))
        engine.run()
        times.append(engine.simulated_time())
    cycles = [time.compute * graph.target.clock for time in times]
    assert cycles == pytest.approx([150 + 4000 / 8, 150 + 4000 / 4, 150 + 4000 / 4])
    assert [time.communication for time in times] == [0, 0, graph.target.system.exchange_time([(0, 1, 4000)])]


def test_a_very_long_run_keeps_a_bounded_timeline_that_still_ends_on_time():
    graph = new_graph()
    x = variable(graph, [])
    step = apply(np.add, [x, x], x)
    engine = loaded(graph, Sequence(Repeat(60_000, step), Repeat(15_000, Sequence(step, Repeat(1, step)))))
    engine.run()
    seconds, timeline = 90_000 * 160 / graph.target.clock, engine.timeline()
    assert (engine.simulated_time().seconds, timeline.end) == pytest.approx((seconds, seconds))
    assert len(timeline.tracks[0]) < 25_000


def test_read_tensor_fills_an_array_as_in_poplar():
    graph, out = new_graph(2), np.zeros(4)
    engine = loaded(graph, pc.Sequence(), x=variable(graph, [2], value=[1, 2]))
    engine.read_tensor("x", out)
    assert out.tolist() == [1, 2, 1, 2]
    with pytest.raises(pc.StreamConnectionError, match="can hold 4 float32 values"):
        engine.read_tensor("x", np.zeros(4, np.int32))
