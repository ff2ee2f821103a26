"""Takes the steps of a launch plan."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphkiln.ir.errors import OpError
from graphkiln.ir.location import Location
from graphkiln.runtime.cuda import plan
from graphkiln.runtime.cuda.driver import Driver, Handle
from graphkiln.runtime.cuda.lists import use_list
from graphkiln.runtime.cuda.loops import DeviceLoop
from graphkiln.runtime.cuda.plan import Queued, Step
from graphkiln.runtime.cuda.stretches import Stretch
from graphkiln.runtime.cuda.transfers import call_host, receive
from graphkiln.runtime.cuda.variables import use_variables
from graphkiln.runtime.cuda.workspace import Workspace
from graphkiln.runtime.deadlines import check_deadline
from graphkiln.runtime.executable import HostBinder

Action: TypeAlias = Callable[[Workspace], None]


class Interpreter:
    """Turns steps into functions of a workspace. It finds their kernels and handlers once."""

    def __init__(self, driver: Driver, module: Handle, bind_host: HostBinder) -> None:
        self._kernel = functools.cache(functools.partial(driver.kernel, module))
        self._driver, self._bind_host = driver, bind_host

    def prepare(self, steps: Sequence[Step], *, is_whole: bool = False) -> Action:
        """If the steps are a whole call, even one launch is worth a graph, by which the call is then remembered."""
        actions: list[Action] = []
        for is_queued, group in itertools.groupby(steps, lambda step: isinstance(step, Queued)):
            if is_queued:
                queued = [step for step in group if isinstance(step, Queued)]
                actions.append(Stretch(queued, self._kernel, is_whole))
            else:
                actions += map(self._action, group)

        def run(space: Workspace) -> None:
            for action in actions:
                action(space)

        return run

    def _action(self, step: Step) -> Action:
        match step:
            case plan.Share(target, origin):
                return lambda space: space.objects.update({target: space.objects[origin]})
            case plan.Bind():
                return functools.partial(_bind, step)
            case plan.ReadScalar(symbol, source):
                return lambda space: space.bind(symbol, int(receive(space, source)))
            case plan.CallHost(call) if "on_device" in call.attrs:
                return _located(
                    functools.partial(use_variables, step=step, handler=self._bind_host(call)), call.location
                )
            case plan.CallHost():
                handler = None if step.is_primitive else self._bind_host(step.call)
                return _located(functools.partial(call_host, step=step, handler=handler), step.call.location)
            case plan.UseList():
                return _located(functools.partial(use_list, step=step), step.location)
            case plan.While():
                on_device = DeviceLoop.of(step, self._driver, self._kernel)
                return functools.partial(
                    _repeat, step, on_device, self.prepare(step.condition), self.prepare(step.body)
                )
        assert isinstance(step, plan.Case)
        return functools.partial(_choose, step, [self.prepare(branch) for branch in step.branches])


def _bind(step: plan.Bind, space: Workspace) -> None:
    for symbol, value in zip(step.symbols, [space.resolve(dim) for dim in step.values]):
        space.bind(symbol, value)


def _repeat(step: plan.While, on_device: DeviceLoop | None, condition: Action, body: Action, space: Workspace) -> None:
    condition(space)
    while space.resolve(step.test):
        check_deadline()
        if on_device and on_device.run(space):
            continue
        body(space)
        condition(space)
        if on_device:
            on_device.note_trip(space)


def _choose(step: plan.Case, branches: Sequence[Action], space: Workspace) -> None:
    number = space.resolve(step.number)
    branches[number if 0 <= number < len(branches) else -1](space)


def _located(action: Action, location: Location) -> Action:
    def run(space: Workspace) -> None:
        try:
            action(space)
        except OpError as error:
            error.location = error.location or location
            raise

    return run
