"""Finds accesses to shared memory by two threads that no barrier orders."""

from __future__ import annotations

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.runtime.ptx_sim.frames import Fault, first_guilty

_CLASHES = {"read": ("write", "atomic"), "write": ("write", "read", "atomic"), "atomic": ("write", "read")}
_PARTY_BITS = 10
_LAST_PARTY = (1 << _PARTY_BITS) - 1


class _History:
    """For each cell and kind of access: the latest epoch with one, and the lowest and highest party in that epoch.

    Both are kept as `epoch << bits | party`, the lowest with its party complemented, so `maximum` updates either.
    """

    def __init__(self, cells: int) -> None:
        self._cells = cells
        self._marks: dict[str, tuple[Array, Array]] = {}

    def record(self, kind: str, cells: Array, epochs: Array, parties: Array) -> tuple[str, Array, Array] | None:
        """If another party clashes: its kind of access, which rows of `cells` clash, and that party for each cell."""
        if kind not in self._marks:
            self._marks[kind] = np.zeros(self._cells, np.int64), np.zeros(self._cells, np.int64)
        high = (epochs << _PARTY_BITS | parties)[:, None]
        low = high ^ _LAST_PARTY
        for marks, mine in zip(self._marks[kind], (high, low)):
            np.maximum.at(marks, cells.ravel(), mine.repeat(cells.shape[1]))
        for other in _CLASHES[kind]:
            for marks, mine, flip in zip(self._marks.get(other, ()), (high, low), (0, _LAST_PARTY)):
                # A mark above mine is of my epoch, as no epoch is later, and so is of another party.
                found = marks.take(cells)
                if (clashes := found > mine).any():
                    return other, clashes, (found ^ flip) & _LAST_PARTY
        return None


class RaceDetector:
    """`granule` is the size of the kernel's narrowest access, and `block_lanes` its block size in whole warps."""

    def __init__(self, size: int, granule: int, blocks: int, block_lanes: int, *, syncs_warps: bool) -> None:
        self._granule, self._block_lanes = granule, block_lanes
        self._block_epochs = np.ones(blocks, np.int64)
        self._warp_epochs = np.ones(blocks * block_lanes // 32, np.int64)
        self._clock = 1
        # A warp's own barrier orders only its lanes, so warps and the lanes within one are then told apart separately.
        self._in_block = _History(size // granule)
        self._in_warp = _History(size // granule) if syncs_warps else None

    def synchronize(self, threads: Array, *, whole_block: bool) -> None:
        self._clock += 1
        self._warp_epochs[threads >> 5] = self._clock
        if whole_block:
            self._block_epochs[threads // self._block_lanes] = self._clock

    def record(self, kind: str, offsets: Array, size: int, threads: Array) -> None:
        cells = (offsets // self._granule)[:, None] + np.arange(size // self._granule)
        blocks, local = np.divmod(threads, self._block_lanes)
        levels = [(self._in_block, self._block_epochs[blocks], local, "thread")]
        if self._in_warp is not None:
            levels = [
                (self._in_block, self._block_epochs[blocks], local >> 5, "warp"),
                (self._in_warp, self._warp_epochs[threads >> 5], local & 31, "lane"),
            ]
        for history, epochs, parties, noun in levels:
            if clash := history.record(kind, cells, epochs, parties):
                other, where, by = clash
                reason = f"shared-memory race: no barrier orders this {kind} and a {other} by {noun} {by[where][0]}"
                raise Fault(reason.replace("a atomic", "an atomic"), first_guilty(threads, where))
