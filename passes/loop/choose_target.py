"""The passes `target-cpu` and `target-gpu`."""

from __future__ import annotations

from dataclasses import replace

from graphkiln.dialects.loop.target import CpuTarget, GpuTarget, Target, record_target, required_target, target_of
from graphkiln.dialects.loop.verifier.kernels import require_all_for_target
from graphkiln.ir.core import Module
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.pass_manager import register_pass

DEFAULT_GPU = "sm_80"


@register_pass("target-cpu")
def target_cpu(module: Module, *, arch: str = "") -> None:
    """Record the CPU that the kernels are for: `avx512`, `avx2`, `baseline`, `aarch64`, or by default this one.

    A module keeps the target that it has, and it is an error to ask for another.
    """
    if target_of(module) is None:
        from graphkiln.runtime.processor import default_arch, host_target  # only now, since it loads LLVM

        record_target(module, CpuTarget.named(arch) if arch else host_target(default_arch()))
    _require_suited(module, required_target(module, CpuTarget), arch and CpuTarget.named(arch).arch)


@register_pass("target-gpu")
def target_gpu(module: Module, *, arch: str = "", tf32: bool = False, multiprocessors: int = 0) -> None:
    """Record the GPU that the kernels are for, by default `sm_80`, and whether f32 products may use TF32.

    `multiprocessors` is by default that of the architecture's usual card. A module keeps the target that it has, and
    it is an error to ask for another.
    """
    if target_of(module) is None:
        usual = GpuTarget.named(arch or DEFAULT_GPU, tf32=tf32)
        record_target(module, replace(usual, multiprocessors=multiprocessors or usual.multiprocessors))
    _require_suited(module, required_target(module, GpuTarget), arch and GpuTarget.named(arch).arch)


def _require_suited(module: Module, target: Target, asked: str) -> None:
    if asked not in ("", target.arch):
        raise InvalidArgumentError(f"the module is for {target.arch} already, and cannot become one for {asked}")
    require_all_for_target(module, target)
