"""A loaded module of PTX, and the launch of one of its kernels."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from graphkiln.dialects.loop.target import (
    LARGEST_BLOCK,
    LARGEST_GRID,
    MOST_BLOCK_THREADS,
    MOST_PARAMETER_BYTES,
    UNASKED_SHARED_BYTES,
)
from graphkiln.ir.errors import InternalError
from graphkiln.runtime.ptx_sim.control_flow import Code, decode_routine
from graphkiln.runtime.ptx_sim.counters import LaunchCounts
from graphkiln.runtime.ptx_sim.decoding import literal
from graphkiln.runtime.ptx_sim.execution import execute
from graphkiln.runtime.ptx_sim.frames import Frame
from graphkiln.runtime.ptx_sim.memory import WRITTEN, GlobalMemory
from graphkiln.runtime.ptx_sim.syntax import Source, Variable, rejection
from graphkiln.runtime.ptx_sim.wave import Launch, Layout, Wave

Extents = tuple[int, int, int]

# Enough threads to hide Python's cost for each instruction, and few enough that their registers stay in the cache.
_WAVE_THREADS = 16384
_WAVE_BYTES = 4 << 20


class Module:
    """Every routine is decoded at once, so an unknown instruction is rejected even if no thread would reach it."""

    def __init__(self, source: Source, memory: GlobalMemory) -> None:
        self.memory = memory
        self._source = source
        self._codes: dict[str, Code | None] = {}
        for name, routine in source.routines.items():
            if routine.is_entry and (size := sum(p.size for p in routine.parameters)) > MOST_PARAMETER_BYTES:
                raise InternalError(f"{name} has {size:,} bytes of parameters; the limit is {MOST_PARAMETER_BYTES:,}")
            self.code(name)
        tables = [variable for variable in source.variables if variable.space in ("global", "const")]
        contents = [_initial_bytes(variable) for variable in tables]
        self.addresses = {variable.key: memory.allocate(max(variable.size, 1)) for variable in tables}
        for address, content in zip(self.addresses.values(), contents):
            span = memory.range(address, len(content))
            memory.data[span], memory.shadow[span] = np.frombuffer(content, np.uint8), WRITTEN
        self.is_loaded = True

    def code(self, name: str) -> Code | None:
        """None for a routine that is not defined, or that is being decoded."""
        if name in self._source.routines and name not in self._codes:
            self._codes[name] = None
            self._codes[name] = decode_routine(self._source.routines[name], self.code)
        return self._codes.get(name)

    def unload(self) -> None:
        self.is_loaded = False
        while self.addresses:
            self.memory.free(self.addresses.popitem()[1])


def _initial_bytes(variable: Variable) -> bytes:
    values = [literal(text, variable.type) for text in variable.initial or ()]
    content = b"".join(value.tobytes() for value in values if value is not None)
    if variable.is_extern or len(content) != len(values) * variable.type.size or len(content) > variable.size:
        raise rejection(0, variable.key, "a table must be defined here, by no more numbers than it holds")
    return content.ljust(variable.size, b"\0")


class Kernel:
    def __init__(self, module: Module, name: str, dynamic_bytes: int, most_shared_bytes: int) -> None:
        code = module.code(name)
        if code is None or not code.routine.is_entry:
            raise InternalError(f"the module has no kernel named {name}")
        self.name, self._module, self._code, self._dynamic_bytes = name, module, code, dynamic_bytes
        reached = [code]
        for caller in reached:
            reached += [callee for callee in dict.fromkeys(caller.needs.callees) if callee not in reached]
        variables = {key: variable for c in reached for key, variable in c.needs.memory.items()}.values()
        # The gap keeps each shared variable on bank 0.
        self._shared = Layout((v for v in variables if v.space == "shared"), 128, dynamic_bytes)
        self._local = Layout((v for v in variables if v.space == "local"), 16)
        self._granule = min(c.needs.narrowest_shared_access for c in reached)
        self._syncs_warps = any(c.needs.syncs_warps for c in reached)
        self.static_bytes = static = self._shared.static_bytes
        if static > UNASKED_SHARED_BYTES or static + dynamic_bytes > most_shared_bytes:
            raise InternalError(
                f"{name} wants {static:,} bytes of static shared memory and {dynamic_bytes:,} of dynamic; a block can "
                f"have {UNASKED_SHARED_BYTES:,} of static, and {most_shared_bytes:,} in all"
            )

    def check(self, grid: Extents, block: Extents, arguments: Sequence[int]) -> None:
        """Refuse the launches that a driver would."""
        routine, threads = self._code.routine, math.prod(block)
        most = min(math.prod(routine.tuning.get("maxntid", (MOST_BLOCK_THREADS,))), MOST_BLOCK_THREADS)
        required = (*routine.tuning["reqntid"], 1, 1)[:3] if "reqntid" in routine.tuning else block
        fits = all(0 < n <= limit for n, limit in zip((*grid, *block), LARGEST_GRID + LARGEST_BLOCK, strict=True))
        if not fits or threads > most or required != block:
            raise InternalError(f"{self.name} cannot be launched with the grid {grid} and the block {block}")
        if [parameter.size for parameter in routine.parameters] != [8] * len(arguments):
            sizes = [parameter.size for parameter in routine.parameters]
            raise InternalError(f"{self.name} has parameters of {sizes} bytes, but got {len(arguments)} of 8 bytes")
        for parameter, argument in zip(routine.parameters, arguments):
            # Only `.ptr .align` asks for more than a word's own alignment. The assembler may widen accesses by it.
            if parameter.alignment > parameter.size and argument % parameter.alignment:
                raise InternalError(f"{self.name} takes a pointer aligned to {parameter.alignment}, got {argument:#x}")
        if not self._module.is_loaded:
            raise InternalError(f"the module of {self.name} has been unloaded")

    def run(self, grid: Extents, block: Extents, arguments: Sequence[int], counts: LaunchCounts | None) -> None:
        addresses = self._module.addresses | self._shared.addresses | self._local.addresses
        launch = Launch(
            grid, block, self._module.memory, addresses, self._shared, self._local, self._dynamic_bytes,
            self._granule, self._syncs_warps, counts,
        )  # fmt: skip
        words = np.array([argument % 2**64 for argument in arguments], np.uint64).reshape(-1, 1, 1).view(np.uint8)
        block_bytes = len(self._shared.shadow) + launch.block_lanes * len(self._local.shadow)
        at_once = max(min(_WAVE_THREADS // launch.block_lanes, _WAVE_BYTES // block_bytes), 1)
        total = math.prod(grid)
        with np.errstate(all="ignore"):
            for first in range(0, total, at_once):
                wave = Wave(launch, first, min(at_once, total - first))
                frame = Frame(wave, wave.threads, self._code.needs.blanks)
                frame.update(zip((parameter.key for parameter in self._code.routine.parameters), words))
                execute(self._code, frame)
