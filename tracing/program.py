"""Compiles a finished trace with the compiler that imported models use."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from graphkiln._amp import warn_if_no_faster
from graphkiln._driver import Compiler
from graphkiln._options import Options  # pickles of traced functions name it here
from graphkiln._precision.trials import Trial
from graphkiln._tracing.callees.traced import Traced
from graphkiln._tracing.conversion import as_array
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.running.resources import VARIABLES, SharedResources
from graphkiln._tracing.tape import Tape
from graphkiln._tracing.trace import Tensor
from graphkiln.dialects.gk import GRADIENTS
from graphkiln.dialects.tf.assembly import Assembler
from graphkiln.dialects.tf.specialization import bind_arguments
from graphkiln.dialects.tf.variables import IS_LOCAL
from graphkiln.frontend.ports import Port
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Module
from graphkiln.passes.tf.state.freeze_variables import freeze_variables, handles_by_variable, is_read_only
from graphkiln.passes.tf.state.promote_variables import promote_variables
from graphkiln.runtime.locks import COMPILING, freed_in_child
from graphkiln.runtime.state.variables import OnDevice


class _Calls(threading.local):
    tapes: list[Tape] | None = None
    """What the callbacks of the innermost running call have recorded, if it will want their gradients."""


calls = _Calls()


@contextlib.contextmanager
def _keeping(tapes: list[Tape] | None) -> Iterator[None]:
    outer, calls.tapes = calls.tapes, tapes
    try:
        yield
    finally:
        calls.tapes = outer


def as_module(traced: Traced) -> Module:
    """A copy of the trace as `main`, in which each variable is a `VarHandleOp`. Captured tensors stay arguments."""
    own = len(traced.function.arguments) - len(traced.captures)
    handles = {own + i: x._handle_op() for i, x in enumerate(traced.captures) if hasattr(x, "_handle_op")}
    main = bind_arguments(traced.function, handles)
    main.name, main.private = "main", False
    b = Assembler(main.body, main.body.terminator)
    copies = [b.node("Identity", result) for result in main.results]  # mixed precision leaves a fetched op alone
    for copy, result in zip(copies, main.results):
        copy.type = result.type
    main.body.terminator.set_operands(copies)
    return Module({"main": main} | {name: callee.clone() for name, callee in traced.callees.items()})


def freeze_read_only(module: Module, is_chosen: Callable[[Any], bool] = lambda key: True) -> None:
    """Put today's value in place of each variable that a module with no calls left in it only reads."""
    handles = handles_by_variable(module)
    chosen = (key for key, ops in handles.items() if is_read_only(ops) and is_chosen(key))
    values = {key: VARIABLES.read(key).value for key in chosen}
    freeze_variables(handles, {key: value for key, value in values.items() if value is not None})


class CompiledTrace:
    """`run` takes the arrays of the trace's own arguments, in the exact form that an `Executable` takes."""

    def __init__(self, traced: Traced, options: Options, names: Sequence[str] = ()) -> None:
        options, module = replace(options, py_funcs=traced.callbacks), as_module(traced)
        self._compiler = compiler = Compiler(options, SharedResources(options.file_access(None)))
        self.is_seeded = any(op.attrs.get("seed") or op.attrs.get("seed2") for op in module.walk())
        warn_if_no_faster(options)
        inputs = [Port(name, f"{name}:0", x.tensor_type) for name, x in zip(names, module.main.arguments)]
        compiler.rewrite(module, inputs, self._trial)
        self._executable = compiler.compile(module, self._promote).executable
        self.run: Callable[..., list[Any]] = self._executable.run
        if self._promoted.read:
            # A GPU's executable takes and gives their values where they are.
            if keep_on_device := getattr(self._executable, "keep_on_device", None):
                keep_on_device(*map(len, self._promoted))
            self.run = _with_variables(self.run, VARIABLES.peek if keep_on_device else VARIABLES.read, *self._promoted)
        if traced.callbacks:
            self.run = _with_tapes(self.run, self._is_differentiated)

    def text(self, stage: str) -> str:
        return self._compiler.text(stage, self._prepared.clone, self._executable)

    def _promote(self, module: Module) -> None:
        with COMPILING:
            self._is_differentiated = any(op.kind is GRADIENTS for op in module.walk())
            if freezes := self._compiler.options.freezes:
                freeze_read_only(module, freezes)
            self._promoted = promote_variables(module)
            self._prepared = module.clone()

    def _trial(self, module: Module) -> Trial:
        values: list[Array | None] = []

        def bind(module: Module) -> None:
            values.extend(VARIABLES.read(key).value for key in promote_variables(module).read)
            shared = [ops for ops in handles_by_variable(module).values() if not ops[0].attrs.get(IS_LOCAL)]
            if not all(map(is_read_only, shared)):
                raise misuse("samples cannot be tried on a function that assigns to variables and has other effects")

        self._compiler.prepare(module, bind)
        return Trial(self._compiler, values)


def _with_tapes(run: Callable[..., list[Any]], keeps: bool) -> Callable[..., list[Any]]:
    def run_with_tapes(*arrays: Array) -> list[Any]:
        with _keeping([] if keeps else None):
            return run(*arrays)

    return run_with_tapes


def _with_variables(
    run: Callable[..., list[Any]], snapshot_of: Callable[[Any], Any], read: Sequence[Any], written: Sequence[Any]
) -> Callable[..., list[Any]]:
    """A call that assigns takes effect as a whole. It runs again if another has assigned meanwhile."""
    lock, count = freed_in_child(threading.RLock()), len(written)
    positions = [read.index(key) for key in written]

    def only_read(*arrays: Array) -> list[Any]:
        return run(*arrays, *[snapshot_of(key)[0] for key in read])

    def update(*arrays: Array) -> list[Any]:
        with lock:
            while True:
                snapshots = [snapshot_of(key) for key in read]
                results = run(*arrays, *[snapshot[0] for snapshot in snapshots])
                for value in (values := results[-count:]):
                    if not isinstance(value, OnDevice):
                        value.setflags(write=False)
                if VARIABLES.write(dict(zip(written, values)), if_versions=[snapshots[i][1] for i in positions]):
                    return results[:-count]

    return update if written else only_read


def evaluate(tensor: Tensor) -> Array:
    """The value that a tensor will have in the call that is being traced, for a variable to start from."""
    if (known := tensor._trace.constant_value(tensor)) is not None:
        return known
    part = tensor._trace.part(tensor)
    if any(x is None for x in part.captures):
        raise misuse(
            "a variable's initial value depends on an argument that has no value while the function is traced. "
            "Call the function with real arguments first, or start the variable from shapes and constants"
        )
    given = [evaluate(x) if isinstance(x, Tensor) else x for x in part.captures if not hasattr(x, "_handle_op")]
    result: Array = CompiledTrace(part, Options()).run(*map(as_array, given))[0]
    return result
