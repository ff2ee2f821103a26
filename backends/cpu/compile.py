"""The CPU's backend."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from graphkiln._formats import system
from graphkiln.backends.backend import BackendOptions, claim
from graphkiln.backends.cpu.assembler import Assembler
from graphkiln.backends.cpu.entry import EntryWriter
from graphkiln.backends.cpu.isa import Isa, host_machine, isa_of, machine_for
from graphkiln.backends.cpu.support import begin_support_code, support_code
from graphkiln.backends.llvm import code
from graphkiln.backends.llvm.parts import PartedModule
from graphkiln.dialects.host.calls import SPECIALIZE, calls
from graphkiln.dialects.loop.kernels import ARENA, LARGEST_PRINTED_CONSTANT
from graphkiln.dialects.loop.target import CpuTarget, Target, required_target
from graphkiln.dialects.loop.verifier.buffers import require_whole_plan
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Function, Module, Operation
from graphkiln.ir.limits import WEIGHT_BYTES
from graphkiln.ir.text.printer import print_module
from graphkiln.runtime.cores import usable_cores
from graphkiln.runtime.executable import HostBinder
from graphkiln.runtime.locks import COMPILING
from graphkiln.runtime.native import memory
from graphkiln.runtime.native.abi import ALIGNMENT
from graphkiln.runtime.native.executable import NativeExecutable
from graphkiln.runtime.native.program import Program
from graphkiln.runtime.native.toolchain import Machine
from graphkiln.runtime.native.weights import share
from graphkiln.runtime.processor import host_identity, host_target

_MOST_BYTES_HELD_TWICE = 4 << 20
_LINES_IN_A_PART = 1000
"""LLVM takes about 60 ms over these, and 3 ms more for each part."""


class CpuExecutable(NativeExecutable):
    """A program that was compiled in this process, and so can show its stages."""

    def __init__(
        self, program: Program, bind_host: HostBinder, threads: int | None, planned: Module, llvm: str, isa: Isa
    ) -> None:
        super().__init__(program, bind_host, threads)
        self._planned = planned
        self._llvm = llvm
        self._isa = isa

    def text(self, stage: str) -> str:
        return _text(stage, self._planned, self._llvm, self._isa.machine)


class CpuBackend:
    pipeline = "cpu-kernels"
    stages: tuple[str, ...] = ("loop", "llvm", "asm")

    def __init__(self, options: BackendOptions, elsewhere: Target | None = None) -> None:
        self._options = options
        self.target = elsewhere or host_target(options.arch)
        self._machine = machine_for(elsewhere) if isinstance(elsewhere, CpuTarget) else host_machine(options.arch)
        if elsewhere is None:
            begin_support_code(isa_of(host_target(options.arch), self._machine))

    def compile(self, module: Module, bind_host: HostBinder) -> CpuExecutable:
        writer, llvm = self._new_writer(module)
        isa, entry = writer.frame.isa, writer.frame.f
        assembler = Assembler(isa.machine, min(self._options.threads or usable_cores(), usable_cores()))

        def hand_over() -> None:
            if isa.machine.writes_elf and (part := llvm.take_part(_LINES_IN_A_PART, unfinished=entry)):
                assembler.add(part)

        with COMPILING, assembler.working():
            writer.write(module.main, hand_over)
            is_heavy = sum(op.attrs["value"].nbytes for op in writer.constants) > _MOST_BYTES_HELD_TWICE
            assembler.add(llvm.take_rest(unfinished=entry), is_worth_a_thread=is_heavy)
            program = describe_program(module.main, writer, _place_weights(writer.constants))
            text, machine = llvm.text(), host_identity(self._options.arch)
            program = replace(program, code=assembler.finish(), support=support_code(isa), machine=machine)
        if program.arena_bytes > _MOST_BYTES_HELD_TWICE:
            system.return_freed_pages()  # the first call is about to need some
        return CpuExecutable(program, bind_host, self._options.threads, module, text, isa)

    def listing(self, module: Module, stage: str) -> str:
        require_whole_plan(module.main)
        return _text(stage, module, self.write_entry(module)[1].text(), self._machine)

    def write_entry(self, module: Module) -> tuple[EntryWriter, code.Module]:
        writer, llvm = self._new_writer(module)
        writer.write(module.main)
        return writer, llvm

    def _new_writer(self, module: Module) -> tuple[EntryWriter, PartedModule]:
        claim(self, module)
        isa = isa_of(required_target(module, CpuTarget), self._machine)
        llvm = isa.new_module()
        return EntryWriter(llvm, isa, profile=self._options.profile, guard_pages=self._options.guard_pages), llvm


def _text(stage: str, planned: Module, llvm: str, machine: Machine) -> str:
    if stage == "loop":
        return print_module(planned, elide_above=LARGEST_PRINTED_CONSTANT)
    return machine.assembly(llvm) if stage == "asm" else llvm


def describe_program(function: Function, writer: EntryWriter, weights: tuple[Array, ...]) -> Program:
    """All of it but the machine code."""
    frame = writer.frame
    return Program(
        code=b"",
        support=b"",
        weights=weights,
        arguments=tuple(map(frame.port, function.arguments)),
        results=tuple(map(frame.port, function.results)),
        arena_bytes=function.attrs[ARENA],
        slots=writer.slots,
        words=frame.word_count,
        checks=tuple(frame.checks),
        host_sites=tuple(frame.host_sites),
        profiled=tuple(writer.profiled),
        given_bytes=function.attrs.get(WEIGHT_BYTES, 0),
        only_calls_host=_only_specializes(function),
    )


def _only_specializes(function: Function) -> bool:
    call = function.body.first
    if call is None or not calls(call, SPECIALIZE) or call.next is not function.body.last:
        return False
    return (call.operands, function.results) == (tuple(function.arguments), tuple(call.results))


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
            system.return_freed_pages()
            untrimmed = 0
    return tuple(op.attrs["value"] for op in constants)
