"""Native memory as Python sees it: large blocks, and the buffers of the calling convention."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from graphkiln._formats import system
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import ResourceExhaustedError, UnimplementedError
from graphkiln.ir.types import DType
from graphkiln.runtime.native.abi import ALIGNMENT, BUFFER_WORDS, MAX_RANK, Buffer

Items: TypeAlias = tuple[Array | None, ...]

_HUGE_PAGE = 2 << 20
_BUFFER_BYTES = 8 * BUFFER_WORDS

_ORIGIN = 8
_BYTES = memoryview((ctypes.c_char * (1 << 62)).from_address(_ORIGIN)).cast("B")
"""The whole address space. A ctypes array for each view would cost ten times as much as the view."""
_WORDS = _BYTES.cast("q")
_DATA, _CAPACITY, _SIZE, _AXES = (
    field - _ORIGIN // 8 for field in (Buffer.DATA, Buffer.CAPACITY, Buffer.SIZE, Buffer.AXES)
)


def allocate(size: int) -> Array:
    """Aligned bytes. A large block is on huge pages where the system has them, which spares the TLB."""
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE // 2 else ALIGNMENT
    if alignment == ALIGNMENT:
        block = np.zeros(size + alignment, np.uint8)
    else:
        try:
            pages = system.anonymous_pages(size + 2 * alignment)
        except (OSError, OverflowError):
            raise ResourceExhaustedError(f"cannot allocate {size:,} bytes") from None
        system.advise(pages, "MADV_HUGEPAGE")
        block = np.frombuffer(pages, np.uint8)
    start = -address_of(block) % alignment
    return block[start : start + size]


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def view(address: int, shape: Sequence[int], dtype: np.dtype[np.generic]) -> Array:
    """The memory at `address`, not a copy."""
    return np.ndarray(shape, dtype, _BYTES, address - _ORIGIN) if address else np.empty(shape, dtype)


def buffers_at(address: int, count: int) -> Array:
    return view(address, (count, BUFFER_WORDS), np.dtype(np.int64))


def describe(buffer: Array, shape: Sequence[int]) -> None:
    describe_at(address_of(buffer), shape)


def describe_at(buffer: int, shape: Sequence[int]) -> None:
    if len(shape) > MAX_RANK:
        raise UnimplementedError(f"a tensor that enters or leaves compiled code can have at most {MAX_RANK} axes")
    field = buffer // 8 + _AXES
    _WORDS[field] = len(shape) + 1
    for position, extent in enumerate(shape, field + 1):
        _WORDS[position] = extent


def read_tensor(buffer: Array, dtype: DType) -> Array:
    shape = buffer[Buffer.EXTENTS : Buffer.EXTENTS + buffer[Buffer.AXES] - 1].tolist()
    return view(int(buffer[Buffer.DATA]), shape, dtype.numpy).copy()


def read_list(buffer: Array, length: int, dtype: DType) -> Items:
    items = buffers_at(int(buffer[Buffer.DATA]), length)
    return tuple(read_tensor(item, dtype) if item[Buffer.AXES] else None for item in items)


def write_tensor_at(buffer: int, array: Array) -> None:
    describe_at(buffer, array.shape)
    fields, size = buffer // 8, array.nbytes
    if size >= _WORDS[fields + _CAPACITY]:
        _reserve(buffers_at(buffer, 1)[0], max(size, ALIGNMENT))
    _WORDS[fields + _SIZE] = size
    view(_WORDS[fields + _DATA], array.shape, array.dtype)[...] = array


def lend_at(buffer: int, array: Array) -> None:
    """Point the buffer at the array, which the caller keeps alive."""
    describe_at(buffer, array.shape)
    _WORDS[buffer // 8 + _DATA] = address_of(array)


def write_list(buffer: Array, items: Items) -> None:
    describe(buffer, (len(items),))
    before = int(buffer[Buffer.CAPACITY]) // _BUFFER_BYTES
    _reserve(buffer, len(items) * _BUFFER_BYTES)
    elements = buffers_at(int(buffer[Buffer.DATA]), len(items))
    elements[before:] = 0
    for element, item in zip(elements, items):
        element[Buffer.AXES] = 0
        if item is not None:
            write_tensor_at(address_of(element), np.asarray(item))


def _detach(buffer: Array) -> tuple[int, int]:
    """The memory that it owned, and how much. Ctrl-C after a call to C then leaks that, and cannot free it twice."""
    address, capacity = int(buffer[Buffer.DATA]), int(buffer[Buffer.CAPACITY])
    buffer[Buffer.DATA] = buffer[Buffer.CAPACITY] = 0
    return address if capacity else 0, capacity


def _reserve(buffer: Array, size: int) -> None:
    if size > buffer[Buffer.CAPACITY]:
        old = _detach(buffer)
        address = system.reallocate(old[0], size, ALIGNMENT)
        buffer[Buffer.DATA], buffer[Buffer.CAPACITY] = (address, size) if address else old
        if not address:
            raise ResourceExhaustedError(f"cannot allocate {size:,} bytes")


def release(buffer: Array, *, is_list: bool = False) -> None:
    address, capacity = _detach(buffer)
    if capacity:
        for element in buffers_at(address, capacity // _BUFFER_BYTES) if is_list else ():
            release(element)
        system.free(address)
    buffer[:] = 0
