"""`tf.float32` and its like."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from graphkiln._spec import TensorSpec, UsageError, element_type
from graphkiln.dialects.tf import dtypes

NAMES = ["bool", "string", "half", "double", "bfloat16", "float16", "float32", "float64", "complex64", "complex128"]
NAMES += [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]


class DType:
    """It equals the NumPy dtype that tensors here have, and NumPy takes it for that."""

    def __init__(self, type_value: Any) -> None:
        is_number = isinstance(type_value, int) and type_value > 0
        element = dtypes.from_number(type_value) if is_number else element_type(type_value)
        self._element = element
        self.name, self.as_datatype_enum = dtypes.python_name(element), dtypes.to_number(element)
        self.is_floating, self.is_integer, self.is_bool = element.is_float, element.is_integer, element.kind == "b"

    @functools.cached_property
    def dtype(self) -> np.dtype[Any]:
        """Made on demand, since bfloat16 is slow to import."""
        return self._element.numpy

    @property
    def as_numpy_dtype(self) -> type:
        return self.dtype.type

    @property
    def size(self) -> int:
        return self.dtype.itemsize

    @property
    def base_dtype(self) -> DType:
        return self

    @property
    def min(self) -> Any:
        return self._limits().min

    @property
    def max(self) -> Any:
        return self._limits().max

    def _limits(self) -> Any:
        import ml_dtypes

        limits: Any = ml_dtypes.iinfo if self.is_integer else ml_dtypes.finfo
        return limits(self.dtype)

    def __eq__(self, other: object) -> bool:
        try:
            return self.name == DType(other).name
        except UsageError:
            return False

    is_compatible_with = __eq__

    def __hash__(self) -> int:
        return hash(self.dtype)

    def __str__(self) -> str:
        return f"<dtype: '{self.name}'>"

    def __repr__(self) -> str:
        return f"tf.{self.name}"


def shown_spec(shape: Any, dtype: Any, name: str | None = None) -> TensorSpec:
    """A spec whose dtype answers `as_numpy_dtype`, as scripts ask of a signature's."""
    spec = TensorSpec(shape, (own := DType(dtype)).dtype, name)
    object.__setattr__(spec, "dtype", own)
    return spec
