"""Calls the user's Python functions as TensorFlow's PyFunc and EagerPyFunc do."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphkiln.dialects.tf import dtypes
from graphkiln.ir import errors
from graphkiln.ir.attributes import Array
from graphkiln.ir.location import Location
from graphkiln.ir.types import DType, dtype_of
from graphkiln.runtime.executable import Handler, HostCall
from graphkiln.runtime.feeds import as_strings, natural_array
from graphkiln.runtime.host.dispatch import Host, binds

_ERROR_CLASSES: tuple[tuple[type[Exception], type[errors.OpError]], ...] = (
    (ValueError, errors.InvalidArgumentError),
    (TypeError, errors.InvalidArgumentError),
    (StopIteration, errors.OutOfRangeError),
    (MemoryError, errors.ResourceExhaustedError),
    (NotImplementedError, errors.UnimplementedError),
)


class EagerArray(np.ndarray[Any, Any]):
    """What a `tf.py_function` callback gets: an array that also answers `.numpy()`, as an eager tensor does."""

    def numpy(self) -> Any:
        return np.asarray(self)[()]


def unbound_tokens(tokens: Sequence[str], location: Location) -> errors.OpError:
    example = ", ".join(f"{token!r}: function" for token in tokens)
    return errors.InvalidArgumentError(
        f"Could not find callback with key={', '.join(tokens)} in the registry. A graph holds only the token of a "
        f"Python function; bind it with py_funcs={{{example}}}",
        location,
    )


@binds("py_func")
def _bind(call: HostCall, host: Host) -> Handler:
    return bind_callback(call, host.py_funcs)


def bind_callback(call: HostCall, py_funcs: Mapping[str, Callable[..., Any]]) -> Handler:
    """The handler for a `py_func` host call."""
    token, eager, location = call.attrs["token"], call.attrs["eager"], call.location
    if token not in py_funcs:
        raise unbound_tokens([token], location)
    function = py_funcs[token]
    expected = [dtypes.element_of(type_) for type_ in call.result_types]

    def handle(*operands: Array) -> list[Array]:
        # Each is a copy, since the callback may write to it while the caller or the graph still needs it.
        arguments = [x.copy().view(EagerArray) if eager else x.copy()[()] for x in operands]
        try:
            returned = function(*arguments)
            items = [] if returned is None else list(returned) if isinstance(returned, list | tuple) else [returned]
            if eager:
                items = _cast_results(items, expected)
            results = [_as_result(item) for item in items]
        except _UnsupportedObject as error:
            raise errors.InternalError(f"Unsupported object type {error}", location) from None
        except Exception as error:
            raise _translate(error, call) from error
        if len(results) != len(expected):
            message = f"{token} returns {len(results)} values, but expects to see {len(expected)} values."
            raise errors.InvalidArgumentError(message, location)
        for position, (result, dtype) in enumerate(zip(results, expected)):
            if dtype != (found := dtype_of(result.dtype)):
                names = f"{dtypes.tf_name(found)}, but expects {dtypes.tf_name(dtype)}"
                raise errors.InvalidArgumentError(f"{position}-th value returned by {token} is {names}", location)
        return results

    return handle


class _UnsupportedObject(Exception):
    """A result that no tensor can hold. The argument is the name of its type."""


def _cast_results(items: list[Any], expected: list[DType]) -> list[Any]:
    if not expected:
        return []
    return [_cast(item, dtype) for item, dtype in zip(items, expected)] + items[len(expected) :]


def _cast(item: Any, dtype: DType) -> Any:
    if item is None:  # how a gradient callback says "no gradient"
        return np.zeros((), dtype.numpy)
    if hasattr(item, "read_value"):
        raise RuntimeError(
            "Attempting to return a variable from an eagerly executed py_func. Return its read_value() instead"
        )
    array = _as_result(item)
    if not dtype.is_numeric:
        return array
    python_floats = array.size and array.dtype.kind in "fc" and not hasattr(item, "dtype")
    if array.dtype == object or (python_floats and dtype.kind not in "fc"):
        raise TypeError(f"Cannot convert {item!r} to a tensor of dtype {dtypes.tf_name(dtype)}")
    return array.astype(dtype.numpy)


def _as_result(item: Any) -> Array:
    """A new array, so that the callback can keep and change what it returned."""
    array = np.array(natural_array(item), order="C")
    if array.dtype.kind in "OSU":
        try:
            return as_strings(item)
        except TypeError:
            stranger = next(x for x in array.flat if not isinstance(x, bytes | str))
            raise _UnsupportedObject(type(stranger).__name__) from None
    native = array.dtype.newbyteorder("=") if not array.dtype.isnative else array.dtype
    try:
        dtype_of(native)
    except KeyError:
        raise _UnsupportedObject(str(array.dtype)) from None
    return array.astype(native, copy=False)


def _translate(error: Exception, call: HostCall) -> errors.OpError:
    kind = next((kind for python, kind in _ERROR_CLASSES if isinstance(error, python)), errors.UnknownError)
    users_frames = error.__traceback__.tb_next if error.__traceback__ else None
    trace = "".join(traceback.format_exception(type(error), error, users_frames)).rstrip()
    return kind(f"{type(error).__name__}: {error}\n{trace}", call.location)
