"""The rows of sparse and ragged results, as plain lists."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from graphkiln._composites import RaggedTensor, SparseTensor
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import FailedPreconditionError


def shape_of(result: Array | RaggedTensor | SparseTensor) -> tuple[int | None, ...]:
    if isinstance(result, RaggedTensor):
        return (len(result), None)
    return tuple(result.dense_shape.tolist()) if isinstance(result, SparseTensor) else result.shape


def rows_of(result: RaggedTensor | SparseTensor) -> Array:
    rows = _nested(result) if isinstance(result, RaggedTensor) else _sparse_rows(result)
    return np.fromiter(rows, object, len(rows))


def as_one_row(result: RaggedTensor | SparseTensor) -> Array:
    whole = _nested(result) if isinstance(result, RaggedTensor) else _entries(result.indices, result.values)
    return np.fromiter([whole], object, 1)


def _nested(values: Array | RaggedTensor) -> list[Any]:
    if isinstance(values, RaggedTensor):
        inner = _nested(values.values)
        return [inner[start:end] for start, end in itertools.pairwise(values.row_splits.tolist())]
    if values.dtype.name in ("bfloat16", "float16", "float32"):  # by way of text, so that 0.1 stays 0.1
        values = values.astype(np.float32).astype(str).astype(np.float64)
    items: list[Any] = values.tolist()
    return items


def _entries(indices: Array, values: Array) -> dict[str, Any]:
    return {"indices": indices.tolist(), "values": _nested(values)}


def _sparse_rows(result: SparseTensor) -> list[Any]:
    order = result.indices[:, 0].argsort(kind="stable")
    indices, values = result.indices[order], result.values[order]
    bounds = indices[:, 0].searchsorted(np.arange(result.dense_shape[0] + 1)).tolist()
    if bounds[-1] - bounds[0] != len(values):
        raise FailedPreconditionError(f"a sparse output has an index outside its shape {result.dense_shape.tolist()}")
    return [_entries(indices[start:end, 1:], values[start:end]) for start, end in itertools.pairwise(bounds)]
