"""Generates the code of each distinct kernel once."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import NamedTuple

from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.cpu.kernels import ordered
from graphkiln.backends.cpu.kernels.depthwise import emit_depthwise
from graphkiln.backends.cpu.kernels.gemm import emit_gemm
from graphkiln.backends.cpu.kernels.loops import emit_loops
from graphkiln.backends.cpu.kernels.tasks import Launcher
from graphkiln.backends.cpu.kernels.winograd import emit_winograd_conv, emit_winograd_input, emit_winograd_output
from graphkiln.backends.llvm.code import Module
from graphkiln.dialects.loop.contractions import ANCHORS, DEPTHWISE, MATMUL, PACKED_CONV, WINOGRAD_CONV, WINOGRAD_OUTPUT
from graphkiln.dialects.loop.nests import Nest, emit_kernel, emit_nest
from graphkiln.dialects.loop.selecting import TOP
from graphkiln.dialects.loop.winograd import WINOGRAD_INPUT
from graphkiln.dialects.prim.movement import CONCAT, SCATTER
from graphkiln.dialects.prim.reductions import ARGSORT, REDUCE, SCAN
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Region, Value
from graphkiln.ir.dims import Dim, Symbol
from graphkiln.ir.kinds import OpKind
from graphkiln.passes.loop.sharing import Computation, Generaliser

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


class Launch(NamedTuple):
    """A call of `name(context, output, operands..., extents...)`."""

    name: str
    operands: list[Value]
    extents: list[Dim]
    advance: Dim = 0
    """The bytes from its output to that of the next part."""


class KernelLibrary:
    def __init__(self, module: Module, isa: Isa) -> None:
        self._module = module
        self._isa = isa
        self._generalise = Generaliser()
        self._names: dict[Hashable, str] = {}

    def launches(self, kernel: Operation) -> list[Launch]:
        """The calls that make the result of `kernel`: one, or one for each part of a concatenation."""
        whole = Computation.of_kernel(kernel.regions[0])
        if concat := whole.result.defined_by(CONCAT):
            return [self._part(kernel, part, concat.attrs["axis"]) for part in concat.operands]
        general = self._generalise(whole)
        if general.key not in self._names:
            body, parameters = general.body()
            emit_kernel(self._new(general.key, body, parameters), body, _WHOLE_KERNELS, _ANCHORED_NESTS, emit_loops)
        return [Launch(self._names[general.key], list(kernel.operands), general.extents)]

    def _part(self, kernel: Operation, part: Value, axis: int) -> Launch:
        """All that a part knows of the others is their total extent, which spaces its rows."""
        general, rows = self._generalise(Computation.of_part(part)), dims.product(part.shape[:axis])
        total = 1 if rows == 1 else kernel.result.shape[axis]
        key, extents = (general.key, axis, total if isinstance(total, int) else None), general.extents
        if key not in self._names:
            (body, parameters), spacing = general.body(), total if isinstance(total, int) else Symbol("total")
            launcher = self._new(key, body, [*parameters, spacing] if isinstance(spacing, Symbol) else parameters)
            (value,) = body.terminator.operands
            shape = (*value.shape[:axis], spacing, *value.shape[axis + 1 :])
            if 0 not in value.shape:
                emit_nest(launcher, Nest(value, (0,) * value.rank, shape), _ANCHORED_NESTS, emit_loops)
        operands = [kernel.operands[argument.index] for argument in general.computation.arguments]
        advance = dims.product(part.shape[axis:]) * part.dtype.size
        return Launch(self._names[key], operands, extents if isinstance(total, int) else [*extents, total], advance)

    def _new(self, key: Hashable, body: Region, parameters: list[Symbol]) -> Launcher:
        self._names[key] = name = f"{_purpose(body)}{len(self._names)}"
        return Launcher(self._module, self._isa, name, len(body.arguments), parameters)


def _purpose(body: Region) -> str:
    heavy = (op for op in body if op.kind in (*ANCHORS, *_WHOLE_KERNELS, REDUCE))
    return next((op.name.partition(".")[2] for op in heavy), "map")
