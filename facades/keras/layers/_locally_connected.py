"""Keras 2's convolutions with a kernel of their own at each position."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._tracing.operands.common import extents, moved
from graphkiln.ir import limits
from graphkiln.ir.attributes import Array
from graphkiln.keras.layers._base import Spatial
from graphkiln.keras.layers._dense import WithKernel


class _LocallyConnected(Spatial, WithKernel):
    """`implementation` says how the kernel is stored.

    1: as [position, element of the window, filter].
    2: as a full matrix from the input's axes to the output's, of which only the windows count.
    3: as the elements of that matrix's transpose that are in the windows.
    """

    filters: int
    kernel_size: Any
    strides: Any = 1
    padding: str = "valid"
    data_format: Any = None
    activation: Any = None
    use_bias: bool = True
    implementation: int = 1

    def _prepare(self) -> None:
        self._one_of("implementation", self.implementation, 1, 2, 3)
        self.padding = self._one_of("padding", self.padding, "valid", *["same"] * (self.implementation > 1))

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self._require(None not in input_shape[1:], "input", "of a known shape", input_shape)
        self._lengths, channels = [input_shape[axis] for axis in self._axes], input_shape[self._channel_axis]
        self._places = list(map(self._windows, self._lengths, self.kernel_size, self.strides))
        self._inside = [(places >= 0) & (places < n) for places, n in zip(self._places, self._lengths)]
        self._counts = [len(places) for places in self._places]
        shapes = {
            1: (math.prod(self._counts), math.prod(self.kernel_size) * channels, self.filters),
            2: (*input_shape[1:], *self._around(0, self._counts, self.filters)[1:]),
            3: (math.prod(int(inside.sum()) for inside in self._inside) * channels * self.filters,),
        }
        self.kernel = self._weight("kernel", *shapes[self.implementation])
        self.bias = self._weight("bias", *self._counts, self.filters) if self.use_bias else None

    def _windows(self, length: int, size: int, stride: int) -> Array:
        """The input's index for each position and each element of its window, along one axis."""
        starts = range(0, length - size + 1, stride) if self.padding == "valid" else range(0, length, stride)
        self._require(starts, "kernel_size", f"within the input's length {length}", self.kernel_size)
        limits.make_constant(8 * len(starts) * size, f"the windows of the layer '{self.name}'")
        first = -(size // 2) if self.padding == "same" else 0
        return np.add.outer(np.arange(starts.start, starts.stop, stride), np.arange(first, first + size))

    def call(self, inputs: Any) -> Any:
        batch, shape = extents(inputs)[0], self._around(0, self._counts, self.filters)[1:]
        y = self._by_matrix(inputs, batch) if self.implementation == 2 else self._by_windows(inputs, batch)
        y = ops.reshape(y, [batch, *shape])
        return self.activation(y if self.bias is None else y + ops.reshape(self.bias, shape))

    def _by_matrix(self, x: Any, batch: Any) -> Any:
        kernel = self.kernel.read_value()
        for axis, places in zip(self._axes, self._places):
            index = ops.range(x.shape[axis], dtype=np.int64)[:, None]
            shape = [n if own in (axis - 1, axis + self._rank) else 1 for own, n in enumerate(self.kernel.shape or ())]
            kernel = ops.where(ops.reshape((index >= places[:, 0]) & (index <= places[:, -1]), shape), kernel, 0.0)
        count = math.prod(x.shape[1:])
        return ops.matmul(ops.reshape(x, [batch, count]), ops.reshape(kernel, [count, -1]))

    def _by_windows(self, x: Any, batch: Any) -> Any:
        channels = x.shape[self._channel_axis]
        for axis, places, n in reversed(list(zip(self._axes, self._places, self._lengths))):
            x = ops.gather(x, np.clip(places, 0, n - 1), axis=axis)
        positions, width = math.prod(self._counts), math.prod(self.kernel_size) * channels
        windows = moved(x, [self._axes[0] + 2 * n for n in range(self._rank)], 1)
        kernel, letters = (self.kernel, "pwf") if self.implementation == 1 else self._unpacked(channels, positions)
        result = "bfp" if self._channels_first else "bpf"
        return ops.einsum(f"bpw,{letters}->{result}", ops.reshape(windows, [batch, positions, width]), kernel)

    def _unpacked(self, channels: int, positions: int) -> tuple[Any, str]:
        """The kernel of implementation 3, with zeros where a window is outside the input, and its axes."""
        outer, inner = (
            self._around(0, *pair)[1:] for pair in ((self._counts, self.filters), (self.kernel_size, channels))
        )
        is_stored = ops.ones([*outer, *inner], "bool")
        for axis, inside in zip(self._axes, self._inside):
            shape = [n if own in (axis - 1, axis + self._rank) else 1 for own, n in enumerate([*outer, *inner])]
            is_stored &= inside.reshape(shape)
        is_stored = ops.reshape(is_stored, [-1])
        places = ops.maximum(ops.cumsum(ops.cast(is_stored, np.int32)) - 1, 0)
        kernel = ops.where(is_stored, ops.gather(self.kernel, places), 0.0)
        shape = self._around(0, [positions], self.filters)[1:]
        return ops.reshape(kernel, [*shape, math.prod(inner)]), "fpw" if self._channels_first else "pfw"


class LocallyConnected1D(_LocallyConnected):
    _rank = 1


class LocallyConnected2D(_LocallyConnected):
    _rank = 2
