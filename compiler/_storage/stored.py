"""A compiled model as the cache and .kiln files store it. Reviving one imports neither the parsers nor the passes."""

from __future__ import annotations

import dataclasses
import functools
import importlib
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from graphkiln.frontend.ports import Port
from graphkiln.ir.errors import InternalError
from graphkiln.runtime.executable import Executable, HostBinder
from graphkiln.runtime.files.access import FileAccess
from graphkiln.runtime.native.container import can_store
from graphkiln.runtime.native.executable import NativeExecutable

if TYPE_CHECKING:
    from graphkiln._model import Model
    from graphkiln.frontend.saved import Saved
    from graphkiln.ir.core import Module
    from graphkiln.runtime.native.program import Program


def stored_form(executable: Executable, inputs: Sequence[Port], outputs: Sequence[Port]) -> dict[str, Any] | None:
    """None if the model is more than its machine code and weights."""
    if not isinstance(executable, NativeExecutable):
        return None
    from graphkiln.dialects.host.calls import declared

    program = executable.program
    calls = (site.call for site in program.host_sites if not site.is_primitive)
    if not all(declared(call.handler).storable for call in calls):
        return None
    stored = {"program": program, "inputs": tuple(map(_fields, inputs)), "outputs": tuple(map(_fields, outputs))}
    return stored if can_store(stored) else None


def _fields(port: Port) -> tuple[Any, ...]:
    return tuple(getattr(port, field.name) for field in dataclasses.fields(port))


def revive(stored: dict[str, Any], threads: int | None, files: FileAccess) -> tuple[Executable, list[Port], list[Port]]:
    program = stored["program"]
    executable = NativeExecutable(program, _host_for(program, files) if program.host_sites else _no_host, threads)
    inputs, outputs = ([Port(*fields) for fields in stored[side]] for side in ("inputs", "outputs"))
    return executable, inputs, outputs


def _host_for(program: Program, files: FileAccess) -> HostBinder:
    """These imports take as long as all the rest of loading a small model."""
    from graphkiln.runtime.host.dispatch import Host
    from graphkiln.runtime.state.resources import Resources

    if any(site.is_primitive for site in program.host_sites):
        importlib.import_module("graphkiln.dialects.prim.builder")  # registers their evaluators
    return Host(Resources(files), {}, _no_host)


def _no_host(request: object) -> NoReturn:
    raise InternalError("a stored program asked for a function that it does not have")


class Deferred:
    """The `Origin` of a revived model, which holds only the last stage: the others come from compiling it again."""

    def __init__(self, compile_again: Callable[[], Model], options: dict[str, Any], saved: Saved | None = None) -> None:
        self.options = options
        self._compiled = functools.cache(compile_again)
        self._saved = saved

    def text(self, stage: str) -> str:
        return self._compiled().ir(stage)

    def prepared(self) -> Module:
        return self._compiled()._origin.prepared()

    def saved(self) -> Saved:
        return self._saved or self._compiled()._origin.saved()
