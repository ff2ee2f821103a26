"""Layers that multiply by a table of weights, or look rows up in one."""

from __future__ import annotations

import math
import re
from typing import Any, ClassVar

import numpy as np

from graphkiln import ops
from graphkiln._composites import RaggedTensor, SparseTensor
from graphkiln.keras import initializers
from graphkiln.keras._core.masks import with_mask
from graphkiln.keras._core.policy import is_float
from graphkiln.keras._core.ragged import on_values
from graphkiln.keras.layers._base import Builtin, listed


class WithKernel(Builtin, listed=False):
    kernel_initializer: Any = "glorot_uniform"
    bias_initializer: Any = "zeros"
    kernel_regularizer: Any = None
    bias_regularizer: Any = None
    kernel_constraint: Any = None
    bias_constraint: Any = None

    _ignored: ClassVar[tuple[str, ...]] = ("lora_rank", "lora_alpha")
    _only = {"quantization_config": None}


class Dense(WithKernel):
    units: int
    activation: Any = None
    use_bias: bool = True

    _masks_pass = True

    def build(self, input_shape: Any) -> None:
        self._require(input_shape and len(input_shape) > 1, "input", "a tensor of 2 or more axes", input_shape)
        self.kernel = self._weight("kernel", input_shape[-1], self.units)
        self.bias = self._weight("bias", self.units) if self.use_bias else None

    def call(self, inputs: Any) -> Any:
        return on_values(self._applied, inputs) if isinstance(inputs, RaggedTensor) else self._applied(inputs)

    def _applied(self, x: Any) -> Any:
        return self.activation(self._biased(self._product(x)))

    def _product(self, x: Any) -> Any:
        if not isinstance(x, SparseTensor):
            return ops.matmul(ops.cast(x, self.compute_dtype), self.kernel)
        values = ops.cast(x.values, self.compute_dtype)
        if x.dense_shape.shape != (2,):
            return ops.matmul(ops.scatter_nd(x.indices, values, x.dense_shape), self.kernel)
        return ops.raw.SparseTensorDenseMatMul(
            a_indices=x.indices, a_values=values, a_shape=x.dense_shape, b=self.kernel
        )

    def _biased(self, y: Any) -> Any:
        return y if self.bias is None else ops.nn.bias_add(y, self.bias)


class TernaryDense(Dense):
    """Its kernel is rounded to -1, 0 and 1. The gradient passes straight through that."""

    units: int
    threshold: float | None = None

    def _product(self, x: Any) -> Any:
        kernel = self.kernel.read_value()
        size = ops.reduce_mean(ops.abs(kernel))
        is_kept = ops.abs(kernel) > (0.5 * size if self.threshold is None else self.threshold)
        y = ops.matmul(x, kernel + ops.stop_gradient(ops.where(is_kept, ops.sign(kernel), 0.0) - kernel))
        return y * size if self.threshold is None else y


class EinsumDense(WithKernel):
    equation: str
    output_shape: Any = None
    activation: Any = None
    bias_axes: str | None = None

    _only = {"gptq_unpacked_column_size": None}

    def _prepare(self) -> None:
        self._require(self.output_shape is not None, "output_shape", "given", None)
        self.output_shape = self._shape("output_shape", self.output_shape, 1)
        forms = ("{0},{0}->{0}", r"\.\.\.{0},{0}->\.\.\.{0}", r"{0}\.\.\.,{0}->{0}\.\.\.")
        matches = (re.fullmatch(form.format("([a-zA-Z]{1,52})"), str(self.equation)) for form in forms)
        match: Any = next(filter(None, matches), None)
        self._require(match, "equation", "like 'ab,bc->ac', '...b,bc->...c' or 'ab...,bc->ac...'", self.equation)
        self._letters: tuple[str, str, str] = match.groups()

    def build(self, input_shape: Any) -> None:
        taken, own, given = self._letters
        skipped, is_left = len(input_shape) - len(taken), self.equation.startswith(".")
        self._require(skipped == 0 or (skipped > 0 and "." in self.equation), "input", self.equation, input_shape)
        named = given if is_left and skipped else given[1:]
        self._require(len(named) == len(self.output_shape), "output_shape", f"the sizes of {named}", self.output_shape)
        sizes = dict(zip(taken, input_shape[skipped * is_left :]))
        sizes |= {letter: n for letter, n in zip(named, self.output_shape) if n is not None}
        self._require(sizes.keys() >= set(own), "kernel's axes", "in the input or the output", self.equation)
        self.kernel, self.bias = self._weight("kernel", *map(sizes.get, own)), None
        if self.bias_axes:
            self._require(set(given) >= set(self.bias_axes), "bias_axes", f"among '{given}'", self.bias_axes)
            covered = given[min(map(given.index, self.bias_axes)) :]
            shape = [sizes.get(letter) if letter in self.bias_axes else 1 for letter in covered]
            self.bias = self._weight("bias", *shape, *[1] * (0 if is_left else skipped))

    def call(self, inputs: Any) -> Any:
        y = ops.einsum(self.equation, ops.cast(inputs, self.compute_dtype), self.kernel)
        return self.activation(y if self.bias is None else y + self.bias)


class Embedding(Builtin):
    input_dim: int
    output_dim: int
    embeddings_initializer: Any = "uniform"
    embeddings_regularizer: Any = None
    embeddings_constraint: Any = None
    mask_zero: bool = False

    _ignored = ("lora_rank", "lora_alpha")
    _only = {"quantization_config": None, "sparse": False}
    _autocasts = False

    def __init__(self, *args: Any, input_length: Any = None, weights: Any = None, **kwargs: Any) -> None:
        if input_length is not None:
            kwargs.setdefault("input_shape", listed(input_length))
        super().__init__(*args, **kwargs)
        if weights is not None:
            self.build(None)
            self.set_weights(weights if np.ndim(weights[0]) == 2 else [weights])

    def build(self, input_shape: Any = None) -> None:
        if not self.built:
            self.embeddings = self._weight("embeddings", self.input_dim, self.output_dim, autocast=False)

    def call(self, inputs: Any) -> Any:
        self._require(not isinstance(inputs, SparseTensor), "input", "dense or ragged", "a sparse tensor")
        return on_values(self._rows, inputs)

    def _rows(self, ids: Any) -> Any:
        ids = ids if ids.dtype in (np.int32, np.int64) else ops.cast(ids, np.int32)
        rows = ops.gather(self.embeddings, ids if self._is_keras2 else ops.where(ids < 0, ids + self.input_dim, ids))
        return ops.cast(rows, self.compute_dtype) if is_float(self.compute_dtype) else rows  # Keras 2.0 says int32

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return ops.not_equal(inputs, 0) if self.mask_zero and not isinstance(inputs, RaggedTensor) else None


class ReversibleEmbedding(Embedding):
    """Called with `reverse=True`, it turns vectors into a logit for each id."""

    input_dim: int
    output_dim: int
    tie_weights: bool = True
    reverse_dtype: Any = None
    logit_soft_cap: float | None = None

    def build(self, input_shape: Any = None) -> None:
        is_new = not self.built
        super().build(input_shape)
        if is_new and not self.tie_weights:
            shape, initializer = (self.output_dim, self.input_dim), self.embeddings_initializer
            self.reverse_embeddings = self._weight("reverse_embeddings", *shape, initializer=initializer)

    def call(self, inputs: Any, reverse: bool = False) -> Any:
        if not reverse:
            return with_mask(super().call(inputs), super().compute_mask(inputs))
        dtype = self.reverse_dtype or self.compute_dtype
        kernel = ops.cast(self.embeddings if self.tie_weights else self.reverse_embeddings, dtype)
        logits, cap = ops.matmul(ops.cast(inputs, dtype), kernel, transpose_b=self.tie_weights), self.logit_soft_cap
        return logits if cap is None else ops.tanh(logits / cap) * cap

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return None


class RandomFourierFeatures(Builtin):
    """Keras 2's approximation of a Gaussian or Laplacian kernel. Only its scale can be trained."""

    output_dim: int
    kernel_initializer: Any = "gaussian"
    scale: float | None = None
    trainable: bool = False

    def _converted(self, name: str, value: Any) -> Any:
        is_kernel = name == "kernel_initializer" and str(value).lower() in ("gaussian", "laplacian")
        return value.lower() if is_kernel else super()._converted(name, value)

    def build(self, input_shape: Any) -> None:
        self._require_rank(input_shape, 2)
        cauchy = lambda shape, dtype: np.random.standard_cauchy(shape)  # noqa: E731
        named = {"gaussian": initializers.RandomNormal(stddev=1.0), "laplacian": cauchy}
        draw, phases = named.get(self.kernel_initializer), initializers.RandomUniform(minval=0.0, maxval=2 * math.pi)
        shape, draw = (input_shape[1], self.output_dim), draw or self.kernel_initializer
        self.unscaled_kernel = self._weight("unscaled_kernel", *shape, initializer=draw, trainable=False)
        self.bias = self._weight("bias", self.output_dim, initializer=phases, trainable=False)
        scale = self.scale or (math.sqrt(shape[0] / 2) if self.kernel_initializer == "gaussian" else 1.0)
        self.kernel_scale = self._weight(
            "kernel_scale", 1, initializer=initializers.Constant(scale), constraint="NonNeg"
        )

    def call(self, inputs: Any) -> Any:
        return ops.cos(ops.matmul(inputs, self.unscaled_kernel / self.kernel_scale) + self.bias)
