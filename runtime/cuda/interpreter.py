"""Takes the steps of a launch plan. A stretch that repeats with the same sizes and addresses becomes a CUDA graph."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphkiln.dialects.loop.target import LARGEST_GRID
from graphkiln.dialects.prim.checks import join_message
from graphkiln.ir.attributes import exprs_in, map_exprs
from graphkiln.ir.errors import ERRORS_BY_NAME, OpError, ResourceExhaustedError
from graphkiln.ir.location import Location
from graphkiln.runtime.cuda import plan
from graphkiln.runtime.cuda.driver import Driver, Handle
from graphkiln.runtime.cuda.lists import use_list
from graphkiln.runtime.cuda.plan import STATUS, Place, Queued, Step
from graphkiln.runtime.cuda.transfers import call_host, receive
from graphkiln.runtime.cuda.variables import use_variables
from graphkiln.runtime.cuda.workspace import Workspace
from graphkiln.runtime.deadlines import check_deadline
from graphkiln.runtime.executable import HostBinder

Action: TypeAlias = Callable[[Workspace], None]

_FEWEST_LAUNCHES_IN_A_GRAPH = 2


class Interpreter:
    """Turns steps into functions of a workspace. It finds their kernels and handlers once."""

    def __init__(self, driver: Driver, module: Handle, bind_host: HostBinder) -> None:
        self._kernel = functools.cache(functools.partial(driver.kernel, module))
        self._bind_host = bind_host

    def prepare(self, steps: Sequence[Step], *, is_whole: bool = False) -> Action:
        """If the steps are a whole call, even one launch is worth a graph, by which the call is then remembered."""
        actions: list[Action] = []
        for is_queued, group in itertools.groupby(steps, lambda step: isinstance(step, Queued)):
            if is_queued:
                queued = [step for step in group if isinstance(step, Queued)]
                actions.append(_Stretch(queued, self._kernel, is_whole))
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
                return functools.partial(_repeat, step, self.prepare(step.condition), self.prepare(step.body))
        assert isinstance(step, plan.Case)
        return functools.partial(_choose, step, [self.prepare(branch) for branch in step.branches])


def _bind(step: plan.Bind, space: Workspace) -> None:
    for symbol, value in zip(step.symbols, [space.resolve(dim) for dim in step.values]):
        space.bind(symbol, value)


def _repeat(step: plan.While, condition: Action, body: Action, space: Workspace) -> None:
    condition(space)
    while space.resolve(step.test):
        check_deadline()
        body(space)
        condition(space)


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


class _Stretch:
    """Steps that are only queued. Their symbols and their buffers' addresses decide all that they do."""

    def __init__(self, steps: Sequence[Queued], find_kernel: Callable[[str, int], Handle], is_whole: bool) -> None:
        launches = [step for step in steps if isinstance(step, plan.Launch)]
        places = [place for launch in launches for place in launch.buffers]
        places += [field for step in steps for field in step if isinstance(field, Place)]
        self._steps = steps
        self._kernels = {launch.kernel: find_kernel(launch.kernel, launch.shared_bytes) for launch in launches}
        self._symbols = tuple({symbol for expr in exprs_in(tuple(steps)) for symbol in expr.symbols})
        self._movable = tuple({place for place in places if place.kind in ("argument", "slot", "result")})
        self._has_checks = STATUS in places
        self._is_worth_a_graph = is_whole or len(launches) >= _FEWEST_LAUNCHES_IN_A_GRAPH

    def __call__(self, space: Workspace) -> None:
        recording = space.recordings.get(self._key(space)) if self._is_worth_a_graph else None
        graph = recording and recording.graph_by(lambda: space.driver.capture(space.stream, lambda: self._queue(space)))
        if graph is not None:
            space.driver.replay(space.stream, graph)
            space.replayed = graph
            space.is_unchecked |= self._has_checks
        else:
            self._queue(space)
            if self._is_worth_a_graph:
                space.remember(self._key(space))

    def _key(self, space: Workspace) -> tuple[object, ...]:
        return (self, *map(space.resolve, self._symbols), *map(space.address, self._movable))

    def _queue(self, space: Workspace) -> None:
        for step in self._steps:
            match step:
                case plan.Launch():
                    self._launch(step, space)
                case plan.Reserve(place, size):
                    space.reserve(place, space.resolve(size))
                case plan.Copy(target, source, size):
                    space.copy(space.address(target), space.address(source), space.resolve(size))
                case plan.CheckDims(fault, (error, message, location)) if space.resolve(fault):
                    raise ERRORS_BY_NAME[error](join_message(map_exprs(message, space.resolve)), location)

    def _launch(self, step: plan.Launch, space: Workspace) -> None:
        blocks = space.resolve(step.blocks)
        if blocks > LARGEST_GRID[0]:
            raise ResourceExhaustedError(f"{blocks} blocks of threads are more than a GPU can launch", step.location)
        if blocks > 0:
            arguments = [*map(space.address, step.buffers), *map(space.resolve, step.extents)]
            space.driver.launch(
                space.stream, self._kernels[step.kernel], (blocks, 1, 1), (step.threads, 1, 1), arguments
            )
            space.is_unchecked |= STATUS in step.buffers
