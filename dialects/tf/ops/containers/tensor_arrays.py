"""TensorFlow 1's TensorArrays and stacks, as lists. Their `flow` only orders the ops, so it is a constant here.

TensorFlow's checks that an element is written once and read once are not made.
"""

from __future__ import annotations

from graphkiln.dialects.prim.idioms import for_each, take
from graphkiln.dialects.prim.lists import LIST_NEW, list_type
from graphkiln.dialects.tf.lowering.cells import CHOSEN_AT_RUN_TIME, Cell
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import of_ranks, shaped_by
from graphkiln.dialects.tf.ops.containers import lists
from graphkiln.dialects.tf.ops.containers.archives import Span, outliving, span_of
from graphkiln.dialects.tf.queues import both_versions
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import F32, I32, I64, DType, TensorType


def _versions(action: str) -> list[str]:
    return [f"TensorArray{action}{version}" for version in ("", "V2", "V3")]


def _flow(b: TfBuilder) -> Value:
    return b.constant(0, F32)


def _create(b: TfBuilder, items: Value, maker: Operation | None = None) -> Value:
    cell = Cell(b.op.attrs, depth=b.cells.depth, maker=maker)
    b.cells.write(cell, items)
    return b.cells.make_handle(cell)


@lowers("TensorArrayV3")
def create(b: TfBuilder, size: Value, *, dtype: DType, element_shape: PartialShape) -> list[Value]:
    return [
        _create(b, lists.reserve(b, lists.shape_operand(b, element_shape), size, element_dtype=dtype), b.op),
        _flow(b),
    ]


@lowers("TensorArray", "TensorArrayV2")
def create_without_flow(b: TfBuilder, size: Value, *, dtype: DType, element_shape: PartialShape) -> Value:
    return create(b, size, dtype=dtype, element_shape=element_shape)[0]


@lowers("TensorArrayGradV3")
def gradient(b: TfBuilder, handle: Value, flow: Value, *, source: str) -> list[Value]:
    """Each `source` has one gradient array, which starts as zeros and adds up what is written to it."""
    return [b.cells.make_handle(b.cells.named_by(handle).gradient(source), b.cells.number_of(handle)), flow]


@lowers("TensorArrayGrad", "TensorArrayGradV2")
def gradient_without_flow(b: TfBuilder, handle: Value, flow: Value, *, source: str) -> Value:
    return gradient(b, handle, flow, source=source)[0]


@lowers(*_versions("Size"))
@shaped_by(of_ranks(0))
def size(b: TfBuilder, handle: Value, flow: Value) -> Value:
    return b.dims(span_of(b, handle).length, I32)


@lowers(*_versions("Close"), *both_versions("StackClose"))
def close(b: TfBuilder, handle: Value) -> None:
    """A list is freed after its last use."""


def _place(b: TfBuilder, span: Span, index: Value, verb: str) -> Value:
    """Where the array's element `index` is in the list."""
    if not span.is_archived:
        return index
    position = b.as_dim(index)
    lists.require_index(b, position, span.length, verb)
    return b.dims(span.start + position)


@lowers(*_versions("Read"))
def read(b: TfBuilder, handle: Value, index: Value, flow: Value, *, dtype: DType) -> Value:
    span, shape = span_of(b, handle), b.dims(-1)
    index = _place(b, span, index, "access")
    # An element that has no gradient reads as zeros like the forward one.
    if span.cell.forward is not None and not list_type(forward := b.cells.read(span.cell.root)).vacant:
        shape = b.dims(lists.get_item(b, forward, index, shape, element_dtype=dtype).shape)
    return lists.get_item(b, span.items, index, shape, element_dtype=dtype)


def _require_room(b: TfBuilder, span: Span, indices: Value) -> None:
    if not span.cell.attrs.get("dynamic_size"):
        fixed = (" but array is not resizeable and size is: ", span.length)
        b.check(b.lt(b.cast(indices, I64), span.length), "Tried to write to index ", indices, *fixed)


def _written(b: TfBuilder, span: Span, items: Value, index: Value, x: Value) -> Value:
    index = _place(b, span, index, "modify")
    if span.cell.forward is not None:
        x = b.add(lists.get_item(b, items, index, b.dims(x.shape), element_dtype=x.dtype), x)
    return lists.set_item(b, items, index, x, resize_if_index_out_of_bounds=bool(span.cell.attrs.get("dynamic_size")))


@lowers(*_versions("Write"))
def write(b: TfBuilder, handle: Value, index: Value, x: Value, flow: Value) -> Value:
    span = span_of(b, handle)
    _require_room(b, span, index)
    b.cells.write(span.cell, _written(b, span, span.items, index, x))
    return _flow(b)


@lowers(*_versions("Scatter"))
def scatter(b: TfBuilder, handle: Value, indices: Value, x: Value, flow: Value) -> Value:
    span, indices = span_of(b, handle), b.require_shape(indices, b.require_rank(x, at_least=1).shape[:1])
    _require_room(b, span, indices)

    def write_row(position: Dim, items: Value) -> list[Value]:
        return [_written(b, span, items, take(b, indices, 0, position), take(b, x, 0, position))]

    if span.cell.forward is None and not span.is_archived:
        b.cells.write(span.cell, lists.scatter_into(b, span.items, x, indices))
    else:
        b.cells.write(span.cell, for_each(b, x.shape[0], [span.items], write_row)[0])
    return _flow(b)


@lowers("TensorArrayUnpack")
def unpack(b: TfBuilder, handle: Value, x: Value, flow: Value) -> Value:
    return scatter(b, handle, b.iota(b.require_rank(x, at_least=1).shape[:1], dtype=I32), x, flow)


@lowers(*_versions("Split"))
def split(b: TfBuilder, handle: Value, x: Value, lengths: Value, flow: Value) -> Value:
    span, unknown = span_of(b, handle), b.dims(-1)
    parts = lists.split(b, x, unknown, lengths)
    count, room = list_type(parts).length, span.length
    if not span.cell.attrs.get("dynamic_size"):
        b.require_equal(
            room, count, "TensorArray's size is not equal to the size of lengths (", room, " vs. ", count, ")"
        )

    def store(position: Dim, items: Value) -> list[Value]:
        index = b.dims(position)
        return [_written(b, span, items, index, lists.get_item(b, parts, index, unknown, element_dtype=x.dtype))]

    b.cells.write(span.cell, for_each(b, count, [span.items], store)[0])
    if span.cell.depth == b.cells.depth or isinstance(count, int):  # else the count is out of scope later
        span.cell.parts = count
    return _flow(b)


@lowers(*_versions("Gather"))
def gather(
    b: TfBuilder, handle: Value, indices: Value, flow: Value, *, dtype: DType, element_shape: PartialShape
) -> Value:
    items = span_of(b, handle).own_items(b)
    return lists.gather(b, items, indices, lists.shape_operand(b, element_shape), element_dtype=dtype)


@lowers("TensorArrayPack")
def pack(b: TfBuilder, handle: Value, flow: Value, *, dtype: DType, element_shape: PartialShape) -> Value:
    indices = b.iota([span_of(b, handle).length], dtype=I32)
    return gather(b, handle, indices, flow, dtype=dtype, element_shape=element_shape)


@lowers(*_versions("Concat"))
def concat(b: TfBuilder, handle: Value, flow: Value, *, element_shape_except0: PartialShape) -> list[Value]:
    rest, span = element_shape_except0.dims, span_of(b, handle)
    items, shape = span.own_items(b), PartialShape(None if rest is None else (DYNAMIC, *rest))
    if span.cell.forward is None:
        return lists.concat(b, items, element_shape=shape)
    # The gradient of a split. A part that has none is zeros like the forward one.
    forward = span._replace(items=b.cells.read(span.cell.root)).own_items(b)
    if span.cell.root.parts is not None and not span.is_archived:
        items, forward = (lists.resized(b, each, span.cell.root.parts) for each in (items, forward))
    return lists.concat(b, items, lists.concat(b, forward, element_shape=shape)[1], element_shape=shape)


@lowers(*both_versions("Stack"))
def create_stack(b: TfBuilder, capacity: Value | None = None, *, elem_type: DType) -> Value:
    return _create(b, b.emit(LIST_NEW, element=TensorType(None, elem_type), length=0))


@lowers(*both_versions("StackPush"))
def push(b: TfBuilder, handle: Value, x: Value) -> Value:
    """A TensorArray's handle goes on a stack of numbers that lives as long, and so stays in compiled code."""
    stack, stored = b.cells.named_by(handle), x
    if b.cells.is_handle(x):
        cell, stored = outliving(b, x, stack.depth)
        stack.pushed = stack.pushed or (cell, Cell({}, stack, initial=stored.tensor_type))
        named, stack = stack.pushed
        if named is not cell:
            raise UnimplementedError(CHOSEN_AT_RUN_TIME)
    b.cells.write(stack, lists.push_back(b, b.cells.read(stack), stored))
    return x


@lowers(*both_versions("StackPop"))
def pop(b: TfBuilder, handle: Value, *, elem_type: DType) -> Value:
    stack = b.cells.named_by(handle)
    named, stack = stack.pushed or (None, stack)
    rest, top = lists.pop_back(b, b.cells.read(stack), b.dims(-1), element_dtype=I64 if named else elem_type)
    b.cells.write(stack, rest)
    return b.cells.make_handle(named, top) if named else top
