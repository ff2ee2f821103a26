"""The way from LLVM IR to a GPU's PTX."""

from __future__ import annotations

import functools
from typing import Any

import llvmlite.binding as llvm

from graphkiln.dialects.loop.target import GpuTarget
from graphkiln.runtime.native.toolchain import Machine

_PTX_VERSIONS = {75: 70, 80: 70, 86: 71, 87: 74, 89: 78, 90: 78}
"""The oldest PTX for each architecture, so that old drivers take it. A newer card's driver compiles sm_90's."""


def machine_for(target: GpuTarget) -> Machine:
    known = max(capability for capability in _PTX_VERSIONS if capability <= target.capability)
    return _Nvptx("nvptx64-nvidia-cuda", f"sm_{known}", f"+ptx{_PTX_VERSIONS[known]}")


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
