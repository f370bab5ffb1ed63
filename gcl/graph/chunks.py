"""GCL's `Chunk` and `Chunks`: a tensor in pieces, with one on each IPU of a replica."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from gclsim_core.errors import InputError
from poplar_core import Tensor, concat

__all__ = ["Chunk", "Chunks", "chunk_list", "concat_chunks", "joining_order"]


@dataclass(frozen=True)
class Chunk:
    """One IPU's piece of a tensor. Pieces join in order of `index`, and then of `offset`."""

    tensor: Tensor
    index: int = 0
    offset: int = 0

    def get_tensor(self) -> Tensor:
        return self.tensor

    def get_index(self) -> int:
        return self.index

    def get_offset(self) -> int:
        return self.offset


@dataclass
class Chunks:
    """The pieces of a tensor. Chunk i lies on IPU i, and `original_input` is what they were reduced from."""

    chunks: list[Chunk] = field(default_factory=list)
    original_input: Tensor | None = None

    def get_chunks(self) -> list[Chunk]:
        return self.chunks

    def set_chunks(self, chunks: Iterable[Chunk]) -> None:
        self.chunks = list(chunks)

    def get_original_input(self) -> Tensor | None:
        return self.original_input

    def set_original_input(self, tensor: Tensor) -> None:
        self.original_input = tensor


def chunk_list(name: str, chunks: Chunks | Iterable[Chunk]) -> list[Chunk]:
    """Check the argument of the call with this name, and list its chunks."""
    given = chunks.chunks if isinstance(chunks, Chunks) else chunks
    listed = list(given) if isinstance(given, list | tuple) else []
    if not listed or not all(isinstance(c, Chunk) and isinstance(c.tensor, Tensor) for c in listed):
        raise InputError(f"{name} takes Chunks, each a Chunk(tensor, index), not {chunks!r}")
    return listed


def joining_order(chunks: list[Chunk]) -> list[int]:
    """The places of the chunks in their list, in the order in which they join."""
    return sorted(range(len(chunks)), key=lambda i: (chunks[i].index, chunks[i].offset))


def concat_chunks(chunks: Chunks | Iterable[Chunk]) -> Tensor:
    """Join chunks in order of `index`, and then of `offset`. Nothing is copied.

    Parameters
    ----------
    chunks
        Such as `reduce_scatter_within_replica` gives.

    Returns
    -------
    A flat view of them all.

    Raises
    ------
    InputError
        If there are none, or they are not chunks.

    Examples
    --------
    >>> from poplar_core import FLOAT, Graph, Sequence, Target
    >>> graph, prog = Graph(Target.create_ipu_target(4), replication_factor=1), Sequence()
    >>> x = graph.add_variable(FLOAT, [4, 6], "x", mapping="linear")
    >>> gcl.concat_chunks(gcl.reduce_scatter_within_replica(graph, x, "add", prog)).shape
    (6,)
    """
    listed = chunk_list("concat_chunks", chunks)
    return concat([listed[i].tensor.flatten() for i in joining_order(listed)])
