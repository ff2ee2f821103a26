"""Discrete Fourier transforms, as a few rounds of small real matrix products.

A length `n = p * q` splits as in Cooley and Tukey: with `j = q*j1 + j2` and `k = k1 + p*k2`,
`X[k] = sum_j2 w_q^(j2*k2) * w_n^(j2*k1) * sum_j1 w_p^(j1*k1) * x[j]`. A large prime goes by Bluestein's convolution.
Many real rows of a usual length are one primitive, for which a CPU has a kernel.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.idioms import replaced, stack, take
from graphkiln.dialects.prim.primitive import Primitive, require
from graphkiln.ir import dims, limits
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import F32, TensorType

_LONGEST_RFFT = 4096
"""A kernel keeps a vector of such rows on its stack."""
_FEWEST_RFFT_ROWS = 8
"""It has one row in each lane, so products are quicker for fewer."""
_LONGEST_DIRECT = 64
"""Up to this length one matrix does the whole transform."""
_LONGEST_DIRECT_PRIME = 512
"""Bluestein's method takes two transforms of up to four times the length, so it pays only for long ones."""


class Signal(NamedTuple):
    """Complex numbers as two real tensors; `imag` is None where it is zero."""

    real: Value
    imag: Value | None

    def imag_or_zero(self, b: PrimBuilder) -> Value:
        return self.imag or b.full(self.real.shape, 0, self.real.dtype)

    def view(self, change: Callable[..., Value], *arguments: Any) -> Signal:
        return Signal(change(self.real, *arguments), self.imag and change(self.imag, *arguments))

    def times(self, b: PrimBuilder, factors: Array) -> Signal:
        cos, sin = (b.constant(part, self.real.dtype) for part in (factors.real, factors.imag))
        if self.imag is None:
            return Signal(b.mul(self.real, cos), b.mul(self.real, sin))
        real = b.sub(b.mul(self.real, cos), b.mul(self.imag, sin))
        return Signal(real, b.add(b.mul(self.real, sin), b.mul(self.imag, cos)))


def allow_table(count: int, length: int) -> None:
    limits.make_constant(16 * count, f"a table for a transform of length {length:,}")


def roots(rows: int, columns: int, length: int, sign: int) -> Array:
    """`w^(row * column)`, exact at the quarter turns so that real inputs keep real sums."""
    allow_table(rows * columns, length)
    steps = np.outer(np.arange(rows), np.arange(columns)) % length
    roots = np.exp(sign * 2j * np.pi * steps / length)
    return np.where(4 * steps % length == 0, roots.round(), roots)


def _product(b: PrimBuilder, x: Signal, matrix: Array) -> Signal:
    """`x` times a complex matrix along its last axis, as one real product."""
    *batch, length = x.real.shape
    blocks = (
        [[matrix.real, matrix.imag]] if x.imag is None else [[matrix.real, matrix.imag], [-matrix.imag, matrix.real]]
    )
    rows = b.reshape(b.concat([part for part in x if part], len(batch)), (dims.product(batch), length * len(blocks)))
    count = matrix.shape[1]
    both = b.reshape(b.matmul(rows, b.constant(np.block(blocks), x.real.dtype)), (*batch, 2 * count))
    return Signal(b.slice_axis(both, -1, 0, count), b.slice_axis(both, -1, count, count))


def transform(b: PrimBuilder, x: Signal, length: int, sign: int, wanted: int) -> Signal:
    """The first `wanted` terms of the unscaled transform along the last axis."""
    batch = x.real.shape[:-1]
    p = max(factor for factor in range(1, math.isqrt(length) + 1) if length % factor == 0)
    if length <= (_LONGEST_DIRECT if p > 1 else _LONGEST_DIRECT_PRIME):
        return _product(b, x, roots(length, wanted, length, sign))
    if p == 1:
        return _by_convolution(b, x, length, sign).view(b.slice_axis, -1, 0, wanted)
    q, rounds = length // p, -(-wanted // p)
    inner = transform(b, x.view(b.reshape, (*batch, p, q)).view(b.move_axis, -1, -2), p, sign, p)
    turned = inner.times(b, roots(q, p, length, sign)).view(b.move_axis, -1, -2)
    outer = transform(b, turned, q, sign, rounds).view(b.move_axis, -1, -2)
    return outer.view(b.reshape, (*batch, rounds * p)).view(b.slice_axis, -1, 0, wanted)


def _by_convolution(b: PrimBuilder, x: Signal, length: int, sign: int) -> Signal:
    """`j*k = (j^2 + k^2 - (k-j)^2) / 2` makes the transform a convolution with a chirp, of any longer length."""
    padded = 1 << (2 * length - 2).bit_length()
    allow_table(padded, length)
    chirp = np.exp(sign * 1j * np.pi * (np.arange(length) ** 2 % (2 * length)) / length)
    kernel = np.concatenate([chirp.conj(), np.zeros(padded - 2 * length + 1), chirp[:0:-1].conj()])
    spectrum = transform(b, fitted(b, x.times(b, chirp), -1, padded), padded, -1, padded)
    return transform(b, spectrum.times(b, np.fft.fft(kernel) / padded), padded, 1, length).times(b, chirp)


def fitted(b: PrimBuilder, x: Signal, axis: int, length: Dim) -> Signal:
    """`x` cut off, or padded with zeros, along an axis."""
    if dims.known_le(length, x.real.shape[axis]):
        return x.view(b.slice_axis, axis, 0, length)
    return x.view(b.pad, (0,) * x.real.rank, replaced(x.real.shape, axis, length))


def radices(length: Dim) -> list[int]:
    """The small factors of half of a length that `RFFT` takes. There are none for another length."""
    if not isinstance(length, int) or length % 2 or not 0 < length <= _LONGEST_RFFT:
        return []
    found, rest = [], length // 2
    for radix in (4, 2, 3, 5):
        while rest % radix == 0:
            found.append(radix)
            rest //= radix
    return found if rest == 1 else []


def _rfft_type(x: Value) -> TensorType:
    require(x.rank == 2 and x.dtype == F32, "rfft takes rows of f32")
    is_smooth = bool(radices(x.shape[1]))
    require(is_smooth, f"a row's length must be even, from 4 to {_LONGEST_RFFT}, and have no prime factor above 5")
    return TensorType((x.shape[0], 2, x.shape[1] // 2 + 1), F32)


def _rfft(x: Array) -> Array:
    with np.errstate(all="ignore"):
        terms = np.fft.rfft(x.astype(np.float64))
        return np.stack([terms.real, terms.imag], 1).astype(np.float32)


RFFT = Primitive("rfft", _rfft_type, _rfft)
"""For each real row of `n`, the real parts and then the imaginary parts of the first `n // 2 + 1` terms of its DFT."""


def rfft_by_products(b: PrimBuilder, x: Value) -> Value:
    """What `RFFT` gives, for a target that has no kernel for it."""
    terms = _real_by_products(b, x)
    return stack(b, [terms.real, terms.imag_or_zero(b)], 1)


def _real_by_products(b: PrimBuilder, x: Value) -> Signal:
    length = x.shape[-1]
    assert isinstance(length, int)
    return transform(b, Signal(x, None), length, -1, length // 2 + 1)


def real_transform(b: PrimBuilder, x: Value) -> Signal:
    """The terms along the last axis that are not the conjugates of others."""
    *batch, length = x.shape
    rows = dims.product(batch)
    is_small = dims.known_le(length, _LONGEST_DIRECT) or dims.known_le(rows + 1, _FEWEST_RFFT_ROWS)
    if is_small or x.dtype != F32 or not radices(length):
        return _real_by_products(b, x)
    both = b.emit(RFFT, b.reshape(x, (rows, length)))
    return Signal(take(b, both, 1, 0), take(b, both, 1, 1)).view(b.reshape, (*batch, both.shape[2]))
