"""Lists of tensors whose rank only run time tells, such as parsed tensors and decoded images. The host holds them.

Each element is a scalar that wraps the tensor, and whose element type's name says what it holds.
"""

from __future__ import annotations

from graphkiln.dialects.prim import lists
from graphkiln.dialects.prim.lists import list_type
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.dialects.tf.ops.host_calls import pure_call
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim, Shape
from graphkiln.ir.types import STRING, DType, TensorType, dtype_named

_OPEN, _CLOSE = '!gk.loose<"', '">'


def is_loose(items: Value) -> bool:
    return list_type(items).element.dtype.name.startswith(_OPEN)


def held_dtype(items: Value) -> DType:
    """The element type that TensorFlow would say the list has."""
    dtype = list_type(items).element.dtype
    return dtype_named(dtype.name.removeprefix(_OPEN).removesuffix(_CLOSE)) if is_loose(items) else dtype


def must_be_loose(items: Value, x: Value) -> bool:
    """Whether `x` can go in the list only wrapped: neither of them tells its rank."""
    type_ = list_type(items)
    is_unranked = isinstance(x.type, TensorType) and x.type.shape is None and (x.dtype.is_numeric or x.dtype == STRING)
    return is_loose(items) or (is_unranked and type_.vacant and type_.element.shape is None)


def mixes_ranks(items: Value) -> bool:
    """Whether elements of different ranks were put in."""
    return list_type(items).element.shape is None and not list_type(items).vacant


def picked(b: TfBuilder, items: Value, indices: Value) -> Value:
    """The elements at these indices of a list that mixes ranks. They must have one shape."""
    dtype = list_type(items).element.dtype
    return pure_call(b, "variants.pick", [items, indices], [TensorType(None, dtype)], dtype=dtype)[0]


def set_item(b: TfBuilder, items: Value, x: Value, index: Dim) -> Value:
    element = TensorType((), DType(_OPEN + x.dtype.name + _CLOSE))
    if not is_loose(items):
        items = b.emit(lists.LIST_NEW, element=element, length=list_type(items).length)
    return b.emit(lists.LIST_SET, items, b.host("bundle", [x], [element])[0], index=index)


def unwrapped(b: TfBuilder, items: Value, wrappers: Value, asked: Shape | None) -> Value:
    """One element of `items` or a vector of them, as a tensor. `asked` is their shape, with -1 for any extent."""
    dtype = held_dtype(items)
    shape = None if asked is None else wrappers.shape + (DYNAMIC,) * len(asked)
    operands = [wrappers, b.dims(-1 if asked is None else asked)]
    return pure_call(b, "variants.stack_wrapped", operands, [TensorType(shape, dtype)], dtype=dtype)[0]
