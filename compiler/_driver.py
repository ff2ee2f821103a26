"""Takes a module from the tf dialect to an executable. Models and sessions share it."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

import graphkiln.passes.pipelines  # noqa: F401 - registers the passes
from graphkiln._amp import Amp, as_amp
from graphkiln._custom_ops import bind_callbacks
from graphkiln.dialects.host.calls import leaves_a_request
from graphkiln.dialects.prim.numerics import compact
from graphkiln.dialects.tf.specialization import bind_arguments, constant_op
from graphkiln.ir import limits
from graphkiln.ir.attributes import Array, FunctionRef
from graphkiln.ir.core import Function, Module
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.ir.pass_manager import run_passes
from graphkiln.ir.references import reachable_functions, remove_unused_functions
from graphkiln.ir.types import TensorType, Type
from graphkiln.passes.analysis.rounding import NUMERICS, STRICT, pass_on_to_callees
from graphkiln.runtime.cores import checked_threads
from graphkiln.runtime.cuda import driver as cuda
from graphkiln.runtime.executable import CompileFor, Executable
from graphkiln.runtime.files.access import FileAccess
from graphkiln.runtime.host.dispatch import Host
from graphkiln.runtime.interrupts import keeping_interrupts
from graphkiln.runtime.locks import COMPILING as COMPILING
from graphkiln.runtime.state.queue_handlers import Withdrawing
from graphkiln.runtime.state.resources import Resources

GPU_TARGETS = ("cuda", "ptx-sim")
TARGETS = ("cpu", *GPU_TARGETS, "reference")
_FRAMES_FOR_A_LEVEL = 20
_MOST_FRAMES = 6000
"""More could overflow the machine's stack."""


@contextlib.contextmanager
def compilation(weight_bytes: int = 0) -> Iterator[None]:
    """One thread at a time, within the limits, and with the frames that lowering takes at the deepest `nesting`."""
    with keeping_interrupts(), COMPILING, limits.compiling(weight_bytes):
        before = sys.getrecursionlimit()
        wanted = max(before, min(before + _FRAMES_FOR_A_LEVEL * limits.get_limits().nesting, _MOST_FRAMES))
        sys.setrecursionlimit(wanted)
        try:
            yield
        finally:
            if sys.getrecursionlimit() == wanted:  # else the program has chosen another meanwhile
                sys.setrecursionlimit(before)


@dataclass
class Compiled:
    executable: Executable
    result_types: list[TensorType]


@dataclass
class Driver:
    """The options and the state that all functions of one model or session are compiled with."""

    target: str = "cpu"
    threads: int | None = None
    py_funcs: dict[str, Callable[..., Any]] = field(default_factory=dict)
    soft_placement: bool = True
    amp: Amp | None = None
    numerics: str | None = None
    profile: bool = False
    resources: Resources = field(default_factory=Resources)

    @staticmethod
    def from_options(
        target: str,
        amp: object,
        py_funcs: Any,
        threads: Any,
        soft_placement: bool = True,
        files: FileAccess | None = None,
        numerics: str | None = None,
    ) -> Driver:
        """Checks what the user gave, before any slow work."""
        if target not in TARGETS:
            raise InvalidArgumentError(f"target must be {' or '.join(map(repr, TARGETS))}, got {target!r}")
        if numerics not in (None, "default", STRICT):
            raise InvalidArgumentError(f"numerics must be 'default' or '{STRICT}', got {numerics!r}")
        threads = checked_threads(threads)
        if not isinstance(py_funcs, Mapping | None):
            raise InvalidArgumentError(f"py_funcs must map tokens or op types to functions, got {py_funcs!r}")
        for token, function in (py_funcs or {}).items():
            if not callable(function):
                raise InvalidArgumentError(f"py_funcs[{token!r}] must be callable, got {function!r}")
        mixed = None if amp is None else as_amp(amp)
        if target == "cuda":
            _open_gpu(target)
        callbacks = dict(py_funcs or {})
        return Driver(target, threads, callbacks, soft_placement, mixed, numerics, resources=Resources(files))

    def record_numerics(self, module: Module) -> None:
        """In the IR, where the passes read it and a saved model keeps it. With no choice made, what it says stands."""
        for function in module.entry_points():
            if self.numerics == STRICT:
                function.attrs[NUMERICS] = STRICT
            elif self.numerics is not None:
                function.attrs.pop(NUMERICS, None)

    def prepare(self, module: Module, source: object = None) -> None:
        """From an imported graph to flat functions in which each variable access names its variable."""
        with compilation():
            self.record_numerics(module)
            run_passes(module, "tf-prepare" if self.soft_placement else "prune-graph,check-placement,tf-prepare")
            bind_callbacks(module, self.py_funcs, source)

    def initialize(self, module: Module) -> None:
        """Run the module's `init` function, if it has one, and remove it."""
        if "init" not in module.functions or module.functions["init"].private:
            return
        init = extract(module, "init")
        keep_only_main(module)
        self.build(init).executable.run()

    def build(self, module: Module, progress: Callable[[str], None] | None = None) -> Compiled:
        """Compile `module.main`. This uses the module up, so that weights can be freed as they are packed."""
        with compilation(given := weight_bytes(module)):
            if progress is not None:
                progress("lowering to primitives")
            lower(module)
            main = module.main
            main.attrs[limits.WEIGHT_BYTES] = given
            if not all(isinstance(result.type, TensorType) for result in main.results):
                raise UnimplementedError("a tensor list cannot be an output; fetch a TensorListStack of it instead")
            result_types = [result.tensor_type for result in main.results]
            callees = Module({name: f for name, f in module.functions.items() if f is not main}, module.attrs)
            host = Host(self.resources, self.py_funcs, functools.partial(self._compiler_of, callees))
            starts_queue_ops = any(map(leaves_a_request, main.body.walk()))
            executable = self._generate(main, host, progress)
            return Compiled(Withdrawing(executable) if starts_queue_ops else executable, result_types)

    def _generate(self, function: Function, host: Host, progress: Callable[[str], None] | None) -> Executable:
        # Each backend is imported only for its target: loading LLVM takes a while.
        if self.target == "reference":
            from graphkiln.backends.reference import ReferenceExecutable

            return ReferenceExecutable(function, host)
        if self.target in GPU_TARGETS:
            from graphkiln.backends.ptx import compile as ptx

            return ptx.compile_function(function, host, _open_gpu(self.target), progress)
        from graphkiln.backends.cpu.compile import compile_function

        return compile_function(function, host, threads=self.threads, progress=progress, profile=self.profile)

    def _compiler_of(self, module: Module, callee: FunctionRef) -> CompileFor:
        return functools.partial(self._specialize, extract(module, callee.name))

    def _specialize(self, template: Module, types: Sequence[Type], constants: Mapping[int, Array]) -> Executable:
        with COMPILING:
            module = template.clone()
            for argument, type_ in zip(module.main.arguments, types, strict=True):
                argument.type = type_
            sources = {position: constant_op(array) for position, array in constants.items()}
            module.functions["main"] = bind_arguments(module.main, sources)
            return self.build(module).executable


@functools.cache
def _open_gpu(target: str) -> cuda.Driver:
    if target == "cuda":
        from graphkiln.runtime.cuda.nvidia import open_device

        return open_device()
    from graphkiln.runtime.ptx_sim import Simulator

    return Simulator()


def weight_bytes(module: Module) -> int:
    """What the constants took in their source, where a value that repeats is there once."""
    arrays = (value for op in module.walk() if isinstance(value := op.attrs.get("value"), np.ndarray))
    return sum(compact(array).nbytes for array in arrays if not limits.is_inflated(array))


def lower(module: Module) -> None:
    """To clean primitives, from whichever dialect `main` is in."""
    dialects = {op.name.partition(".")[0] for op in module.main.body}
    if "loop" not in dialects:
        run_passes(module, "prim-cleanup" if "prim" in dialects else "lower-to-prim,prim-cleanup")
        pass_on_to_callees(module)


def extract(module: Module, name: str) -> Module:
    """A copy of one function, as `main`, and of those that it refers to."""
    root = module.function(name)
    reached = reachable_functions(module, [name])
    copies = {other: f.clone() for other, f in module.functions.items() if other in reached and other != name}
    if any(name in reachable_functions(module, [other]) for other in copies):  # a recursive function
        copies[name] = root.clone()
    return Module({"main": Function("main", root.body.clone({}), dict(root.attrs)), **copies}, dict(module.attrs))


def keep_only_main(module: Module) -> None:
    """Remove every function that `main` does not need."""
    remove_unused_functions(module, ["main"])
