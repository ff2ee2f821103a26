"""The state of TensorFlow's random ops, such as each node's Philox key and counter. The generator is compiled."""

from __future__ import annotations

import secrets
import threading
from collections.abc import Hashable
from typing import cast

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.limits import check_allocation
from graphkiln.runtime.executable import Handler, HostCall
from graphkiln.runtime.host.dispatch import Host, binds
from graphkiln.runtime.locks import freed_in_child

_WORD = 1 << 64


class _Counter:
    def __init__(self, seed: int, seed2: int) -> None:
        if seed == seed2 == 0:
            seed, seed2 = secrets.randbits(64), secrets.randbits(64)
        self._key = seed % _WORD
        self._count = seed2 % _WORD * _WORD
        self._lock = freed_in_child(threading.Lock())

    def reserve(self, blocks: Array) -> list[Array]:
        """The key and both halves of the counter, which then moves on by `blocks`."""
        with self._lock:
            high, low = divmod(self._count, _WORD)
            self._count += int(blocks)
        return [np.array([self._key, low, high % _WORD], np.uint64)]

    def close(self) -> None:
        """Nothing ever waits on a counter."""


class _Scope(threading.local):
    """In TensorFlow, each iterator starts the random numbers of each of its dataset's functions afresh."""

    counters: dict[Hashable, _Counter] | None = None
    """Those of the iterator that is computing an element."""
    function: Hashable = None


SCOPE = _Scope()


@binds("random_counter")
def _bind(call: HostCall, host: Host) -> Handler:
    seeds = call.attrs["seed"], call.attrs["seed2"]
    key = ("random", call.attrs["node"], seeds)
    shared = host.resources.shared(key, lambda: _Counter(*seeds))

    def reserve(blocks: Array) -> list[Array]:
        if (counters := SCOPE.counters) is None or SCOPE.function is None:
            return shared.reserve(blocks)
        if (own := (SCOPE.function, key)) not in counters:
            counters[own] = _Counter(*seeds)
        return counters[own].reserve(blocks)

    return reserve


class _ClassCounts:
    def __init__(self, classes: int) -> None:
        check_allocation(8 * classes, "the sampler's counts")
        self._counts = np.ones(classes, np.int64)
        self._lock = freed_in_child(threading.Lock())

    def add(self, classes: Array) -> list[Array]:
        """Gives the counts as they were before."""
        with self._lock:
            before = self._counts.copy()
            np.add.at(self._counts, classes, 1)
        return [before]

    def close(self) -> None:
        """Nothing ever waits on them."""


@binds("class_counts")
def _bind_counts(call: HostCall, host: Host) -> Handler:
    classes = cast(int, call.result_types[0].dims()[0])
    return host.resources.shared(("classes", call.attrs["node"], classes), lambda: _ClassCounts(classes)).add
