"""The custom calls of LAPACK that JAX emits for a CPU."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim.idioms import adjoint, conjugated, expanded, for_each
from graphkiln.dialects.prim.scalars import REAL
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.dialects.tf.ops.mathematics import linear_algebra
from graphkiln.dialects.tf.ops.xla.elementwise import part
from graphkiln.dialects.tf.ops.xla.rules import stablehlo
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import I32


def _lapack(*routines: str) -> list[str]:
    """The custom calls for each element type. Their options are the codes of LAPACK's letters."""
    return [f"@lapack_{letter}{routine}_ffi" for routine in routines for letter in "sdcz"]


def _success(b: TfBuilder, x: Value) -> Value:
    """LAPACK's `info`. A failure leaves NaN in the factors, as JAX would then put there."""
    return b.full(x.shape[:-2], 0, I32)


@stablehlo(*_lapack("potrf"))
def cholesky(b: TfBuilder, x: Value, *, uplo: int) -> list[Value]:
    factor = linear_algebra.cholesky(b, x if chr(uplo) == "L" else adjoint(b, x))
    return [factor if chr(uplo) == "L" else adjoint(b, factor), _success(b, x)]


@stablehlo(*_lapack("syevd", "heevd"))
def eigenvectors(b: TfBuilder, x: Value, *, uplo: int) -> list[Value]:
    values, vectors = linear_algebra.self_adjoint_eig(b, x if chr(uplo) == "L" else adjoint(b, x), compute_v=True)
    return [vectors, part(b, values, scalar=REAL), _success(b, x)]


@stablehlo(*_lapack("gesdd"))
def singular_values(b: TfBuilder, x: Value, *, mode: int, shapes: Sequence[Sequence[int | None]]) -> list[Value]:
    """In mode N the vectors are declared, thin or full, but never read."""
    values, left, right = linear_algebra.svd(b, x, compute_uv=chr(mode) != "N", full_matrices=chr(mode) != "S")
    unread = (b.full((n or 0 for n in shape), 0, x.dtype) for shape in shapes[2:4])
    vectors = unread if chr(mode) == "N" else (left, adjoint(b, right))
    return [x, part(b, values, scalar=REAL), *vectors, _success(b, x)]


@stablehlo(*_lapack("geqrf"))
def reflectors(b: TfBuilder, x: Value) -> list[Value]:
    """QR as Householder's reflections: their vectors lie under `r`, and their scales come apart."""
    return linear_algebra.lapack(b, "reflectors", [x], [x.shape[-2:], (dims.minimum(*x.shape[-2:]),)])


@stablehlo(*_lapack("orgqr", "ungqr"))
def reflected(b: TfBuilder, x: Value, scales: Value) -> Value:
    """The first columns of the product of the reflections `1 - scale v v^H`."""
    rows, count = b.iota((x.shape[-2], 1)), scales.shape[-1]

    def reflect(step: Dim, q: Value) -> list[Value]:
        at = count - 1 - step
        v = b.select(b.gt(rows, at), b.slice_axis(x, -1, at, 1), b.cast(b.eq(rows, at), x.dtype))
        shares = b.reduce(b.mul(conjugated(b, v), q), [x.rank - 2], keep_dims=True)
        return [b.sub(q, b.mul(b.mul(v, expanded(b, b.slice_axis(scales, -1, at, 1), -1)), shares))]

    return for_each(b, count, [linear_algebra.identity(b, x.shape, x.dtype)], reflect)[0]


@stablehlo(*_lapack("trsm"))
def triangular_solve(
    b: TfBuilder, x: Value, sides: Value, *scale: Value, side: int, uplo: int, trans_x: int, diag: int
) -> Value:
    """`y x = sides` is solved as `x^T y^T = sides^T`."""
    is_right, sides = chr(side) == "R", b.mul(sides, *scale) if scale else sides
    if chr(diag) == "U":
        x = b.select(b.eq(b.iota(x.shape[-2:], 0), b.iota(x.shape[-2:], 1)), 1, x)
    x, turns = conjugated(b, x) if chr(trans_x) == "C" else x, (chr(trans_x) != "N") != is_right
    x, sides = (b.move_axis(y, -1, -2) if turn else y for y, turn in ((x, turns), (sides, is_right)))
    y = linear_algebra.triangular_solve(b, x, sides, lower=(chr(uplo) == "L") != turns, adjoint=False)
    return b.move_axis(y, -1, -2) if is_right else y


@stablehlo(*_lapack("getrf"))
def lu(b: TfBuilder, x: Value) -> list[Value]:
    """LAPACK tells the order of the rows as swaps: for each row, the place from 1 where it was at its turn."""
    factors, order = linear_algebra.eliminated(b, x)
    count = dims.minimum(*x.shape[-2:])

    def swap(at: Dim, places: Value) -> list[Value]:
        is_moved = b.and_(b.gt(b.iota(places.shape[-1:]), at), b.eq(places, at))
        return [b.select(is_moved, b.slice_axis(places, -1, at, 1), places)]

    swaps = b.slice_axis(for_each(b, count, [order], swap)[0], -1, 0, count)
    return [factors, b.cast(b.add(swaps, 1), I32), _success(b, x)]
