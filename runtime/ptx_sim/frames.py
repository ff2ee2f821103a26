"""The registers of a group of threads. Each is an array with one row for each thread, or one row that all share."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from graphkiln.ir.attributes import Array

if TYPE_CHECKING:
    from graphkiln.runtime.ptx_sim.wave import Wave

JUNK_BYTE = 0xCD
"""What a register holds before it is written. LLVM copies undefined registers about, so reading one is no fault."""


class Fault(Exception):
    """A thread did what a GPU would punish, or leave undefined."""

    def __init__(self, reason: str, thread: int | None = None) -> None:
        super().__init__(reason)
        self.thread = thread


def first_guilty(items: Array, guilty: Array) -> int:
    """The first thread's number or address whose row of `guilty` has a true. There may be one row for all."""
    return int(items[guilty.reshape(len(guilty), -1).any(1).argmax()])


class Frame(dict[str, Array]):
    """Arrays are replaced, never changed, so registers may share one. `threads` are ascending numbers in the wave."""

    __slots__ = ("blanks", "threads", "wave")

    def __init__(self, wave: Wave, threads: Array, blanks: dict[str, Array]) -> None:
        self.wave, self.threads, self.blanks = wave, threads, blanks

    def __missing__(self, key: str) -> Array:
        self[key] = value = self.blanks[key] if key in self.blanks else self.wave.special(key, self.threads)
        return value

    def each(self, value: Array) -> Array:
        """`value` with a row for each thread."""
        count = len(self.threads)
        return value if len(value) == count else value.repeat(count, 0)


class PartialFrame(Frame):
    """Some of the threads of a frame, packed together so that no instruction needs a mask."""

    __slots__ = ("_positions", "_whole")

    def __init__(self, whole: Frame, positions: Array) -> None:
        super().__init__(whole.wave, whole.threads[positions], whole.blanks)
        self._whole, self._positions = whole, positions

    def __missing__(self, key: str) -> Array:
        value = self._whole[key]
        self[key] = value = value if len(value) == 1 else value.take(self._positions, 0)
        return value

    def write_back(self, keys: Iterable[str]) -> None:
        whole, count = self._whole, len(self._whole.threads)
        for key in keys:
            old, new = whole[key], self[key]
            merged = old.copy() if len(old) == count else np.repeat(old, count, 0)
            merged.view(new.dtype)[self._positions] = new
            whole[key] = merged
