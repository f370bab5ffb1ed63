"""Methods as objects: their spellings, and those that users write."""

import abc
import pickle

import numpy as np
import pytest

import gcl
import topology
from gcl.methods import ClockwiseRing, Tree
from gcl.methods.grid import GridMethod
from gcl.methods.method import GeneralMethod
from gcl.methods.registry import parse_method
from gcl.methods.ring import Arm, RingMethod


class Backwards(ClockwiseRing):
    def arms(self, layout):
        return [Arm("back", np.arange(layout.ranks)[::-1], layout.ranks - 1)]


def test_an_object_runs_as_it_is_and_a_bare_name_takes_the_best_tuning():
    seconds = {
        method: gcl.predict("broadcast", "256MiB", "pod64", method=method).seconds
        for method in (Tree(pieces=1), Tree(pieces=16), "tree", Tree, "Tree( Pieces = 1 )")
    }
    assert seconds["tree"] == seconds[Tree] == seconds[Tree(pieces=16)]
    assert seconds[Tree(pieces=1)] == seconds["Tree( Pieces = 1 )"] > 3 * seconds["tree"]


def test_a_subclass_of_a_built_in_method_runs_its_own_schedule():
    mine, built_in = (
        gcl.predict("all_gather", "1MiB", "pod16", method=m) for m in (Backwards(), ClockwiseRing())
    )
    assert mine.method == "Backwards" and mine.seconds > built_in.seconds


def test_a_method_whose_settings_the_cache_could_not_see_is_refused():
    class Turned(ClockwiseRing):
        def __init__(self, by):
            self.by = by

    with pytest.raises(gcl.InputError, match="keeps 'by' outside its fields"):
        gcl.predict("all_gather", 64, "pod4", method=Turned(1))


def test_a_registered_method_has_a_name_and_is_tried_by_fastest(registry):
    ring = topology.ring(8)
    before = gcl.predict("all_gather", "1MiB", ring, method="fastest")

    @gcl.register_method
    class Wishful(gcl.Method):
        name = "wishful"
        collectives = (before.call.collective,)

        def all_gather(self, layout):
            return gcl.Schedule(before.call.collective, layout.ranks, layout.ranks, ())

    assert "wishful" in gcl.methods_for("all_gather")
    assert gcl.predict("all_gather", "1MiB", ring, method="fastest").method == "wishful"
    with pytest.raises(gcl.ScheduleError, match="empty"):  # With data, it must be proven.
        gcl.all_gather(np.ones((8, 2)), system=ring, method="Wishful")
    with pytest.raises(gcl.InputError, match="is taken"):
        gcl.register_method(type("Mine", (gcl.Method,), {"name": "tree"}))


@pytest.mark.parametrize(
    ("spelling", "message"),
    [
        ("tree(radix=1)", "2 or more"),
        ("tree(pieces=0)", "1 or more"),
        ("tree(pieces=many)", "whole number"),
        ("tree(peices=2)", "did you mean 'pieces'"),
        ("tree(pieces=2", "cannot read the method"),
        ("flood(pieces=2)", "has no tuning"),
        ("rung_pipeline(rails=tree)", "must be a RingMethod"),
        ("two_level", "needs its inner and outer"),
        ("tree/flood", "several racks"),
        ("tree+flood", "does not do all-reduce"),
    ],
)
def test_a_bad_spelling_is_refused_with_its_cause(spelling, message):
    with pytest.raises(gcl.InputError, match=message):
        gcl.predict("all_reduce", 64, "pod16", method=spelling)


@pytest.mark.parametrize("collective", ["all_reduce", "all_to_all", "broadcast", "gather"])
def test_plans_are_plain_data_that_pickle(collective):
    for method in ["fastest", *gcl.methods_for(collective)]:
        timing = gcl.predict(collective, "1MiB", "pod128", group="orthogonal:16", method=method)
        again = pickle.loads(pickle.dumps(timing))
        assert (again.call, again.seconds) == (timing.call, timing.seconds)
        assert again.plan.schedule.digest == timing.plan.schedule.digest
        assert not isinstance(parse_method(timing.method), str)


class Unwritten(GeneralMethod):
    collectives = ClockwiseRing.collectives


class Declared(gcl.Method):
    collectives = ClockwiseRing.collectives


class Abstract(ClockwiseRing, abc.ABC):
    @abc.abstractmethod
    def order(self): ...


@pytest.mark.parametrize("system", ["pod16", "pod128", "dgx1"])
@pytest.mark.parametrize(
    ("method", "message"),
    [
        (gcl.Method, "Method does not do"),
        (RingMethod, "abstract.*arms"),
        (RingMethod(), "abstract.*arms"),
        (GridMethod, "needs its inner and outer"),
        (Unwritten, "abstract.*schedule"),
        (Declared, "abstract.*reduce_scatter"),
        (Abstract, "abstract.*order"),
    ],
)
def test_an_abstract_method_is_refused_with_what_it_lacks(method, message, system):
    with pytest.raises(gcl.InputError, match=message):
        gcl.predict("all_reduce", "1MiB", system, method=method)
