"""The planner: from a call to its method, plan, time and work. It owns every cache on that path."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial
from math import inf

from gcl.bounds.bandwidth import bandwidth_floor
from gcl.bounds.bound import Bound, bound_from
from gcl.bounds.latency import latency_floor
from gcl.calls.call import Call, ChunkSize, Counts
from gcl.collectives.operators import CollectiveOperator
from gcl.groups.membership import AlikeGroups, Membership
from gcl.methods import METHODS, Method
from gcl.methods.gcl_rule import Chosen
from gcl.methods.synthesized import Synthesized
from gcl.planning.cache import Cache
from gcl.planning.prepared import Prepared, prepared_from
from gcl.planning.recipe import Recipe
from gcl.planning.sampling import sample_of
from gcl.planning.search import Search
from gcl.planning.selection import select
from gcl.schedules.plan import Plan
from gcl.schedules.schedule import Schedule
from gcl.schedules.sums import ReductionOrder
from gcl.schedules.verify import check_provable, verify
from gcl.timing.costs import Costs, costs_of
from gcl.timing.timing import Timing, quickest_protocol
from gclsim_core.garbage import without_garbage_collection
from gclsim_core.limits import TooLargeError

__all__ = ["PLANNER", "Planner"]

CACHE_BYTES = 2**28
_BYTES_OF_A_COUNT = 40  # A Python int, and its place in a tuple.
_BYTES_OF_A_RANK = 64  # In a layout's members and rings.
_ROUNDING = 1 + 1e-9


@dataclass(frozen=True)
class _Appraisal:
    """What a search needs to know of a plan. It is small, so the plans of the losers need not be kept."""

    costs: tuple[Costs, ...]
    """One for each of the system's protocols."""
    counts: Counts | None = None
    """The sizes of uneven shards. They are part of the cache's keys, and can outweigh all the rest."""
    too_large_to_prove: str | None = None

    @property
    def nbytes(self) -> int:
        counts = sum(len(row) if isinstance(row, tuple) else 1 for row in self.counts or ())
        return sum(each.nbytes for each in self.costs) + _BYTES_OF_A_COUNT * counts


@dataclass(frozen=True)
class _Proof:
    orders: tuple[ReductionOrder | None, ...]
    """One for each of a plan's group schedules."""

    @property
    def nbytes(self) -> int:
        return sum(order.nbytes for order in self.orders if order)


@dataclass(frozen=True)
class _Grouping:
    kinds: tuple[AlikeGroups, ...]
    """A call's groups, sorted by how they lie on the system."""

    @property
    def nbytes(self) -> int:
        return sum(kind.groups.nbytes + _BYTES_OF_A_RANK * kind.layout.ranks for kind in self.kinds)


class Planner:
    """Everything that it works out is cached by value, within a bound on bytes, and is read-only."""

    def __init__(self, cache_bytes: int = CACHE_BYTES) -> None:
        self.cache = Cache(cache_bytes)

    def time(self, call: Call, *, moves_data: bool = False) -> Timing:
        """Choose a call's method and time it. With `moves_data`, only plans that can be proved are chosen."""
        key = "choice", call, moves_data, *METHODS.values()  # Registering a method can change the choice.
        leader: dict[Recipe, Plan] = {}
        method, reason = self.cache.get(key, partial(self._select, call, moves_data, leader))
        recipe = Recipe.of(call, method)
        plan = self.cache.get(
            ("plan", recipe), lambda: leader.get(recipe) or _finished(recipe, self._draft(recipe))
        )
        costs = self._appraisal(recipe, call.counts, lambda: plan).costs
        chunk = call.chunk_size(plan.chunks)
        return Timing(call, plan, method, reason, quickest_protocol(call, costs, chunk), chunk)

    def prepare(self, call: Call) -> Prepared:
        """Choose, prove and time a call, and lay out the work that gives its results."""
        return self.cache.get(("prepared", call, *METHODS.values()), partial(self._prepare, call))

    def bound(self, call: Call, *, searching: bool = True) -> Bound:
        """A time that no schedule can beat. Without `searching` for narrow cuts, it may be looser."""
        if call.groups.size == 1 or call.op is CollectiveOperator.LOCAL:
            return Bound()
        question = call.collective, call.membership, call.root, call.counts
        floors = {}
        for protocol, system in call.system.protocol_variants():
            latency = partial(latency_floor, call, system)
            bandwidth = partial(bandwidth_floor, call, system, searching=searching)
            floors[protocol] = (
                self.cache.get(("latency floor", *question, protocol), latency),
                self.cache.get(("bandwidth floor", *question, protocol, searching), bandwidth),
            )
        return bound_from(call, floors)

    def synthesis(
        self, call: Call, method: Synthesized, progress: Callable[[str], None] | None = None
    ) -> Schedule:
        """The schedule that a search finds for a call's groups, whatever the call's own size."""
        return self._synthesis(Recipe.of(call, method), method, progress)

    def search(
        self, call: Call, *, moves_data: bool = False, leader: dict[Recipe, Plan] | None = None
    ) -> Search:
        """A way to time methods on a call. With `moves_data`, a plan too large to prove is an error.

        `leader` is left holding the last plan that took the lead, so that a winner need not be made again.
        """
        layout = self._kinds(call.membership, call.settings.ring_layout, each_apart=False)[0].layout
        _ = layout.name  # A `topology` option that does not fit is refused, whichever method runs.
        if_even = None
        if call.counts is not None:
            if_even = self.search(call.with_size(call.size, call.tensors[0].dtype), moves_data=moves_data)
        return Search(call.collective, layout, partial(self._seconds_by, call, moves_data, leader), if_even)

    def _select(self, call: Call, moves_data: bool, leader: dict[Recipe, Plan]) -> Chosen:
        return select(call, self.search(call, moves_data=moves_data, leader=leader), self.bound)

    def _prepare(self, call: Call) -> Prepared:
        timing = self.time(call, moves_data=True)
        if call.op is CollectiveOperator.LOCAL:
            return prepared_from(timing, ())
        # Relays change the time and never the values, so what the method made is what needs proof.
        proof = self.cache.get(
            ("proof", Recipe.of(call, timing.algorithm)),
            lambda: _Proof(tuple(map(verify, timing.plan.group_schedules))),
        )
        return prepared_from(timing, proof.orders)

    def _seconds_by(
        self,
        call: Call,
        moves_data: bool,
        leader: dict[Recipe, Plan] | None,
        method: Method,
        to_beat: float = inf,
    ) -> float:
        """A method's time, or infinity if a sample of its transfers already takes longer than `to_beat`."""
        recipe = Recipe.of(call, method)
        draft = cache(partial(self._draft, recipe))
        if to_beat < inf and call.counts is None and (sample := self._sample_costs(recipe, draft)):
            # Casts are left out, since which steps pay for them depends on all the transfers.
            on_wire, in_memory, *_ = call.chunk_size(sample[0].chunks)
            chunk = ChunkSize(on_wire, in_memory)
            if quickest_protocol(call, sample, chunk).seconds(chunk) > to_beat * _ROUNDING:
                return inf
        plan = cache(lambda: _finished(recipe, draft()))
        appraisal = self._appraisal(recipe, call.counts, plan)
        if moves_data and appraisal.too_large_to_prove:
            raise TooLargeError(appraisal.too_large_to_prove)
        chunk = call.chunk_size(appraisal.costs[0].chunks)
        seconds = quickest_protocol(call, appraisal.costs, chunk).seconds(chunk)
        was_made = plan.cache_info().currsize > 0
        if leader is not None and was_made and seconds < to_beat:
            leader.clear()
            leader[recipe] = plan()
        return seconds

    def _sample_costs(self, recipe: Recipe, draft: Callable[[], Plan]) -> tuple[Costs, ...]:
        """Empty if the plan is too small to be worth sampling."""

        def appraise() -> _Appraisal:
            if (sample := sample_of(draft().schedule)) is None:
                return _Appraisal(())
            return _Appraisal(costs_of(recipe.with_relays(sample), recipe.membership.placement))

        return self.cache.get(("sample", recipe), appraise).costs

    def _appraisal(self, recipe: Recipe, counts: Counts | None, make_plan: Callable[[], Plan]) -> _Appraisal:
        def appraise() -> _Appraisal:
            plan = make_plan()
            costs = costs_of(plan.schedule, plan.placement, counts)
            try:
                for schedule in plan.group_schedules:
                    check_provable(schedule)
            except TooLargeError as error:
                return _Appraisal(costs, counts, too_large_to_prove=str(error))
            return _Appraisal(costs, counts)

        return self.cache.get(("appraisal", recipe, counts), appraise)

    def _draft(self, recipe: Recipe) -> Plan:
        method = recipe.method
        kinds = self._kinds(recipe.membership, recipe.ring_layout, each_apart=method.pins_routes)
        synthesized = self._synthesis(recipe, method, None) if isinstance(method, Synthesized) else None
        with without_garbage_collection():
            return recipe.draft(kinds, synthesized)

    def _kinds(self, membership: Membership, ring_layout: str, each_apart: bool) -> tuple[AlikeGroups, ...]:
        key = "kinds", membership, ring_layout, each_apart
        return self.cache.get(key, lambda: _Grouping(membership.alike_groups(ring_layout, each_apart))).kinds

    def _synthesis(
        self, recipe: Recipe, method: Synthesized, progress: Callable[[str], None] | None
    ) -> Schedule:
        with without_garbage_collection():  # This import brings in scipy and numba.
            from gcl.synthesis.synthesizer import synthesized

        question = recipe.collective, recipe.membership, recipe.root, method
        return self.cache.get(("synthesis", *question), partial(synthesized, *question, progress))


@without_garbage_collection()
def _finished(recipe: Recipe, draft: Plan) -> Plan:
    return replace(draft, schedule=recipe.with_relays(draft.schedule))


PLANNER = Planner()
