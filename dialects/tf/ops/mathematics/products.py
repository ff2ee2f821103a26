"""Matrix products."""

from __future__ import annotations

from graphkiln.dialects.prim.idioms import adjoint, stack, take
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.types import F32, DType


@lowers("MatMul")
def mat_mul(b: TfBuilder, x: Value, y: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    x, y = b.require_rank(x, 2), b.require_rank(y, 2)
    return b.matmul(b.transpose(x, (1, 0)) if transpose_a else x, b.transpose(y, (1, 0)) if transpose_b else y)


@lowers("SparseMatMul")
def sparse_mat_mul(b: TfBuilder, x: Value, y: Value, *, transpose_a: bool, transpose_b: bool) -> Value:
    """Its operands are dense; "sparse" is only a hint that they hold many zeros."""
    x, y = (b.cast(b.require_rank(matrix, 2), F32) for matrix in (x, y))
    return mat_mul(b, x, y, transpose_a=transpose_a, transpose_b=transpose_b)


@lowers("BatchMatMul", broadcasts=False)
@lowers("BatchMatMulV2", "BatchMatMulV3", broadcasts=True)
def batch_mat_mul(
    b: TfBuilder, x: Value, y: Value, *, adj_x: bool, adj_y: bool, broadcasts: bool, Tout: DType | None = None
) -> Value:
    x, y = (b.cast(b.require_rank(matrices, at_least=2), Tout or matrices.dtype) for matrices in (x, y))
    if not broadcasts:
        y = b.require_rank(y, x.rank)
        batch = [b.require_equal(m, n) for m, n in zip(x.shape[:-2], y.shape[:-2])]
        x, y = (b.require_shape(matrices, (*batch, DYNAMIC, DYNAMIC)) for matrices in (x, y))
    return b.matmul(adjoint(b, x) if adj_x else x, adjoint(b, y) if adj_y else y)


@lowers("Cross")
def cross(b: TfBuilder, x: Value, y: Value) -> Value:
    x, y = b.require_same_shape([x, y])
    shape = (*b.require_rank(x, at_least=1).shape[:-1], 3)
    u, v = ([take(b, b.require_shape(vectors, shape), -1, i) for i in range(3)] for vectors in (x, y))
    return stack(b, (b.sub(b.mul(u[i - 2], v[i - 1]), b.mul(u[i - 1], v[i - 2])) for i in range(3)), -1)
