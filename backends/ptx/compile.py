"""The backend for NVIDIA's GPUs, and for their simulator."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace

import numpy as np

from graphkiln.backends.backend import BackendOptions, claim
from graphkiln.backends.ptx.kernels.library import KernelLibrary
from graphkiln.backends.ptx.planner import write_plan
from graphkiln.dialects.loop.kernels import LARGEST_PRINTED_CONSTANT
from graphkiln.dialects.loop.target import GpuTarget, Target, required_target
from graphkiln.dialects.loop.verifier.buffers import require_whole_plan
from graphkiln.dialects.prim.sources import CONSTANT
from graphkiln.ir.core import Module
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.text.printer import print_module
from graphkiln.runtime.cuda.driver import Device, Driver
from graphkiln.runtime.cuda.executable import PlanExecutable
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


class GpuExecutable(PlanExecutable):
    """A plan that was compiled in this process, and so can show its stages."""

    def __init__(self, code: GpuCode, driver: Driver, bind_host: HostBinder) -> None:
        super().__init__(code.plan, driver, bind_host)
        self._code = replace(code, plan=self.plan)

    def text(self, stage: str) -> str:
        return self._code.text(stage)


class GpuBackend:
    pipeline = "gpu-kernels"
    stages: tuple[str, ...] = ("loop", "llvm", "ptx", "plan")

    def __init__(self, options: BackendOptions, elsewhere: Target | None = None) -> None:
        self.target = elsewhere or target_on(self._driver().device, options)

    @staticmethod
    @functools.cache
    def _driver() -> Driver:
        from graphkiln.runtime.cuda.nvidia import open_device

        return open_device()

    def compile(self, module: Module, bind_host: HostBinder) -> GpuExecutable:
        return GpuExecutable(self.generate(module), self._driver(), bind_host)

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
    @staticmethod
    @functools.cache
    def _driver() -> Driver:
        from graphkiln.runtime.ptx_sim import Simulator

        return Simulator()


def target_on(device: Device, options: BackendOptions) -> GpuTarget:
    if options.arch is None:
        return GpuTarget(f"sm_{device.capability}", device.shared_bytes, bool(options.tf32), device.multiprocessors)
    asked = GpuTarget.named(options.arch, tf32=bool(options.tf32))
    if asked.capability > device.capability:
        raise InvalidArgumentError(
            f"arch is {asked.arch}, but the {device.name} runs only up to sm_{device.capability}"
        )
    shared_bytes = min(asked.shared_bytes, device.shared_bytes)
    return replace(asked, shared_bytes=shared_bytes, multiprocessors=device.multiprocessors)
