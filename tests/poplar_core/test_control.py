import numpy as np
import pytest

import poplar_core as pc
from gclsim_core.limits import TooLargeError
from poplar_core import BOOL, INT, Copy, If, Repeat, Sequence, Switch
from poplar_core.programs.protocol import MAX_NESTING
from tests.poplar_core.harness import apply, constant, loaded, new_graph, results, variable


def counter(graph):
    count = variable(graph, [], "count", INT)
    return count, apply(np.add, [count, constant(graph, 1, INT)], count)


def test_loops_and_calls_run_their_bodies_the_right_number_of_times():
    graph = new_graph()
    count, step = counter(graph)
    twice = graph.add_function(Repeat(2, step))
    program = Sequence(Repeat(0, step), Repeat(5, Sequence(pc.Call(twice), step)), pc.Sync("internal"))
    assert results(graph, program, count) == [15]


@pytest.mark.parametrize(("loop", "test"), [(pc.RepeatWhileTrue, np.less), (pc.RepeatWhileFalse, np.equal)])
@pytest.mark.parametrize("limit", [0, 4])
def test_while_loops_test_before_the_body(loop, test, limit):
    graph = new_graph()
    (count, step), predicate = counter(graph), variable(graph, [], type=BOOL)
    condition = apply(test, [count, constant(graph, limit, INT)], predicate)
    assert results(graph, loop(condition, predicate, step), count) == [limit]


def test_replicas_take_their_own_branches():
    graph = new_graph(4)
    index, x, y = graph.add_replication_index_constant(), variable(graph, []), variable(graph, [])
    graph.set_tile_mapping(index, 0)
    switch = Switch(index, [(1, Copy(constant(graph, 10), x))], Copy(constant(graph, -1), x))
    switch.add(3, Copy(constant(graph, 30), x))
    branch = If(index, Copy(x, y), Copy(constant(graph, 5), y))
    engine = loaded(graph, Sequence(switch, branch), y=y)
    engine.run()
    assert engine.read_tensor("y").tolist() == [5, 10, -1, 30]


def test_programs_are_taken_by_value():
    graph = new_graph()
    count, step = counter(graph)
    program = Sequence(step)
    program.add(Repeat(2, program))
    program.add(program)
    assert results(graph, program, count) == [6]


def test_aborts_stop_the_program_with_their_message():
    graph = new_graph()
    (count, step), done = counter(graph), variable(graph, [], type=BOOL)
    test = apply(np.equal, [count, constant(graph, 3, INT)], done)
    programs = {
        "enough": pc.Loop(Sequence(step, test, pc.AbortOnCondition(done, "enough"))),
        "aborted: now": pc.Abort("now"),
        "no case 0 for 'count'": Switch.switch_with_bounds_checking(count, {1: step}),
    }
    for message, program in programs.items():
        with pytest.raises(pc.ApplicationRuntimeError, match=message):
            loaded(graph, program).run()


def test_malformed_programs_are_refused_as_they_are_made():
    graph = new_graph()
    (count, step), vector = counter(graph), variable(graph, [2], "vector")
    for make, message in [
        (lambda: If(vector, step), "'vector'"),
        (lambda: If(True, step), "one element"),
        (lambda: Repeat(-1, step), "-1"),
        (lambda: Switch(count, [(1, step), (1, step)]), "case 1 already"),
        (lambda: Switch(vector[0]), "int or unsigned int"),
        (lambda: Sequence(vector), "holds programs"),
        (lambda: pc.Call(step), "add_function"),
    ]:
        with pytest.raises(pc.PoplarError, match=message):
            make()


@pytest.mark.parametrize(
    "use",
    [
        lambda graph, body: Repeat(1, body),
        lambda graph, body: If(constant(graph, True, BOOL), Sequence([body], "a name")),
        lambda graph, body: pc.Call(graph.add_function(body)),
    ],
)
def test_a_step_that_comes_too_late_to_run_is_reported(use, caplog):
    graph = new_graph()
    (count, step), (other, late) = counter(graph), counter(graph)
    program = use(graph, body := Sequence(step))
    body.add(late)
    pc.compile_graph(graph, [program, body])
    assert not caplog.text
    assert results(graph, program, count, other) == [1, 0]
    assert "<Kernel add> will never run" in caplog.text


def test_so_is_a_case(caplog):
    graph = new_graph()
    count, step = counter(graph)
    program = Sequence(switch := Switch(count))
    switch.add(0, step)
    assert results(graph, program, count) == [0]
    assert "will never run" in caplog.text


@pytest.mark.parametrize(
    "cases", [3, None, "ab", [1], [(1,)], (1, Sequence()), [(1, Sequence(), 2)], [pc.Sync()]]
)
def test_malformed_cases_are_refused(cases):
    with pytest.raises(pc.ControlProgramError, match=r"\(value, program\) pairs"):
        Switch(variable(new_graph(), [], type=INT), cases)


@pytest.mark.parametrize("kind", ["if", "switch", "repeat", "call"])
def test_programs_nest_up_to_a_limit(kind):
    graph = new_graph()
    (count, program), one = counter(graph), constant(graph, 1, INT)
    around = {
        "if": lambda body: If(one, body),
        "switch": lambda body: Switch(one, {1: body}),
        "repeat": lambda body: Repeat(1, Sequence(body)),
        "call": lambda body: pc.Call(graph.add_function(body)),
    }[kind]
    for _ in range(MAX_NESTING):
        program = around(program)
    assert results(graph, program, count) == [1]
    with pytest.raises(TooLargeError, match="201 levels of nested programs"):
        pc.compile_graph(graph, around(program))
