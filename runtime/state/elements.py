"""The tuples of tensors that datasets and queues pass around, and the scalars that hold those objects themselves."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.limits import check_allocation
from graphkiln.ir.types import Type, format_shape

Element: TypeAlias = Sequence[Array]
T = TypeVar("T")


def scalar_of(item: object) -> Array:
    scalar = np.empty((), object)
    scalar[()] = item
    return scalar


def held_by(scalar: Array, kind: type[T], what: str) -> T:
    item = scalar.item() if scalar.size == 1 else None
    if not isinstance(item, kind):
        raise InvalidArgumentError(f"expected {what}, got a tensor of shape {format_shape(scalar.shape)} without one")
    return item


def handle_of(item: object, type_: Type) -> Array:
    """A first-version handle is two strings."""
    return np.full((2,) if type_.dims() else (), scalar_of(item))


def named_by(handle: Array, kind: type[T], what: str) -> T:
    return held_by(handle[:1] if handle.shape == (2,) else handle, kind, what)


def only_value(array: Array, name: str) -> Any:
    if array.ndim:
        raise InvalidArgumentError(f"{name} must be a scalar, got shape {format_shape(array.shape)}")
    return array.item()


def rows_of(tensors: Element, what: str) -> int:
    if not all(tensor.ndim and len(tensor) == len(tensors[0]) for tensor in tensors):
        shapes = ", ".join(format_shape(tensor.shape) for tensor in tensors)
        raise InvalidArgumentError(f"{what}: all components must have the same size in dimension 0, got {shapes}")
    return len(tensors[0])


def stacked(column: Sequence[Array], component: int) -> Array:
    first = column[0]
    for position, item in enumerate(column):
        if item.shape != first.shape:
            raise InvalidArgumentError(
                f"Cannot batch tensors with different shapes in component {component}. First element had shape "
                f"{format_shape(first.shape)} and element {position} had shape {format_shape(item.shape)}."
            )
    if first.dtype != object:
        return np.array(column, first.dtype)
    return np.concatenate(column, axis=None).reshape(len(column), *first.shape)


def padded(column: Sequence[Array], sizes: Sequence[int], filler: Array) -> Array:
    """The tensors stacked, each filled up to `sizes`. A negative size is that of the longest."""
    for item in column:
        if item.ndim != len(sizes):
            raise InvalidArgumentError(
                "All elements in a batch must have the same rank as the padded shape: "
                f"expected rank {len(sizes)} but got an element of shape {format_shape(item.shape)}"
            )
    longest = [max(extents) for extents in zip(*(item.shape for item in column))] or [0] * len(sizes)
    shape = len(column), *(most if size < 0 else size for size, most in zip(sizes, longest))
    check_allocation(math.prod(shape) * filler.itemsize, "a padded batch")
    batch = np.empty(shape, filler.dtype)
    batch[...] = filler
    for position, item in enumerate(column):
        batch[position, ...][tuple(map(slice, item.shape))] = item if item.ndim else item[()]
    return batch
