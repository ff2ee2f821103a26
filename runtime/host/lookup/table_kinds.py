"""The three kinds of lookup table, as dicts that threads may share."""

from __future__ import annotations

import itertools
import math
import threading
from collections.abc import Hashable
from typing import Any

import numpy as np

from graphkiln.dialects.tf.dtypes import tf_name
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import AbortedError, FailedPreconditionError, InvalidArgumentError, UnimplementedError
from graphkiln.ir.limits import check_allocation
from graphkiln.ir.types import DType, dtype_of
from graphkiln.runtime.host.arrays import items_of, objects
from graphkiln.runtime.host.text.hashing import hashes
from graphkiln.runtime.locks import freed_in_child


class Table:
    """A mutable table. A key or a value that is not a scalar is kept as the tuple of its elements."""

    key_shape: tuple[int, ...] = ()
    is_initialized = True

    def __init__(self, key_dtype: DType, value_dtype: DType, value_shape: tuple[int, ...] = ()) -> None:
        self.key_dtype, self.value_dtype, self.value_shape = key_dtype, value_dtype, value_shape
        self._entries: dict[Hashable, Any] = {}
        self._lock = freed_in_child(threading.Lock())

    def __len__(self) -> int:
        return len(self._entries)

    @property
    def entries(self) -> dict[Hashable, Any]:
        """For a kernel to read, which no other thread can interrupt."""
        return self._entries

    def close(self) -> None:
        """No call ever waits for a table."""

    def find(self, keys: Array, default: Array) -> Array:
        """`default` is one value, or one for each key."""
        listed, batch = self._listed_keys(keys), keys.shape[: keys.ndim - len(self.key_shape)]
        if default.shape not in (self.value_shape, batch + self.value_shape):
            raise InvalidArgumentError(
                f"Expected shape {list(self.value_shape)} or {list(batch + self.value_shape)} for default value, "
                f"got {list(default.shape)}"
            )
        if self.value_shape:
            size = len(listed) * math.prod(self.value_shape) * default.itemsize
            check_allocation(size, "the values that were looked up", given=keys.nbytes)
        defaults = _listed(default, self.value_dtype, self.value_shape, "Value")
        with self._lock:
            found = list(
                map(self._entries.get, listed, itertools.repeat(defaults[0]) if len(defaults) == 1 else defaults)
            )
        return _packed(found, self.value_dtype, self.value_shape).reshape(batch + self.value_shape)

    def insert(self, keys: Array, values: Array) -> None:
        pairs = self._pairs(keys, values)
        with self._lock:
            self._entries.update(pairs)

    def remove(self, keys: Array) -> None:
        listed = self._listed_keys(keys)
        with self._lock:
            for key in listed:
                self._entries.pop(key, None)

    def load(self, keys: Array, values: Array) -> None:
        """Replace the contents by what `export` gave."""
        self._entries = dict(self._pairs(keys, values))

    def contents(self) -> tuple[Array, Array]:
        with self._lock:
            keys, values = list(self._entries), list(self._entries.values())
        return _packed(keys, self.key_dtype, self.key_shape), _packed(values, self.value_dtype, self.value_shape)

    def export(self) -> tuple[Array, Array]:
        return self.contents()

    def _listed_keys(self, keys: Array) -> list[Any]:
        return _listed(keys, self.key_dtype, self.key_shape, "Key")

    def _pairs(self, keys: Array, values: Array) -> list[tuple[Any, Any]]:
        expected = keys.shape[: keys.ndim - len(self.key_shape)] + self.value_shape
        if values.shape != expected:
            raise InvalidArgumentError(f"Expected shape {list(expected)} for value, got {list(values.shape)}")
        return list(zip(self._listed_keys(keys), _listed(values, self.value_dtype, self.value_shape, "Value")))


def _listed(array: Array, dtype: DType, shape: tuple[int, ...], what: str) -> list[Any]:
    if array.dtype != dtype.numpy:
        raise InvalidArgumentError(f"{what} must be type {tf_name(dtype)} but got {tf_name(dtype_of(array.dtype))}")
    if not shape:
        return items_of(array)
    if array.shape[-len(shape) :] != shape:
        raise InvalidArgumentError(f"{what} shape {list(array.shape)} must end with the table's, {list(shape)}")
    return list(map(tuple, array.reshape(math.prod(array.shape[: -len(shape)]), math.prod(shape)).tolist()))


def _packed(items: list[Any], dtype: DType, shape: tuple[int, ...]) -> Array:
    return np.fromiter(itertools.chain.from_iterable(items) if shape else items, dtype.numpy).reshape(
        len(items), *shape
    )


class FixedTable(Table):
    """One that is filled once."""

    is_initialized = False

    def find(self, keys: Array, default: Array) -> Array:
        if not self.is_initialized:
            raise FailedPreconditionError("Table not initialized. Run its initializer first, or name that in init=")
        return super().find(keys, default)

    def insert(self, keys: Array, values: Array) -> None:
        raise UnimplementedError("Insert not supported by InitializableLookupTable implementations")

    def remove(self, keys: Array) -> None:
        raise UnimplementedError("Remove not supported by InitializableLookupTable implementations")

    def load(self, keys: Array, values: Array) -> None:
        entries: dict[Hashable, Any] = {}
        for key, value in self._pairs(keys, values):
            if (earlier := entries.setdefault(key, value)) is not value and earlier != value:
                raise FailedPreconditionError(
                    f"HashTable has different value for same key. Key {key!r} has {earlier!r} and trying to add value "
                    f"{value!r}"
                )
        with self._lock:
            if not self.is_initialized:
                self._entries, self.is_initialized = entries, True
            elif len(entries) != len(self):  # which is all that TensorFlow compares
                raise FailedPreconditionError("Table was already initialized with different data.")

    def export(self) -> tuple[Array, Array]:
        if not self.is_initialized:
            raise AbortedError("HashTable is not initialized.")
        return self.contents()


class DenseTable(Table):
    """TensorFlow's open-addressed table. It exports its buckets, so they are laid out where TensorFlow would look."""

    def __init__(
        self, empty: Array, deleted: Array | None, value_dtype: DType, value_shape: tuple[int, ...], buckets: int,
        load_factor: float,
    ) -> None:  # fmt: skip
        super().__init__(dtype_of(empty.dtype), value_dtype, value_shape)
        if empty.ndim > 1 or (deleted is not None and deleted.shape != empty.shape):
            raise InvalidArgumentError("Empty and deleted keys must be scalars, or vectors of one length")
        self.key_shape, self._empty, self._buckets, self._load_factor = empty.shape, empty, buckets, load_factor
        reserved = [_listed(key, self.key_dtype, empty.shape, "Key")[0] for key in (empty, deleted) if key is not None]
        self._reserved = frozenset(reserved)
        if len(self._reserved) < len(reserved):
            raise InvalidArgumentError("Empty and deleted keys cannot be equal")

    def _listed_keys(self, keys: Array) -> list[Any]:
        listed = super()._listed_keys(keys)
        if not self._reserved.isdisjoint(listed):
            raise InvalidArgumentError("Using the empty_key or the deleted_key as a table key is not allowed")
        return listed

    def insert(self, keys: Array, values: Array) -> None:
        with self._lock:
            while len(self) + keys.size // (self._empty.size or 1) > self._buckets * self._load_factor:
                self._buckets *= 2
        super().insert(keys, values)

    def load(self, keys: Array, values: Array) -> None:
        count = len(keys) if keys.ndim else 0
        if (keys.size, values.size) != (count * self._empty.size, count * math.prod(self.value_shape)):
            raise InvalidArgumentError(f"{list(keys.shape)} keys and {list(values.shape)} values are not buckets")
        keys, values = keys.reshape(count, *self.key_shape), values.reshape(count, *self.value_shape)
        is_used = np.array([key not in self._reserved for key in super()._listed_keys(keys)], bool)
        super().load(keys[is_used], values[is_used])
        self._buckets = 1 << max(count - 1, int(len(self) / self._load_factor), 3).bit_length()

    def export(self) -> tuple[Array, Array]:
        keys, values = self.contents()
        keys, count = keys.reshape(len(keys), self._empty.size), self._buckets
        check_allocation(8 * count * (self._empty.size + math.prod(self.value_shape)), "the table's buckets")
        taken: dict[int, None] = {}
        for bucket in (_bucket_hashes(keys) % np.uint64(count)).tolist():
            probes = itertools.count(1)
            while bucket in taken:
                bucket = (bucket + next(probes)) % count
            taken[bucket] = None
        nothing = objects([b""]) if values.dtype == object else np.zeros(1, values.dtype)
        all_keys, all_values = np.tile(self._empty, (count, 1)), np.tile(nothing, (count, math.prod(self.value_shape)))
        all_keys[list(taken)], all_values[list(taken)] = keys, values.reshape(len(keys), all_values.shape[1])
        return all_keys, all_values


def _bucket_hashes(keys: Array) -> Array:
    columns = (hashes(keys, is_legacy=True) if keys.dtype == object else keys).astype(np.uint64).T
    if len(columns) == 1:
        return np.asarray(columns[0])
    combined = np.zeros(len(keys), np.uint64)
    for column in columns:
        combined ^= column + np.uint64(0x9E3779B97F4A7800) + (combined << np.uint64(10)) + (combined >> np.uint64(4))
    return combined
