"""Hash buckets and fingerprints."""

from __future__ import annotations

import math
import struct
from collections.abc import Sequence

import numpy as np

from graphkiln._formats.optional import optional_library
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.host.arrays import mapped, objects, only_item, quoted
from graphkiln.runtime.host.dispatch import handles
from graphkiln.runtime.host.kernels.fingerprints import hash_strings


def hashes(strings: Array, buckets: int = 0, *, is_legacy: bool = False) -> Array:
    """FarmHash's fingerprints, or their buckets, as the bits of int64."""
    result = np.empty(strings.shape, np.int64)
    hash_strings(strings.ravel(), strings.size, is_legacy, buckets, result)
    return result


def keyed_hashes(strings: Array, key: Sequence[int]) -> Array:
    """SipHash-2-4, as uint64."""
    siphash = optional_library("siphashc", "a keyed hash", "siphashc").siphash
    packed = struct.pack("<2Q", *(part % (1 << 64) for part in key))
    return mapped(lambda string: siphash(packed, string), strings, np.uint64)


@handles("hashing.to_bucket")
def to_bucket(strings: Array, *, buckets: int, is_legacy: bool) -> list[Array]:
    return [hashes(strings, buckets, is_legacy=is_legacy)]


@handles("hashing.to_keyed_bucket")
def to_keyed_bucket(strings: Array, *, buckets: int, key: Sequence[int]) -> list[Array]:
    return [np.asarray(keyed_hashes(strings, key) % np.uint64(buckets), np.int64)]


@handles("hashing.fingerprint")
def fingerprint(data: Array, method: Array) -> list[Array]:
    if (name := only_item(method, "`method`")) != b"farmhash64":
        raise InvalidArgumentError(f"Unsupported method: {quoted(name)}")
    if not data.ndim:
        raise InvalidArgumentError("`data` should have at least one dimension")
    rows = data.reshape(len(data), math.prod(data.shape[1:]))
    if data.dtype == object:
        rows = hashes(rows)
    if data.dtype != object or rows.shape[1] != 1:
        rows = hashes(objects(row.tobytes() for row in rows))
    return [rows.reshape(len(data), 1).view(np.uint8)]
