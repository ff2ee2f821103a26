"""A stand-in for libcuda, on the simulator, so that NVIDIA's real bindings can marshal our calls with no GPU.

The C signatures and the numbers are those of cuda.h, and the rules that it enforces are those of the driver API's
documentation. Once it is installed, its process can never reach a real driver.
"""

import collections
import contextlib
import ctypes
import functools
import itertools
import math
import subprocess
import threading
from ctypes import c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p

import numpy as np
import pytest

from graphkiln import errors
from graphkiln.dialects.loop.target import MOST_BLOCK_REGISTERS, UNASKED_SHARED_BYTES
from graphkiln.runtime.ptx_sim import Simulator
from graphkiln.runtime.ptx_sim.simulator import BrokenCapture, Graph
from support.gpu import assemble

_SHIM = """
void *(*resolve)(const char *);
int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long flags, void *status) {
  *function = __builtin_strcmp(name, "cuGetProcAddress") ? resolve(name) : (void *)cuGetProcAddress_v2;
  return *function ? 0 : 500;
}
"""
INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, INVALID_CONTEXT, INVALID_PTX = 1, 2, 100, 201, 218
OUT_OF_RESOURCES, CAPTURE_UNSUPPORTED, CAPTURE_INVALIDATED = 701, 900, 901
GLOBAL_MODE, RELAXED_MODE = 0, 2
_CONTEXT, _BODY = 0xC0, 1 << 40
_INT, _WORD, _HANDLE = ctypes.POINTER(c_int), ctypes.POINTER(c_uint64), c_uint64
_ERROR_TEXT = ctypes.create_string_buffer(b"words from the driver")


class Refusal(Exception):
    """Its argument is a CUresult."""


def entry(*argument_types, needs_context=True, is_unsafe=False):
    """An unsafe call breaks any capture in the global mode, unless the calling thread is in the relaxed one."""

    def mark(method):
        method.signature = ctypes.CFUNCTYPE(c_int, *argument_types), needs_context, is_unsafe
        return method

    return mark


def _host(address, size):
    return np.ctypeslib.as_array((c_ubyte * size).from_address(address))


@functools.cache
def _registers(ptx, capability):
    """Of each kernel, if ptxas is here to say."""
    try:
        return {name: usage.registers for name, usage in assemble(ptx, f"sm_{capability}").items()}
    except pytest.skip.Exception:
        return {}


class _ConditionalNode(ctypes.Structure):
    _fields_ = (("type", c_int), ("reserved", c_int * 3), ("handle", c_uint64), ("kind", c_int), ("size", c_uint),
                ("bodies", _WORD), ("context", c_uint64))  # fmt: skip


class _Thread(threading.local):
    def __init__(self):
        self.contexts, self.mode = [], GLOBAL_MODE


class FakeCuda:
    def __init__(self, folder, capability=80, memory_bytes=64 << 20):
        self.simulator = Simulator(capability, memory_bytes=memory_bytes)
        self.init_status, self.device_count, self.capability = 0, 1, capability
        self.version, self._bodies = 12090, {}
        self.thread, self.crashes, self.calls = _Thread(), [], collections.Counter()
        self.objects, self._numbers, self._capture_modes, self._callbacks = {}, itertools.count(1 << 32), {}, []
        path = folder / "libcuda.so.1"
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-xc", "-", "-o", path]
        subprocess.run(command, input=_SHIM.encode(), check=True)
        self._resolver = ctypes.CFUNCTYPE(c_void_p, c_char_p)(self._resolve)
        c_void_p.in_dll(ctypes.CDLL(path), "resolve").value = ctypes.cast(self._resolver, c_void_p).value

    def _resolve(self, name):
        method = getattr(self, name.decode(), None)
        if method is None:
            return None
        prototype, needs_context, is_unsafe = method.signature

        def serve(*arguments):
            self.calls[name.decode()] += 1
            try:
                if needs_context and self.thread.contexts[-1:] != [_CONTEXT]:
                    return INVALID_CONTEXT
                if is_unsafe and self.thread.mode == GLOBAL_MODE:
                    self._wait(*(stream for stream, mode in self._capture_modes.items() if mode == GLOBAL_MODE))
                return method(*arguments) or 0
            except BrokenCapture:
                return CAPTURE_INVALIDATED
            except Refusal as refusal:
                return refusal.args[0]
            except errors.ResourceExhaustedError:
                return OUT_OF_MEMORY
            except Exception as error:
                self.crashes.append(error)
                return INVALID_VALUE

        self._callbacks.append(prototype(serve))
        return ctypes.cast(self._callbacks[-1], c_void_p).value

    def _new(self, out, item):
        out[0] = number = next(self._numbers)
        self.objects[number] = item

    def _wait(self, *streams):
        for stream in streams:
            with contextlib.suppress(BrokenCapture):
                self.simulator.synchronize(stream)
        if self._capture_modes.keys() & streams:
            raise Refusal(CAPTURE_UNSUPPORTED)

    @entry(c_uint, needs_context=False)
    def cuInit(self, flags):
        return INVALID_VALUE if flags else self.init_status

    @entry(c_int, ctypes.POINTER(c_void_p), needs_context=False)
    def cuGetErrorString(self, status, out):
        out[0] = ctypes.addressof(_ERROR_TEXT)

    @entry(_INT, needs_context=False)
    def cuDriverGetVersion(self, out):
        out[0] = self.version

    @entry(_INT, needs_context=False)
    def cuDeviceGetCount(self, out):
        out[0] = self.device_count

    @entry(_INT, c_int, needs_context=False)
    def cuDeviceGet(self, out, ordinal):
        out[0] = ordinal

    @entry(c_void_p, c_int, c_int, needs_context=False)
    def cuDeviceGetName(self, out, length, device):
        ctypes.memmove(out, b"Fake GPU\0", 9)

    @entry(_INT, c_int, c_int, needs_context=False)
    def cuDeviceGetAttribute(self, out, attribute, device):
        card, (major, minor) = self.simulator.device, divmod(self.capability, 10)
        out[0] = {16: card.multiprocessors, 75: major, 76: minor, 97: card.shared_bytes}[attribute]

    @entry(_WORD, c_int, needs_context=False)
    def cuDeviceTotalMem(self, out, device):
        out[0] = self.simulator.device.memory_bytes

    @entry(_WORD, c_int, needs_context=False)
    def cuDevicePrimaryCtxRetain(self, out, device):
        out[0] = _CONTEXT

    @entry(_HANDLE, needs_context=False)
    def cuCtxPushCurrent(self, context):
        self.thread.contexts.append(context)

    @entry(_WORD)
    def cuCtxPopCurrent(self, out):
        out[0] = self.thread.contexts.pop()

    @entry()
    def cuCtxSynchronize(self):
        self._wait(*self._capture_modes)

    @entry(_INT, needs_context=False)
    def cuThreadExchangeStreamCaptureMode(self, mode):
        mode[0], self.thread.mode = self.thread.mode, mode[0]

    @entry(_WORD, c_char_p, c_uint, _INT, _WORD, is_unsafe=True)
    def cuModuleLoadDataEx(self, out, image, count, options, values):
        given = dict(zip(options[:count], values[:count]))
        try:
            registers = _registers(image.decode(), self.capability)
            self._new(out, (self.simulator.load_module(image.decode()), {}, registers))
        except (errors.UnimplementedError, errors.InternalError, AssertionError) as error:
            log = str(error).encode()[: given[6] % 2**32 - 1] + b"\0"
            ctypes.memmove(given[5], log, len(log))
            raise Refusal(INVALID_PTX) from None

    @entry(_HANDLE, is_unsafe=True)
    def cuModuleUnload(self, handle):
        module, functions, _ = self.objects.pop(handle)
        self.simulator.unload_module(module)
        for function in functions.values():
            del self.objects[function]

    @entry(_WORD, _HANDLE, c_char_p)
    def cuModuleGetFunction(self, out, handle, name):
        (module, functions, registers), name = self.objects[handle], name.decode()
        if name not in functions:
            static = self.simulator.kernel(module, name, 0).static_bytes
            facts = {"static": static, "limit": UNASKED_SHARED_BYTES - static, "registers": registers.get(name, 0)}
            self._new(out, {"module": module, "name": name, **facts})
        out[0] = functions.setdefault(name, out[0])

    @entry(_HANDLE, c_int, c_int)
    def cuFuncSetAttribute(self, function, attribute, value):
        if value + self.objects[function]["static"] > self.simulator.device.shared_bytes:
            raise Refusal(INVALID_VALUE)
        self.objects[function][{8: "limit"}[attribute]] = value

    @entry(_WORD, c_size_t, is_unsafe=True)
    def cuMemAlloc(self, out, size):
        out[0] = self.simulator.allocate(size)

    @entry(_WORD, _WORD)
    def cuMemGetInfo(self, free, total):
        total[0] = self.simulator.device.memory_bytes
        free[0] = total[0] - self.simulator.allocated_bytes

    @entry(_HANDLE, is_unsafe=True)
    def cuMemFree(self, address):
        self.simulator.free(address)

    @entry(_WORD, c_size_t, c_uint, is_unsafe=True)
    def cuMemHostAlloc(self, out, size, flags):
        out[0] = self.simulator.allocate_mapped(size)
        ctypes.memset(out[0], 0xA5, size)

    cuMemFreeHost = cuMemFree

    @entry(_WORD, c_uint)
    def cuStreamCreate(self, out, flags):
        out[0] = self.simulator.create_stream()
        self.objects[out[0]] = {1: "non-blocking stream"}[flags]

    @entry(_HANDLE)
    def cuStreamDestroy(self, stream):
        self.simulator.destroy_stream(stream)
        del self.objects[stream]

    @entry(_HANDLE, is_unsafe=True)
    def cuStreamSynchronize(self, stream):
        self._wait(stream)

    @entry(_HANDLE, c_void_p, c_size_t, _HANDLE)
    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self.simulator.upload(stream, target, _host(source, size))

    @entry(c_void_p, _HANDLE, c_size_t, _HANDLE)
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self.simulator.download(stream, _host(target, size), source)

    @entry(_HANDLE, _HANDLE, c_size_t, _HANDLE)
    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self.simulator.copy(stream, target, source, size)

    @entry(_HANDLE, c_ubyte, c_size_t, _HANDLE)
    def cuMemsetD8Async(self, target, byte, size, stream):
        self.simulator.fill(stream, target, byte, size)

    @entry(_HANDLE, *[c_uint] * 7, _HANDLE, ctypes.POINTER(_WORD), c_void_p)
    def cuLaunchKernel(self, handle, *rest):
        function, (shared_bytes, stream, parameters, extra) = self.objects[handle], rest[6:]
        if shared_bytes > function["limit"] or extra:
            raise Refusal(INVALID_VALUE)
        # Registers go to warps in units of 256, and the warps are spread over four schedulers.
        warps = 4 * math.ceil(math.prod(rest[3:6]) / 128)
        if warps * 256 * math.ceil(function["registers"] / 8) > MOST_BLOCK_REGISTERS:
            raise Refusal(OUT_OF_RESOURCES)
        kernel = self.simulator.kernel(function["module"], function["name"], shared_bytes)
        count = len(function["module"].code(function["name"]).routine.parameters)
        self.simulator.launch(stream, kernel, rest[:3], rest[3:6], [parameters[n][0] for n in range(count)])

    @entry(_HANDLE, c_int)
    def cuStreamBeginCapture(self, stream, mode):
        self.simulator.begin_capture(stream)
        self._capture_modes[stream] = mode

    @entry(_HANDLE, _WORD)
    def cuStreamEndCapture(self, stream, out):
        del self._capture_modes[stream]
        if (body := self._bodies.pop(stream, None)) is None:
            self._new(out, self.simulator.end_capture(stream))
        else:
            self.objects[body - _BODY].work, out[0] = self.simulator.end_capture(stream).work, body

    @entry(_WORD, c_uint)
    def cuGraphCreate(self, out, flags):
        self._new(out, Graph())

    @entry(_WORD, _HANDLE, _HANDLE, c_uint, c_uint)
    def cuGraphConditionalHandleCreate(self, out, graph, context, default, flags):
        assert self.version >= 12030 and (context, default, flags) == (_CONTEXT, 1, 1), "it starts each launch as 1"
        out[0] = self.objects[graph].condition = self.simulator.allocate(4)

    @entry(_WORD, _HANDLE, c_void_p, c_void_p, c_size_t, ctypes.POINTER(_ConditionalNode))
    def cuGraphAddNode(self, out, graph, dependencies, edges, count, parameters):
        """Only as the one node of a graph, which is a WHILE."""
        node, handle = parameters[0], self.objects[graph].condition
        assert (count, node.type, node.kind, node.size, node.context, node.handle) == (0, 13, 1, 1, _CONTEXT, handle)
        node.bodies = self.objects[graph].bodies = (c_uint64 * 1)(graph + _BODY)

    @entry(_HANDLE, _HANDLE, c_void_p, c_void_p, c_size_t, c_int)
    def cuStreamBeginCaptureToGraph(self, stream, body, dependencies, edges, count, mode):
        self.cuStreamBeginCapture(stream, mode)
        self._bodies[stream] = body

    @entry(_WORD, _HANDLE, c_uint64)
    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        self._new(out, ("executable", self.objects[graph]))

    @entry(_HANDLE, _HANDLE)
    def cuGraphLaunch(self, executable, stream):
        _, graph = self.objects[executable]
        self.simulator.replay(stream, graph)

    @entry(_HANDLE)
    def cuGraphExecDestroy(self, executable):
        self.simulator.destroy_graph(self.objects.pop(executable)[1])

    @entry(_HANDLE)
    def cuGraphDestroy(self, handle):
        del self.objects[handle]

    @entry(_WORD, c_uint)
    def cuEventCreate(self, out, flags):
        self._new(out, [])

    @entry(_HANDLE, _HANDLE)
    def cuEventRecord(self, event, stream):
        self.objects[event].append(stream)

    @entry(_HANDLE, _HANDLE, c_uint)
    def cuStreamWaitEvent(self, stream, event, flags):
        self.last_wait = stream, *self.objects[event]

    cuEventDestroy = cuGraphDestroy
