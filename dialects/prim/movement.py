"""Primitives that move elements in ways that one index map cannot say."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.dialects.prim.primitive import Primitive, require, require_same
from graphkiln.dialects.prim.reductions import COMBINERS, check_combiner
from graphkiln.ir import dims
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Shape
from graphkiln.ir.types import TensorType


def _pad_type(x: Value, fill: Value, *, low: Shape, step: tuple[int, ...], shape: Shape) -> TensorType:
    require_same("the rank and the lengths of low, step and shape", (x.rank, len(low), len(step), len(shape)))
    require(fill.type == TensorType((), x.dtype), "the fill must be a scalar of the operand's type")
    require(all(stride > 0 for stride in step), "steps must be positive")
    return TensorType(shape, x.dtype)


def _pad(x: Array, fill: Array, *, low: tuple[int, ...], step: tuple[int, ...], shape: tuple[int, ...]) -> Array:
    result = np.full(shape, fill, x.dtype)
    sources, targets = [], []
    for extent, offset, stride, size in zip(x.shape, low, step, shape):
        first = max(0, -(offset // stride))
        end = max(first, min(extent, -((offset - size) // stride)))
        sources.append(slice(first, end))
        targets.append(slice(offset + first * stride, offset + end * stride, stride) if end > first else slice(0))
    result[tuple(targets)] = x[tuple(sources)]
    return result


PAD = Primitive("pad", _pad_type, _pad, symbolic=_pad)
"""Element `i` goes to `low + step * i` of a result filled with `fill`; what falls outside is dropped."""


def _concat_type(*parts: Value, axis: int) -> TensorType:
    require(0 <= axis < parts[0].rank, f"axis {axis} is not one of {parts[0].rank} axes")
    require_same("the element types", [part.dtype for part in parts])
    require_same("the other extents", [[*part.shape[:axis], *part.shape[axis + 1 :]] for part in parts])
    shape = parts[0].shape
    return TensorType((*shape[:axis], dims.total(p.shape[axis] for p in parts), *shape[axis + 1 :]), parts[0].dtype)


def _concat(*parts: Array, axis: int) -> Array:
    return np.concatenate(parts, axis)


CONCAT = Primitive("concat", _concat_type, _concat, symbolic=_concat)


def _gather_type(x: Value, indices: Value, *, axis: int, batch_dims: int, precision: Any = None) -> TensorType:
    require(0 <= batch_dims <= axis < x.rank, f"need 0 <= batch_dims <= axis < {x.rank}, got {batch_dims} and {axis}")
    require(indices.dtype.is_integer, f"indices must be integers, got {indices.dtype}")
    require_same("the batch extents", (x.shape[:batch_dims], indices.shape[:batch_dims]))
    return TensorType(x.shape[:axis] + indices.shape[batch_dims:] + x.shape[axis + 1 :], x.dtype)


def _gather(x: Array, indices: Array, *, axis: int, batch_dims: int, precision: Any = None) -> Array:
    if not batch_dims and indices.ndim and x.size:
        return x.take(indices.astype(np.int64, copy=False), axis, mode="clip")
    result = np.empty(x.shape[:axis] + indices.shape[batch_dims:] + x.shape[axis + 1 :], x.dtype)
    if result.size:
        for batch in np.ndindex(x.shape[:batch_dims]):
            result[batch] = np.take(x[batch], np.asarray(indices[batch], np.int64), axis - batch_dims, mode="clip")
    return result


GATHER = Primitive("gather", _gather_type, _gather, symbolic=_gather)
"""As `tf.gather`, with indices clamped to the axis, which must not be empty unless the result is.

A `precision` asks the pass `quantize` for a narrower table.
"""


def _scatter_type(x: Value, indices: Value, updates: Value, *, combine: str) -> TensorType:
    if combine != "assign":
        check_combiner(combine, x.dtype)
    require(x.rank > 0 and indices.rank == 1 and indices.dtype.is_integer, "scatter takes rows and a vector of indices")
    require_same("the element types", (x.dtype, updates.dtype))
    require_same("the updates' shape and the rows named", (updates.shape, indices.shape + x.shape[1:]))
    return x.tensor_type


def _scatter(x: Array, indices: Array, updates: Array, *, combine: str) -> Array:
    result = x.copy()
    pending = np.flatnonzero((indices >= 0) & (indices < len(x)))
    if combine == "assign":  # NumPy also keeps the last update of a row
        result[indices[pending]] = updates[pending]
        return result
    if x.dtype.kind in "iu":
        COMBINERS[combine].ufunc.at(result, indices[pending], updates[pending])
        return result
    pending = pending[np.argsort(indices[pending], kind="stable")]
    rows, starts, counts = np.unique(indices[pending], return_index=True, return_counts=True)
    while rows.size:  # each round applies the earliest remaining update of every row
        result[rows] = COMBINERS[combine].scalar.evaluate(result[rows], updates[pending[starts]])
        has_more = counts > 1
        rows, starts, counts = rows[has_more], starts[has_more] + 1, counts[has_more] - 1
    return result


def _scatter_dims(x: Array, indices: Array, updates: Array, *, combine: str) -> Array | None:
    return _scatter(x, indices.astype(np.int64), updates, combine=combine) if combine == "assign" else None


SCATTER = Primitive("scatter", _scatter_type, _scatter, symbolic=_scatter_dims)
"""A copy of `x` with `updates[i]` combined into row `indices[i]`, in order. Rows out of range are dropped."""
