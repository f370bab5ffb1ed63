"""Block-sparse matrices on the host, in Poplar's three layouts, and the one order that the device uses."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from poplar_core.numbers import widen
from poplibs_core.poputil import PoplibsError

__all__ = ["COOMatrix", "CSCMatrix", "CSRMatrix", "Pattern", "SparseMatrix", "in_device_order"]

BLOCK_LENGTHS = (1, 4, 8, 16)


@dataclass(frozen=True, eq=False)
class SparseMatrix:
    """A block-sparse matrix on the host.

    `nz_values` holds the stored blocks one after another, each row by row. Unlike scipy's, the indices and
    offsets count elements, not blocks.
    """

    num_rows: int
    num_columns: int
    nz_values: ArrayLike
    column_indices: ArrayLike
    row_indices: ArrayLike
    block_dimensions: tuple[int, int] = (1, 1)


class COOMatrix(SparseMatrix):
    """A sparse matrix whose indices are each block's first row and first column."""


class CSCMatrix(SparseMatrix):
    """A sparse matrix that is stored by columns of blocks.

    `column_indices` says where each column starts in `nz_values`, and ends with the number of values.
    `row_indices` holds each block's first row.
    """


class CSRMatrix(SparseMatrix):
    """A sparse matrix that is stored by rows of blocks.

    `row_indices` says where each row starts in `nz_values`, and ends with the number of values.
    `column_indices` holds each block's first column.
    """

    @classmethod
    def from_array(cls, matrix: Any, block_length: int = 1) -> "CSRMatrix":
        """The blocks of a dense array that are not all zero, or those that a scipy matrix stores."""
        from scipy import sparse

        matrix = matrix if sparse.issparse(matrix) else widen(np.asarray(matrix))
        block = _block_length("CSRMatrix.from_array", matrix.shape, (block_length, block_length))
        blocks = sparse.csr_array(matrix).tobsr((block, block), copy=True)
        blocks.sum_duplicates()
        return Pattern(blocks.shape, block, blocks.indptr, blocks.indices).to_csr(blocks.data.ravel())


@dataclass(frozen=True, eq=False)
class Pattern:
    """Which blocks are stored: by row, then by column, and counted in blocks."""

    shape: tuple[int, int]
    block: int
    offsets: np.ndarray
    columns: np.ndarray

    @classmethod
    def of(cls, shape: tuple[int, int], block: int, rows: np.ndarray, columns: np.ndarray) -> "Pattern":
        """From each block's row and column, already in order."""
        return cls(shape, block, np.searchsorted(rows, np.arange(shape[0] // block + 1)), columns)

    def transposed(self) -> tuple["Pattern", np.ndarray]:
        """The transpose's pattern, and the place of each of its blocks in this one."""
        order = np.argsort(self.columns, kind="stable")
        return Pattern.of(self.shape[::-1], self.block, self.columns[order], self.rows[order]), order

    @property
    def rows(self) -> np.ndarray:
        return _expand(self.offsets)

    @property
    def num_values(self) -> int:
        return self.columns.size * self.block**2

    def same_as(self, other: "Pattern") -> bool:
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return all(np.array_equal(mine, theirs) for mine, theirs in pairs)

    def to_csr(self, values: np.ndarray) -> CSRMatrix:
        block = self.block
        offsets = self.offsets.astype(np.int64) * block**2
        return CSRMatrix(*self.shape, values, self.columns * block, offsets, (block, block))


def _expand(offsets: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(offsets.size - 1), np.diff(offsets))


def _block_length(operation: str, shape: tuple[int, ...], dimensions: Any) -> int:
    if np.shape(dimensions) != (2,) or dimensions[0] != dimensions[1] or dimensions[0] not in BLOCK_LENGTHS:
        raise PoplibsError(
            f"{operation}: block_dimensions are {dimensions}; blocks must be square, of length 1, 4, 8 or 16"
        )
    if len(shape) != 2 or any(size % dimensions[0] for size in shape):
        raise PoplibsError(
            f"{operation}: the sparse matrix is {list(shape)}; it needs two dimensions, "
            f"each a multiple of the block length {dimensions[0]}"
        )
    return int(dimensions[0])


def in_device_order(operation: str, matrix: SparseMatrix) -> tuple[Pattern, np.ndarray]:
    """A checked matrix's pattern, and its values in the pattern's order."""
    if not isinstance(matrix, COOMatrix | CSCMatrix | CSRMatrix):
        raise PoplibsError(
            f"{operation}: the matrix must be a CSRMatrix, a CSCMatrix or a COOMatrix, "
            f"not {type(matrix).__name__}; CSRMatrix.from_array makes one"
        )
    shape = (matrix.num_rows, matrix.num_columns)
    values = np.ravel(matrix.nz_values)
    block = _block_length(operation, shape, matrix.block_dimensions)
    area = block * block
    if values.size % area:
        raise PoplibsError(f"{operation}: nz_values has {values.size} elements, but a block has {area}")

    def positions(name: str, size: int, compressed: bool) -> np.ndarray:
        given = np.ravel(getattr(matrix, name))
        if given.size and given.dtype.kind not in "iu":
            raise PoplibsError(f"{operation}: {name} must be integers, not {given.dtype}")
        given = given.astype(np.int64)
        if compressed:
            rising = given.size == size // block + 1 and given[0] == 0 and (np.diff(given) >= 0).all()
            if not rising or given[-1] != values.size or (given % area).any():
                raise PoplibsError(
                    f"{operation}: {name} must be {size // block + 1} offsets that rise from 0 "
                    f"to {values.size} in multiples of {area} (elements, not blocks)"
                )
            return _expand(given // area)
        if given.size != values.size // area or ((given < 0) | (given >= size) | (given % block != 0)).any():
            raise PoplibsError(
                f"{operation}: {name} must be {values.size // area} multiples of {block} "
                f"from 0 to {size - block}, one for each block"
            )
        return given // block

    rows = positions("row_indices", shape[0], isinstance(matrix, CSRMatrix))
    columns = positions("column_indices", shape[1], isinstance(matrix, CSCMatrix))
    places = rows * shape[1] + columns
    order = np.argsort(places, kind="stable")
    if (repeats := order[1:][np.diff(places[order]) == 0]).size:
        where = f"row {rows[repeats[0]] * block}, column {columns[repeats[0]] * block}"
        raise PoplibsError(f"{operation}: the matrix gives the block at {where} twice")
    return Pattern.of(shape, block, rows[order], columns[order]), values.reshape(-1, area)[order].ravel()
