"""Keeps the values of variables on the device. The store holds each as a `DeviceArray`, which never changes."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import format_shape
from graphkiln.runtime.cuda import transfers
from graphkiln.runtime.cuda.driver import Driver
from graphkiln.runtime.cuda.interop import DeviceArray
from graphkiln.runtime.cuda.memory import when_dropped
from graphkiln.runtime.cuda.plan import CallHost, Ref
from graphkiln.runtime.cuda.workspace import Workspace
from graphkiln.runtime.executable import Handler

_uploads: dict[tuple[Driver, int], DeviceArray] = {}
"""By the identity of a value that the store holds elsewhere, for as long as that lives."""


def resident(space: Workspace, value: Any) -> DeviceArray:
    """A stored value on this device. One that is elsewhere is uploaded once."""
    if isinstance(value, DeviceArray) and value._driver is space.driver:
        return value
    if (key := (space.driver, id(value))) not in _uploads:
        array = np.asarray(value)
        memory = space.pool.borrow(array.nbytes)
        space.upload(memory.address, array)
        _uploads[key] = DeviceArray(space.driver, memory, array.shape, array.dtype)
        when_dropped(value, _uploads.pop, key, None)
    return _uploads[key]


def use_variables(space: Workspace, step: CallHost, handler: Handler) -> None:
    """Values are copied within the device, so that the kernels around this step keep their addresses."""
    operands = [_snapshot(space, x) if x.is_dense else transfers.receive(space, x) for x in step.operands]
    if step.call.attrs["on_device"] == "writes":
        space.synchronize()  # other streams may read the value at once, and a failed check must leave the old one
    for ref, result in zip(step.results, handler(*operands), strict=True):
        transfers.bind_extents(space, ref.type, result, step.binds)
        if not ref.is_dense:
            transfers.send(space, ref, result)
            continue
        if (shape := space.form_of(ref)[0]) != result.shape:
            found = format_shape(result.shape)
            raise InvalidArgumentError(f"expected a result of shape {format_shape(shape)}, got {found}")
        space.being_read.add(value := resident(space, result))
        size = math.prod(shape) * value.dtype.itemsize
        space.copy(space.reserve(ref.place, size), value._memory.address, size)


def _snapshot(space: Workspace, ref: Ref) -> DeviceArray:
    form = space.form_of(ref)
    return DeviceArray(space.driver, space.copy_of(ref.place, *form), *form)
