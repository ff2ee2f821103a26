"""Penalties that training adds to the loss."""

from __future__ import annotations

from typing import Any

from graphkiln import ops
from graphkiln.keras._core.configured import Configured
from graphkiln.keras._core.lookup import object_or_absent

__all__ = ["L1", "L1L2", "L2", "OrthogonalRegularizer", "Regularizer", "get", "l1", "l1_l2", "l2"]


class Regularizer(Configured, module="keras.regularizers"):
    def __call__(self, x: Any) -> Any:
        raise NotImplementedError


class L1(Regularizer):
    l1: float = 0.01
    _renamed = {"l": "l1"}

    def __call__(self, x: Any) -> Any:
        return self.l1 * ops.reduce_sum(ops.abs(x))


class L2(Regularizer):
    l2: float = 0.01
    _renamed = {"l": "l2"}

    def __call__(self, x: Any) -> Any:
        return self.l2 * ops.reduce_sum(ops.square(x))


class L1L2(Regularizer):
    l1: float = 0.0
    l2: float = 0.0

    def __call__(self, x: Any) -> Any:
        return L1(self.l1 or 0.0)(x) + L2(self.l2 or 0.0)(x)


class OrthogonalRegularizer(Regularizer):
    factor: float = 0.01
    mode: str = "rows"

    def __call__(self, x: Any) -> Any:
        vectors = ops.nn.l2_normalize(x if self.mode == "rows" else ops.transpose(x), axis=1)
        count = vectors.shape[0]
        products = ops.matmul(vectors, vectors, transpose_b=True) * (1 - ops.eye(count, dtype=vectors.dtype))
        return self.factor * ops.reduce_sum(ops.abs(products)) / (count * (count - 1))


l1, l2 = L1, L2


def l1_l2(l1: float = 0.01, l2: float = 0.01) -> L1L2:
    return L1L2(l1, l2)


def get(identifier: Any) -> Any:
    """A regularizer from its name or its config."""
    return l1_l2() if identifier == "l1_l2" else object_or_absent(Regularizer, identifier)
