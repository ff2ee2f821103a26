"""Generates code for a processor or a GPU that need not be here. The options are those of `graphkiln.compile`."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeAlias

from graphkiln._build import prepared_model
from graphkiln._driver import compilation, lower, weight_bytes
from graphkiln.frontend.load import LoadedModel

if TYPE_CHECKING:
    from graphkiln.backends.cpu.c_library import CLibrary
    from graphkiln.backends.ptx.compile import GpuCode

_Progress: TypeAlias = Callable[[str], None] | None


@contextlib.contextmanager
def _lowered(source: Any, *, target: str = "cpu", threads: int | None = None, **options: Any) -> Iterator[LoadedModel]:
    """The target is the caller's to check, and threads are chosen when the code runs."""
    loaded = prepared_model(source, **options)
    with compilation(weight_bytes(loaded.module)):
        lower(loaded.module)
        yield loaded


def generate_for_gpu(source: Any, *, arch: str, progress: _Progress = None, **options: Any) -> GpuCode:
    from graphkiln.backends.ptx.compile import generate
    from graphkiln.backends.ptx.target import Target

    target = Target.named(arch)
    with _lowered(source, **options) as loaded:
        return generate(loaded.module.main, target, progress)


def generate_for_c(source: Any, *, arch: str | None, name: str, progress: _Progress = None, **options: Any) -> CLibrary:
    from graphkiln.backends.cpu.c_library import build_library, check_name
    from graphkiln.backends.cpu.isa import host_isa, named_isa

    check_name(name)
    isa = named_isa(arch) if arch else host_isa()
    with _lowered(source, **options) as loaded:
        inputs, outputs = ([port.name for port in ports] for ports in (loaded.inputs, loaded.outputs))
        return build_library(loaded.module.main, isa, name, inputs, outputs, progress or (lambda _: None))


def listing_for_cpu(source: Any, *, arch: str, level: str, progress: _Progress = None, **options: Any) -> str:
    """The `llvm` IR or the `asm`."""
    from graphkiln.backends.cpu.compile import build_program, plan
    from graphkiln.backends.cpu.isa import named_isa

    isa = named_isa(arch)
    with _lowered(source, **options) as loaded:
        plan(loaded.module.main, isa)
        _, llvm = build_program(loaded.module.main, isa)
        return llvm if level == "llvm" else isa.machine.assembly(llvm)
