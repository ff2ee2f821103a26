"""A CPU target with its LLVM machine, and the few instructions that differ between processors."""

from __future__ import annotations

import functools
from dataclasses import asdict, dataclass, field

import llvmlite.binding as llvm

from graphkiln.backends.llvm.code import Function
from graphkiln.backends.llvm.parts import PartedModule
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.target import CpuTarget
from graphkiln.runtime.native.toolchain import Machine
from graphkiln.runtime.processor import INT8_DOT_FEATURES, host_target

_X86_CPUS = {"avx512": "x86-64-v4", "avx2": "x86-64-v3", "baseline": "x86-64"}


@dataclass(frozen=True)
class Isa(CpuTarget):
    machine: Machine = field(kw_only=True)

    @property
    def is_x86(self) -> bool:
        return self.arch != "neon"

    def new_module(self) -> PartedModule:
        bits = 8 * self.vector_bytes
        attributes = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" "probe-stack"="inline-asm"'
        is_modern = self.arch != "baseline"
        return PartedModule(attributes, native_half=is_modern, native_bfloat=self.has_bf16, native_fma=is_modern)

    def float_mode(self, f: Function) -> Val:
        if not self.is_x86:
            return f.call("llvm.aarch64.get.fpcr", "i64")
        cell = f.stack("i32")
        f.call("llvm.x86.sse.stmxcsr", "void", cell)
        return cell.load("i32")

    def set_float_mode(self, mode: Val) -> None:
        if not self.is_x86:
            mode.f.call("llvm.aarch64.set.fpcr", "void", mode)
            return
        cell = mode.f.stack("i32")
        cell.store(mode)
        mode.f.call("llvm.x86.sse.ldmxcsr", "void", cell)

    def flushing(self, mode: Val) -> Val:
        """`mode` with denormals read and written as zero."""
        return mode | (0x8040 if self.is_x86 else 1 << 24)

    @property
    def is_linux(self) -> bool:
        return "linux" in self.machine.triple

    def nanoseconds(self, f: Function) -> Val:
        """By the system's monotonic clock."""
        time, monotonic = f.stack("i64", 2), 1 if self.is_linux else 6
        f.call("clock_gettime", "i32", f.const(monotonic, "i32"), time)
        return time.word(0) * 1_000_000_000 + time.word(1)

    def pause(self, f: Function) -> None:
        if self.is_x86:
            f.call("llvm.x86.sse2.pause", "void")
        else:
            f.call("llvm.aarch64.hint", "void", f.const(1, "i32"))


@functools.cache
def host_machine(arch: str | None) -> Machine:
    """This processor with all its features, or with only those of the level `arch`."""
    triple, cpu, level = llvm.get_process_triple(), llvm.get_host_cpu_name(), host_target(arch).arch
    extras = _extras(host_target(arch))
    if level == "neon":
        return Machine(triple, cpu, ",".join(["+neon", *extras]))
    if arch:
        return Machine(triple, _X86_CPUS[level], ",".join(extras))
    return Machine(triple, cpu, ",".join([llvm.get_host_cpu_features().flatten(), *extras]))


def linux_machine(target: CpuTarget) -> Machine:
    """For a processor that need not be this one."""
    if target.arch == "neon":
        return Machine("aarch64-unknown-linux-gnu", "generic", ",".join(["+neon", *_extras(target)]))
    return Machine("x86_64-unknown-linux-gnu", _X86_CPUS[target.arch], ",".join(_extras(target)))


def _extras(target: CpuTarget) -> list[str]:
    features = ["+avx512bf16"] if target.has_bf16 else []
    if target.has_int8_dot and target.arch in INT8_DOT_FEATURES:
        # Without the second, LLVM splits `vpdpwssd` in two to shorten a chain, which a tile has many of.
        features += [f"+{INT8_DOT_FEATURES[target.arch]}", *["+fast-dpwssd"] * (target.arch != "neon")]
    return features


def isa_of(target: CpuTarget, machine: Machine) -> Isa:
    return Isa(**asdict(target), machine=machine)
