"""Device memory that is freed, or kept for reuse, when nothing refers to it."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from graphkiln.ir.errors import ResourceExhaustedError
from graphkiln.runtime.cuda.driver import Driver

ALIGNMENT = 256
_SIZE_CLASSES_IN_AN_OCTAVE = 8


def when_dropped(owner: object, release: Callable[..., None], *arguments: Any) -> weakref.finalize[..., object]:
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


class Loan:
    """Memory that goes back to its pool."""

    def __init__(self, allocation: Allocation, idle: list[Allocation]) -> None:
        self._allocation = allocation
        self.address, self.size = allocation.address, allocation.size
        self._give_back = when_dropped(self, idle.append, allocation)

    def withdraw(self) -> None:
        """Have it freed instead. Freeing waits for the device, so it is safe whoever else has used the memory."""
        self._give_back.detach()


class Pool:
    """For one stream, whose order makes it safe to reuse memory at once."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._idle: dict[int, list[Allocation]] = defaultdict(list)

    def borrow(self, size: int) -> Loan:
        step = max((1 << size.bit_length()) // (2 * _SIZE_CLASSES_IN_AN_OCTAVE), ALIGNMENT)
        size = max(-(-size // step), 1) * step
        idle = self._idle[size]
        try:
            return Loan(idle.pop() if idle else Allocation(self._driver, size), idle)
        except ResourceExhaustedError:
            for others in self._idle.values():
                others.clear()
            return Loan(Allocation(self._driver, size), idle)
