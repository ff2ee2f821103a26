"""What this machine's processor can run."""

from __future__ import annotations

import functools
import os
from pathlib import Path

import llvmlite.binding as llvm

from graphkiln.dialects.loop.target import USUAL_L2_BYTES, CpuTarget
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError

SETTING = "GRAPHKILN_CPU"

_X86_FEATURES = {
    "avx512": ("avx512f", "avx512bw", "avx512dq", "avx512vl"),
    "avx2": ("avx2", "fma", "f16c", "bmi2"),
    "baseline": (),
}


def default_arch() -> str | None:
    return os.environ.get(SETTING, "").strip() or None


@functools.cache
def host_target(arch: str | None) -> CpuTarget:
    """This processor, or the narrower level `arch` of it."""
    triple = llvm.get_process_triple()
    if triple.startswith(("aarch64", "arm64")):
        usable, has_bf16 = ["neon"], False
    elif triple.startswith("x86_64"):
        features = llvm.get_host_cpu_features()
        usable = [name for name, needs in _X86_FEATURES.items() if all(map(features.get, needs))]
        has_bf16 = arch is None and "avx512" in usable and bool(features.get("avx512bf16"))
    else:
        raise UnimplementedError(f"the cpu target needs x86-64 or AArch64, but this machine is {triple}")
    wanted = usable[0] if arch is None else CpuTarget.named(arch).arch
    if wanted not in usable:
        raise InvalidArgumentError(f"arch or {SETTING} is '{arch}', but this processor runs only {', '.join(usable)}")
    return CpuTarget(wanted, _l2_bytes(), has_bf16)


def _l2_bytes() -> int:
    try:
        return int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().rstrip("K")) << 10
    except (OSError, ValueError):
        return USUAL_L2_BYTES
