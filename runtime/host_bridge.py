"""Serves the calls that native code makes into Python, and spells out its errors."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from graphkiln.dialects.prim.checks import join_message
from graphkiln.dialects.prim.primitive import Primitive
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import ERRORS_BY_NAME, InvalidArgumentError, OpError
from graphkiln.ir.kinds import kind_named
from graphkiln.ir.types import ListType, TensorType, Type, format_shape
from graphkiln.runtime import memory
from graphkiln.runtime.executable import Handler, HostBinder
from graphkiln.runtime.program import Check, HostSite, Port, Word

COPY_HANDLER = "copy"


def extents_of(type_: Type) -> Sequence[Any]:
    """The dims that travel with a value: a tensor's shape, or a list's length."""
    return (type_.length,) if isinstance(type_, ListType) else type_.dims()


def unshared(value: Any) -> Any:
    """A host value that its receiver may change. The original may be a constant, or be read again."""
    return value.copy() if isinstance(value, np.ndarray) else value


def _fill_in(template: Any, words: Sequence[int]) -> Any:
    if isinstance(template, Word):
        word = words[template.position]
        if template.kind == "f":
            return f"{struct.unpack('d', struct.pack('q', word))[0]:g}"
        return word % (1 << 64) if template.kind == "u" else word
    return tuple(_fill_in(item, words) for item in template) if isinstance(template, tuple) else template


def failure(check: Check, words: Sequence[int]) -> OpError:
    return ERRORS_BY_NAME[check.error](join_message(_fill_in(check.message, words)), check.location)


class HostFunction:
    """One site with its handler. `values` holds what lives on the host, by slot."""

    def __init__(self, site: HostSite, bind_host: HostBinder) -> None:
        self._site = site
        self.handler: Handler | None = None if site.is_primitive else bind_host(site.call)

    def __call__(self, words: list[int], values: dict[int, Any]) -> None:
        site = self._site
        rest = iter(words[site.first_word :])
        operands = [_read(port, rest, values) for port in site.operands]
        try:
            results = self.handler(*operands) if self.handler else [self._evaluator(words)(*operands)]
            if len(results) != len(site.results):
                raise InvalidArgumentError(f"expected {len(site.results)} results, got {len(results)}")
            for port, result in zip(site.results, results):
                _write(port, rest, values, result)
        except OpError as error:
            error.location = error.location or site.call.location
            raise

    def _evaluator(self, words: list[int]) -> Callable[..., Any]:
        call = self._site.call
        if call.handler == COPY_HANDLER:
            return lambda value: value
        primitive, (result,) = kind_named(call.handler), call.result_types
        assert isinstance(primitive, Primitive)
        attrs = {name: _fill_in(value, words) for name, value in call.attrs.items()}
        if isinstance(result, TensorType):
            return lambda *operands: np.asarray(primitive.evaluate(*operands, **attrs), result.dtype.numpy)
        return lambda *operands: primitive.evaluate(*operands, **attrs)


def _take(port: Port, words: Iterator[int]) -> tuple[int, list[int]]:
    return next(words), [next(words) for _ in extents_of(port.type)]


def _read(port: Port, words: Iterator[int], values: dict[int, Any]) -> Any:
    address, extents = _take(port, words)
    if port.slot is not None:
        return unshared(values[port.slot])
    if isinstance(port.type, ListType):
        return memory.read_list(memory.buffers_at(address, 1)[0], extents[0], port.type.element.dtype)
    assert isinstance(port.type, TensorType)
    return memory.view(address, extents, port.type.dtype.numpy).copy()


def _write(port: Port, words: Iterator[int], values: dict[int, Any], result: Any) -> None:
    """`address` is that of the data for a static tensor, and of a buffer for anything else."""
    address, extents = _take(port, words)
    type_ = port.type
    if isinstance(type_, TensorType) and (type_.dtype.is_numeric or isinstance(result, np.ndarray)):
        result = checked_result(result, type_, extents)
        if port.slot is None and type_.is_static:
            memory.view(address, extents, result.dtype)[...] = result
            return
    buffer = memory.buffers_at(address, 1)[0]
    if port.slot is not None:
        values[port.slot] = result
        if extents:
            memory.describe(buffer, (len(result),) if isinstance(type_, ListType) else result.shape)
    elif isinstance(type_, ListType):
        memory.write_list(buffer, result)
    else:
        memory.write_tensor(buffer, result)


def checked_result(result: Any, type_: TensorType, extents: list[int]) -> Array:
    """A host call's result, if it has this type. An extent of -1 may be any."""
    array = np.asarray(result)
    if array.dtype != type_.dtype.numpy:
        raise InvalidArgumentError(f"expected a result of type {type_.dtype.numpy}, got {array.dtype}")
    fits = array.ndim == len(extents) and all(want in (-1, got) for want, got in zip(extents, array.shape))
    if type_.shape is not None and not fits:
        wanted = format_shape(None if extent < 0 else extent for extent in extents)
        raise InvalidArgumentError(f"expected a result of shape {wanted}, got {format_shape(array.shape)}")
    return array
