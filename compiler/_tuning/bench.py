"""Times a planned model's kernels where they stand, in copies that can change nothing outside themselves."""

from __future__ import annotations

import contextlib
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NoReturn, cast

import numpy as np

from graphkiln._driver import Compiler, compilation
from graphkiln._tuning.search import Schedules, Times
from graphkiln.backends.backend import open_backend
from graphkiln.dialects.effects import Effect
from graphkiln.dialects.host.calls import declared
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Module
from graphkiln.ir.errors import InternalError, OpError
from graphkiln.ir.limits import WEIGHT_BYTES
from graphkiln.passes.analysis.ownership import kernels_in
from graphkiln.passes.loop.tuned import Twins, set_schedules
from graphkiln.runtime.executable import Handler, HostCall
from graphkiln.runtime.host.dispatch import Host
from graphkiln.runtime.native.executable import NativeExecutable
from graphkiln.runtime.state.resources import Resources

_HARMLESS = Effect.CHECKS | Effect.RANDOM | Effect.READS | Effect.READS_VARIABLE | Effect.WRITES_VARIABLE
"""On variables and random generators of the copy's own."""
_FEWEST_PAIRS = 3
_TIMING_FOR_COMPILING = 0.5
"""A round times calls for this share of the time that it took to compile them."""
_LAST_ROUND_LONGER = 3


class _SideEffect(OpError):
    """Ends a call."""


class ModelBench:
    """A `Bench` that ends within `seconds`, as far as the last round tells how long the next will take."""

    def __init__(
        self, planned: Module, twins: Sequence[Twins], compiler: Compiler, arguments: Sequence[Any], seconds: float
    ) -> None:
        self.stopped_at: HostCall | None = None
        """A call with a side effect, which the copies reached and did not make."""
        self._ends, self._round_seconds = time.monotonic() + seconds, 0.0
        self._planned, self._arguments = planned, arguments
        sites = {kernel: site for site, kernel in enumerate(kernels_in(planned.main))}
        self._sites = {one: [sites[kernel] for kernel in one.kernels] for one in twins}
        self._backend = open_backend(replace(compiler.options, profile=True))
        self._variables = compiler.resources.variables.values()
        self._resources = Resources(compiler.resources.files)
        for key in compiler.resources.variables.reshaped:
            self._resources.variables.mark_reshaped(key)
        self._first, self._compile_seconds = self._compiled({})

    def costs(self) -> dict[Twins, float]:
        started = time.monotonic()
        cycles = self._cycles(self._first)
        timing = max(2 * _FEWEST_PAIRS * (time.monotonic() - started), _TIMING_FOR_COMPILING * self._compile_seconds)
        self._round_seconds = self._compile_seconds + timing
        return {twins: float(cycles[sites].sum()) for twins, sites in self._sites.items()}

    def has_time(self) -> bool:
        last_round = self._round_seconds + (_LAST_ROUND_LONGER - 1) * _TIMING_FOR_COMPILING * self._compile_seconds
        return time.monotonic() + self._round_seconds + last_round < self._ends

    def compare(self, schedules: Mapping[Twins, Schedules], *, is_last: bool = False) -> dict[Twins, Times]:
        started = time.monotonic()
        other, self._compile_seconds = self._compiled(schedules)
        timing = _TIMING_FOR_COMPILING * self._compile_seconds * (_LAST_ROUND_LONGER if is_last else 1)
        pairs, until = list[tuple[Array, Array]](), min(time.monotonic() + timing, self._ends)
        while len(pairs) < _FEWEST_PAIRS or time.monotonic() < until:
            pairs.append((self._cycles(self._first), self._cycles(other)))
        self._round_seconds = time.monotonic() - started
        cycles: Array = np.array(pairs)
        return {twins: Times(*cycles[..., sites].sum(-1).T) for twins, sites in self._sites.items()}

    def _compiled(self, schedules: Mapping[Twins, Schedules]) -> tuple[NativeExecutable, float]:
        """The program, and the seconds that it took. The module is left with the schedules that it had."""
        started = time.monotonic()
        before = {kernel: dict(kernel.attrs) for twins in schedules for kernel in twins.kernels}
        try:
            for twins, own in schedules.items():
                for kernel in twins.kernels:
                    set_schedules(kernel, own)
            with compilation(self._planned.main.attrs[WEIGHT_BYTES]):
                program = self._backend.compile(self._planned, self._bind)
        finally:
            for kernel, attrs in before.items():
                kernel.attrs.update(attrs)
        return cast(NativeExecutable, program), time.monotonic() - started

    def _bind(self, call: HostCall) -> Handler:
        def stop(*_: object) -> NoReturn:
            self.stopped_at = call
            raise _SideEffect(call.handler)

        is_harmless = declared(call.handler).effects in _HARMLESS
        return Host(self._resources, {}, _no_compiler)(call) if is_harmless else stop

    def _cycles(self, program: NativeExecutable) -> Array:
        """Each kernel's, in the better of two calls. The first finds the caches full of the other program's data."""
        totals = []
        for is_last in (False, True):
            self._resources.variables.write({key: value.copy() for key, value in self._variables.items()})
            with contextlib.suppress(_SideEffect):
                program.run(*self._arguments)
            totals.append([kernel.cycles for kernel in program.profile(reset=is_last).kernels])
        least: Array = np.diff(totals, axis=0, prepend=0).min(0)
        return least


def _no_compiler(callee: object) -> NoReturn:
    raise InternalError("a host call with no side effects asked for a function to be compiled")
