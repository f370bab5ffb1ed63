"""Giving every rank a record, when only a few have run.

The ranks that ran are taken to repeat across the job, as the stages of one pipeline do in a device mesh.
That is believed only if the groups that the script made repeat in the same way.
"""

from collections.abc import Mapping

from gclsim.torch.recording.record import TorchRecord

__all__ = ["records_for_all"]

Ranks = tuple[int, ...]


def records_for_all(ran: Mapping[int, TorchRecord], size: int) -> list[TorchRecord] | None:
    """A record for each rank, or None if those that ran cannot stand for the others."""
    if len(ran) == size:
        return [ran[rank] for rank in range(size)]
    shifts = _tiling_shifts(sorted(ran), size)
    if shifts is None:
        return None
    created = {tuple(range(size))}.union(*(record.created for record in ran.values()))
    explained = {tuple(range(size))}
    records = {}
    for rank, record in ran.items():
        copies = [_copies_of(group.ranks, rank, shifts) for group in record.groups]
        explained.update(*(set(by_rank.values()) for by_rank in copies))
        for shift in shifts:
            groups = [
                group._replace(ranks=by_rank[rank + shift])
                for group, by_rank in zip(record.groups, copies, strict=True)
            ]
            records[rank + shift] = record._replace(groups=groups)
    return [records[rank] for rank in range(size)] if explained == created else None


def _tiling_shifts(ranks: list[int], size: int) -> list[int] | None:
    """What to add to `ranks`, time after time, so as to reach each rank once."""
    left, shifts = set(range(size)), []
    for first in range(size):
        if first in left:
            shifts.append(first - ranks[0])
            tile = {rank + shifts[-1] for rank in ranks}
            if not tile <= left:
                return None
            left -= tile
    return shifts


def _copies_of(group: Ranks, rank: int, shifts: list[int]) -> dict[int, Ranks]:
    """For each rank that `rank` stands for, its own version of the group."""
    by_rank: dict[int, Ranks] = {}
    for shift in shifts:
        if rank + shift not in by_rank:
            copy = tuple(member + shift for member in group)
            by_rank.update(dict.fromkeys(copy, copy))
    return by_rank
