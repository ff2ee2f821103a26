"""Device memory that is freed, or kept for reuse, when nothing refers to it."""

from __future__ import annotations

import contextlib
import ctypes
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any

from graphkiln.ir.errors import InternalError, ResourceExhaustedError
from graphkiln.runtime.cuda.driver import DEFAULT_STREAM, THREADS_STREAM, Driver

ALIGNMENT = 256
_SIZE_CLASSES_IN_AN_OCTAVE = 8
# One wait for the whole device clears this many buffers, or bytes, that unknown streams may be using.
_MOST_SUSPECTS, _MOST_SUSPECT_BYTES = 8, 256 << 20


def when_dropped(owner: object, release: Callable[..., object], *arguments: Any) -> weakref.finalize[..., object]:
    finalizer = weakref.finalize(owner, release, *arguments)
    finalizer.atexit = False  # the driver frees everything then, and may be gone already
    return finalizer


class Allocation:
    def __init__(self, driver: Driver, size: int) -> None:
        device = driver.device
        if size > device.memory_bytes:
            raise ResourceExhaustedError(f"cannot allocate {size} bytes: the {device.name} has {device.memory_bytes}")
        self.size = max(size, 1)
        self.address = driver.allocate(self.size)
        when_dropped(self, driver.free, self.address)


class MappedWords:
    """In host memory, so reading them takes no copy. Kernels reach them slowly, and should do so seldom."""

    def __init__(self, driver: Driver, count: int) -> None:
        self.address = driver.allocate_mapped(8 * count)
        self.words = (ctypes.c_int64 * count).from_address(self.address)
        when_dropped(self, driver.free_mapped, self.address)


@dataclass
class _Shelf:
    """Allocations of one size that nobody holds, by the other streams whose work may still use them."""

    size: int
    ready: list[Allocation] = field(default_factory=list)
    after_default_stream: list[Allocation] = field(default_factory=list)
    suspects: list[Allocation] = field(default_factory=list)


class Loan:
    """Memory that goes back to its pool."""

    __slots__ = ("_allocation", "_home", "address", "shelf", "size")

    def __init__(self, shelf: _Shelf) -> None:
        self.shelf, self.size, self._home = shelf, shelf.size, shelf.ready
        self._allocation = allocation = shelf.ready.pop()
        self.address = allocation.address

    def __del__(self) -> None:
        self._home.append(self._allocation)

    def share_with(self, stream: int | None) -> None:
        """Another library will use it on that stream, and may let go while its work is still queued."""
        # Only a default stream is sure to exist later. Waiting for the legacy one covers those of all threads.
        is_default = stream in (DEFAULT_STREAM, THREADS_STREAM) and self._home is not self.shelf.suspects
        self._home = self.shelf.after_default_stream if is_default else self.shelf.suspects

    def withdraw(self) -> None:
        """Have it freed instead."""
        self._home = []


class Pool:
    """For one stream, whose order makes it safe to reuse memory at once."""

    def __init__(self, driver: Driver, stream: int) -> None:
        self._driver, self._stream = driver, stream
        self._shelves: dict[tuple[Hashable, int], _Shelf] = {}

    def borrow(self, size: int, purpose: Hashable = None) -> Loan:
        """Each purpose has buffers of its own, so that the same addresses recur together and graphs are replayed."""
        step = max((1 << size.bit_length()) // (2 * _SIZE_CLASSES_IN_AN_OCTAVE), ALIGNMENT)
        size = max(-(-size // step), 1) * step
        if (purpose, size) not in self._shelves:
            self._shelves[purpose, size] = _Shelf(size)
        return self.borrow_from(self._shelves[purpose, size])

    def borrow_from(self, shelf: _Shelf) -> Loan:
        if not shelf.ready:
            self._recover(shelf)
        if not shelf.ready:
            shelf.ready.append(self._allocate(shelf.size))
        return Loan(shelf)

    def _recover(self, shelf: _Shelf) -> None:
        """Other threads may give back more during a wait, which does not cover those."""
        if shelf.after_default_stream:
            allocation = shelf.after_default_stream.pop()
            self._driver.wait_for(self._stream, DEFAULT_STREAM)
            shelf.ready.append(allocation)
        elif (count := len(shelf.suspects)) >= min(_MOST_SUSPECTS, _MOST_SUSPECT_BYTES / shelf.size):
            with contextlib.suppress(InternalError):  # refused while another library captures a graph
                self._driver.wait_for_device()
                # In a fixed order, so that the same addresses recur.
                shelf.ready += sorted(shelf.suspects[:count], key=lambda allocation: allocation.address)
                del shelf.suspects[:count]

    def _allocate(self, size: int) -> Allocation:
        try:
            return Allocation(self._driver, size)
        except ResourceExhaustedError:
            for shelf in self._shelves.values():
                for idle in (shelf.ready, shelf.after_default_stream, shelf.suspects):
                    idle.clear()
            return Allocation(self._driver, size)
