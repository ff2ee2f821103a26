"""Describes the processor that code is generated for."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass
from pathlib import Path

import llvmlite.binding as llvm

from graphkiln.backends.llvm.code import Function, Module
from graphkiln.backends.llvm.values import Val
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.runtime.native.toolchain import Machine

SETTING = "GRAPHKILN_CPU"
_DEFAULT_L2_BYTES = 512 << 10
_MOST_TILE_ROWS = 8
"""Each row of a tile takes a general register for its pointer."""

_X86_LEVELS = {
    "avx512": ("x86-64-v4", 64, 32, ("avx512f", "avx512bw", "avx512dq", "avx512vl")),
    "avx2": ("x86-64-v3", 32, 16, ("avx2", "fma", "f16c", "bmi2")),
    "baseline": ("x86-64", 16, 16, ()),
}


@dataclass(frozen=True)
class Isa:
    name: str
    machine: Machine
    vector_bytes: int
    registers: int
    l2_bytes: int

    @property
    def is_x86(self) -> bool:
        return self.name != "neon"

    @property
    def has_bf16(self) -> bool:
        return self.name == "avx512" and "+avx512bf16" in self.machine.features

    @property
    def has_masks(self) -> bool:
        """Whether storing some of a vector's lanes is as quick as storing all."""
        return self.name == "avx512"

    @property
    def panel_vectors(self) -> int:
        return self.registers // 8

    def tile_rows(self, vectors: int) -> int:
        """As many as leave registers for one row of the panel, a broadcast element and a product."""
        return min(_MOST_TILE_ROWS, (self.registers - vectors - 2) // vectors)

    def new_module(self) -> Module:
        bits = 8 * self.vector_bytes
        attributes = f'"min-legal-vector-width"="{bits}" "prefer-vector-width"="{bits}" "probe-stack"="inline-asm"'
        return Module(attributes, native_half=self.name != "baseline", native_bfloat=self.has_bf16)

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


def host_isa() -> Isa:
    """This processor, or the narrower one that the environment variable GRAPHKILN_CPU names."""
    return _host_isa(os.environ.get(SETTING, "").strip().lower())


def named_isa(name: str) -> Isa:
    """A processor that need not be this one, in a machine that runs Linux."""
    level = name.strip().lower().replace("-", "")
    if level in ("aarch64", "arm64", "neon"):
        return Isa("neon", Machine("aarch64-unknown-linux-gnu", "generic", "+neon"), 16, 32, _DEFAULT_L2_BYTES)
    if level not in _X86_LEVELS:
        raise InvalidArgumentError(f"a processor is one of {', '.join(_X86_LEVELS)} or aarch64; got {name!r}")
    cpu, vector_bytes, registers, _ = _X86_LEVELS[level]
    return Isa(level, Machine("x86_64-unknown-linux-gnu", cpu, ""), vector_bytes, registers, _DEFAULT_L2_BYTES)


@functools.cache
def _host_isa(wanted: str) -> Isa:
    triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
    if triple.startswith(("aarch64", "arm64")):
        _require_one_of(wanted, ["neon"])
        return Isa("neon", Machine(triple, cpu, "+neon"), 16, 32, _l2_bytes())
    if not triple.startswith("x86_64"):
        raise UnimplementedError(f"the cpu target needs x86-64 or AArch64, but this machine is {triple}")
    features = llvm.get_host_cpu_features()
    usable = [name for name, (*_, needs) in _X86_LEVELS.items() if all(features.get(need) for need in needs)]
    _require_one_of(wanted, usable)
    level, vector_bytes, registers, _ = _X86_LEVELS[wanted or usable[0]]
    machine = Machine(triple, level, "") if wanted else Machine(triple, cpu, features.flatten())
    return Isa(wanted or usable[0], machine, vector_bytes, registers, _l2_bytes())


def _require_one_of(wanted: str, usable: list[str]) -> None:
    if wanted and wanted not in usable:
        raise InvalidArgumentError(f"{SETTING} is '{wanted}', but this processor runs only {', '.join(usable)}")


def _l2_bytes() -> int:
    try:
        return int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().rstrip("K")) << 10
    except (OSError, ValueError):
        return _DEFAULT_L2_BYTES
