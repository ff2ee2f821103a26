"""The base of the layers that give categories: as numbers, or encoded along a last axis."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from graphkiln import ops
from graphkiln._composites import RaggedTensor, SparseTensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import extents
from graphkiln.ir.errors import UnimplementedError
from graphkiln.keras._core import ragged
from graphkiln.keras._core.layer import Layer
from graphkiln.keras._core.structures import is_composite

_OLDER_MODES = {"binary": "multi_hot", "tf-idf": "tf_idf"}


class Encoding(Layer, listed=False):
    output_mode: str = "int"
    sparse: bool = False

    _modes: ClassVar[tuple[str, ...]] = ("int", "one_hot", "multi_hot", "count")

    def _prepare(self) -> None:
        self.output_mode = _OLDER_MODES.get(self.output_mode, self.output_mode)
        self._check_choice("output_mode", *self._modes)
        if self.sparse and self.output_mode == "int":
            raise misuse("the output can be sparse only with an output_mode other than 'int'")

    def _encoded(self, ids: Any, depth: int, dtype: Any, weights: Any = None) -> Any:
        """An id that is not below `depth`, or is negative, counts for nothing."""
        if self.output_mode == "int":
            return ragged.on_values(lambda x: ops.cast(x, dtype), ids)
        ids = ragged.on_values(lambda x: ops.cast(x, np.int64), ids)
        if self.output_mode == "one_hot" and not isinstance(ids, SparseTensor):
            if not is_composite(ids):
                ids = ids[None] if not ids.shape else ids[..., 0] if ids.shape[1:][-1:] == (1,) else ids
            if not self.sparse:
                return ragged.on_values(lambda x: ops.cast(ops.one_hot(x, depth), dtype), ids)
            ids = ragged.to_dense(ids, -1)[..., None]
        elif not is_composite(ids) and len(ids.shape) > 2:  # Keras 3 counts along the second axis
            order = [0, *range(2, len(ids.shape)), 1]
            ids, weights = ops.transpose(ids, order), None if weights is None else ops.transpose(weights, order)
        counts = _counts(ids, depth, weights, self.sparse)
        is_binary = self.output_mode.endswith("_hot")
        return ragged.on_values(lambda x: ops.cast(ops.minimum(x, 1) if is_binary else x, dtype), counts)


def _rows(ids: Any) -> tuple[Any, list[Any]]:
    """The row that each value is in, and the shape that the rows make up."""
    if is_composite(ids) and ragged.rank(ids) != 2:
        raise UnimplementedError(f"a sparse or ragged tensor must have 2 axes to be encoded, got {ragged.rank(ids)}")
    if isinstance(ids, RaggedTensor):
        return ragged.row_ids(ids), [ragged.row_count(ids)]
    if isinstance(ids, SparseTensor):
        return ids.indices[:, 0], [ids.dense_shape[0]]
    outer = [ops.cast(extent, np.int64) for extent in extents(ids)[:-1]]
    return (ops.reshape(ops.range(ops.reduce_prod(outer)), [*outer, 1]) if outer else 0), outer


def _counts(ids: Any, depth: int, weights: Any, sparse: bool) -> Any:
    """How often each id is in each row."""
    (rows, outer), values = _rows(ids), ragged.values_of(ids)
    shape = ops.stack([*outer, ops.constant(depth, np.int64)])
    places = ops.reshape(ops.where((values >= 0) & (values < depth), rows * depth + values, -1), [-1])
    amounts = ops.ones_like(places, np.int32) if weights is None else ops.reshape(ragged.values_of(weights), [-1])
    if not sparse:
        return ops.reshape(ops.unsorted_segment_sum(amounts, places, ops.reduce_prod(shape)), shape)
    amounts, places = (ops.boolean_mask(x, places >= 0) for x in (amounts, places))
    taken = ops.unique(ops.sort(places))[0]
    totals = ops.unsorted_segment_sum(amounts, ops.searchsorted(taken, places), ops.size(taken))
    strides = ops.cumprod(shape, exclusive=True, reverse=True)
    return SparseTensor(taken[:, None] // strides % shape, totals, shape)
