"""Ties the Python functions of `py_funcs=` to the nodes that call them."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from graphkiln._calls.tensorflow import registered_callback
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.kinds import data_operands, op_type_of, resolved_attrs, tf_kind
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Module, Operation
from graphkiln.ir.types import F32, DType, TensorType
from graphkiln.runtime.host.callbacks import unbound_tokens

CALLBACK_OPS = ("PyFunc", "PyFuncStateless", "EagerPyFunc")


def bind_callbacks(module: Module, py_funcs: dict[str, Callable[..., Any]], source: object) -> None:
    """Make a callback of each op whose type is in `py_funcs`, and check that every token is bound.

    `py_funcs` gains the tokens of those ops, and the ones that TensorFlow holds if `source` is a live graph.
    """
    unbound: dict[str, Operation] = {}
    for op in module.walk():
        op_type = op_type_of(op)
        if op_type in CALLBACK_OPS:
            token = op.attrs["token"]
            if token not in py_funcs and (found := registered_callback(source, token)):
                py_funcs[token] = found
            elif token not in py_funcs:
                unbound.setdefault(token, op)
        elif op_type and op_type in py_funcs:
            _make_callback(op, py_funcs)
    if unbound:
        raise unbound_tokens(list(unbound), next(iter(unbound.values())).location)


def _make_callback(op: Operation, py_funcs: dict[str, Callable[..., Any]]) -> None:
    token, attrs = op_type_of(op), resolved_attrs(op)
    function = py_funcs[token]
    if keywords := _wanted_keywords(function, attrs):
        token = f"{token}#{len(py_funcs)}"
        py_funcs[token] = functools.partial(function, **keywords)
    # Nothing declares the type of an unregistered op's result that no other node reads.
    hints = [*(attrs.get(name) for name in ("out_type", "dtype", "T")), *(x.dtype for x in data_operands(op)), F32]
    likely = next(hint for hint in hints if isinstance(hint, DType) and hint != dtypes.UNKNOWN)
    for result in op.results:
        if isinstance(result.type, TensorType) and result.dtype == dtypes.UNKNOWN:
            result.type = TensorType(None, likely)
    op.kind, op.attrs = tf_kind("PyFunc"), {"token": token}


def _wanted_keywords(function: Callable[..., Any], attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that `function` has a keyword-only parameter for."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):  # some built-ins have no signature
        return {}
    if isinstance(function, np.ufunc):
        return {}
    return {p.name: _plain(attrs[p.name]) for p in parameters if p.kind is p.KEYWORD_ONLY and p.name in attrs}


def _plain(value: Any) -> Any:
    """An attribute without the IR's private classes."""
    if isinstance(value, tuple):
        return [_plain(item) for item in value]
    if isinstance(value, PartialShape):
        return None if value.dims is None else tuple(d if isinstance(d, int) else None for d in value.dims)
    if isinstance(value, DType):
        return value.numpy
    return value.item() if isinstance(value, np.generic) else value
