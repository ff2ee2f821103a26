"""Compiles a function of the prim dialect for an NVIDIA GPU."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from graphkiln.backends.ptx.kernels import KernelLibrary
from graphkiln.backends.ptx.planner import write_plan
from graphkiln.backends.ptx.target import Target
from graphkiln.dialects.loop.kernels import LARGEST_PRINTED_CONSTANT
from graphkiln.dialects.prim.sources import CONSTANT
from graphkiln.ir.core import Function, Module
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.text.printer import print_module
from graphkiln.passes.loop.fuse import fuse
from graphkiln.passes.loop.gpu.count_iterations import count_iterations
from graphkiln.passes.loop.gpu.fuse_attention import fuse_attention
from graphkiln.passes.loop.gpu.spread_reductions import spread_reductions
from graphkiln.passes.loop.gpu.tile_contractions import tile_contractions
from graphkiln.passes.loop.plan_buffers import plan_buffers
from graphkiln.runtime.cuda.driver import Driver
from graphkiln.runtime.cuda.executable import PlanExecutable
from graphkiln.runtime.cuda.plan import Plan
from graphkiln.runtime.cuda.plan_text import format_plan
from graphkiln.runtime.executable import HostBinder


@dataclass(frozen=True)
class GpuCode:
    plan: Plan
    planned: Module
    llvm: str

    def text(self, level: str) -> str:
        """The `loop` IR, the `llvm` IR, the `ptx` or the launch `plan`."""
        if level == "asm":
            raise InvalidArgumentError("the driver makes a GPU's machine code, so there is no 'asm'; ask for 'ptx'")
        if level == "loop":
            return print_module(self.planned, elide_above=LARGEST_PRINTED_CONSTANT)
        return format_plan(self.plan) if level == "plan" else self.plan.ptx if level == "ptx" else self.llvm


class GpuExecutable(PlanExecutable):
    """A plan that was compiled in this process, and so can show its stages."""

    def __init__(self, code: GpuCode, driver: Driver, bind_host: HostBinder) -> None:
        super().__init__(code.plan, driver, bind_host)
        self.text = replace(code, plan=self.plan).text


def compile_function(
    function: Function, bind_host: HostBinder, driver: Driver, progress: Callable[[str], None] | None = None
) -> GpuExecutable:
    return GpuExecutable(generate(function, Target.of(driver.device), progress), driver, bind_host)


def generate(function: Function, target: Target, progress: Callable[[str], None] | None = None) -> GpuCode:
    """This needs no GPU. `function` is used up: afterwards only the plan holds its weights."""
    module, report = Module({function.name: function}), progress or (lambda _: None)
    report("fusing")
    for run_pass in (count_iterations, fuse_attention, tile_contractions, spread_reductions, fuse, plan_buffers):
        run_pass(module)
    report("generating code")
    kernels = KernelLibrary(target)
    plan = write_plan(function, kernels)
    for op in function.body.walk():
        if op.kind is CONSTANT and (array := op.attrs["value"]).size > LARGEST_PRINTED_CONSTANT:
            op.attrs["value"] = np.broadcast_to(np.zeros((), array.dtype), array.shape)
    return GpuCode(plan, module, kernels.llvm())
