"""Descriptions of tensors: a model's inputs and outputs, and a traced function's signature."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self, SupportsIndex, overload

import numpy as np

from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError
from graphkiln.ir.types import BF16, QUANTIZED, STRING, DType, TensorType, dtype_of


class UsageError(InvalidArgumentError, TypeError, ValueError):
    """A mistake in the use of a spec or a traced function, for which TensorFlow raises one of Python's two classes."""


class FileMissing(NotFoundError, OSError, ValueError):
    """For a model's file, where scripts catch one of Python's two classes."""


class Shape(tuple[int | None, ...]):
    """A tuple that also answers what people ask of a `tf.TensorShape`."""

    __slots__ = ()

    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, list | tuple) and tuple(self) == tuple(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    @overload
    def __getitem__(self, index: SupportsIndex) -> int | None: ...
    @overload
    def __getitem__(self, index: slice) -> Shape: ...
    def __getitem__(self, index: SupportsIndex | slice) -> Shape | int | None:
        return Shape(super().__getitem__(index)) if isinstance(index, slice) else super().__getitem__(index)

    def __add__(self, other: Iterable[Any]) -> Shape:
        return Shape((*self, *other))

    def __radd__(self, other: Iterable[Any]) -> Shape:
        return Shape((*other, *self))

    concatenate = __add__

    @property
    def rank(self) -> int:
        return len(self)

    ndims = rank

    def num_elements(self) -> int | None:
        return None if None in self else math.prod(extent or 0 for extent in self)

    def is_compatible_with(self, other: Iterable[int | None] | None) -> bool:
        return shapes_fit(self, as_shape(other))

    def as_list(self) -> list[int | None]:
        return list(self)

    def is_fully_defined(self) -> bool:
        return None not in self


def element_type(dtype: Any) -> DType:
    """The element type that a NumPy dtype, a name, a Python type or a `tf.DType` stands for."""
    if isinstance(dtype, DType):
        return dtype
    named = getattr(dtype, "as_numpy_dtype", dtype)
    if isinstance(named, str) and named in ("string", "bfloat16"):
        return STRING if named == "string" else BF16
    if quantized := QUANTIZED.get(f"!tf_type.{named}" if isinstance(named, str) else ""):
        return quantized
    try:
        found = np.dtype(named if named is not None else "none")
        if found.names:  # as TensorFlow's quantised types are to NumPy
            return QUANTIZED[f"!tf_type.{','.join(found.names)}"]
        return STRING if found.kind in "OSUT" else dtype_of(found.newbyteorder("=") if found.kind != "V" else found)
    except (TypeError, KeyError):
        raise UsageError(f"{dtype!r} is not a type that a tensor can have") from None


def as_shape(extents: Iterable[int | None] | int | None) -> Shape | None:
    if extents is None or getattr(extents, "rank", 0) is None:
        return None
    try:
        items = extents if isinstance(extents, Iterable) else [extents]
        shape = Shape(None if extent is None else operator.index(extent) for extent in items)
    except TypeError:
        raise UsageError(f"a shape is a list of sizes and Nones, got {extents!r}") from None
    if any(extent is not None and extent < 0 for extent in shape):
        raise UsageError(f"a size cannot be negative, got {list(shape)}; None stands for any size")
    return shape


def shapes_fit(a: Sequence[int | None] | None, b: Sequence[int | None] | None) -> bool:
    """Whether a tensor could have both shapes."""
    return (
        a is None or b is None or (len(a) == len(b) and all(None in pair or pair[0] == pair[1] for pair in zip(a, b)))
    )


def common_shape(a: Sequence[int | None] | None, b: Sequence[int | None] | None) -> Shape | None:
    return None if a is None or b is None or len(a) != len(b) else Shape(m if m == n else None for m, n in zip(a, b))


class TypeSpec:
    """The base of all specs. They are immutable, and are compared and hashed by value."""

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        """Whether some value fits both."""
        raise NotImplementedError

    def _join(self, other: Any) -> Self | None:
        """The most specific spec that covers both, if there is one."""
        raise NotImplementedError

    def most_specific_common_supertype(self, others: Iterable[TypeSpec]) -> Self | None:
        """The most specific spec that covers this and all `others`; None if their kinds or dtypes differ."""
        joined: Self | None = self
        for other in others:
            joined = joined._join(other) if joined is not None and type(other) is type(self) else None
        return joined

    def most_specific_compatible_type(self, other: TypeSpec) -> Self:
        """As `most_specific_common_supertype`, but it is an error if there is none."""
        if (joined := self.most_specific_common_supertype([other])) is None:
            raise UsageError(f"No TypeSpec is compatible with both {self} and {other}")
        return joined

    def is_subtype_of(self, other: TypeSpec) -> bool:
        """Whether every value that fits this fits `other`."""
        joined = other.most_specific_common_supertype([self])
        return joined is not None and joined == other._join(other)


@dataclass(frozen=True, init=False)
class TensorSpec(TypeSpec):
    """`shape` has None for an extent that is not known, and is None if the rank is not. Strings have dtype object."""

    shape: Shape | None
    dtype: np.dtype[Any]
    name: str | None

    def __init__(self, shape: Iterable[int | None] | None, dtype: Any = np.float32, name: str | None = None) -> None:
        object.__setattr__(self, "shape", as_shape(shape))
        object.__setattr__(self, "dtype", element_type(dtype).numpy)
        object.__setattr__(self, "name", name)

    @classmethod
    def from_tensor(cls, tensor: Any, name: str | None = None) -> TensorSpec:
        """The spec of an array, a traced tensor or a variable."""
        if not (hasattr(tensor, "shape") and hasattr(tensor, "dtype")) or hasattr(tensor, "components"):
            raise UsageError(f"from_tensor takes an array, a tensor or a variable, got {type(tensor).__name__}")
        return cls(tensor.shape, tensor.dtype, name)

    @classmethod
    def from_spec(cls, spec: TensorSpec, name: str | None = None) -> TensorSpec:
        return cls(spec.shape, spec.dtype, name or spec.name)

    def is_compatible_with(self, spec_or_value: Any) -> bool:
        if isinstance(spec_or_value, TypeSpec) and not isinstance(spec_or_value, TensorSpec):
            return False
        try:
            other = TensorSpec.from_tensor(spec_or_value)
        except UsageError:
            return False
        return self.dtype == other.dtype and shapes_fit(self.shape, other.shape)

    def _join(self, other: TensorSpec) -> Self | None:
        name = self.name if self.name == other.name else None
        return (
            type(self)(common_shape(self.shape, other.shape), self.dtype, name) if self.dtype == other.dtype else None
        )

    def is_subtype_of(self, other: TypeSpec) -> bool:
        if not isinstance(other, TensorSpec) or self.dtype != other.dtype:
            return False
        return common_shape(self.shape, other.shape) == other.shape

    def __repr__(self) -> str:
        return f"TensorSpec(shape={self.shape}, dtype={self.dtype.name}, name={self.name!r})"


def spec_of(type_: TensorType, name: str | None = None) -> TensorSpec:
    return TensorSpec(shape_of(type_), type_.dtype.numpy, name)


def shape_of(type_: TensorType) -> Shape | None:
    def extent(dim: Dim) -> int | None:
        return dim if isinstance(dim, int) else None

    return None if type_.shape is None else Shape(map(extent, type_.shape))


def type_of(spec: TensorSpec) -> TensorType:
    shape = None if spec.shape is None else tuple(DYNAMIC if extent is None else extent for extent in spec.shape)
    return TensorType(shape, element_type(spec.dtype))
