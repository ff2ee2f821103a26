"""Fourier transforms, framing and windows, as in `tf.signal`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln._spec import element_type
from graphkiln._tracing.dispatch import apply, as_tensor, known_value
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import Tensor, axis_in, dtype_of, extents, fixed, moved, of_input, op, rank_of
from graphkiln.ir.types import C64, C128, F32, F64
from graphkiln.ops import math
from graphkiln.ops._arranging import gather, pad, reshape, roll
from graphkiln.ops._making import cast, linspace, range
from graphkiln.ops.linalg import tensordot

__all__ = [
    "fft",
    "fft2d",
    "fft3d",
    "fftshift",
    "frame",
    "hamming_window",
    "hann_window",
    "ifft",
    "ifft2d",
    "ifft3d",
    "ifftshift",
    "inverse_stft",
    "inverse_stft_window_fn",
    "irfft",
    "irfft2d",
    "irfft3d",
    "linear_to_mel_weight_matrix",
    "mfccs_from_log_mel_spectrograms",
    "overlap_and_add",
    "rfft",
    "rfft2d",
    "rfft3d",
    "stft",
]  # fmt: skip

fft, fft2d, fft3d, ifft, ifft2d, ifft3d = map(of_input, ("FFT", "FFT2D", "FFT3D", "IFFT", "IFFT2D", "IFFT3D"))


def _padded_to(x: Tensor, lengths: list[Any]) -> Tensor:
    """With zeros after the last axes, where they are shorter than this."""
    sizes = extents(x)
    missing = [
        max(gap, 0) if isinstance(gap := n - have, int) else math.maximum(gap, 0)
        for n, have in zip(lengths, sizes[-len(lengths) :])
    ]
    if all(isinstance(gap, int) and gap == 0 for gap in missing):
        return x
    return pad(x, [[0, gap] for gap in (*[0] * (len(sizes) - len(lengths)), *missing)])


def _real_transform(count: int, *, inverse: bool) -> Callable[..., Any]:
    def transform(input_tensor: Tensor, fft_length: Tensor = None) -> Tensor:
        x = as_tensor(input_tensor, None if hasattr(input_tensor, "dtype") else C64 if inverse else F32)
        if rank_of(x) < count:
            raise misuse(f"the transform needs at least {count} axes, got shape {x.shape}")
        *lengths, last = (
            extents(x)[-count:]
            if fft_length is None
            else [int(n) if isinstance(n, np.integer) else n for n in fft_length]
        )
        if inverse and fft_length is None:
            last = max(2 * (last - 1), 0) if isinstance(last, int) else math.maximum(2 * (last - 1), 0)
        x = _padded_to(x, [*lengths, last // 2 + 1 if inverse else last])
        is_double, suffix = dtype_of(x) in (F64, C128), f"{count}D" * (count > 1)
        if inverse:
            return apply(f"IRFFT{suffix}", x, [*lengths, last], Treal=F64 if is_double else F32)
        return apply(f"RFFT{suffix}", x, [*lengths, last], Tcomplex=C128 if is_double else C64)

    return op(transform)


rfft, rfft2d, rfft3d = (_real_transform(count, inverse=False) for count in (1, 2, 3))
irfft, irfft2d, irfft3d = (_real_transform(count, inverse=True) for count in (1, 2, 3))


def _shift(sign: int) -> Callable[..., Any]:
    def shift(x: Tensor, axes: Any = None) -> Tensor:
        sizes = extents(x := as_tensor(x))
        chosen = np.ravel(np.arange(len(sizes)) if axes is None else axes).tolist()
        return roll(x, [sizes[axis] // 2 * sign for axis in chosen], chosen)

    return op(shift)


fftshift, ifftshift = _shift(1), _shift(-1)


def _raised_cosine(level: float) -> Callable[..., Any]:
    def window(window_length: Tensor, periodic: bool = True, dtype: Any = np.float32) -> Tensor:
        """As in TensorFlow, a window of odd length is symmetric even if `periodic`."""
        length = cast(window_length, np.int32)
        period = cast(math.maximum(length + int(periodic) * (1 - length % 2) - 1, 1), dtype)
        angles = math.realdiv(math.multiply(cast(range(length), dtype), 2 * np.pi), period)
        return apply(
            "SelectV2", math.equal(length, 1), 1, math.subtract(level, math.multiply(math.cos(angles), 1 - level))
        )

    return op(window)


hann_window, hamming_window = _raised_cosine(0.5), _raised_cosine(0.54)


def _places(count: Tensor, length: Tensor, step: Tensor) -> Tensor:
    """Where each sample of each frame is in the signal."""
    return math.add(reshape(math.multiply(range(count), step), [-1, 1]), range(length))


@op
def frame(
    signal: Tensor,
    frame_length: Tensor,
    frame_step: Tensor,
    pad_end: bool = False,
    pad_value: Tensor = 0,
    axis: int = -1,
) -> Tensor:
    x = as_tensor(signal)
    along = axis_in(axis, rank_of(x))
    samples = extents(x)[along]
    if pad_end:
        count = -(-samples // frame_step)
        missing = math.maximum((count - 1) * frame_step + frame_length - samples, 0)
        x = pad(
            x, [[0, missing if other == along else 0] for other, _ in enumerate(x.shape)], constant_values=pad_value
        )
    else:
        count = math.maximum(1 + (samples - frame_length) // frame_step, 0)
    return gather(x, _places(count, frame_length, frame_step), axis=along)


@op
def overlap_and_add(signal: Tensor, frame_step: Tensor) -> Tensor:
    x = as_tensor(signal)
    if rank_of(x) < 2:
        raise misuse(f"overlap_and_add takes frames, of rank 2 or more, got shape {x.shape}")
    count, length = extents(x)[-2:]
    total = math.maximum((count - 1) * frame_step + length, 0)
    samples = math.unsorted_segment_sum(moved(x, [-2, -1], 0), _places(count, length, frame_step), total)
    return moved(samples, [0], len(x.shape) - 2)


def _fft_length(fft_length: Tensor, frame_length: Tensor) -> Any:
    """By default the least power of 2 that holds a frame."""
    if fft_length is not None:
        return fft_length
    if (known := known_value(frame_length)) is not None:
        return 1 << (int(known) - 1).bit_length()
    powers = 1 << np.arange(31, dtype=np.int32)
    return gather(powers, math.count_nonzero(math.less(powers, cast(frame_length, np.int32))))


@op
def stft(
    signals: Tensor, frame_length: Tensor, frame_step: Tensor, fft_length: Tensor = None,
    window_fn: Callable[..., Any] | None = hann_window, pad_end: bool = False,
) -> Tensor:  # fmt: skip
    frames = frame(signals, frame_length, frame_step, pad_end)
    if window_fn is not None:
        frames = math.multiply(frames, window_fn(frame_length, dtype=frames.dtype))
    return rfft(frames, [_fft_length(fft_length, frame_length)])


@op
def inverse_stft(
    stfts: Tensor, frame_length: Tensor, frame_step: Tensor, fft_length: Tensor = None,
    window_fn: Callable[..., Any] | None = hann_window,
) -> Tensor:  # fmt: skip
    frames = _padded_to(irfft(stfts, [_fft_length(fft_length, frame_length)]), [frame_length])
    frames = apply("Slice", frames, [0] * rank_of(frames), [*[-1] * (rank_of(frames) - 1), frame_length])
    if window_fn is not None:
        frames = math.multiply(frames, window_fn(frame_length, dtype=frames.dtype))
    return overlap_and_add(frames, frame_step)


@op
def inverse_stft_window_fn(
    frame_step: Tensor, forward_window_fn: Callable[..., Any] = hann_window
) -> Callable[..., Any]:
    """The window with which `inverse_stft` undoes `stft`: the forward one, over the sum of its overlapping squares."""

    def window(frame_length: Tensor, dtype: Any) -> Tensor:
        forward = as_tensor(forward_window_fn(frame_length, dtype=dtype), element_type(dtype))
        phases = math.floormod(range(frame_length), frame_step)
        return math.realdiv(
            forward, gather(math.unsorted_segment_sum(math.square(forward), phases, frame_step), phases)
        )

    return window


def _mel(hertz: Tensor) -> Tensor:
    """HTK's scale."""
    return math.multiply(math.log1p(math.realdiv(hertz, 700)), 1127)


@op
def linear_to_mel_weight_matrix(
    num_mel_bins: int = 20, num_spectrogram_bins: Tensor = 129, sample_rate: Tensor = 8000,
    lower_edge_hertz: float = 125.0, upper_edge_hertz: float = 3800.0, dtype: Any = np.float32,
) -> Tensor:  # fmt: skip
    """A column for each mel bin: a triangle on the mel scale, which reaches to the centres of its neighbours."""
    count, rate = fixed(num_mel_bins, "num_mel_bins"), known_value(sample_rate)
    low, high = fixed(lower_edge_hertz, "lower_edge_hertz"), fixed(upper_edge_hertz, "upper_edge_hertz")
    if count < 1 or not 0 <= low < high or (rate is not None and high > rate / 2):
        raise misuse(
            "there must be a mel bin, and 0 <= lower_edge_hertz < upper_edge_hertz <= sample_rate / 2; "
            f"got {count} bins from {low} to {high} Hz"
        )
    bins = reshape(_mel(linspace(0, math.realdiv(cast(sample_rate, dtype), 2), num_spectrogram_bins)), [-1, 1])
    edges = linspace(*(_mel(as_tensor(edge, element_type(dtype))) for edge in (low, high)), count + 2)
    left, centre, right = edges[:-2], edges[1:-1], edges[2:]
    return math.maximum(math.minimum((bins - left) / (centre - left), (right - bins) / (right - centre)), 0)


@op
def mfccs_from_log_mel_spectrograms(log_mel_spectrograms: Tensor) -> Tensor:
    """The DCT-II of the last axis, scaled as in HTK. There are few bins, so it is a product with a matrix."""
    x = as_tensor(log_mel_spectrograms)
    count = cast(extents(x)[-1], F64)
    steps = range(count)
    cosines = math.cos(reshape(steps + 0.5, [-1, 1]) * steps * np.pi / count)
    return tensordot(x, cast(cosines * math.sqrt(2 / count), x.dtype), 1)
