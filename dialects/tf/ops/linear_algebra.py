"""Factorisations and solvers. LU and substitution are compiled loops; the others call LAPACK on the host."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arithmetic import abs_
from graphkiln.dialects.tf.ops.common import expanded, for_each, widened
from graphkiln.dialects.tf.ops.products import adjoint as adjoint_of
from graphkiln.dialects.tf.ops.reductions import first_extreme
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim, Shape
from graphkiln.ir.types import I64, DType, TensorType


def _square(b: TfBuilder, x: Value) -> Value:
    *batch, rows, columns = b.require_rank(x, at_least=2).shape
    size = b.require_equal(rows, columns, "Input matrices must be square, got ", rows, " != ", columns)
    return b.require_shape(x, (*batch, size, size))


def _identity(b: TfBuilder, shape: Shape, dtype: DType) -> Value:
    return b.cast(b.eq(b.iota(shape, len(shape) - 2), b.iota(shape, len(shape) - 1)), dtype)


def _lapack(
    b: TfBuilder, routine: str, operands: Sequence[Value], shapes: Sequence[Shape], **options: bool
) -> list[Value]:
    """`shapes` are those of the results for one matrix."""
    wide = [widened(b, operand) for operand in operands]
    types = [TensorType(wide[0].shape[:-2] + shape, wide[0].dtype) for shape in shapes]
    results = b.host("factorize", wide, types, routine=routine, options=options)
    return [b.cast(result, operands[0].dtype) for result in results]


@lowers("MatrixDeterminant", "BatchMatrixDeterminant")
def determinant(b: TfBuilder, x: Value) -> list[Value]:
    return _lapack(b, "determinant", [_square(b, x)], [()])


@lowers("LogMatrixDeterminant")
def log_determinant(b: TfBuilder, x: Value) -> list[Value]:
    return _lapack(b, "log_determinant", [_square(b, x)], [(), ()])


@lowers("MatrixSolve", "BatchMatrixSolve")
def solve(b: TfBuilder, x: Value, sides: Value, *, adjoint: bool) -> list[Value]:
    x = _square(b, x)
    sides = b.require_shape(sides, (*x.shape[:-1], DYNAMIC))
    return _lapack(b, "solve", [adjoint_of(b, x) if adjoint else x, sides], [sides.shape[-2:]])


@lowers("MatrixInverse", "BatchMatrixInverse")
def inverse(b: TfBuilder, x: Value, *, adjoint: bool) -> list[Value]:
    x = _square(b, x)
    return solve(b, x, _identity(b, x.shape, x.dtype), adjoint=adjoint)


@lowers("MatrixSolveLs")
def least_squares(b: TfBuilder, x: Value, sides: Value, penalty: Value, *, fast: bool) -> list[Value]:
    """A penalty on the solution's norm is the same as extra equations that ask for zero."""
    *batch, rows, columns = b.require_rank(x, at_least=2).shape
    sides = b.require_shape(sides, (*batch, rows, DYNAMIC))
    if fast:
        weight = b.cast(b.sqrt(b.require_rank(penalty, 0)), x.dtype)
        x = b.concat([x, b.mul(_identity(b, (*batch, columns, columns), x.dtype), weight)], len(batch))
        sides = b.pad(sides, (0,) * x.rank, (*batch, rows + columns, sides.shape[-1]))
    return _lapack(b, "least_squares", [x, sides], [(columns, sides.shape[-1])])


@lowers("Cholesky", "BatchCholesky")
def cholesky(b: TfBuilder, x: Value) -> Value:
    x = _square(b, x)
    is_lower = b.le(b.iota(x.shape[-2:], 1), b.iota(x.shape[-2:], 0))
    return b.select(is_lower, _lapack(b, "cholesky", [x], [x.shape[-2:]])[0], 0)


@lowers("Qr")
def qr(b: TfBuilder, x: Value, *, full_matrices: bool) -> list[Value]:
    rows, columns = b.require_rank(x, at_least=2).shape[-2:]
    inner = rows if full_matrices else dims.minimum(rows, columns)
    return _lapack(b, "qr", [x], [(rows, inner), (inner, columns)], full=full_matrices)


@lowers("Svd", "BatchSvd")
def svd(b: TfBuilder, x: Value, *, compute_uv: bool, full_matrices: bool) -> list[Value]:
    extents = b.require_rank(x, at_least=2).shape[-2:]
    count = dims.minimum(*extents)
    vectors = [(extent, extent if full_matrices else count) for extent in extents] * compute_uv
    results = _lapack(b, "svd", [x], [(count,), *vectors], full=full_matrices, vectors=compute_uv)
    return results if compute_uv else [*results, *[b.constant([], x.dtype)] * 2]


@lowers("SelfAdjointEigV2", "BatchSelfAdjointEigV2")
def self_adjoint_eig(b: TfBuilder, x: Value, *, compute_v: bool) -> list[Value]:
    x = _square(b, x)
    values, vectors = _lapack(b, "eigh", [x], [x.shape[-1:], x.shape[-2:]])
    return [values, vectors if compute_v else b.constant([], x.dtype)]


@lowers("MatrixTriangularSolve", "BatchMatrixTriangularSolve")
def triangular_solve(b: TfBuilder, x: Value, sides: Value, *, lower: bool, adjoint: bool) -> Value:
    """Each step finishes one row of the solution, and takes its share out of the rows still to come."""
    x, sides = widened(b, _square(b, x)), b.require_rank(sides, at_least=2)
    x, forwards, size = adjoint_of(b, x) if adjoint else x, lower != adjoint, x.shape[-1]
    shape = (*b.broadcast_shapes(x.shape[:-2], sides.shape[:-2]), size, sides.shape[-1])
    start = b.broadcast(widened(b, b.require_shape(sides, (*sides.shape[:-2], *shape[-2:]))), shape)
    rows = b.iota((size, 1))

    def substitute(step: Dim, rest: Value) -> list[Value]:
        at = step if forwards else size - 1 - step
        column = b.slice_axis(x, -1, at, 1)
        solved = b.div(b.slice_axis(rest, -2, at, 1), b.slice_axis(column, -2, at, 1))
        rest = b.select(b.gt(rows, at) if forwards else b.lt(rows, at), b.sub(rest, b.mul(column, solved)), rest)
        return [b.select(b.eq(rows, at), solved, rest)]

    return b.cast(for_each(b, size, [start], substitute)[0], sides.dtype)


@lowers("Lu")
def lu(b: TfBuilder, matrices: Value, *, output_idx_type: DType) -> list[Value]:
    """Gaussian elimination with partial pivoting, on the whole batch at once."""
    x = widened(b, _square(b, matrices))
    size, axis = x.shape[-1], x.rank - 2
    rows, places = b.iota((size, 1)), b.iota(x.shape[:-1], axis)

    def eliminate(at: Dim, x: Value, order: Value) -> list[Value]:
        heights = b.select(b.ge(rows, at), abs_(b, b.slice_axis(x, -1, at, 1)), -1)
        best = first_extreme(b, b.reshape(heights, x.shape[:-1]), axis, "max_number", I64)
        best = expanded(b, best, -1)
        swap = b.select(b.eq(places, at), best, b.select(b.eq(places, best), at, places))
        x, order = b.gather(x, swap, axis, axis), b.gather(order, swap, axis, axis)
        row = b.slice_axis(x, -2, at, 1)
        pivot = b.slice_axis(row, -1, at, 1)
        b.check(b.ne(pivot, 0), "Input is not invertible.")
        factors, columns = b.div(b.slice_axis(x, -1, at, 1), pivot), b.iota((size,))
        below = b.select(b.eq(columns, at), factors, b.sub(x, b.mul(factors, row)))
        return [b.select(b.and_(b.gt(rows, at), b.ge(columns, at)), below, x), order]

    x, order = for_each(b, size, [x, places], eliminate)
    return [b.cast(x, matrices.dtype), b.cast(order, output_idx_type)]
