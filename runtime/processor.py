"""What this machine's processor can run. It is found out without LLVM, which a saved model does not load."""

from __future__ import annotations

import functools
import os
import re
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from graphkiln._formats import system
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.runtime.native import cpuid

if TYPE_CHECKING:
    from graphkiln.dialects.loop.target import CpuTarget

SETTING = "GRAPHKILN_CPU"

_X86_FEATURES = {
    "avx512": {"avx512f", "avx512bw", "avx512dq", "avx512vl"},
    "avx2": {"avx2", "fma", "f16c", "bmi2"},
    "baseline": set(),
}
INT8_DOT_FEATURES = {"avx512": "avx512vnni", "avx2": "avxvnni", "neon": "dotprod"}
BF16_FEATURES = {"avx512": "avx512bf16", "neon": "bf16"}
"""By LLVM's names."""
ARM_FEATURES = {
    "lse": (8, "LSE"),
    "fullfp16": (9, "FP16"),
    "rdm": (12, "RDM"),
    "rcpc": (15, "LRCPC"),
    "sha3": (17, "SHA3"),
    "dotprod": (20, "DotProd"),
    "fp16fml": (23, "FHM"),
    "i8mm": (64 + 13, "I8MM"),
    "bf16": (64 + 14, "BF16"),
    "sve": (22, "SVE"),
    "sve2": (64 + 1, "SVE2"),
}
"""By LLVM's name: the bit of Linux's capabilities, and macOS's name. None comes before one that it implies."""


def default_arch() -> str | None:
    return os.environ.get(SETTING, "").strip() or None


@functools.cache
def host_target(arch: str | None) -> CpuTarget:
    """This processor, or the narrower level `arch` of it."""
    from graphkiln.dialects.loop.target import USUAL_L2_BYTES, CpuTarget

    level, features = _level(arch), host_features()
    # Apple's `bfdot` has half the rate of f32 arithmetic (cpufp on an M2 Max), where a Neoverse V1's has twice.
    has_bf16 = BF16_FEATURES.get(level) in features and system.NAME != "macos"
    found = CpuTarget(level, USUAL_L2_BYTES, has_bf16, INT8_DOT_FEATURES.get(level) in features)
    wanted = found if arch is None else CpuTarget.named(arch)
    if not found.runs(wanted):
        raise InvalidArgumentError(f"arch or {SETTING} is '{arch}', but this processor lacks that extension")
    return replace(wanted, l2_bytes=system.l2_bytes() or USUAL_L2_BYTES)


def host_features() -> frozenset[str]:
    """Those that choose a level or an extension, and on Arm those of `ARM_FEATURES`."""
    return _described()[1]


def host_identity(arch: str | None) -> str:
    """A text that is the same wherever the code that is compiled here for `arch` can run."""
    level = _level(arch)
    return f"{sys.platform} {level}" + (f" {_described()[0]}" if arch is None or "+" in arch else "")


def _level(arch: str | None) -> str:
    if system.MACHINE == "aarch64":
        usable = ["neon"]
    elif system.MACHINE == "x86_64":
        usable = [name for name, needs in _X86_FEATURES.items() if needs <= host_features()]
    else:
        raise UnimplementedError(f"the cpu target needs x86-64 or AArch64, but this machine is {system.MACHINE}")
    if arch is None or arch in usable:
        return arch or usable[0]
    from graphkiln.dialects.loop.target import CpuTarget

    if (wanted := CpuTarget.named(arch)).system != system.NAME:
        raise InvalidArgumentError(f"arch or {SETTING} is '{arch}', but this system is {system.NAME}")
    if wanted.arch not in usable:
        raise InvalidArgumentError(f"arch or {SETTING} is '{arch}', but this processor runs only {', '.join(usable)}")
    return wanted.arch


@functools.cache
def _described() -> tuple[str, frozenset[str]]:
    """The model with all its features, and `host_features`."""
    if system.MACHINE == "x86_64":
        return cpuid.describe()
    if system.NAME == "macos":
        found = [name for name, (_, own) in ARM_FEATURES.items() if system.sysctl(f"hw.optional.arm.FEAT_{own}")]
        return " ".join([f"{system.sysctl('hw.cpufamily'):x}", *found]), frozenset(found)
    capabilities = system.hardware_capabilities()
    found = [name for name, (bit, _) in ARM_FEATURES.items() if capabilities >> bit & 1]
    return f"{arm_cores(Path('/proc/cpuinfo'))} {capabilities:x}", frozenset(found)


def arm_cores(cpuinfo: Path) -> str:
    """Their kinds and features, from the lines by which LLVM names an Arm processor."""
    try:
        lines = re.findall(
            r"^(CPU implementer|CPU variant|CPU part|Features)\s*: (.*)", cpuinfo.read_text(), re.MULTILINE
        )
    except (OSError, ValueError):
        return ""
    return " ".join(value for _, value in sorted(set(lines)))
