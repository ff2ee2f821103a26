"""The description of a model's input or output."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.ir.dims import Dim
from graphkiln.ir.types import TensorType


@dataclass(frozen=True, init=False)
class TensorSpec:
    """`shape` has None for an extent that is not known, and is None if the rank is not. Strings have dtype object."""

    shape: tuple[int | None, ...] | None
    dtype: np.dtype[Any]
    name: str | None

    def __init__(
        self, shape: Iterable[int | None] | None, dtype: DTypeLike = np.float32, name: str | None = None
    ) -> None:
        object.__setattr__(self, "shape", None if shape is None else tuple(shape))
        object.__setattr__(self, "dtype", np.dtype(dtype))
        object.__setattr__(self, "name", name)

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype.name}, name={self.name!r})"


def spec_of(type_: TensorType, name: str) -> TensorSpec:
    def extent(dim: Dim) -> int | None:
        return dim if isinstance(dim, int) else None

    return TensorSpec(None if type_.shape is None else map(extent, type_.shape), type_.dtype.numpy, name)
