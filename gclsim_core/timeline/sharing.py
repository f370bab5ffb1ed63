"""Max-min fair sharing of links between the communications that run together.

In each of its stages, a communication's messages move at some *rate*, in bytes a second. Alone it has its
full rate. Where a link cannot carry all its users at their full rates, it caps them at one fair rate, which
just fills it. A user that another link holds to less than that leaves the difference to the rest.

When a stage starts or ends, only its own links are shared out again. A change spreads from there to other
links only through users whose rates have changed, so the work is in proportion to what is affected.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from heapq import heapify, heappop, heappush
from typing import NamedTuple

import numpy as np

from gclsim_core.timeline.prices import LinkPattern, Price, Stage

__all__ = ["Contention", "SharedLinks"]

_FULL = 1 + 1e-9  # Shares that add up to this are rounding errors away from fitting.
_SAME_RATE = 1e-12  # A rate that changes by a smaller fraction has only been rounded differently.
_MOST_OUTDATED = 0.8  # The share of the events that may be outdated before they are cleared out.


@dataclass(eq=False, slots=True)
class _Bundle:
    """Links that every pattern loads alike, such as all the clockwise links under a ring."""

    number: int
    users: dict["_Running", float] = field(default_factory=dict)
    """Each with its weight: the share of the bundle's time that it takes at one byte a second."""
    wanted: float = 0.0
    """The share of its time that they would take at their full rates."""
    last_fair_rate: float = 0.0
    is_unsettled: bool = False

    def fair_rate(self) -> float:
        """The cap on its users' rates that just fills it, or infinity if they all fit."""
        if self.wanted <= _FULL:
            return math.inf
        demands = []
        spare, weights = 1.0, 0.0
        for user, weight in self.users.items():
            demands.append((user.full_rate if user.bottleneck is self else user.rate, weight))
            weights += weight
        demands.sort()
        for demand, weight in demands:
            if demand * weights > spare:
                return spare / weights
            spare -= demand * weight
            weights -= weight
        return math.inf


class _Load(NamedTuple):
    """A pattern, as sharing sees it."""

    weights: list[tuple[_Bundle, float]]
    """For each bundle on which it can meet another."""
    message_bytes: float
    """Of each message on its busiest link."""
    top_rate: float
    """The rate that fills that link."""


class Contention:
    """What is known before the run about who may meet on which links.

    `users` has each price with the streams that are held while it is paid.
    """

    def __init__(self, users: Iterable[tuple[Price, Sequence[int]]], rates: np.ndarray) -> None:
        always_held: dict[LinkPattern, set[int]] = {}
        prices: dict[LinkPattern, list[Price]] = {}
        for price, streams in users:
            for _, pattern, _ in price.stages:
                if pattern in prices:
                    always_held[pattern].intersection_update(streams)
                    prices[pattern].append(price)
                elif pattern is not None and len(pattern.links):
                    always_held[pattern] = set(streams)
                    prices[pattern] = [price]
        seconds = {pattern: pattern.nbytes / rates[pattern.links] for pattern in prices}
        by_bundle = _seconds_by_bundle(seconds, len(rates))
        bundles = {number: _Bundle(number) for number in _meeting_places(by_bundle, always_held)}

        self.loads: dict[LinkPattern | None, _Load] = {}
        self.contenders: set[Price] = set()
        """The prices that can meet another on a link."""
        for pattern, loads in by_bundle.items():
            if contended := [(bundles[number], busy) for number, busy in loads if busy and number in bundles]:
                busiest = seconds[pattern].argmax()
                nbytes = min(pattern.nbytes.item(busiest), pattern.message_bytes or math.inf)
                weights = [(bundle, busy / nbytes) for bundle, busy in contended]
                self.loads[pattern] = _Load(weights, nbytes, nbytes / seconds[pattern].item(busiest))
                self.contenders.update(prices[pattern])


def _seconds_by_bundle(
    seconds: dict[LinkPattern, np.ndarray], links: int
) -> dict[LinkPattern, list[tuple[int, float]]]:
    """For each pattern, the numbers of its bundles and its seconds on each.

    They come in a scrambled order. Of bundles that tie, the first becomes a user's bottleneck, and when that
    one frees up all the others are asked again. In the links' own order, that could happen at every end.
    """
    fingerprints = np.zeros(links, np.uint64)
    keys = np.random.default_rng(0).integers(2**63, size=len(seconds), dtype=np.uint64) * 2 + 1
    for key, (pattern, busy) in zip(keys, seconds.items(), strict=True):
        fingerprints[pattern.links] += busy.astype(np.float32).view(np.uint32) * key
    _, bundle_of = np.unique(fingerprints, return_inverse=True)
    by_bundle = {}
    for pattern, busy in seconds.items():
        numbers, places = np.unique(bundle_of[pattern.links], return_index=True)
        by_bundle[pattern] = list(zip(numbers.tolist(), busy[places].tolist(), strict=True))
    return by_bundle


def _meeting_places(
    by_bundle: dict[LinkPattern, list[tuple[int, float]]], always_held: dict[LinkPattern, set[int]]
) -> list[int]:
    """The bundles whose users have no stream in common. The users of any other can never run together."""
    in_common = cache(frozenset[int].intersection)  # Collectives bring the same large sets to many bundles.
    held_by_all: dict[int, frozenset[int]] = {}
    for pattern, loads in by_bundle.items():
        held = frozenset(always_held[pattern])
        for number, _ in loads:
            held_by_all[number] = in_common(held_by_all.get(number, held), held)
    return [number for number, held in held_by_all.items() if not held]


@dataclass(eq=False, slots=True)
class _Running:
    """A communication that is under way."""

    task: int
    stages: tuple[Stage, ...]
    next_stage: int = 0
    weights: Sequence[tuple[_Bundle, float]] = ()
    full_rate: float = 0.0
    rate: float = 0.0
    bottleneck: _Bundle | None = None
    """The bundle that last set its rate."""
    due: float = 0.0
    """When the stage ends, at this rate."""


class SharedLinks:
    """The communications under way. It puts (time, ~task) on `events` for the end of each one's stage."""

    def __init__(self, events: list[tuple[float, int]], contention: Contention) -> None:
        self._events = events
        self._loads = contention.loads
        self._running: dict[int, _Running] = {}
        self._outdated = 0
        """How many of the events are for a due time that has since changed."""
        self.unsettled: list[tuple[float, int, _Bundle]] = []
        """The bundles that are or were overloaded, and on which something has changed.

        It is a heap of (last fair rate, number, bundle).
        """

    def start(self, task: int, price: Price, now: float) -> None:
        running = self._running[task] = _Running(task, price.stages)
        self._enter_next_stage(running, now)

    def finishes(self, task: int, time: float) -> bool:
        """Handle one of our events, and say whether that was the task's end."""
        running = self._running.get(task)
        if running is None or running.due != time:  # Its rate has changed since.
            self._outdated -= 1
            return False
        if running.weights:
            self._unsettle(running)
            for bundle, weight in running.weights:
                del bundle.users[running]
                bundle.wanted = bundle.wanted - weight * running.full_rate if bundle.users else 0.0
        if running.next_stage == len(running.stages):
            del self._running[task]
            return True
        self._enter_next_stage(running, time)
        return False

    def settle(self, now: float) -> None:
        """Share out each unsettled bundle in turn, until there is none.

        The tightest goes first. What it leaves decides the rates on looser ones, so most need only one turn.
        This ends, because the bundle with the lowest fair rate is right after a turn or two and stays so,
        and then the same holds for the next lowest.
        """
        old_rates: dict[_Running, float] = {}
        while self.unsettled:
            _, _, bundle = heappop(self.unsettled)
            fair_rate = bundle.last_fair_rate = bundle.fair_rate()
            for user in bundle.users:
                rate = user.full_rate if user.bottleneck is bundle else user.rate
                if rate > fair_rate:
                    rate = fair_rate
                if abs(rate - user.rate) > _SAME_RATE * rate:
                    old_rates.setdefault(user, user.rate)
                    user.rate = rate
                    user.bottleneck = bundle
                    self._unsettle(user)
            bundle.is_unsettled = False
        for user, old_rate in old_rates.items():
            if user.rate != old_rate and user.due > now:
                user.due = now + (user.due - now) * old_rate / user.rate
                heappush(self._events, (user.due, ~user.task))
                self._outdated += 1
        if self._outdated > len(self._events) * _MOST_OUTDATED:
            self._drop_outdated_events()

    def _drop_outdated_events(self) -> None:
        """Otherwise n users of one link would leave n squared of them behind."""
        self._events[:] = [event for event in self._events if event[1] >= 0]
        self._events += [(running.due, ~task) for task, running in self._running.items()]
        heapify(self._events)
        self._outdated = 0

    def _enter_next_stage(self, running: _Running, now: float) -> None:
        seconds, pattern, scale = running.stages[running.next_stage]
        running.next_stage += 1
        running.due = now + seconds
        heappush(self._events, (running.due, ~running.task))
        if (load := self._loads.get(pattern)) is None or seconds <= 0 or scale <= 0:
            running.weights = ()
            return
        running.weights, message_bytes, top_rate = load
        rate = running.rate = running.full_rate = min(message_bytes * scale / seconds, top_rate)
        running.bottleneck = None
        for bundle, weight in running.weights:
            bundle.users[running] = weight
            bundle.wanted += weight * rate
        self._unsettle(running)

    def _unsettle(self, running: _Running) -> None:
        for bundle, _ in running.weights:
            if bundle.wanted > _FULL and not bundle.is_unsettled:
                bundle.is_unsettled = True
                heappush(self.unsettled, (bundle.last_fair_rate, bundle.number, bundle))
