"""The state of TensorFlow's random ops: a Philox key and counter for each node. The generator itself is compiled."""

from __future__ import annotations

import secrets
import threading

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.runtime.executable import Handler, HostCall
from graphkiln.runtime.resources import Resources

_WORD = 1 << 64


class _Counter:
    def __init__(self, seed: int, seed2: int) -> None:
        if seed == seed2 == 0:
            seed, seed2 = secrets.randbits(64), secrets.randbits(64)
        self._key = seed % _WORD
        self._count = seed2 % _WORD * _WORD
        self._lock = threading.Lock()

    def reserve(self, blocks: Array) -> list[Array]:
        """The key and both halves of the counter, which then moves on by `blocks`."""
        with self._lock:
            high, low = divmod(self._count, _WORD)
            self._count += int(blocks)
        return [np.array([self._key, low, high % _WORD], np.uint64)]

    def close(self) -> None:
        """Nothing ever waits on a counter."""


def bind_random_counter(call: HostCall, resources: Resources) -> Handler:
    seeds = call.attrs["seed"], call.attrs["seed2"]
    return resources.shared(("random", call.attrs["node"], seeds), lambda: _Counter(*seeds)).reserve
