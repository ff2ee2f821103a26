"""Bytes with a shadow that says of each whether it may be touched, and whether it has been written."""

from __future__ import annotations

import bisect
import mmap
from collections.abc import Callable

import numpy as np

from graphkiln._formats import system
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InternalError, ResourceExhaustedError
from graphkiln.runtime.ptx_sim.frames import JUNK_BYTE, Fault

ALLOCATED, WRITTEN = 1, 3
"""States of the shadow; it is 0 outside every allocation."""

_GUARD_BYTES = 16 * mmap.PAGESIZE


class Space:
    """An access moves `size` bytes for each of `offsets`, which are aligned to that size and inside the arrays."""

    def __init__(self, data: Array, shadow: Array) -> None:
        self.data, self.shadow = data, shadow
        self._views: dict[int, tuple[Array, Array, int]] = {}

    def _as_rows(self, offsets: Array, size: int) -> tuple[Array, Array, int, Array]:
        """The data and the shadow in rows of `size` bytes, a word with 1 in each byte, and the rows at `offsets`."""
        if size not in self._views:
            word = min(size, 8)
            data, shadow = (array.view(f"u{word}").reshape(-1, size // word) for array in (self.data, self.shadow))
            self._views[size] = data, shadow, int.from_bytes(b"\1" * word)
        return *self._views[size], offsets >> (size.bit_length() - 1)

    def read(self, offsets: Array, size: int, fail: Callable[[str, Array], Fault]) -> Array:
        data, shadow, ones, rows = self._as_rows(offsets, size)
        states = shadow.take(rows, 0)
        if states.min() != WRITTEN * ones:
            is_outside = states & ones != ones
            raise fail("out-of-bounds", is_outside) if is_outside.any() else fail("uninitialised", states != 3 * ones)
        values: Array = data.take(rows, 0)
        return values

    def write(self, offsets: Array, size: int, values: Array | None, fail: Callable[[str, Array], Fault]) -> None:
        """Without `values`, the bytes count as uninitialised again."""
        data, shadow, ones, rows = self._as_rows(offsets, size)
        is_outside = shadow.take(rows, 0) & ones != ones
        if is_outside.any():
            raise fail("out-of-bounds", is_outside)
        shadow[rows] = (ALLOCATED if values is None else WRITTEN) * ones
        if values is not None:
            data[rows] = values.view(data.dtype)


class GlobalMemory(Space):
    """Its addresses are real ones of this process. Allocations have gaps between them, and are reused late."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self.used = capacity, 0
        span = -(-2 * capacity // _GUARD_BYTES) * _GUARD_BYTES + 1024 * _GUARD_BYTES
        # Pages that are never touched cost nothing.
        self._maps = [system.anonymous_pages(span) for _ in range(2)]
        super().__init__(*(np.frombuffer(pages, np.uint8) for pages in self._maps))
        self.base: int = self.data.__array_interface__["data"][0]
        self._starts: list[int] = []
        self._sizes: dict[int, int] = {}
        self._cursor = _GUARD_BYTES

    def allocate(self, size: int) -> int:
        if size <= 0:
            raise InternalError(f"cannot allocate {size} bytes on the device")
        start = self._find_gap(size) if self.used + size <= self.capacity else None
        if start is None:
            free = self.capacity - self.used
            raise ResourceExhaustedError(f"the simulated device cannot allocate {size:,} bytes; {free:,} are free")
        bisect.insort(self._starts, start)
        self._sizes[start], self._cursor = size, start + _reserved(size)
        self.used += size
        self.data[start : start + min(size, _GUARD_BYTES)] = JUNK_BYTE
        self.shadow[start : start + size] = ALLOCATED
        return self.base + start

    def _find_gap(self, size: int) -> int | None:
        for start in (self._cursor, _GUARD_BYTES):
            for taken in (*self._starts[bisect.bisect_left(self._starts, start) :], len(self.data)):
                if start + _reserved(size) <= taken:
                    return start
                start = taken + _reserved(self._sizes.get(taken, 0))
        return None

    def free(self, address: int) -> None:
        start = address - self.base
        if start not in self._sizes:
            raise InternalError(f"cannot free {address:#x}, which is not the start of an allocation")
        self._starts.remove(start)
        self.used -= (size := self._sizes.pop(start))
        self.shadow[start : start + size] = 0
        for pages in self._maps:
            system.advise(pages, "MADV_DONTNEED", start, _reserved(size))

    def _nearest(self, address: int) -> tuple[int, int]:
        """The offset of `address` in the allocation at or below it, and that allocation's size."""
        start = self._starts[max(bisect.bisect(self._starts, address - self.base) - 1, 0)] if self._starts else 0
        return address - self.base - start, self._sizes.get(start, 0)

    def describe(self, address: int) -> str:
        offset, size = self._nearest(address)
        is_near = size and -_GUARD_BYTES < offset < size + _GUARD_BYTES // 2
        return f"{address:#x}" + (f", offset {offset} of an allocation of {size} bytes" if is_near else "")

    def range(self, address: int, size: int) -> slice:
        """Where a copy's bytes are. They must be in one allocation."""
        offset, room = self._nearest(address)
        if size < 0 or (size and not 0 <= offset <= room - size):
            raise InternalError(f"out-of-bounds copy of {size} bytes at {self.describe(address)}")
        return slice(address - self.base, address - self.base + size) if size else slice(0)


def _reserved(size: int) -> int:
    return (-(-size // _GUARD_BYTES) + 1) * _GUARD_BYTES
