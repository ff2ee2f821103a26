"""The simulator as a `Driver`."""

from __future__ import annotations

import itertools
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from graphkiln.dialects.loop.target import GpuTarget
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InternalError
from graphkiln.runtime.cuda.driver import Device, Extents
from graphkiln.runtime.ptx_sim.counters import LaunchCounts
from graphkiln.runtime.ptx_sim.memory import WRITTEN, GlobalMemory
from graphkiln.runtime.ptx_sim.modules import Kernel, Module
from graphkiln.runtime.ptx_sim.syntax import parse

_DEFAULT_STREAMS = 3
"""They are 0, 1 and 2."""
# Here the handle of a condition is the address of its value, so one that is stale or made up is out of bounds.
_DRIVERS_ROUTINES = """
.version 7.0
.target sm_75
.address_size 64
.func cudaGraphSetConditional(.param .b64 handle, .param .b32 value) {
  .reg .b64 %handle; .reg .b32 %value;
  ld.param.b64 %handle, [handle]; ld.param.b32 %value, [value]; st.global.b32 [%handle], %value; ret;
}
"""


@dataclass
class Graph:
    work: list[Callable[[], None]] = field(default_factory=list)
    is_valid: bool = True
    """False once its capture has been broken, or it has been destroyed."""
    condition: int | None = None
    """The handle that says whether to do the work again."""


class BrokenCapture(InternalError):
    """Something waited for work that was being captured."""


class Simulator:
    """Work runs as soon as it is queued. What a GPU would punish or leave undefined raises `InternalError`.

    While `counting` is true, each launch adds its `LaunchCounts` to `launches`, and runs a few times slower.
    """

    def __init__(self, capability: int = 90, *, memory_bytes: int = 2 << 30, counting: bool = False) -> None:
        card = GpuTarget.named(f"sm_{capability}")
        self.device = Device(
            f"simulated {card.arch}", capability, card.multiprocessors, card.shared_bytes, memory_bytes
        )
        self.counting = counting
        self.has_loops = True
        self.launches: list[LaunchCounts] = []
        self._memory = GlobalMemory(memory_bytes)
        self._lock = threading.RLock()
        self._stream_numbers = itertools.count(_DEFAULT_STREAMS)
        self._captures: dict[int, Graph | None] = dict.fromkeys(range(_DEFAULT_STREAMS))

    @property
    def allocated_bytes(self) -> int:
        return self._memory.used

    def load_module(self, ptx: str) -> Module:
        source = parse(ptx)
        if self.has_loops and "cudaGraphSetConditional" in ptx:
            source.routines |= parse(_DRIVERS_ROUTINES).routines
        if source.capability > self.device.capability:
            raise InternalError(f"PTX for sm_{source.capability} cannot run on a {self.device.name}")
        with self._lock:
            return Module(source, self._memory)

    def unload_module(self, module: Module) -> None:
        with self._lock:
            module.unload()

    def kernel(self, module: Module, name: str, shared_bytes: int) -> Kernel:
        return Kernel(module, name, shared_bytes, self.device.shared_bytes)

    def allocate(self, size: int) -> int:
        with self._lock:
            return self._memory.allocate(size)

    def free(self, address: int) -> None:
        with self._lock:
            self._memory.free(address)

    def allocate_mapped(self, size: int) -> int:
        self.fill(0, address := self.allocate(size), 0, size)
        return address

    free_mapped = free

    def create_stream(self) -> int:
        self._captures[stream := next(self._stream_numbers)] = None
        return stream

    def destroy_stream(self, stream: int) -> None:
        self.synchronize(stream)
        del self._captures[stream]

    def _capture_of(self, stream: int) -> Graph | None:
        if stream not in self._captures:
            raise InternalError(f"there is no stream {stream}")
        return self._captures[stream]

    def _queue(self, stream: int, work: Callable[[], None]) -> None:
        if (graph := self._capture_of(stream)) is not None:
            _unbroken(graph).work.append(work)
            return
        with self._lock:
            work()

    def upload(self, stream: int, target: int, source: Array) -> None:
        self.synchronize(stream)
        with self._lock:
            span = self._memory.range(target, source.nbytes)
            self._memory.data[span], self._memory.shadow[span] = _bytes_of(source), WRITTEN

    def download(self, stream: int, target: Array, source: int) -> None:
        self.synchronize(stream)
        with self._lock:
            span = self._memory.range(source, target.nbytes)
            if (is_unset := self._memory.shadow[span] != WRITTEN).any():
                where = self._memory.describe(source + int(is_unset.argmax()))
                raise InternalError(f"uninitialised device memory is copied to the host from {where}")
            _bytes_of(target)[...] = self._memory.data[span]

    def copy(self, stream: int, target: int, source: int, size: int) -> None:
        def work() -> None:
            to, origin = self._memory.range(target, size), self._memory.range(source, size)
            if 0 < abs(target - source) < size:
                raise InternalError("the two sides of a copy overlap, which CUDA leaves undefined")
            self._memory.data[to], self._memory.shadow[to] = self._memory.data[origin], self._memory.shadow[origin]

        self._queue(stream, work)

    def fill(self, stream: int, target: int, byte: int, size: int) -> None:
        def work() -> None:
            span = self._memory.range(target, size)
            self._memory.data[span], self._memory.shadow[span] = byte, WRITTEN

        self._queue(stream, work)

    def launch(self, stream: int, kernel: Kernel, grid: Extents, block: Extents, arguments: Sequence[int]) -> None:
        values = list(map(int, arguments))
        kernel.check(grid, block, values)

        def work() -> None:
            counts = LaunchCounts(kernel.name, grid, block) if self.counting else None
            kernel.run(grid, block, values, counts)
            if counts is not None:
                self.launches.append(counts)

        self._queue(stream, work)

    def capture(self, stream: int, work: Callable[[], None]) -> Graph:
        self.begin_capture(stream)
        try:
            work()
        except BaseException:
            self._captures[stream] = None
            raise
        return self.end_capture(stream)

    def capture_loop(self, stream: int, trip: Callable[[int], None]) -> Graph:
        handle = self.allocate(4)
        try:
            return replace(self.capture(stream, lambda: trip(handle)), condition=handle)
        except BaseException:
            self.free(handle)
            raise

    def begin_capture(self, stream: int) -> None:
        if stream < _DEFAULT_STREAMS or self._capture_of(stream) is not None:
            raise InternalError("a default stream cannot be captured, nor can one that is being captured")
        self._captures[stream] = Graph()

    def end_capture(self, stream: int) -> Graph:
        graph, self._captures[stream] = self._capture_of(stream), None
        if graph is None:
            raise InternalError(f"stream {stream} is not being captured")
        return _unbroken(graph)

    def replay(self, stream: int, graph: Graph) -> None:
        self.synchronize(stream)
        if not graph.is_valid:
            raise InternalError("a graph is replayed after it was destroyed")
        goes_on = np.ones(1, np.uint32)
        if graph.condition is not None:
            self.upload(stream, graph.condition, goes_on)
        while goes_on[0]:
            for work in graph.work:
                self._queue(stream, work)
            if graph.condition is None:
                return
            self.download(stream, goes_on, graph.condition)

    run = replay

    def destroy_graph(self, graph: Graph) -> None:
        graph.is_valid = False
        if graph.condition is not None:
            self.free(graph.condition)

    def wait_for(self, stream: int, other: int) -> None:
        """`other` may belong to another library, so it is not looked up."""
        self.synchronize(stream)

    def synchronize(self, stream: int) -> None:
        _break([self._capture_of(stream)])

    def wait_for_device(self) -> None:
        _break(list(self._captures.values()))


def _break(captures: Sequence[Graph | None]) -> None:
    for graph in filter(None, captures):
        graph.is_valid = False
    if any(captures):
        raise BrokenCapture("a stream that is being captured takes only launches, device copies and fills")


def _unbroken(graph: Graph) -> Graph:
    if not graph.is_valid:
        raise BrokenCapture("the capture was broken by a wait for its stream, or for the whole device")
    return graph


def _bytes_of(array: Array) -> Array:
    if not array.flags.c_contiguous:
        raise InternalError("only a C-contiguous array can be copied to or from the device")
    return array.reshape(-1).view(np.uint8)
