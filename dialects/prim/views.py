"""Primitives that re-address one tensor. A kernel reads through them at no cost."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from graphkiln.dialects.prim.primitive import Index, View, require, require_same
from graphkiln.ir import dims
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.types import TensorType, format_shape


def flatten_index(index: Index, shape: Shape) -> Dim:
    """The row-major offset of an element."""
    offset: Dim = 0
    for position, extent in zip(index, shape, strict=True):
        offset = offset * extent + position
    return offset


def unflatten_index(offset: Dim, shape: Shape) -> Index:
    """The inverse of `flatten_index`."""
    # With q[k] = offset // (elements under axis k), position k is q[k] - extent[k] * q[k-1].
    index: list[Dim] = []
    above: Dim = 0
    for axis, extent in enumerate(shape):
        quotient = above if extent == 1 else dims.floordiv(offset, dims.product(shape[axis + 1 :]))
        index.append(quotient - extent * above)
        above = quotient
    return tuple(index)


def _matching_runs(a: Shape, b: Shape) -> Iterator[tuple[slice, slice]]:
    """Cut two shapes of one size into the shortest runs of axes that are known to hold equally many elements."""
    ends = {dims.product(b[:end]): end for end in range(1, len(b))}
    a_start = b_start = 0
    for a_end in range(1, len(a)):
        b_end = ends.get(dims.product(a[:a_end]), 0)
        if b_end > b_start:
            yield slice(a_start, a_end), slice(b_start, b_end)
            a_start, b_start = a_end, b_end
    yield slice(a_start, None), slice(b_start, None)


def reshape_index(index: Index, old: Shape, new: Shape) -> Index:
    """Where the element at `index` of shape `old` is in shape `new`."""
    return tuple(
        position
        for source, target in _matching_runs(old, new)
        for position in unflatten_index(flatten_index(index[source], old[source]), new[target])
    )


def _reshape_type(x: Value, *, shape: Shape) -> TensorType:
    before, after = dims.product(x.shape), dims.product(shape)
    differ = isinstance(before, int) and isinstance(after, int) and before != after
    require(not differ, f"cannot reshape {format_shape(x.shape)} to {format_shape(shape)}")
    return TensorType(shape, x.dtype)


RESHAPE = View(
    "reshape",
    _reshape_type,
    lambda x, *, shape: x.reshape(shape),
    lambda op, index: reshape_index(index, op.result.shape, op.operands[0].shape),
    lambda op, index: reshape_index(index, op.operands[0].shape, op.result.shape),
)


def _assume_shape_type(x: Value, *, shape: Shape) -> TensorType:
    require_same("the ranks", (x.rank, len(shape)))
    for old, new in zip(x.shape, shape):
        require(old == new or not isinstance(old - new, int), f"an extent of {old} cannot be {new}")
    return TensorType(shape, x.dtype)


ASSUME_SHAPE = View("assume_shape", _assume_shape_type, lambda x, *, shape: x, lambda _, i: i, lambda _, i: i)
"""Respells the extents, after a check has shown that the old and the new are equal."""


def _transpose_type(x: Value, *, perm: tuple[int, ...]) -> TensorType:
    require(sorted(perm) == list(range(x.rank)), f"perm must name each of {x.rank} axes once, got {list(perm)}")
    return TensorType(tuple(x.shape[axis] for axis in perm), x.dtype)


TRANSPOSE = View(
    "transpose",
    _transpose_type,
    lambda x, *, perm: x.transpose(perm),
    lambda op, index: tuple(index[op.attrs["perm"].index(axis)] for axis in range(len(index))),
    lambda op, index: tuple(index[axis] for axis in op.attrs["perm"]),
)


def _broadcast_type(x: Value, *, shape: Shape) -> TensorType:
    pairs = zip(reversed(x.shape), reversed(shape))
    fits = all(old in (1, new) or not (isinstance(old, int) and isinstance(new, int)) for old, new in pairs)
    require(fits and x.rank <= len(shape), f"cannot broadcast {format_shape(x.shape)} to {format_shape(shape)}")
    return TensorType(shape, x.dtype)


def _broadcast_index(op: Operation, index: Index) -> Index:
    old = op.operands[0].shape
    added = len(index) - len(old)
    return tuple(
        position if before == after else position * dims.nonzero(before - 1)
        for position, before, after in zip(index[added:], old, op.result.shape[added:])
    )


BROADCAST = View("broadcast", _broadcast_type, lambda x, *, shape: np.broadcast_to(x, shape), _broadcast_index)
"""NumPy's broadcast. A symbolic extent that is not the result's is, at run time, either that or 1."""


def _slice_type(x: Value, *, start: Shape, step: Shape, shape: Shape) -> TensorType:
    require_same("the rank and the lengths of start, step and shape", (x.rank, len(start), len(step), len(shape)))
    require(0 not in step, "a step cannot be 0")
    for extent, first, stride, count in zip(x.shape, start, step, shape):
        for position in (first, first + stride * (count - 1)):
            outside = dims.known_le(position, -1) or dims.known_le(extent, position)
            require(not (outside and dims.known_le(1, count)), f"the slice reaches {position} in an axis of {extent}")
    return TensorType(shape, x.dtype)


def _slice(x: Array, *, start: tuple[int, ...], step: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    for axis, (first, stride, count) in enumerate(zip(start, step, shape)):
        before = (slice(None),) * axis
        x = x[(*before, slice(first, None, stride))][(*before, slice(count))]
    return x


SLICE = View(
    "slice",
    _slice_type,
    _slice,
    lambda op, index: tuple(a + s * i for a, s, i in zip(op.attrs["start"], op.attrs["step"], index)),
)
"""Element `i` is the operand's `start + step * i`. Steps may be negative."""


def require_forward(strides: Shape, dilations: Shape) -> None:
    backward = any(isinstance(step, int) and step < 1 for step in (*strides, *dilations))
    require(not backward, "strides and dilations must be positive")


def _windows_type(x: Value, *, window: Shape, strides: Shape, dilations: Shape, counts: Shape) -> TensorType:
    require_same("the rank and the attributes' lengths", (x.rank, *map(len, (window, strides, dilations, counts))))
    require_forward(strides, dilations)
    for extent, size, stride, dilation, count in zip(x.shape, window, strides, dilations, counts):
        last = (count - 1) * stride + (size - 1) * dilation
        outside = dims.known_le(extent, last) and dims.known_le(1, count * size)
        require(not outside, f"the last window reaches {last} in an axis of {extent}")
    return TensorType(counts + window, x.dtype)


def _windows(x: Array, **attrs: tuple[int, ...]) -> Array:
    steps = [step * size for name in ("strides", "dilations") for step, size in zip(attrs[name], x.strides)]
    shape = attrs["counts"] + attrs["window"]
    steps = [step if extent > 1 and all(shape) else 0 for step, extent in zip(steps, shape)]  # unused ones may be huge
    return np.lib.stride_tricks.as_strided(x, shape, steps, writeable=False)


def _windows_index(op: Operation, index: Index) -> Index:
    rank = len(index) // 2
    steps = zip(index[:rank], op.attrs["strides"], index[rank:], op.attrs["dilations"])
    return tuple(position * stride + tap * dilation for position, stride, tap, dilation in steps)


WINDOWS = View("windows", _windows_type, _windows, _windows_index)
"""Sliding windows, of shape `counts + window`. Pooling is a reduction over them."""
