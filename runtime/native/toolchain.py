"""Takes LLVM IR text through LLVM."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import llvmlite.binding as llvm

import graphkiln.runtime.locks  # noqa: F401 - makes a fork wait for LLVM
from graphkiln._formats import system
from graphkiln.ir.errors import InternalError
from graphkiln.runtime.interrupts import deferring_interrupts
from graphkiln.runtime.native import elf
from graphkiln.runtime.native.image import Code
from graphkiln.runtime.private_apis import emitting_unlocked, free_pass_manager


def host_triple() -> str:
    """Code for this process follows Windows's conventions in an ELF object too, which `elf` can then link."""
    return str(llvm.get_process_triple()) + "-elf" * (system.NAME == "windows")


@functools.cache
def _initialize(triple: str) -> None:
    """Each target that is set up brings some of LLVM's code into memory."""
    if triple == host_triple():
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
    else:
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()


def linked(objects: Sequence[bytes]) -> Code:
    """There may be several only if they are ELF."""
    if objects[0].startswith(elf.MAGIC):
        return elf.link(objects)
    (only,) = objects
    return only


@dataclass(frozen=True)
class Machine:
    triple: str
    cpu: str
    features: str
    inlines: bool = False
    """Whether the code has functions that are marked `alwaysinline`."""

    @property
    def writes_elf(self) -> bool:
        return "linux" in self.triple or self.triple.endswith("-elf")

    def for_a_linker(self) -> Machine:
        """The same, with the system's own format of objects."""
        return replace(self, triple=self.triple.removesuffix("-elf"))

    def loadable_code(self, text: str) -> Code:
        return linked([self.object_code(text)])

    @deferring_interrupts()
    def object_code(self, text: str, *, beside_others: bool = False) -> bytes:
        """With `beside_others`, other threads may use LLVM meanwhile, and the caller must keep a fork waiting."""
        machine, module = self._prepare(text)
        with emitting_unlocked() if beside_others else contextlib.nullcontext():
            code: bytes = machine.emit_object(module)
        return code

    @deferring_interrupts()
    def assembly(self, text: str) -> str:
        machine, module = self._prepare(text)
        code: str = machine.emit_assembly(module)
        return code

    def pipeline(self, machine: Any) -> tuple[Any, Any]:
        """A module pass manager, and the pass builder to run it with."""
        # The code arrives vectorised, unrolled and hoisted, so LLVM's slow loop passes have nothing to add.
        passes = llvm.create_new_module_pass_manager()
        if self.inlines:
            passes.add_always_inliner_pass()
        passes.add_sroa_pass()
        passes.add_simplify_cfg_pass()
        passes.add_instruction_combine_pass()
        return passes, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(speed_level=2))

    def _prepare(self, text: str) -> tuple[Any, Any]:
        _initialize(self.triple)
        target = llvm.Target.from_triple(self.triple)
        machine = target.create_target_machine(self.cpu, self.features, opt=2, reloc="pic", codemodel="small")
        header = f'target triple = "{self.triple}"\ntarget datalayout = "{machine.target_data}"\n'
        try:
            # A context of its own is freed with the module; the global one would keep every constant for good.
            module = llvm.parse_assembly(header + text, llvm.create_context())
            module.verify()
        except RuntimeError as error:
            raise InternalError(f"LLVM refused the generated code: {error}") from None
        passes, builder = self.pipeline(machine)
        passes.run(module, builder)
        free_pass_manager(passes)
        return machine, module
