"""What the plan executor asks of a GPU. NVIDIA's driver and the PTX simulator both provide it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeAlias

from graphkiln.ir.attributes import Array

Handle: TypeAlias = Any
"""A loaded module, a kernel or a graph. Only the driver that made it looks inside."""

Extents: TypeAlias = tuple[int, int, int]

DEFAULT_STREAM, THREADS_STREAM = 1, 2
"""The legacy default stream and the calling thread's own, as CUDA and DLPack both number them."""


@dataclass(frozen=True)
class Device:
    name: str
    capability: int
    """Ten times the major compute capability plus the minor: 90 for sm_90."""
    multiprocessors: int
    shared_bytes: int
    """The most shared memory that one block can ask for."""
    memory_bytes: int
    ordinal: int = 0


class Driver(Protocol):
    """One device. Any thread may call it, though each stream is used by one thread at a time.

    Addresses and streams are integers, as DLPack passes them. Work on one stream runs in order, and may still be
    running when the call that queued it returns. Every failure is an `OpError`. What frees, unloads or destroys
    may be called by a finalizer, and so breaks no capture.
    """

    @property
    def device(self) -> Device: ...

    @property
    def has_loops(self) -> bool:
        """Whether it has `capture_loop`."""

    def load_module(self, ptx: str) -> Handle: ...

    def unload_module(self, module: Handle) -> None: ...

    def kernel(self, module: Handle, name: str, shared_bytes: int) -> Handle:
        """The module's entry `name`, to be launched with this much dynamic shared memory."""

    def allocate(self, size: int) -> int:
        """`size` > 0 uninitialised bytes, aligned to 256. Raises `ResourceExhaustedError` if there is no room."""

    def free(self, address: int) -> None:
        """Waits for any work that may still use the memory."""

    def allocate_mapped(self, size: int) -> int:
        """Zeroed host memory that kernels reach at the same address. Their writes are there after `synchronize`."""

    def free_mapped(self, address: int) -> None: ...

    def create_stream(self) -> int:
        """A stream that does not wait for the default one."""

    def destroy_stream(self, stream: int) -> None: ...

    def upload(self, stream: int, target: int, source: Array) -> None:
        """Copy a C-contiguous array to the device. The array may be changed as soon as this returns."""

    def download(self, stream: int, target: Array, source: int) -> None:
        """Fill a C-contiguous array from the device, after the stream's earlier work. It waits for the copy."""

    def copy(self, stream: int, target: int, source: int, size: int) -> None:
        """From device memory to device memory."""

    def fill(self, stream: int, target: int, byte: int, size: int) -> None: ...

    def launch(self, stream: int, kernel: Handle, grid: Extents, block: Extents, arguments: Sequence[int]) -> None:
        """Each argument is one 64-bit parameter: an address, or an integer that may be negative."""

    def capture(self, stream: int, work: Callable[[], None]) -> Handle:
        """A graph of the launches, copies and fills that `work` queues on `stream`. None of them runs now.

        It raises `InternalError` if any thread waits for the whole device meanwhile. The stream then works as before.
        """

    def capture_loop(self, stream: int, trip: Callable[[int], None]) -> Handle:
        """As `capture`, but the work repeats until a kernel of it calls `cudaGraphSetConditional(handle, 0)`.

        `trip` is given the handle.
        """

    def replay(self, stream: int, graph: Handle) -> None: ...

    def run(self, stream: int, graph: Handle) -> None:
        """`replay` and then `synchronize`, in less of the host's time."""

    def destroy_graph(self, graph: Handle) -> None: ...

    def wait_for(self, stream: int, other: int) -> None:
        """Hold the later work of `stream` until what is now queued on `other` is done. The host does not wait."""

    def synchronize(self, stream: int) -> None: ...

    def wait_for_device(self) -> None:
        """Wait for every library's work. If another library is capturing, this and that capture both fail."""
