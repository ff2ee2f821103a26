"""What the op families share."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

from graphkiln._spec import element_type
from graphkiln._tracing.conversion import firmness, natural_dtype
from graphkiln._tracing.dispatch import apply, apply_all, as_tensor, known_value
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.operand import is_traced
from graphkiln._tracing.scopes import name_scope, state
from graphkiln.ir.types import DType

Tensor: TypeAlias = Any
"""Taken: a traced tensor, a variable, an array or Python numbers. Given: a traced tensor in a trace, else an array."""

_NAME = inspect.Parameter("name", inspect.Parameter.KEYWORD_ONLY, default=None)


def op(function: Callable[..., Any]) -> Callable[..., Any]:
    """Gives a function TensorFlow's keyword `name`. It names the last op, and scopes the rest."""
    signature = inspect.signature(function)
    kinds = [parameter.kind for parameter in signature.parameters.values()]
    count = -2 if inspect.Parameter.VAR_POSITIONAL in kinds else kinds.count(inspect.Parameter.POSITIONAL_OR_KEYWORD)

    @functools.wraps(function)
    def named(*args: Any, name: str | None = None, **kwargs: Any) -> Any:
        if len(args) == count + 1 and isinstance(args[-1], str | None):
            args, name = args[:-1], args[-1]
        if not name:
            return function(*args, **kwargs)
        with name_scope(name):
            scope, result = state.scope, function(*args, **kwargs)
        last = result._value.op if state.trace is not None and is_traced(result) else None
        if last is not None and state.trace is not None and last.location.node.startswith(scope):
            last.location = last.location._replace(node=state.trace.claim(scope[:-1]))
        return result

    parameters = sorted([*signature.parameters.values(), _NAME], key=lambda parameter: parameter.kind)
    vars(named)["__signature__"] = signature.replace(parameters=parameters)
    return named


def publish(module: ModuleType) -> None:
    """Name a module's functions as users know them, for Python's messages and for pickle."""
    for name in module.__all__:
        function = getattr(module, name)
        if not inspect.isfunction(function):
            continue
        home = function.__module__
        if not home.startswith("graphkiln.ops") or function.__qualname__ not in vars(sys.modules[home]):
            function.__module__ = module.__name__
            for named in (function, getattr(function, "__wrapped__", function)):
                named.__name__ = named.__qualname__ = name


def _described(function: Callable[..., Any], op_type: str) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = op_type
    function.__doc__ = f"TensorFlow's `{op_type}`."
    return function


def unary(op_type: str) -> Callable[..., Any]:
    return op(_described(lambda x: apply(op_type, x), op_type))


def activation(op_type: str) -> Callable[..., Any]:
    return op(_described(lambda features: apply(op_type, features), op_type))


def of_input(op_type: str) -> Callable[..., Any]:
    return op(_described(lambda input: apply(op_type, input), op_type))


def binary(op_type: str) -> Callable[..., Any]:
    return op(_described(lambda x, y: apply(op_type, x, y), op_type))


def dtype_of(x: Tensor) -> DType:
    return element_type(x.dtype)


def alike(*values: Any) -> list[Tensor]:
    """Tensors, of which those that had no dtype of their own take that of the others."""
    dtype = natural_dtype(max(values, key=firmness))
    return [as_tensor(value, dtype) for value in values]


def rank_of(x: Tensor) -> int:
    if x.shape is None:
        raise misuse("this op needs the rank of its operand; say it with gk.ops.ensure_shape, or in the signature")
    return len(x.shape)


def extents(x: Tensor) -> list[Any]:
    """Each extent as a Python integer if it is known, and otherwise as a scalar tensor."""
    if rank_of(x) and None in x.shape:
        sizes = apply("Shape", x)
        return [sizes[axis] if extent is None else extent for axis, extent in enumerate(x.shape)]
    return list(x.shape)


def require_covered(of_mask: Sequence[Any], sizes: Sequence[Any]) -> None:
    """That the extents of a mask are the first of `sizes`. A call checks those that tracing does not know."""
    for own, size in zip(of_mask, sizes):
        if not (isinstance(own, int) and isinstance(size, int)):
            words = ["a mask of length", own, "does not match an axis of length", size]
            apply_all("Assert", apply("Equal", own, size), words)
        elif own != size:
            raise misuse(f"a mask of length {own} does not match an axis of length {size}")


def fixed(value: Any, what: str) -> Any:
    """Python numbers for something that must be known while tracing."""
    if (known := known_value(value)) is None:
        raise misuse(f"{what} must be known when the function is traced; pass a Python number")
    return known.tolist()


def axis_in(axis: Any, rank: int) -> int:
    number = int(fixed(axis, "the axis"))
    if not -rank <= number < rank:
        raise misuse(f"the axis must be in [{-rank}, {rank}), got {number}")
    return number % rank


def moved(x: Tensor, sources: Sequence[int], start: int) -> Tensor:
    """`x` with these axes put, in order, at `start`."""
    rank = rank_of(x)
    chosen = [axis % rank for axis in sources]
    others = [axis for axis in range(rank) if axis not in chosen]
    perm = [*others[:start], *chosen, *others[start:]]
    return x if perm == sorted(perm) else apply("Transpose", x, perm)
