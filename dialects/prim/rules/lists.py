"""The rules of lists. A list's gradient is a list whose unset elements are zero. In a map, each element has rows."""

from __future__ import annotations

from graphkiln.dialects.prim import lists
from graphkiln.dialects.prim.lists import list_type
from graphkiln.dialects.prim.rules.registry import (
    CannotVectorize,
    MapValue,
    RuleBuilder,
    derivative,
    places_rows,
    vectorizes,
)
from graphkiln.dialects.prim.rules.rows import (
    Operands,
    Rows,
    of_rows,
    require_apart,
    require_fixed,
    row_axis,
    side_by_side,
)
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import DYNAMIC, Dim, Shape, Symbol
from graphkiln.ir.types import DType, ListType, TensorType


def unset_like(b: RuleBuilder, type_: ListType) -> Value:
    # Each has storage of its own, so it is not looked up among those made before.
    attrs = {"element": type_.element, "length": type_.length}
    return b.create(lists.LIST_NEW, (), [ListType(type_.element, type_.length, vacant=True)], attrs).result


def with_length(b: RuleBuilder, items: Value, length: Dim) -> Value:
    return items if list_type(items).length == length else b.emit(lists.LIST_RESIZE, items, length=length)


def add_element(b: RuleBuilder, items: Value, index: Dim, x: Value) -> Value:
    """The gradient of `list_get`, added to what its list has had so far. It changes one element, in place."""
    if not list_type(items).vacant:
        x = b.add(b.emit(lists.LIST_GET, items, index=index, shape=x.shape, dtype=x.dtype), x)
    return b.emit(lists.LIST_SET, items, x, index=index)


@derivative(lists.LIST_GET)
def _get(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    return add_element(b, unset_like(b, list_type(op.operands[0])), op.attrs["index"], dy)


@derivative(lists.LIST_SET)
def _set(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    x = op.operands[1]
    if position:
        return b.emit(lists.LIST_GET, dy, index=op.attrs["index"], shape=x.shape, dtype=x.dtype)
    return b.emit(lists.LIST_SET, dy, b.full(x.shape, 0, x.dtype), index=op.attrs["index"])


@derivative(lists.LIST_RESIZE)
def _resize(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    return with_length(b, dy, list_type(op.operands[0]).length)


@derivative(lists.LIST_SPLIT)
def _split(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    x = op.operands[0]
    return b.emit(lists.LIST_STACK, dy, shape=x.shape[1:], dtype=x.dtype)


@derivative(lists.LIST_STACK)
def _stack(b: RuleBuilder, op: Operation, dy: Value, position: int) -> Value:
    return b.emit(lists.LIST_SPLIT, dy)


def spread_list(b: RuleBuilder, items: MapValue, rows: Dim) -> Value:
    """The list with a leading axis on each element."""
    type_ = list_type(items.value)
    shape, dtype = type_.element.shape, type_.element.dtype
    if items.mapped:
        return items.value
    if type_.vacant:
        return unset_like(b, ListType(TensorType(None if shape is None else (rows, *shape), dtype), type_.length))
    if shape is None or DYNAMIC in shape:
        raise CannotVectorize
    stacked = b.emit(lists.LIST_STACK, items.value, shape=shape, dtype=dtype)
    return b.emit(lists.LIST_SPLIT, b.move_axis(MapValue(stacked, False).spread(b, rows), 0, 1))


@vectorizes(lists.LIST_RESIZE)
def _vectorized_resize(b: RuleBuilder, rows: Dim, items: MapValue, *, length: Dim) -> Value:
    return with_length(b, items.value, length)


@vectorizes(lists.LIST_SET)
def _vectorized_set(b: RuleBuilder, rows: Dim, items: MapValue, x: MapValue, *, index: Dim) -> Value:
    return b.emit(lists.LIST_SET, spread_list(b, items, rows), x.spread(b, rows), index=index)


@vectorizes(lists.LIST_GET)
def _vectorized_get(b: RuleBuilder, rows: Dim, items: MapValue, *, index: Dim, shape: Shape, dtype: DType) -> Value:
    return b.emit(lists.LIST_GET, items.value, index=index, shape=(rows, *shape), dtype=dtype)


@vectorizes(lists.LIST_SPLIT)
def _vectorized_split(b: RuleBuilder, rows: Dim, x: MapValue) -> Value:
    return b.emit(lists.LIST_SPLIT, b.move_axis(x.value, 0, 1))


@vectorizes(lists.LIST_STACK)
def _vectorized_stack(b: RuleBuilder, rows: Dim, items: MapValue, *, shape: Shape, dtype: DType) -> Value:
    return b.move_axis(b.emit(lists.LIST_STACK, items.value, shape=(rows, *shape), dtype=dtype), 0, 1)


@places_rows(lists.LIST_SPLIT)
def _rows_of_list_split(op: Operation, operands: Operands, count: Symbol) -> Rows:
    x = of_rows(operands[0])
    require_apart(x.axis > 0, "makes a list of the rows")
    return Rows(x.axis - 1, x.run)


@places_rows(lists.LIST_SET, lists.LIST_RESIZE, lists.LIST_GET, lists.LIST_STACK)
def _rows_of_list_access(op: Operation, operands: Operands, count: Symbol) -> Rows:
    require_fixed([op.attrs.get("index", 0), op.attrs.get("length", 0)], count)
    element = side_by_side(op, operands, count)
    return Rows(element.axis + (op.kind is lists.LIST_STACK), element.run)


def vacant_list_as_rows(op: Operation, count: Symbol) -> Rows | None:
    """How the empty list that `op` takes first is arranged, given what `op` stores in it or reads from it."""
    shape = op.operands[1].shape if op.kind is lists.LIST_SET else op.attrs.get("shape", ())
    return Rows(row_axis(shape, count), None) if any(count in dims.symbols_of(n) for n in shape) else None
