"""What this machine's processor can run. On Linux it is found out without LLVM, which a saved model does not load."""

from __future__ import annotations

import ctypes
import functools
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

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
"""By LLVM's names."""
_AT_HWCAP, _HWCAP_ASIMDDP = 16, 1 << 20


def default_arch() -> str | None:
    return os.environ.get(SETTING, "").strip() or None


@functools.cache
def host_target(arch: str | None) -> CpuTarget:
    """This processor, or the narrower level `arch` of it."""
    from graphkiln.dialects.loop.target import USUAL_L2_BYTES, CpuTarget

    level, features = _level(arch), _described()[1]
    has_bf16 = arch is None and level == "avx512" and "avx512bf16" in features
    has_dot = INT8_DOT_FEATURES.get(level) in features
    wants_dot = has_dot if arch is None else CpuTarget.named(arch).has_int8_dot
    if wants_dot and not has_dot:
        raise InvalidArgumentError(f"arch or {SETTING} is '{arch}', but this processor lacks that extension")
    return CpuTarget(level, _l2_bytes() or USUAL_L2_BYTES, has_bf16, wants_dot)


def host_identity(arch: str | None) -> str:
    """A text that is the same wherever the code that is compiled here for `arch` can run."""
    level = _level(arch)
    return f"{sys.platform} {level}" + (f" {_described()[0]}" if arch is None or "+" in arch or level == "neon" else "")


def _level(arch: str | None) -> str:
    if (machine := os.uname().machine) in ("aarch64", "arm64"):
        usable = ["neon"]
    elif machine in ("x86_64", "amd64"):
        usable = [name for name, needs in _X86_FEATURES.items() if needs <= _described()[1]]
    else:
        raise UnimplementedError(f"the cpu target needs x86-64 or AArch64, but this machine is {machine}")
    if arch is None or arch in usable:
        return arch or usable[0]
    from graphkiln.dialects.loop.target import CpuTarget

    if (wanted := CpuTarget.named(arch).arch) not in usable:
        raise InvalidArgumentError(f"arch or {SETTING} is '{arch}', but this processor runs only {', '.join(usable)}")
    return wanted


@functools.cache
def _described() -> tuple[str, frozenset[str]]:
    """The model with all its features, and the features that choose a level."""
    if sys.platform == "linux" and os.uname().machine == "x86_64":
        return cpuid.describe()
    if sys.platform == "linux" and os.uname().machine == "aarch64":
        getauxval = ctypes.CFUNCTYPE(ctypes.c_ulong, ctypes.c_ulong)(("getauxval", ctypes.CDLL(None)))
        capabilities = getauxval(_AT_HWCAP)  # which an emulator gets right, unlike `/proc/cpuinfo`
        extras = frozenset(["dotprod"] if capabilities & _HWCAP_ASIMDDP else [])
        return f"{arm_cores(Path('/proc/cpuinfo'))} {capabilities:x}", extras
    import llvmlite.binding as llvm

    found = llvm.get_host_cpu_features() if os.uname().machine in ("x86_64", "amd64") else {}
    features = sorted(filter(found.get, found))
    is_apple = (sys.platform, os.uname().machine) == ("darwin", "arm64")  # which have all had `sdot`
    return " ".join([llvm.get_host_cpu_name(), *features]), frozenset(features + ["dotprod"] * is_apple)


def arm_cores(cpuinfo: Path) -> str:
    """Their kinds and features, from the lines by which LLVM names an Arm processor."""
    try:
        lines = re.findall(
            r"^(CPU implementer|CPU variant|CPU part|Features)\s*: (.*)", cpuinfo.read_text(), re.MULTILINE
        )
    except (OSError, ValueError):
        return ""
    return " ".join(value for _, value in sorted(set(lines)))


def _l2_bytes() -> int | None:
    try:
        return int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().rstrip("K")) << 10
    except (OSError, ValueError):
        return None
