"""Generates the code of each distinct kernel once."""

from __future__ import annotations

from collections.abc import Callable, Hashable

from graphkiln.backends.cpu import ordered
from graphkiln.backends.cpu.depthwise import emit_depthwise
from graphkiln.backends.cpu.gemm import emit_gemm
from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.cpu.loops import emit_loops
from graphkiln.backends.cpu.tasks import Launcher
from graphkiln.backends.cpu.winograd import emit_winograd_conv, emit_winograd_input, emit_winograd_output
from graphkiln.backends.llvm.code import Module
from graphkiln.backends.nests import Generaliser, Nest, emit_kernel
from graphkiln.dialects.loop.contractions import ANCHORS, DEPTHWISE, MATMUL, PACKED_CONV, WINOGRAD_CONV, WINOGRAD_OUTPUT
from graphkiln.dialects.loop.selecting import TOP
from graphkiln.dialects.loop.winograd import WINOGRAD_INPUT
from graphkiln.dialects.prim.movement import SCATTER
from graphkiln.dialects.prim.reductions import ARGSORT, REDUCE, SCAN
from graphkiln.ir.core import Operation, Region
from graphkiln.ir.dims import Atom
from graphkiln.ir.kinds import OpKind

_WHOLE_KERNELS: dict[OpKind, Callable[[Launcher, Operation], None]] = {
    SCATTER: ordered.emit_scatter,
    SCAN: ordered.emit_scan,
    ARGSORT: ordered.emit_argsort,
    TOP: ordered.emit_top,
    WINOGRAD_INPUT: emit_winograd_input,
}
_ANCHORED_NESTS: dict[OpKind, Callable[[Launcher, Nest, Operation], None]] = {
    MATMUL: emit_gemm,
    PACKED_CONV: emit_gemm,
    DEPTHWISE: emit_depthwise,
    WINOGRAD_OUTPUT: emit_winograd_output,
    WINOGRAD_CONV: emit_winograd_conv,
}


class KernelLibrary:
    def __init__(self, module: Module, isa: Isa) -> None:
        self._module = module
        self._isa = isa
        self._generalise = Generaliser()
        self._names: dict[Hashable, str] = {}

    def launcher_for(self, kernel: Operation) -> tuple[str, list[Atom]]:
        """The function that runs `kernel`, and the dims that it takes after the pointers."""
        key, body, parameters = self._generalise(kernel)
        if key not in self._names:
            self._names[key] = name = f"{_purpose(body)}{len(self._names)}"
            launcher = Launcher(self._module, self._isa, name, len(body.arguments), list(parameters.values()))
            emit_kernel(launcher, body, _WHOLE_KERNELS, _ANCHORED_NESTS, emit_loops)
        return self._names[key], list(parameters)


def _purpose(body: Region) -> str:
    heavy = (op for op in body if op.kind in (*ANCHORS, *_WHOLE_KERNELS, REDUCE))
    return next((op.name.partition(".")[2] for op in heavy), "map")
