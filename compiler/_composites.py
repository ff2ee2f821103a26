"""Sparse and ragged values, which a compiled model takes and gives as several tensors."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphkiln.frontend.ports import RAGGED_VALUES, SPARSE_PARTS, ragged_parts
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.feeds import as_strings, natural_array


def _as_values(values: Any) -> Array:
    array = natural_array(values)
    return as_strings(values) if array.dtype.kind in "SUO" else array


def _traced_among(*parts: Any) -> Any:
    return next((part for part in parts if getattr(part, "is_traced", False)), None)


def _hold_traced(composite: Any, traced: Any, **parts: tuple[Any, Any]) -> None:
    """In a traced function the parts are tensors, whose values cannot be checked yet."""
    for name, (part, dtype) in parts.items():
        object.__setattr__(composite, name, part if isinstance(part, RaggedTensor) else traced._convert(part, dtype))


@dataclass(frozen=True, init=False, eq=False)
class SparseTensor:
    """`values[i]` is at `indices[i]` in a tensor of shape `dense_shape`. It unpacks as these three do in TensorFlow."""

    indices: Array
    values: Array
    dense_shape: Array

    def __init__(self, indices: Any, values: Any, dense_shape: Any) -> None:
        if (traced := _traced_among(indices, values, dense_shape)) is not None:
            parts = (indices, np.int64), (values, None), (dense_shape, np.int64)
            _hold_traced(self, traced, **dict(zip(SPARSE_PARTS, parts)))
            return
        places, items, shape = np.asarray(indices, np.int64), _as_values(values), np.asarray(dense_shape, np.int64)
        places = places if places.size or items.size else places.reshape(0, shape.size)
        if items.ndim != 1 or shape.ndim != 1 or places.shape != (items.size, shape.size):
            raise InvalidArgumentError(
                "a sparse tensor needs a vector of values, and a row of indices for each that is as long as the dense "
                f"shape; got indices {list(places.shape)}, values {list(items.shape)} and shape {shape.tolist()}"
            )
        for name, array in zip(SPARSE_PARTS, (places, items, shape)):
            object.__setattr__(self, name, array)

    def components(self) -> list[Array]:
        return [self.indices, self.values, self.dense_shape]

    def __iter__(self) -> Iterator[Array]:
        return iter(self.components())

    def __len__(self) -> int:
        return len(SPARSE_PARTS)

    def __getitem__(self, position: int | slice) -> Any:
        return tuple(self)[position]

    def to_dense(self, default: Any = None) -> Array:
        """By default the other elements are 0 or the empty string."""
        dense = np.zeros(self.dense_shape, self.values.dtype)
        dense[...] = (b"" if dense.dtype == object else 0) if default is None else default
        dense[tuple(self.indices.T)] = self.values
        return dense


@dataclass(frozen=True, init=False, eq=False)
class RaggedTensor:
    """Row `i` is `values[row_splits[i]:row_splits[i + 1]]`. The values may be ragged too."""

    values: Array | RaggedTensor
    row_splits: Array

    def __init__(self, values: Any, row_splits: Any) -> None:
        flat_values = values.flat_values if isinstance(values, RaggedTensor) else values
        if (traced := _traced_among(flat_values, row_splits)) is not None:
            splits_dtype = None if hasattr(row_splits, "dtype") else np.int64
            _hold_traced(self, traced, values=(values, None), row_splits=(row_splits, splits_dtype))
            return
        items, splits = values if isinstance(values, RaggedTensor) else _as_values(values), np.asarray(row_splits)
        count = len(items) if isinstance(items, RaggedTensor) or items.ndim else -1
        is_vector = splits.ndim == 1 and splits.size > 0 and splits.dtype.kind in "iu"
        if not is_vector or splits[0] != 0 or splits[-1] != count or (splits[1:] < splits[:-1]).any():
            raise InvalidArgumentError(f"row splits must be integers that rise from 0 to {count}, got {splits}")
        object.__setattr__(self, "values", items)
        object.__setattr__(self, "row_splits", splits)

    @staticmethod
    def from_rows(rows: Sequence[Sequence[Any]]) -> RaggedTensor:
        """With one ragged axis."""
        return RaggedTensor([item for row in rows for item in row], np.cumsum([0, *map(len, rows)]))

    def __len__(self) -> int:
        return len(self.row_splits) - 1

    @property
    def flat_values(self) -> Array:
        return self.values.flat_values if isinstance(self.values, RaggedTensor) else self.values

    @property
    def nested_row_splits(self) -> tuple[Array, ...]:
        return (self.row_splits, *(self.values.nested_row_splits if isinstance(self.values, RaggedTensor) else ()))

    def components(self) -> list[Array]:
        return [self.flat_values, *self.nested_row_splits]

    def to_list(self) -> list[Any]:
        items = self.values.to_list() if isinstance(self.values, RaggedTensor) else self.values.tolist()
        return [items[start:end] for start, end in itertools.pairwise(self.row_splits.tolist())]


def parts_of(value: Any) -> dict[str, Any] | None:
    """The parts of a sparse or ragged value, ours or TensorFlow's, by name. None for anything else."""
    if hasattr(value, "dense_shape") and hasattr(value, "indices"):
        return {part: getattr(value, part) for part in SPARSE_PARTS}
    if hasattr(value, "nested_row_splits"):
        splits = value.nested_row_splits
        return dict(zip(ragged_parts(len(splits)), (value.flat_values, *splits)))
    return None


def from_parts(parts: Mapping[str, Any]) -> SparseTensor | RaggedTensor:
    if RAGGED_VALUES not in parts:
        return SparseTensor(**parts)
    values, *nested = parts.values()
    for splits in reversed(nested):
        values = RaggedTensor(values, splits)
    ragged: RaggedTensor = values
    return ragged


def flat_feeds(feeds: Mapping[Any, Any], names: Sequence[str]) -> dict[Any, Any]:
    """`feeds` with each sparse or ragged value under the names of its parts.

    A signature of TensorFlow 2 takes the parts of `x` as plain tensors, which it names `x`, `x_1` and so on.
    """
    flat: dict[Any, Any] = {}
    for key, value in feeds.items():
        if (parts := parts_of(value)) is None:
            flat[key] = value
            continue
        spellings = [[f"{key}.{part}" for part in parts], [key, *(f"{key}_{i}" for i in range(1, len(parts)))]]
        if (keys := next((keys for keys in spellings if set(keys) <= set(names)), None)) is None:
            raise InvalidArgumentError(
                f"the feed for '{key}' has the parts {', '.join(parts)}, but the model takes {', '.join(names)}"
            )
        flat.update(zip(keys, parts.values()))
    return flat


_PART = re.compile(rf"(.*)\.({'|'.join(SPARSE_PARTS)}|{RAGGED_VALUES}|row_splits_\d+)", re.DOTALL)


def composite_runs(names: Sequence[str]) -> list[tuple[str, ...]]:
    """For each value that these tensors make up, the names of its parts; none for a plain tensor."""
    runs: list[tuple[str, ...]] = []
    for key, run in itertools.groupby(map(_PART.fullmatch, names), lambda found: found and found[1]):
        parts = tuple(found[2] if found else "" for found in run)
        is_whole = key is not None and len(parts) > 1 and parts in (SPARSE_PARTS, ragged_parts(len(parts) - 1))
        runs += [parts] if is_whole else [()] * len(parts)
    return runs


def assembled(runs: Sequence[tuple[str, ...]], tensors: Sequence[Any]) -> list[Any]:
    rest = iter(tensors)
    return [from_parts(dict(zip(parts, rest))) if parts else next(rest) for parts in runs]
