"""The rules of matrix products and convolutions."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from graphkiln.dialects.prim.contractions import CONV, DOT
from graphkiln.dialects.prim.convolving import Sweep, filter_gradient, image_patches, input_gradient
from graphkiln.dialects.prim.idioms import adjoint, conjugated
from graphkiln.dialects.prim.rules.registry import MapValue, RuleBuilder, derivative, places_rows, vectorizes
from graphkiln.dialects.prim.rules.rows import (
    COMBINES_ROWS,
    Operands,
    Rows,
    aligned,
    of_rows,
    require_apart,
    require_fixed,
)
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim, Symbol


def _as_matrix(b: RuleBuilder, x: Value, kept: int = 0) -> Value:
    """With one axis for all between the first `kept` and the last."""
    return b.reshape(x, (*x.shape[:kept], dims.product(x.shape[kept:-1]), x.shape[-1]))


@derivative(DOT)
def _dot(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    x, w = op.operands
    if position == 0:
        return b.emit(DOT, dy, adjoint(b, w))
    if w.rank == 2:
        x, dy = _as_matrix(b, x), _as_matrix(b, dy)
    return b.emit(DOT, adjoint(b, x), dy)


def _sweep(window: dims.Shape, attrs: dict[str, Any]) -> Sweep:
    return Sweep(window, attrs["strides"], attrs["dilations"], attrs["low"], attrs["size"])


@derivative(CONV)
def _conv(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    x, w = op.operands
    path, groups = _sweep(w.shape[:-2], op.attrs), op.attrs["groups"]
    if position:
        return filter_gradient(b, conjugated(b, x), dy, path, groups, w.shape)
    return input_gradient(b, conjugated(b, w), dy, path, groups, x.shape)


@vectorizes(DOT)
def _vectorized_dot(b: RuleBuilder, rows: Dim, x: MapValue, w: MapValue, **attrs: Any) -> Value:
    if not w.mapped and w.value.rank == 2:
        return b.emit(DOT, x.value, w.value, **attrs)
    if "accumulate" in attrs:
        x, w = (side._replace(value=b.cast(side.value, attrs["accumulate"])) for side in (x, w))
    left, right = x.spread(b, rows), w.spread(b, rows)
    if left.shape[-1] == 1:  # outer products, as in the gradient of a dense layer for one example
        return b.mul(left, b.reshape(right, (rows, *(1,) * (left.rank - right.rank), *right.shape[1:])))
    product = b.emit(DOT, _as_matrix(b, left, right.rank - 2), right)
    return b.reshape(product, (*left.shape[:-1], right.shape[-1]))


@vectorizes(CONV)
def _vectorized_conv(b: RuleBuilder, rows: Dim, x: MapValue, w: MapValue, **attrs: Any) -> Value:
    stacked = x.spread(b, rows)
    images = b.reshape(stacked, (rows * stacked.shape[1], *stacked.shape[2:]))
    shape = (*stacked.shape[:2], *attrs["size"], w.value.shape[-1])
    if not w.mapped:
        return b.reshape(b.emit(CONV, images, w.value, **attrs), shape)
    # With a filter for each row, it is one matrix product for each row and group.
    sums = {"accumulate": attrs["accumulate"]} if "accumulate" in attrs else {}
    _, *window, channels, filters = w.value.shape
    groups, taps, places = attrs["groups"], dims.product(window), dims.product(shape[1:-1])
    patches = b.reshape(image_patches(b, images, _sweep(tuple(window), attrs)), (rows, places, taps, groups, channels))
    left = b.reshape(b.transpose(patches, (0, 3, 1, 2, 4)), (rows, groups, places, taps * channels))
    right = b.move_axis(b.reshape(w.value, (rows, taps * channels, groups, filters // groups)), 2, 1)
    return b.reshape(b.move_axis(b.emit(DOT, left, right, **sums), 1, 2), shape)


@places_rows(DOT)
def _rows_of_dot(op: Operation, operands: Operands, count: Symbol) -> Rows:
    (a, b), last, b_last = operands, op.result.rank - 1, op.operands[1].rank - 1
    require_apart((a is None or a.axis != last) and (b is None or b.axis != b_last - 1), COMBINES_ROWS)
    b = replace(b, axis=last) if b is not None and b.axis == b_last else b
    return aligned([side for side in (a, b) if side is not None])


@places_rows(CONV)
def _rows_of_conv(op: Operation, operands: Operands, count: Symbol) -> Rows:
    x, filters = operands
    require_apart(filters is None and x is not None and x.axis == 0, COMBINES_ROWS)
    require_fixed(op.attrs["low"], count)
    return of_rows(x)
