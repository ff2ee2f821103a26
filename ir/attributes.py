"""Attributes: the compile-time data on an operation.

Most are plain Python values: `bool`, `int` (i64), `float` (f64), NumPy scalars (other widths), `str` (bytes that
are not UTF-8 are kept as surrogate escapes), tuples, dicts, NumPy arrays, dims, element types and types.
The classes here cover the rest. Attribute values are never changed in place.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np

from graphkiln.ir.dims import Dim, Expr, Shape
from graphkiln.ir.types import DType, Type

Array: TypeAlias = np.ndarray[tuple[Any, ...], np.dtype[Any]]
Attributes: TypeAlias = dict[str, Any]

_OWN_KEYS = frozenset({int, str, bool, DType})
_LARGEST_COMPARED_BY_CONTENT = 1024

EXTERNAL = "gk.external"
"""Among the attributes of a `FunctionRef`, marks a function that the model names but does not contain."""


@dataclass(frozen=True, slots=True)
class FunctionRef:
    """A function of the module, by name, with the attributes that instantiate it."""

    name: str
    attrs: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def is_defined(self) -> bool:
        """Whether the module must have the function. An empty name stands for "none"."""
        return bool(self.name) and EXTERNAL not in self.attrs


@dataclass(frozen=True, slots=True)
class PartialShape:
    """A shape with `DYNAMIC` for unknown extents, or None for an unknown rank."""

    dims: Shape | None


@dataclass(frozen=True, slots=True)
class OpaqueTensor:
    """A constant whose element type NumPy cannot hold, kept as its serialised bytes."""

    shape: tuple[int, ...]
    dtype: DType
    content: bytes


def bytes_to_text(raw: bytes) -> str:
    return raw.decode("utf-8", "surrogateescape")


def text_to_bytes(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")


def attribute_key(value: Any) -> Hashable:
    """A key that is equal only for interchangeable attributes. Large arrays are compared by identity."""
    if type(value) in _OWN_KEYS or isinstance(value, Expr):
        plain: Hashable = value
        return plain
    if isinstance(value, tuple):
        return tuple(map(attribute_key, value))
    if isinstance(value, dict):
        return tuple([(name, attribute_key(value[name])) for name in sorted(value)])
    if isinstance(value, np.ndarray):
        if value.size > _LARGEST_COMPARED_BY_CONTENT:
            return ("array", id(value))
        return (value.dtype, value.shape, tuple(value.flat) if value.dtype == object else value.tobytes())
    if isinstance(value, float | np.generic):
        return (type(value).__name__, repr(value))  # 0.0 and -0.0 differ
    if isinstance(value, FunctionRef):
        return (value.name, attribute_key(dict(value.attrs)))
    key: Hashable = value
    return key


def exprs_in(value: Any) -> Iterator[Expr]:
    """Every symbolic dim inside an attribute or a type."""
    if isinstance(value, Expr):
        yield value
    elif isinstance(value, Type):
        yield from (dim for dim in value.dims() if isinstance(dim, Expr))
    elif isinstance(value, tuple | dict):
        for item in value.values() if isinstance(value, dict) else value:
            yield from exprs_in(item)


def map_exprs(value: Any, change: Callable[[Dim], Dim]) -> Any:
    """A copy of an attribute or a type with `change` applied to its symbolic dims."""
    if isinstance(value, Expr):
        return change(value)
    if isinstance(value, Type):
        return value.map_dims(change)
    if isinstance(value, tuple):
        return tuple(map_exprs(item, change) for item in value)
    if isinstance(value, dict):
        return {name: map_exprs(item, change) for name, item in value.items()}
    return value
