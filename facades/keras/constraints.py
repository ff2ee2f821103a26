"""What training does to a weight after each update."""

from __future__ import annotations

from typing import Any

from graphkiln import ops
from graphkiln.keras._core.configured import Configured
from graphkiln.keras._core.lookup import object_or_absent

__all__ = ["Constraint", "MaxNorm", "MinMaxNorm", "NonNeg", "UnitNorm", "get"]

_EPSILON = 1e-7


class Constraint(Configured, module="keras.constraints"):
    def __call__(self, w: Any) -> Any:
        return w


class NonNeg(Constraint):
    def __call__(self, w: Any) -> Any:
        return w * ops.cast(w >= 0, w.dtype)


class UnitNorm(Constraint):
    axis: Any = 0

    def __call__(self, w: Any) -> Any:
        norms = ops.sqrt(ops.reduce_sum(ops.square(w), self.axis, keepdims=True))
        return w * (self._wanted(norms) / (_EPSILON + norms))

    def _wanted(self, norms: Any) -> Any:
        return 1.0


class MaxNorm(UnitNorm):
    max_value: float = 2.0

    def _wanted(self, norms: Any) -> Any:
        return ops.minimum(norms, self.max_value)


class MinMaxNorm(UnitNorm):
    min_value: float = 0.0
    max_value: float = 1.0
    rate: float = 1.0

    def _wanted(self, norms: Any) -> Any:
        return self.rate * ops.clip_by_value(norms, self.min_value, self.max_value) + (1 - self.rate) * norms


def get(identifier: Any) -> Any:
    """A constraint from its name or its config."""
    return object_or_absent(Constraint, identifier)
