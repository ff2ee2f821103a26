"""Optionals, as lists of at most one box. The gradient of an If passes its intermediates in them."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim.lists import LIST_GET, LIST_NEW, LIST_SET, Box, list_type
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.containers.boxes import bundled, common_contents
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.types import DType, ListType, TensorType, Type, fits

_NO_VALUE = "The given optional does not have a value"


@lowers("OptionalNone")
def none(b: TfBuilder) -> Value:
    return b.emit(LIST_NEW, element=TensorType((), dtypes.VARIANT), length=0)


@lowers("OptionalFromValue")
def from_value(b: TfBuilder, components: list[Value]) -> Value:
    held = bundled(b, components, b.branch)
    return b.emit(LIST_SET, b.emit(LIST_NEW, element=held.type, length=1), held, index=0)


@lowers("OptionalHasValue")
def has_value(b: TfBuilder, optional: Value) -> Value:
    return b.ne(b.dims(list_type(optional).length), 0)


@lowers("OptionalGetValue")
def get_value(
    b: TfBuilder, optional: Value, *, output_types: Sequence[DType], output_shapes: Sequence[PartialShape]
) -> list[Value]:
    b.require_le(1, list_type(optional).length, f"{_NO_VALUE}.")
    box = list_type(optional).element.dtype
    asked = [TensorType(shape.dims, dtype) for shape, dtype in zip(output_shapes, output_types)]
    options = [o for o in box.options if _could_be(o.types, asked)] if isinstance(box, Box) else []
    require(bool(options), f"{_NO_VALUE} of the types and shapes that are asked for.")
    # The branches of an If may put unrelated lists in one optional, each for the same branch of its gradient.
    if any(isinstance(type_, ListType) for option in options for type_ in option.types):
        options = [option for option in options if option.branch == b.branch] or options
    types = map(_refined, common_contents([option.types for option in options]), asked)
    return b.host("unbundle", [b.emit(LIST_GET, optional, index=0, shape=(), dtype=box)], list(types))


def _could_be(held: Sequence[Type], asked: Sequence[TensorType]) -> bool:
    def matches(found: Type, wanted: TensorType) -> bool:
        shape = found.shape if isinstance(found, TensorType) else None
        return dtypes.element_of(found) == wanted.dtype and (shape is None or fits(shape, wanted.shape))

    return len(held) == len(asked) and all(map(matches, held, asked))


def _refined(held: Type, asked: TensorType) -> Type:
    if not isinstance(held, TensorType) or asked.shape is None:
        return held
    extents = zip(asked.shape if held.shape is None else held.shape, asked.shape)
    return TensorType(tuple(found if wanted is DYNAMIC else wanted for found, wanted in extents), held.dtype)
