"""Every rank sends straight to every other, all at once, as NCCL's all-to-all does."""

from gcl.collectives.declarations import Collective
from gcl.groups.layout import Layout
from gcl.methods.broadcast import Broadcast
from gcl.methods.outlines import all_pairs_outline, counts_all_pairs
from gcl.schedules.schedule import Schedule

__all__ = ["Direct"]


class Direct(Broadcast):
    """GCL's `broadcast` method by the name that it has elsewhere. Its all-to-all also serves huge groups."""

    name = "direct"

    @classmethod
    def suits(cls, collective: Collective, layout: Layout) -> bool:
        return bool(layout.axes)

    def worth_trying(self, collective: Collective, layout: Layout) -> bool:
        return super().worth_trying(collective, layout) or _is_outlined(collective, layout)

    def schedule(self, collective: Collective, layout: Layout, root: int = 0) -> Schedule:
        if _is_outlined(collective, layout):
            return Schedule(collective, layout.ranks, layout.ranks, (all_pairs_outline(layout.ranks),))
        return super().schedule(collective, layout, root)


def _is_outlined(collective: Collective, layout: Layout) -> bool:
    return collective.transposes and counts_all_pairs(layout)
