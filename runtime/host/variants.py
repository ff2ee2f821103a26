"""Packs sparse and ragged tensors, or their rows, into the elements of a tensor, and unpacks them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from graphkiln.dialects.prim.lists import SHAPE_MISMATCH
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.limits import check_allocation
from graphkiln.ir.types import I64, STRING, DType
from graphkiln.runtime.host import tensor_maps
from graphkiln.runtime.host.arrays import checked_splits, items_of, mapped, objects, splits_of
from graphkiln.runtime.host.dispatch import handles
from graphkiln.runtime.host.parsing.records import tensor_bytes, tensor_from

_BYTES_A_ROW = 200
"""About what the three objects of an empty sparse row take."""


@dataclass(frozen=True, eq=False)
class RaggedValue:
    """What a variant element holds of a ragged tensor."""

    splits: tuple[Array, ...]
    values: Array

    def row(self, number: int) -> RaggedValue:
        if not self.splits:
            return RaggedValue((), self.values[number, ...])
        start, end = self.splits[0][number : number + 2]
        inner = []
        for splits in self.splits[1:]:
            inner.append(splits[start : end + 1] - splits[start])
            start, end = splits[start], splits[end]
        return RaggedValue(tuple(inner), self.values[start:end])

    def __len__(self) -> int:
        return len(self.splits[0]) - 1 if self.splits else len(self.values)


@handles("variants.pack_ragged")
def pack_ragged(values: Array, *splits: Array, by_rows: bool) -> list[Array]:
    if not values.ndim and (splits or by_rows):
        raise InvalidArgumentError("the values of a ragged tensor must have at least one axis")
    for level, count in zip(splits, [*(len(inner) - 1 for inner in splits[1:]), len(values) if splits else 0]):
        checked_splits(level, count, "row splits")
    whole = RaggedValue(tuple(level.copy() for level in splits), values.copy())
    return [objects(map(whole.row, range(len(whole)))) if by_rows else objects([whole], ())]


def _ragged_items(encoded: Array, ragged_rank: int, dtype: DType) -> list[RaggedValue]:
    items = items_of(encoded)
    for position, item in enumerate(items):
        if not isinstance(item, RaggedValue):
            raise InvalidArgumentError(f"Input Variant element at index {position} doesn't hold a RaggedTensorVariant")
        if (len(item.splits), item.values.dtype) != (ragged_rank, dtype.numpy):
            raise InvalidArgumentError(
                f"Encoded input RaggedTensorVariant has ragged_rank={len(item.splits)} and values of type "
                f"{item.values.dtype}.  Expected ragged_rank={ragged_rank} and {dtype.numpy}."
            )
    return items


@handles("variants.unpack_ragged")
def unpack_ragged(
    encoded: Array, *, ragged_rank: int, dtype: DType, splits_dtype: DType, inner_shape: Sequence[int]
) -> list[Array]:
    """`ragged_rank` is the result's. Each axis of `encoded` adds one to that of its elements.

    `inner_shape` is for the values when there is no element to tell.
    """
    inner_rank = ragged_rank - encoded.ndim if ragged_rank else 0
    items = _ragged_items(encoded, inner_rank, dtype)
    if not encoded.ndim:
        return [*(splits.astype(splits_dtype.numpy) for splits in items[0].splits), items[0].values.copy()]
    parts = [item.values if ragged_rank else item.values[None] for item in items]
    if len({part.shape[1:] for part in parts}) > 1 or not all(part.ndim for part in parts):
        raise InvalidArgumentError("All flat_values must have compatible shapes")
    values = np.concatenate(parts) if parts else np.empty((0, *inner_shape), dtype.numpy)
    if not ragged_rank:
        return [values]
    lengths = [np.full(math.prod(encoded.shape[:axis]), encoded.shape[axis]) for axis in range(1, encoded.ndim)]
    lengths.append(np.fromiter(map(len, items), np.int64))
    for level in range(inner_rank):
        lengths.append(np.concatenate([np.zeros(0, np.int64), *(np.diff(item.splits[level]) for item in items)]))
    return [*(splits_of(level, splits_dtype.numpy) for level in lengths), values]


@handles("variants.unpack_ragged_gradient")
def unpack_ragged_gradient(encoded: Array, splits: Array, shape: Array, *, dtype: DType) -> list[Array]:
    """An element that holds nothing stands for zeros."""
    if (shape < 0).any() or (encoded.ndim and (splits.ndim != 1 or not shape.size)):
        raise InvalidArgumentError(f"row_splits of shape {list(splits.shape)} cannot split values of shape {shape}")
    check_allocation(math.prod(filter(None, shape.tolist())) * dtype.size, "the gradient")
    gradient = np.zeros(shape.tolist(), dtype.numpy)
    bounds = splits.tolist() if encoded.ndim and splits.size else range(encoded.size + 1)
    for item, (start, end) in zip(items_of(encoded), itertools.pairwise(bounds)):
        if isinstance(item, RaggedValue):
            target = gradient[start:end] if encoded.ndim else gradient
            if item.values.size != target.size:
                raise InvalidArgumentError(f"a gradient has {item.values.size} values, expected {target.size}")
            target[...] = item.values.reshape(target.shape)
    return [gradient]


@handles("variants.zeros_like")
def zeros_like(encoded: Array) -> list[Array]:
    def zeroed(item: object) -> object:
        if isinstance(item, tensor_maps.TensorMap):
            return tensor_maps.TensorMap()
        return RaggedValue(item.splits, np.zeros_like(item.values)) if isinstance(item, RaggedValue) else 0

    return [mapped(zeroed, encoded)]


def _sum(*terms: object) -> object:
    if maps := [term for term in terms if isinstance(term, tensor_maps.TensorMap)]:
        return tensor_maps.summed(maps)
    ragged = [term for term in terms if isinstance(term, RaggedValue)]
    if len({term.values.shape for term in ragged}) > 1:
        raise InvalidArgumentError("ragged tensors of different shapes cannot be added")
    return RaggedValue(ragged[0].splits, np.sum([term.values for term in ragged], 0)) if ragged else 0


@handles("variants.add")
def add(*terms: Array) -> list[Array]:
    """An element that holds nothing stands for zeros."""
    return [objects(map(_sum, *map(items_of, terms)), terms[0].shape)]


@handles("variants.stack_wrapped")
def stack_wrapped(wrappers: Array, asked: Array, *, dtype: DType) -> list[Array]:
    """Each wrapper is a tuple of one tensor, or 0 for zeros. `asked` is their shape, with -1 for what is not known."""
    tensors = {place: wrapper[0] for place, wrapper in np.ndenumerate(wrappers) if wrapper}
    shapes = {tensor.shape for tensor in tensors.values()}
    if not shapes and (asked < 0).any():
        raise InvalidArgumentError("Tried to read an uninitialized tensor but element_shape is not fully defined")
    shape = shapes.pop() if shapes else tuple(asked.tolist())
    if shapes or (asked.ndim and (len(asked) != len(shape) or ((asked >= 0) & (asked != shape)).any())):
        raise InvalidArgumentError(SHAPE_MISMATCH)
    check_allocation(
        8 * math.prod(filter(None, wrappers.shape + shape)),
        "the stacked list",
        given=sum(x.nbytes for x in tensors.values()),
    )
    stacked = np.full(wrappers.shape + shape, b"" if dtype == STRING else 0, dtype.numpy)
    for place, tensor in tensors.items():
        stacked[*place, ...] = tensor
    return [stacked]


@handles("variants.pick")
def pick(items: Sequence[Array | None], indices: Array, *, dtype: DType) -> list[Array]:
    wrappers = (0 if items[index] is None else (items[index],) for index in indices.flat)
    return stack_wrapped(objects(wrappers, indices.shape), np.array(-1), dtype=dtype)


@handles("variants.concatenate")
def concatenate(items: Sequence[Array | None], lengths: Array, rest: Array) -> list[Array]:
    """The elements of a list, which have these `lengths` and further extents, along their first axis."""
    shape = (int(lengths.sum()), *rest.tolist())
    given = sum(item.nbytes for item in items if item is not None)
    check_allocation(8 * math.prod(filter(None, shape)), "the concatenated list", given=given)
    joined = np.full(shape, b"", object)
    for item, part in zip(items, np.split(joined, lengths.cumsum())):
        if item is not None:
            if item.shape != part.shape:
                raise InvalidArgumentError(SHAPE_MISMATCH)
            part[...] = item
    return [joined]


def _packed(parts: Sequence[Array], as_text: bool) -> list[object]:
    return [tensor_bytes(part, packs_strings=True) if as_text else part.copy() for part in parts]


@handles("variants.pack_sparse")
def pack_sparse(indices: Array, values: Array, shape: Array, *, as_text: bool, by_rows: bool) -> list[Array]:
    if not by_rows:
        return [objects(_packed((indices, values, shape), as_text))]
    if len(shape) < 2:
        raise InvalidArgumentError(f"Rank of input SparseTensor should be > 1, but saw rank: {len(shape)}")
    rows, count = indices[:, 0], int(shape[0])
    if count < 0 or ((indices < 0) | (indices >= shape)).any() or (np.diff(rows) < 0).any():
        raise InvalidArgumentError(f"the indices must be in order and within the shape {shape.tolist()}")
    check_allocation(_BYTES_A_ROW * count, "the serialised rows")
    bounds = itertools.pairwise(splits_of(np.bincount(rows, minlength=count)).tolist())
    packed = (_packed((indices[start:end, 1:], values[start:end], shape[1:]), as_text) for start, end in bounds)
    return [objects(itertools.chain.from_iterable(packed), (count, 3))]


def _unpacked(parts: Array, number: int, dtype: DType) -> list[Array]:
    dtypes = (I64, dtype, I64)
    found = [tensor_from(part, type_) if isinstance(part, bytes) else part for part, type_ in zip(parts, dtypes)]
    if all(isinstance(part, np.ndarray) and part.dtype == type_.numpy for part, type_ in zip(found, dtypes)):
        indices, values, shape = found
        if values.ndim == shape.ndim == 1 and indices.shape == (len(values), len(shape)):
            return found
    raise InvalidArgumentError(f"serialized_sparse[{number}] is not a sparse tensor of type {dtype.numpy}")


@handles("variants.unpack_sparse")
def unpack_sparse(packed: Array, *, dtype: DType) -> list[Array]:
    """The axes before the last become the first axes of the result, whose others are as long as the longest."""
    if packed.shape[-1:] != (3,) or not packed.size:
        raise InvalidArgumentError(f"Serialized sparse must be at least one row of 3, got shape {list(packed.shape)}")
    batch = packed.shape[:-1]
    indices, values, shapes = zip(*(_unpacked(parts, n, dtype) for n, parts in enumerate(packed.reshape(-1, 3))))
    if len(ranks := set(map(len, shapes))) > 1:
        raise InvalidArgumentError(f"Inconsistent rank across SparseTensors: {sorted(ranks)}")
    places = np.indices(batch).reshape(len(batch), len(values)).T.repeat(list(map(len, values)), 0)
    shape = np.array([*batch, *np.max(shapes, 0)], np.int64)
    return [np.hstack([places, np.concatenate(indices)]), np.concatenate(values), shape]
