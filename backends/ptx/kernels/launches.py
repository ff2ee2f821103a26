"""The launches that one fused kernel turns into."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from graphkiln.backends.llvm.code import Module
from graphkiln.backends.ptx.kernels.accesses import get
from graphkiln.backends.ptx.kernels.threads import Kernel
from graphkiln.dialects.loop.target import MOST_PARAMETER_BYTES, GpuTarget
from graphkiln.ir import dims
from graphkiln.ir.dims import Dim, Shape, Symbol
from graphkiln.ir.types import I64

_MOST_OTHER_PARAMETERS = 4
"""The result, scratch memory, and what a launch is given."""


class Start(NamedTuple):
    """One launch of a kernel. With no blocks it is left out."""

    kernel: Kernel
    blocks: Dim
    given: Shape = ()
    """The values of the kernel's last parameters."""


@dataclass
class Launcher:
    """Its kernels all take the result, scratch memory if there is any, `operands` pointers, and `extents`."""

    module: Module
    target: GpuTarget
    number: int
    operands: int
    extents: Sequence[Symbol]
    scratch_bytes: Dim = 0
    launches: list[Start] = field(default_factory=list)

    @property
    def has_table(self) -> bool:
        """Whether the extents are too many to be parameters, and so are read from one more operand."""
        return (self.operands + len(self.extents) + _MOST_OTHER_PARAMETERS) * I64.size > MOST_PARAMETER_BYTES

    def kernel(self, purpose: str, threads: int, blocks: Dim, given: Shape = ()) -> Kernel:
        name = f"k{self.number}{f'_{len(self.launches)}' if self.launches else ''}_{purpose}"
        written = 1 if self.scratch_bytes == 0 else 2
        read, direct = (self.operands + 1, ()) if self.has_table else (self.operands, self.extents)
        kernel = Kernel(self.module, self.target, name, threads, written, read, direct, len(given))
        for position, extent in enumerate(self.extents if self.has_table else ()):
            kernel.known[extent] = get(kernel, kernel.inputs[-1], position, I64)
        self.launches.append(Start(kernel, blocks, given))
        return kernel

    def for_each(
        self, purpose: str, threads: int, extents: Shape, is_chosen: Dim = 1, given: Shape = ()
    ) -> tuple[Kernel, list[Dim]]:
        """A kernel with a thread for each coordinate."""
        items = dims.product(extents)
        f = self.kernel(purpose, threads, dims.ceildiv(items, threads) * is_chosen, given)
        item = f.block * threads + f.thread
        with f.when(item >= f.dim(items)):
            f.ret()
        return f, f.split(item, extents)
