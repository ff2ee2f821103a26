"""A compiled model as the cache and .kiln files store it. Reviving one imports neither the parsers nor the passes."""

from __future__ import annotations

import dataclasses
import functools
import importlib
import math
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, NoReturn, cast

from graphkiln._options import Options
from graphkiln.backends.backend import GPU_TARGETS
from graphkiln.frontend.ports import Port
from graphkiln.ir.errors import InternalError
from graphkiln.runtime.executable import Executable, HostBinder
from graphkiln.runtime.files.access import FileAccess
from graphkiln.runtime.native.container import Container, can_store
from graphkiln.runtime.native.executable import NativeExecutable
from graphkiln.runtime.processor import host_identity

if TYPE_CHECKING:
    from graphkiln._model import Model
    from graphkiln.frontend.saved import Saved
    from graphkiln.ir.core import Module
    from graphkiln.runtime.cuda.plan import CallHost
    from graphkiln.runtime.native.program import HostSite, Program


_PTX = "ptx"


def stored_form(
    executable: Executable, inputs: Sequence[Port], outputs: Sequence[Port], most_bytes: float = math.inf
) -> dict[str, Any] | None:
    """None if the model is more than its code and weights, or if those weigh more than `most_bytes`."""
    from graphkiln.dialects.host.calls import declared

    code = _code_of(executable, most_bytes)
    if not code or not all(site.is_primitive or declared(site.call.handler).storable for site in _host_sites(code)):
        return None
    stored = code | {"inputs": tuple(map(_fields, inputs)), "outputs": tuple(map(_fields, outputs))}
    return stored if can_store(stored) else None


def _code_of(executable: Executable, most_bytes: float) -> dict[str, Any] | None:
    if isinstance(executable, NativeExecutable):
        program = executable.program
        return {"program": program} if sum(weight.nbytes for weight in program.weights) <= most_bytes else None
    from graphkiln.backends.ptx.loading import LoadedPlan, UnloadedPlan

    if isinstance(executable, LoadedPlan | UnloadedPlan) and executable.plan.weight_bytes <= most_bytes:
        return {"plan": executable.with_weights(), "gpu": dataclasses.asdict(executable.target)}
    return None


def _host_sites(code: dict[str, Any]) -> Sequence[HostSite | CallHost]:
    if "program" in code:
        return cast("Program", code["program"]).host_sites
    from graphkiln.runtime.cuda.plan import CallHost, walk

    return [step for step in walk(code["plan"].steps) if isinstance(step, CallHost)]


def _fields(port: Port) -> tuple[Any, ...]:
    return tuple(getattr(port, field.name) for field in dataclasses.fields(port))


def machine_of(stored: dict[str, Any]) -> str:
    return stored["program"].machine if "program" in stored else _PTX


def machine_wanted(options: Options) -> str:
    """What `machine_of` must be. Whether PTX suits the card is for `revive` to say."""
    if options.target == "cpu":
        return host_identity(options.arch)
    return _PTX if options.target in GPU_TARGETS else options.target


def revive(
    container: Container, options: Options, files: FileAccess
) -> tuple[Executable, list[Port], list[Port]] | None:
    """None if the code is for a GPU, and this one cannot stand in for that."""
    stored = container.code("compiled")
    with container.decoding():
        sites = _host_sites(stored)
        bind_host = _host_for(sites, files) if sites else _no_host
        inputs, outputs = ([Port(*fields) for fields in stored[side]] for side in ("inputs", "outputs"))
        if options.target == "cpu":
            return NativeExecutable(stored["program"], bind_host, options.threads), inputs, outputs
        from graphkiln.backends.ptx.loading import LoadedPlan, can_serve, driver_of
        from graphkiln.dialects.loop.target import GpuTarget

        plan, made_for = stored["plan"], GpuTarget(**stored["gpu"])
        if not can_serve(plan, made_for, options):
            return None
        return LoadedPlan(plan, made_for, driver_of(options.target), bind_host), inputs, outputs


def _host_for(sites: Sequence[HostSite | CallHost], files: FileAccess) -> HostBinder:
    """These imports take as long as all the rest of loading a small model."""
    from graphkiln.runtime.host.dispatch import Host
    from graphkiln.runtime.state.resources import Resources

    if any(site.is_primitive for site in sites):
        importlib.import_module("graphkiln.dialects.prim.builder")  # registers their evaluators
    return Host(Resources(files), {}, _no_host)


def _no_host(request: object) -> NoReturn:
    raise InternalError("a stored program asked for a function that it does not have")


class Deferred:
    """The `Origin` of a revived model, which holds only the last stage: the others come from compiling it again."""

    def __init__(
        self, compile_again: Callable[[], Model], options: Options, files: FileAccess, saved: Saved | None = None
    ) -> None:
        self.options = options.for_loading(files)
        self._compiled = functools.cache(compile_again)
        self._saved = saved

    def text(self, stage: str) -> str:
        return self._compiled().ir(stage)

    def prepared(self) -> Module:
        return self._compiled()._origin.prepared()

    def saved(self) -> Saved:
        return self._saved or self._compiled()._origin.saved()
