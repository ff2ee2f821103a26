"""Generates the code of each distinct kernel once, as its schedule says, and gathers it all as PTX."""

from __future__ import annotations

import functools
import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from graphkiln.backends.ptx.kernels import ordered, services, sorting
from graphkiln.backends.ptx.kernels.attention import emit_attention
from graphkiln.backends.ptx.kernels.gemm import emit_gemm
from graphkiln.backends.ptx.kernels.launches import Launcher
from graphkiln.backends.ptx.kernels.loops import emit_elements, emit_rows, emit_transpose
from graphkiln.backends.ptx.kernels.threads import Kernel, new_module
from graphkiln.backends.ptx.libm import define_math_functions
from graphkiln.backends.ptx.machine import machine_for
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules import gpu
from graphkiln.dialects.loop.schedules.records import Empty, Schedule, read_schedule
from graphkiln.dialects.loop.target import GpuTarget
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.location import Location
from graphkiln.ir.types import I64, DType
from graphkiln.passes.loop.sharing import Generaliser, Piece
from graphkiln.runtime.cuda.plan import Launch, Place, Reserve
from graphkiln.runtime.cuda.plan_text import node_names

_EMITTERS: dict[type[Schedule], Callable[[Launcher, Nest, Any], None]] = {
    Empty: lambda *_: None,
    gpu.Elements: emit_elements,
    gpu.Rows: emit_rows,
    gpu.Transpose: emit_transpose,
    gpu.Gemm: emit_gemm,
    gpu.Attention: emit_attention,
    gpu.Scan: ordered.emit_scan,
    gpu.Sort: sorting.emit_argsort,
    gpu.Scatter: ordered.emit_scatter,
}
_MOST_LINES_IN_A_LABEL = 24


def _versions(piece: Piece) -> list[tuple[Piece, Dim]]:
    """Each piece of code that may serve, with 1 or 0 for whether it is the one to launch."""
    if piece.schedules[0]["kind"] != gpu.Aligned.kind:
        return [(piece, 1)]
    schedule = gpu.Aligned.read(piece.schedules[0])
    aligned, is_aligned = piece.aligned(schedule.multiple)
    return [
        (aligned._replace(schedules=[schedule.wide]), is_aligned),
        (piece._replace(schedules=[schedule.narrow]), 1 - is_aligned),
    ]


class KernelLibrary:
    """Each method gives the steps that launch some code. `buffers` start with the one that is written."""

    def __init__(self, target: GpuTarget) -> None:
        self._module = new_module(target)
        self._target = target
        self._generaliser = Generaliser(target)
        self._launchers: dict[Hashable, Launcher] = {}
        self._users: dict[str, list[Location]] = defaultdict(list)

    def fused(self, kernel: Operation, buffers: Sequence[Place], scratch: Place) -> list[Launch | Reserve]:
        steps: list[Launch | Reserve] = []
        for whole in self._generaliser.scheduled_pieces(kernel):
            own = [buffers[0], *(buffers[1 + argument.index] for argument in whole.computation.arguments)]
            for piece, is_chosen in _versions(whole):
                steps += self._piece(piece, is_chosen, own, scratch, kernel.location)
        return steps

    def _piece(
        self, piece: Piece, is_chosen: Dim, buffers: Sequence[Place], scratch: Place, location: Location
    ) -> Iterator[Launch | Reserve]:
        if piece.key not in self._launchers:
            body, parameters, (nest,) = piece.code()
            schedule = read_schedule(piece.schedules[0], nest, gpu.PLAIN_KINDS, self._target)
            _EMITTERS[type(schedule)](self._new(piece.key, len(body.arguments), parameters), nest, schedule)
        launcher = self._launchers[piece.key]
        own = functools.partial(dims.substitute, values=dict(zip(launcher.extents, piece.extents)))
        if launcher.scratch_bytes != 0:
            yield Reserve(scratch, own(launcher.scratch_bytes) * is_chosen)
            buffers = [buffers[0], scratch, *buffers[1:]]
        extents = tuple(piece.extents)
        if launcher.has_table:
            table = scratch._replace(number=scratch.number + 1)
            yield Reserve(table, len(extents) * I64.size)
            yield from self.store_dims(table, extents, I64, location)
            buffers, extents = [*buffers, table], ()
        for code, blocks, given in launcher.launches:
            yield self._launch(code, own(blocks) * is_chosen, buffers, (*extents, *map(own, given)), location)

    def store_dims(self, buffer: Place, values: Shape, dtype: DType, location: Location) -> Iterator[Launch]:
        for start in range(0, len(values), services.MOST_WORDS):
            extents = (start, *values[start : start + services.MOST_WORDS])
            if (key := (services.emit_store_dims, len(extents), dtype)) not in self._launchers:
                services.emit_store_dims(self._new(key, 0, [dims.Symbol(signed=True) for _ in extents]), dtype)
            yield self._launch(self._launchers[key].launches[0].kernel, 1, [buffer], extents, location)

    def check(self, buffers: Sequence[Place], details: Sequence[DType], extents: Shape, location: Location) -> Launch:
        """`extents` are those that `services.emit_check` takes."""
        key = (services.emit_check, tuple(details), len(extents))
        if key not in self._launchers:
            services.emit_check(self._new(key, 1 + len(details), [dims.Symbol(signed=True) for _ in extents]), details)
        return self._launch(self._launchers[key].launches[0].kernel, 1, buffers, extents, location)

    def llvm(self) -> str:
        define_math_functions(self._module)
        return self._module.text()

    def ptx(self) -> str:
        """Each kernel comes after a comment that names the nodes which it computes."""

        def label(entry: re.Match[str]) -> str:
            names = ", ".join(node_names(self._users[entry[1]]))
            lines = textwrap.wrap(names, 116, break_on_hyphens=False, max_lines=_MOST_LINES_IN_A_LABEL)
            return "".join(f"// {line} \n" for line in lines) + entry[0]  # the space defuses a final backslash

        if not self._module.functions:
            return ""
        text = re.sub(r"\t// (begin|end) inline asm\n", "", machine_for(self._target).assembly(self.llvm()))
        return re.sub(r"^\.visible \.entry (\w+)", label, text, flags=re.MULTILINE)

    def _new(self, key: Hashable, operands: int, extents: Sequence[dims.Symbol]) -> Launcher:
        self._launchers[key] = Launcher(self._module, self._target, len(self._launchers), operands, extents)
        return self._launchers[key]

    def _launch(
        self, code: Kernel, blocks: Dim, buffers: Sequence[Place], extents: Shape, location: Location
    ) -> Launch:
        self._users[code.name].append(location)
        return Launch(code.name, blocks, code.threads, code.shared_bytes, tuple(buffers), extents, location)
