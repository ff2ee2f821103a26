"""Lets executables that pack the same weights in the same way hold one copy between them."""

from __future__ import annotations

import threading
from collections.abc import Hashable
from weakref import WeakValueDictionary

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.runtime.locks import freed_in_child

_SMALLEST_SHARED_BYTES = 4096
_SAMPLED_BYTES = 512
_COMPARED_AT_ONCE = 1 << 20

_alive: WeakValueDictionary[Hashable, Array] = WeakValueDictionary()
_lock = freed_in_child(threading.Lock())


def share(array: Array) -> Array:
    """An array with the same bytes that is already in use, or else `array`, which must never be written again."""
    if array.nbytes < _SMALLEST_SHARED_BYTES or not array.flags.c_contiguous or array.dtype == object:
        return array
    raw = _bytes_of(array)
    sample = raw[:: (len(raw) // _SAMPLED_BYTES) | 1].tobytes()
    with _lock:
        known = _alive.setdefault((array.dtype, array.shape, sample), array)
    return known if known is array or _same(_bytes_of(known), raw) else array


def _bytes_of(array: Array) -> Array:
    return array.reshape(-1).view(np.uint8)


def _same(a: Array, b: Array) -> bool:
    pieces = (slice(start, start + _COMPARED_AT_ONCE) for start in range(0, len(a), _COMPARED_AT_ONCE))
    return all(np.array_equal(a[piece], b[piece]) for piece in pieces)
