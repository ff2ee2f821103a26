"""Native memory as Python sees it: large blocks, and the buffers of the calling convention."""

from __future__ import annotations

import contextlib
import ctypes
import math
import mmap
from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import ResourceExhaustedError, UnimplementedError
from graphkiln.ir.types import DType
from graphkiln.runtime.abi import ALIGNMENT, BUFFER_WORDS, MAX_RANK, Buffer

Items: TypeAlias = tuple[Array | None, ...]

_HUGE_PAGE = 2 << 20
_BUFFER_BYTES = 8 * BUFFER_WORDS

_libc = ctypes.CDLL(None)
_libc.realloc.restype = ctypes.c_void_p
_libc.realloc.argtypes = (ctypes.c_void_p, ctypes.c_size_t)
_libc.free.argtypes = (ctypes.c_void_p,)
_libc.free.restype = None


def allocate(size: int) -> Array:
    """Aligned bytes. A large block is on huge pages where the system has them, which spares the TLB."""
    alignment = _HUGE_PAGE if size >= _HUGE_PAGE // 2 else ALIGNMENT
    if alignment == ALIGNMENT:
        block = np.zeros(size + alignment, np.uint8)
    else:
        try:
            pages = mmap.mmap(-1, size + 2 * alignment, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)
        except (OSError, OverflowError):
            raise ResourceExhaustedError(f"cannot allocate {size:,} bytes") from None
        with contextlib.suppress(OSError, AttributeError):
            pages.madvise(mmap.MADV_HUGEPAGE)
        block = np.frombuffer(pages, np.uint8)
    start = -address_of(block) % alignment
    return block[start : start + size]


def return_freed_pages() -> None:
    """glibc keeps freed arrays that lie below a live one in its heap. Other C libraries have no such call."""
    if hasattr(_libc, "malloc_trim"):
        _libc.malloc_trim(0)


def address_of(array: Array) -> int:
    address: int = array.__array_interface__["data"][0]
    return address


def view(address: int, shape: Sequence[int], dtype: np.dtype[np.generic]) -> Array:
    """The memory at `address`, not a copy."""
    size = math.prod(shape) * dtype.itemsize
    return np.ndarray(shape, dtype, memoryview((ctypes.c_char * size).from_address(address)) if size else None)


def buffers_at(address: int, count: int) -> Array:
    return view(address, (count, BUFFER_WORDS), np.dtype(np.int64))


def describe(buffer: Array, shape: Sequence[int]) -> None:
    if len(shape) > MAX_RANK:
        raise UnimplementedError(f"a tensor that enters or leaves compiled code can have at most {MAX_RANK} axes")
    buffer[Buffer.AXES] = len(shape) + 1
    buffer[Buffer.EXTENTS : Buffer.EXTENTS + len(shape)] = shape


def read_tensor(buffer: Array, dtype: DType) -> Array:
    shape = buffer[Buffer.EXTENTS : Buffer.EXTENTS + buffer[Buffer.AXES] - 1].tolist()
    return view(int(buffer[Buffer.DATA]), shape, dtype.numpy).copy()


def read_list(buffer: Array, length: int, dtype: DType) -> Items:
    items = buffers_at(int(buffer[Buffer.DATA]), length)
    return tuple(read_tensor(item, dtype) if item[Buffer.AXES] else None for item in items)


def write_tensor(buffer: Array, array: Array) -> None:
    describe(buffer, array.shape)
    _reserve(buffer, max(array.nbytes, ALIGNMENT))
    buffer[Buffer.SIZE] = array.nbytes
    view(int(buffer[Buffer.DATA]), array.shape, array.dtype)[...] = array


def write_list(buffer: Array, items: Items) -> None:
    describe(buffer, (len(items),))
    before = int(buffer[Buffer.CAPACITY]) // _BUFFER_BYTES
    _reserve(buffer, len(items) * _BUFFER_BYTES)
    elements = buffers_at(int(buffer[Buffer.DATA]), len(items))
    elements[before:] = 0
    for element, item in zip(elements, items):
        element[Buffer.AXES] = 0
        if item is not None:
            write_tensor(element, np.asarray(item))


def _reserve(buffer: Array, size: int) -> None:
    if size > buffer[Buffer.CAPACITY]:
        address = _libc.realloc(int(buffer[Buffer.DATA]) if buffer[Buffer.CAPACITY] else None, size)
        if not address:
            raise ResourceExhaustedError(f"cannot allocate {size:,} bytes")
        buffer[Buffer.DATA], buffer[Buffer.CAPACITY] = address, size


def release(buffer: Array, *, is_list: bool = False) -> None:
    if capacity := int(buffer[Buffer.CAPACITY]):
        for element in buffers_at(int(buffer[Buffer.DATA]), capacity // _BUFFER_BYTES) if is_list else ():
            release(element)
        _libc.free(int(buffer[Buffer.DATA]))
    buffer[:] = 0
