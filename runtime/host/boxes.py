"""Puts tensors and tensor lists into a scalar and takes them out again, so that a list can hold them.

A list is a tuple, with None for an element that is not set. A box is a scalar that holds a tuple of values, or 0.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import ModuleType
from typing import Any

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import ListType
from graphkiln.runtime.executable import Handler, HostCall
from graphkiln.runtime.host.dispatch import Host, binds, handles


def _variants() -> ModuleType:
    from graphkiln.runtime.host import variants  # only now, since it imports protobuf

    return variants


def _wrap(values: Sequence[Any]) -> Array:
    scalar = np.empty((), object)
    scalar[()] = tuple(values)
    return scalar


def _is_box(value: Array) -> bool:
    return value.dtype == object and not value.ndim and isinstance(value.item(), tuple)


def _unbundle(call: HostCall, scalar: Array) -> Sequence[Any]:
    """The caller checks the tensors. A box that was never set holds an empty list."""
    values = scalar.item() or [()]
    for value, type_ in zip(values, call.result_types):
        if isinstance(value, tuple) != isinstance(type_, ListType) or (
            isinstance(type_, ListType) and any(x is not None and x.dtype != type_.element.dtype.numpy for x in value)
        ):
            raise InvalidArgumentError("a variant does not hold the type of value that is asked for")
    return values


def _zeroed(value: Any) -> Any:
    if value is None or isinstance(value, tuple):
        return value and tuple(map(_zeroed, value))
    if value.dtype != object:
        return np.zeros_like(value)
    if _is_box(value):
        return _wrap(_zeroed(value.item()))
    is_text = all(isinstance(item, bytes) for item in value.flat)
    return np.full(value.shape, b"", object) if is_text else _variants().zeros_like(value)[0]


def _sum(first: Any, second: Any) -> Any:
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, tuple) and isinstance(second, tuple) and len(first) == len(second):
        return tuple(map(_sum, first, second))
    if isinstance(first, tuple) or isinstance(second, tuple) or first.shape != second.shape:
        raise InvalidArgumentError("Trying to add two lists or optionals whose contents have different shapes")
    if _is_box(first) or _is_box(second):
        return _wrap(_sum(first.item() or None, second.item() or None))
    return _variants().add(first, second)[0] if first.dtype == object else np.asarray(first + second)


@handles("bundle")
def _bundle(*values: Any) -> list[Array]:
    return [_wrap(values)]


@binds("unbundle")
def _bind_unbundle(call: HostCall, _: Host) -> Handler:
    return functools.partial(_unbundle, call)


@handles("zero_boxes")
def _zero_boxes(items: Any) -> list[Any]:
    return [_zeroed(items)]


@handles("add_boxes")
def _add_boxes(first: Any, second: Any) -> list[Any]:
    return [_sum(first, second)]
