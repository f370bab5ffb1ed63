"""Products of a sparse and a dense matrix, where the sparse pattern is fixed when the graph is built."""

from dataclasses import dataclass
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np

from poplar_core import FLOAT, HALF, Cost, Graph, Sequence, Tensor
from poplar_core.debug import Context
from poplar_core.engine.replica import Replica
from poplar_core.options import Option, Options, boolean, decimal, integer, without_effect
from poplibs_core.popsparse.products import SparseProduct, estimate
from poplibs_core.popsparse.storage import CSRMatrix, Pattern, SparseMatrix, in_device_order
from poplibs_core.poputil.call import Call, PoplibsError

__all__ = [
    "MatMulParams",
    "Partitioner",
    "SparseTensor",
    "SparsityDataImpl",
    "create_dense_sparse_mat_mul_lhs",
    "create_dense_sparse_mat_mul_rhs",
    "create_sparse_dense_mat_mul_lhs",
    "create_sparse_dense_mat_mul_rhs",
    "dense_sparse_mat_mul",
    "sparse_dense_mat_mul",
]

TYPES = (FLOAT, HALF)
OPTIONS = {
    "availableMemoryProportion": Option(decimal(0, 1), 0.6),
    **without_effect(integer(0), "nSplit numBands"),
    **without_effect(boolean, "enablePreprocessing verboseLogging"),
}


@dataclass(frozen=True)
class MatMulParams:
    """The sizes of a product: sparse [m, k] times dense [k, n], or dense [n, k] times sparse [k, m]."""

    groups: int
    m: int
    k: int
    n: int
    sparse_on_left: bool

    def __post_init__(self) -> None:
        if self.groups != 1:
            raise PoplibsError(f"popsparse.MatMulParams: groups is {self.groups!r}; only 1 is supported")
        for name in "mkn":
            if not isinstance(size := getattr(self, name), Integral) or size < 0:
                raise PoplibsError(f"popsparse.MatMulParams: {name} is {size!r}; it must be a whole number")

    @classmethod
    def create_for_sparse_dense(cls, groups: int, m: int, k: int, n: int) -> "MatMulParams":
        return cls(groups, m, k, n, True)

    @classmethod
    def create_for_dense_sparse(cls, groups: int, n: int, k: int, m: int) -> "MatMulParams":
        return cls(groups, m, k, n, False)

    def shape(self, rows: int, columns: int) -> tuple[int, int]:
        """This shape if the sparse operand is on the left, and otherwise its transpose."""
        return (rows, columns) if self.sparse_on_left else (columns, rows)


def _checked(title: str, params: MatMulParams, matrix: SparseMatrix) -> tuple[Pattern, np.ndarray]:
    pattern, values = in_device_order(title, matrix)
    if pattern.shape != (wanted := params.shape(params.m, params.k)):
        raise PoplibsError(f"{title}: the matrix is {list(pattern.shape)}, but params need {list(wanted)}")
    return pattern, values


@dataclass(frozen=True, eq=False)
class SparseTensor:
    """A fixed pattern, and a tensor of its values that can be written like any other."""

    nz_values: Tensor
    pattern: Pattern
    params: MatMulParams
    settings: dict[str, Any]

    def get_nz_values_tensor(self) -> Tensor:
        return self.nz_values

    def values_of(self, matrix: SparseMatrix) -> np.ndarray:
        """What to write to `nz_values` for this matrix, which must have the same pattern."""
        pattern, values = _checked("popsparse.SparseTensor.values_of", self.params, matrix)
        if not pattern.same_as(self.pattern):
            raise PoplibsError(
                "popsparse.SparseTensor.values_of: the matrix's pattern is not the one it was created with"
            )
        return values


class SparsityDataImpl(NamedTuple):
    nz_values: np.ndarray
    pattern: Pattern


class Partitioner:
    """Turns matrices into the device's order and back. That order is the same for every type and target."""

    def __init__(
        self,
        params: MatMulParams,
        type: Any = None,
        target: Any = None,
        options: Options = None,
        cache: object = None,
        name: str = "",
    ) -> None:
        self.params = params

    def create_sparsity_data_impl(self, matrix: SparseMatrix) -> SparsityDataImpl:
        pattern, values = _checked("popsparse.Partitioner", self.params, matrix)
        return SparsityDataImpl(values, pattern)

    def sparsity_data_impl_to_csr_matrix(self, data: SparsityDataImpl) -> CSRMatrix:
        if (count := np.size(data.nz_values)) != data.pattern.num_values:
            raise PoplibsError(
                f"popsparse.Partitioner: nz_values has {count} elements, not {data.pattern.num_values}"
            )
        return data.pattern.to_csr(np.ravel(data.nz_values))


def _creator(sparse_on_left: bool, side: str):  # type: ignore[no-untyped-def]
    """Left unannotated, so that editors infer the signature."""
    form = "sparse_dense" if sparse_on_left else "dense_sparse"

    def create(
        graph: Graph,
        type: Any,
        params: MatMulParams,
        matrix: SparseMatrix,
        debug_context: Context = None,
        options: Options = None,
        cache: object = None,
    ) -> SparseTensor | Tensor:
        """One operand: a SparseTensor that starts with the matrix's values, or a dense [1, rows, columns]."""
        call = Call(graph, f"popsparse.create_{form}_mat_mul_{side}", debug_context)
        kind = call.element_type("type", type, TYPES)
        settings = call.options(OPTIONS, options)
        if not isinstance(params, MatMulParams) or params.sparse_on_left != sparse_on_left:
            raise call.error("params", f"must come from MatMulParams.create_for_{form}")
        pattern, values = _checked(call.title, params, matrix)
        if (side == "lhs") != sparse_on_left:
            return call.output(kind, (1, *params.shape(params.k, params.n)))
        tensor = call.output(kind, values.shape)
        graph.set_initial_value(tensor, values)
        return SparseTensor(tensor, pattern, params, settings)

    create.__name__ = create.__qualname__ = f"create_{form}_mat_mul_{side}"
    return create


create_sparse_dense_mat_mul_lhs = _creator(True, "lhs")
create_sparse_dense_mat_mul_rhs = _creator(True, "rhs")
create_dense_sparse_mat_mul_lhs = _creator(False, "lhs")
create_dense_sparse_mat_mul_rhs = _creator(False, "rhs")


def sparse_dense_mat_mul(
    graph: Graph,
    lhs: SparseTensor,
    rhs: Tensor,
    prog: Sequence,
    transpose_lhs: bool = False,
    transpose_rhs: bool = False,
    debug_context: Context = None,
    options: Options = None,
    cache: object = None,
) -> Tensor:
    """A sparse matrix times a dense one: [m, k] times [1, k, n] gives a new tensor, [1, m, n].

    Parameters
    ----------
    lhs
        From `create_sparse_dense_mat_mul_lhs`, with the same options.
    transpose_lhs, transpose_rhs
        Whether an operand is given transposed. Only the dense one can be.

    Examples
    --------
    >>> from poplibs_core import Sandbox, popsparse
    >>> box = Sandbox()
    >>> matrix = popsparse.CSRMatrix.from_array([[0.0, 2.0], [3.0, 0.0]])
    >>> params = popsparse.MatMulParams.create_for_sparse_dense(groups=1, m=2, k=2, n=1)
    >>> lhs = popsparse.create_sparse_dense_mat_mul_lhs(box.graph, "float", params, matrix)
    >>> rhs = box.variable([[[1.0], [10.0]]])
    >>> box.read(popsparse.sparse_dense_mat_mul(box.graph, lhs, rhs, box.prog)).tolist()
    [[[20.0], [3.0]]]
    """
    call = Call(graph, "popsparse.sparse_dense_mat_mul", debug_context)
    return _multiply(call, True, lhs, transpose_lhs, rhs, transpose_rhs, prog, options)


def dense_sparse_mat_mul(
    graph: Graph,
    lhs: Tensor,
    rhs: SparseTensor,
    prog: Sequence,
    transpose_lhs: bool = False,
    transpose_rhs: bool = False,
    debug_context: Context = None,
    options: Options = None,
    cache: object = None,
) -> Tensor:
    """Dense [1, n, k] times sparse [k, m] gives [1, n, m]. Only the dense operand can be transposed."""
    call = Call(graph, "popsparse.dense_sparse_mat_mul", debug_context)
    return _multiply(call, False, rhs, transpose_rhs, lhs, transpose_lhs, prog, options)


def _multiply(
    call: Call,
    on_left: bool,
    sparse: SparseTensor,
    transpose_sparse: bool,
    dense: Tensor,
    transpose_dense: bool,
    prog: Sequence,
    options: Options,
) -> Tensor:
    name, other = ("lhs", "rhs") if on_left else ("rhs", "lhs")
    if not isinstance(sparse, SparseTensor) or sparse.params.sparse_on_left != on_left:
        raise call.error(name, f"must come from create_{call.operation.partition('.')[2]}_{name}")
    if transpose_sparse:
        raise call.error(f"transpose_{name}", "is true, but the sparse operand cannot be transposed")
    if (settings := call.options(OPTIONS, options)) != sparse.settings:
        raise call.error("options", f"are {settings}, but {name} was created with {sparse.settings}")
    params = sparse.params
    values = sparse.nz_values
    graph = call.graph
    shape = params.shape(params.k, params.n)[:: -1 if transpose_dense else 1]
    call.tensor(other, dense, TYPES, shape=(1, *shape))
    call.same_type(other, dense, name, values.type)
    product = SparseProduct.of(sparse.pattern, transposed=not on_left, half=values.type is HALF)

    # Dense times sparse is the transpose of sparse times dense, with both operands transposed.
    def multiply(replica: Replica, values: np.ndarray, dense: np.ndarray, out: np.ndarray) -> None:
        right = dense[0].T if bool(transpose_dense) == on_left else dense[0]
        product(replica, values, right, out[0] if on_left else out[0].T)

    def cost(_: Graph) -> Cost:
        return estimate(graph, product.pattern, values, dense, out, settings["availableMemoryProportion"])

    out = call.output(values.type, (1, *params.shape(params.m, params.n)))
    call.add(prog, multiply, [values, dense], [out], cost)
    return out
