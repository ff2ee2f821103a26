"""Compiles a function of the prim dialect for the CPU."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from graphkiln.backends.cpu.entry import EntryWriter
from graphkiln.backends.cpu.isa import Isa, host_isa
from graphkiln.backends.cpu.pool import emit_pool
from graphkiln.backends.cpu.python_entry import emit_python_entry
from graphkiln.dialects.host.calls import SPECIALIZE, calls
from graphkiln.dialects.loop.kernels import LARGEST_PRINTED_CONSTANT
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Function, Module, Operation
from graphkiln.ir.limits import WEIGHT_BYTES
from graphkiln.ir.text.printer import print_module
from graphkiln.passes.loop.cpu.pack_weights import pack_weights
from graphkiln.passes.loop.cpu.shorten_sorts import shorten_sorts
from graphkiln.passes.loop.cpu.split_reductions import split_reductions
from graphkiln.passes.loop.fuse import fuse
from graphkiln.passes.loop.plan_buffers import plan_buffers
from graphkiln.runtime.executable import HostBinder
from graphkiln.runtime.native import memory
from graphkiln.runtime.native.abi import ALIGNMENT
from graphkiln.runtime.native.executable import NativeExecutable
from graphkiln.runtime.native.program import Program
from graphkiln.runtime.native.weights import share

_MOST_BYTES_HELD_TWICE = 4 << 20


class CpuExecutable(NativeExecutable):
    """A program that was compiled in this process, and so can show its stages."""

    def __init__(
        self, program: Program, bind_host: HostBinder, threads: int | None, planned: Module, llvm: str, isa: Isa
    ) -> None:
        super().__init__(program, bind_host, threads)
        self._planned = planned
        self._llvm = llvm
        self._isa = isa

    def text(self, level: str) -> str:
        """The `loop` IR, the `llvm` IR or the `asm`."""
        if level == "loop":
            return print_module(self._planned, elide_above=LARGEST_PRINTED_CONSTANT)
        return self._isa.machine.assembly(self._llvm) if level == "asm" else self._llvm


def compile_function(
    function: Function,
    bind_host: HostBinder,
    *,
    threads: int | None,
    progress: Callable[[str], None] | None = None,
    profile: bool = False,
) -> CpuExecutable:
    """`function` is used up: it is rewritten in place, so that its weights are never held twice."""
    isa, report = host_isa(), progress or (lambda _: None)
    report("fusing")
    planned = plan(function, isa)
    report("generating code")
    program, llvm = build_program(function, isa, profile=profile)
    if program.arena_bytes > _MOST_BYTES_HELD_TWICE:
        memory.return_freed_pages()  # the first call is about to need some
    return CpuExecutable(program, bind_host, threads, planned, llvm, isa)


def plan(function: Function, isa: Isa) -> Module:
    """Take `function` down to the loop dialect."""
    module = Module({function.name: function})
    pack_weights(module, vector_bytes=isa.vector_bytes, panel_vectors=isa.panel_vectors, cache_bytes=isa.l2_bytes)
    shorten_sorts(module)
    split_reductions(module)
    fuse(module)
    plan_buffers(module, borrow=True)
    return module


def build_program(function: Function, isa: Isa, *, profile: bool = False) -> tuple[Program, str]:
    """The program for a planned function, and its LLVM IR."""
    module = isa.new_module()
    writer = EntryWriter(module, isa, profile=profile)
    writer.write(function)
    llvm = module.text()
    program = describe_program(function, writer, _place_weights(writer.constants))
    return replace(program, code=isa.machine.object_code(llvm), support=_support_code(isa)), llvm


def describe_program(function: Function, writer: EntryWriter, weights: tuple[Array, ...]) -> Program:
    """All of it but the machine code."""
    frame = writer.frame
    return Program(
        code=b"",
        support=b"",
        weights=weights,
        arguments=tuple(map(frame.port, function.arguments)),
        results=tuple(map(frame.port, function.results)),
        arena_bytes=function.attrs["loop.arena"],
        slots=function.attrs["loop.slots"],
        words=frame.word_count,
        checks=tuple(frame.checks),
        host_sites=tuple(frame.host_sites),
        profiled=tuple(writer.profiled),
        machine=str(frame.isa.machine),
        given_bytes=function.attrs.get(WEIGHT_BYTES, 0),
        only_calls_host=_only_specializes(function),
    )


def _only_specializes(function: Function) -> bool:
    call = function.body.first
    if call is None or not calls(call, SPECIALIZE) or call.next is not function.body.last:
        return False
    return (call.operands, function.results) == (tuple(function.arguments), tuple(call.results))


@functools.cache
def _support_code(isa: Isa) -> bytes:
    module = isa.new_module()
    emit_pool(module, isa)
    emit_python_entry(module)
    return isa.machine.object_code(module.text())


def _place_weights(constants: Sequence[Operation]) -> tuple[Array, ...]:
    """Lay the constants out in the order of their use. Each operation then holds the new array, not the old."""
    sizes = [-(-max(op.attrs["value"].nbytes, 1) // ALIGNMENT) * ALIGNMENT for op in constants]
    block, start, untrimmed = memory.allocate(sum(sizes)), 0, 0
    for op, size in zip(constants, sizes):
        source = op.attrs["value"]
        placed = np.ndarray(source.shape, source.dtype, block, start)
        placed[...] = source
        op.attrs["value"] = share(placed)
        start += size if op.attrs["value"] is placed else 0
        untrimmed += size
        if untrimmed > _MOST_BYTES_HELD_TWICE:
            del source
            memory.return_freed_pages()
            untrimmed = 0
    return tuple(op.attrs["value"] for op in constants)
