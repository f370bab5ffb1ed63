"""Outlines: all-to-alls that are far too large to list, as a few transfers that load the links alike.

An all-to-all on 65,536 devices has billions of transfers. An outline can be neither proved nor run, but
its time depends only on the bytes and the latencies that meet on each link.
"""

from dataclasses import replace

import numpy as np

from gcl.collectives.declarations import ALL_TO_ALL
from gcl.groups.layout import Layout
from gcl.schedules.schedule import Flow
from gcl.schedules.slots import SlotRule
from gclsim_core.limits import TooLargeError

__all__ = ["MOST_LISTED", "all_pairs_outline", "counts_all_pairs", "outline", "wants_outline"]

MOST_LISTED = 2**20
"""Transfers, in all groups together."""


class _Unlisted(SlotRule):
    def at(self, repeat: int) -> np.ndarray:
        raise TooLargeError(
            "this all-to-all has too many transfers to list, and its outline can only be timed"
        )


def _is_too_long_to_list(layout: Layout) -> bool:
    return layout.ranks * layout.placement.replicas > MOST_LISTED


def counts_all_pairs(layout: Layout) -> bool:
    """Whether `all_pairs_outline` serves. It is exact, so it is used for any job that could not be run."""
    is_wanted = layout.ranks > 1 and (layout.only_timed or _is_too_long_to_list(layout))
    return is_wanted and layout.placement.system.counts_pairs_among(layout.devices)


def wants_outline(layout: Layout) -> bool:
    """For GCL's own methods, which list their transfers whenever they could be run."""
    return layout.only_timed and _is_too_long_to_list(layout)


def outline(name: str, senders: np.ndarray, receivers: np.ndarray, steps: range, width: int) -> Flow:
    steps_listed = np.arange(steps.start, steps.stop)
    return Flow(
        ALL_TO_ALL.label,
        f"{name}, in outline",
        senders,
        receivers,
        steps_listed,
        _Unlisted(),
        width=width,
        is_outline=True,
    )


def all_pairs_outline(ranks: int) -> Flow:
    """Every rank sends a shard to every other at once. It lists one shift, and the system counts the rest."""
    everyone = np.arange(ranks)
    shift = outline("all pairs", everyone, np.roll(everyone, -1), range(1), width=ranks - 1)
    return replace(shift, all_pairs_of=ranks)
