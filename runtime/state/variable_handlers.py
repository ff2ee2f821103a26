"""The host calls that read and write variables. A GPU's have `on_device`, and pass values that may stay there."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.variables import VariableKey
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import FailedPreconditionError, InvalidArgumentError, NotFoundError
from graphkiln.ir.types import TensorType, Type, dtype_of, fits, format_shape, lives_on_host
from graphkiln.runtime.executable import Handler, HostCall
from graphkiln.runtime.host.dispatch import Host, binds
from graphkiln.runtime.state.variables import DeviceSnapshot, OnDevice, Snapshot, VariableStore

Access: TypeAlias = Callable[[HostCall, VariableStore, Sequence[VariableKey], Sequence[Array]], Sequence[Any]]


def _as_key(handle: Any) -> VariableKey:
    key = handle.item() if isinstance(handle, np.ndarray) and handle.size == 1 else handle
    if not isinstance(key, VariableKey):
        raise InvalidArgumentError(f"expected the handle of a variable, got {type(key).__name__}")
    return key


def _value_of(snapshot: Snapshot | DeviceSnapshot, key: VariableKey, type_: Type) -> Array | OnDevice:
    value = snapshot.value
    if value is None:
        if key.is_ref:
            raise FailedPreconditionError(f"Attempting to use uninitialized value {key.name}")
        raise FailedPreconditionError(
            f"Could not find variable {key.name}. It has not been initialised: restore it if a checkpoint holds it, "
            "or else run its initializer first, or name that in init="
        )
    if isinstance(type_, TensorType):
        if value.dtype != type_.dtype.numpy:
            found = dtypes.tf_name(dtype_of(value.dtype))
            expected = dtypes.tf_name(type_.dtype)
            raise InvalidArgumentError(f"Trying to read variable with wrong dtype. Expected {expected} got {found}")
        if not fits(value.shape, type_.shape):
            shapes = f"{format_shape(value.shape)}, but it is used as one of shape {format_shape(type_.shape)}"
            raise InvalidArgumentError(f"the variable {key.name} holds a value of shape {shapes}")
    return np.array(value, order="C") if lives_on_host(type_) else value


def _kept(value: Array | OnDevice, type_: Type) -> Array | OnDevice:
    """Compiled code copies only what it holds itself, and gives a commit only a view."""
    if isinstance(value, OnDevice):
        return value
    kept = value if not lives_on_host(type_) and value.flags.owndata else np.array(value, order="C")
    kept.flags.writeable = False
    return kept


def _handle(call: HostCall, store: VariableStore, keys: Sequence[VariableKey], _: Sequence[Array]) -> list[Any]:
    handle = np.empty((), object)
    handle[()] = keys[0]
    return [handle]


def _read(call: HostCall, store: VariableStore, keys: Sequence[VariableKey], _: Sequence[Array]) -> list[Any]:
    read = store.peek if "on_device" in call.attrs else store.read
    return [_value_of(read(keys[0]), keys[0], call.result_types[0])]


def _is_set(call: HostCall, store: VariableStore, keys: Sequence[VariableKey], _: Sequence[Array]) -> list[Array]:
    return [np.array(store.peek(keys[0]).value is not None)]


def _assign(call: HostCall, store: VariableStore, keys: Sequence[VariableKey], values: Sequence[Array]) -> list[Array]:
    (key,), value = keys, _kept(values[0], call.operand_types[-1])
    old, declared = store.peek(key).value, call.attrs["shape"].dims
    if old is not None and old.dtype != value.dtype:
        expected, found = (dtypes.tf_name(dtype_of(array.dtype)) for array in (old, value))
        raise InvalidArgumentError(f"Trying to assign variable with wrong dtype. Expected {expected} got {found}")
    if call.attrs["validate_shape"] and not fits(value.shape, shape := declared if old is None else old.shape):
        raise InvalidArgumentError(
            "Assign requires shapes of both tensors to match. "
            f"lhs shape= {format_shape(shape)} rhs shape= {format_shape(value.shape)}"
        )
    if not fits(value.shape, declared):
        store.mark_reshaped(key)
    store.write({key: value})
    return []


def _destroy(call: HostCall, store: VariableStore, keys: Sequence[VariableKey], _: Sequence[Array]) -> list[Array]:
    if call.attrs["must_exist"] and store.peek(keys[0]).value is None:
        raise NotFoundError(f"Resource {keys[0].name} does not exist.")
    store.write({keys[0]: None})
    return []


def _destroy_any(call: HostCall, store: VariableStore, handle: Any) -> list[Array]:
    """A handle that only run time knows may be that of an iterator, a queue or a table."""
    resource = handle.item() if isinstance(handle, np.ndarray) and handle.size == 1 else handle
    if isinstance(resource, VariableKey):
        return _destroy(call, store, [resource], ())
    if destroy := getattr(resource, "destroy", None):
        destroy()
    return []


def _begin(call: HostCall, store: VariableStore, keys: Sequence[VariableKey], _: Sequence[Array]) -> list[Any]:
    if len(set(keys)) < len(keys):
        raise InvalidArgumentError("one update names the same variable twice")
    if call.attrs.get("is_lent"):
        for key, type_ in zip(keys, call.result_types):  # first, so that no error holds on to a loan
            _value_of(store.read(key), key, type_)
    read = store.peek if "on_device" in call.attrs else store.read
    snapshots = store.lend(keys) if call.attrs.get("is_lent") else [read(key) for key in keys]
    versions = np.array([snapshot.version for snapshot in snapshots], np.int64)
    return [*map(_value_of, snapshots, keys, call.result_types), versions]


def _commit(call: HostCall, store: VariableStore, keys: Sequence[VariableKey], values: Sequence[Array]) -> list[Array]:
    kept = {
        key: value if store.is_lent_as(key, value) else _kept(value, type_)
        for key, value, type_ in zip(keys, values[1:], call.operand_types[-len(keys) :])
    }
    return [np.array(store.write(kept, if_versions=values[0].tolist()))]


_ACCESSES: dict[str, Access] = {
    "variable_handle": _handle,
    "read_variable": _read,
    "variable_is_initialized": _is_set,
    "assign_variable": _assign,
    "destroy_variable": _destroy,
    "begin_update": _begin,
    "commit_update": _commit,
}


@binds(*_ACCESSES)
def _bind(call: HostCall, host: Host) -> Handler:
    access, store = _ACCESSES[call.handler], host.resources.variables
    if call.handler == "destroy_variable" and call.attrs.get("handles"):
        return lambda handle: _destroy_any(call, store, handle)
    if count := call.attrs.get("handles"):
        return lambda *operands: access(call, store, [_as_key(h) for h in operands[:count]], operands[count:])
    keys = [VariableKey(*name) for name in call.attrs["variables"]]
    return lambda *operands: access(call, store, keys, operands)
