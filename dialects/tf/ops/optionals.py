"""Optionals of one tensor, as lists of length 0 or 1. The gradient of an If passes its intermediates in them."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim.lists import LIST_NEW, LIST_SET, list_type
from graphkiln.dialects.tf.lowering import TfBuilder, lowers
from graphkiln.dialects.tf.ops import lists
from graphkiln.ir.core import Value
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import BOOL, DType, TensorType


@lowers("OptionalNone")
def none(b: TfBuilder) -> Value:
    """A vacant list takes its element type from whatever it meets, so this one's does not matter."""
    return b.emit(LIST_NEW, element=TensorType(None, BOOL), length=0)


@lowers("OptionalFromValue")
def from_value(b: TfBuilder, components: list[Value]) -> Value:
    (x, *others) = components
    if others or not isinstance(x.type, TensorType) or not x.dtype.is_numeric:
        raise UnimplementedError("an optional must hold a single tensor of numbers")
    return b.emit(LIST_SET, b.emit(LIST_NEW, element=TensorType(x.shape, x.dtype), length=1), x, index=0)


@lowers("OptionalHasValue")
def has_value(b: TfBuilder, optional: Value) -> Value:
    return b.ne(b.dims(list_type(optional).length), 0)


@lowers("OptionalGetValue")
def get_value(b: TfBuilder, optional: Value, *, output_types: Sequence[DType]) -> Value:
    if len(output_types) != 1:
        raise UnimplementedError("an optional must hold a single tensor of numbers")
    b.require_le(1, list_type(optional).length, "The given optional does not have a value.")
    return lists.get_item(b, optional, b.dims(0), b.dims(-1), element_dtype=output_types[0])
