"""Convolutions: plain, transposed, depthwise and separable."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from graphkiln import ops
from graphkiln._tracing.operands.common import extents
from graphkiln.ir.attributes import Array
from graphkiln.keras.layers._base import Spatial
from graphkiln.keras.layers._dense import WithKernel


class Windowed(Spatial, listed=False):
    kernel_size: Any
    strides: Any = 1
    padding: str = "valid"
    data_format: Any = None
    dilation_rate: Any = 1

    _ignored: ClassVar[tuple[str, ...]] = ("rank",)

    def _prepare(self) -> None:
        self.padding = self._one_of("padding", self.padding, "valid", "same", *["causal"] * (self._rank == 1))

    def _spans(self) -> list[int]:
        """How far the kernel reaches along each axis."""
        return [(size - 1) * rate + 1 for size, rate in zip(self.kernel_size, self.dilation_rate)]

    def _padded(self, x: Any) -> tuple[Any, str]:
        """The input, and the padding that is left for the op to do."""
        if self.padding != "causal":
            return x, self.padding
        margins = self._around((0, 0), [(self._spans()[0] - 1, 0)], (0, 0))
        return ops.pad(x, [*[(0, 0)] * (len(x.shape) - 3), *margins]), "valid"

    def _convolved(self, x: Any, kernel: Any) -> Any:
        x, padding = self._padded(x)
        return ops.nn.convolution(x, kernel, self.strides, padding, self._format, self.dilation_rate)

    def _biased(self, y: Any, bias: Any) -> Any:
        if bias is not None and self._channels_first:
            return y + ops.reshape(bias, [-1, *[1] * self._rank])
        return y if bias is None else ops.nn.bias_add(y, bias)

    def _unflipped(self, kernel: Array, backend: str) -> Array:
        """Theano convolves where the others correlate."""
        return np.flip(kernel, tuple(range(self._rank))) if backend == "theano" and kernel.ndim > self._rank else kernel

    def _from_hdf5(self, arrays: list[Array], backend: str) -> list[Array]:
        return [self._unflipped(array, backend) for array in arrays]


class _Conv(Windowed, WithKernel):
    filters: int
    kernel_size: Any
    strides: Any = 1
    padding: str = "valid"
    data_format: Any = None
    dilation_rate: Any = 1
    groups: int = 1
    activation: Any = None
    use_bias: bool = True

    def build(self, input_shape: Any) -> None:
        self._require_rank(input_shape, max(len(input_shape or ()), self._rank + 2))  # the batch may have several axes
        channels, groups = input_shape[self._channel_axis], self._whole("groups", self.groups or 1)
        fits = not (channels or 0) % groups and not self.filters % groups
        self._require(fits, "groups", f"a divisor of the {channels} channels and the {self.filters} filters", groups)
        self.kernel = self._weight("kernel", *self.kernel_size, channels and channels // groups, self.filters)
        self.bias = self._weight("bias", self.filters) if self.use_bias else None

    def convolution_op(self, inputs: Any, kernel: Any) -> Any:
        return self._convolved(inputs, kernel)

    def call(self, inputs: Any) -> Any:
        y = self.convolution_op(ops.cast(inputs, self.compute_dtype), self.kernel)
        return self.activation(self._biased(y, self.bias))


class _ConvTranspose(Windowed, WithKernel):
    filters: int
    kernel_size: Any
    strides: Any = 1
    padding: str = "valid"
    output_padding: Any = None
    data_format: Any = None
    dilation_rate: Any = 1
    activation: Any = None
    use_bias: bool = True

    _ignored = ("groups",)
    _not_in_keras3 = ("output_padding",)  # early ones lack it

    def _prepare(self) -> None:
        self.padding = self._one_of("padding", self.padding, "valid", "same")
        if self.output_padding is not None:
            self.output_padding = self._sizes("output_padding", self.output_padding, self._rank, 0)
            fits = all(extra < stride for extra, stride in zip(self.output_padding, self.strides))
            self._require(fits, "output_padding", f"less than the strides {self.strides}", self.output_padding)

    def build(self, input_shape: Any) -> None:
        super().build(input_shape)
        self.kernel = self._weight("kernel", *self.kernel_size, self.filters, input_shape[self._channel_axis])
        self.bias = self._weight("bias", self.filters) if self.use_bias else None

    def call(self, inputs: Any) -> Any:
        x, sizes = ops.cast(inputs, self.compute_dtype), extents(inputs)
        geometry = zip(self._axes, self._spans(), self.strides, self.output_padding or [None] * self._rank)
        spatial = [
            (sizes[axis] - 1) * stride + self._tail(span, stride, extra) for axis, span, stride, extra in geometry
        ]
        shape = self._around(sizes[0], spatial, self.filters)
        y = ops.nn.conv_transpose(x, self.kernel, shape, self.strides, self.padding, self._format, self.dilation_rate)
        return self.activation(self._biased(y, self.bias))

    def _tail(self, span: int, stride: int, extra: int | None) -> int:
        """What the last element of an axis adds to its length. Each other one adds the stride."""
        if self.padding == "same":
            return stride if extra is None else span % 2 + extra
        return max(span, stride) if extra is None else span + extra


class _DepthwiseConv(Windowed):
    kernel_size: Any
    strides: Any = 1
    padding: str = "valid"
    depth_multiplier: int = 1
    data_format: Any = None
    dilation_rate: Any = 1
    activation: Any = None
    use_bias: bool = True
    depthwise_initializer: Any = "glorot_uniform"
    bias_initializer: Any = "zeros"
    depthwise_regularizer: Any = None
    bias_regularizer: Any = None
    depthwise_constraint: Any = None
    bias_constraint: Any = None

    _ignored = ("groups", "filters", "kernel_initializer", "kernel_regularizer", "kernel_constraint")

    def _depthwise_weight(self, name: str, input_shape: Any) -> Any:
        self._require_rank(input_shape, self._rank + 2)
        roles = {role: getattr(self, f"depthwise_{role}") for role in ("initializer", "regularizer", "constraint")}
        return self._weight(name, *self.kernel_size, input_shape[self._channel_axis], self.depth_multiplier, **roles)

    def build(self, input_shape: Any) -> None:
        self.kernel = self.depthwise_kernel = self._depthwise_weight(
            "depthwise_kernel" if self._is_keras2 else "kernel", input_shape
        )
        self.bias = self._weight("bias", self.kernel.shape[-2] * self.depth_multiplier) if self.use_bias else None

    def _convolved(self, x: Any, kernel: Any) -> Any:
        x, padding = self._padded(ops.cast(x, self.compute_dtype))
        if self._rank == 2 and self.strides[0] != self.strides[1]:  # which TensorFlow's depthwise op does not take
            grouped = ops.reshape(kernel, [*self.kernel_size, 1, -1])
            return ops.nn.conv2d(x, grouped, self.strides, padding, self._format, self.dilation_rate)
        if self._rank == 2:
            return ops.nn.depthwise_conv2d(x, kernel, self.strides, padding, self._format, self.dilation_rate)
        x, layout = ops.expand_dims(x, self._axes[0]), self._format.replace("W", "HW")
        y = ops.nn.depthwise_conv2d(
            x, ops.expand_dims(kernel, 0), self.strides, padding, layout, (1, *self.dilation_rate)
        )
        return ops.squeeze(y, self._axes[0])

    def call(self, inputs: Any) -> Any:
        return self.activation(self._biased(self._convolved(inputs, self.kernel), self.bias))

    def _from_hdf5(self, arrays: list[Array], backend: str) -> list[Array]:
        """Keras takes these kernels as they are, whichever backend saved them."""
        return arrays


class _SeparableConv(_DepthwiseConv):
    filters: int
    kernel_size: Any
    strides: Any = 1
    padding: str = "valid"
    data_format: Any = None
    dilation_rate: Any = 1
    depth_multiplier: int = 1
    activation: Any = None
    use_bias: bool = True
    depthwise_initializer: Any = "glorot_uniform"
    pointwise_initializer: Any = "glorot_uniform"
    pointwise_regularizer: Any = None
    pointwise_constraint: Any = None

    def build(self, input_shape: Any) -> None:
        self.depthwise_kernel = self._depthwise_weight("depthwise_kernel", input_shape)
        shape = (*[1] * self._rank, self.depthwise_kernel.shape[-2] * self.depth_multiplier, self.filters)
        roles = {role: getattr(self, f"pointwise_{role}") for role in ("initializer", "regularizer", "constraint")}
        self.pointwise_kernel = self._weight("pointwise_kernel", *shape, **roles)
        self.bias = self._weight("bias", self.filters) if self.use_bias else None

    def call(self, inputs: Any) -> Any:
        spatial = self._convolved(inputs, self.depthwise_kernel)
        y = ops.nn.convolution(spatial, self.pointwise_kernel, data_format=self._format)
        return self.activation(self._biased(y, self.bias))


class Conv1D(_Conv):
    _rank = 1


class Conv2D(_Conv):
    _rank = 2


class Conv3D(_Conv):
    _rank = 3


class Conv1DTranspose(_ConvTranspose):
    _rank = 1


class Conv2DTranspose(_ConvTranspose):
    _rank = 2


class Conv3DTranspose(_ConvTranspose):
    _rank = 3


class DepthwiseConv1D(_DepthwiseConv):
    _rank = 1


class DepthwiseConv2D(_DepthwiseConv):
    _rank = 2


class SeparableConv1D(_SeparableConv):
    _rank = 1


class SeparableConv2D(_SeparableConv):
    _rank = 2
