"""Calls Python from a traced function, each time that it runs."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkiln._spec import TensorSpec, element_type
from graphkiln._tracing.callees.traced import unique_name
from graphkiln._tracing.dispatch import apply, apply_all, as_tensor
from graphkiln._tracing.scopes import setting, state
from graphkiln.ir.location import Location
from graphkiln.ir.types import DType, TensorType
from graphkiln.runtime.executable import HostCall
from graphkiln.runtime.host.callbacks import bind_callback


def element_types(declared: Sequence[Any]) -> list[DType]:
    """Each result is declared by a dtype or a spec."""
    return [element_type(item.dtype if isinstance(item, TensorSpec) else item) for item in declared]


def shaped(results: list[Any], declared: Sequence[Any]) -> list[Any]:
    """A spec gives its result a shape."""
    for position, spec in enumerate(declared):
        if isinstance(spec, TensorSpec) and spec.shape is not None:
            results[position] = apply("EnsureShape", results[position], shape=spec.shape)
    return results


def results_of(function: Callable[..., Any], arguments: Sequence[Any]) -> list[Any]:
    with setting(trace=None):
        returned = function(*arguments)
    return [] if returned is None else list(returned) if isinstance(returned, list | tuple) else [returned]


def call_python(
    op_type: str, callback: Callable[..., Any], name: str, tensors: Sequence[Any], types: Sequence[Any], **attrs: Any
) -> list[Any]:
    if (trace := state.trace) is None:  # by the same handler, so that results and errors are as in a trace
        options = {"token": name, "eager": op_type == "EagerPyFunc"}
        call = HostCall(
            "py_func", options, (), tuple(TensorType(None, dtype) for dtype in types), Location(name, op_type)
        )
        return list(bind_callback(call, {name: callback})(*map(np.asarray, tensors)))
    trace.callbacks[token := unique_name(name)] = callback
    return apply_all(op_type, tensors, token=token, Tout=types, **attrs)


def call_numpy(
    function: Callable[..., Any], inputs: Sequence[Any], declared: Sequence[Any], name: str, stateful: bool = True
) -> list[Any]:
    types = element_types(declared)

    def callback(*arrays: Any) -> list[Any]:
        items = results_of(function, arrays)
        return items if types else []

    op_type = "PyFunc" if stateful else "PyFuncStateless"
    return shaped(call_python(op_type, callback, name, list(map(as_tensor, inputs)), types), declared)
