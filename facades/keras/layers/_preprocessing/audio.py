"""Preprocessing layers that make spectrograms."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import extents
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import UnimplementedError
from graphkiln.keras._core.layer import Layer
from graphkiln.keras._operations.arithmetic import stft
from graphkiln.keras._operations.networks import EPSILON

_WINDOWS: dict[str, Callable[[int], Array]] = {
    "hann": np.hanning,
    "hamming": np.hamming,
    "blackman": np.blackman,
    "bartlett": np.bartlett,
    "boxcar": np.ones,
}


class MelSpectrogram(Layer):
    """From [..., samples] to [..., mel bins, frames]. As in Keras, `top_db` counts from the batch's loudest."""

    fft_length: int = 2048
    sequence_stride: int = 512
    sequence_length: Any = None
    window: Any = "hann"
    sampling_rate: int = 16000
    num_mel_bins: int = 128
    min_freq: float = 20.0
    max_freq: Any = None
    power_to_db: bool = True
    top_db: float = 80.0
    mag_exp: float = 2.0
    min_power: float = 1e-10
    ref_power: float = 1.0

    def _prepare(self) -> None:
        self.sequence_length = self.sequence_length or self.fft_length
        self.max_freq = self.max_freq or int(self.sampling_rate / 2)
        for name in ("fft_length", "sequence_stride", "sequence_length", "num_mel_bins"):
            self._check_count(name)

    def call(self, audio: Any) -> Any:
        x = ops.cast(audio, "float64" if self.compute_dtype == "float64" else "float32")
        real, imaginary = stft(x, self.sequence_length, self.sequence_stride, self.fft_length, self.window)
        power = real * real + imaginary * imaginary
        power = power if self.mag_exp == 2 else power ** (self.mag_exp / 2)
        y = ops.tensordot(power, ops.cast(self._mel_weights(), x.dtype), 1)
        if self.power_to_db:
            y = ops.log(ops.maximum(y, self.min_power) / max(abs(self.ref_power), self.min_power)) * (10 / math.log(10))
            y = ops.maximum(y, ops.reduce_max(y) - self.top_db)
        return ops.cast(ops.linalg.matrix_transpose(y), self.compute_dtype)

    def _mel_weights(self) -> Any:
        """Triangles that are evenly spaced in mels. Unlike TensorFlow's, they may reach past the highest frequency."""
        count = self.fft_length // 2 + 1
        bins = ops.log1p(ops.linspace(0.0, self.sampling_rate / 2, count) / 700.0)[:, None]
        ends = (math.log1p(hertz / 700) for hertz in (self.min_freq, self.max_freq))
        edges = ops.linspace(*ends, self.num_mel_bins + 2)
        rising, falling = (
            (bins - edges[:-2]) / (edges[1:-1] - edges[:-2]),
            (edges[2:] - bins) / (edges[2:] - edges[1:-1]),
        )
        return ops.pad(ops.nn.relu(ops.minimum(rising, falling))[1:], [[1, 0], [0, 0]])


class STFTSpectrogram(Layer):
    """The transform is a convolution, so that it can be trained."""

    mode: str = "log"
    frame_length: int = 256
    frame_step: Any = None
    fft_length: Any = None
    window: Any = "hann"
    periodic: bool = False
    scaling: Any = "density"
    padding: str = "valid"
    expand_dims: bool = False
    data_format: Any = None

    def _prepare(self) -> None:
        self.data_format = self.data_format or "channels_last"
        self._check_count("frame_length")
        self._check_count("frame_step", may_be_none=True)
        self._check_count("fft_length", self.frame_length, may_be_none=True)
        self._check_choice("mode", "log", "magnitude", "psd", "real", "imag", "angle", "stft")
        self._check_choice("scaling", "density", "spectrum", None)
        self._check_choice("padding", "valid", "same")
        self._check_choice("data_format", "channels_last", "channels_first")

    def build(self, input_shape: Any) -> None:
        if len(input_shape) != 3:
            raise misuse(f"it takes a batch of signals with channels, which has 3 axes, got the shape {input_shape}")
        shape = self.frame_length, 1, (self.fft_length or 1 << (self.frame_length - 1).bit_length()) // 2 + 1
        if self.mode != "imag":
            self.real_kernel = self._weight("real_kernel", *shape, initializer=self._waves(np.cos))
        if self.mode != "real":
            self.imag_kernel = self._weight("imag_kernel", *shape, initializer=self._waves(np.sin))

    def _waves(self, wave: Callable[[Array], Array]) -> Callable[..., Array]:
        def initializer(shape: Any, dtype: Any = None) -> Array:
            turns = np.outer(np.arange(shape[0]), np.arange(shape[2])) / (2 * (shape[2] - 1))
            return (wave(-math.tau * turns) * self._window()[:, None]).reshape(shape)

        return initializer

    def _window(self) -> Array:
        if self.window is None:
            return np.ones(self.frame_length)
        if not isinstance(self.window, str):
            window = np.asarray(self.window, float).reshape(self.frame_length)
        elif self.window in _WINDOWS:
            window = _WINDOWS[self.window](self.frame_length + self.periodic)[: self.frame_length]
        else:
            raise UnimplementedError(
                f"the window must be an array, or one of {', '.join(_WINDOWS)}; got {self.window!r}"
            )
        scale = np.linalg.norm(window, 2 if self.scaling == "density" else 1) if self.scaling else 1.0
        return np.asarray(window / scale)

    def call(self, signals: Any) -> Any:
        is_last = self.data_format == "channels_last"
        x = ops.transpose(signals, [0, 2, 1]) if is_last else signals
        batch, channels, length = extents(x)
        y = self._spectra(ops.reshape(x, [-1, length, 1]))
        frames, bins = extents(y)[1:]
        y = ops.reshape(y, [batch, channels, frames, bins])
        if self.expand_dims:
            return ops.transpose(y, [0, 2, 3, 1]) if is_last else y
        if is_last:
            return ops.reshape(ops.transpose(y, [0, 2, 1, 3]), [batch, frames, channels * bins])
        return ops.reshape(ops.transpose(y, [0, 1, 3, 2]), [batch, channels * bins, frames])

    def _spectra(self, x: Any) -> Any:
        step = self.frame_step or self.frame_length // 2
        parts = [ops.nn.conv1d(x, kernel, step, self.padding.upper()) for kernel in self._own_weights]
        if self.mode in ("real", "imag", "stft"):
            return ops.concat(parts, -1)
        if self.mode == "angle":
            return ops.atan2(*parts[::-1])
        power = ops.square(parts[0]) + ops.square(parts[1])
        if self.mode == "psd":  # each bin but the two at the ends stands for its mirror image too
            return power + ops.pad(power[..., 1:-1], [[0, 0], [0, 0], [1, 1]])
        magnitude = ops.sqrt(ops.maximum(power, EPSILON))
        return magnitude if self.mode == "magnitude" else ops.log(magnitude)
