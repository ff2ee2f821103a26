"""Parses batches of `tf.Example`. Native code reads the records, and each feature's values come out as one array."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple, NoReturn

import numpy as np

from graphkiln.dialects.tf.dtypes import tf_name
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.limits import check_allocation
from graphkiln.ir.types import F32, I64, STRING, DType
from graphkiln.runtime.host.arrays import NEVER_PAST_A_LIMIT, items_of, objects, quoted, splits_of
from graphkiln.runtime.host.dispatch import handles
from graphkiln.runtime.host.kernels import text, wire
from graphkiln.runtime.host.text.hashing import hashes

_KINDS = {STRING: wire.BYTES_LIST, F32: wire.FLOAT_LIST, I64: wire.INT64_LIST}
_DTYPES = {kind: dtype for dtype, kind in _KINDS.items()}
FEATURES, FEATURE_LISTS = 1, 2
"""The fields of a record. An Example has only the first, which a SequenceExample calls its context."""


class Wanted(NamedTuple):
    """The features to read: first the sparse ones, then the dense, then the ragged."""

    dtypes: tuple[DType, ...]
    dense_shapes: tuple[tuple[int, ...], ...]
    """A first extent of -1 pads each record to the longest."""
    splits_dtypes: tuple[DType, ...]

    @property
    def sparse(self) -> range:
        return range(len(self.dtypes) - len(self.dense_shapes) - len(self.splits_dtypes))

    @property
    def dense(self) -> range:
        return range(len(self.sparse), len(self.sparse) + len(self.dense_shapes))

    @property
    def ragged(self) -> range:
        return range(self.dense.stop, len(self.dtypes))


class Lists(NamedTuple):
    """The contents of Features that are ordered by key."""

    kinds: Array
    lengths: Array
    values: list[Array]
    """For each key, those of all its Features."""
    offsets: list[int]
    """How many values come before each key's."""


@functools.lru_cache(256)
def _key_table(keys: tuple[bytes, ...]) -> tuple[Array, Array, int]:
    """What `wire.find_entries` takes."""
    strings, mask = objects(keys), (1 << (4 * len(keys)).bit_length()) - 1
    slots = np.full(mask + 1, -1, np.int64)
    for position, slot in enumerate((hashes(strings) & mask).tolist()):
        while slots[slot] >= 0:
            slot = slot + 1 & mask
        slots[slot] = position
    return strings, slots, mask


class Batch:
    """Serialised records, one field of them, and the keys to look for. Spans point into the records' own bytes."""

    def __init__(self, serialized: Array, names: Array, keys: Array, wanted: Wanted, field: int) -> None:
        if serialized.ndim > 1:
            raise InvalidArgumentError(f"Expected serialized to be a scalar or vector, got {list(serialized.shape)}")
        if names.size not in (0, serialized.size):
            raise InvalidArgumentError(f"Expected {serialized.size} names, one for each record, got {names.size}")
        if keys.size != len(wanted.dtypes):
            raise InvalidArgumentError(f"Expected {len(wanted.dtypes)} keys, one for each feature, got {keys.size}")
        self.size, self.is_single = serialized.size, not serialized.ndim
        self._records, self._names, self._keys, self._dtypes = serialized.ravel(), names, keys, wanted.dtypes
        if (span_bytes := 16 * keys.size * self.size) > NEVER_PAST_A_LIMIT:
            check_allocation(span_bytes, "the places of each feature in each record")
        self.spans = np.zeros((keys.size, self.size, 2), np.int64)
        bad = wire.find_entries(self._records, self.size, field, *_key_table(tuple(items_of(keys))), self.spans)
        if bad >= 0:
            raise InvalidArgumentError(f"Could not parse example input {bad}, value: '{quoted(self._records[bad])}'")

    def key(self, key: int) -> str:
        return quoted(self._keys.flat[key])

    def name(self, record: int) -> str:
        return quoted(self._names.flat[record]) if self._names.size else "<unknown>"

    def fail(self, key: int, record: int, problem: str) -> NoReturn:
        raise InvalidArgumentError(f"Name: {self.name(record)}, Key: {self.key(key)}, Index: {record}.  {problem}")

    def read(self, spans: Array, bounds: Array) -> Lists:
        """The Features of key `k` in record `r` are those from `bounds[k * size + r]` to the next bound."""

        def fail(feature: int, problem: str) -> NoReturn:
            self.fail(*divmod(int(bounds.searchsorted(feature, "right")) - 1, self.size), problem)

        count = spans.size // 2
        kinds, lengths, totals = np.empty(count, np.int64), np.empty(count, np.int64), np.zeros(4, np.int64)
        if (bad := wire.count_values(spans, count, kinds, lengths, totals)) >= 0:
            fail(bad, "Can't parse serialized Example.")
        by_key = bounds[np.arange(len(self._dtypes) + 1) * self.size]
        wanted = [_KINDS[dtype] for dtype in self._dtypes]
        expected = np.array(wanted, np.int64).repeat(by_key[1:] - by_key[:-1])
        if (clashes := (kinds - expected) * kinds).any():
            bad = int(clashes.nonzero()[0][0])
            found, declared = (tf_name(_DTYPES[kind[bad]]) for kind in (kinds, expected))
            fail(bad, f"Data types don't match. Data type: {found} but expected type: {declared}")
        pools = {kind: np.empty(totals[kind], dtype.numpy) for kind, dtype in _DTYPES.items()}
        wire.read_values(spans, count, *pools.values())
        offsets, used, values = splits_of(lengths)[by_key].tolist(), dict.fromkeys(pools, 0), []
        for kind, begin, end in zip(wanted, offsets, offsets[1:]):
            start = used[kind]
            used[kind] = stop = start + end - begin
            values.append(pools[kind][start:stop])
        return Lists(kinds, lengths, values, offsets)


def padded_rows(values: Array, lengths: Array, width: int, fill: object) -> Array:
    check_allocation(len(lengths) * width * values.itemsize, "a padded feature", given=values.nbytes)
    rows = np.empty((len(lengths), width), values.dtype)
    rows.fill(fill)  # `np.full` would drop a string's trailing NULs
    rows[np.arange(width) < lengths[:, None]] = values
    return rows


def _varying(batch: Batch, key: int, values: Array, lengths: Array, shape: tuple[int, ...], default: Array) -> Array:
    if default.size != 1:
        batch.fail(key, 0, f"A feature of variable length needs one value to pad with, got {default.size}")
    stride = math.prod(shape[1:])
    if (uneven := lengths % stride if stride else lengths).any():
        record = int(uneven.nonzero()[0][0])
        batch.fail(key, record, f"Number of values is not a multiple of stride length. Saw {lengths[record]} values "
                   f"but output shape is: {list(shape)}")  # fmt: skip
    width = int(lengths.max(initial=0))
    return padded_rows(values, lengths, width, default.item()).reshape(batch.size, width // (stride or 1), *shape[1:])


def _fixed(
    batch: Batch, key: int, values: Array, lengths: Array, present: Array, shape: tuple[int, ...], default: Array
) -> Array:
    size = math.prod(shape)
    if (wrong := present & (lengths != size)).any():
        record = int(wrong.argmax())
        batch.fail(key, record, f"Number of values != expected.  Values size: {lengths[record]} but output shape: "
                   f"{list(shape)}")  # fmt: skip
    if not default.size and not present.all():
        record, dtype = int(present.argmin()), "string" if values.dtype == object else values.dtype.name
        raise InvalidArgumentError(
            f"Name: {batch.name(record)}, Feature: {batch.key(key)} (data type: {dtype.removesuffix('32')}) is "
            f"required but could not be found. Index: {record}."
        )
    check_allocation(batch.size * size * values.itemsize, "a feature with its defaults", given=values.nbytes)
    result = np.empty((batch.size, *shape), values.dtype)
    if default.size:
        result[...] = default
    result[present] = values.reshape(np.count_nonzero(present), *shape)
    return result


def read_features(batch: Batch, wanted: Wanted, defaults: Sequence[Array]) -> list[Array]:
    """The indices of all sparse features as one matrix, each feature's longest list, the values, and the row splits.

    Each result costs more to hand over than to make, so what can be is made for all features at once.
    """
    size, count = batch.size, len(wanted.dtypes)
    lists = batch.read(batch.spans, np.arange(count * size + 1))
    lengths, values, offsets = lists.lengths.reshape(count, size), lists.values, lists.offsets
    longest = lengths.max(1, initial=0)
    sparse = len(wanted.sparse)
    indices = np.empty((offsets[sparse], 2), np.int64)
    if sparse:
        text.index_rows(lists.lengths, sparse * size, indices)
        indices[:, 0] %= size or 1
    results = [indices, longest, *values[:sparse]]
    most = longest.tolist()
    for key, shape, default in zip(wanted.dense, wanted.dense_shapes, defaults):
        if shape and shape[0] < 0:
            dense = _varying(batch, key, values[key], lengths[key], shape, default)
        elif default.size and default.shape != shape:
            batch.fail(key, 0, f"The default has shape {list(default.shape)}, but the feature has {list(shape)}")
        elif 0 < most[key] == math.prod(shape) and len(values[key]) == size * most[key]:
            dense = values[key].reshape(size, *shape)
        else:
            present = lists.kinds[key * size : (key + 1) * size] != wire.NO_LIST
            dense = _fixed(batch, key, values[key], lengths[key], present, shape, default)
        results.append(dense[0, ...] if batch.is_single else dense)
    results += values[wanted.ragged.start :]
    return results + [splits_of(lengths[key], dtype.numpy) for key, dtype in zip(wanted.ragged, wanted.splits_dtypes)]


@handles("examples.parse")
def parse(serialized: Array, names: Array, keys: Array, *defaults: Array, features: tuple[object, ...]) -> list[Array]:
    wanted = Wanted._make(features)
    return read_features(Batch(serialized, names, keys, wanted, FEATURES), wanted, defaults)
