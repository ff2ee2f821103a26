"""What the driver asks of a target. A new one is a class with these members, and a line in `_BACKENDS`."""

from __future__ import annotations

import pkgutil
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.executable import Executable, HostBinder

if TYPE_CHECKING:
    from graphkiln.dialects.loop.target import Target
    from graphkiln.ir.core import Module

# Each is imported only for its target: loading LLVM takes a while.
_BACKENDS = {
    "cpu": "graphkiln.backends.cpu.compile:CpuBackend",
    "cuda": "graphkiln.backends.ptx.compile:GpuBackend",
    "ptx-sim": "graphkiln.backends.ptx.compile:SimulatedBackend",
    "reference": "graphkiln.backends.reference:ReferenceBackend",
}
TARGETS = tuple(_BACKENDS)
GPU_TARGETS = ("cuda", "ptx-sim")


@dataclass(frozen=True, kw_only=True)
class BackendOptions:
    target: str = "cpu"
    arch: str | None = None
    """An older level of the processor or the GPU that is here."""
    tf32: bool | None = None
    threads: int | None = None
    profile: bool = False
    """Whether kernels count their clock cycles."""
    guard_pages: str | None = None
    """A test mode: the side of each tensor, "before" or "after", that touches a page which cannot be read."""


class Compiled(Executable, Protocol):
    def text(self, stage: str) -> str:
        """One of its backend's `stages`."""


class Backend(Protocol):
    """Its methods use a module up, so that weights are never held twice."""

    pipeline: str
    """The passes from clean primitives to what it takes."""
    stages: tuple[str, ...]
    """The levels below `prim` that it can show."""

    def __init__(self, options: BackendOptions, elsewhere: Target | None = None) -> None:
        """With `elsewhere` it needs no device, and gives only listings, or for a GPU code to be stored."""

    @property
    def target(self) -> Target | None:
        """None if it runs the IR of any."""

    def compile(self, module: Module, bind_host: HostBinder) -> Compiled:
        """`module.main`, after `pipeline`."""

    def listing(self, module: Module, stage: str) -> str:
        """The text that `compile` would make."""


def open_backend(options: BackendOptions, elsewhere: Target | None = None) -> Backend:
    kind: type[Backend] = pkgutil.resolve_name(_BACKENDS[elsewhere.backend if elsewhere else options.target])
    return kind(options, elsewhere)


def require_stage(backend: Backend, stage: str) -> None:
    if stage not in backend.stages:
        stages = ", ".join(("tf", "prim", *backend.stages))
        raise InvalidArgumentError(f"there is no stage {stage!r} for this target; the stages are {stages}")


def claim(backend: Backend, module: Module) -> None:
    """Record the backend's target on a module that has none, and refuse one that was made for another."""
    from graphkiln.dialects.loop.target import record_target, target_of

    own, recorded = backend.target, target_of(module)
    if own is not None and recorded is None:
        record_target(module, own)
    elif own is not None and recorded is not None and not own.runs(recorded):
        advice = "lower it again from the tf dialect, or run it with target='reference'"
        raise InvalidArgumentError(f"this IR was made for {recorded}, and cannot run on {own}; {advice}")
