"""A launch plan that is loaded on a device."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from graphkiln.dialects.tf import dtypes
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.types import TensorType, fits, format_shape, holds_host_values
from graphkiln.runtime.cuda import transfers
from graphkiln.runtime.cuda.driver import Driver
from graphkiln.runtime.cuda.interop import Borrowed, DeviceArray, borrow, is_on_device
from graphkiln.runtime.cuda.interpreter import Interpreter
from graphkiln.runtime.cuda.memory import Allocation, when_dropped
from graphkiln.runtime.cuda.plan import Plan, Ref
from graphkiln.runtime.cuda.workspace import Workspace
from graphkiln.runtime.executable import ArgumentMismatch, HostBinder, conforms

_ARGUMENT_ALIGNMENT = 16


class PlanExecutable:
    """An `Executable`. If any argument is a GPU array, the numeric results are GPU arrays too.

    Calls that overlap each get a workspace of their own, and share the weights.
    """

    takes_as_it_is = staticmethod(is_on_device)

    def __init__(self, plan: Plan, driver: Driver, bind_host: HostBinder) -> None:
        self.plan = replace(plan, weights={})
        self.driver = driver
        module = None
        if plan.ptx:
            module = driver.load_module(plan.ptx)
            when_dropped(self, driver.unload_module, module)
        self._run_steps = Interpreter(driver, module, bind_host).prepare(plan.steps)
        self._weights = Allocation(driver, plan.weight_bytes)
        space = Workspace(driver, self.plan, self._weights)
        for offset, array in plan.weights.items():
            space.upload(self._weights.address + offset, array)
        driver.synchronize(space.stream)
        self._idle = [space]

    def run(self, *arguments: Any) -> list[Any]:
        refs, resident = self.plan.arguments, [is_on_device(argument) for argument in arguments]
        if len(arguments) != len(refs) or not all(
            r or conforms(a, x.type) for r, a, x in zip(resident, arguments, refs)
        ):
            raise ArgumentMismatch
        try:
            space = self._idle.pop()
        except IndexError:
            space = Workspace(self.driver, self.plan, self._weights)
        held: list[Borrowed] = []
        try:
            for ref, argument, is_resident in zip(refs, arguments, resident):
                if is_resident:
                    held.append(borrow(argument, self.driver, space.stream))
                    _take_resident(space, ref, held[-1])
                else:
                    transfers.bind_extents(space, ref.type, argument)
                    transfers.send(space, ref, argument)
            return self._finish(space, keep_on_device=bool(held))
        except BaseException:
            self.driver.synchronize(space.stream)
            space.clear_status()
            raise
        finally:
            space.objects.clear()
            space.borrowed.clear()
            self._idle.append(space)

    def _finish(self, space: Workspace, *, keep_on_device: bool) -> list[Any]:
        try:
            self._run_steps(space)
        except OpError:
            space.raise_if_failed()  # a check that the device has yet to report came first
            raise
        space.raise_if_failed()
        self.driver.synchronize(space.stream)
        return [
            _leave_resident(space, ref) if keep_on_device and _is_dense(ref) else transfers.receive(space, ref)
            for ref in self.plan.results
        ]


def _is_dense(ref: Ref) -> bool:
    return isinstance(ref.type, TensorType) and not holds_host_values(ref.type)


def _take_resident(space: Workspace, ref: Ref, array: Borrowed) -> None:
    type_ = ref.type
    if (
        not isinstance(type_, TensorType)
        or array.dtype != type_.dtype.numpy
        or not fits(tuple(array.shape), type_.shape)
    ):
        wanted = "a host value"
        if isinstance(type_, TensorType):
            wanted = f"dtype {dtypes.python_name(type_.dtype)} and shape {format_shape(type_.shape)}"
        raise InvalidArgumentError(
            f"input {ref.place.number} must have {wanted}, got a GPU array of {array.dtype.name} and shape "
            f"{format_shape(array.shape)}; GPU arrays are not converted"
        )
    transfers.bind_extents(space, type_, array)
    size = math.prod(array.shape) * array.dtype.itemsize
    if holds_host_values(type_):
        space.objects[ref.place] = space.download(array.address, array.shape, array.dtype)
    elif size and array.address % _ARGUMENT_ALIGNMENT == 0:
        space.borrowed[ref.place] = array.address
    else:
        space.copy(space.reserve(ref.place, size), array.address, size)


def _leave_resident(space: Workspace, ref: Ref) -> DeviceArray:
    assert isinstance(ref.type, TensorType)
    return DeviceArray(space.driver, space.give_away(ref.place), space.shape_of(ref), np.dtype(ref.type.dtype.numpy))
