"""Counts memory transactions as NVIDIA's profiler defines them."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from graphkiln.ir.attributes import Array

SECTOR_BYTES = 32
BANKS, BANK_BYTES = 32, 4
_OFFSET_BITS = 40


@dataclass
class Traffic:
    """A request is one instruction of one warp. `needed` is the fewest transactions that could have served them."""

    requests: int = 0
    transactions: int = 0
    needed: int = 0
    excess_by_instruction: Counter[str] = field(default_factory=Counter)

    @property
    def efficiency(self) -> float:
        """1 when global accesses are fully coalesced, or shared ones free of bank conflicts."""
        return self.needed / self.transactions if self.transactions else 1.0

    def add(self, site: str, threads: Array, transactions: int, needed: int) -> None:
        self.requests += len(np.unique(threads >> 5))
        self.transactions += transactions
        self.needed += needed
        if transactions > needed:
            self.excess_by_instruction[site] += transactions - needed


@dataclass
class LaunchCounts:
    """A global transaction is a 32-byte sector. A shared one is a pass in which each of 32 banks gives one word."""

    kernel: str
    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    global_loads: Traffic = field(default_factory=Traffic)
    global_stores: Traffic = field(default_factory=Traffic)
    shared: Traffic = field(default_factory=Traffic)
    instructions: Counter[str] = field(default_factory=Counter)
    """How many threads ran each opcode, such as `mma` or `ld`."""

    @property
    def bank_conflicts(self) -> int:
        return self.shared.transactions - self.shared.needed

    def count_global(self, kind: str, site: str, offsets: Array, size: int, threads: Array) -> None:
        accesses = np.unique((threads >> 5) << _OFFSET_BITS | offsets)
        sectors = len(np.unique(accesses // SECTOR_BYTES))
        needed = int((-(-np.bincount(accesses >> _OFFSET_BITS) * size // SECTOR_BYTES)).sum())
        (self.global_loads if kind == "read" else self.global_stores).add(site, threads, sectors, needed)

    def count_shared(self, site: str, offsets: Array, size: int, threads: Array) -> None:
        # Accesses of 8 bytes are served half a warp at a time, and those of 16 a quarter.
        words_each = max(size // BANK_BYTES, 1)
        phases = threads // (BANKS // words_each)
        words = np.unique((phases << _OFFSET_BITS | offsets // BANK_BYTES)[:, None] + np.arange(words_each))
        slots = (words >> _OFFSET_BITS) * BANKS + words % BANKS
        passes = np.bincount(slots, minlength=(int(phases[-1]) + 1) * BANKS).reshape(-1, BANKS).max(1)
        self.shared.add(site, threads, int(passes.sum()), int(np.count_nonzero(passes)))
