"""A numeric function as an object file and a header, for a C program with no Python or LLVM."""

from __future__ import annotations

import re
import secrets
import string
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import resources
from typing import BinaryIO

import numpy as np

from graphkiln.backends.cpu.c_entry import EXPORTED, WEIGHTS, CEntry
from graphkiln.backends.cpu.compile import CpuBackend, describe_program
from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.cpu.pool import emit_pool
from graphkiln.backends.cpu.systems import SYSTEMS
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Module
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.ir.types import TensorType, format_shape, lives_on_host
from graphkiln.runtime.native.abi import ALIGNMENT, MAX_RANK
from graphkiln.runtime.native.program import NativePort, Program

_MOST_WEIGHT_BYTES = 2000 << 20
"""Code reaches its data by 32-bit offsets."""
_MOST_NODES_NAMED = 5
_C_TYPES = {
    "i1": "bool",
    "f32": "float",
    "f64": "double",
    "f16": "uint16_t (IEEE half)",
    "bf16": "uint16_t (bfloat16)",
    "complex<f32>": "float _Complex",
    "complex<f64>": "double _Complex",
}


@dataclass(frozen=True)
class CLibrary:
    header: str
    _before: memoryview
    _weights: Sequence[Array]
    _after: memoryview

    def write_object(self, stream: BinaryIO) -> None:
        stream.write(self._before)
        for array in self._weights:
            stream.write(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data)
            stream.write(bytes(-array.nbytes % ALIGNMENT))
        stream.write(self._after)


def check_name(name: str) -> None:
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise InvalidArgumentError(f"a library's name must be a letter and then letters, digits or _; got {name!r}")


def build_library(
    backend: CpuBackend, planned: Module, name: str, inputs: Sequence[str], outputs: Sequence[str]
) -> CLibrary:
    """The names are those of the arguments and results of `planned.main`."""
    writer, module = backend.write_entry(planned)
    function, isa = planned.main, writer.frame.isa
    program = describe_program(function, writer, tuple(op.attrs["value"] for op in writer.constants))
    _require_numeric(program, [*inputs, *outputs])
    sizes = [array.nbytes + -array.nbytes % ALIGNMENT for array in program.weights]
    if sum(sizes) > _MOST_WEIGHT_BYTES:
        raise UnimplementedError(f"an object file holds {_MOST_WEIGHT_BYTES:,} bytes of weights, not {sum(sizes):,}")

    # LLVM would take minutes to parse the weights, so it lays out zeros, which a mark after them lets us find.
    mark = secrets.token_hex(16).encode()
    zeros, end = f"[{sum(sizes)} x i8]", f"[{len(mark)} x i8]"
    contents = f'<{{{zeros}, {end}}}> <{{{zeros} zeroinitializer, {end} c"{mark.decode()}"}}>'
    module.globals[WEIGHTS] = f"internal constant {contents}, align {ALIGNMENT}"
    emit_pool(module, isa)
    CEntry(module, program, name).emit(np.cumsum([0, *sizes])[:-1].tolist(), inputs)
    module.export_only(f"{name}_{verb}" for verb in EXPORTED)
    code = isa.machine.for_a_linker().object_code(module.text())
    marked = code.index(mark)
    after = memoryview(bytes(len(mark)) + code[marked + len(mark) :])  # the same model gives the same file
    header = _header(program, isa, name, inputs, outputs)
    return CLibrary(header, memoryview(code)[: marked - sum(sizes)], program.weights, after)


def _require_numeric(program: Program, names: Sequence[str]) -> None:
    for port, name in zip((*program.arguments, *program.results), names):
        if lives_on_host(port.type):
            assert isinstance(port.type, TensorType)
            why = "has an unknown rank; give the inputs' shapes" if port.type.dtype.is_numeric else "is not numeric"
            raise UnimplementedError(f"a C library cannot be made, because '{name}' {why}")
    if nodes := list(dict.fromkeys(site.call.location.describe() or site.call.handler for site in program.host_sites)):
        more = f", and {len(nodes) - _MOST_NODES_NAMED} more" if len(nodes) > _MOST_NODES_NAMED else ""
        raise UnimplementedError(
            f"a C library cannot be made, because these need Python: {', '.join(nodes[:_MOST_NODES_NAMED])}{more}"
        )


def _header(program: Program, isa: Isa, name: str, inputs: Sequence[str], outputs: Sequence[str]) -> str:
    template = string.Template(resources.files(__package__).joinpath("library.h").read_text("utf-8"))
    return template.substitute(
        name=name,
        NAME=name.upper(),
        machine=f"{isa.machine.for_a_linker().triple}, {isa.machine.cpu}",
        libraries=SYSTEMS[isa.system].link_advice,
        max_rank=MAX_RANK,
        inputs=_table(program.arguments, inputs),
        outputs=_table(program.results, outputs),
        input_count=len(inputs),
        output_count=len(outputs),
    )


def _table(ports: Sequence[NativePort], names: Sequence[str]) -> str:
    lines = []
    for position, (port, name) in enumerate(zip(ports, names)):
        assert isinstance(port.type, TensorType)
        dtype = port.type.dtype
        shown = re.sub(r"[^\w:./ -]", "_", name, flags=re.ASCII)  # nothing that could end the comment
        lines.append(
            f" *   {position}: {shown}, {_C_TYPES.get(dtype.name, f'{dtype.numpy}_t')} {format_shape(port.type.dims())}"
        )
    return "\n".join(lines) or " *   none"
