"""A launch plan that is loaded on a device."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from graphkiln.dialects.tf import dtypes
from graphkiln.ir.dims import Symbol
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.types import TensorType, fits, format_shape, holds_host_values
from graphkiln.runtime.cuda import transfers
from graphkiln.runtime.cuda.driver import Driver, Handle
from graphkiln.runtime.cuda.interop import DeviceArray, Layout, borrow, is_on_device
from graphkiln.runtime.cuda.interpreter import Interpreter
from graphkiln.runtime.cuda.memory import Allocation, when_dropped
from graphkiln.runtime.cuda.plan import Place, Plan, Queued, Ref
from graphkiln.runtime.cuda.variables import resident
from graphkiln.runtime.cuda.workspace import Workspace
from graphkiln.runtime.executable import ArgumentMismatch, HostBinder, conforms

_ARGUMENT_ALIGNMENT = 16


class _Call(NamedTuple):
    """What is left to do in a call that is one graph, once its arguments and its results' addresses have recurred."""

    uploads: list[tuple[int, int]]
    """The position of each argument that is on the host, and its address on the device."""
    graph: Handle
    results: list[tuple[Place, tuple[int, ...], np.dtype[Any], bool]]
    """Each with whether it stays on the device."""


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
        is_dense = all(ref.is_dense for ref in plan.arguments + plan.results)
        self._is_one_graph = is_dense and all(isinstance(step, Queued) for step in plan.steps)
        self._own_arguments, self._own_results = len(plan.arguments), len(plan.results)
        self._result_places = [ref.place for ref in plan.results]
        self._run_steps = Interpreter(driver, module, bind_host).prepare(plan.steps, is_whole=self._is_one_graph)
        self._weights = Allocation(driver, plan.weight_bytes)
        space = Workspace(driver, self.plan, self._weights)
        for offset, array in plan.weights.items():
            space.upload(self._weights.address + offset, array)
        driver.synchronize(space.stream)
        self._idle = [space]

    def keep_on_device(self, read: int, written: int) -> None:
        """So many of the last arguments and results are variables' values, which stay wherever the others are."""
        self._own_arguments, self._own_results = len(self.plan.arguments) - read, len(self.plan.results) - written

    def run(self, *arguments: Any) -> list[Any]:
        refs = self.plan.arguments
        if len(arguments) != len(refs):
            raise ArgumentMismatch
        try:
            space = self._idle.pop()
        except IndexError:
            space = Workspace(self.driver, self.plan, self._weights)
        try:
            layouts: list[Layout | None] = []
            key: list[object] = []
            for ref, argument in zip(refs, arguments):
                if len(layouts) >= self._own_arguments:
                    argument = resident(space, argument)
                if is_on_device(argument):
                    layout, space.held[ref.place] = borrow(argument, self.driver, space.stream)
                elif conforms(argument, ref.type):
                    layout = None
                else:
                    raise ArgumentMismatch
                layouts.append(layout)
                key.append(layout or (self._is_one_graph and argument.shape))
            for place in self._result_places:
                key.append(space.address(place))
            if call := space.calls.get(frozen := tuple(key)):
                return self._repeat(space, call, arguments)
            return self._interpret(space, arguments, layouts, frozen)
        except ArgumentMismatch:
            raise
        except BaseException:
            space.recover()
            raise
        finally:
            space.held.clear()
            self._idle.append(space)

    def _repeat(self, space: Workspace, call: _Call, arguments: Sequence[Any]) -> list[Any]:
        for position, address in call.uploads:
            space.upload(address, arguments[position])
        self.driver.run(space.stream, call.graph)
        space.raise_status()
        results: list[Any] = []
        for place, shape, dtype, stays in call.results:  # quicker than a comprehension before Python 3.12
            if stays:
                results.append(DeviceArray(self.driver, space.give_away(place, shape, dtype), shape, dtype))
            else:
                results.append(space.download(space.address(place), shape, dtype))
        return results

    def _interpret(
        self, space: Workspace, arguments: Sequence[Any], layouts: Sequence[Layout | None], key: tuple[object, ...]
    ) -> list[Any]:
        refs, results, space.replayed = self.plan.arguments, self.plan.results, None
        try:
            for ref, argument, layout in zip(refs, arguments, layouts):
                if layout:
                    _take_resident(space, ref, *layout)
                else:
                    transfers.bind_extents(space, ref.type, argument)
                    transfers.send(space, ref, argument)
            try:
                self._run_steps(space)
            except OpError:
                space.raise_if_failed()  # a check that the device has yet to report came first
                raise
            space.synchronize()
            is_fed_resident = any(layouts[: self._own_arguments])
            staying = [ref.is_dense and (is_fed_resident or n >= self._own_results) for n, ref in enumerate(results)]
            if self._is_one_graph and space.replayed is not None and len(space.borrowed) == sum(map(bool, layouts)):
                uploads = [(n, space.address(ref.place)) for n, ref in enumerate(refs) if not layouts[n]]
                forms = [(ref.place, *space.form_of(ref), stays) for ref, stays in zip(results, staying)]
                space.remember_call(key, _Call(uploads, space.replayed, forms))
            return [(_hand_over if stays else transfers.receive)(space, ref) for ref, stays in zip(results, staying)]
        finally:
            space.objects.clear()
            space.borrowed.clear()


def _hand_over(space: Workspace, ref: Ref) -> DeviceArray:
    form = space.form_of(ref)
    return DeviceArray(space.driver, space.give_away(ref.place, *form), *form)


def _take_resident(space: Workspace, ref: Ref, address: int, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    type_ = ref.type
    if not isinstance(type_, TensorType) or dtype != type_.dtype.numpy or not fits(shape, type_.shape):
        wanted = "a host value"
        if isinstance(type_, TensorType):
            wanted = f"dtype {dtypes.python_name(type_.dtype)} and shape {format_shape(type_.shape)}"
        raise InvalidArgumentError(
            f"input {ref.place.number} must have {wanted}, got a GPU array of {dtype.name} and shape "
            f"{format_shape(shape)}; GPU arrays are not converted"
        )
    for extent, found in zip(type_.dims(), shape):
        if isinstance(extent, Symbol):
            space.bind(extent, found)
    size = math.prod(shape) * dtype.itemsize
    if holds_host_values(type_):
        space.objects[ref.place] = space.download(address, shape, dtype)
    elif size and address % _ARGUMENT_ALIGNMENT == 0:
        space.borrowed[ref.place] = address
    else:
        space.copy(space.reserve(ref.place, size), address, size)
