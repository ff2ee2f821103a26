"""Spectrograms and mel-frequency cepstral coefficients. Like TensorFlow's kernels, they compute in f64."""

from __future__ import annotations

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import is_ranked, of_extents, shapes_of
from graphkiln.dialects.tf.ops.common import as_int
from graphkiln.dialects.tf.ops.mathematics.fourier import rfft
from graphkiln.ir import dims, limits
from graphkiln.ir.attributes import Array, PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.types import F32, F64

_LEAST_ENERGY = 1e-12


@lowers("AudioSpectrogram")
def spectrogram(b: TfBuilder, audio: Value, *, window_size: int, stride: int, magnitude_squared: bool) -> Value:
    require(window_size > 1 and stride > 0, f"need window_size > 1 and stride > 0, got {window_size} and {stride}")
    samples, channels = (audio := b.require_rank(audio, 2)).shape
    count, length = dims.maximum(samples - window_size + stride, 0) // stride, 1 << (window_size - 1).bit_length()
    frames = b.windows(b.transpose(audio, (1, 0)), (1, window_size), (1, stride), (1, 1), (0, 0), (channels, count))
    limits.make_constant(8 * window_size, "the window")
    hann = b.constant(0.5 - 0.5 * np.cos(2 * np.pi * np.arange(window_size) / window_size))
    frames = b.mul(b.cast(b.reshape(frames, (channels, count, window_size)), F64), hann)
    spectrum = rfft(b, b.pad(frames, (0, 0, 0), (channels, count, length)), b.dims([length]), count=1)
    real, imag = b.apply(scalars.REAL, spectrum), b.apply(scalars.IMAG, spectrum)
    power = b.cast(b.add(b.mul(real, real), b.mul(imag, imag)), F32)
    return power if magnitude_squared else b.sqrt(power)


def _mel_filters(bins: int, sample_rate: int, lowest: float, highest: float, count: int) -> Array:
    """A column for each triangle, which rises from the peak of the one before and falls to that of the next."""

    def mel(hertz: Array) -> Array:
        scaled: Array = 1127 * np.log1p(hertz / 700)
        return scaled

    spacing = 0.5 * sample_rate / (bins - 1)
    first, last = int(1.5 + lowest / spacing), int(highest / spacing)
    require(last < bins, f"upper_frequency_limit {highest} is above half the sample rate {sample_rate}")
    low, high = mel(np.array([lowest, highest]))
    places = (mel(np.arange(bins) * spacing) - low) / (high - low) * (count + 1)
    filters = np.maximum(1 - np.abs(places[:, None] - np.arange(1, count + 1)), 0)
    filters[:first] = filters[last + 1 :] = 0
    return np.asarray(filters)


@lowers("Mfcc")
def mfcc(
    b: TfBuilder, power: Value, sample_rate: Value, *, upper_frequency_limit: float, lower_frequency_limit: float,
    filterbank_channel_count: int, dct_coefficient_count: int,
) -> Value:  # fmt: skip
    rate, bins = as_int(b, sample_rate, "sample_rate"), (power := b.require_rank(power, 3)).shape[2]
    bins = bins if isinstance(bins, int) else b.static_shape(power)[2]
    lowest, highest, count = float(lower_frequency_limit), float(upper_frequency_limit), filterbank_channel_count
    valid = bins > 1 and rate > 0 and 0 <= lowest < highest < np.inf and 0 < dct_coefficient_count <= count
    require(valid, f"Mfcc initialization failed for channel count {bins} and sample rate {rate}")
    limits.make_constant(8 * count * (bins + dct_coefficient_count), "the filter bank")
    energies = b.matmul(b.sqrt(b.cast(power, F64)), b.constant(_mel_filters(bins, rate, lowest, highest, count)))
    cosines = np.sqrt(2 / count) * np.cos(
        np.outer(np.arange(count) + 0.5, np.arange(dct_coefficient_count)) * np.pi / count
    )
    return b.cast(b.matmul(b.log(b.max(energies, _LEAST_ENERGY)), b.constant(cosines)), F32)


@shapes_of("Mfcc")
def _mfcc_shape(b: TfBuilder, power: Value, sample_rate: Value, *, dct_coefficient_count: int) -> PartialShape:
    return of_extents(*(power.shape[:2] if is_ranked(power) else (-1, -1)), dct_coefficient_count)
