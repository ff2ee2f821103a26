"""TensorLists. A variant tensor that holds one is a value of `ListType`."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from graphkiln.dialects.prim import folding, lists
from graphkiln.dialects.prim.idioms import for_each, gather_or_fill, take, within
from graphkiln.dialects.prim.lists import Box, list_type
from graphkiln.dialects.prim.numerics import compact
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.prim.sources import IOTA
from graphkiln.dialects.prim.views import ASSUME_SHAPE
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import of_ranks, shaped_by
from graphkiln.dialects.tf.ops.common import sum_of
from graphkiln.dialects.tf.ops.containers import loose_lists
from graphkiln.dialects.tf.ops.containers.boxes import boxed, unboxed
from graphkiln.dialects.tf.ops.containers.sparse_lists import add_if_sparse
from graphkiln.dialects.tf.ops.host_calls import pure_call
from graphkiln.ir import dims
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim, Shape
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import I32, I64, DType, ListType, TensorType, format_shape


def shape_operand(b: TfBuilder, shape: PartialShape) -> Value:
    return b.dims(-1 if shape.dims is None else [-1 if extent is DYNAMIC else extent for extent in shape.dims])


def _asked_shape(b: TfBuilder, element_shape: Value, items: Value | None = None) -> Shape | None:
    """The extents in an `element_shape` operand, -1 for unknown ones. The scalar -1 leaves the rank open.

    So does an operand whose own shape only run time tells, unless it is all that says what `items` holds.
    """
    if not element_shape.tensor_type.is_static and not (items is not None and list_type(items).vacant):
        return None
    return None if element_shape.rank == 0 else tuple(b.as_dims(element_shape))


def _new_list(b: TfBuilder, element_shape: Value, length: Dim, dtype: DType) -> Value:
    if dtype == dtypes.RESOURCE:
        raise UnimplementedError("lists of resource handles are not supported")
    asked = _asked_shape(b, element_shape)
    shape = None if asked is None else tuple(extent if dims.known_le(0, extent) else DYNAMIC for extent in asked)
    return b.emit(lists.LIST_NEW, element=TensorType(shape, dtype), length=length)


def _require_dtype(items: Value, dtype: DType) -> None:
    held = loose_lists.held_dtype(items)
    held, dtype = (dtypes.VARIANT if isinstance(either, Box) else either for either in (held, dtype))
    require(
        held == dtype,
        f"Invalid data types; op elements {dtypes.tf_name(dtype)} but list elements {dtypes.tf_name(held)}",
    )


def _element_shape(b: TfBuilder, items: Value, asked: Shape | None, index: Dim) -> Shape:
    """The shape of the element at `index`: from the list's type, else from the list, else as the op says."""
    known = list_type(items).element.shape
    if known is None and asked is None:
        require(
            not list_type(items).vacant, "Tried to read an uninitialized tensor but element_shape is not fully defined"
        )
        raise UnimplementedError("lists whose elements differ in rank are not supported")
    known = (DYNAMIC,) * len(asked or ()) if known is None else known
    asked = (-1,) * len(known) if asked is None else asked
    clash = ("Incompatible shapes during merge: ", tuple(-1 if n is DYNAMIC else n for n in known), " vs. ", asked)
    b.require_zero(len(asked) - len(known), *clash)
    shape: list[Dim] = []
    for axis, (extent, wanted) in enumerate(zip(known, asked)):
        if extent is not DYNAMIC:
            b.require_zero((1 - dims.is_negative(wanted)) * (extent - wanted), *clash)
        elif dims.known_le(0, wanted):
            extent = wanted
        else:
            stored = b.as_dims(b.emit(lists.LIST_SHAPE, items, index=index, rank=len(known)))[axis]
            extent = b.require_extent(dims.maximum(stored, wanted), "element_shape is not fully defined: ", asked)
        shape.append(extent)
    return tuple(shape)


def _storable(b: TfBuilder, items: Value, x: Value) -> Value:
    """`x`, checked against the shape that the maker of a vacant list declared."""
    x = boxed(b, x)
    _require_dtype(items, x.dtype)
    shape = list_type(items).element.shape
    if shape is None or not (list_type(items).vacant or x.tensor_type.shape is None):
        return x
    x = b.require_rank(x, len(shape))
    if not list_type(items).vacant:
        return x
    return b.require_shape(
        x, shape, "Tried to set a tensor with incompatible shape ", x.shape, f" in a list of {format_shape(shape)}"
    )


def _set(b: TfBuilder, items: Value, x: Value, index: Dim) -> Value:
    if loose_lists.must_be_loose(items, x):
        _require_dtype(items, x.dtype)
        return loose_lists.set_item(b, items, x, index)
    return b.emit(lists.LIST_SET, items, _storable(b, items, x), index=index)


def require_index(b: TfBuilder, index: Dim, length: Dim, verb: str) -> None:
    for low, high in ((0, index), (index + 1, length)):
        b.require_le(low, high, f"Trying to {verb} element ", index, " in a list with ", length, " elements.")


@lowers("TensorListReserve")
@shaped_by(of_ranks(0))
def reserve(b: TfBuilder, element_shape: Value, length: Value, *, element_dtype: DType) -> Value:
    count = b.as_dim(length)
    count = b.require_extent(count, "The num_elements to reserve must be a non negative number, but got ", count)
    return _new_list(b, element_shape, count, element_dtype)


@lowers("EmptyTensorList")
@shaped_by(of_ranks(0))
def empty(b: TfBuilder, element_shape: Value, capacity: Value, *, element_dtype: DType) -> Value:
    """The list grows as needed, whatever `max_num_elements` says."""
    return _new_list(b, element_shape, 0, element_dtype)


@lowers("TensorListFromTensor")
@shaped_by(of_ranks(0))
def from_tensor(b: TfBuilder, x: Value, element_shape: Value) -> Value:
    if (asked := _asked_shape(b, element_shape)) is not None:
        x = b.require_shape(x, (DYNAMIC, *(extent if dims.known_le(0, extent) else DYNAMIC for extent in asked)))
    return b.emit(lists.LIST_SPLIT, x)


@lowers("TensorListLength")
@shaped_by(of_ranks(0))
def length(b: TfBuilder, items: Value) -> Value:
    return b.dims(list_type(items).length, I32)


@lowers("TensorListElementShape")
def element_shape_of(b: TfBuilder, items: Value, *, shape_type: DType) -> Value:
    shape = None if loose_lists.is_loose(items) else list_type(items).element.shape
    return b.dims(-1 if shape is None else [-1 if extent is DYNAMIC else extent for extent in shape], shape_type)


def resized(b: TfBuilder, items: Value, count: Dim) -> Value:
    return items if count == list_type(items).length else b.emit(lists.LIST_RESIZE, items, length=count)


@lowers("TensorListResize")
def resize(b: TfBuilder, items: Value, size: Value) -> Value:
    return resized(b, items, b.require_extent(b.as_dim(size), "TensorListResize expects size to be non-negative"))


def _get(b: TfBuilder, items: Value, index: Dim, asked: Shape | None) -> Value:
    require_index(b, index, list_type(items).length, "access")
    if loose_lists.is_loose(items):
        wrapper = b.emit(lists.LIST_GET, items, index=index, shape=(), dtype=list_type(items).element.dtype)
        return loose_lists.unwrapped(b, items, wrapper, asked)
    if asked is None and loose_lists.mixes_ranks(items):
        return loose_lists.picked(b, items, b.dims(index))
    shape = _element_shape(b, items, asked, index)
    if split := items.defined_by(lists.LIST_SPLIT):
        return unboxed(b, take(b, split.operands[0], 0, index))
    return unboxed(b, b.emit(lists.LIST_GET, items, index=index, shape=shape, dtype=list_type(items).element.dtype))


@lowers("TensorListGetItem")
def get_item(b: TfBuilder, items: Value, index: Value, element_shape: Value, *, element_dtype: DType) -> Value:
    _require_dtype(items, element_dtype)
    return _get(b, items, b.as_dim(index), _asked_shape(b, element_shape, items))


@lowers("TensorListSetItem")
@shaped_by(of_ranks(0))
def set_item(
    b: TfBuilder, items: Value, index: Value, x: Value, *, resize_if_index_out_of_bounds: bool = False
) -> Value:
    position = b.as_dim(index)
    if resize_if_index_out_of_bounds:
        items = resized(b, items, b.name_extent(dims.maximum(list_type(items).length, position + 1)))
    require_index(b, position, list_type(items).length, "modify")
    return _set(b, items, x, position)


@lowers("TensorListPushBack")
@shaped_by(of_ranks(0))
def push_back(b: TfBuilder, items: Value, x: Value) -> Value:
    count = list_type(items).length
    return _set(b, resized(b, items, count + 1), x, count)


@lowers("TensorListPopBack")
def pop_back(b: TfBuilder, items: Value, element_shape: Value, *, element_dtype: DType) -> list[Value]:
    _require_dtype(items, element_dtype)
    count = list_type(items).length
    b.require_le(1, count, "Trying to pop from an empty list.")
    last = _get(b, items, count - 1, _asked_shape(b, element_shape, items))
    return [resized(b, items, dims.maximum(count - 1, 0)), last]


def _stacked(b: TfBuilder, items: Value, asked: Shape | None) -> Value:
    if loose_lists.is_loose(items):
        wrappers = b.emit(lists.LIST_STACK, items, shape=(), dtype=list_type(items).element.dtype)
        return loose_lists.unwrapped(b, items, wrappers, asked)
    if asked is None and loose_lists.mixes_ranks(items):
        return loose_lists.picked(b, items, b.iota((list_type(items).length,)))
    shape = _element_shape(b, items, asked, 0)
    if split := items.defined_by(lists.LIST_SPLIT):
        return split.operands[0]
    return b.emit(lists.LIST_STACK, items, shape=shape, dtype=list_type(items).element.dtype)


@lowers("TensorListStack")
def stack(b: TfBuilder, items: Value, element_shape: Value, *, element_dtype: DType, num_elements: int = -1) -> Value:
    _require_dtype(items, element_dtype)
    stacked = _stacked(b, items, _asked_shape(b, element_shape, items))
    if num_elements < 0:
        return stacked
    expected = (f"Operation expected a list with {num_elements} elements but got a list with ", list_type(items).length)
    if stacked.tensor_type.shape is None:
        b.require_equal(list_type(items).length, num_elements, *expected, " elements.")
        return stacked
    return b.require_shape(stacked, (num_elements, *stacked.shape[1:]), *expected, " elements.")


def _counts_up(indices: Value) -> bool:
    """Whether a vector is known to be 0, 1, 2, ..."""
    while respelled := indices.defined_by(ASSUME_SHAPE):
        indices = respelled.operands[0]
    known = folding.constant_value(indices)
    if known is None:
        return indices.defined_by(IOTA) is not None
    return compact(known).shape == known.shape and np.array_equal(known, np.arange(known.size))


@lowers("TensorListGather")
def gather(b: TfBuilder, items: Value, indices: Value, element_shape: Value, *, element_dtype: DType) -> Value:
    _require_dtype(items, element_dtype)
    indices, count = b.require_rank(indices, 1), list_type(items).length
    asked = _asked_shape(b, element_shape, items)
    b.check(within(b, indices, count), "Trying to gather element ", indices, " in a list with ", count, " elements.")
    shape = list_type(items).element.shape
    if _counts_up(indices):
        return _stacked(b, resized(b, items, indices.shape[0]), asked)
    if loose_lists.is_loose(items):
        wrappers = b.emit(lists.LIST_STACK, items, shape=(), dtype=list_type(items).element.dtype)
        return loose_lists.unwrapped(b, items, b.gather(wrappers, indices), asked)
    if asked is None and loose_lists.mixes_ranks(items):
        return loose_lists.picked(b, items, indices)
    if shape is not None and DYNAMIC not in shape:
        return b.gather(_stacked(b, items, asked), indices)

    def pick(position: Dim, picked: Value) -> list[Value]:
        item = _get(b, items, b.as_dim(take(b, indices, 0, position)), asked)
        return [b.emit(lists.LIST_SET, picked, item, index=position)]

    chosen = b.emit(lists.LIST_NEW, element=list_type(items).element, length=indices.shape[0])
    return _stacked(b, for_each(b, indices.shape[0], [chosen], pick)[0], asked)


@lowers("TensorListScatterIntoExistingList")
def scatter_into(b: TfBuilder, items: Value, x: Value, indices: Value) -> Value:
    indices = b.require_shape(indices, b.require_rank(x, at_least=1).shape[:1])
    before = list_type(items)
    if before.vacant and _counts_up(indices):
        x = x if before.element.shape is None else b.require_shape(x, (DYNAMIC, *before.element.shape))
        _require_dtype(items, x.dtype)
        return resized(b, b.emit(lists.LIST_SPLIT, x), dims.maximum(before.length, x.shape[0]))
    b.check(b.le(0, indices), "Indices in TensorListScatter must all be non-negative.")
    needed = b.as_dim(b.max(b.reduce(b.cast(indices, I64), [0], "max"), -1)) + 1
    items = resized(b, items, b.name_extent(dims.maximum(list_type(items).length, needed)))

    def store(position: Dim, items: Value) -> list[Value]:
        return [_set(b, items, take(b, x, 0, position), b.as_dim(take(b, indices, 0, position)))]

    return for_each(b, x.shape[0], [items], store)[0]


@lowers("TensorListScatter", "TensorListScatterV2")
def scatter(b: TfBuilder, x: Value, indices: Value, element_shape: Value, count: Value | None = None) -> Value:
    reserved = -1 if count is None else b.as_dim(count)
    if reserved != -1:
        fits = b.or_(b.lt(b.dims(reserved), 0), b.lt(b.cast(indices, I64), reserved))
        b.check(fits, "Trying to scatter at index ", indices, " in list with size ", reserved)
    return scatter_into(b, _new_list(b, element_shape, b.name_extent(reserved), x.dtype), x, indices)


@lowers("TensorListSplit")
def split(b: TfBuilder, x: Value, element_shape: Value, lengths: Value) -> Value:
    x, lengths = b.require_rank(x, at_least=1), b.require_rank(lengths, 1)
    b.check(b.le(0, lengths), "Invalid value in lengths: ", lengths)
    b.check(b.eq(b.reduce(lengths, [0]), x.shape[0]), "The lengths must add up to the tensor's ", x.shape[0], " rows")
    starts = b.sub(b.scan(lengths, 0), lengths)

    def store(position: Dim, items: Value) -> list[Value]:
        start, count = (b.as_dim(take(b, vector, 0, position)) for vector in (starts, lengths))
        return [b.emit(lists.LIST_SET, items, b.slice_axis(x, 0, start, b.name_extent(count)), index=position)]

    parts = b.emit(lists.LIST_NEW, element=TensorType((DYNAMIC, *x.shape[1:]), x.dtype), length=lengths.shape[0])
    return for_each(b, lengths.shape[0], [parts], store)[0]


def _concatenated(b: TfBuilder, items: Value, asked: Shape | None, unset_rows: Value | None = None) -> list[Value]:
    """The elements joined along their first axis, and the extent of each along it. `unset_rows` has one for each."""
    type_ = list_type(items)
    if loose_lists.is_loose(items):
        raise UnimplementedError("concatenating a list needs the rank of its elements; give it an element_shape")
    shape = type_.element.shape if type_.element.shape is not None else asked
    require(shape is not None and len(shape) > 0, "Concat requires elements to be at least vectors, of known rank")
    said = unset_rows or b.constant([], I64)
    has_usual_rows = bool(type_.element.shape) and type_.element.dims()[0] is not DYNAMIC
    if has_usual_rows and said.shape == (0,):
        stacked = _stacked(b, items, asked)
        count, rows, *rest = stacked.shape
        return [b.reshape(stacked, (count * rows, *rest)), b.broadcast(b.dims(rows), (count,))]
    first, *others = asked or (-1,) * len(shape or ())
    rest = list(_element_shape(b, items, (-1 if has_usual_rows else 0, *others), 0)[1:])

    def measure(position: Dim, lengths: Value) -> list[Value]:
        at = b.dims([position])
        own, rows = (
            b.slice_axis(b.emit(lists.LIST_SHAPE, items, index=position, rank=len(rest) + 1, **how), 0, 0, 1)
            for how in ({"exact": True}, {})
        )
        for better in (gather_or_fill(b, said, at, b.lt(at, said.shape[0]), -1), own, b.dims([first])):
            rows = b.select(b.ge(better, 0), better, rows)
        b.check(b.ge(rows, 0), "Trying to concat a list with only uninitialized tensors, and no shape for them")
        return [b.scatter(lengths, at, rows)]

    def place(position: Dim, joined: Value, start: Value) -> list[Value]:
        shape = (b.as_extent(take(b, lengths, 0, position)), *rest)
        item = b.emit(lists.LIST_GET, items, index=position, shape=shape, dtype=type_.element.dtype)
        return [b.scatter(joined, b.add(b.iota(item.shape[:1]), start), item), b.add(start, item.shape[0])]

    (lengths,) = for_each(b, type_.length, [b.full((type_.length,), 0, I64)], measure)
    whole = TensorType((b.name_extent(b.as_dim(b.reduce(lengths, [0]))), *rest), type_.element.dtype)
    if not whole.dtype.is_numeric:
        return [*pure_call(b, "variants.concatenate", [items, lengths, b.dims(rest)], [whole]), lengths]
    return [for_each(b, type_.length, [b.full(whole.dims(), 0, whole.dtype), b.dims(0)], place)[0], lengths]


@lowers("TensorListConcatV2")
def concat_v2(b: TfBuilder, items: Value, element_shape: Value, leading_dims: Value) -> list[Value]:
    return _concatenated(b, items, _asked_shape(b, element_shape, items), b.require_rank(leading_dims, 1))


@lowers("TensorListConcat")
def concat(b: TfBuilder, items: Value, unset_rows: Value | None = None, *, element_shape: PartialShape) -> list[Value]:
    return _concatenated(b, items, _asked_shape(b, shape_operand(b, element_shape)), unset_rows)


def _is_set(b: TfBuilder, items: Value, index: Dim) -> Dim:
    """1 or 0. Any scalar counts as set, since it can be read, as zero."""
    shape = list_type(items).element.dims()
    if not shape:
        return 1
    found = b.emit(lists.LIST_SHAPE, items, index=index, rank=len(shape), exact=True)
    return 1 - dims.is_negative(b.as_dims(found)[0])


def _picked(b: TfBuilder, choice: Dim, count: int, build: Callable[[int], list[Value]]) -> list[Value]:
    if isinstance(choice, int):
        return build(choice)
    return b.case(b.dims(choice, I32), [partial(build, number) for number in range(count)])


def copy_elements(b: TfBuilder, source: Value, start: Dim, count: Dim, target: Value, at: Dim) -> Value:
    """`target` with `count` elements of `source` in the places from `at` on."""
    held = list_type(source)

    def store(position: Dim, target: Value, is_set: int) -> list[Value]:
        if not is_set:
            return [target]
        shape = _element_shape(b, source, None, start + position)
        item = b.emit(lists.LIST_GET, source, index=start + position, shape=shape, dtype=held.element.dtype)
        return [b.emit(lists.LIST_SET, target, item, index=at + position)]

    def step(position: Dim, target: Value) -> list[Value]:
        return _picked(b, _is_set(b, source, start + position), 2, partial(store, position, target))

    return target if held.vacant else for_each(b, count, [target], step)[0]


def _map(b: TfBuilder, sources: list[Value], function: Callable[..., Value]) -> Value:
    """The list of `function` of the elements that are set at each position; where none is, it stays unset."""
    like = list_type(sources[0])

    def store(position: Dim, results: Value, present: int) -> list[Value]:
        items = [_get(b, items, position, None) for bit, items in enumerate(sources) if present >> bit & 1]
        return [b.emit(lists.LIST_SET, results, function(*items), index=position) if items else results]

    def step(position: Dim, results: Value) -> list[Value]:
        if not any(DYNAMIC in list_type(items).element.dims() for items in sources):  # unset ones read as zeros
            return store(position, results, (1 << len(sources)) - 1)
        present = dims.total(_is_set(b, items, position) * (1 << bit) for bit, items in enumerate(sources))
        return _picked(b, present, 1 << len(sources), partial(store, position, results))

    return for_each(b, like.length, [b.emit(lists.LIST_NEW, element=like.element, length=like.length)], step)[0]


def _holds_boxes(items: Value) -> bool:
    return isinstance(list_type(items).element.dtype, Box) or loose_lists.is_loose(items)


def zeros_like(b: TfBuilder, items: Value) -> Value:
    """Unset elements read as zeros, so they need storing only to keep their shapes."""
    like = list_type(items)
    if _holds_boxes(items):
        return b.host("zero_boxes", [items], [like])[0]
    if like.vacant or (like.element.shape is not None and DYNAMIC not in like.element.shape):
        return b.emit(lists.LIST_NEW, element=like.element, length=like.length)
    return _map(b, [items], lambda item: b.full(item.shape, 0, item.dtype))


def add(b: TfBuilder, first: Value, second: Value) -> Value:
    lengths = list_type(first).length, list_type(second).length
    b.require_equal(*lengths, "Trying to add two lists of tensors with different lengths")
    if list_type(first).vacant or list_type(second).vacant:
        return second if list_type(first).vacant else first
    if _holds_boxes(first):
        both = ListType(lists.common_element(list_type(first).element, list_type(second).element), lengths[0])
        return b.host("add_boxes", [first, second], [both])[0]
    return add_if_sparse(b, first, second) or _map(b, [first, second], lambda *terms: sum_of(b, terms))
