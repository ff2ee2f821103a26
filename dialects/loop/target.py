"""The processor that a module's kernels are made for. The module records it, and passes and backends read it there."""

from __future__ import annotations

import re
from dataclasses import asdict, dataclass, replace
from typing import ClassVar, TypeAlias, TypeVar

from graphkiln._formats.system import NAME as HOST_SYSTEM
from graphkiln.ir.core import Module
from graphkiln.ir.errors import InvalidArgumentError

TARGET = "loop.target"
CACHE_LINE = 64
USUAL_L2_BYTES = 512 << 10
OLDEST_CAPABILITY = 75

# The limits that all those GPUs share. `GpuTarget.named` has the ones that differ.
MOST_PARAMETER_BYTES = 4096
MOST_BLOCK_THREADS = 1024
MOST_BLOCK_REGISTERS = 65536
LARGEST_BLOCK = (1024, 1024, 64)
LARGEST_GRID = (2**31 - 1, 65535, 65535)
UNASKED_SHARED_BYTES = 48 << 10
"""A block has more only if the kernel opts in, and then only as dynamic shared memory."""

CPU_ARCHS = {"avx512": (64, 32), "avx2": (32, 16), "baseline": (16, 16), "neon": (16, 32)}
"""The bytes in a vector register, and how many such registers there are."""
_EXTENSIONS = {"avx512": {"vnni", "bf16"}, "avx2": {"vnni"}, "baseline": set(), "neon": {"dotprod", "bf16"}}
_SHARED_KIB = {75: 64, 80: 163, 87: 163, 90: 227, 100: 227}
_USUAL_SHARED_KIB = 99
_MULTIPROCESSORS = {75: 40, 80: 108, 86: 72, 87: 16, 89: 58, 90: 132, 100: 148}
"""Of the T4, A100, A10, Orin, L4, H100 and B200."""
_USUAL_MULTIPROCESSORS = 84


@dataclass(frozen=True)
class CpuTarget:
    backend: ClassVar[str] = "cpu"

    arch: str
    l2_bytes: int = USUAL_L2_BYTES
    has_bf16: bool = False
    """Whether one instruction adds two products of bf16 to a sum: `vdpbf16ps`, or Arm's `bfdot`."""
    has_int8_dot: bool = False
    """Whether one instruction adds four products of bytes to a sum: VNNI's `vpdpbusd`, or Arm's `sdot`."""
    system: str = HOST_SYSTEM
    """`linux`, `macos` or `windows`."""

    @staticmethod
    def named(arch: str) -> CpuTarget:
        """As in `avx2`, `aarch64+dotprod+bf16` or `avx2+vnni-windows`. The system is by default this one."""
        processor, *suffix = re.split(r"-(linux|macos|windows)$", arch.strip().lower())
        level, *extras = processor.replace("-", "").split("+")
        level = "neon" if level in ("aarch64", "arm64") else level
        if level not in CPU_ARCHS:
            raise InvalidArgumentError(
                f"a processor is one of avx512, avx2, baseline or aarch64; got {arch!r} "
                "(it may end in -linux, -macos or -windows)"
            )
        if not _EXTENSIONS[level].issuperset(extras):
            known = "avx512+vnni, avx512+bf16, avx2+vnni, aarch64+dotprod and aarch64+bf16"
            raise InvalidArgumentError(f"the extensions are {known}; got {arch!r}")
        has_int8_dot = "vnni" in extras or "dotprod" in extras
        return CpuTarget(level, USUAL_L2_BYTES, "bf16" in extras, has_int8_dot, *suffix[:1])

    def __str__(self) -> str:
        extras = " and ".join(["bf16"] * self.has_bf16 + ["int8 dot products"] * self.has_int8_dot)
        name = self.arch if self.system == HOST_SYSTEM else f"{self.arch}-{self.system}"
        return f"{name} with {extras}" if extras else name

    @property
    def vector_bytes(self) -> int:
        return CPU_ARCHS[self.arch][0]

    @property
    def registers(self) -> int:
        return CPU_ARCHS[self.arch][1]

    @property
    def has_masks(self) -> bool:
        """Whether storing some of a vector's lanes is as quick as storing all."""
        return self.arch == "avx512"

    @property
    def multiplies_byte_pairs(self) -> bool:
        """Whether `vpmaddubsw` is the best that it has for bytes. That saturates, unless the weights rule it out."""
        return self.arch in ("avx2", "avx512") and not self.has_int8_dot

    @property
    def most_tile_vectors(self) -> int:
        """A tile of one row takes two registers for each, and one for the broadcast element."""
        return (self.registers - 1) // 2

    def runs(self, other: Target) -> bool:
        if not isinstance(other, CpuTarget) or (other.arch, other.system) != (self.arch, self.system):
            return False
        return other.has_bf16 <= self.has_bf16 and other.has_int8_dot <= self.has_int8_dot


@dataclass(frozen=True)
class GpuTarget:
    backend: ClassVar[str] = "cuda"

    arch: str
    shared_bytes: int
    """The most shared memory that one block can ask for."""
    tf32: bool = False
    """Whether f32 products may run on tensor cores, which keep 10 bits of each operand's fraction."""
    multiprocessors: int = _USUAL_MULTIPROCESSORS
    """Tiles and splits are chosen to fill so many. The code runs on any number."""

    @staticmethod
    def named(arch: str, *, tf32: bool = False) -> GpuTarget:
        match = re.fullmatch(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)[af]?", arch.strip().lower())
        if match is None:
            raise InvalidArgumentError(f"an architecture is spelled like sm_90, got {arch!r}")
        capability = int(match[1] + match[2])
        if capability < OLDEST_CAPABILITY:
            raise InvalidArgumentError(f"sm_{capability} is too old; the oldest supported is sm_{OLDEST_CAPABILITY}")
        shared_bytes = _SHARED_KIB.get(capability, _USUAL_SHARED_KIB) << 10
        multiprocessors = _MULTIPROCESSORS.get(capability, _USUAL_MULTIPROCESSORS)
        return GpuTarget(f"sm_{capability}", shared_bytes, tf32, multiprocessors)

    def __str__(self) -> str:
        return f"{self.arch} with {self.shared_bytes >> 10} KiB of shared memory"

    @property
    def capability(self) -> int:
        return int(self.arch.removeprefix("sm_"))

    @property
    def is_ampere_or_later(self) -> bool:
        """Whether it has asynchronous copies, and tensor cores for bf16 and TF32."""
        return self.capability >= 80

    def runs(self, other: Target) -> bool:
        return isinstance(other, GpuTarget) and other.arch == self.arch and other.shared_bytes <= self.shared_bytes


Target: TypeAlias = CpuTarget | GpuTarget
_T = TypeVar("_T", CpuTarget, GpuTarget)


def names_gpu(arch: str) -> bool:
    return re.match(r"\s*(sm|compute|\d)", arch, re.IGNORECASE) is not None


def record_target(module: Module, target: Target) -> None:
    module.attrs[TARGET] = asdict(target)


def target_of(module: Module) -> Target | None:
    """A field that the text leaves out has its usual value for the `arch`."""
    if (given := module.attrs.get(TARGET)) is None:
        return None
    if not isinstance(given, dict) or not isinstance(arch := given.get("arch"), str):
        raise InvalidArgumentError(f'{TARGET} must name an arch, as in {{arch = "avx2"}}')
    usual = GpuTarget.named(arch) if names_gpu(arch) else CpuTarget.named(arch)
    fields = asdict(usual)
    for name, value in given.items():
        least = 1024 if name.endswith("_bytes") else 1
        if type(value) is not type(fields.get(name)) or (type(value) is int and value < least):
            raise InvalidArgumentError(f"{TARGET} cannot have {name} = {value!r}; for {arch} it is like {fields}")
    return replace(usual, **{name: value for name, value in given.items() if name != "arch"})


def required_target(module: Module, kind: type[_T]) -> _T:
    target = target_of(module)
    if not isinstance(target, kind):
        device, found = kind.__name__[:3].upper(), f"is for {target.arch}" if target else "records no target"
        raise InvalidArgumentError(f"this needs IR for a {device} (see target-{device.lower()}), but it {found}")
    return target


def refuse_other_targets(module: Module, kind: type[_T]) -> None:
    """For a pass that needs none of a target's figures, but whose results only this kind can run."""
    if target_of(module) is not None:
        required_target(module, kind)
