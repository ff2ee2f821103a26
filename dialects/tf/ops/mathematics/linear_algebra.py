"""Factorisations and solvers. LU and substitution are compiled loops; the others call LAPACK on the host."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import adjoint as adjoint_of
from graphkiln.dialects.prim.idioms import conjugated, expanded, first_extreme, for_each, widened
from graphkiln.dialects.tf.lowering.gradients import (
    Gradient,
    GradientBuilder,
    Gradients,
    NoDerivativeError,
    gradient_of,
)
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.mathematics.arithmetic import abs_
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim, Shape
from graphkiln.ir.types import BOOL, I32, I64, DType, TensorType

_GAP_GUARD = 1e-20
"""TensorFlow's guard against dividing by the gap between two equal eigenvalues."""


def square_matrices(b: TfBuilder, x: Value) -> Value:
    *batch, rows, columns = b.require_rank(x, at_least=2).shape
    size = b.require_equal(rows, columns, "Input matrices must be square, got ", rows, " != ", columns)
    return b.require_shape(x, (*batch, size, size))


def identity(b: TfBuilder, shape: Shape, dtype: DType) -> Value:
    return b.cast(b.eq(b.iota(shape, len(shape) - 2), b.iota(shape, len(shape) - 1)), dtype)


def lapack(
    b: TfBuilder, routine: str, operands: Sequence[Value], shapes: Sequence[Shape], **options: bool
) -> list[Value]:
    """`shapes` are those of the results for one matrix."""
    wide = [widened(b, operand) for operand in operands]
    types = [TensorType(wide[0].shape[:-2] + shape, wide[0].dtype) for shape in shapes]
    results = b.host("factorize", wide, types, routine=routine, options=options)
    return [b.cast(result, operands[0].dtype) for result in results]


def _triangle(b: TfBuilder, x: Value, *, lower: bool = True, diagonal: float = 1) -> Value:
    rows, columns = b.iota(x.shape[-2:], 0), b.iota(x.shape[-2:], 1)
    inside = b.lt(columns, rows) if lower else b.lt(rows, columns)
    return b.select(inside, x, b.select(b.eq(rows, columns), b.mul(x, diagonal), 0))


def _sandwich(b: GradientBuilder, left: Value, middle: Value, right: Value) -> Value:
    return b.matmul(left, b.matmul(middle, adjoint_of(b, right)))


def _diagonal_matrix(b: GradientBuilder, x: Value) -> Value:
    square = x.shape[-1:] * 2
    return b.select(b.eq(b.iota(square, 0), b.iota(square, 1)), expanded(b, x, -1), 0)


def _inverse_gaps(b: GradientBuilder, values: Value) -> Value:
    """`1 / (values[j] - values[i])` at `[i, j]`, and 0 on the diagonal."""
    gaps = b.sub(expanded(b, values, -2), expanded(b, values, -1))
    return b.div(gaps, b.add(b.mul(gaps, gaps), _GAP_GUARD))


def _zero_filled(b: GradientBuilder, g: Gradient) -> list[Value]:
    return [dy or b.full(y.shape, 0, y.dtype) for dy, y in zip(g.dys, g.outputs)]


def _require_thin_and_real(g: Gradient) -> None:
    x = g.inputs[0]
    if x.dtype.kind == "c" or (g.options["full_matrices"] and x.shape[-1] != x.shape[-2]):
        raise NoDerivativeError("the factors have a derivative only for a real matrix and full_matrices=False")


@lowers("MatrixDeterminant", "BatchMatrixDeterminant")
def determinant(b: TfBuilder, x: Value) -> list[Value]:
    return lapack(b, "determinant", [square_matrices(b, x)], [()])


@lowers("LogMatrixDeterminant")
def log_determinant(b: TfBuilder, x: Value) -> list[Value]:
    return lapack(b, "log_determinant", [square_matrices(b, x)], [(), ()])


@gradient_of("MatrixDeterminant", "LogMatrixDeterminant")
def _determinant_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    scale = g.dys[1] if len(g.outputs) == 2 else b.mul(g.dy, conjugated(b, g.outputs[0]))
    if scale is None:
        return []
    return [b.mul(b.reshape(scale, (*scale.shape, 1, 1)), b.node("MatrixInverse", g.inputs[0], adjoint=True))]


@lowers("MatrixSolve", "BatchMatrixSolve")
def solve(b: TfBuilder, x: Value, sides: Value, *, adjoint: bool) -> list[Value]:
    x = square_matrices(b, x)
    sides = b.require_shape(sides, (*x.shape[:-1], DYNAMIC))
    return lapack(b, "solve", [adjoint_of(b, x) if adjoint else x, sides], [sides.shape[-2:]])


@lowers("MatrixInverse", "BatchMatrixInverse")
def inverse(b: TfBuilder, x: Value, *, adjoint: bool) -> list[Value]:
    x = square_matrices(b, x)
    return solve(b, x, identity(b, x.shape, x.dtype), adjoint=adjoint)


@gradient_of("MatrixInverse")
def _inverse_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    y = g.outputs[0]
    dx = b.neg(_sandwich(b, adjoint_of(b, y), g.dy, y))
    return [adjoint_of(b, dx) if g.options["adjoint"] else dx]


@lowers("MatrixSolveLs", "BatchMatrixSolveLs")
def least_squares(b: TfBuilder, x: Value, sides: Value, penalty: Value, *, fast: bool) -> list[Value]:
    """A penalty on the solution's norm is the same as extra equations that ask for zero."""
    *batch, rows, columns = b.require_rank(x, at_least=2).shape
    sides = b.require_shape(sides, (*batch, rows, DYNAMIC))
    if fast:
        weight = b.cast(b.sqrt(b.require_rank(penalty, 0)), x.dtype)
        x = b.concat([x, b.mul(identity(b, (*batch, columns, columns), x.dtype), weight)], len(batch))
        sides = b.pad(sides, (0,) * x.rank, (*batch, rows + columns, sides.shape[-1]))
    return lapack(b, "least_squares", [x, sides], [(columns, sides.shape[-1])])


@gradient_of("MatrixSolveLs")
def _least_squares_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    """From the normal equations, in whichever of their two forms has the smaller matrix."""
    x, sides, penalty = g.inputs
    sides, y, transposed = b.require_shape(sides, (*x.shape[:-1], DYNAMIC)), g.outputs[0], adjoint_of(b, x)
    weight = b.cast(penalty, x.dtype) if g.options["fast"] else b.constant(0, x.dtype)

    def solved(gram: Value, right: Value) -> Value:
        return b.node("MatrixSolve", b.add(gram, _diagonal_matrix(b, b.broadcast(weight, gram.shape[-1:]))), right)

    def tall() -> list[Value]:
        z = solved(b.matmul(transposed, x), g.dy)
        d_sides = b.matmul(x, z)
        return [
            b.sub(b.matmul(b.sub(sides, b.matmul(x, y)), adjoint_of(b, z)), b.matmul(d_sides, adjoint_of(b, y))),
            d_sides,
        ]

    def wide() -> list[Value]:
        gram = b.matmul(x, transposed)
        d_sides = solved(gram, b.matmul(x, g.dy))
        rest = adjoint_of(b, b.sub(g.dy, b.matmul(transposed, d_sides)))
        return [b.sub(b.matmul(solved(gram, sides), rest), b.matmul(d_sides, adjoint_of(b, y))), d_sides]

    found = b.case(b.dims(dims.is_negative(x.shape[-2] - x.shape[-1]), I32), [tall, wide])
    return [b.require_shape(dx, like.shape) for dx, like in zip(found, g.inputs)]


@lowers("Cholesky", "BatchCholesky")
def cholesky(b: TfBuilder, x: Value) -> Value:
    x = square_matrices(b, x)
    is_lower = b.le(b.iota(x.shape[-2:], 1), b.iota(x.shape[-2:], 0))
    return b.select(is_lower, lapack(b, "cholesky", [x], [x.shape[-2:]])[0], 0)


def _through_cholesky(b: TfBuilder, factor: Value, dy: Value, solver: Callable[..., Value]) -> Value:
    divided = partial(solver, factor, lower=True, adjoint=True)
    middle = _triangle(b, b.matmul(adjoint_of(b, factor), dy), diagonal=0.5)
    dx = divided(adjoint_of(b, divided(middle)))
    return b.mul(b.add(dx, adjoint_of(b, dx)), 0.5)


@lowers("CholeskyGrad", "BatchCholeskyGrad")
def cholesky_grad(b: TfBuilder, factor: Value, dy: Value) -> Value:
    factor, dy = (_triangle(b, x) for x in b.require_same_shape([square_matrices(b, factor), dy]))
    return _through_cholesky(b, factor, dy, partial(triangular_solve, b))


@gradient_of("Cholesky")
def _cholesky_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    return [_through_cholesky(b, g.outputs[0], g.dy, partial(b.node, "MatrixTriangularSolve"))]


@lowers("Qr")
def qr(b: TfBuilder, x: Value, *, full_matrices: bool) -> list[Value]:
    rows, columns = b.require_rank(x, at_least=2).shape[-2:]
    inner = rows if full_matrices else dims.minimum(rows, columns)
    return lapack(b, "qr", [x], [(rows, inner), (inner, columns)], full=full_matrices)


@gradient_of("Qr")
def _qr_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    """A wide matrix is a square one, which decides `q`, and further columns `y` that only add `q^T y` to `r`."""
    _require_thin_and_real(g)
    x, (q, r), (dq, dr) = g.inputs[0], g.outputs, _zero_filled(b, g)
    size = r.shape[-2]
    extra = x.shape[-1] - size
    is_wide = not dims.known_le(extra, 0)
    d_rest = b.slice_axis(dr, -1, size, extra)
    if is_wide:
        dq = b.add(dq, b.matmul(b.slice_axis(x, -1, size, extra), adjoint_of(b, d_rest)))
    r, dr = (b.slice_axis(matrix, -1, 0, size) for matrix in (r, dr))
    half = _triangle(b, b.sub(b.matmul(r, adjoint_of(b, dr)), b.matmul(adjoint_of(b, dq), q)), diagonal=0.5)
    sides = adjoint_of(b, b.add(dq, b.matmul(q, b.add(half, adjoint_of(b, half)))))
    dx = adjoint_of(b, b.node("MatrixTriangularSolve", r, sides, lower=False))
    return [b.concat([dx, b.matmul(q, d_rest)], x.rank - 1) if is_wide else dx]


@lowers("Svd", "BatchSvd")
def svd(b: TfBuilder, x: Value, *, compute_uv: bool, full_matrices: bool) -> list[Value]:
    extents = b.require_rank(x, at_least=2).shape[-2:]
    count = dims.minimum(*extents)
    vectors = [(extent, extent if full_matrices else count) for extent in extents] * compute_uv
    results = lapack(b, "svd", [x], [(count,), *vectors], full=full_matrices, vectors=compute_uv)
    return results if compute_uv else [*results, *[b.constant([], x.dtype)] * 2]


@gradient_of("Svd")
def _singular_values_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    if not (g.options["compute_uv"] and any(g.dys[1:])):
        _, u, v = b.nodes("Svd", g.inputs[0])
        return [_sandwich(b, u, _diagonal_matrix(b, _zero_filled(b, g)[0]), v)]
    _require_thin_and_real(g)
    (s, u, v), (ds, du, dv) = g.outputs, _zero_filled(b, g)
    gaps, by_column = _inverse_gaps(b, b.mul(s, s)), expanded(b, s, -2)

    def turning(factor: Value, change: Value) -> Value:
        inner = b.matmul(adjoint_of(b, factor), change)
        return b.mul(gaps, b.sub(inner, adjoint_of(b, inner)))

    def leaving(factor: Value, change: Value) -> Value:
        return b.node("DivNoNan", b.sub(change, b.matmul(factor, b.matmul(adjoint_of(b, factor), change))), by_column)

    turns = b.add(b.mul(turning(u, du), by_column), b.mul(expanded(b, s, -1), turning(v, dv)))
    outside = b.add(b.matmul(leaving(u, du), adjoint_of(b, v)), b.matmul(u, adjoint_of(b, leaving(v, dv))))
    return [b.add(_sandwich(b, u, b.add(_diagonal_matrix(b, ds), turns), v), outside)]


@lowers("SelfAdjointEigV2", "BatchSelfAdjointEigV2")
def self_adjoint_eig(b: TfBuilder, x: Value, *, compute_v: bool) -> list[Value]:
    x = square_matrices(b, x)
    values, vectors = lapack(b, "eigh", [x], [x.shape[-1:], x.shape[-2:]])
    return [values, vectors if compute_v else b.constant([], x.dtype)]


@lowers("SelfAdjointEig", "BatchSelfAdjointEig")
def stacked_eig(b: TfBuilder, x: Value) -> Value:
    values, vectors = self_adjoint_eig(b, x, compute_v=True)
    return b.concat([expanded(b, values, -2), vectors], x.rank - 2)


@lowers("Eig")
def eig(b: TfBuilder, x: Value, *, compute_v: bool, Tout: DType) -> list[Value]:
    x, is_real = b.cast(square_matrices(b, x), Tout), x.dtype.is_float
    b.check(b.lt(abs_(b, x), math.inf), "Eigen decomposition was not successful: the input has ", abs_(b, x))
    found = lapack(b, "eig", [x], [x.shape[-1:], x.shape[-2:]][: 1 + compute_v], vectors=compute_v, real=is_real)
    return found if compute_v else [*found, b.constant([], Tout)]


@gradient_of("Eig")
def _eig_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    """The vectors keep their length. What is done with them must not depend on their phases."""
    values, vectors = g.outputs if g.options["compute_v"] else b.nodes("Eig", g.inputs[0], Tout=g.options["Tout"])
    middle, across = _diagonal_matrix(b, _zero_filled(b, g)[0]), adjoint_of(b, vectors)
    if g.options["compute_v"] and (dv := g.dys[1]) is not None:
        stretch = b.apply(scalars.REAL, b.reduce(b.mul(conjugated(b, vectors), dv), [dv.rank - 2], keep_dims=True))
        turns = b.matmul(across, b.sub(dv, b.mul(vectors, b.cast(stretch, dv.dtype))))
        middle = b.add(middle, b.mul(conjugated(b, _inverse_gaps(b, values)), turns))
    return [b.cast(b.node("MatrixSolve", across, b.matmul(middle, across)), g.inputs[0].dtype)]


@gradient_of("SelfAdjointEigV2")
def _eigenvalues_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    """Only the lower triangle of the matrix is read."""
    values, vectors = g.outputs if g.options["compute_v"] else b.nodes("SelfAdjointEigV2", g.inputs[0])
    middle = _diagonal_matrix(b, _zero_filled(b, g)[0])
    if g.options["compute_v"] and g.dys[1] is not None:
        middle = b.add(middle, b.mul(_inverse_gaps(b, values), b.matmul(adjoint_of(b, vectors), g.dys[1])))
    dx = _sandwich(b, vectors, middle, vectors)
    return [_triangle(b, b.add(dx, adjoint_of(b, dx)), diagonal=0.5)]


@lowers("MatrixTriangularSolve", "BatchMatrixTriangularSolve")
def triangular_solve(b: TfBuilder, x: Value, sides: Value, *, lower: bool, adjoint: bool) -> Value:
    """Each step finishes one row of the solution, and takes its share out of the rows still to come."""
    x, sides = widened(b, square_matrices(b, x)), b.require_rank(sides, at_least=2)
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


@gradient_of("MatrixSolve", "MatrixTriangularSolve")
def _solve_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    x, y, is_adjoint = g.inputs[0], g.outputs[0], g.options["adjoint"]
    shape = {"lower": g.options["lower"]} if "lower" in g.options else {}
    d_sides = b.node("MatrixTriangularSolve" if shape else "MatrixSolve", x, g.dy, adjoint=not is_adjoint, **shape)
    dx = b.neg(b.matmul(y, adjoint_of(b, d_sides)) if is_adjoint else b.matmul(d_sides, adjoint_of(b, y)))
    return [_triangle(b, dx, **shape) if shape else dx, d_sides]


def eliminated(b: TfBuilder, x: Value) -> list[Value]:
    """Gaussian elimination with partial pivoting, on the whole batch at once: the factors and the order of the rows."""
    axis = x.rank - 2
    rows, columns, places = b.iota((x.shape[-2], 1)), b.iota(x.shape[-1:]), b.iota(x.shape[:-1], axis)

    def eliminate(at: Dim, x: Value, order: Value) -> list[Value]:
        heights = b.select(b.ge(rows, at), abs_(b, b.slice_axis(x, -1, at, 1)), -1)
        best = first_extreme(b, b.reshape(heights, x.shape[:-1]), axis, "max_number", I64)
        best = expanded(b, best, -1)
        swap = b.select(b.eq(places, at), best, b.select(b.eq(places, best), at, places))
        x, order = b.gather(x, swap, axis, axis), b.gather(order, swap, axis, axis)
        row = b.slice_axis(x, -2, at, 1)
        pivot = b.slice_axis(row, -1, at, 1)
        factors = b.div(b.slice_axis(x, -1, at, 1), b.select(b.eq(pivot, 0), 1, pivot))
        below = b.select(b.eq(columns, at), factors, b.sub(x, b.mul(factors, row)))
        return [b.select(b.and_(b.gt(rows, at), b.ge(columns, at)), below, x), order]

    return for_each(b, dims.minimum(*x.shape[-2:]), [x, places], eliminate)


@lowers("Lu")
def lu(b: TfBuilder, matrices: Value, *, output_idx_type: DType) -> list[Value]:
    x, order = eliminated(b, widened(b, square_matrices(b, matrices)))
    b.check(b.or_(b.ne(x, 0), b.not_(identity(b, x.shape[-2:], BOOL))), "Input is not invertible.")
    return [b.cast(x, matrices.dtype), b.cast(order, output_idx_type)]


@gradient_of("Lu", "MatrixLogarithm")
def _undefined_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    raise NoDerivativeError("the op has no derivative; put it behind gk.stop_gradient, or in a gk.custom_gradient")
