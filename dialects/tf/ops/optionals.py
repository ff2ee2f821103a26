"""Optionals, as lists of length 0 or 1. The gradient of an If passes its intermediates in them.

Two branches may put tensors of different types in one optional, so the tensors are bundled on the host.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim.lists import LIST_NEW, LIST_SET, list_type
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.lowering import TfBuilder, lowers
from graphkiln.dialects.tf.ops import lists
from graphkiln.dialects.tf.ops.boxes import boxed
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import DType, ListType, TensorType


@lowers("OptionalNone")
def none(b: TfBuilder) -> Value:
    return b.emit(LIST_NEW, element=TensorType((), dtypes.VARIANT), length=0)


@lowers("OptionalFromValue")
def from_value(b: TfBuilder, components: list[Value]) -> Value:
    if not any(isinstance(x.type, ListType) for x in components):
        (held,) = b.host("bundle", components, [TensorType((), dtypes.VARIANT)], pure=True)
    elif len(components) == 1:
        held = boxed(b, components[0])
    else:
        raise UnimplementedError("an optional that holds a tensor list beside other values is not supported")
    return b.emit(LIST_SET, b.emit(LIST_NEW, element=held.type, length=1), held, index=0)


@lowers("OptionalHasValue")
def has_value(b: TfBuilder, optional: Value) -> Value:
    return b.ne(b.dims(list_type(optional).length), 0)


@lowers("OptionalGetValue")
def get_value(
    b: TfBuilder, optional: Value, *, output_types: Sequence[DType], output_shapes: Sequence[PartialShape]
) -> list[Value]:
    b.require_le(1, list_type(optional).length, "The given optional does not have a value.")
    held = lists.get_item(b, optional, b.dims(0), b.dims(-1), element_dtype=dtypes.VARIANT)
    if isinstance(held.type, ListType):
        return [held]
    types = [TensorType(shape.dims, dtype) for shape, dtype in zip(output_shapes, output_types)]
    return b.host("unbundle", [held], types, pure=True)
