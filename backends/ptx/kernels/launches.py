"""The launches that one fused kernel turns into."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from graphkiln.backends.llvm.code import Module
from graphkiln.backends.ptx.kernels.threads import Kernel
from graphkiln.dialects.loop.target import GpuTarget
from graphkiln.ir.dims import Dim, Symbol


@dataclass
class Launcher:
    """Its kernels all take the result, scratch memory if there is any, `operands` pointers, and `extents`."""

    module: Module
    target: GpuTarget
    number: int
    operands: int
    extents: Sequence[Symbol]
    scratch_bytes: Dim = 0
    launches: list[tuple[Kernel, Dim]] = field(default_factory=list)
    """Each kernel with its number of blocks. One with no blocks is not launched."""

    def kernel(self, purpose: str, threads: int, blocks: Dim) -> Kernel:
        name = f"k{self.number}{f'_{len(self.launches)}' if self.launches else ''}_{purpose}"
        written = 1 if self.scratch_bytes == 0 else 2
        kernel = Kernel(self.module, self.target, name, threads, written, self.operands, self.extents)
        self.launches.append((kernel, blocks))
        return kernel
