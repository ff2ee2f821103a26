"""The GPU that code is generated for, and the way from LLVM IR to its PTX."""

from __future__ import annotations

import functools
import os
import re
from dataclasses import dataclass
from typing import Any

import llvmlite.binding as llvm

from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.cuda.driver import OLDEST_CAPABILITY, Device
from graphkiln.runtime.native.toolchain import Machine

TF32_SETTING = "GRAPHKILN_TF32"

_PTX_VERSIONS = {75: 70, 80: 70, 86: 71, 87: 74, 89: 78, 90: 78}
"""The oldest PTX for each architecture, so that old drivers take it. A newer card's driver compiles sm_90's."""
_SHARED_KIB = {75: 64, 80: 163, 87: 163, 90: 227, 100: 227}
_USUAL_SHARED_KIB = 99


@dataclass(frozen=True)
class Target:
    capability: int
    shared_bytes: int
    tf32: bool = False
    """Whether f32 products may run on tensor cores, which keep 10 bits of each operand's fraction."""

    @staticmethod
    def named(arch: str) -> Target:
        match = re.fullmatch(r"(?:sm_?|compute_)?(\d{1,2})\.?(\d)[af]?", arch.strip().lower())
        if match is None:
            raise InvalidArgumentError(f"an architecture is spelled like sm_90, got {arch!r}")
        capability = int(match[1] + match[2])
        if capability < OLDEST_CAPABILITY:
            raise InvalidArgumentError(f"sm_{capability} is too old; the oldest supported is sm_{OLDEST_CAPABILITY}")
        return Target(capability, _SHARED_KIB.get(capability, _USUAL_SHARED_KIB) << 10, _wants_tf32())

    @staticmethod
    def of(device: Device) -> Target:
        return Target(device.capability, device.shared_bytes, _wants_tf32())

    @property
    def is_ampere_or_later(self) -> bool:
        """Whether it has asynchronous copies, and tensor cores for bf16 and TF32."""
        return self.capability >= 80

    @property
    def machine(self) -> Machine:
        known = max(capability for capability in _PTX_VERSIONS if capability <= self.capability)
        return _Nvptx("nvptx64-nvidia-cuda", f"sm_{known}", f"+ptx{_PTX_VERSIONS[known]}")


def _wants_tf32() -> bool:
    setting = os.environ.get(TF32_SETTING, "").strip()
    if setting not in ("", "0", "1"):
        raise InvalidArgumentError(f"{TF32_SETTING} must be 0 or 1, got {setting!r}")
    return setting == "1"


@functools.cache
def _keep_accesses_as_written() -> None:
    # We choose the vectors ourselves. LLVM would widen a load of three elements to four, and read past a tensor.
    llvm.set_option("graphkiln", "-disable-nvptx-load-store-vectorizer")


class _Nvptx(Machine):
    def pipeline(self, machine: Any) -> tuple[Any, Any]:
        _keep_accesses_as_written()
        # Unlike the CPU's code, this relies on LLVM to hoist index arithmetic, narrow it, and unroll serial loops.
        options = llvm.create_pipeline_tuning_options(speed_level=2)
        options.loop_vectorization = options.slp_vectorization = False
        builder = llvm.create_pass_builder(machine, options)
        return builder.getModulePassManager(), builder
