"""Loops whose test depends on data, as graphs that repeat themselves while the host waits once."""

from __future__ import annotations

import itertools
import time
from collections.abc import Hashable

from graphkiln.ir.dims import Symbol
from graphkiln.ir.errors import FailedPreconditionError, InternalError
from graphkiln.runtime.cuda import plan
from graphkiln.runtime.cuda.driver import Driver, Handle
from graphkiln.runtime.cuda.memory import when_dropped
from graphkiln.runtime.cuda.plan import STATUS, Queued
from graphkiln.runtime.cuda.stretches import FindKernel, Stretch
from graphkiln.runtime.cuda.workspace import Workspace

_SECONDS_IN_A_RUN = 0.05
"""The host looks at its deadline and its signals between runs, as often as a loop on the CPU does."""
_GROWTH = 8
"""The most that a run's trips are multiplied by from one run to the next."""
_TRIPS_BEFORE_A_GRAPH = 4
"""A short loop whose sizes never recur would not repay the making of one."""

# It ends each trip. The driver itself defines cudaGraphSetConditional, and an old one would refuse a module that used
# it, so this is a module apart. The state is the trips that this run has left, and then the last value of the test.
_GATE = """
.version 7.0
.target sm_75
.address_size 64
.extern .func cudaGraphSetConditional(.param .b64 handle, .param .b32 value);
.visible .entry gate(.param .u64 p_handle, .param .u64 p_test, .param .u64 p_status, .param .u64 p_state) {
  .reg .pred %goes, %is_sound, %has_time;
  .reg .b32 %value;
  .reg .b64 %handle, %test, %failure, %state, %left;
  ld.param.u64 %handle, [p_handle];
  ld.param.u64 %test, [p_test];
  ld.param.u64 %failure, [p_status];
  ld.param.u64 %state, [p_state];
  ld.u8 %test, [%test];
  ld.u64 %failure, [%failure];
  ld.u64 %left, [%state];
  sub.u64 %left, %left, 1;
  st.u64 [%state], %left;
  st.u64 [%state+8], %test;
  setp.ne.u64 %goes, %test, 0;
  setp.eq.u64 %is_sound, %failure, 0;
  setp.ne.u64 %has_time, %left, 0;
  and.pred %goes, %goes, %is_sound;
  and.pred %goes, %goes, %has_time;
  selp.b32 %value, 1, 0, %goes;
  {
    .param .b64 first;
    .param .b32 second;
    st.param.b64 [first], %handle;
    st.param.b32 [second], %value;
    call.uni cudaGraphSetConditional, (first, second);
  }
  ret;
}
"""


class DeviceLoop:
    """A trip is the body and then the condition. The host makes the first test."""

    def __init__(self, trip: Stretch, read: plan.ReadScalar, iteration: Symbol | None, driver: Driver) -> None:
        self._trip, self._read, self._iteration = trip, read, iteration
        module = driver.load_module(_GATE)
        when_dropped(self, driver.unload_module, module)
        self._gate = driver.kernel(module, "gate", 0)

    @staticmethod
    def of(loop: plan.While, driver: Driver, find_kernel: FindKernel) -> DeviceLoop | None:
        """None unless every trip queues just the same work."""
        *condition, read = loop.condition
        body, iteration = loop.body, None
        match body:
            case [*rest, plan.Bind((symbol,), (value,))] if value == symbol + 1:
                body, iteration = rest, symbol
        steps = [step for step in itertools.chain(body, condition) if isinstance(step, Queued)]
        is_queued = len(steps) == len(body) + len(condition)
        if not (driver.has_loops and is_queued and isinstance(read, plan.ReadScalar) and read.source.is_dense):
            return None
        if iteration in (trip := Stretch(steps, find_kernel)).symbols:
            return None
        try:
            return DeviceLoop(trip, read, iteration, driver)
        except (InternalError, FailedPreconditionError):  # the driver would not link the gate
            return None

    def note_trip(self, space: Workspace) -> None:
        """The host has made one, so every buffer is as large as it will be."""
        space.remember(self._key(space))

    def run(self, space: Workspace) -> bool:
        """Make some trips and bind the test again, unless the host has to make the next trip itself."""
        recording = space.recordings.get(self._key(space))
        graph = recording and recording.graph_by(lambda: self._capture(space), _TRIPS_BEFORE_A_GRAPH)
        if recording is None or graph is None:
            return False
        state, started = space.loop_state.words, time.perf_counter()
        state[0] = recording.trips
        space.driver.run(space.stream, graph)
        space.raise_status()
        trips, seconds = recording.trips - state[0], time.perf_counter() - started
        recording.trips = max(int(min(trips * _SECONDS_IN_A_RUN / seconds, recording.trips * _GROWTH)), 1)
        space.bind(self._read.symbol, state[1])
        if self._iteration is not None:
            space.bind(self._iteration, space.resolve(self._iteration) + trips)
        return True

    def _key(self, space: Workspace) -> Hashable:
        return self._trip.key(space), space.address(self._read.source.place)

    def _capture(self, space: Workspace) -> Handle:
        addresses = [space.address(self._read.source.place), space.address(STATUS), space.loop_state.address]

        def trip(handle: int) -> None:
            self._trip.queue(space)
            space.driver.launch(space.stream, self._gate, (1, 1, 1), (1, 1, 1), [handle, *addresses])

        return space.driver.capture_loop(space.stream, trip)
