"""`gk.ops`, `gk.function` and `gk.Variable` as scripts expect them: they give eager tensors, or add to a graph."""

from __future__ import annotations

import abc
import functools
import inspect
import operator
import os
from collections.abc import Callable
from typing import Any

import numpy as np

import graphkiln as gk
from graphkiln import ops
from graphkiln._spec import element_type
from graphkiln._tracing import nest
from graphkiln._tracing.eager_tensor import EagerTensor, eager_tensors
from graphkiln._tracing.operands.operand import Operand
from graphkiln._tracing.variable import _Assignable
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import STRING
from graphkiln.tf import _config, _graph

_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor")
_OPERATORS = (*_BINARY, "lt", "le", "gt", "ge", "neg", "abs", "invert")


class Tensor(abc.ABC):  # noqa: B024 - it is for `isinstance` and annotations
    """An eager tensor, a traced one, or one of a graph."""


for _kind in (EagerTensor, gk.Tensor, _graph.Tensor):
    Tensor.register(_kind)


def is_tensor(x: Any) -> bool:
    return isinstance(x, Tensor | Operand | gk.SparseTensor | gk.RaggedTensor)


def for_scripts(function: Any) -> Any:
    """Anything but a function stays as it is."""
    if not inspect.isfunction(function):
        return function

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        return _apply(function, args, kwargs)

    return call


def _apply(function: Callable[..., Any], args: Any, kwargs: dict[str, Any]) -> Any:
    leaves, structure = nest.flatten((args, kwargs), composites=False)
    given = [x for x in leaves if isinstance(x, _graph.Tensor)]
    if not given:
        return eager_tensors(function(*args, **kwargs))

    def of_tensors(*traced: Any) -> Any:
        rest = iter(traced)
        args, kwargs = nest.rebuild(structure, (next(rest) if isinstance(x, _graph.Tensor) else x for x in leaves))
        return function(*args, **kwargs)

    return _in_graph(of_tensors, given, kwargs.get("name") or function.__name__.strip("_<>"))


def _in_graph(function: Callable[..., Any], given: list[_graph.Tensor], name: str) -> Any:
    """Trace it, and import the trace with `given` for its inputs. The first result gets the name."""
    graph, specs = given[0].graph, [gk.TensorSpec(x.shape, x.dtype) for x in given]
    traced = gk.function(function).get_concrete_function(*specs)
    if traced.variables:
        raise UnimplementedError("a tf.Variable cannot be part of a tf.Graph here; load the graph that was saved")
    scope, inputs = graph._free_name(name), {f"{spec.name}:0": x for spec, x in zip(traced.inputs, given)}
    renamed = graph._import(traced.as_graph_def(), f"{scope}/", inputs)
    results: list[_graph.Tensor] = []
    for spec in traced.outputs:
        own = graph._free_name(scope) if results else scope
        results += graph._add("Identity", own, [renamed(spec.name or "")], T=element_type(spec.dtype)).outputs
        graph._shapes[results[-1].name] = spec.shape
    return nest.rebuild(traced._structure, results)


def _copied(value: Any, dtype: Any) -> Any:
    """As in TensorFlow, a NumPy array is copied, and is cast to any dtype."""
    if (
        type(value) is not np.ndarray
        or value.dtype.kind in "OSU"
        or (dtype is not None and element_type(dtype) == STRING)
    ):
        return value
    return value.astype(value.dtype if dtype is None else element_type(dtype).numpy)


@for_scripts
def convert_to_tensor(value: Any, dtype: Any = None, dtype_hint: Any = None, name: str | None = None) -> Any:
    return ops.convert_to_tensor(_copied(value, dtype), dtype, dtype_hint, name=name)


@for_scripts
def constant(value: Any, dtype: Any = None, shape: Any = None, name: str | None = None) -> Any:
    return ops.constant(value if dtype is None else _copied(value, dtype), dtype, shape, name=name)


class _Function:
    """A `gk.function`, a method or a concrete function, whose results are eager tensors."""

    def __init__(self, function: Any) -> None:
        functools.update_wrapper(self, function, updated=())
        self._function = function

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return eager_tensors(self._function(*args, **kwargs))

    def __get__(self, instance: Any, owner: Any = None) -> _Function:
        bind = getattr(type(self._function), "__get__", None)
        return self if instance is None or bind is None else _Function(bind(self._function, instance, owner))

    def get_concrete_function(self, /, *args: Any, **kwargs: Any) -> _Function:
        return _Function(self._function.get_concrete_function(*args, **kwargs))

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_function"), name)


def function(func: Callable[..., Any] | None = None, *args: Any, **options: Any) -> Any:
    """`gk.function`. Its ops are the script's own, so they may use any file; a model that it calls keeps its limits."""
    if func is None:
        return lambda decorated: function(decorated, *args, **options)
    return _Function(gk.function(func, *args, **{"allow_write": os.sep, **_config.defaults, **options}))


class Variable(gk.Variable):
    __slots__ = ()

    def __getitem__(self, index: Any) -> Any:
        if isinstance(part := super().__getitem__(index), np.ndarray):
            (part := part.view(_EagerSlice))._of = self, index
        return part


class _EagerSlice(EagerTensor, _Assignable):
    pass


def give_eager_results(kind: type) -> None:
    for name in ("read_value", "value", "__eq__", "__ne__", *(f"__{name}__" for name in _OPERATORS)):
        setattr(kind, name, for_scripts(getattr(kind, name)))
    for name in _BINARY:
        setattr(kind, f"__r{name}__", for_scripts(getattr(kind, f"__r{name}__")))


def _operator(name: str, order: int = 1) -> Callable[..., Any]:
    return lambda *operands: _apply(getattr(operator, f"__{name}__"), operands[::order], {})


give_eager_results(Variable)
for _name in (*_OPERATORS, "getitem"):
    setattr(_graph.Tensor, f"__{_name}__", _operator(_name))
for _name in _BINARY:
    setattr(_graph.Tensor, f"__r{_name}__", _operator(_name, -1))
