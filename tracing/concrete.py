"""`graphkiln.ConcreteFunction`: one trace of a Python function, compiled when it is first called."""

from __future__ import annotations

import re
import threading
import weakref
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from graphkiln._options import Options
from graphkiln._spec import TensorSpec, TypeSpec, UsageError, element_type, shapes_fit, spec_of, type_of
from graphkiln._tracing import nest, tape
from graphkiln._tracing.callees.traced import call_traced
from graphkiln._tracing.composite_specs import assemble, parts_of
from graphkiln._tracing.conversion import as_array
from graphkiln._tracing.dispatch import apply, as_tensor, run_now
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.program import CompiledTrace
from graphkiln._tracing.scopes import state
from graphkiln._tracing.signature import Fixed, Keywords, Parameters, Pattern, spelled_out
from graphkiln._tracing.trace import Tensor, Trace
from graphkiln._tracing.variable import Variable
from graphkiln.compat import _horizon
from graphkiln.dialects.tf import dtypes
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.types import lives_on_host
from graphkiln.runtime.executable import ArgumentMismatch
from graphkiln.runtime.locks import COMPILING, freed_in_child

_seeded: weakref.WeakSet[ConcreteFunction] = weakref.WeakSet()
"""The compiled functions whose code holds the position of a seeded stream of random numbers."""


def restart_seeded_functions() -> None:
    """Have each start again from its first number, by compiling it anew at its next call."""
    with COMPILING:
        functions = list(_seeded)
        _seeded.clear()
    for function in functions:
        with function._lock:
            function._run = function._program = None


def _input_name(wanted: str) -> str:
    """TensorFlow makes both a node and a Python parameter of it."""
    return re.sub(r"^(?=[0-9_])", "arg_", re.sub(r"[^A-Za-z0-9_]", "_", wanted))


def traced_results(returned: Any, who: str) -> tuple[list[Tensor], nest.Structure]:
    """The tensors in what a traced Python function has returned."""
    leaves, structure = nest.flatten(returned)
    try:
        return list(map(as_tensor, leaves)), structure
    except UsageError as error:
        raise misuse(f"{who} must return tensors, None or structures of them, but {error.reason}") from None


class ConcreteFunction:
    """It takes the arguments of its Python function, and those that were fixed in the trace may be left out."""

    def __init__(
        self,
        python_function: Callable[..., Any],
        name: str,
        parameters: Parameters,
        pattern: Pattern,
        leaves: Sequence[Any],
        given: Sequence[Any],
        options: Options,
        *,
        may_create: bool,
    ) -> None:
        """`leaves` has the fixed arguments at their places. `given` are the tensors of the call, if there is one."""
        self.name, self._parameters, self._pattern, self._options = name, parameters, pattern, options
        self._horizon = _horizon()
        self._specs: list[TensorSpec] = []
        self._paths: list[str] = []
        self._keywords: list[str] = []
        """The names of the inputs as their specs spell them."""
        trace = Trace(name, may_create=may_create)
        with trace.active():
            for leaf, (parameter, path) in zip(pattern.leaves, parameters.names(pattern.structures)):
                for part in parts_of(leaf) if isinstance(leaf, TypeSpec) else ():
                    claimed = trace.claim(_input_name(part.name or parameter))
                    self._specs.append(TensorSpec(part.shape, part.dtype, claimed))
                    self._keywords.append(part.name or claimed)
                    self._paths.append(path)
            arguments = [trace.argument(type_of(spec)) for spec in self._specs]
            trace.given.update(
                (x._value, self._checked(i, value)) for i, (x, value) in enumerate(zip(arguments, given))
            )
            rest = iter(arguments)
            filled = (
                assemble(kind, rest) if isinstance(kind, TypeSpec) else x for kind, x in zip(pattern.leaves, leaves)
            )
            args, kwargs = spelled_out([nest.rebuild(structure, filled) for structure in pattern.structures])
            results, self._structure = traced_results(python_function(*args, **kwargs), f"'{name}'")
            if any(result._value.dtype == dtypes.VARIANT for result in results):
                raise misuse(f"'{name}' returns a TensorArray; return its stack() instead")
            self._traced = trace.finish(results)
        self._has_created = trace.has_created
        self._takes_as_given = not any(lives_on_host(type_of(spec)) for spec in self._specs)
        self._is_flat = not any(pattern.structures) and all(type(leaf) is TensorSpec for leaf in pattern.leaves)
        self._run: Callable[..., list[Any]] | None = None
        self._program: CompiledTrace | None = None
        self._lock = freed_in_child(threading.RLock())

    @property
    def inputs(self) -> list[TensorSpec]:
        """The tensors that it takes, in order, under the names that they have in an export."""
        return list(self._specs)

    @property
    def outputs(self) -> list[TensorSpec]:
        names = (
            f"Identity_{position}" if position else "Identity" for position in range(len(self._traced.result_types))
        )
        return list(map(spec_of, self._traced.result_types, names))

    @property
    def structured_input_signature(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The positional and the keyword arguments, with a spec in place of each tensor."""
        names = iter(self._specs)

        def shown(leaf: TypeSpec | Fixed) -> Any:
            if isinstance(leaf, Fixed):
                return leaf.value
            parts = [next(names) for _ in parts_of(leaf)]
            return parts[0] if isinstance(leaf, TensorSpec) else leaf

        leaves = map(shown, self._pattern.leaves)
        args, kwargs = spelled_out([nest.rebuild(structure, leaves) for structure in self._pattern.structures])
        return tuple(args), kwargs

    @property
    def structured_outputs(self) -> Any:
        """What it returns, with a spec in place of each tensor."""
        return nest.outline(self._structure, iter(self.outputs))

    @property
    def output_shapes(self) -> Any:
        return nest.outline(self._structure, (spec.shape for spec in self.outputs))

    @property
    def output_dtypes(self) -> Any:
        return nest.outline(self._structure, (spec.dtype for spec in self.outputs))

    @property
    def variables(self) -> tuple[Variable, ...]:
        return tuple(x for x in self._traced.captures if isinstance(x, Variable))

    @property
    def trainable_variables(self) -> tuple[Variable, ...]:
        return tuple(variable for variable in self.variables if variable.trainable)

    @property
    def graph(self) -> ConcreteFunction:
        """Itself, so that `function.graph.as_graph_def()` reads as it does with TensorFlow."""
        return self

    def as_graph_def(self) -> Any:
        """See `gk.export_graph_def`."""
        from graphkiln._tracing.export import export_graph_def  # protobuf is slow to import

        return export_graph_def(self)

    def ir(self, stage: str = "tf") -> str:
        """Its text at one stage of compilation, as `Model.ir` gives it."""
        return self._compiled().text(stage)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_flat and not kwargs and len(args) == len(self._specs):
            return self._call(args)
        if not args and not any(isinstance(x, dict) for x in kwargs.values()):
            for names in (self._paths, [spec.name or "" for spec in self._specs], self._keywords):
                if len(kwargs) == len(names) and kwargs.keys() == set(names):
                    return self._call([kwargs[name] for name in names])
        tensors: list[Any] = []
        self._pattern.take(
            list(self._completed(self._parameters.given(args, kwargs))), tensors, self._parameters.name_at
        )
        return self._call(tensors)

    def _completed(self, given: dict[int | str, Any]) -> Iterator[Any]:
        """The arguments in order, with those filled in that hold no tensor."""
        leaves = iter(self._pattern.leaves)

        def argument(place: int | str, structure: nest.Structure) -> Any:
            own = [next(leaves) for _ in nest.paths(structure)]
            if place not in given and not all(isinstance(leaf, Fixed) for leaf in own):
                name = place if isinstance(place, str) else self._parameters.name_at(place)
                raise misuse(f"{self.name} is missing the argument '{name}'")
            return given.pop(place) if place in given else nest.rebuild(structure, own)

        for position, structure in enumerate(self._pattern.structures):
            if structure is not None and structure.kind is Keywords:
                yield Keywords(
                    {name: argument(name, child) for name, child in zip(structure.labels, structure.children)}
                )
            else:
                yield argument(position, structure)
        if given:
            raise misuse(f"{self.name} was not traced with the argument {next(iter(given))!r}")

    def _call(self, tensors: Sequence[Any]) -> Any:
        if (run := self._run) is not None and state.trace is None:
            try:
                results = run(*tensors)
            except ArgumentMismatch:
                results = self._call_flat(*tensors)
        else:
            results = self._call_flat(*tensors)
        return results[0] if self._structure is None else nest.rebuild(self._structure, results)

    def _call_flat(self, *tensors: Any) -> list[Any]:
        checked = [self._checked(position, value) for position, value in enumerate(tensors)]
        if state.trace is not None:
            for position, (spec, x) in enumerate(zip(self._specs, checked)):
                x = checked[position] = as_tensor(x)
                if not TensorSpec.from_tensor(x).is_subtype_of(spec):
                    checked[position] = apply("EnsureShape", x, shape=spec.shape)
            return call_traced(self._traced, checked)
        return run_now(self._compiled().run, list(map(as_tensor, checked)), self, self._call_flat)

    def _checked(self, position: int, value: Any) -> Any:
        """Python's numbers and lists, and arrays whose values allow it, are converted to the spec's dtype."""
        spec, problem = self._specs[position], ""
        try:
            if not isinstance(value, Tensor | tape.Recorded | Variable):
                convert = as_tensor if isinstance(value, list | tuple) and state.trace is not None else as_array
                value = convert(value, element_type(spec.dtype))
            if value.dtype != spec.dtype or not shapes_fit(value.shape, spec.shape):
                problem = f"got shape {value.shape} and dtype {value.dtype}"
        except UsageError as error:
            problem = f"but {error.reason}"
        if problem:
            raise misuse(
                f"the argument '{self._paths[position]}' of {self.name} must have shape {spec.shape} and dtype "
                f"{spec.dtype}, {problem}. Convert the argument, or loosen the signature: None stands for any size"
            )
        return value

    def _compiled(self) -> CompiledTrace:
        if (program := self._program) is None:
            with self._lock:
                if (program := self._program) is None:
                    for tensor in (x for x in self._traced.captures if isinstance(x, Tensor)):
                        tensor._concrete("here", "Pass it to the function as an argument")
                    program = CompiledTrace(self._traced, self._options, [spec.name or "" for spec in self._specs])
                    self._program, self._run = program, program.run if self._takes_as_given else None
                    if program.is_seeded:
                        with COMPILING:
                            _seeded.add(self)
        return program

    def _as_attribute(self) -> FunctionRef:
        """For an op of `gk.ops.raw` that takes a function."""
        if self._traced.captures or state.trace is None:
            raise misuse(
                "an op takes a function only inside a trace, and only one that uses no outer tensor or variable"
            )
        return state.trace.refer_to(self._traced)

    def __repr__(self) -> str:
        return f"<graphkiln.ConcreteFunction {self.name} inputs={self.inputs} outputs={self.outputs}>"
