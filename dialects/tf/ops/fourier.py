"""Discrete Fourier transforms, as a few rounds of small real matrix products.

A length `n = p * q` splits as in Cooley and Tukey: with `j = q*j1 + j2` and `k = k1 + p*k2`,
`X[k] = sum_j2 w_q^(j2*k2) * w_n^(j2*k1) * sum_j1 w_p^(j1*k1) * x[j]`. A large prime goes by Bluestein's convolution.
The matrices are constants, so the length must be known; otherwise the op is compiled for each length that it meets.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import replaced
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import like_first, of_extents, shaped_by, shapes_of
from graphkiln.ir import dims, limits
from graphkiln.ir.attributes import Array, PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim

_LONGEST_DIRECT = 64
"""Up to this length one matrix does the whole transform."""
_LONGEST_DIRECT_PRIME = 512
"""Bluestein's method takes two transforms of up to four times the length, so it pays only for long ones."""


class _Signal(NamedTuple):
    """Complex numbers as two real tensors; `imag` is None where it is zero."""

    real: Value
    imag: Value | None

    def imag_or_zero(self, b: TfBuilder) -> Value:
        return self.imag or b.full(self.real.shape, 0, self.real.dtype)

    def view(self, change: Callable[..., Value], *arguments: Any) -> _Signal:
        return _Signal(change(self.real, *arguments), self.imag and change(self.imag, *arguments))

    def times(self, b: TfBuilder, factors: Array) -> _Signal:
        cos, sin = (b.constant(part, self.real.dtype) for part in (factors.real, factors.imag))
        if self.imag is None:
            return _Signal(b.mul(self.real, cos), b.mul(self.real, sin))
        real = b.sub(b.mul(self.real, cos), b.mul(self.imag, sin))
        return _Signal(real, b.add(b.mul(self.real, sin), b.mul(self.imag, cos)))


def _allow_table(count: int, length: int) -> None:
    limits.make_constant(16 * count, f"a table for a transform of length {length:,}")


def _roots(rows: int, columns: int, length: int, sign: int) -> Array:
    """`w^(row * column)`, exact at the quarter turns so that real inputs keep real sums."""
    _allow_table(rows * columns, length)
    steps = np.outer(np.arange(rows), np.arange(columns)) % length
    roots = np.exp(sign * 2j * np.pi * steps / length)
    return np.where(4 * steps % length == 0, roots.round(), roots)


def _product(b: TfBuilder, x: _Signal, matrix: Array) -> _Signal:
    """`x` times a complex matrix along its last axis, as one real product."""
    *batch, length = x.real.shape
    blocks = (
        [[matrix.real, matrix.imag]] if x.imag is None else [[matrix.real, matrix.imag], [-matrix.imag, matrix.real]]
    )
    rows = b.reshape(b.concat([part for part in x if part], len(batch)), (dims.product(batch), length * len(blocks)))
    count = matrix.shape[1]
    both = b.reshape(b.matmul(rows, b.constant(np.block(blocks), x.real.dtype)), (*batch, 2 * count))
    return _Signal(b.slice_axis(both, -1, 0, count), b.slice_axis(both, -1, count, count))


def _transform(b: TfBuilder, x: _Signal, length: int, sign: int, wanted: int) -> _Signal:
    """The first `wanted` terms of the unscaled transform along the last axis."""
    batch = x.real.shape[:-1]
    p = max(factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0)
    if length <= (_LONGEST_DIRECT if p > 1 else _LONGEST_DIRECT_PRIME):
        return _product(b, x, _roots(length, wanted, length, sign))
    if p == 1:
        return _by_convolution(b, x, length, sign).view(b.slice_axis, -1, 0, wanted)
    q, rounds = length // p, -(-wanted // p)
    inner = _transform(b, x.view(b.reshape, (*batch, p, q)).view(b.move_axis, -1, -2), p, sign, p)
    turned = inner.times(b, _roots(q, p, length, sign)).view(b.move_axis, -1, -2)
    outer = _transform(b, turned, q, sign, rounds).view(b.move_axis, -1, -2)
    return outer.view(b.reshape, (*batch, rounds * p)).view(b.slice_axis, -1, 0, wanted)


def _by_convolution(b: TfBuilder, x: _Signal, length: int, sign: int) -> _Signal:
    """`j*k = (j^2 + k^2 - (k-j)^2) / 2` makes the transform a convolution with a chirp, of any longer length."""
    padded = 1 << (2 * length - 2).bit_length()
    _allow_table(padded, length)
    chirp = np.exp(sign * 1j * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    kernel = np.concatenate([chirp.conj(), np.zeros(padded - 2 * length + 1), chirp[:0:-1].conj()])
    spectrum = _transform(b, _fitted(b, x.times(b, chirp), -1, padded), padded, -1, padded)
    return _transform(b, spectrum.times(b, np.fft.fft(kernel) / padded), padded, 1, length).times(b, chirp)


def _fitted(b: TfBuilder, x: _Signal, axis: int, length: Dim) -> _Signal:
    """`x` cut off, or padded with zeros, along an axis."""
    if dims.known_le(length, x.real.shape[axis]):
        return x.view(b.slice_axis, axis, 0, length)
    return x.view(b.pad, (0,) * x.real.rank, replaced(x.real.shape, axis, length))


def _along(b: TfBuilder, x: _Signal, axis: int, length: int, sign: int) -> _Signal:
    if not length:
        return x
    return _transform(b, x.view(b.move_axis, axis, -1), length, sign, length).view(b.move_axis, -1, axis)


def _parts(b: TfBuilder, x: Value) -> _Signal:
    return _Signal(b.apply(scalars.REAL, x), b.apply(scalars.IMAG, x))


def _joined(b: TfBuilder, x: _Signal) -> Value:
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
    b: TfBuilder, x: _Signal, fft_length: Value, count: int, *, halved: bool
) -> tuple[list[int], _Signal]:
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
        x = _fitted(b, x, axis, needed)
    return lengths, x


@lowers("RFFT", count=1)
@lowers("RFFT2D", count=2)
@lowers("RFFT3D", count=3)
def rfft(b: TfBuilder, x: Value, fft_length: Value, *, count: int) -> Value:
    (*others, last), signal = _lengths_and_input(b, _Signal(x, None), fft_length, count, halved=False)
    if last:
        signal = _transform(b, signal, last, -1, last // 2 + 1)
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
    _allow_table(last // 2, last)
    terms = np.arange(last // 2 + 1)
    weights = np.where((terms == 0) | (2 * terms == last), 1, 2) / max(math.prod(lengths), 1)
    signal = _fitted(b, signal.view(b.mul, b.constant(weights, signal.real.dtype)), -1, last)
    return _along(b, signal, -1, last, 1).real


@shapes_of("RFFT", "IRFFT")
def _real_transform_shape(b: TfBuilder, x: Value, length: Value) -> PartialShape:
    return of_extents(*x.shape[:-1], -1)
