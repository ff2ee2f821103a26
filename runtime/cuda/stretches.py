"""Queues steps for which the host need not wait. Once their sizes and addresses recur, they become a CUDA graph."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphkiln.dialects.loop.target import LARGEST_GRID
from graphkiln.dialects.prim.checks import join_message
from graphkiln.ir.attributes import exprs_in, map_exprs
from graphkiln.ir.errors import ERRORS_BY_NAME, ResourceExhaustedError
from graphkiln.runtime.cuda import plan
from graphkiln.runtime.cuda.driver import Handle
from graphkiln.runtime.cuda.plan import STATUS, Place, Queued
from graphkiln.runtime.cuda.workspace import Workspace

FindKernel: TypeAlias = Callable[[str, int], Handle]
"""By its name and its bytes of shared memory."""

_FEWEST_LAUNCHES_IN_A_GRAPH = 2


class Stretch:
    """The steps' symbols and their buffers' addresses decide all that they do."""

    def __init__(self, steps: Sequence[Queued], find_kernel: FindKernel, is_whole: bool = False) -> None:
        launches = [step for step in steps if isinstance(step, plan.Launch)]
        places = [place for launch in launches for place in launch.buffers]
        places += [field for step in steps for field in step if isinstance(field, Place)]
        self._steps = steps
        self._kernels = {launch.kernel: find_kernel(launch.kernel, launch.shared_bytes) for launch in launches}
        self.symbols = tuple({symbol for expr in exprs_in(tuple(steps)) for symbol in expr.symbols})
        self._movable = tuple({place for place in places if place.kind in ("argument", "slot", "result")})
        self._has_checks = STATUS in places
        self._is_worth_a_graph = is_whole or len(launches) >= _FEWEST_LAUNCHES_IN_A_GRAPH

    def __call__(self, space: Workspace) -> None:
        recording = space.recordings.get(self.key(space)) if self._is_worth_a_graph else None
        graph = recording and recording.graph_by(lambda: space.driver.capture(space.stream, lambda: self.queue(space)))
        if graph is not None:
            space.driver.replay(space.stream, graph)
            space.replayed = graph
            space.is_unchecked |= self._has_checks
        else:
            self.queue(space)
            if self._is_worth_a_graph:
                space.remember(self.key(space))

    def key(self, space: Workspace) -> tuple[object, ...]:
        return (self, *map(space.resolve, self.symbols), *map(space.address, self._movable))

    def queue(self, space: Workspace) -> None:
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
