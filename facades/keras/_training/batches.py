"""Cuts data into batches, and puts results together."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from graphkiln._composites import RaggedTensor, SparseTensor, parts_of
from graphkiln._spec import TensorSpec
from graphkiln._tracing.composite_specs import spec_of_value
from graphkiln._tracing.errors import misuse
from graphkiln.ir.attributes import Array
from graphkiln.keras._core.structures import each, flat, is_composite
from graphkiln.keras._core.symbolic import KerasTensor


def is_in_batches(data: Any) -> bool:
    """Whether it is a generator, a dataset or a `keras.utils.Sequence`, and not arrays."""
    is_arrays = isinstance(data, Mapping | list | tuple) or hasattr(data, "shape") or parts_of(data) is not None
    return not is_arrays and (isinstance(data, Iterable) or hasattr(data, "__getitem__"))


def is_indexed(batches: Any) -> bool:
    return hasattr(batches, "__getitem__") and hasattr(batches, "__len__")


def batches_of(data: Any, size: int = 32, order: Any = None) -> Iterator[Any]:
    """Those that `data` gives itself; or the rows of a structure of arrays, in `order` if there is one."""
    if is_in_batches(data):
        yield from map(data.__getitem__, range(len(data))) if is_indexed(data) else data
        return
    count = count_of(data)
    if size < 1:
        raise misuse(f"batch_size must be positive, got {size}")
    if count <= size and order is None:
        yield data
        return
    for start in range(0, count, size):
        rows = slice(start, start + size) if order is None else order[start : start + size]
        yield each(data, lambda x: _rows(x, rows))  # noqa: B023 - it is called at once


def count_of(data: Any) -> int:
    """The rows of each of a structure of arrays."""
    counts = sorted({_count(x) for x in flat(data)})
    if len(counts) != 1:
        raise misuse(f"all arrays must have the same number of rows, got {counts}")
    return counts[0]


def unpacked(batch: Any) -> tuple[Any, Any, Any]:
    """The inputs, the targets and the samples' weights."""
    if not isinstance(batch, tuple):
        return batch, None, None
    if not 1 <= len(batch) <= 3:
        raise misuse(f"a batch must be x, (x, y) or (x, y, sample_weight), got a tuple of {len(batch)}")
    x, y, sample_weight = (*batch, None, None)[:3]
    return x, y, sample_weight


def weights_of_classes(y: Array, class_weight: Mapping[Any, float]) -> Array:
    """For each label or one-hot row, the weight of its class, or 1."""
    if not isinstance(class_weight, Mapping):
        raise misuse(f"class_weight must be a dict by the number of the class, got {class_weight!r}")
    labels = np.round(y if y.ndim == 1 else y[..., 0] if y.shape[-1] == 1 else y.argmax(-1))
    classes, places = np.unique(labels, return_inverse=True)
    known = {int(label): weight for label, weight in class_weight.items()}
    return np.array([known.get(label, 1.0) for label in classes], np.float32)[places].reshape(labels.shape)


def _count(x: Any) -> int:
    if not isinstance(x, SparseTensor | RaggedTensor) and not np.ndim(x):
        raise misuse("the data must have a batch axis, got a scalar")
    return int(x.dense_shape[0]) if isinstance(x, SparseTensor) else len(x)


def _rows(x: Any, rows: Any) -> Any:
    if not is_composite(x):
        return x[rows]
    chosen = np.arange(_count(x))[rows]
    if isinstance(x, RaggedTensor):
        starts, ends = x.row_splits[chosen], x.row_splits[chosen + 1]
    else:
        starts, ends = (np.searchsorted(x.indices[:, 0], chosen, side) for side in ("left", "right"))
    splits = np.concatenate([[0], np.cumsum(ends - starts)])
    items = np.arange(splits[-1]) + np.repeat(starts - splits[:-1], ends - starts)
    if isinstance(x, RaggedTensor):
        return RaggedTensor(_rows(x.values, items), splits.astype(x.row_splits.dtype))
    indices = np.column_stack([np.repeat(np.arange(len(chosen)), ends - starts), x.indices[items, 1:]])
    return SparseTensor(indices, x.values[items], [len(chosen), *x.dense_shape[1:]])


def joined(parts: Sequence[Any]) -> Any:
    """The rows of all, in turn."""
    if len(parts) == 1:
        return parts[0]
    if not is_composite(parts[0]):
        return np.concatenate([np.atleast_1d(part) for part in parts])
    values = joined([part.values for part in parts])
    if isinstance(parts[0], RaggedTensor):
        return RaggedTensor(values, np.cumsum([0, *np.concatenate([np.diff(part.row_splits) for part in parts])]))
    shapes = np.array([part.dense_shape for part in parts])
    starts = np.cumsum([0, *shapes[:, 0]])
    indices = [np.column_stack([part.indices[:, 0] + n, part.indices[:, 1:]]) for part, n in zip(parts, starts)]
    return SparseTensor(np.concatenate(indices), values, [starts[-1], *shapes.max(0)[1:]])


def specs_of(values: Sequence[Any], inputs: Sequence[KerasTensor]) -> tuple[Any, ...]:
    """For each value, its input's spec if that fits. A batch of another size than a declared one gets its own."""

    def spec(value: Any, declared: Any) -> Any:
        if declared.is_compatible_with(value):
            return declared
        own: Any = spec_of_value(value)
        return TensorSpec([None, *declared.shape[1:]], own.dtype) if isinstance(own, TensorSpec) else own

    return tuple(spec(value, x.type_spec) for value, x in zip(values, inputs))
