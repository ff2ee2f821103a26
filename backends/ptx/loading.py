"""Puts a compiled plan on a GPU, and takes it back to be stored. It imports neither LLVM nor the passes."""

from __future__ import annotations

import functools
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np

from graphkiln.backends.backend import BackendOptions
from graphkiln.dialects.loop.target import GpuTarget
from graphkiln.ir.errors import FailedPreconditionError, InvalidArgumentError
from graphkiln.runtime.cuda.driver import Device, Driver
from graphkiln.runtime.cuda.executable import PlanExecutable
from graphkiln.runtime.cuda.interop import is_on_device
from graphkiln.runtime.cuda.plan import Launch, Plan, walk
from graphkiln.runtime.executable import HostBinder


@functools.cache
def driver_of(target: str) -> Driver:
    if target == "ptx-sim":
        from graphkiln.runtime.ptx_sim import Simulator

        return Simulator()
    from graphkiln.runtime.cuda.nvidia import open_device

    return open_device()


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


def target_here(options: BackendOptions) -> GpuTarget:
    return target_on(driver_of(options.target).device, options)


def can_serve(plan: Plan, made_for: GpuTarget, options: BackendOptions) -> bool:
    """A driver compiles the PTX of any older architecture, which will do unless `arch` asks for another."""
    here = target_here(options)
    return (
        (made_for.arch == here.arch if options.arch else made_for.capability <= here.capability)
        and made_for.tf32 == here.tf32
        and all(step.shared_bytes <= here.shared_bytes for step in walk(plan.steps) if isinstance(step, Launch))
    )


class LoadedPlan(PlanExecutable):
    def __init__(self, plan: Plan, target: GpuTarget, driver: Driver, bind_host: HostBinder) -> None:
        super().__init__(plan, driver, bind_host)
        self.target = target
        self._weight_types = {offset: (array.shape, array.dtype) for offset, array in plan.weights.items()}

    def with_weights(self) -> Plan:
        """They come back from the device, so that the host need not keep a copy."""
        weights = {offset: np.empty(*form) for offset, form in self._weight_types.items()}
        stream = self.driver.create_stream()
        try:
            for offset, array in weights.items():
                if array.size:
                    self.driver.download(stream, array, self._weights.address + offset)
        finally:
            self.driver.destroy_stream(stream)
        return replace(self.plan, weights=weights)


@dataclass
class UnloadedPlan:
    """For a GPU that need not be here. It can only be stored."""

    plan: Plan
    target: GpuTarget

    takes_as_it_is = staticmethod(is_on_device)

    def with_weights(self) -> Plan:
        return self.plan

    def run(self, *arguments: Any) -> NoReturn:
        raise FailedPreconditionError(f"this was compiled for {self.target} elsewhere; save it, and load it there")

    text = run
