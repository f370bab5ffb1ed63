"""Which test printed a table, and on how many ranks. Few logs say, so the columns must tell."""

import re
from collections import Counter
from typing import NamedTuple

import numpy as np

from gcl.calibration.printed import PrintedRow, PrintedTable
from gcl.collectives.declarations import COLLECTIVES
from gclsim_core.errors import InputError
from gclsim_core.names import letters

__all__ = [
    "SENDRECV",
    "TESTS",
    "Hints",
    "UnusableTableError",
    "element_bytes",
    "gpu_model",
    "identify",
    "preset_with_its_gpus",
    "spread",
]

SENDRECV = "sendrecv"
"""Each rank sends its whole array to the next. It is no collective, but it shows a link's rate plainly."""
TESTS = (*COLLECTIVES, SENDRECV)

_NOT_MODELLED = ("alltoallv", "hypercube")
# These cannot run in place, so nccl-tests prints N/A for those results.
_UNCHECKED_IN_PLACE = (*(name for name, each in COLLECTIVES.items() if each.transposes), SENDRECV)
_MOST_RANKS = 65_536
_PRESETS = {r"\bA[18]00\b": "dgx-a100", r"\bG?H[128]00\b": "dgx-h100"}
_WIDTHS = {"char": 1, "bool": 1, "half": 2, "int": 4, "float": 4, "double": 8}


class UnusableTableError(InputError):
    """The table is of no use to a fit, though others in its file may be."""


class Hints(NamedTuple):
    """What the user says of the logs that do not say it themselves."""

    collective: str | None = None
    replicas: int | None = None
    devices_per_node: int | None = None


def element_bytes(dtype: str) -> int:
    """From a name such as "half", "uint64", "bfloat16" or "f8e4m3"."""
    bits = re.search("(?:int|float)(16|32|64)", dtype)
    return _WIDTHS.get(dtype, int(bits[1]) // 8 if bits else 1)


def identify(table: PrintedTable, file_name: str, hints: Hints) -> tuple[str, int]:
    """The test, and the ranks of one group."""
    if unknown := [name for name in _NOT_MODELLED if name in letters(table.title)]:
        raise UnusableTableError(f"{unknown[0]}_perf is not modelled")
    listed = len(_first_group(table))
    row = max(table.rows, key=lambda row: row.size)
    shards = row.size // (row.elements * element_bytes(row.dtype))
    if listed == 1 and shards == 1 and (row.busbw == 0 or row.busbw == row.algbw):
        raise UnusableTableError("it shows no traffic between ranks; run on 2 or more, up to 128M or so")
    counts = {
        test: _rank_counts(test, table, shards, listed) for test in TESTS if _has_columns(test, row, shards)
    }
    possible = [test for test in counts if len(counts[test])]
    if not possible:
        raise UnusableTableError(
            "its count, redop, root and busbw columns fit none of nccl-tests' collectives"
        )
    test = _choose(possible, table, file_name, hints)
    return test, _settled(counts[test], hints)


def spread(table: PrintedTable, ranks: int) -> tuple[int | None, int]:
    """A group's ranks on each node, if the list of devices shows that, and the groups that share a node."""
    hosts = Counter(_first_group(table))
    if not hosts or (len(hosts) == 1 and hosts.total() < ranks):
        return None, 1
    first_host = next(iter(hosts))
    return max(hosts.values()), len({each.group for each in table.ranks.values() if each.host == first_host})


def gpu_model(table: PrintedTable) -> str:
    """The model of the first GPU listed, such as "H100" or "MI300X". Empty if the table shows none."""
    listed = next((each.gpu for each in table.ranks.values()), "")
    without_bus = re.sub(r"\[[^][]*\]", " ", listed)
    model = re.search(r"\b[A-Z]{1,2}\d{1,4}[A-Z]?\b", without_bus.upper())
    return model[0] if model else ""


def preset_with_its_gpus(table: PrintedTable) -> str | None:
    """The preset whose GPUs are of the same generation as those listed, if any is."""
    return next((preset for names, preset in _PRESETS.items() if re.search(names, gpu_model(table))), None)


def _first_group(table: PrintedTable) -> list[str]:
    """The host of each rank in the group that printed the table."""
    listed = [table.ranks[rank] for rank in sorted(table.ranks)]
    return [each.host for each in listed if each.group == listed[0].group]


def _has_columns(test: str, row: PrintedRow, shards: int) -> bool:
    if test == SENDRECV:  # It prints an operator, which it does not use.
        return row.root < 0 and shards == 1
    collective = COLLECTIVES[test]
    printed = row.op != "none", row.root >= 0, shards > 1
    return printed == (collective.reduces, collective.rooted, collective.sharded)


def _rank_counts(test: str, table: PrintedTable, shards: int, listed: int) -> np.ndarray:
    """The numbers of ranks that give the table's ratio of busbw to algbw. It may not list all its ranks."""
    ranks = np.arange(max(listed, 2), _MOST_RANKS + 1)
    if shards > 1:
        ranks = ranks[ranks == shards]
    factor = _bus_factors(test, ranks)
    for row in sorted(table.rows, key=lambda row: row.algbw)[-8:]:
        rounding = 0.0051 if max(row.algbw, row.busbw) < 1000 else 0.051  # Newer logs then keep one decimal.
        fits = abs(row.busbw - row.algbw * factor) <= rounding * (1 + factor)
        ranks, factor = ranks[fits], factor[fits]
    return ranks[:1] if listed in ranks[:1] else ranks


def _bus_factors(test: str, ranks: np.ndarray) -> np.ndarray:
    """busbw over algbw, for many numbers of ranks at once. It is always a straight line in 1 / ranks."""
    if test == SENDRECV:
        return np.ones(len(ranks))
    on_two, on_four = map(COLLECTIVES[test].bus_factor, (2, 4))
    return on_two + (on_four - on_two) * (2 - 4 / ranks)


def _choose(possible: list[str], table: PrintedTable, file_name: str, hints: Hints) -> str:
    """The test that the first decisive clue points to, of those that the columns allow."""
    checked = [row for row in table.rows if row.wrong is not None]
    in_place = all(row.checked_in_place for row in checked)
    clues = [
        [test for test in possible if letters(test) in letters(table.title)],
        [test for test in possible if checked and in_place != (test in _UNCHECKED_IN_PLACE)],
        [test for test in possible if test == hints.collective],
        [test for test in possible if letters(test) in letters(file_name)],
        # On two ranks a sendrecv has the columns of an all-reduce, and puts as many bytes on each link.
        [test for test in possible if test != SENDRECV],
        possible,
    ]
    for tests in clues:
        if len(tests) == 1:
            return tests[0]
    labels = [test.replace("_", "-") for test in possible]
    raise InputError(f"it could be of {' or '.join(labels)}; say which, as in --collective {labels[0]}")


def _settled(counts: np.ndarray, hints: Hints) -> int:
    """The number of ranks: the only one that the columns allow, or the one that the user gave."""
    if len(counts) == 1:
        return int(counts[0])
    if hints.replicas is not None and hints.replicas in counts:
        return hints.replicas
    allowed = f"its columns fit {counts[0]:,} to {counts[-1]:,} ranks"
    if hints.replicas is not None:
        raise InputError(f"{allowed}, and not --replicas {hints.replicas}")
    raise InputError(f"it does not list all its ranks, and {allowed}; give the number with --replicas")
