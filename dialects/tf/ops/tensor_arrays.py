"""TensorFlow 1's TensorArrays and stacks, as lists. Their `flow` only orders the ops, so it is a constant here.

TensorFlow's checks that an element is written once and read once are not made.
"""

from __future__ import annotations

from graphkiln.dialects.prim.lists import LIST_NEW, list_type
from graphkiln.dialects.tf.lowering import TfBuilder, lowers
from graphkiln.dialects.tf.lowering_cells import Cell
from graphkiln.dialects.tf.ops import lists
from graphkiln.dialects.tf.ops.common import for_each, take
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import F32, I64, DType, TensorType


def _flow(b: TfBuilder) -> Value:
    return b.constant(0, F32)


def _shape_operand(b: TfBuilder, shape: PartialShape) -> Value:
    return b.dims(-1 if shape.dims is None else [-1 if extent is DYNAMIC else extent for extent in shape.dims])


def _create(b: TfBuilder, items: Value) -> Value:
    cell = Cell(b.op.attrs)
    b.cells.write(cell, items)
    return b.cells.make_handle(cell)


def _items(b: TfBuilder, handle: Value) -> Value:
    return b.cells.read(b.cells.named_by(handle))


@lowers("TensorArrayV3")
def create(b: TfBuilder, size: Value, *, dtype: DType, element_shape: PartialShape) -> list[Value]:
    return [_create(b, lists.reserve(b, _shape_operand(b, element_shape), size, element_dtype=dtype)), _flow(b)]


@lowers("TensorArrayV2")
def create_without_flow(b: TfBuilder, size: Value, *, dtype: DType, element_shape: PartialShape) -> Value:
    return create(b, size, dtype=dtype, element_shape=element_shape)[0]


@lowers("TensorArrayGradV3")
def gradient(b: TfBuilder, handle: Value, flow: Value, *, source: str) -> list[Value]:
    """Each `source` has one gradient array, which starts as zeros and adds up what is written to it."""
    forward = b.cells.named_by(handle)
    return [b.cells.make_handle(forward.gradients.setdefault(source, Cell({}, forward))), flow]


@lowers("TensorArraySizeV2", "TensorArraySizeV3")
def size(b: TfBuilder, handle: Value, flow: Value) -> Value:
    return lists.length(b, _items(b, handle))


@lowers("TensorArrayCloseV2", "TensorArrayCloseV3", "StackCloseV2")
def close(b: TfBuilder, handle: Value) -> None:
    """A list is freed after its last use."""


@lowers("TensorArrayReadV2", "TensorArrayReadV3")
def read(b: TfBuilder, handle: Value, index: Value, flow: Value, *, dtype: DType) -> Value:
    cell, shape = b.cells.named_by(handle), b.dims(-1)
    if cell.forward is not None:  # an element that has no gradient reads as zeros like the forward one
        shape = b.dims(lists.get_item(b, b.cells.read(cell.root), index, shape, element_dtype=dtype).shape)
    return lists.get_item(b, b.cells.read(cell), index, shape, element_dtype=dtype)


def _require_room(b: TfBuilder, cell: Cell, indices: Value) -> None:
    if not cell.attrs.get("dynamic_size"):
        count = list_type(b.cells.read(cell)).length
        fixed = (" but array is not resizeable and size is: ", count)
        b.check(b.lt(b.cast(indices, I64), count), "Tried to write to index ", indices, *fixed)


def _written(b: TfBuilder, cell: Cell, items: Value, index: Value, x: Value) -> Value:
    if cell.forward is not None:
        x = b.add(lists.get_item(b, items, index, b.dims(x.shape), element_dtype=x.dtype), x)
    return lists.set_item(b, items, index, x, resize_if_index_out_of_bounds=bool(cell.attrs.get("dynamic_size")))


@lowers("TensorArrayWriteV2", "TensorArrayWriteV3")
def write(b: TfBuilder, handle: Value, index: Value, x: Value, flow: Value) -> Value:
    cell = b.cells.named_by(handle)
    _require_room(b, cell, index)
    b.cells.write(cell, _written(b, cell, b.cells.read(cell), index, x))
    return _flow(b)


@lowers("TensorArrayScatterV2", "TensorArrayScatterV3")
def scatter(b: TfBuilder, handle: Value, indices: Value, x: Value, flow: Value) -> Value:
    cell = b.cells.named_by(handle)
    items, indices = b.cells.read(cell), b.require_shape(indices, b.require_rank(x, at_least=1).shape[:1])
    _require_room(b, cell, indices)

    def add_row(position: Dim, items: Value) -> list[Value]:
        return [_written(b, cell, items, take(b, indices, 0, position), take(b, x, 0, position))]

    if cell.forward is None:
        b.cells.write(cell, lists.scatter_into(b, items, x, indices))
    else:
        b.cells.write(cell, for_each(b, x.shape[0], [items], add_row)[0])
    return _flow(b)


@lowers("TensorArraySplitV2", "TensorArraySplitV3")
def split(b: TfBuilder, handle: Value, x: Value, lengths: Value, flow: Value) -> Value:
    cell, unknown = b.cells.named_by(handle), b.dims(-1)
    items, parts = b.cells.read(cell), lists.split(b, x, unknown, lengths)
    count, room = list_type(parts).length, list_type(items).length
    if not cell.attrs.get("dynamic_size"):
        b.require_equal(
            room, count, "TensorArray's size is not equal to the size of lengths (", room, " vs. ", count, ")"
        )

    def store(position: Dim, items: Value) -> list[Value]:
        index = b.dims(position)
        return [_written(b, cell, items, index, lists.get_item(b, parts, index, unknown, element_dtype=x.dtype))]

    b.cells.write(cell, for_each(b, count, [items], store)[0])
    return _flow(b)


@lowers("TensorArrayGatherV2", "TensorArrayGatherV3")
def gather(
    b: TfBuilder, handle: Value, indices: Value, flow: Value, *, dtype: DType, element_shape: PartialShape
) -> Value:
    return lists.gather(b, _items(b, handle), indices, _shape_operand(b, element_shape), element_dtype=dtype)


@lowers("TensorArrayConcatV2", "TensorArrayConcatV3")
def concat(b: TfBuilder, handle: Value, flow: Value, *, element_shape_except0: PartialShape) -> list[Value]:
    rest = element_shape_except0.dims
    return lists.concat(b, _items(b, handle), element_shape=PartialShape(None if rest is None else (DYNAMIC, *rest)))


@lowers("StackV2")
def create_stack(b: TfBuilder, capacity: Value, *, elem_type: DType) -> Value:
    return _create(b, b.emit(LIST_NEW, element=TensorType(None, elem_type), length=0))


@lowers("StackPushV2")
def push(b: TfBuilder, handle: Value, x: Value) -> Value:
    if b.cells.is_handle(x):
        raise UnimplementedError("gradients of a TensorArray that is made inside a loop are not supported")
    b.cells.write(b.cells.named_by(handle), lists.push_back(b, _items(b, handle), x))
    return x


@lowers("StackPopV2")
def pop(b: TfBuilder, handle: Value, *, elem_type: DType) -> Value:
    rest, top = lists.pop_back(b, _items(b, handle), b.dims(-1), element_dtype=elem_type)
    b.cells.write(b.cells.named_by(handle), rest)
    return top
