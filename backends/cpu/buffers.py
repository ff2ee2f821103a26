"""The routines that grow buffers and keep tensor lists. Each is added to a module when first called.

Those that allocate return whether they failed. Memory is kept for later calls, so the steady state allocates nothing.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from graphkiln.backends.cpu.systems import system_of
from graphkiln.backends.llvm.code import Function
from graphkiln.backends.llvm.values import Operand, Val
from graphkiln.runtime.native.abi import ALIGNMENT, BUFFER_WORDS, MAX_RANK, Buffer

_BUFFER_BYTES = 8 * BUFFER_WORDS


def _routine(returns: str, *parameters: str) -> Callable[[Callable[..., None]], Callable[..., Val]]:
    def wrap(write: Callable[..., None]) -> Callable[..., Val]:
        @functools.wraps(write)
        def call(f: Function, *arguments: Operand) -> Val:
            name = f"gk.{write.__name__}"
            if name not in f.module.functions:
                routine = f.module.define(name, returns, parameters)
                write(routine, *routine.arguments)
            return f.call(name, returns, *arguments)

        return call

    return wrap


def element_at(items: Val, index: Operand) -> Val:
    return items.word(Buffer.DATA, "ptr").at(items.f.integer(index) * _BUFFER_BYTES)


@_routine("i1", "ptr", "i64")
def reserve(f: Function, buffer: Val, size: Val) -> None:
    """Make room for `size` bytes, not keeping the contents. A negative size fails."""
    buffer.set_word(Buffer.SIZE, size)
    wanted = size.intrinsic("umax", ALIGNMENT)
    with f.when(wanted.compare("ugt", buffer.word(Buffer.CAPACITY))):
        system_of(f).free(buffer.word(Buffer.DATA, "ptr"))
        f.zero(buffer, 8 * Buffer.SIZE)
        with f.when(system_of(f).allocate(buffer, wanted)):
            f.ret(1)
        buffer.set_word(Buffer.CAPACITY, wanted)
        system_of(f).prefer_huge_pages(buffer, wanted)
    f.ret(0)


@_routine("void", "ptr", "ptr")
def swap(f: Function, a: Val, b: Val) -> None:
    first, second = a.load("i64", BUFFER_WORDS), b.load("i64", BUFFER_WORDS)
    a.store(second)
    b.store(first)


@_routine("i1", "ptr", "i64", "i64")
def resize_list(f: Function, items: Val, kept: Val, length: Val) -> None:
    """The elements from `kept` on become unset."""
    with f.when(length.compare("ugt", 1 << 40)):
        f.ret(1)
    capacity = items.word(Buffer.CAPACITY)
    with f.when(length * _BUFFER_BYTES > capacity):
        grown = (length * _BUFFER_BYTES).max(capacity * 2)
        memory = system_of(f).reallocate(items.word(Buffer.DATA, "ptr"), grown)
        with f.when(memory.eq(0)):
            f.ret(1)
        f.zero(memory.at(capacity), grown - capacity)
        items.set_word(Buffer.DATA, memory)
        items.set_word(Buffer.CAPACITY, grown)
    with f.loop(kept, length) as index:
        element_at(items, index).set_word(Buffer.AXES, 0)
    f.ret(0)


@_routine("i1", "ptr", "ptr")
def assign(f: Function, target: Val, source: Val) -> None:
    """Copy a tensor with its shape."""
    size = source.word(Buffer.SIZE)
    with f.when(reserve(f, target, size)):
        f.ret(1)
    f.copy(target.word(Buffer.DATA, "ptr"), source.word(Buffer.DATA, "ptr"), size)
    f.copy(target.at(Buffer.AXES, "i64"), source.at(Buffer.AXES, "i64"), 8 * (MAX_RANK + 1))
    f.ret(0)


@_routine("i1", "ptr", "ptr", "i64")
def copy_list(f: Function, target: Val, source: Val, length: Val) -> None:
    with f.when(resize_list(f, target, 0, length)):
        f.ret(1)
    with f.loop(0, length) as index:
        item = element_at(source, index)
        with f.when(item.word(Buffer.AXES).ne(0)), f.when(assign(f, element_at(target, index), item)):
            f.ret(1)
    f.ret(0)


@_routine("i1", "ptr", "ptr")
def read_element(f: Function, target: Val, item: Val) -> None:
    """Fill the memory that `target` describes, with zeros if the item is unset. Fails if their shapes differ."""
    data, size, axes = target.word(Buffer.DATA, "ptr"), target.word(Buffer.SIZE), item.word(Buffer.AXES)
    with f.when(axes.eq(0)):
        f.zero(data, size)
        f.ret(0)
    with f.loop(Buffer.AXES, axes + Buffer.AXES) as word, f.when(item.word(word).ne(target.word(word))):
        f.ret(1)
    f.copy(data, item.word(Buffer.DATA, "ptr"), size)
    f.ret(0)


@_routine("void", "ptr", "ptr", "i64", "i64", "i64", "i64")
def element_shape(f: Function, extents: Val, items: Val, length: Val, index: Val, rank: Val, others: Val) -> None:
    """What `prim.list_shape` gives. If the element is unset, the first `others` elements are tried."""
    with f.loop(0, rank) as axis:
        extents.set_word(axis, -1)
    with f.loop(-1, others) as step:
        position = (step < 0).select(index, step)
        with f.when(position.compare("ult", length)):
            item = element_at(items, position)
            with f.when(item.word(Buffer.AXES).eq(rank + 1)):
                f.copy(extents, item.at(Buffer.EXTENTS, "i64"), rank * 8)
            with f.when(item.word(Buffer.AXES).ne(0)):
                f.ret()
