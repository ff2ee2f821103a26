"""The exponential, logarithm and square root of a matrix, in double precision. Only Schur's form is LAPACK's."""

from __future__ import annotations

import math

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import adjoint, along, expanded, for_each
from graphkiln.dialects.prim.numerics import float_limits
from graphkiln.dialects.tf.lowering.gradients import Gradient, GradientBuilder, Gradients, gradient_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.mathematics.arithmetic import abs_
from graphkiln.dialects.tf.ops.mathematics.linear_algebra import identity, lapack, square_matrices, triangular_solve
from graphkiln.dialects.tf.ops.mathematics.series import gauss_rule
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import C128, F64, I64

_TAYLOR_TERMS = 18
"""Enough for a norm of 1: 1/19! is below the rounding of f64."""
_MOST_ROOTS = 64
_NEAR_IDENTITY, _PADE_DEGREE = 0.25, 8


def _norm(b: TfBuilder, x: Value) -> Value:
    """The greatest sum of a column's magnitudes, shaped to broadcast against `x`."""
    return b.reduce(b.reduce(abs_(b, x), [x.rank - 2], keep_dims=True), [x.rank - 1], "max_number", keep_dims=True)


@lowers("MatrixExponential")
def exponential(b: TfBuilder, matrices: Value) -> Value:
    """Halve until Taylor's series is quick, and square as many times."""
    x = b.cast(square_matrices(b, matrices), C128 if matrices.dtype.kind == "c" else F64)
    unit, norm = identity(b, x.shape, x.dtype), _norm(b, x)
    halvings = b.apply(scalars.CEIL, b.div(b.log(b.select(b.lt(norm, math.inf), b.max(norm, 1), 1)), math.log(2)))
    x = b.mul(x, b.cast(b.apply(scalars.POW, 0.5, halvings), x.dtype))
    y = for_each(b, _TAYLOR_TERMS, [unit], lambda k, y: [b.add(unit, b.div(b.matmul(x, y), _TAYLOR_TERMS - k))])
    most = b.as_extent(b.reduce(b.cast(halvings, I64), range(x.rank), "max"))
    y = for_each(b, most, y, lambda k, y: [b.select(b.gt(halvings, k), b.matmul(y, y), y)])
    return b.cast(y[0], matrices.dtype)


def _schur(b: TfBuilder, matrices: Value) -> list[Value]:
    """An upper triangular `t` and a unitary `q`, where the matrix is `q t q^H`."""
    x = b.cast(square_matrices(b, matrices), C128)
    return lapack(b, "schur", [x], [x.shape[-2:]] * 2)


def _triangular_root(b: TfBuilder, t: Value) -> Value:
    """`t[i, j]` is the sum of `r[i, k] r[k, j]`, which gives one diagonal of `r` after another."""
    size, last = t.shape[-1], t.rank - 1
    distances = b.sub(b.iota((size, size), 1), b.iota((size, size), 0))
    start = b.select(b.eq(distances, 0), b.sqrt(t), 0)
    roots = b.reduce(start, [last])
    sums = b.add(expanded(b, roots, -1), expanded(b, roots, -2))

    def fill(distance: Dim, r: Value) -> list[Value]:
        columns = b.pad(b.move_axis(r, -1, -2), (*[0] * (last - 1), -distance, 0), r.shape)
        rest = b.sub(t, b.reduce(b.mul(r, columns), [last], keep_dims=True))
        return [b.select(b.and_(b.eq(distances, distance), b.ne(rest, 0)), b.div(rest, sums), r)]

    return for_each(b, b.name_extent(size - 1), [start], lambda step, r: fill(step + 1, r))[0]


@lowers("MatrixSquareRoot")
def square_root(b: TfBuilder, matrices: Value) -> Value:
    """A real matrix whose principal root is not real gives NaN."""
    t, q = _schur(b, matrices)
    y = b.matmul(b.matmul(q, _triangular_root(b, t)), adjoint(b, q))
    if matrices.dtype.kind != "c":  # rounding moves a zero eigenvalue by eps, and so its root by the root of eps
        rounding = 10 * math.sqrt(float_limits(matrices.dtype).eps)
        y = b.select(b.gt(_norm(b, b.apply(scalars.IMAG, y)), b.mul(_norm(b, y), rounding)), math.nan, y)
    return b.cast(y, matrices.dtype)


@gradient_of("MatrixSquareRoot")
def _square_root_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    """A function of `[[a, e], [0, a]]` has its derivative along `e` in the place of `e`."""
    x, last = adjoint(b, square_matrices(b, g.inputs[0])), g.dy.rank - 1
    rows = [b.concat(pair, last) for pair in ([x, b.require_shape(g.dy, x.shape)], [b.full(x.shape, 0, x.dtype), x])]
    root = b.node("MatrixSquareRoot", b.concat(rows, last - 1))
    return [b.slice(root, (*[0] * last, x.shape[last]), x.shape)]


@lowers("MatrixLogarithm")
def logarithm(b: TfBuilder, matrices: Value) -> Value:
    """Take roots until `t = 1 + x` for a small `x`. Then `log t` is the integral of `x / (1 + s x)` over [0, 1]."""
    t, q = _schur(b, matrices)
    unit = identity(b, t.shape, C128)

    def is_far(t: Value) -> Value:
        return b.gt(_norm(b, b.sub(t, unit)), _NEAR_IDENTITY)

    def goes_on(carried: list[Value]) -> Value:
        return b.reduce(b.and_(is_far(carried[0]), b.lt(carried[1], 2.0**_MOST_ROOTS)), range(t.rank), "or")

    def halve(carried: list[Value]) -> list[Value]:
        t, power = carried
        return [b.select(is_far(t), _triangular_root(b, t), t), b.select(is_far(t), b.mul(power, 2), power)]

    t, power = b.while_loop([t, b.full((*t.shape[:-2], 1, 1), 1, F64)], goes_on, halve)
    x, (nodes, weights) = (
        b.sub(t, unit),
        (along(b, b.constant(v, C128), 0, t.rank + 1) for v in gauss_rule(_PADE_DEGREE)),
    )
    terms = triangular_solve(b, b.add(unit, b.mul(nodes, x)), x, lower=False, adjoint=False)
    y = b.select(is_far(t), math.nan, b.mul(b.reduce(b.mul(terms, weights), [0]), b.cast(power, C128)))
    return b.cast(b.matmul(b.matmul(q, y), adjoint(b, q)), matrices.dtype)
