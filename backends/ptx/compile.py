"""The backend for NVIDIA's GPUs, and for their simulator."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from graphkiln.backends.backend import BackendOptions, claim
from graphkiln.backends.ptx.kernels.library import KernelLibrary
from graphkiln.backends.ptx.loading import LoadedPlan, UnloadedPlan, driver_of, target_on
from graphkiln.backends.ptx.planner import write_plan
from graphkiln.dialects.loop.kernels import LARGEST_PRINTED_CONSTANT
from graphkiln.dialects.loop.target import GpuTarget, Target, required_target
from graphkiln.dialects.loop.verifier.buffers import require_whole_plan
from graphkiln.dialects.prim.sources import CONSTANT
from graphkiln.ir.core import Module
from graphkiln.ir.text.printer import print_module
from graphkiln.runtime.cuda.driver import Driver
from graphkiln.runtime.cuda.plan import Plan
from graphkiln.runtime.cuda.plan_text import format_plan
from graphkiln.runtime.executable import HostBinder


@dataclass(frozen=True)
class GpuCode:
    plan: Plan
    planned: Module
    llvm: str

    def text(self, stage: str) -> str:
        if stage == "loop":
            return print_module(self.planned, elide_above=LARGEST_PRINTED_CONSTANT)
        return format_plan(self.plan) if stage == "plan" else self.plan.ptx if stage == "ptx" else self.llvm


class GpuExecutable(LoadedPlan):
    """A plan that was compiled in this process, and so can show its stages."""

    def __init__(self, code: GpuCode, driver: Driver, bind_host: HostBinder) -> None:
        super().__init__(code.plan, required_target(code.planned, GpuTarget), driver, bind_host)
        self._code = replace(code, plan=self.plan)

    def text(self, stage: str) -> str:
        return self._code.text(stage)


class GpuBackend:
    pipeline = "gpu-kernels"
    stages: tuple[str, ...] = ("loop", "llvm", "ptx", "plan")
    _device = "cuda"

    def __init__(self, options: BackendOptions, elsewhere: Target | None = None) -> None:
        self.target = elsewhere or target_on(driver_of(self._device).device, options)
        self._is_here = elsewhere is None

    def compile(self, module: Module, bind_host: HostBinder) -> GpuExecutable | UnloadedPlan:
        code = self.generate(module)
        if self._is_here:
            return GpuExecutable(code, driver_of(self._device), bind_host)
        return UnloadedPlan(code.plan, required_target(module, GpuTarget))

    def listing(self, module: Module, stage: str) -> str:
        require_whole_plan(module.main)
        code = self.generate(module)
        plan = "".join(f"// {line} \n" for line in code.text("plan").splitlines())
        return code.text(stage) + (f"\n// The launch plan\n//\n{plan}" if stage == "ptx" else "")

    def generate(self, module: Module) -> GpuCode:
        """Afterwards only the plan holds the weights."""
        claim(self, module)
        kernels = KernelLibrary(required_target(module, GpuTarget))
        plan = write_plan(module.main, kernels)
        for op in module.walk():
            if op.kind is CONSTANT and (array := op.attrs["value"]).size > LARGEST_PRINTED_CONSTANT:
                op.attrs["value"] = np.broadcast_to(np.zeros((), array.dtype), array.shape)
        return GpuCode(plan, module, kernels.llvm())


class SimulatedBackend(GpuBackend):
    _device = "ptx-sim"
