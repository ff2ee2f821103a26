"""Primitives on lists of tensors. Lists are values; buffer planning finds where one can change in place.

An element may be unset, and then reads as zeros. Indices must be in range: lowerings check them first.
The evaluators hold a list as a tuple of arrays, with None for an unset element.
"""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeAlias

import numpy as np

from graphkiln.dialects.prim.primitive import Primitive, require, require_same
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim, Shape
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.ir.types import I64, STRING, DType, ListType, TensorType, Type

Items: TypeAlias = tuple[Array | None, ...]

SHAPE_MISMATCH = "the shapes of a tensor list's elements differ from the one expected"


class Contents(NamedTuple):
    """What a box may hold, and the number of the branch that put it there."""

    branch: int | None
    types: tuple[Type, ...]


@dataclass(frozen=True, repr=False)
class Box(DType):
    """The element type of a host scalar that holds other values, which are those of one of the `options`.

    Only lowering reads the options, so the text leaves them out, and boxes of any options may flow into one place.
    """

    name: str = "!gk.box"
    options: frozenset[Contents] = frozenset()

    @functools.cached_property
    def depth(self) -> int:
        held = (t.element.dtype for option in self.options for t in option.types if isinstance(t, ListType))
        return 1 + max((dtype.depth for dtype in held if isinstance(dtype, Box)), default=0)


def list_type(value: Value) -> ListType:
    if isinstance(value.type, TensorType) and not value.dtype.is_numeric:
        raise UnimplementedError("a tensor list that is fed, or held in another variant, is not supported")
    if not isinstance(value.type, ListType):
        raise InvalidArgumentError("expected a tensor list")
    return value.type


def common_element(a: TensorType, b: TensorType) -> TensorType:
    """The most specific element type that both fit."""
    require_same("the element types", (a.dtype.name, b.dtype.name))
    dtype = a.dtype
    if isinstance(a.dtype, Box) and isinstance(b.dtype, Box):
        dtype = Box(options=a.dtype.options | b.dtype.options)
    if a.shape is None or b.shape is None or len(a.shape) != len(b.shape):
        return TensorType(None, dtype)
    return TensorType(tuple(m if m == n else DYNAMIC for m, n in zip(a.shape, b.shape)), dtype)


def common_type(a: Type, b: Type) -> Type:
    """The most specific type that both fit, with `DYNAMIC` where they differ."""
    if isinstance(a, TensorType) and isinstance(b, TensorType):
        return common_element(a, b)
    if isinstance(a, ListType) and isinstance(b, ListType):
        length = a.length if a.length == b.length else DYNAMIC
        if a.vacant != b.vacant:
            return ListType((b if a.vacant else a).element, length)
        if a.element.dtype.name != b.element.dtype.name:
            raise UnimplementedError("lists or optionals that hold different types flow into one place")
        return ListType(common_element(a.element, b.element), length, a.vacant)
    if a != b:
        raise UnimplementedError("a tensor list and a value of another kind flow into one place")
    return a


LIST_NEW = Primitive(
    "list_new",
    lambda *, element, length: ListType(element, length, vacant=True),
    lambda *, length, **_: (None,) * length,
)

LIST_RESIZE = Primitive(
    "list_resize",
    lambda items, *, length: replace(list_type(items), length=length),
    lambda items, *, length: items[:length] + (None,) * (length - len(items)),
)
"""Drops elements from the end, or adds unset ones."""


def _set_type(items: Value, x: Value, *, index: Dim) -> ListType:
    before = list_type(items)
    if before.element.dtype.is_numeric or x.dtype.is_numeric:  # a vacant list on the host takes any host type
        require_same("the element types", (before.element.dtype, x.dtype))
    stored = TensorType(x.shape, x.dtype)
    return ListType(stored if before.vacant else common_element(before.element, stored), before.length)


LIST_SET = Primitive("list_set", _set_type, lambda items, x, *, index: (*items[:index], x, *items[index + 1 :]))


def _split_type(x: Value) -> ListType:
    require(x.rank > 0, "only a tensor with at least one axis can become a list")
    return ListType(TensorType(x.shape[1:], x.dtype), x.shape[0])


LIST_SPLIT = Primitive("list_split", _split_type, lambda x: tuple(x[row, ...] for row in range(len(x))))
"""The list of a tensor's rows."""


def _get_type(items: Value, *, index: Dim, shape: Shape, dtype: DType) -> TensorType:
    require_same("the element types", (list_type(items).element.dtype.name, dtype.name))
    return TensorType(shape, dtype)


def _get(items: Items, *, index: int, shape: tuple[int, ...], dtype: DType) -> Array:
    item = items[index]
    require(item is None or item.shape == shape, SHAPE_MISMATCH)
    return np.full(shape, b"" if dtype == STRING else 0, dtype.numpy) if item is None else item


LIST_GET = Primitive("list_get", _get_type, _get)
"""One element, which must have the given shape."""


def _stack_type(items: Value, *, shape: Shape, dtype: DType) -> TensorType:
    return TensorType((list_type(items).length, *_get_type(items, index=0, shape=shape, dtype=dtype).dims()), dtype)


def _stack(items: Items, *, shape: tuple[int, ...], dtype: DType) -> Array:
    result = np.empty((len(items), *shape), dtype.numpy)
    for index in range(len(items)):
        result[index, ...] = _get(items, index=index, shape=shape, dtype=dtype)
    return result


LIST_STACK = Primitive("list_stack", _stack_type, _stack)
"""All elements as the rows of one tensor. Each must have the given shape."""


def _shape_type(items: Value, *, index: Dim, rank: int, exact: bool = False) -> TensorType:
    list_type(items)
    return TensorType((rank,), I64)


def _shape(items: Items, *, index: int, rank: int, exact: bool = False) -> Array:
    candidates = items[index : index + 1], () if exact else items
    item = next((item for some in candidates for item in some if item is not None), None)
    return np.array(item.shape if item is not None and item.ndim == rank else (-1,) * rank, np.int64)


LIST_SHAPE = Primitive("list_shape", _shape_type, _shape)
"""The shape of the element at `index`, or of the first one set if there is none there; else all -1.

The index may be the list's length. An element of another rank also gives -1. With `exact=True`, no other element
stands in for one that is unset.
"""
