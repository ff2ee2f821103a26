"""Discrete Fourier transforms. The length must be known; otherwise the op is compiled for each length that it meets."""

from __future__ import annotations

import math

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.fourier import Signal, allow_table, fitted, real_transform, transform
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import like_first, of_extents, shaped_by, shapes_of
from graphkiln.dialects.tf.ops.common import normal_axis
from graphkiln.ir import dims
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value


def _along(b: TfBuilder, x: Signal, axis: int, length: int, sign: int) -> Signal:
    if not length:
        return x
    return transform(b, x.view(b.move_axis, axis, -1), length, sign, length).view(b.move_axis, -1, axis)


def _parts(b: TfBuilder, x: Value) -> Signal:
    return Signal(b.apply(scalars.REAL, x), b.apply(scalars.IMAG, x))


def _joined(b: TfBuilder, x: Signal) -> Value:
    return b.apply(scalars.COMPLEX, x.real, x.imag_or_zero(b))


@lowers("FFT", "BatchFFT", count=1, sign=-1)
@lowers("FFT2D", "BatchFFT2D", count=2, sign=-1)
@lowers("FFT3D", "BatchFFT3D", count=3, sign=-1)
@lowers("IFFT", "BatchIFFT", count=1, sign=1)
@lowers("IFFT2D", "BatchIFFT2D", count=2, sign=1)
@lowers("IFFT3D", "BatchIFFT3D", count=3, sign=1)
@shaped_by(like_first)
def fft(b: TfBuilder, x: Value, *, count: int, sign: int) -> Value:
    extents = b.require_rank(x, at_least=count).shape[-count:]
    lengths = [n if isinstance(n, int) else b.static_shape(x)[axis] for axis, n in enumerate(extents, -count)]
    signal = _parts(b, x)
    for axis, length in enumerate(lengths, -count):
        signal = _along(b, signal, axis, length, sign)
    return _joined(b, signal if sign < 0 else signal.view(b.mul, 1 / max(math.prod(lengths), 1)))


def _lengths_and_input(
    b: TfBuilder, x: Signal, fft_length: Value, count: int, *, halved: bool
) -> tuple[list[int], Signal]:
    """The lengths of a real transform, and `x` cut to what it reads. An empty input stands for zeros."""
    b.require_rank(x.real, at_least=count)
    lengths = b.as_ints(fft_length)
    require(len(lengths) == count and min(lengths) >= 0, f"fft_length must be {count} lengths, got {lengths}")
    for axis, length in enumerate(lengths, -count):
        needed, extent = length // 2 + 1 if halved and axis == -1 else length, x.real.shape[axis]
        short = dims.nonzero(extent) * dims.maximum(needed - extent, 0)
        b.require_zero(
            short, f"Input dimension {x.real.rank + axis} must have length of at least {needed} but got: ", extent
        )
        x = fitted(b, x, axis, needed)
    return lengths, x


@lowers("RFFT", count=1)
@lowers("RFFT2D", count=2)
@lowers("RFFT3D", count=3)
def rfft(b: TfBuilder, x: Value, fft_length: Value, *, count: int) -> Value:
    (*others, last), signal = _lengths_and_input(b, Signal(x, None), fft_length, count, halved=False)
    if last:
        signal = real_transform(b, signal.real)
    for axis, length in enumerate(others, -count):
        signal = _along(b, signal, axis, length, -1)
    return _joined(b, signal)


@lowers("IRFFT", count=1)
@lowers("IRFFT2D", count=2)
@lowers("IRFFT3D", count=3)
def irfft(b: TfBuilder, x: Value, fft_length: Value, *, count: int) -> Value:
    """The missing terms are the conjugates of those given, so the result is the real part with most terms doubled."""
    lengths, signal = _lengths_and_input(b, _parts(b, x), fft_length, count, halved=True)
    *others, last = lengths
    for axis, length in enumerate(others, -count):
        signal = _along(b, signal, axis, length, 1)
    allow_table(last // 2, last)
    terms = np.arange(last // 2 + 1)
    weights = np.where((terms == 0) | (2 * terms == last), 1, 2) / max(math.prod(lengths), 1)
    signal = fitted(b, signal.view(b.mul, b.constant(weights, signal.real.dtype)), -1, last)
    return _along(b, signal, -1, last, 1).real


@lowers("FFTND", sign=-1, is_real=False)
@lowers("IFFTND", sign=1, is_real=False)
@lowers("RFFTND", sign=-1, is_real=True)
@lowers("IRFFTND", sign=1, is_real=True)
def over_axes(b: TfBuilder, x: Value, fft_length: Value, axes: Value, *, sign: int, is_real: bool) -> Value:
    """The input is cut off or padded to what the lengths need."""
    chosen, lengths = [normal_axis(axis, x.rank) for axis in b.as_ints(axes)], b.as_ints(fft_length)
    fits = 0 < len(set(chosen)) == len(chosen) == len(lengths) and min(lengths) >= 0
    require(fits, f"expected distinct axes and a length for each, got {chosen} and {lengths}")
    order = [*(axis for axis in range(x.rank) if axis not in chosen), *chosen]
    x, last = b.transpose(x, order), lengths[-1] // 2 + 1 if is_real and sign > 0 else lengths[-1]
    x = b.pad(x, (0,) * x.rank, (*x.shape[: -len(chosen)], *lengths[:-1], last))
    if is_real:
        y = (rfft if sign < 0 else irfft)(b, x, fft_length, count=len(chosen))
    else:
        y = fft(b, x, count=len(chosen), sign=sign)
    return b.transpose(y, map(order.index, range(x.rank)))


@shapes_of("RFFT", "IRFFT")
def _real_transform_shape(b: TfBuilder, x: Value, length: Value) -> PartialShape:
    return of_extents(*x.shape[:-1], -1)
