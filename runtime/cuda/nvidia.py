"""NVIDIA's driver as a `Driver`, through `cuda-bindings`. It needs no CUDA toolkit."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import importlib
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphkiln._formats import system
from graphkiln.dialects.loop.target import OLDEST_CAPABILITY
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import (
    FailedPreconditionError,
    InternalError,
    InvalidArgumentError,
    OpError,
    ResourceExhaustedError,
)
from graphkiln.runtime.cuda.driver import Device, Driver, Extents
from graphkiln.runtime.locks import freed_in_child

_LOG_BYTES = 8192
_FIRST_VERSION_WITH_LOOPS = 12040
"""Conditional nodes came in CUDA 12.3. NVIDIA's Warp and PyTorch use them from 12.4 on."""
_WORD = (1 << 64) - 1
_NO_DRIVER = "the target 'cuda' needs NVIDIA's driver, and"
_NO_DEVICE = "NVIDIA's driver finds no GPU; check nvidia-smi and CUDA_VISIBLE_DEVICES"

_FORKED = (
    "a forked child cannot use the GPU that its parent has opened; start the process with multiprocessing's 'spawn' "
    "or 'forkserver', or fork before the first GPU model is compiled or loaded"
)

_opening = freed_in_child(threading.Lock())


def open_device(ordinal: int = 0) -> Driver:
    """The GPU with this number, which stays open for the life of the process."""
    with _opening:
        return _open(ordinal)


@functools.cache
def _open(ordinal: int) -> Driver:
    try:
        api = importlib.import_module("cuda.bindings.driver")
    except ImportError as error:
        raise FailedPreconditionError("the target 'cuda' needs cuda-bindings: pip install 'graphkiln[cuda]'") from error
    try:
        (status,) = api.cuInit(0)
    except RuntimeError as error:  # how the bindings say that they cannot load libcuda
        raise FailedPreconditionError(f"{_NO_DRIVER} none is installed") from error
    if status.name == "CUDA_ERROR_NO_DEVICE":
        raise FailedPreconditionError(_NO_DEVICE)
    if status.value:
        raise FailedPreconditionError(f"{_NO_DRIVER} it does not start: {_describe(api, status)}")
    count = _checked(api, api.cuDeviceGetCount)
    if not count:
        raise FailedPreconditionError(_NO_DEVICE)
    if not 0 <= ordinal < count:
        raise InvalidArgumentError(f"there is no GPU number {ordinal}; NVIDIA's driver finds {count}")
    handle = _checked(api, api.cuDeviceGet, ordinal)
    device = _inspect(api, handle, ordinal)
    if device.capability < OLDEST_CAPABILITY:
        raise FailedPreconditionError(
            f"the {device.name} is too old: it is sm_{device.capability}, and graphkiln needs sm_{OLDEST_CAPABILITY} "
            "(Turing) or later"
        )
    return _NvidiaDriver(api, device, _checked(api, api.cuDevicePrimaryCtxRetain, handle))


def _inspect(api: Any, handle: Any, ordinal: int) -> Device:
    def attribute(name: str) -> int:
        key = getattr(api.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        return int(_checked(api, api.cuDeviceGetAttribute, key, handle))

    return Device(
        name=_text(_checked(api, api.cuDeviceGetName, 256, handle)),
        capability=10 * attribute("COMPUTE_CAPABILITY_MAJOR") + attribute("COMPUTE_CAPABILITY_MINOR"),
        multiprocessors=attribute("MULTIPROCESSOR_COUNT"),
        shared_bytes=attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN"),
        memory_bytes=_checked(api, api.cuDeviceTotalMem, handle),
        ordinal=ordinal,
    )


def _text(buffer: bytes | bytearray) -> str:
    return buffer.partition(b"\0")[0].decode(errors="replace").strip()


def _describe(api: Any, status: Any) -> str:
    _, words = api.cuGetErrorString(status)
    return f"{_text(words)} ({status.name})" if words else str(status.name)


def _checked(api: Any, function: Any, *arguments: Any) -> Any:
    """The call's result, or a tuple of several. Each function of the bindings gives a status first."""
    status, *results = function(*arguments)
    if not status:
        return results[0] if len(results) == 1 else tuple(results)
    raise _failure(api, function.__name__, status)


def _failure(api: Any, what: str, status: Any) -> OpError:
    reason = f"{what} failed: {_describe(api, status)}"
    match status.name.removeprefix("CUDA_ERROR_"):
        case "OUT_OF_MEMORY":
            return ResourceExhaustedError(f"the GPU has too little free memory; {reason}")
        case "UNSUPPORTED_PTX_VERSION" | "JIT_COMPILER_NOT_FOUND":
            return FailedPreconditionError(f"NVIDIA's driver is too old, or incomplete; {reason}")
        case "DEVICE_UNAVAILABLE":
            return FailedPreconditionError(f"another process holds the GPU exclusively; {reason}")
    return InternalError(reason)


@dataclass
class _Module:
    handle: Any
    shared_limits: dict[str, int] = field(default_factory=dict)


class _Kernel(NamedTuple):
    function: Any
    shared_bytes: int


class _NvidiaDriver:
    """Works in the device's primary context, which PyTorch and JAX use too, so that arrays can pass between them."""

    def __init__(self, api: Any, device: Device, context: Any) -> None:
        self.device = device
        self.has_loops: bool = _checked(api, api.cuDriverGetVersion) >= _FIRST_VERSION_WITH_LOOPS
        self._api, self._context, self._is_inherited = api, context, False
        system.at_fork(after_in_child=functools.partial(setattr, self, "_is_inherited", True))
        self._wait = api.cuStreamSynchronize
        # The stricter modes would refuse allocations meanwhile, and the global one even those of other libraries.
        self._relaxed = api.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        self._capturing = freed_in_child(threading.RLock())
        self._events: dict[int, Any] = {}
        """By the stream that waits for each."""

    def _push_context(self) -> None:
        """Popping it puts the thread's own context back."""
        if self._is_inherited:
            raise FailedPreconditionError(_FORKED)
        if status := self._api.cuCtxPushCurrent(self._context)[0]:
            raise _failure(self._api, "cuCtxPushCurrent", status)

    def _call(self, function: Any, *arguments: Any) -> Any:
        self._push_context()
        try:
            return _checked(self._api, function, *arguments)
        finally:
            self._api.cuCtxPopCurrent()

    def _call_both(self, first: Any, arguments: tuple[Any, ...], second: Any, others: tuple[Any, ...]) -> None:
        """Nearly all that a repeated call asks of the driver, so it is written for speed."""
        self._push_context()
        try:
            if status := first(*arguments)[0] or second(*others)[0]:
                raise _failure(self._api, f"{first.__name__}, or the work before it,", status)
        finally:
            self._api.cuCtxPopCurrent()

    def _release(self, function: Any, handle: Any) -> None:
        """In a thread's usual mode, freeing would break a capture by PyTorch, whichever thread had begun it."""
        if not self._is_inherited:  # a child's finalizers have nothing of its own to release
            mode = self._call(self._api.cuThreadExchangeStreamCaptureMode, self._relaxed)
            try:
                self._call(function, handle)
            finally:
                self._call(self._api.cuThreadExchangeStreamCaptureMode, mode)

    def load_module(self, ptx: str) -> _Module:
        jit, log = self._api.CUjit_option, bytearray(_LOG_BYTES)
        options = [jit.CU_JIT_ERROR_LOG_BUFFER, jit.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]
        try:
            image = ptx.encode() + b"\0"
            return _Module(self._call(self._api.cuModuleLoadDataEx, image, len(options), options, [log, len(log)]))
        except (InternalError, FailedPreconditionError) as error:
            raise type(error)(f"{error.reason}\n{_text(log)}".strip()) from None

    def unload_module(self, module: _Module) -> None:
        self._release(self._api.cuModuleUnload, module.handle)

    def kernel(self, module: _Module, name: str, shared_bytes: int) -> _Kernel:
        function = self._call(self._api.cuModuleGetFunction, module.handle, name.encode())
        # Over 48 KiB in all has to be asked for. The limit is the function's, so an earlier and higher one must stand.
        if shared_bytes > module.shared_limits.get(name, 0):
            limit = self._api.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            self._call(self._api.cuFuncSetAttribute, function, limit, shared_bytes)
            module.shared_limits[name] = shared_bytes
        return _Kernel(function, shared_bytes)

    def allocate(self, size: int) -> int:
        try:
            if size <= self.device.memory_bytes:
                return int(self._call(self._api.cuMemAlloc, size))
        except ResourceExhaustedError:
            pass
        free, total = self._call(self._api.cuMemGetInfo)
        raise ResourceExhaustedError(
            f"the {self.device.name} has too little memory: {size:,} bytes are needed, and "
            f"{free:,} of {total:,} are free"
        )

    def free(self, address: int) -> None:
        self._release(self._api.cuMemFree, address)

    def allocate_mapped(self, size: int) -> int:
        # Addressing is unified in every 64-bit process, so the device needs no pointer of its own.
        address = int(self._call(self._api.cuMemHostAlloc, size, self._api.CU_MEMHOSTALLOC_DEVICEMAP))
        ctypes.memset(address, 0, size)
        return address

    def free_mapped(self, address: int) -> None:
        self._release(self._api.cuMemFreeHost, address)

    def create_stream(self) -> int:
        return int(self._call(self._api.cuStreamCreate, self._api.CUstream_flags.CU_STREAM_NON_BLOCKING.value))

    def destroy_stream(self, stream: int) -> None:
        if stream in self._events:
            self._release(self._api.cuEventDestroy, self._events.pop(stream))
        self._release(self._api.cuStreamDestroy, stream)

    def upload(self, stream: int, target: int, source: Array) -> None:
        # From pinned memory, which an array may be, the copy would still be under way without the wait.
        if size := source.nbytes:
            self._call_both(
                self._api.cuMemcpyHtoDAsync, (target, _as_buffer(source), size, stream), self._wait, (stream,)
            )

    def download(self, stream: int, target: Array, source: int) -> None:
        if size := target.nbytes:
            self._call_both(
                self._api.cuMemcpyDtoHAsync, (_as_buffer(target), source, size, stream), self._wait, (stream,)
            )

    def copy(self, stream: int, target: int, source: int, size: int) -> None:
        if size:
            self._call(self._api.cuMemcpyDtoDAsync, target, source, size, stream)

    def fill(self, stream: int, target: int, byte: int, size: int) -> None:
        if size:
            self._call(self._api.cuMemsetD8Async, target, byte, size, stream)

    def launch(self, stream: int, kernel: _Kernel, grid: Extents, block: Extents, arguments: Sequence[int]) -> None:
        parameters = tuple([int(argument) & _WORD for argument in arguments]), (ctypes.c_ulonglong,) * len(arguments)
        self._call(self._api.cuLaunchKernel, kernel.function, *grid, *block, kernel.shared_bytes, stream, parameters, 0)

    def capture(self, stream: int, work: Callable[[], None]) -> Any:
        with self._capturing:
            self._call(self._api.cuStreamBeginCapture, stream, self._relaxed)
            try:
                work()
            except BaseException:
                # The stream is unusable until its capture ends. If that fails too, the first error is reported.
                with contextlib.suppress(InternalError):
                    self._call(self._api.cuGraphDestroy, self._call(self._api.cuStreamEndCapture, stream))
                raise
            return self._instantiate(self._call(self._api.cuStreamEndCapture, stream))

    def capture_loop(self, stream: int, trip: Callable[[int], None]) -> Any:
        api = self._api
        graph, node = self._call(api.cuGraphCreate, 0), api.CUgraphNodeParams()
        handle = self._call(
            api.cuGraphConditionalHandleCreate, graph, self._context, 1, api.CU_GRAPH_COND_ASSIGN_DEFAULT
        )
        node.type, loop = api.CUgraphNodeType.CU_GRAPH_NODE_TYPE_CONDITIONAL, node.conditional
        loop.type = api.CUgraphConditionalNodeType.CU_GRAPH_COND_TYPE_WHILE
        loop.handle, loop.size, loop.ctx = handle, 1, self._context
        add_node = getattr(api, "cuGraphAddNode_v2", api.cuGraphAddNode)  # CUDA 13 gives the old name to the new one
        self._call(add_node, graph, None, None, 0, node)
        # If this fails the graph is left alone: nothing says whether a broken capture has destroyed the body in it.
        with self._capturing:
            self._call(api.cuStreamBeginCaptureToGraph, stream, loop.phGraph_out[0], None, None, 0, self._relaxed)
            try:
                trip(int(handle))
            finally:
                self._call(api.cuStreamEndCapture, stream)
        return self._instantiate(graph)

    def _instantiate(self, graph: Any) -> Any:
        try:
            return self._call(self._api.cuGraphInstantiate, graph, 0)
        finally:
            self._call(self._api.cuGraphDestroy, graph)

    def replay(self, stream: int, graph: Any) -> None:
        self._call(self._api.cuGraphLaunch, graph, stream)

    def run(self, stream: int, graph: Any) -> None:
        self._call_both(self._api.cuGraphLaunch, (graph, stream), self._wait, (stream,))

    def destroy_graph(self, graph: Any) -> None:
        self._release(self._api.cuGraphExecDestroy, graph)

    def wait_for(self, stream: int, other: int) -> None:
        api = self._api
        if stream not in self._events:
            self._events[stream] = self._call(api.cuEventCreate, api.CUevent_flags.CU_EVENT_DISABLE_TIMING.value)
        event = self._events[stream]  # a wait is for the event as it is now, so it can be recorded again
        self._call_both(api.cuEventRecord, (event, other), api.cuStreamWaitEvent, (stream, event, 0))

    def synchronize(self, stream: int) -> None:
        self._call(self._wait, stream)

    def wait_for_device(self) -> None:
        with self._capturing:
            self._call(self._api.cuCtxSynchronize)


def _as_buffer(array: Array) -> memoryview:
    """The bindings would take an array that is one integer for an address."""
    if not array.flags.c_contiguous:
        raise InternalError("only a C-contiguous array can be copied to or from the device")
    return (array if array.dtype.isbuiltin == 1 else array.reshape(-1).view("u1")).data  # bfloat16 is no buffer
