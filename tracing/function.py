"""`graphkiln.function`."""

from __future__ import annotations

import functools
import sys
import threading
import warnings
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from typing import Any, overload

from graphkiln._options import Options
from graphkiln._spec import TypeSpec, UsageError
from graphkiln._tracing import nest
from graphkiln._tracing.callees.methods import Method, WeaklyBound
from graphkiln._tracing.concrete import ConcreteFunction
from graphkiln._tracing.errors import RetracingWarning, misuse, user_location
from graphkiln._tracing.signature import Fixed, Parameters, Pattern, is_tensor, key_of
from graphkiln._tracing.trace import Tensor
from graphkiln.backends.backend import open_backend
from graphkiln.runtime.locks import freed_in_child

_RECENT_CALLS = 10
_TOO_MANY_TRACES = 5
_MOST_WARNINGS = 2
_MOST_KEYS = 4096
"""A trace with unknown extents serves many keys, of which no more than this are remembered."""
_NESTED_TOO_DEEP = 32
_COMPILE_OPTIONS = {"target", "arch", "tf32", "amp", "numerics", "passes", "threads", "allow_read", "allow_write"}
_IGNORED_OPTIONS = ("experimental_compile", "experimental_autograph_options", "experimental_implements")


def name_of(function: Any) -> str:
    while isinstance(function, functools.partial):
        function = function.func
    return getattr(function, "__name__", type(function).__name__)


class Function:
    """What `graphkiln.function` returns. It may be called from several threads at once."""

    def __init__(
        self,
        python_function: Callable[..., Any],
        input_signature: Sequence[Any] | None = None,
        reduce_retracing: bool = False,
        options: Options = Options(),  # noqa: B008 - it is immutable
    ) -> None:
        if not callable(python_function):
            raise misuse(f"gk.function takes a function, got {python_function!r}; give its options by keyword")
        functools.update_wrapper(self, python_function, updated=())
        self.__name__ = name_of(python_function)
        self.python_function, self.input_signature = python_function, _checked_signature(input_signature)
        self._reduces, self._options = reduce_retracing, options
        self._parameters = Parameters(python_function, self.__name__)
        self._declared = None if self.input_signature is None else Pattern.of(self.input_signature)
        self._by_key: dict[Hashable, ConcreteFunction] = {}
        self._traces: dict[Pattern, ConcreteFunction] = {}
        self._methods: weakref.WeakValueDictionary[int, Function] = weakref.WeakValueDictionary()
        self._lock = freed_in_child(threading.RLock())
        self._calls = self._tracing_count = self._warnings = self._depth = 0
        self._traced_at: deque[int] = deque(maxlen=_TOO_MANY_TRACES)
        self._may_create = True

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if kwargs or len(args) != self._parameters.arity:
            args = self._parameters.bind(args, kwargs)
        tensors: list[Any] = []
        if (declared := self._declared) is None:
            key = tuple(key_of(args, tensors))
        else:
            declared.take(args, tensors, self._parameters.name_at)
            key = (len(args), *key_of(args[len(declared.structures) :], tensors))
        self._calls += 1
        return (self._by_key.get(key) or self._serving(key, args, tensors))._call(tensors)

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> ConcreteFunction:
        """The trace for these arguments, in which specs may stand for tensors. An `input_signature` needs none."""
        if self.input_signature is not None:
            given = self._parameters.given(args, kwargs)
            for position, declared in enumerate(self.input_signature):
                if position in given and not _fits(given.pop(position), declared):
                    name = self._parameters.name_at(position)
                    raise misuse(f"the argument '{name}' does not fit the input_signature, which has {declared}")
            args = (*self.input_signature, *args[len(self.input_signature) :])
            kwargs = {name: value for name, value in kwargs.items() if self._parameters.place_of(name) in given}
        values = self._parameters.bind(args, kwargs)
        pattern = Pattern.of(values)
        with self._lock:
            found = self._traces.get(pattern)
            has_specs = any(isinstance(leaf, TypeSpec) for leaf in nest.flatten(values, composites=False)[0])
            tensors: list[Any] = []
            if not has_specs:
                key_of(values, tensors)
            return found if found and _is_usable(found) else self._trace(pattern, values, tensors)

    @property
    def tracing_count(self) -> int:
        """How many times the Python function has been run."""
        return self._tracing_count

    def experimental_get_tracing_count(self) -> int:
        return self._tracing_count

    def pretty_printed_concrete_signatures(self, verbose: bool = True) -> str:
        """A line for each trace."""
        with self._lock:
            return "\n".join(map(repr, self._traces.values()))

    def _serving(self, key: Hashable, values: Sequence[Any], tensors: Sequence[Any]) -> ConcreteFunction:
        """The most specific trace that takes these arguments, or a new one."""
        if self.input_signature is not None:
            if len(values) < len(self.input_signature):
                raise misuse(f"{self.__name__} gets {len(values)} arguments, but its input_signature has more")
            values = (*self.input_signature, *values[len(self.input_signature) :])
        elif any(isinstance(leaf, TypeSpec) for leaf in nest.flatten(values, composites=False)[0]):
            raise misuse(f"{self.__name__} was called with a spec; give that to its get_concrete_function instead")
        pattern = Pattern.of(values)
        with self._lock:
            if stale := [old for old, trace in self._traces.items() if not _is_usable(trace)]:
                self._traces = {old: trace for old, trace in self._traces.items() if old not in stale}
            if stale or len(self._by_key) >= _MOST_KEYS:
                self._by_key.clear()
            wider = [old for old in self._traces if pattern.fits_within(old)]
            if wider:
                found = self._traces[functools.reduce(lambda a, b: b if b.fits_within(a) else a, wider)]
            else:
                found = self._trace(
                    functools.reduce(Pattern.joined, self._traces if self._reduces else (), pattern), values, tensors
                )
                self._warn_if_frequent()
            if not any(isinstance(x, Tensor) for x in found._traced.captures):
                self._by_key[key] = found
            return found

    def _trace(self, pattern: Pattern, values: Sequence[Any], tensors: Sequence[Any]) -> ConcreteFunction:
        """A function that creates variables is traced twice, as in TensorFlow, to see that it does so only once."""
        if self._depth == _NESTED_TOO_DEEP:
            raise misuse(f"{self.__name__} calls itself without end while it is traced; use gk.ops.while_loop")
        leaves = nest.flatten(values, composites=False)[0]
        self._depth += 1
        try:
            while True:
                found = ConcreteFunction(
                    self.python_function, self.__name__, self._parameters, pattern, leaves, tensors, self._options,
                    may_create=self._may_create,
                )  # fmt: skip
                self._tracing_count, self._may_create = self._tracing_count + 1, False
                if not found._has_created:
                    self._traces[pattern] = found
                    if found._traced.callbacks and isinstance(self.python_function, WeaklyBound):
                        self.python_function.hand_over(self)
                    return found
        finally:
            self._depth -= 1

    def _warn_if_frequent(self) -> None:
        self._traced_at.append(self._calls)
        is_frequent = len(self._traced_at) == _TOO_MANY_TRACES and self._calls - self._traced_at[0] < _RECENT_CALLS
        if is_frequent and self._warnings < _MOST_WARNINGS:
            self._warnings += 1
            where, count = user_location(), self._calls - self._traced_at[0] + 1
            message = (
                f"{_TOO_MANY_TRACES} out of the last {count} calls to {self.__name__} triggered retracing, "
                "which is slow. Pass arrays rather than Python numbers or new objects, and for shapes that vary "
                "give an input_signature with Nones, or reduce_retracing=True"
            )
            self._traced_at.clear()
            warnings.warn_explicit(message, RetracingWarning, where.file, where.line)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """Each instance has traces of its own, which go when it does."""
        if instance is None:
            return self
        if (method := self._methods.get(id(instance))) is None:
            with self._lock:
                if (method := self._methods.get(id(instance))) is None:
                    bound = WeaklyBound(self.python_function, instance, self.__name__)
                    method = Function(bound, self.input_signature, self._reduces, self._options)
                    bound.register(method, self._methods)
        return Method(method, instance, self)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name if its module has it, and otherwise as its Python function and its options. Traces are made anew."""
        found: Any = sys.modules.get(getattr(self, "__module__", ""))
        for name in (path := getattr(self, "__qualname__", "")).split("."):
            found = getattr(found, name, None)
        return (
            path
            if found is self
            else (Function, (self.python_function, self.input_signature, self._reduces, self._options))
        )

    def __repr__(self) -> str:
        return f"<graphkiln.function {self.__name__}>"


def _checked_signature(given: Sequence[Any] | None) -> tuple[Any, ...] | None:
    if given is None:
        return None
    if not isinstance(given, list | tuple) or not all(isinstance(x, TypeSpec) for x in nest.flatten(given)[0]):
        raise misuse(
            f"input_signature must be a list with a spec, or a structure of specs, for each argument, got {given!r}"
        )
    return tuple(given)


def _fits(given: Any, declared: Any) -> bool:
    leaves: list[Any] = []
    try:
        Pattern.of([declared]).take([given], leaves, str)
    except UsageError:
        return given == declared if isinstance(given, TypeSpec) else False
    specs = nest.flatten(declared)[0]
    pairs = zip(specs, leaves) if len(specs) == len(leaves) else ()
    return all(spec.is_compatible_with(x) for spec, x in pairs if isinstance(x, TypeSpec) or is_tensor(x))


def _is_usable(trace: ConcreteFunction) -> bool:
    """Not once an object that it was traced for has gone, or the trace whose tensors it has captured has ended."""
    if any(isinstance(leaf, Fixed) and leaf.is_dead for leaf in trace._pattern.leaves):
        return False
    return all(x._trace.is_open for x in trace._traced.captures if isinstance(x, Tensor))


@overload
def function(func: Callable[..., Any], input_signature: Sequence[Any] | None = None, **options: Any) -> Function: ...
@overload
def function(
    func: None = None, input_signature: Sequence[Any] | None = None, **options: Any
) -> Callable[[Callable[..., Any]], Function]: ...
def function(
    func: Callable[..., Any] | None = None,
    input_signature: Sequence[Any] | None = None,
    autograph: bool | None = None,
    jit_compile: bool | None = None,
    reduce_retracing: bool = False,
    **options: Any,
) -> Any:
    """Decorator that traces a Python function of tensors, and compiles it, once for each signature that it meets.

    input_signature: a spec, or a structure of specs, for each leading argument. One trace then serves all that fit.
    reduce_retracing: when only shapes differ from an earlier trace, make the next one with those extents unknown.
    target, arch, tf32, amp, numerics, passes, threads, allow_read, allow_write: as for `compile`.
    jit_compile, autograph: taken for TensorFlow's sake. All is compiled, and Python's control flow is never rewritten.
    """
    reduce_retracing = options.pop("experimental_relax_shapes", None) or reduce_retracing
    options = {name: value for name, value in options.items() if name not in _IGNORED_OPTIONS}
    if unknown := options.keys() - _COMPILE_OPTIONS:
        raise misuse(f"gk.function has no option '{min(unknown)}'")
    chosen = Options(**options)
    if options:
        chosen.file_access(None)  # both check what they are given
        open_backend(chosen.with_defaults())
    decorate = functools.partial(
        Function, input_signature=_checked_signature(input_signature), reduce_retracing=reduce_retracing, options=chosen
    )
    return decorate if func is None else decorate(func)
