"""Which replicas run a collective together."""

import enum
from dataclasses import dataclass
from numbers import Integral
from typing import Self

import numpy as np

from gclsim_core.errors import InputError
from gclsim_core.limits import whole_number
from gclsim_core.names import shown
from poplar_core.options import enum_member

__all__ = ["CommGroup", "CommGroupType", "Groups"]


class CommGroupType(enum.Enum):
    """The ways to cut replicas into groups. `CommGroup` describes them."""

    ALL = enum.auto()
    CONSECUTIVE = enum.auto()
    ORTHOGONAL = enum.auto()


@dataclass(frozen=True)
class Groups:
    """All the groups of a program: `size` members each, `stride` replicas apart."""

    replicas: int
    size: int
    stride: int = 1

    @property
    def members(self) -> np.ndarray:
        """A row of replicas per group, in rank order."""
        blocks = np.arange(self.replicas).reshape(-1, self.size, self.stride)
        return blocks.transpose(0, 2, 1).reshape(-1, self.size)

    def locate(self, replica: int) -> tuple[int, int]:
        """A replica's group, and its rank there."""
        block, offset = divmod(replica, self.size * self.stride)
        return block * self.stride + offset % self.stride, offset // self.stride

    def checked_root(self, root: object) -> int:
        if not isinstance(root, Integral) or not 0 <= int(root) < self.size:
            raise InputError(
                f"root {shown(root)} is out of range; it is a rank in the group, 0 to {self.size - 1}"
            )
        return int(root)

    def __str__(self) -> str:
        if self.size == self.replicas:
            return f"one group of {self.size}"
        spacing = f", stride {self.stride}" if self.stride > 1 else ""
        return f"{self.replicas // self.size} groups of {self.size}{spacing}"


@dataclass(frozen=True, init=False)
class CommGroup:
    """How the replicas are cut into groups, each of which runs a collective among its own members.

    Parameters
    ----------
    type
        ALL is one group. CONSECUTIVE groups are neighbours. ORTHOGONAL groups are spread as far as can be.
    size
        The number of members, whatever the type. With 0, the groups are as large as the stride allows.
    stride
        How many replicas apart the members of a consecutive group are.

    Examples
    --------
    >>> CommGroup("orthogonal", 2).over(replicas=4).members.tolist()
    [[0, 2], [1, 3]]
    """

    type: CommGroupType
    size: int
    stride: int

    def __init__(self, type: CommGroupType | str = CommGroupType.ALL, size: int = 0, stride: int = 1) -> None:
        object.__setattr__(self, "type", enum_member(CommGroupType, type))
        object.__setattr__(self, "size", whole_number("a group's size", size, least=0))
        object.__setattr__(self, "stride", whole_number("a group's stride", stride, least=0) or 1)

    @classmethod
    def of(cls, group: Self | str | None) -> Self:
        """Takes the command line's spelling too: `all`, `consecutive:K[:STRIDE]` or `orthogonal:K`."""
        if isinstance(group, cls):
            return group
        kind, *numbers = (part.strip() for part in str("all" if group is None else group).split(":"))
        most = {"all": 0, "consecutive": 2, "orthogonal": 1}.get(kind.lower(), -1)
        are_counts = all(number.isdecimal() and len(number) < 20 for number in numbers)
        if not (min(most, 1) <= len(numbers) <= most and are_counts):
            raise InputError(
                f"unknown group {shown(group)}; write all, consecutive:K[:STRIDE] or orthogonal:K"
            )
        return cls(kind, *map(int, numbers))

    def over(self, replicas: int) -> Groups:
        """The groups that this makes of so many replicas."""
        size, stride = self.size, self.stride
        if self.type is CommGroupType.ALL:
            size, stride = replicas, 1
        size = size or max(replicas // stride, 1)
        if replicas % size:
            raise InputError(
                f"group size {size} does not divide {replicas} replicas; sizes that do: {_divisors(replicas)}"
            )
        if self.type is CommGroupType.ORTHOGONAL:
            if stride not in (1, replicas // size):
                raise InputError(
                    f"an orthogonal group of {size} among {replicas} replicas has stride {replicas // size}, "
                    f"not {stride}; a consecutive group takes other strides"
                )
            stride = replicas // size
        if replicas % (size * stride):
            raise InputError(
                f"group size {size} times stride {stride} does not divide {replicas} replicas; "
                f"strides that do: {_divisors(replicas // size)}"
            )
        return Groups(replicas, size, stride if size > 1 else 1)


def _divisors(number: int) -> str:
    return ", ".join(str(each) for each in range(1, number + 1) if number % each == 0)
