"""Tensor types as an attribute of a host call, where a bare `?` would be taken for an extent to compute."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeAlias

from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.types import DType, TensorType

Declared: TypeAlias = tuple[tuple[PartialShape, DType], ...]


def declare(types: Iterable[TensorType]) -> Declared:
    return tuple((PartialShape(type_.shape), type_.dtype) for type_ in types)


def types_of(declared: Declared) -> tuple[TensorType, ...]:
    return tuple(TensorType(shape.dims, dtype) for shape, dtype in declared)
