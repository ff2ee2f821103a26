"""A stand-in for libcuda, on the simulator, so that NVIDIA's real bindings can marshal our calls with no GPU.

The C signatures and the numbers are those of cuda.h, and the rules that it enforces are those of the driver API's
documentation. Once it is installed, its process can never reach a real driver.
"""

import ctypes
import itertools
import subprocess
import threading
from ctypes import c_char_p, c_int, c_size_t, c_ubyte, c_uint, c_uint64, c_void_p

import numpy as np

from graphkiln import errors
from graphkiln.runtime.ptx_sim import Simulator

_SHIM = """
void *(*resolve)(const char *);
int cuGetProcAddress_v2(const char *name, void **function, int version, unsigned long flags, void *status) {
  return (*function = resolve(name)) ? 0 : 500;
}
"""
INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, INVALID_CONTEXT, INVALID_PTX, CAPTURE_UNSUPPORTED = 1, 2, 100, 201, 218, 900
_CONTEXT, _DEFAULT_SHARED_LIMIT = 0xC0, 48 << 10
_INT, _WORD, _HANDLE = ctypes.POINTER(c_int), ctypes.POINTER(c_uint64), c_uint64
_ERROR_TEXT = ctypes.create_string_buffer(b"words from the driver")


class Refusal(Exception):
    """Its argument is a CUresult."""


def entry(*argument_types, needs_context=True):
    def mark(method):
        method.signature = ctypes.CFUNCTYPE(c_int, *argument_types), needs_context
        return method

    return mark


def _host(address, size):
    return np.ctypeslib.as_array((c_ubyte * size).from_address(address))


class _Thread(threading.local):
    def __init__(self):
        self.contexts = []


class FakeCuda:
    def __init__(self, folder):
        self.simulator = Simulator(80, memory_bytes=64 << 20)
        self.init_status, self.device_count, self.capability = 0, 1, 80
        self.thread, self.crashes = _Thread(), []
        self.objects, self._numbers, self._captures, self._callbacks = {}, itertools.count(0x1000), {}, []
        path = folder / "libcuda.so.1"
        command = ["cc", "-shared", "-fPIC", f"-Wl,-soname,{path.name}", "-xc", "-", "-o", path]
        subprocess.run(command, input=_SHIM.encode(), check=True)
        self._resolver = ctypes.CFUNCTYPE(c_void_p, c_char_p)(self._resolve)
        c_void_p.in_dll(ctypes.CDLL(path), "resolve").value = ctypes.cast(self._resolver, c_void_p).value

    def _resolve(self, name):
        method = getattr(self, name.decode(), None)
        if method is None:
            return None
        prototype, needs_context = method.signature

        def serve(*arguments):
            try:
                if needs_context and self.thread.contexts[-1:] != [_CONTEXT]:
                    return INVALID_CONTEXT
                return method(*arguments) or 0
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

    def _queue(self, stream, work):
        self._captures[stream].append(work) if stream in self._captures else work()

    @entry(c_uint, needs_context=False)
    def cuInit(self, flags):
        return INVALID_VALUE if flags else self.init_status

    @entry(c_int, ctypes.POINTER(c_void_p), needs_context=False)
    def cuGetErrorString(self, status, out):
        out[0] = ctypes.addressof(_ERROR_TEXT)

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
        out[0] = {16: 108, 75: self.capability // 10, 76: self.capability % 10, 97: 163 << 10}[attribute]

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
        return CAPTURE_UNSUPPORTED if self._captures else 0

    @entry(_WORD, c_char_p, c_uint, _INT, _WORD)
    def cuModuleLoadDataEx(self, out, image, count, options, values):
        given = dict(zip(options[:count], values[:count]))
        try:
            self._new(out, (self.simulator.load_module(image.decode()), {}))
        except errors.UnimplementedError as error:
            log = str(error).encode()[: given[6] % 2**32 - 1] + b"\0"
            ctypes.memmove(given[5], log, len(log))
            raise Refusal(INVALID_PTX) from None

    @entry(_HANDLE)
    def cuModuleUnload(self, handle):
        module, functions = self.objects.pop(handle)
        self.simulator.unload_module(module)
        for function in functions.values():
            del self.objects[function]

    @entry(_WORD, _HANDLE, c_char_p)
    def cuModuleGetFunction(self, out, handle, name):
        module, functions = self.objects[handle]
        if name not in functions:
            self._new(out, {"module": module, "name": name.decode(), "limit": _DEFAULT_SHARED_LIMIT})
        out[0] = functions.setdefault(name, out[0])

    @entry(_HANDLE, c_int, c_int)
    def cuFuncSetAttribute(self, function, attribute, value):
        self.objects[function][{8: "limit"}[attribute]] = value

    @entry(_WORD, c_size_t)
    def cuMemAlloc(self, out, size):
        out[0] = self.simulator.allocate(size)

    @entry(_WORD, _WORD)
    def cuMemGetInfo(self, free, total):
        total[0] = self.simulator.device.memory_bytes
        free[0] = total[0] - self.simulator.allocated_bytes

    @entry(_HANDLE)
    def cuMemFree(self, address):
        self.simulator.free(address)

    @entry(_WORD, c_uint)
    def cuStreamCreate(self, out, flags):
        self._new(out, {1: "non-blocking stream"}[flags])

    @entry(_HANDLE)
    def cuStreamDestroy(self, stream):
        del self.objects[stream]

    @entry(_HANDLE)
    def cuStreamSynchronize(self, stream):
        return CAPTURE_UNSUPPORTED if stream in self._captures else 0

    @entry(_HANDLE, c_void_p, c_size_t, _HANDLE)
    def cuMemcpyHtoDAsync(self, target, source, size, stream):
        self._queue(stream, lambda: self.simulator.upload(0, target, _host(source, size)))

    @entry(c_void_p, _HANDLE, c_size_t, _HANDLE)
    def cuMemcpyDtoHAsync(self, target, source, size, stream):
        self._queue(stream, lambda: self.simulator.download(0, _host(target, size), source))

    @entry(_HANDLE, _HANDLE, c_size_t, _HANDLE)
    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        self._queue(stream, lambda: self.simulator.copy(0, target, source, size))

    @entry(_HANDLE, c_ubyte, c_size_t, _HANDLE)
    def cuMemsetD8Async(self, target, byte, size, stream):
        self._queue(stream, lambda: self.simulator.fill(0, target, byte, size))

    @entry(_HANDLE, *[c_uint] * 7, _HANDLE, ctypes.POINTER(_WORD), c_void_p)
    def cuLaunchKernel(self, handle, *rest):
        function, (shared_bytes, stream, parameters, extra) = self.objects[handle], rest[6:]
        if shared_bytes > function["limit"] or extra:
            raise Refusal(INVALID_VALUE)
        kernel = self.simulator.kernel(function["module"], function["name"], shared_bytes)
        count = len(function["module"].code(function["name"]).routine.parameters)
        arguments = [parameters[position][0] for position in range(count)]
        self._queue(stream, lambda: self.simulator.launch(0, kernel, rest[:3], rest[3:6], arguments))

    @entry(_HANDLE, c_int)
    def cuStreamBeginCapture(self, stream, mode):
        if stream in self._captures or stream not in self.objects:
            raise Refusal(CAPTURE_UNSUPPORTED)
        self._captures[stream] = []

    @entry(_HANDLE, _WORD)
    def cuStreamEndCapture(self, stream, out):
        self._new(out, self._captures.pop(stream))

    @entry(_WORD, _HANDLE, c_uint64)
    def cuGraphInstantiateWithFlags(self, out, graph, flags):
        self._new(out, tuple(self.objects[graph]))

    @entry(_HANDLE, _HANDLE)
    def cuGraphLaunch(self, graph, stream):
        assert isinstance(self.objects[graph], tuple), "only an instantiated graph can be launched"
        for work in self.objects[graph]:
            work()

    @entry(_WORD, c_uint)
    def cuEventCreate(self, out, flags):
        self._new(out, [])

    @entry(_HANDLE, _HANDLE)
    def cuEventRecord(self, event, stream):
        self.objects[event].append(stream)

    @entry(_HANDLE, _HANDLE, c_uint)
    def cuStreamWaitEvent(self, stream, event, flags):
        self.last_wait = stream, *self.objects[event]

    cuGraphDestroy = cuGraphExecDestroy = cuEventDestroy = cuStreamDestroy
