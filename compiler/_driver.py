"""The one way from a module to an executable. Models, sessions and traced functions all take it."""

from __future__ import annotations

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import numpy as np

import graphkiln.passes.pipelines  # noqa: F401 - registers the passes
from graphkiln._calls.hints import awaited_inputs
from graphkiln._custom_ops import bind_callbacks
from graphkiln._options import Options, Watcher
from graphkiln._precision.apply import apply_amp
from graphkiln._precision.trials import PrepareTrial
from graphkiln.backends.backend import Compiled, claim, open_backend, require_stage
from graphkiln.dialects.host.calls import leaves_a_request
from graphkiln.dialects.loop.schedules.records import TUNED
from graphkiln.dialects.loop.target import Target
from graphkiln.dialects.prim.numerics import compact
from graphkiln.dialects.tf.dtypes import as_declared
from graphkiln.dialects.tf.specialization import bind_arguments, constant_op
from graphkiln.frontend.ports import Port
from graphkiln.ir import limits
from graphkiln.ir.attributes import Array, FunctionRef
from graphkiln.ir.core import Function, Module
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.pass_manager import parse_pipeline, run_passes
from graphkiln.ir.references import reachable_functions, remove_unused_functions
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.types import TensorType, Type
from graphkiln.passes.analysis.rounding import NUMERICS, STRICT, pass_on_to_callees
from graphkiln.passes.tf.auto_mixed_precision import Report
from graphkiln.runtime.executable import CompileFor, Executable
from graphkiln.runtime.host.dispatch import Host
from graphkiln.runtime.interrupts import keeping_interrupts
from graphkiln.runtime.locks import COMPILING
from graphkiln.runtime.processor import host_target
from graphkiln.runtime.state.queue_handlers import Withdrawing
from graphkiln.runtime.state.resources import Resources

_FRAMES_FOR_A_LEVEL = 20
_MOST_FRAMES = 6000
"""More could overflow the machine's stack."""
_NOBODY = Watcher()

BindState: TypeAlias = Callable[[Module], object]
"""Decides, once each access names its variable, which variables become constants or arguments."""
Tune: TypeAlias = Callable[[Module], object]
"""Changes the schedules of a planned module."""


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
class Built:
    executable: Compiled
    result_types: list[TensorType]
    awaited: dict[int, str]
    """What of which inputs the first call still compiles for."""


class Compiler:
    """The options, the backend and the state that all functions of one model or session share.

    A module goes through `rewrite`, whose result is still a TensorFlow graph and is what a model saves, and then
    through `compile`. With `elsewhere`, it is for a processor that need not be here, and stops at `plan`.
    For a GPU it may go on to code that can be stored, and what has to run meanwhile runs on this CPU.
    """

    def __init__(self, options: Options, resources: Resources, elsewhere: Target | None = None) -> None:
        self.options = options.with_defaults()
        self.resources = resources
        self.py_funcs = dict(options.py_funcs)
        self.backend = open_backend(self.options, elsewhere)
        self._is_for_elsewhere = elsewhere is not None
        for pipeline in options.passes.values():
            parse_pipeline(pipeline)

    def apart(self, **changes: Any) -> Compiler:
        """One with state of its own, for a trial or a copy."""
        options = replace(self._running().options, py_funcs=self.py_funcs, profile=False, **changes)
        return Compiler(options, Resources(self.resources.files))

    def on_cpu(self) -> Compiler:
        """One with the same state."""
        arch = self.options.arch if self.options.target == "cpu" else None
        return Compiler(replace(self.options, target="cpu", arch=arch, py_funcs=self.py_funcs), self.resources)

    def _running(self) -> Compiler:
        return self.on_cpu() if self._is_for_elsewhere else self

    def add_tuned(self, tuned: Mapping[str, Any]) -> None:
        self.options = replace(self.options, tuned={**self.options.tuned, **tuned})

    def record_tuned(self, module: Module) -> None:
        """They take the place of those that the module came with."""
        if self.options.tuned:
            module.attrs[TUNED] = {**module.attrs.get(TUNED, {}), **self.options.tuned}

    def rewrite(
        self, module: Module, inputs: Sequence[Port] = (), trial: PrepareTrial | None = None,
        *, earlier: Report | None = None, target: Target | None = None,
    ) -> Report | None:  # fmt: skip
        """Apply the options that change what a graph computes.

        Mixed precision measures with `trial`, and aims at speed on `target`. It repeats an `earlier` choice instead.
        """
        with COMPILING:
            for function in module.entry_points():  # with no choice made, what the IR says stands
                if self.options.numerics == STRICT:
                    function.attrs[NUMERICS] = STRICT
                elif self.options.numerics is not None:
                    function.attrs.pop(NUMERICS, None)
            report = earlier and earlier.repeat(module)
            if self.options.amp is not None and earlier is None:
                target = target or self.backend.target or host_target(None)
                report = apply_amp(module, self.options.amp, inputs, trial, target)
            if "tf" in self.options.passes:
                with compilation(weight_bytes(module)):
                    self._run(module, "tf-standard-pipeline", _NOBODY)
                    self._run_users(module, "tf", _NOBODY)
        return report

    def compile(
        self,
        module: Module,
        bind: BindState | None = None,
        source: object = None,
        watcher: Watcher = _NOBODY,
        tune: Tune | None = None,
    ) -> Built:
        """Compile `module.main`. This uses the module up, so that weights can be freed as they are packed."""
        self.prepare(module, bind, source, watcher)
        return self.build(module, watcher, tune)

    def prepare(
        self, module: Module, bind: BindState | None = None, source: object = None, watcher: Watcher = _NOBODY
    ) -> None:
        """The first step of `compile`: to flat functions of the tf dialect. A live `source` has its own callbacks."""
        with compilation():
            placement = "" if self.options.soft_placement else "prune-graph,check-placement,"
            self._run(module, f"{placement}tf-prepare", watcher)
            bind_callbacks(module, self.py_funcs, source)
        if bind is not None:  # with no lock held, since it may run the model's `init`
            bind(module)
            watcher.see("bind-variables", module)

    def lower(self, module: Module, watcher: Watcher = _NOBODY) -> None:
        """The second: to clean primitives, from whichever dialect `main` is in."""
        with compilation(given := weight_bytes(module)):
            self._lower(module, watcher)
            module.main.attrs[limits.WEIGHT_BYTES] = given

    def plan(self, module: Module, watcher: Watcher = _NOBODY) -> Module:
        """The third: `main` alone, as the kernels and buffers that the backend takes."""
        main = module.main
        if not all(isinstance(result.type, TensorType) for result in main.results):
            raise UnimplementedError("a tensor list cannot be an output; fetch a TensorListStack of it instead")
        planned = Module({"main": main}, {name: x for name, x in module.attrs.items() if name.startswith("loop.")})
        with compilation(main.attrs[limits.WEIGHT_BYTES]):
            watcher.begin("fusing")
            claim(self.backend, planned)
            self.record_tuned(planned)
            self._run(planned, self.backend.pipeline, watcher)
            self._run_users(planned, "loop", watcher)
        return planned

    def initialize(self, module: Module) -> None:
        """Run the `init` function of a prepared module, if it has one, and remove it."""
        if "init" not in module.functions or module.functions["init"].private:
            return
        init = extract(module, "init")
        keep_only_main(module)
        self._running().build(init).executable.run()

    def text(self, stage: str, prepared: Callable[[], Module], executable: Compiled) -> str:
        """One stage of a function that this has compiled. `prepared` gives a new copy of it, after `prepare`."""
        if stage not in ("tf", "prim"):
            require_stage(self.backend, stage)
            return executable.text(stage)
        module = prepared()
        with compilation(weight_bytes(module)):
            if stage == "prim":
                self._lower(module, _NOBODY)
            return print_module(module)

    def build(self, module: Module, watcher: Watcher = _NOBODY, tune: Tune | None = None) -> Built:
        """The rest of `compile`, for a prepared module."""
        with COMPILING:
            self.lower(module, watcher)
            main = module.main
            callees = Module({name: f for name, f in module.functions.items() if f is not main}, module.attrs)
            host = Host(self.resources, self.py_funcs, functools.partial(self._compiler_of, callees))
            starts_queue_ops = any(map(leaves_a_request, main.body.walk()))
            types = [result.type for result in main.results if isinstance(result.type, TensorType)]
            awaited = awaited_inputs(main) if callees.functions else {}
            planned = self.plan(module, watcher)
        if tune is not None:  # with no lock held, since it takes long
            watcher.begin("tuning")
            tune(planned)
        with compilation(main.attrs[limits.WEIGHT_BYTES]):
            watcher.begin("generating code")
            executable = self.backend.compile(planned, host)
        return Built(Withdrawing(executable) if starts_queue_ops else executable, types, awaited)

    def _lower(self, module: Module, watcher: Watcher) -> None:
        watcher.begin("lowering to primitives")
        dialects = {op.name.partition(".")[0] for op in module.main.body}
        if "loop" not in dialects:
            self._run(module, "prim-cleanup" if "prim" in dialects else "lower-to-prim,prim-cleanup", watcher)
            self._run_users(module, "prim", watcher)
            pass_on_to_callees(module)

    def _run_users(self, module: Module, level: str, watcher: Watcher) -> None:
        """The user's passes are verified, since all that follows believes the IR."""
        self._run(module, self.options.passes.get(level, ""), watcher, verify_each=True)

    @staticmethod
    def _run(module: Module, pipeline: str, watcher: Watcher, *, verify_each: bool = False) -> None:
        run_passes(
            module, pipeline, verify_each=verify_each, after_each=lambda step, *_: watcher.see(step.name, module)
        )

    def _compiler_of(self, module: Module, callee: FunctionRef) -> CompileFor:
        return functools.partial(self._specialize, extract(module, callee.name))

    def _specialize(self, template: Module, types: Sequence[Type], constants: Mapping[int, Array]) -> Executable:
        with COMPILING:
            module = template.clone()
            for argument, type_ in zip(module.main.arguments, types, strict=True):
                argument.type = as_declared(type_, argument.type)
            sources = {position: constant_op(array) for position, array in constants.items()}
            module.functions["main"] = bind_arguments(module.main, sources)
            return self.build(module).executable


def weight_bytes(module: Module) -> int:
    """What the constants took in their source, where a value that repeats is there once."""
    arrays = (value for op in module.walk() if isinstance(value := op.attrs.get("value"), np.ndarray))
    return sum(compact(array).nbytes for array in arrays if not limits.is_inflated(array))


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
