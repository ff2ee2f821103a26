"""Gradients of the factorisations and solvers, which run in LAPACK and so have no primitives to differentiate."""

from __future__ import annotations

from graphkiln.dialects.tf.ops.common import conjugated, expanded
from graphkiln.dialects.tf.ops.products import adjoint
from graphkiln.dialects.prim.rules.op_rules import Gradients
from graphkiln.dialects.prim.rules.registry import Gradient, NoDerivativeError, RuleBuilder, op_rule
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.types import I32

_GAP_GUARD = 1e-20
"""TensorFlow's guard against dividing by the gap between two equal eigenvalues."""


def _triangle(b: RuleBuilder, x: Value, *, lower: bool = True, diagonal: float = 1) -> Value:
    rows, columns = b.iota(x.shape[-2:], 0), b.iota(x.shape[-2:], 1)
    inside = b.lt(columns, rows) if lower else b.lt(rows, columns)
    return b.select(inside, x, b.select(b.eq(rows, columns), b.mul(x, diagonal), 0))


def _sandwich(b: RuleBuilder, left: Value, middle: Value, right: Value) -> Value:
    return b.matmul(left, b.matmul(middle, adjoint(b, right)))


def _diagonal_matrix(b: RuleBuilder, x: Value) -> Value:
    square = x.shape[-1:] * 2
    return b.select(b.eq(b.iota(square, 0), b.iota(square, 1)), expanded(b, x, -1), 0)


def _inverse_gaps(b: RuleBuilder, values: Value) -> Value:
    """`1 / (values[j] - values[i])` at `[i, j]`, and 0 on the diagonal."""
    gaps = b.sub(expanded(b, values, -2), expanded(b, values, -1))
    return b.div(gaps, b.add(b.mul(gaps, gaps), _GAP_GUARD))


def _zero_filled(b: RuleBuilder, g: Gradient) -> list[Value]:
    return [dy or b.full(y.shape, 0, y.dtype) for dy, y in zip(g.dys, g.outputs)]


@op_rule("MatrixInverse")
def _inverse(b: RuleBuilder, g: Gradient) -> Gradients:
    y = g.outputs[0]
    dx = b.neg(_sandwich(b, adjoint(b, y), g.dy, y))
    return [adjoint(b, dx) if g.options["adjoint"] else dx]


@op_rule("MatrixDeterminant", "LogMatrixDeterminant")
def _determinant(b: RuleBuilder, g: Gradient) -> Gradients:
    scale = g.dys[1] if len(g.outputs) == 2 else b.mul(g.dy, conjugated(b, g.outputs[0]))
    if scale is None:
        return []
    return [b.mul(b.reshape(scale, (*scale.shape, 1, 1)), b.node("MatrixInverse", g.inputs[0], adjoint=True))]


@op_rule("MatrixSolve", "MatrixTriangularSolve")
def _solve(b: RuleBuilder, g: Gradient) -> Gradients:
    x, y, is_adjoint = g.inputs[0], g.outputs[0], g.options["adjoint"]
    shape = {"lower": g.options["lower"]} if "lower" in g.options else {}
    d_sides = b.node("MatrixTriangularSolve" if shape else "MatrixSolve", x, g.dy, adjoint=not is_adjoint, **shape)
    dx = b.neg(b.matmul(y, adjoint(b, d_sides)) if is_adjoint else b.matmul(d_sides, adjoint(b, y)))
    return [_triangle(b, dx, **shape) if shape else dx, d_sides]


@op_rule("MatrixSolveLs")
def _least_squares(b: RuleBuilder, g: Gradient) -> Gradients:
    """From the normal equations, in whichever of their two forms has the smaller matrix."""
    x, sides, penalty = g.inputs
    sides, y, transposed = b.require_shape(sides, (*x.shape[:-1], DYNAMIC)), g.outputs[0], adjoint(b, x)
    weight = b.cast(penalty, x.dtype) if g.options["fast"] else b.constant(0, x.dtype)

    def solved(gram: Value, right: Value) -> Value:
        return b.node("MatrixSolve", b.add(gram, _diagonal_matrix(b, b.broadcast(weight, gram.shape[-1:]))), right)

    def tall() -> list[Value]:
        z = solved(b.matmul(transposed, x), g.dy)
        d_sides = b.matmul(x, z)
        return [b.sub(b.matmul(b.sub(sides, b.matmul(x, y)), adjoint(b, z)), b.matmul(d_sides, adjoint(b, y))), d_sides]

    def wide() -> list[Value]:
        gram = b.matmul(x, transposed)
        d_sides = solved(gram, b.matmul(x, g.dy))
        rest = adjoint(b, b.sub(g.dy, b.matmul(transposed, d_sides)))
        return [b.sub(b.matmul(solved(gram, sides), rest), b.matmul(d_sides, adjoint(b, y))), d_sides]

    found = b.case(b.dims(dims.is_negative(x.shape[-2] - x.shape[-1]), I32), [tall, wide])
    return [b.require_shape(dx, like.shape) for dx, like in zip(found, g.inputs)]


@op_rule("Cholesky")
def _cholesky(b: RuleBuilder, g: Gradient) -> Gradients:
    factor = g.outputs[0]

    def divided(x: Value) -> Value:
        return b.node("MatrixTriangularSolve", factor, x, lower=True, adjoint=True)

    middle = _triangle(b, b.matmul(adjoint(b, factor), g.dy), diagonal=0.5)
    dx = divided(adjoint(b, divided(middle)))
    return [b.mul(b.add(dx, adjoint(b, dx)), 0.5)]


@op_rule("SelfAdjointEigV2")
def _eigenvalues(b: RuleBuilder, g: Gradient) -> Gradients:
    """Only the lower triangle of the matrix is read."""
    values, vectors = g.outputs if g.options["compute_v"] else b.nodes("SelfAdjointEigV2", g.inputs[0])
    middle = _diagonal_matrix(b, _zero_filled(b, g)[0])
    if g.options["compute_v"] and g.dys[1] is not None:
        middle = b.add(middle, b.mul(_inverse_gaps(b, values), b.matmul(adjoint(b, vectors), g.dys[1])))
    dx = _sandwich(b, vectors, middle, vectors)
    return [_triangle(b, b.add(dx, adjoint(b, dx)), diagonal=0.5)]


def _require_thin_and_real(g: Gradient) -> None:
    x = g.inputs[0]
    if x.dtype.kind == "c" or (g.options["full_matrices"] and x.shape[-1] != x.shape[-2]):
        raise NoDerivativeError("the factors have a derivative only for a real matrix and full_matrices=False")


@op_rule("Svd")
def _singular_values(b: RuleBuilder, g: Gradient) -> Gradients:
    if not (g.options["compute_uv"] and any(g.dys[1:])):
        _, u, v = b.nodes("Svd", g.inputs[0])
        return [_sandwich(b, u, _diagonal_matrix(b, _zero_filled(b, g)[0]), v)]
    _require_thin_and_real(g)
    (s, u, v), (ds, du, dv) = g.outputs, _zero_filled(b, g)
    gaps, by_column = _inverse_gaps(b, b.mul(s, s)), expanded(b, s, -2)

    def turning(factor: Value, change: Value) -> Value:
        inner = b.matmul(adjoint(b, factor), change)
        return b.mul(gaps, b.sub(inner, adjoint(b, inner)))

    def leaving(factor: Value, change: Value) -> Value:
        return b.node("DivNoNan", b.sub(change, b.matmul(factor, b.matmul(adjoint(b, factor), change))), by_column)

    turns = b.add(b.mul(turning(u, du), by_column), b.mul(expanded(b, s, -1), turning(v, dv)))
    outside = b.add(b.matmul(leaving(u, du), adjoint(b, v)), b.matmul(u, adjoint(b, leaving(v, dv))))
    return [b.add(_sandwich(b, u, b.add(_diagonal_matrix(b, ds), turns), v), outside)]


@op_rule("Qr")
def _qr(b: RuleBuilder, g: Gradient) -> Gradients:
    """A wide matrix is a square one, which decides `q`, and further columns `y` that only add `q^T y` to `r`."""
    _require_thin_and_real(g)
    x, (q, r), (dq, dr) = g.inputs[0], g.outputs, _zero_filled(b, g)
    size = r.shape[-2]
    extra = x.shape[-1] - size
    is_wide = not dims.known_le(extra, 0)
    d_rest = b.slice_axis(dr, -1, size, extra)
    if is_wide:
        dq = b.add(dq, b.matmul(b.slice_axis(x, -1, size, extra), adjoint(b, d_rest)))
    r, dr = (b.slice_axis(matrix, -1, 0, size) for matrix in (r, dr))
    half = _triangle(b, b.sub(b.matmul(r, adjoint(b, dr)), b.matmul(adjoint(b, dq), q)), diagonal=0.5)
    sides = adjoint(b, b.add(dq, b.matmul(q, b.add(half, adjoint(b, half)))))
    dx = adjoint(b, b.node("MatrixTriangularSolve", r, sides, lower=False))
    return [b.concat([dx, b.matmul(q, d_rest)], x.rank - 1) if is_wide else dx]
