"""Methods or systems side by side, and the sizes at which the lead changes hands."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import pairwise, product
from math import isqrt
from typing import TYPE_CHECKING, Any, NamedTuple

from numpy.typing import DTypeLike

from gcl.analysis.explanation import asked_method, changes_of, headline
from gcl.analysis.sweeps import series_of, sizes_between
from gcl.calls.call import Call
from gcl.calls.options import MethodLike, is_schedule_path, method_from
from gcl.collectives.declarations import Collective, collective_named
from gcl.collectives.operators import CollectiveOperator
from gcl.groups.comm_group import CommGroup
from gcl.groups.placement import SystemLike
from gcl.methods import METHODS, Method, methods_for
from gcl.planning.announcing import announce
from gcl.planning.planner import PLANNER
from gcl.planning.search import TOO_SLOW
from gcl.timing.timing import Timing
from gcl.wires import WireLike
from gclsim_core.errors import InputError
from gclsim_core.limits import TooLargeError
from gclsim_core.tables import Displayed, Table
from gclsim_core.units import format_seconds, format_size, parse_size
from poplar_core.options import Options
from topology import OutOfReachError

if TYPE_CHECKING:
    from viz import Plot

__all__ = ["Comparison", "Contender", "Crossover", "compare", "compare_calls"]

_CHOOSERS = ("auto", "fastest")
_TIE = 1 + 1e-9
_CROSSOVER_PRECISION = 1.001


@dataclass(frozen=True)
class Crossover:
    """A size at which the lead changes hands."""

    size: int
    below: str
    above: str
    """The quicker on each side of that size."""


@dataclass(frozen=True, repr=False)
class Comparison(Displayed):
    """What `compare` returns. It prints as tables, and in a notebook shows its plot too."""

    collective: Collective
    sizes: tuple[int, ...]
    timings: Mapping[str, tuple[Timing, ...]]
    """For each contender, a timing per size."""
    left_out: Mapping[str, str]
    """Methods that cannot run here or are too slow to plan, and why."""

    @cached_property
    def leaders(self) -> tuple[str, ...]:
        """The quickest at each size. In a tie, the one that led before stays, or else the first listed.

        `auto` and `fastest` give way to a method that ties with them and is listed first.
        """
        leaders: list[str] = []
        for column in range(len(self.sizes)):
            tied = self._quickest(self.timings, column)
            stays = leaders and leaders[-1] in tied and (leaders[-1] not in _CHOOSERS or tied[0] in _CHOOSERS)
            leaders.append(leaders[-1] if stays else tied[0])
        return tuple(leaders)

    @cached_property
    def crossovers(self) -> tuple[Crossover, ...]:
        """Where the lead changes. Each is found by bisection between two sizes, to a part in a thousand."""
        found = []
        for (low, below), (high, above) in pairwise(zip(self.sizes, self.leaders, strict=True)):
            while below != above and high > max(low * _CROSSOVER_PRECISION, low + 1):
                middle = max(isqrt(low * high), low + 1)
                overtaken = self._seconds(above, middle) < self._seconds(below, middle)
                low, high = (low, middle) if overtaken else (middle, high)
            if below != above:
                found.append(Crossover(high, below, above))
        return tuple(found)

    def _quickest(self, names: Iterable[str], column: int) -> list[str]:
        """Those that tie for the least time at one size. Times that differ by rounding alone are a tie."""
        seconds = {name: self.timings[name][column].seconds for name in names}
        least = min(seconds.values(), default=0.0)
        return [name for name in seconds if seconds[name] <= least * _TIE]

    def _seconds(self, name: str, size: int) -> float:
        call = self.timings[name][0].call
        return PLANNER.time(call.with_size(size, call.tensors[0].dtype)).seconds

    @property
    def title(self) -> str:
        systems = dict.fromkeys(timings[0].system.name for timings in self.timings.values())
        return f"{self.collective.label} on {', '.join(systems)}"

    def rows(self) -> list[dict[str, Any]]:
        """Plain data: the main figures of each contender at each size."""
        return [{"name": name} | headline(each) for name, timings in self.timings.items() for each in timings]

    def as_dict(self) -> dict[str, Any]:
        """The figures of the quickest at the largest size, then the whole comparison."""
        return headline(self.timings[self.leaders[-1]][-1]) | {
            "sizes": self.sizes,
            "leaders": self.leaders,
            "crossovers": [asdict(each) for each in self.crossovers],
            "left_out": dict(self.left_out),
            "rows": self.rows(),
        }

    def table(self) -> Table:
        """`rows` as a table, which has `csv()`."""
        return Table.of_records(self.rows())

    def plot(self) -> "Plot":
        """Time and bus bandwidth against size, with a line for each contender."""
        from viz import Plot

        series = [series_of(name, timings) for name, timings in self.timings.items()]
        if self._methods:
            series = [one if one.name in self._methods else replace(one, role="choice") for one in series]
        return Plot(self.title, series)

    @property
    def _methods(self) -> list[str]:
        """The contenders, less those that choose among methods."""
        return [name for name in self.timings if name not in _CHOOSERS]

    def winners(self) -> Table:
        """For each size, the quickest method, and what `fastest` and `auto` chose."""
        choosers = [name for name in reversed(_CHOOSERS) if name in self.timings]
        rows = []
        for column, size in enumerate(self.sizes):
            cells = [format_size(size)]
            for name in [*self._quickest(self._methods, column)[:1], *choosers]:
                timing = self.timings[name][column]
                cells += [timing.method, format_seconds(timing.seconds)]
            rows.append(cells)
        headings = ["quickest method"] if self._methods else []
        headings += [f"{name} chose" for name in choosers]
        columns = ["size", *(each for heading in headings for each in (heading, "time"))]
        note = "fastest also combines methods and synthesises schedules, so it can beat them all."
        return Table(columns, rows, "The quickest at each size", note if "fastest" in choosers else "")

    def tables(self) -> list[Table]:
        grid = [("", *map(format_size, self.sizes))]
        for name, timings in self.timings.items():
            marks = ("*" if leader == name else "" for leader in self.leaders)
            grid.append(
                (name, *(mark + format_seconds(t.seconds) for mark, t in zip(marks, timings, strict=True)))
            )
        if sum(map(len, self.timings)) < 10 * len(self.sizes):  # Whichever way round is narrower.
            grid = list(zip(*grid, strict=True))
        crossovers = [(format_size(each.size), each.below, each.above) for each in self.crossovers]
        tables = [
            Table(grid[0], grid[1:], f"Simulated time of {self.title} (* is the quickest)"),
            Table(("size", "quickest below", "quickest above"), crossovers, "Crossovers"),
            Table((), list(self.left_out.items()), "Left out"),
            Table((), list(changes_of(next(iter(self.timings.values()))[0].call).items()), "With"),
        ]
        return [table for table in tables if table.rows]

    def _repr_html_(self) -> str:
        return self.plot().svg() + super()._repr_html_()


def compare(
    collective: Collective | str,
    sizes: Iterable[int | str] | None = None,
    systems: Sequence[SystemLike] | SystemLike = None,
    methods: Sequence[MethodLike] | MethodLike = None,
    *,
    dtype: DTypeLike = "float32",
    op: CollectiveOperator | str | None = None,
    group: CommGroup | str | None = None,
    root: int = 0,
    replicas: int | None = None,
    ipus_per_replica: int = 1,
    ranks: Sequence[int] | None = None,
    options: Options = None,
    wire: WireLike = None,
    accumulator: DTypeLike | None = None,
) -> Comparison:
    """Predict every method on every system at each size.

    Parameters
    ----------
    sizes
        1 KiB to 256 MiB in steps of 4x, unless given.
    systems, methods
        One of each, or a list. With no `methods`, one system compares them all, and several systems each
        use their default.
    collective, dtype, op, group, root, replicas, ipus_per_replica, ranks, options, wire, accumulator
        As for `predict`, whose errors it raises.

    Returns
    -------
    The `timings` of each contender, the `leaders` at each size and the `crossovers` between them.

    Examples
    --------
    >>> gcl.compare("all_reduce", ["1KiB", "64MiB"], "pod16", ["broadcast", "clockwise_ring"]).leaders
    ('broadcast', 'clockwise_ring')
    """
    kind = collective_named(collective)
    if sizes is None:
        sizes = sizes_between("1KiB", "256MiB", factor=4)
    ordered = tuple(sorted(set(map(parse_size, [sizes] if isinstance(sizes, int | str) else sizes))))
    all_systems, named_methods = _as_list(systems), _as_list(methods)
    if not (ordered and all_systems and named_methods):
        raise InputError("a comparison needs at least one size, one system and one method")
    everything = methods is None and len(all_systems) == 1
    all_methods = [*methods_for(kind), *_CHOOSERS] if everything else named_methods
    contenders, too_slow = [], {}
    for system, method in product(all_systems, all_methods):
        call = Call.of(
            kind,
            system=system,
            replicas=replicas,
            ipus_per_replica=ipus_per_replica,
            ranks=ranks,
            group=group,
            op=op,
            root=root,
            method=method,
            options=options,
            wire=wire,
            accumulator=accumulator,
        ).with_size(0, dtype)
        if everything and method not in _CHOOSERS and _is_too_slow(call, METHODS[method]):
            too_slow[method] = f"{TOO_SLOW}, unless it is named"
        else:
            contenders.append(Contender(call, method, optional=everything and method != "auto"))
    comparison = compare_calls(contenders, ordered, name_systems=len(all_systems) > 1)
    return replace(comparison, left_out={**comparison.left_out, **too_slow})


def _as_list(given: Any) -> list[Any]:
    return list(given) if isinstance(given, list | tuple) else [given]


def _is_too_slow(call: Call, method: type[Method]) -> bool:
    search = PLANNER.search(call)
    return method.suits(call.collective, search.layout) and search.is_too_slow(method)


class Contender(NamedTuple):
    """A call to time at each size."""

    call: Call
    method: MethodLike
    """As the user gave it. Something may have overridden it in the call."""
    optional: bool
    """Whether it is left out, rather than an error, if it cannot run."""


def compare_calls(
    contenders: Sequence[Contender], sizes: Sequence[int], name_systems: bool = False
) -> Comparison:
    """`compare`, for calls that are already made."""
    timed: list[tuple[MethodLike, tuple[Timing, ...]]] = []
    left_out = {}
    for call, method, optional in contenders:
        try:
            row = tuple(PLANNER.time(call.with_size(size, call.tensors[0].dtype)) for size in sizes)
        except (TooLargeError, OutOfReachError) as error:
            if not optional:
                raise
            left_out[str(method)] = str(error)
            continue
        announce(row[-1])
        timed.append((method, row))
    return Comparison(contenders[0].call.collective, tuple(sizes), _named(timed, name_systems), left_out)


def _named(
    timed: Sequence[tuple[MethodLike, tuple[Timing, ...]]], name_systems: bool
) -> dict[str, tuple[Timing, ...]]:
    """Each contender's timings, under a name of its own."""
    in_files = {str(method): _label(method, row[0]) for method, row in timed if is_schedule_path(method)}
    timings: dict[str, tuple[Timing, ...]] = {}
    for method, row in timed:
        system = row[0].call.system.name
        name = system if method is None else _label(method, row[0])
        if is_schedule_path(method) and list(in_files.values()).count(name) > 1:
            name = str(method)  # All the schedules that were searched for at one size have one name.
        if name_systems and method is not None:
            name = f"{system} {name}"
        timings[f"{name} ({len(timings) + 1})" if name in timings else name] = row
    return timings


def _label(method: MethodLike, timing: Timing) -> str:
    """A method's proper name, and what ran instead if an option or the operator overrode it."""
    asked, settings = method_from(method), timing.call.settings
    by_option = timing.call.collective.transposes and settings.all_to_all != "auto"
    overridden = asked != settings.method or by_option or timing.call.op is CollectiveOperator.LOCAL
    if not overridden:
        return asked_method(timing)
    name = asked.name if isinstance(asked, type) else str(asked)
    return name if name == timing.method else f"{name} (ran as {timing.method})"
