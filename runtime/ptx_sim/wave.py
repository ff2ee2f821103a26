"""The blocks of a launch that are simulated together: who their threads are, and what memory they see.

Thread `t` of the wave's block `b` has the number `b * block_lanes + t`, where `block_lanes` is the block's size rounded
up to whole warps. So a thread's warp is its number over 32.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.runtime.ptx_sim.counters import LaunchCounts
from graphkiln.runtime.ptx_sim.frames import Fault, first_guilty
from graphkiln.runtime.ptx_sim.memory import ALLOCATED, GlobalMemory, Space
from graphkiln.runtime.ptx_sim.races import RaceDetector
from graphkiln.runtime.ptx_sim.syntax import Variable

WINDOW_BITS = 56
WINDOWS = {"global": 0, "const": 0, "shared": 0x51 << WINDOW_BITS, "local": 0x52 << WINDOW_BITS}
"""Where each state space begins among the generic addresses."""

_VERBS = {"read": "read", "write": "write", "atomic": "atomic access"}


class Layout:
    """The variables of shared or local memory, with a gap around each so that an overrun is seen."""

    def __init__(self, variables: Iterable[Variable], gap: int, dynamic_bytes: int = 0) -> None:
        self.addresses: dict[str, int] = {}
        ranges: list[tuple[int, int, bool]] = []
        end = 0
        for variable in sorted(variables, key=lambda variable: variable.is_extern):
            if not (variable.is_extern and ranges and ranges[-1][2]):  # all extern arrays are the same memory
                alignment = max(variable.alignment, gap)
                start = -(-(end + gap) // alignment) * alignment
                end = start + (dynamic_bytes if variable.is_extern else variable.size)
                ranges.append((start, end, variable.is_extern))
            self.addresses[variable.key] = ranges[-1][0]
        self.static_bytes = sum(end - start for start, end, is_extern in ranges if not is_extern)
        self.shadow = np.zeros((end // gap + 1) * gap, np.uint8)
        for start, end, _ in ranges:
            self.shadow[start:end] = ALLOCATED

    def instantiate(self, copies: int) -> Space:
        return Space(np.empty(copies * len(self.shadow), np.uint8), np.tile(self.shadow, copies))


@dataclass
class Launch:
    """What all waves of one launch share."""

    grid: tuple[int, int, int]
    block: tuple[int, int, int]
    memory: GlobalMemory
    addresses: dict[str, int]
    shared: Layout
    local: Layout
    dynamic_bytes: int
    race_granule: int
    syncs_warps: bool
    counts: LaunchCounts | None

    @property
    def block_lanes(self) -> int:
        return -(-math.prod(self.block) // 32) * 32


class PendingCopy(NamedTuple):
    """What some threads' `cp.async` has read and not yet written. `groups` is how many each had committed."""

    threads: Array
    groups: Array
    addresses: Array
    values: Array


class Wave:
    def __init__(self, launch: Launch, first_block: int, blocks: int) -> None:
        self.launch, self._first_block = launch, first_block
        self.block_lanes = lanes = launch.block_lanes
        self.size = blocks * lanes
        self.threads = (np.arange(blocks)[:, None] * lanes + np.arange(math.prod(launch.block))).ravel()
        self._spaces = {
            "global": launch.memory,
            "shared": launch.shared.instantiate(blocks),
            "local": launch.local.instantiate(self.size),
        }
        shared_bytes = len(self._spaces["shared"].data)
        self.races = RaceDetector(shared_bytes, launch.race_granule, blocks, lanes, syncs_warps=launch.syncs_warps)
        self.pending_copies: list[PendingCopy] = []
        self.committed_groups = np.zeros(self.size, np.int64)

    def special(self, name: str, threads: Array) -> Array:
        """A special register, or the address of a variable."""
        launch = self.launch
        if name in launch.addresses:
            return np.array([launch.addresses[name]], np.uint64)
        stem, _, axis = name.partition(".")
        blocks, local = np.divmod(threads, self.block_lanes)
        if axis:
            extents, at = launch.block if stem in ("%tid", "%ntid") else launch.grid, "xyz".index(axis)
            linear = local if stem == "%tid" else blocks + self._first_block
            values = np.array([extents[at]]) if stem[1] == "n" else linear // math.prod(extents[:at]) % extents[at]
        elif stem.startswith("%lanemask_"):
            own = 1 << (local & 31)
            values = {"eq": own, "lt": own - 1, "le": 2 * own - 1, "ge": -own, "gt": -2 * own}[stem[-2:]]
        else:
            dynamic_bytes = np.array([launch.dynamic_bytes])
            values = {"%laneid": local & 31, "%warpid": local >> 5, "%dynamic_smem_size": dynamic_bytes}[stem]
        return (values[:1] if (values == values[0]).all() else values).astype(np.uint32)

    def describe(self, thread: int) -> str:
        one = np.array([thread])
        spelled = (", ".join(str(self.special(f"%{s}.{axis}", one)[0]) for axis in "xyz") for s in ("tid", "ctaid"))
        return "thread ({}) of block ({})".format(*spelled)

    def by_space(self, space: str, addresses: Array, threads: Array) -> Iterator[tuple[str, Array, Array | slice]]:
        """Sorts generic addresses: each state space, its addresses, and the positions of the threads that use it."""
        if space or addresses.max() < 1 << WINDOW_BITS:
            yield "global" if space in ("", "const") else space, addresses, slice(None)
            return
        addresses = np.broadcast_to(addresses, threads.shape)
        windows = addresses >> WINDOW_BITS << WINDOW_BITS
        is_shared, is_local = windows == WINDOWS["shared"], windows == WINDOWS["local"]
        for name, chosen in (("shared", is_shared), ("local", is_local), ("global", ~(is_shared | is_local))):
            if chosen.any():
                yield name, addresses[chosen] - np.uint64(WINDOWS[name]), chosen

    def load(self, space: str, addresses: Array, size: int, threads: Array, site: str = "") -> Array:
        """Rows of `size` bytes, in words. Only an access with a `site` is counted."""
        result: Array | None = None
        for name, inside, chosen in self.by_space(space, addresses, threads):
            offsets, fail = self.locate(name, "read", inside, size, threads[chosen], site)
            values = self._spaces[name].read(offsets, size, fail)
            if isinstance(chosen, slice):
                return values
            result = np.empty((len(threads), values.shape[1]), values.dtype) if result is None else result
            result[chosen] = values
        return np.asarray(result)

    def store(
        self, space: str, addresses: Array, size: int, values: Array | None, threads: Array, site: str = ""
    ) -> None:
        """`values` has a row for each thread. Without it, the bytes count as uninitialised again."""
        for name, inside, chosen in self.by_space(space, addresses, threads):
            offsets, fail = self.locate(name, "write", inside, size, threads[chosen], site)
            offsets = np.broadcast_to(offsets, threads[chosen].shape) if len(offsets) == 1 else offsets
            self._spaces[name].write(offsets, size, None if values is None else values[chosen], fail)

    def update(self, name: str, addresses: Array, size: int, threads: Array, site: str) -> tuple[Array, Array]:
        """For an atomic: the words of that state space, and which of them each thread names."""
        offsets, fail = self.locate(name, "atomic", addresses, size, threads, site)
        self._spaces[name].read(offsets, size, fail)
        return self._spaces[name].data.view(f"u{size}"), np.broadcast_to(offsets // size, threads.shape)

    def locate(
        self, name: str, kind: str, addresses: Array, size: int, threads: Array, site: str
    ) -> tuple[Array, Callable[[str, Array], Fault]]:
        """Check and count an access. Gives offsets into the state space, and a maker of faults about them."""
        memory, counts = self.launch.memory, self.launch.counts

        def fail(problem: str, guilty: Array) -> Fault:
            address = int(addresses[0]) if len(addresses) == 1 else first_guilty(addresses, guilty)
            where = memory.describe(address) if name == "global" else f"{address:#x}"
            reason = f"{problem} {name} {_VERBS[kind]} of {size} bytes at {where}"
            return Fault(reason, first_guilty(threads, guilty))

        layout = self.launch.shared if name == "shared" else self.launch.local
        relative = addresses - np.uint64(memory.base) if name == "global" else addresses
        limit = len(memory.data) if name == "global" else len(layout.shadow)
        if relative.max() >= limit:
            raise fail("out-of-bounds", relative >= limit)
        if np.bitwise_or.reduce(relative) & (size - 1):
            raise fail("misaligned", relative % size != 0)
        offsets = relative.view(np.int64)
        if name != "global":
            offsets = offsets + limit * (threads // self.block_lanes if name == "shared" else threads)
        if name == "shared":
            self.races.record(kind, offsets, size, threads)
        if counts is not None and site and name == "global":
            counts.count_global(kind, site, offsets, size, threads)
        elif counts is not None and site and name == "shared":
            counts.count_shared(site, offsets, size, threads)
        return offsets, fail
