"""`graphkiln.py_function` and `numpy_function`."""

from __future__ import annotations

import functools
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from graphkiln._tracing import nest
from graphkiln._tracing.callees.python import call_numpy, call_python, element_types, results_of, shaped
from graphkiln._tracing.conversion import as_array, is_list_of_numbers
from graphkiln._tracing.dispatch import apply, as_tensor
from graphkiln._tracing.function import Function, name_of
from graphkiln._tracing.gradients import gradients
from graphkiln._tracing.program import calls
from graphkiln._tracing.scopes import setting, state
from graphkiln._tracing.signature import is_tensor
from graphkiln._tracing.tape import Recorded, Tape
from graphkiln._tracing.variable import Variable
from graphkiln.dialects.tf.ops.graph import REPLAY_TOKEN, TAPED
from graphkiln.ir.errors import FailedPreconditionError
from graphkiln.ir.types import I64

_PLAIN = (int, float, complex, str, bytes, Variable)
_MOST_REPLAYS = 64
_replays: dict[Hashable, Function] = {}


def _recording(function: Callable[..., Any], types: Sequence[Any] | None, *arrays: Any) -> list[Any]:
    """The callback. Its first result names its tape, which lasts until the traced function returns."""
    tape, kept = Tape(), calls.tapes
    arguments = [tape.follow(np.asarray(array)) for array in arrays]
    tape.inputs = [x.position for x in arguments if x.position >= 0]
    items = results_of(function, arguments)
    for position, (item, dtype) in enumerate(zip(items, types or ())):
        if isinstance(item, Recorded) and item.dtype != dtype.numpy and dtype.is_numeric:
            with setting(trace=None):
                items[position] = apply("Cast", item, DstT=dtype)
    tape.outputs = list(map(tape.position_of, items))
    if kept is not None:
        kept.append(tape)
    values = [] if types == [] else [item.array if isinstance(item, Recorded) else item for item in items]
    return [np.int64(-1 if kept is None else len(kept) - 1), *values]


def _replay(number: Recorded, reached: Recorded, *tensors: Recorded) -> list[Any]:
    """The gradient of a recorded call. It is a callback like any other, so it has a gradient in turn."""
    if calls.tapes is None or int(number) < 0:
        raise FailedPreconditionError("the py_function ran on another thread, so there is no record to differentiate")
    tape, flags = calls.tapes[int(number)], tuple(reached.array.tolist())
    if tape.has_escaped and any(flag and position is None for flag, position in zip(flags, tape.outputs)):
        raise NotImplementedError(
            "a result that the py_function computes with NumPy has no derivative; compute it with gk.ops, "
            "put it behind gk.stop_gradient, or give it a gk.custom_gradient"
        )
    if (backward := _replays.get(key := (tape.key, flags))) is None:

        def gradient(xs: list[Any], data: list[Any], dys: list[Any]) -> Any:
            ys = [y for y, flag in zip(tape.replay(xs, data), flags) if flag]
            pairs = [(y, dy) for y, dy in zip(ys, dys) if y is not None]
            return gradients([y for y, _ in pairs], xs, [dy for _, dy in pairs], unconnected_gradients="zero")

        if len(_replays) >= _MOST_REPLAYS:
            _replays.clear()
        backward = _replays[key] = Function(gradient, reduce_retracing=True)
    count = len(tape.inputs)
    found: list[Any] = backward(list(tensors[:count]), list(tape.data.values()), list(tensors[count:]))
    return found


def _as_listed(tout: Any) -> tuple[list[Any], bool]:
    is_list = isinstance(tout, list | tuple)
    return [] if tout is None else list(tout) if is_list else [tout], is_list


def _unlisted(results: list[Any], is_list: bool) -> Any:
    return results if is_list else results[0] if results else None


def _as_decorator(run: Callable[..., Any], func: Callable[..., Any] | None, tout: Any) -> Any:
    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            """The inputs are the tensors, and the plain values in `args`. The rest, such as `self`, is kept."""
            wholes = [as_array(x) if is_list_of_numbers(x) else x for x in args]
            leaves, structure = nest.flatten((wholes, kwargs))
            by_position = len(nest.flatten(wholes)[0])
            places = [i for i, x in enumerate(leaves) if is_tensor(x) or (i < by_position and isinstance(x, _PLAIN))]
            others = [None if i in places else x for i, x in enumerate(leaves)]

            def with_inputs(*inputs: Any) -> Any:
                given = dict(zip(places, inputs))
                positional, named = nest.rebuild(structure, (given.get(i, x) for i, x in enumerate(others)))
                return function(*positional, **named)

            with_inputs.__name__ = name_of(function)
            return run(with_inputs, [leaves[i] for i in places], tout)

        return call

    return decorate if func is None else decorate(func)


def py_function(
    func: Callable[..., Any] | None = None, inp: Sequence[Any] | None = None, Tout: Any = None, name: str | None = None
) -> Any:
    """Call `func(*inp)` in Python each time the traced function runs. Without `inp`, it is a decorator.

    `func` gets tensors that have values. What it does to them with `gk.ops` and operators is differentiable.
    Tout: a dtype or a `TensorSpec`, or a list of them. With only a dtype, a result's rank is not known.
    """
    if func is None or inp is None:
        return _as_decorator(py_function, func, Tout)
    declared, is_list = _as_listed(Tout)
    types = element_types(declared)
    tensors = list(map(as_tensor, inp))
    if any(isinstance(x, Recorded) for x in tensors):  # inside another, whose tape goes on
        results = [as_tensor(y, dtype) for y, dtype in zip(results_of(func, tensors), types)]
        return _unlisted(shaped(results, declared), is_list)
    if state.trace is not None:
        state.trace.callbacks[REPLAY_TOKEN] = functools.partial(_recording, _replay, None)
    callback = functools.partial(_recording, func, types)
    _, *results = call_python("EagerPyFunc", callback, name or name_of(func), tensors, [I64, *types], **{TAPED: True})
    return _unlisted(shaped(results, declared), is_list)


def numpy_function(
    func: Callable[..., Any] | None = None,
    inp: Sequence[Any] | None = None,
    Tout: Any = None,
    stateful: bool = True,
    name: str | None = None,
) -> Any:
    """As `py_function`, but `func` gets NumPy arrays, must give exactly the dtypes of `Tout`, and has no derivative."""
    if func is None or inp is None:
        return _as_decorator(numpy_function, func, Tout)
    declared, is_list = _as_listed(Tout)
    return _unlisted(call_numpy(func, inp, declared, name or name_of(func), stateful), is_list)
