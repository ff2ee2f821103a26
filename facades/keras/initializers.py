"""The first values of weights. They are drawn by NumPy, so a seed gives other numbers than Keras's."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkiln._spec import element_type
from graphkiln.ir.attributes import Array
from graphkiln.keras._core.configured import Configured
from graphkiln.keras._core.lookup import object_or_absent

__all__ = [
    "Constant", "GlorotNormal", "GlorotUniform", "HeNormal", "HeUniform", "Identity", "Initializer", "LecunNormal",
    "LecunUniform", "Ones", "Orthogonal", "RandomNormal", "RandomUniform", "TruncatedNormal", "VarianceScaling",
    "Zeros", "get",
]  # fmt: skip

_TRUNCATED_DEVIATION = 0.87962566103423978
"""Of a unit normal distribution that is cut off at -2 and 2."""


class Initializer(Configured, module="keras.initializers"):
    _ignored = ("dtype", "verify_shape")

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> Array:
        return np.asarray(self._values(tuple(shape))).astype(element_type(dtype or "float32").numpy)

    def _values(self, shape: tuple[int, ...]) -> Any:
        raise NotImplementedError


class Zeros(Initializer):
    def _values(self, shape: tuple[int, ...]) -> Any:
        return np.zeros(shape, np.float32)


class Ones(Initializer):
    def _values(self, shape: tuple[int, ...]) -> Any:
        return np.ones(shape, np.float32)


class Constant(Initializer):
    value: Any = 0.0

    def _values(self, shape: tuple[int, ...]) -> Any:
        value = np.asarray(self.value)
        return value.reshape(shape) if value.size == math.prod(shape) else np.broadcast_to(value, shape)


class Identity(Initializer):
    gain: float = 1.0

    def _values(self, shape: tuple[int, ...]) -> Any:
        return self.gain * np.eye(shape[0], shape[1])


class _Random(Initializer):
    seed: int | None = None

    def _generator(self) -> np.random.Generator:
        """Without a seed it follows NumPy's global one, which `utils.set_random_seed` sets."""
        return np.random.default_rng(np.random.randint(1 << 31) if self.seed is None else self.seed)

    def _truncated(self, shape: tuple[int, ...]) -> Array:
        generator = self._generator()
        values = generator.standard_normal(math.prod(shape), np.float32)
        while (far := np.flatnonzero(abs(values) > 2)).size:
            values[far] = generator.standard_normal(far.size)
        return values.reshape(shape)


class RandomUniform(_Random):
    minval: float = -0.05
    maxval: float = 0.05

    def _values(self, shape: tuple[int, ...]) -> Any:
        return self._generator().uniform(self.minval, self.maxval, shape)


class RandomNormal(_Random):
    mean: float = 0.0
    stddev: float = 0.05

    def _values(self, shape: tuple[int, ...]) -> Any:
        return self._generator().normal(self.mean, self.stddev, shape)


class TruncatedNormal(RandomNormal):
    def _values(self, shape: tuple[int, ...]) -> Any:
        return self.mean + self.stddev * self._truncated(shape)


class Orthogonal(_Random):
    gain: float = 1.0

    def _values(self, shape: tuple[int, ...]) -> Any:
        rows, columns = math.prod(shape[:-1]), shape[-1]
        q, r = np.linalg.qr(self._generator().standard_normal((max(rows, columns), min(rows, columns))))
        q *= np.sign(np.diag(r))
        return self.gain * (q.T if rows < columns else q).reshape(shape)


class _Scaled(_Random):
    _only = {"input_axes": None, "output_axes": None}
    _rule: tuple[float, str, str]

    def _values(self, shape: tuple[int, ...]) -> Any:
        scale, mode, distribution = self._rule
        fan_in, fan_out = (math.prod(shape[:-2]) * n for n in (shape[-2:] if len(shape) > 1 else (*shape, 1)[:1] * 2))
        variance = scale / max(1.0, {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}[mode])
        if distribution == "uniform":
            return (self._generator().random(shape, np.float32) * 2 - 1) * math.sqrt(3 * variance)
        if distribution == "untruncated_normal":
            return self._generator().standard_normal(shape, np.float32) * math.sqrt(variance)
        return self._truncated(shape) * (math.sqrt(variance) / _TRUNCATED_DEVIATION)


class VarianceScaling(_Scaled):
    scale: float = 1.0
    mode: str = "fan_in"
    distribution: str = "truncated_normal"

    def _prepare(self) -> None:
        self._rule = self.scale, self.mode, self.distribution


class GlorotUniform(_Scaled):
    _rule = 1.0, "fan_avg", "uniform"


class GlorotNormal(_Scaled):
    _rule = 1.0, "fan_avg", "truncated_normal"


class HeUniform(_Scaled):
    _rule = 2.0, "fan_in", "uniform"


class HeNormal(_Scaled):
    _rule = 2.0, "fan_in", "truncated_normal"


class LecunUniform(_Scaled):
    _rule = 1.0, "fan_in", "uniform"


class LecunNormal(_Scaled):
    _rule = 1.0, "fan_in", "truncated_normal"


Initializer._builtin |= {"uniform": RandomUniform, "normal": RandomNormal, "zero": Zeros, "one": Ones}
Initializer._builtin |= {"OrthogonalInitializer": Orthogonal, "IdentityInitializer": Identity}


def get(identifier: Any) -> Any:
    """An initializer from its name or its config."""
    return object_or_absent(Initializer, identifier)
