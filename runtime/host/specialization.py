"""Functions that are compiled when a call shows the ranks, shapes or values that they depend on."""

from __future__ import annotations

import threading
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from graphkiln.dialects.host.calls import SPECIALIZE
from graphkiln.ir.attributes import Array
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.errors import InternalError
from graphkiln.ir.types import TensorType, Type
from graphkiln.runtime.executable import ArgumentMismatch, CompileFor, Executable, Handler, HostCall
from graphkiln.runtime.host.dispatch import Host, binds
from graphkiln.runtime.locks import freed_in_child

_MOST_VERSIONS = 256


class Specialized:
    """`by` says for each operand what tells versions apart: nothing, or its "rank", "shape" or "value"."""

    def __init__(self, compile_for: CompileFor, types: Sequence[Type], by: Sequence[str]) -> None:
        self._compile_for = compile_for
        self._types = types
        self._varying = [(position, kind) for position, kind in enumerate(by) if kind]
        self._passed = [position for position, kind in enumerate(by) if kind != "value"]
        self._versions: dict[Hashable, Executable] = {}
        self._lock = freed_in_child(threading.Lock())

    def compile_ahead(self) -> None:
        """Compile the only version of a function that varies by nothing."""
        self._version((), ())

    def __call__(self, *operands: Any) -> list[Any]:
        key = tuple([_key(operands[position], kind) for position, kind in self._varying])
        version = self._versions.get(key) or self._version(key, operands)
        arguments = [operands[position] for position in self._passed]
        try:
            return version.run(*arguments)
        except ArgumentMismatch:
            arguments = [np.array(a, order="C") if isinstance(a, np.ndarray | np.generic) else a for a in arguments]
        try:
            return version.run(*arguments)
        except ArgumentMismatch:  # which must not escape: to the caller's caller it would say that nothing has run
            raise InternalError("an operand does not have the type that its function was compiled for") from None

    def _version(self, key: Hashable, operands: Sequence[Any]) -> Executable:
        with self._lock:
            if key not in self._versions:
                types, constants = list(self._types), {}
                for position, kind in self._varying:
                    array, declared = np.asarray(operands[position]), types[position]
                    if kind == "value":
                        constants[position] = array.copy()
                    elif isinstance(declared, TensorType):
                        shape = array.shape if kind == "shape" else (DYNAMIC,) * array.ndim
                        types[position] = TensorType(shape, declared.dtype)
                if len(self._versions) == _MOST_VERSIONS:
                    del self._versions[next(iter(self._versions))]
                self._versions[key] = self._compile_for(types, constants)
            return self._versions[key]


@binds(SPECIALIZE)
def _bind(call: HostCall, host: Host) -> Handler:
    return Specialized(host.compiler_of(call.attrs["callee"]), call.operand_types, call.attrs["by"])


def _key(array: Array, kind: str) -> Hashable:
    if kind == "rank":
        return array.ndim
    if kind == "shape":
        return array.shape
    return array.shape, tuple(array.flat) if array.dtype == object else array.tobytes()
