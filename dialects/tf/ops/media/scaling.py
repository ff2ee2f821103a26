"""Resampling by a kernel, which antialiasing widens as an image shrinks. Weights are computed in f32."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import along, expanded, polynomial, take
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering.gradients import Gradient, GradientBuilder, Gradients, gradient_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arrays.scatters import scatter_rows
from graphkiln.dialects.tf.ops.media.resizing import image_size
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import F32, I32

_LEAST_TOTAL = 1000 * float(np.finfo(np.float32).tiny)


def _lanczos(b: TfBuilder, x: Value, radius: int) -> Value:
    angle = b.mul(x, math.pi)
    waves = b.mul(b.apply(scalars.SIN, angle), b.apply(scalars.SIN, b.div(angle, radius)))
    return b.select(b.le(x, 1e-3), 1, b.div(b.mul(waves, radius), b.mul(angle, angle)))


def _cubic(b: TfBuilder, x: Value, inner: tuple[float, ...], outer: tuple[float, ...]) -> Value:
    return b.select(b.lt(x, 1), polynomial(b, x, inner), polynomial(b, x, outer))


_KERNELS: dict[str, tuple[float, Callable[[TfBuilder, Value], Value]]] = {
    **{f"lanczos{radius}": (radius, partial(_lanczos, radius=radius)) for radius in (1, 3, 5)},
    "gaussian": (1.5, lambda b, x: b.exp(b.mul(b.mul(x, x), -2))),
    "box": (1, lambda b, x: b.select(b.eq(x, 0.5), 0.5, b.cast(b.lt(x, 0.5), F32))),
    "triangle": (1, lambda b, x: b.sub(1, x)),
    "keyscubic": (2, partial(_cubic, inner=(1, 0, -2.5, 1.5), outer=(2, -4, 2.5, -0.5))),
    "mitchellcubic": (2, partial(_cubic, inner=(8 / 9, 0, -2, 7 / 6), outer=(16 / 9, -10 / 3, 2, -7 / 18))),
}
"""The radius of each, and its weight at a distance below that."""


def _spans(b: TfBuilder, axis: int, old: Dim, new: Dim, scales: Value, shifts: Value) -> tuple[Value, Value]:
    """The cells that each new one reads along the height (0) or the width (1), and their weights: `[new, tap]`."""
    attrs = resolved_attrs(b.op)
    require(attrs["kernel_type"].lower() in _KERNELS, f"Unrecognized kernel type: {attrs['kernel_type']}")
    radius, kernel = _KERNELS[attrs["kernel_type"].lower()]
    scale, shift = (take(b, b.require_shape(pair, (2,)), 0, axis) for pair in (scales, shifts))
    b.check(b.gt(scale, 0), "Scale must be greater than zero.")
    step = b.div(1, scale)
    width = b.max(step, 1) if attrs["antialias"] else b.constant(1, F32)
    reach = b.mul(width, radius)
    taps = b.as_extent(b.cast(b.min(b.add(b.floor(b.mul(reach, 2)), 1), old), I32))
    centres = b.sub(b.mul(b.add(b.cast(b.iota((new, 1), 0, I32), F32), 0.5), step), b.mul(step, shift))
    first = b.clamp(b.apply(scalars.CEIL, b.sub(b.sub(centres, reach), 0.5)), 0, old - taps)
    cells = b.add(b.cast(first, I32), b.iota((new, taps), 1, I32))
    distances = b.abs(b.mul(b.sub(b.add(b.cast(cells, F32), 0.5), centres), b.div(1, width)))
    weights = b.select(b.lt(distances, radius), kernel(b, distances), 0)
    total = b.reduce(weights, [1], keep_dims=True)
    is_seen = b.and_(b.and_(b.le(0, centres), b.le(centres, old)), b.ge(b.abs(total), _LEAST_TOTAL))
    return cells, b.select(is_seen, b.mul(weights, b.div(1, total)), 0)


@lowers("ScaleAndTranslate")
def scale_and_translate(b: TfBuilder, x: Value, size: Value, scales: Value, shifts: Value) -> Value:
    """Each pass mixes whole rows, which fill vectors where three channels would not, and then swaps the axes."""
    x = b.require_rank(x, 4)
    b.require_le(1, x.shape[3], "image must have at least one channel")
    for axis, new in enumerate(image_size(b, size)):
        batch, old, across, channels = x.shape
        b.require_le(1, new, "output dimensions must be positive")
        b.require_le(1, old, "input image must be of non-zero size")
        cells, weights = _spans(b, axis, old, new, scales, shifts)
        rows = b.cast(b.gather(b.reshape(x, (batch, old, across * channels)), cells, 1), F32)
        mixed = b.reduce(b.mul(rows, expanded(b, weights, 2)), [2])
        x = b.move_axis(b.reshape(mixed, (batch, new, across, channels)), 1, 2)
    return x


@lowers("ScaleAndTranslateGrad")
def scale_and_translate_grad(b: TfBuilder, dy: Value, x: Value, scales: Value, shifts: Value) -> Value:
    dy, x = b.require_rank(dy, 4), b.require_rank(x, 4)
    for axis, old in enumerate(x.shape[1:3]):
        rows = b.move_axis(dy, axis + 1, 0)
        cells, weights = _spans(b, axis, old, rows.shape[0], scales, shifts)
        shares = b.mul(expanded(b, rows, 1), along(b, weights, 0, 5))
        dy = b.move_axis(scatter_rows(b, b.full((old, *rows.shape[1:]), 0, F32), cells, shares, "add"), 0, axis + 1)
    return dy


@gradient_of("ScaleAndTranslate")
def _scaling_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    """Only the image has one, as in TensorFlow."""
    x, _, *placement = g.inputs
    options = {name: g.options[name] for name in ("kernel_type", "antialias")}
    return [b.cast(b.node("ScaleAndTranslateGrad", g.dy, b.cast(x, F32), *placement, **options), x.dtype)]
