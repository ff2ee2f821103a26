"""Serves the calls that native code makes into Python, and spells out its errors."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkiln.dialects.host.calls import declared
from graphkiln.dialects.loop.kernels import RELEASE
from graphkiln.dialects.prim.checks import join_message
from graphkiln.dialects.prim.primitive import Primitive
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import ERRORS_BY_NAME, SLIPS, InvalidArgumentError, OpError, as_op_error
from graphkiln.ir.kinds import kind_named
from graphkiln.ir.types import ListType, TensorType, format_shape
from graphkiln.runtime.executable import Handler, HostBinder, HostCall
from graphkiln.runtime.native import memory
from graphkiln.runtime.native.host_lists import UPDATES
from graphkiln.runtime.native.host_values import immutable, unshared
from graphkiln.runtime.native.program import Check, HostSite, NativePort, Word, extents_of

COPY_HANDLER = "copy"


def _fill_in(template: Any, words: Sequence[int]) -> Any:
    if isinstance(template, Word):
        word = words[template.position]
        if template.kind == "f":
            return f"{struct.unpack('d', struct.pack('q', word))[0]:g}"
        return word % (1 << 64) if template.kind == "u" else word
    return tuple([_fill_in(item, words) for item in template]) if isinstance(template, tuple) else template


def failure(check: Check, words: Sequence[int]) -> OpError:
    return ERRORS_BY_NAME[check.error](join_message(_fill_in(check.message, words)), check.location)


class HostFunction:
    """One site with its handler. `values` holds what lives on the host, by slot.

    A text model makes dozens of host calls, so all that the types decide is decided here, once.
    """

    def __init__(self, site: HostSite, bind_host: HostBinder) -> None:
        self._site = site
        self.handler: Handler | None = None if site.is_primitive else bind_host(site.call)
        sizes = [1 + len(extents_of(port.type)) for port in (*site.operands, *site.results)]
        self.word_count = site.first_word + sum(sizes)
        lends = site.is_primitive or declared(site.call.handler).borrows
        self._released = site.operands[0].lent_in if site.call.handler == RELEASE.name else None
        starts = itertools.accumulate(sizes, initial=site.first_word)
        self._readers = [_reader(port, start, lends, site.is_primitive) for port, start in zip(site.operands, starts)]
        self._writers = [_writer(port, start) for port, start in zip(site.results, starts)]
        self._evaluate: Any = _evaluator(site.call) if site.is_primitive else None

    def __call__(self, words: Sequence[int], values: dict[int, Any]) -> None:
        if self._released is not None:
            del values[self._released]
            return
        operands = [read(words, values) for read in self._readers]
        try:
            results = self.handler(*operands) if self.handler else [self._evaluate(words, operands)]
            if len(results) != len(self._writers):
                raise InvalidArgumentError(f"expected {len(self._writers)} results, got {len(results)}")
            for write, result in zip(self._writers, results):
                write(words, values, result)
        except OpError as error:
            error.location = error.location or self._site.call.location
            raise
        except SLIPS as slip:
            raise as_op_error(slip, self._site.call.location) from slip


def _holds_word(template: Any) -> bool:
    return isinstance(template, Word) or (isinstance(template, tuple) and any(map(_holds_word, template)))


def _evaluator(call: HostCall) -> Any:
    """A function of the words and the operands, for a primitive on values that only the host can hold."""
    if call.handler == COPY_HANDLER:
        return lambda words, operands: operands[0] if call.attrs["consumes"] else immutable(operands[0])
    primitive, (result,) = kind_named(call.handler), call.result_types or [None]
    assert isinstance(primitive, Primitive)
    function: Callable[..., Any] = UPDATES.get(call.handler, primitive.evaluate)
    varying = [(name, value) for name, value in call.attrs.items() if _holds_word(value)]
    dtype = result.dtype.numpy if isinstance(result, TensorType) else None

    def evaluate(words: Sequence[int], operands: Sequence[Any]) -> Any:
        attrs = dict(call.attrs)
        for name, template in varying:
            attrs[name] = _fill_in(template, words)
        value = function(*operands, **attrs)
        return value if dtype is None else np.asarray(value, dtype)

    return evaluate


def _reader(
    port: NativePort, start: int, lends: bool, is_primitive: bool
) -> Callable[[Sequence[int], dict[int, Any]], Any]:
    """The words from `start` on are the value's address and its extents."""
    type_, slot, view = port.type, port.slot, memory.view
    if slot is not None:
        as_it_is = is_primitive or (lends and not isinstance(type_, ListType))
        return (lambda _, values: values[slot]) if as_it_is else (lambda _, values: unshared(values[slot]))
    if isinstance(type_, ListType):
        element = type_.element.dtype
        return lambda words, _: memory.read_list(memory.buffers_at(words[start], 1)[0], words[start + 1], element)
    assert isinstance(type_, TensorType)
    extents, dtype = slice(start + 1, start + 1 + len(type_.dims())), type_.dtype.numpy
    if lends:
        return lambda words, _: view(words[start], words[extents], dtype)
    return lambda words, _: view(words[start], words[extents], dtype).copy()


def _writer(port: NativePort, start: int) -> Callable[[Sequence[int], dict[int, Any], Any], None]:
    """The address at `start` is that of the data for a static tensor, and of a buffer for anything else."""
    type_, slot, rank = port.type, port.slot, len(extents_of(port.type))
    extents = slice(start + 1, start + 1 + rank)

    def write_other(words: Sequence[int], values: dict[int, Any], result: Any) -> None:
        if slot is None:
            memory.write_list(memory.buffers_at(words[start], 1)[0], result)
            return
        values[slot] = result
        if rank:
            memory.describe_at(words[start], (len(result),))

    if not isinstance(type_, TensorType):
        return write_other
    is_numeric, is_static, dtype = type_.dtype.is_numeric, type_.is_static, type_.dtype.numpy

    def write_tensor(words: Sequence[int], values: dict[int, Any], result: Any) -> None:
        if type(result) is np.ndarray and result.dtype == dtype and result.ndim == rank:
            for want, got in zip(words[extents], result.shape):
                if want != got and want >= 0:
                    checked_result(result, type_, words[extents])
        elif is_numeric or isinstance(result, np.ndarray):
            result = checked_result(result, type_, words[extents])
        if slot is not None:
            values[slot] = result
            if rank:
                memory.describe_at(words[start], result.shape)
        elif port.lent_in is not None:
            values[port.lent_in] = result = np.require(result, requirements=("C", "A"))
            memory.lend_at(words[start], result)
        elif is_static:
            memory.view(words[start], result.shape, dtype)[...] = result
        else:
            memory.write_tensor_at(words[start], result)

    return write_tensor


def checked_result(result: Any, type_: TensorType, extents: Sequence[int]) -> Array:
    """A host call's result, if it has this type. An extent of -1 may be any."""
    array = np.asarray(result)
    if array.dtype != type_.dtype.numpy:
        raise InvalidArgumentError(f"expected a result of type {type_.dtype.numpy}, got {array.dtype}")
    fits = array.ndim == len(extents) and all(want in (-1, got) for want, got in zip(extents, array.shape))
    if type_.shape is not None and not fits:
        wanted = format_shape(None if extent < 0 else extent for extent in extents)
        raise InvalidArgumentError(f"expected a result of shape {wanted}, got {format_shape(array.shape)}")
    return array
