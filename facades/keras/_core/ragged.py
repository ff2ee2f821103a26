"""What layers do with sparse and ragged tensors in a trace."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._composites import RaggedTensor, SparseTensor
from graphkiln._tracing.operands.common import extents, rank_of


def on_values(function: Callable[[Any], Any], x: Any) -> Any:
    """A function of each element, on any kind of tensor."""
    if isinstance(x, SparseTensor):
        return SparseTensor(x.indices, function(x.values), x.dense_shape)
    return RaggedTensor(on_values(function, x.values), x.row_splits) if isinstance(x, RaggedTensor) else function(x)


def values_of(x: Any) -> Any:
    return x.flat_values if isinstance(x, RaggedTensor) else x.values if isinstance(x, SparseTensor) else x


def rank(x: Any) -> int:
    if isinstance(x, RaggedTensor):
        return 1 + rank(x.values)
    return int(x.dense_shape.shape[0]) if isinstance(x, SparseTensor) else rank_of(x)


def row_lengths(x: Any) -> Any:
    return x.row_splits[1:] - x.row_splits[:-1]


def row_count(x: Any) -> Any:
    return ops.size(x.row_splits, np.int64) - 1


def row_ids(x: Any) -> Any:
    return ops.repeat(ops.range(row_count(x)), row_lengths(x), 0)


def from_row_lengths(values: Any, row_lengths: Any) -> RaggedTensor:
    return RaggedTensor(values, ops.pad(ops.cumsum(ops.cast(row_lengths, np.int64)), [[1, 0]]))


def _blank(x: Any, value: Any) -> Any:
    return ops.zeros([], x.dtype) if value is None else ops.convert_to_tensor(value, x.dtype)


def to_dense(x: Any, default_value: Any = None, shape: Any = None) -> Any:
    """A ragged tensor is padded or cut to the sizes in `shape` that are not None."""
    if isinstance(x, SparseTensor):
        return ops.raw.SparseToDense(
            x.indices, x.dense_shape, x.values, _blank(x.values, default_value), validate_indices=False
        )
    if not isinstance(x, RaggedTensor):
        return x
    values, splits = values_of(x), list(x.nested_row_splits)
    sizes = list(shape or [None] * rank(x))
    wanted = np.array([-1 if size is None else size for size in sizes], np.int64)
    dense = ops.raw.RaggedTensorToTensor(
        wanted, values, _blank(values, default_value), splits, row_partition_types=["ROW_SPLITS"] * len(splits)
    )
    known = [*[None] * (len(splits) + 1), *values.shape[1:]]
    return ops.ensure_shape(dense, [own if size is None else size for size, own in zip(sizes, known)])


def to_sparse(x: Any) -> SparseTensor:
    """Of a dense tensor, the elements that are not zero."""
    if isinstance(x, RaggedTensor):
        return SparseTensor(*ops.raw.RaggedTensorToSparse(list(x.nested_row_splits), x.flat_values))
    places = ops.where(ops.not_equal(x, _blank(x, None)))
    return SparseTensor(places, ops.gather_nd(x, places), ops.shape(x, np.int64))


def from_dense(tensor: Any, lengths: Any = None, padding: Any = None) -> RaggedTensor:
    """With one ragged axis. A row ends at its length, or before the `padding` at its end."""
    rows, width = extents(tensor)[:2]
    if padding is not None:
        is_own = ops.reduce_any(ops.not_equal(tensor, padding), list(range(2, rank_of(tensor))))
        lengths = ops.reduce_max(ops.cast(is_own, np.int32) * ops.range(1, width + 1), 1)
    lengths = ops.fill([rows], width) if lengths is None else ops.clip_by_value(ops.cast(lengths, np.int32), 0, width)
    return from_row_lengths(ops.boolean_mask(tensor, ops.sequence_mask(lengths, width)), lengths)
