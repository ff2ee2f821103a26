"""A CPU target with its LLVM machine, and the few instructions that differ between processors."""

from __future__ import annotations

import functools
from dataclasses import asdict, dataclass, field, replace

import llvmlite.binding as llvm

from graphkiln.backends.cpu.systems import SYSTEMS
from graphkiln.backends.llvm.code import Function
from graphkiln.backends.llvm.parts import PartedModule
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.target import CpuTarget
from graphkiln.runtime.native.toolchain import Machine, host_triple
from graphkiln.runtime.processor import ARM_FEATURES, BF16_FEATURES, INT8_DOT_FEATURES, host_features, host_target

_CPUS = {"avx512": "x86-64-v4", "avx2": "x86-64-v3", "baseline": "x86-64", "neon": "generic"}


@dataclass(frozen=True)
class Isa(CpuTarget):
    machine: Machine = field(kw_only=True)

    @property
    def is_x86(self) -> bool:
        return self.arch != "neon"

    def new_module(self) -> PartedModule:
        bits, system, is_modern = 8 * self.vector_bytes, SYSTEMS[self.system], self.arch != "baseline"
        attributes = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" {system.attributes}'
        bfloat_lanes = (8 if self.is_x86 else 4) * self.has_bf16
        module = PartedModule(attributes, native_half=is_modern, bfloat_lanes=bfloat_lanes, native_fma=is_modern)
        module.system, module.c_names = self.system, system.c_names
        return module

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

    def pause(self, f: Function) -> None:
        if self.is_x86:
            f.call("llvm.x86.sse2.pause", "void")
        else:
            f.call("llvm.aarch64.hint", "void", f.const(1, "i32"))


@functools.cache
def host_machine(arch: str | None) -> Machine:
    """This processor with all its features, or with only those of the level `arch`."""
    target = host_target(arch)
    if arch:
        return replace(machine_for(target), triple=host_triple())
    if target.arch == "neon":  # a core's name implies features, such as SVE, that a virtual machine may have turned off
        features = ["+neon", *("-+"[name in host_features()] + name for name in ARM_FEATURES)]
    else:
        features = [llvm.get_host_cpu_features().flatten(), *_extras(target)]
    return Machine(host_triple(), llvm.get_host_cpu_name(), ",".join(features))


def machine_for(target: CpuTarget) -> Machine:
    """For a processor and a system that need not be these."""
    is_arm = target.arch == "neon"
    features = ",".join(["+neon"] * is_arm + _extras(target))
    return Machine(SYSTEMS[target.system].triples[is_arm], _CPUS[target.arch], features)


def _extras(target: CpuTarget) -> list[str]:
    features = [f"+{BF16_FEATURES[target.arch]}"] if target.has_bf16 and target.arch in BF16_FEATURES else []
    if target.has_int8_dot and target.arch in INT8_DOT_FEATURES:
        # Without the second, LLVM splits `vpdpwssd` in two to shorten a chain, which a tile has many of.
        features += [f"+{INT8_DOT_FEATURES[target.arch]}", *["+fast-dpwssd"] * (target.arch != "neon")]
    return features


def isa_of(target: CpuTarget, machine: Machine) -> Isa:
    return Isa(**asdict(target), machine=machine)
