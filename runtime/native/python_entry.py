"""Wraps a program as a built-in Python function, so that a call runs no Python code at all."""

from __future__ import annotations

import ctypes
import functools
import importlib
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.ir.types import TensorType
from graphkiln.runtime.native import memory
from graphkiln.runtime.native.abi import BUFFER_WORDS, Binding, Buffer, Callback
from graphkiln.runtime.native.program import Program

_METH_FASTCALL = 0x80
_OBJECT_HEADER_BYTES = 16
# Positions in NumPy's C API table, which its ABI fixes.
_NEW_FROM_DESCR = 94
_SET_BASE_OBJECT = 282


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


def can_bind(program: Program) -> bool:
    """The entry point passes only arrays, and relies on the GIL and on the object layout that goes with it."""
    ports = (*program.arguments, *program.results)
    numeric = all(isinstance(port.type, TensorType) and port.slot is None for port in ports)
    return numeric and {"host", "lent"}.isdisjoint(program.slots) and object.__basicsize__ == _OBJECT_HEADER_BYTES


@functools.cache
def _method(code: int) -> _MethodDef:
    return _MethodDef(b"run", code, _METH_FASTCALL, None)


@functools.cache
def _numpy_api() -> Any:
    signature = ctypes.PYFUNCTYPE(ctypes.POINTER(ctypes.c_void_p), ctypes.py_object, ctypes.c_char_p)
    capsule = importlib.import_module("numpy._core._multiarray_umath")._ARRAY_API
    return signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None)


def make_python_function(
    program: Program,
    support: dict[str, int],
    entry: int,
    owner: object,
    general_run: Callable[..., list[Any]],
    new_context: Callable[[], int],
    fail: Callable[[int, int], None],
) -> Callable[..., list[Any]]:
    """Arguments that are not in the exact form go to `general_run`. The callbacks keep alive `owner`,
    which holds the code and the contexts.
    """
    ports = (*program.arguments, *program.results)
    signature = np.zeros((len(ports), BUFFER_WORDS), np.int64)
    for buffer, port in zip(signature, ports):
        assert isinstance(port.type, TensorType)
        buffer[Buffer.DATA] = id(port.type.dtype.numpy)
        memory.describe(buffer, [extent if isinstance(extent, int) else -1 for extent in port.type.dims()])
    fields = {
        Binding.ENTRY: entry,
        Binding.ARGUMENT_COUNT: len(program.arguments),
        Binding.RESULT_COUNT: len(program.results),
        Binding.SIGNATURE: memory.address_of(signature),
        Binding.ARRAY_TYPE: id(np.ndarray),
        Binding.NEW_ARRAY: _numpy_api()[_NEW_FROM_DESCR],
        Binding.SET_BASE: _numpy_api()[_SET_BASE_OBJECT],
    }
    binding = np.array([fields.get(field, 0) for field in Binding], np.int64)
    # Results may outlive the contexts, and must not be given back to them then.
    weakref.finalize(owner, binding.__setitem__, Binding.IDLE, 0).atexit = False
    callbacks = {
        Callback.BINDING: binding,
        Callback.GENERAL_RUN: general_run,
        Callback.NEW_CONTEXT: new_context,
        Callback.RAISE: fail,
    }
    kept = (*(callbacks[position] for position in Callback), signature, ports)
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p)
    method = ctypes.addressof(_method(support["gk_python_run"]))
    function: Callable[..., list[Any]] = make(("PyCFunction_NewEx", ctypes.pythonapi))(method, kept, None)
    return function
