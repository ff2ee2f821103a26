"""Layers that multiply by a table of weights."""

from __future__ import annotations

from typing import Any

from graphkiln import ops
from graphkiln.keras._layer import Layer


class Dense(Layer):
    units: int
    activation: Any = None
    use_bias: bool = True
    kernel_initializer: Any = "glorot_uniform"
    bias_initializer: Any = "zeros"
    kernel_regularizer: Any = None
    bias_regularizer: Any = None
    kernel_constraint: Any = None
    bias_constraint: Any = None

    _masks_pass = True

    def build(self, input_shape: Any) -> None:
        self.kernel = self._weight("kernel", input_shape[-1], self.units)
        self.bias = self._weight("bias", self.units) if self.use_bias else None

    def call(self, x: Any) -> Any:
        y = ops.matmul(ops.cast(x, self.compute_dtype), self.kernel)
        return self.activation(y if self.bias is None else ops.nn.bias_add(y, self.bias))
