"""Our figure beside someone else's."""

from collections.abc import Iterable, Mapping, Sequence
from statistics import mean
from typing import NamedTuple

__all__ = ["FigurePair", "detail_table", "mean_error", "summary_table", "table", "worst_error"]


class FigurePair(NamedTuple):
    case: str
    theirs: float
    ours: float

    @property
    def error(self) -> float:
        return self.ours / self.theirs - 1


def mean_error(comparisons: Iterable[FigurePair]) -> float:
    return mean(abs(each.error) for each in comparisons)


def worst_error(comparisons: Iterable[FigurePair]) -> float:
    return max((each.error for each in comparisons), key=abs)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Markdown, with all but the first column aligned right."""
    rule = ["---", *["--:"] * (len(header) - 1)]
    return "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))


def summary_table(heading: str, groups: Mapping[str, Sequence[FigurePair]]) -> str:
    """A row for each group of comparisons."""
    rows = [(name, f"{mean_error(each):.2%}", f"{worst_error(each):+z.2%}") for name, each in groups.items()]
    return table((heading, "Mean error", "Worst"), rows)


def detail_table(comparisons: Iterable[FigurePair], digits: int = 2) -> str:
    """A row for each comparison with a published figure."""
    rows = [
        (each.case, f"{each.theirs:,.{digits}f}", f"{each.ours:,.{digits}f}", f"{each.error:+z.1%}")
        for each in comparisons
    ]
    return table(("Case", "Published", "Model", "Error"), rows)
