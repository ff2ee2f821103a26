"""Generates the code of each distinct kernel once, as its schedule says."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any

from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.cpu.kernels import ordered, scatters, selection, winograd
from graphkiln.backends.cpu.kernels.attention import emit_attention
from graphkiln.backends.cpu.kernels.depth_first import emit_depth_first
from graphkiln.backends.cpu.kernels.depthwise import emit_depthwise
from graphkiln.backends.cpu.kernels.fourier import emit_rfft
from graphkiln.backends.cpu.kernels.gemm import emit_gemm
from graphkiln.backends.cpu.kernels.loops import emit_lines, emit_map, emit_rows
from graphkiln.backends.cpu.kernels.tasks import Launch, Launcher
from graphkiln.backends.cpu.kernels.transposes import emit_transpose
from graphkiln.backends.llvm.code import Module
from graphkiln.dialects.loop.kernels import stages_in
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules import cpu
from graphkiln.dialects.loop.schedules.records import Empty, Schedule, read_schedule
from graphkiln.dialects.loop.winograd import WINOGRAD_INPUT
from graphkiln.dialects.prim.fourier import RFFT
from graphkiln.dialects.prim.reductions import ARGSORT, SCAN
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.kinds import OpKind
from graphkiln.passes.loop.sharing import Generaliser, Piece

_Emitter = Callable[[Launcher, Nest, Any], None]

_PARALLEL: dict[OpKind, _Emitter] = {
    RFFT: emit_rfft,
    SCAN: ordered.emit_scan,
    ARGSORT: ordered.emit_argsort,
    WINOGRAD_INPUT: winograd.emit_winograd_input,
}
_EMITTERS: dict[type[Schedule], _Emitter] = {
    Empty: lambda *_: None,
    cpu.Serial: scatters.emit_serial,
    cpu.Bands: scatters.emit_bands,
    cpu.Parallel: lambda launcher, nest, schedule: _PARALLEL[nest.main.kind](launcher, nest, schedule),
    cpu.Tournament: selection.emit_selection,
    cpu.Map: emit_map,
    cpu.ByLines: emit_lines,
    cpu.Rows: emit_rows,
    cpu.Transpose: emit_transpose,
    cpu.Gemm: emit_gemm,
    cpu.Attention: emit_attention,
    cpu.Depthwise: emit_depthwise,
    cpu.WinogradOutput: winograd.emit_winograd_output,
    cpu.WinogradConv: winograd.emit_winograd_conv,
}


class KernelLibrary:
    def __init__(self, module: Module, isa: Isa) -> None:
        self._module = module
        self._isa = isa
        self._generaliser = Generaliser(isa)
        self._names: dict[Hashable, str] = {}

    def launches(self, kernel: Operation) -> list[Launch]:
        """The calls that make the result of `kernel`: one, or one for each part of a concatenation."""
        pieces = self._generaliser.scheduled_pieces(kernel)
        if stages := stages_in(kernel.regions[0]):
            return [self._launch_stages(kernel, list(map(self._launch, stages, pieces)))]
        return [self._launch(kernel, piece) for piece in pieces]

    def _launch_stages(self, kernel: Operation, stages: list[Launch]) -> Launch:
        name = self._names[kernel] = f"depth_first{len(self._names)}"
        used = {symbol for x in kernel.operands for extent in x.shape for symbol in dims.symbols_of(extent)}
        symbols = sorted(used.union(*(op.symbols() for op in kernel.walk())), key=lambda symbol: symbol.serial)
        emit_depth_first(Launcher(self._module, self._isa, name, len(kernel.operands) + 1, symbols), kernel, stages)
        return Launch(name, list(kernel.operands), list(symbols), 0, takes_scratch=True)

    def _launch(self, kernel: Operation, piece: Piece) -> Launch:
        if (name := self._names.get(piece.key)) is None:
            name = self._names[piece.key] = self._emit(piece)
        arguments, _, result = piece.computation
        advance = dims.product(result.shape[piece.joined[0] :]) * result.dtype.size if piece.joined else 0
        return Launch(name, [kernel.operands[argument.index] for argument in arguments], piece.extents, advance)

    def _emit(self, piece: Piece) -> str:
        body, parameters, (nest,) = piece.code()
        purpose = nest.head.name.partition(".")[2] if nest.head else "reduce" if nest.reduces else "map"
        name = f"{purpose}{len(self._names)}"
        launcher = Launcher(self._module, self._isa, name, len(body.arguments), parameters, is_stage=nest.is_stage)
        schedule = read_schedule(piece.schedules[0], nest, cpu.KINDS, self._isa)
        _EMITTERS[type(schedule)](launcher, nest, schedule)
        return launcher.f.name
