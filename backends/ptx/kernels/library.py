"""Generates the code of each distinct kernel once, as its schedule says, and gathers it all as PTX."""

from __future__ import annotations

import re
import textwrap
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from graphkiln.backends.ptx.kernels import ordered, services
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
from graphkiln.ir.dims import Atom, Dim, Shape
from graphkiln.ir.location import Location
from graphkiln.ir.types import DType
from graphkiln.passes.loop.sharing import Generaliser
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
    gpu.Sort: ordered.emit_argsort,
    gpu.Scatter: ordered.emit_scatter,
}
_MOST_LINES_IN_A_LABEL = 24


class KernelLibrary:
    """Each method gives the steps that launch some code. `buffers` start with the one that is written."""

    def __init__(self, target: GpuTarget) -> None:
        self._module = new_module()
        self._target = target
        self._generaliser = Generaliser(target)
        self._launchers: dict[Hashable, Launcher] = {}
        self._parameters: dict[Hashable, list[dims.Symbol]] = {}
        self._users: dict[str, list[Location]] = defaultdict(list)

    def fused(self, kernel: Operation, buffers: Sequence[Place], scratch: Place) -> list[Launch | Reserve]:
        (piece,) = self._generaliser.scheduled_pieces(kernel)
        key, extents = piece.key, tuple(piece.extents)
        if key not in self._launchers:
            body, self._parameters[key], nests = piece.code()
            launcher = self._new(key, len(body.arguments), self._parameters[key])
            for nest, attribute in zip(nests, piece.schedules):
                schedule = read_schedule(attribute, nest, gpu.KINDS, self._target)
                _EMITTERS[type(schedule)](launcher, nest, schedule)
        launcher, steps = self._launchers[key], list[Launch | Reserve]()
        own: dict[Atom, Dim] = dict(zip(self._parameters[key], extents))
        if launcher.scratch_bytes != 0:
            steps.append(Reserve(scratch, dims.substitute(launcher.scratch_bytes, own)))
            buffers = [buffers[0], scratch, *buffers[1:]]
        for code, blocks in launcher.launches:
            steps.append(self._launch(code, dims.substitute(blocks, own), buffers, extents, kernel.location))
        return steps

    def store_dims(self, buffer: Place, values: Shape, dtype: DType, location: Location) -> Launch:
        key = (services.emit_store_dims, len(values), dtype)
        if key not in self._launchers:
            services.emit_store_dims(self._new(key, 0, [dims.Symbol(signed=True) for _ in values]), dtype)
        return self._launch(self._launchers[key].launches[0][0], 1, [buffer], values, location)

    def check(self, buffers: Sequence[Place], details: Sequence[DType], extents: Shape, location: Location) -> Launch:
        """`extents` are those that `services.emit_check` takes."""
        key = (services.emit_check, tuple(details), len(extents))
        if key not in self._launchers:
            services.emit_check(self._new(key, 1 + len(details), [dims.Symbol(signed=True) for _ in extents]), details)
        return self._launch(self._launchers[key].launches[0][0], 1, buffers, extents, location)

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
