"""Splitting, joining and comparing arrays of strings."""

from __future__ import annotations

from graphkiln.runtime.host_ops.kernels.jit import Kernel
from graphkiln.runtime.host_ops.kernels.machine import (
    Address,
    copy,
    load8,
    new_string,
    put,
    same_text,
    set_word,
    size_of,
    store8,
    text_of,
    word,
)


@Kernel
def equal_strings(a: Address, a_step: int, b: Address, b_step: int, count: int, wanted: int, flags: Address) -> None:
    """A step of 0 repeats one string."""
    for position in range(count):
        x, y = word(a, position * a_step), word(b, position * b_step)
        equal = x == y or same_text(text_of(x), size_of(x), text_of(y), size_of(y))
        store8(flags + position, equal == wanted)


@Kernel
def split_at_bytes(
    strings: Address, count: int, is_delimiter: Address, skips_empty: int, lengths: Address, tokens: Address, room: int
) -> int:
    """Gives the number of tokens, and makes those that there is `room` for. An empty string has none."""
    total = 0
    for row in range(count):
        text, size, before, start = text_of(word(strings, row)), size_of(word(strings, row)), total, 0
        for position in range(size + 1 if size else 0):
            if position == size or load8(is_delimiter + load8(text + position)):
                if position > start or not skips_empty:
                    if total < room:
                        put(tokens, total, new_string(text + start, position - start))
                    total += 1
                start = position + 1
        set_word(lengths, row, total - before)
    return total


def _append(at: Address, string: Address) -> Address:
    size = size_of(string)
    if size == 1:  # the commonest piece, and not worth a call
        store8(at, load8(text_of(string)))
    elif size:
        copy(at, text_of(string), size)
    return at + size


@Kernel
def join_runs(
    strings: Address, starts: Address, ends: Address, count: int, separator: Address, joined: Address
) -> None:
    """Each result is `separator[0].join(strings[start:end])`."""
    between = word(separator, 0)
    gap = size_of(between)
    for run in range(count):
        start, end = word(starts, run), word(ends, run)
        size = gap * (end - start - 1) if end > start else 0
        for position in range(start, end):
            size += size_of(word(strings, position))
        made = new_string(0, size)
        if not made:
            return
        at = text_of(made)
        for position in range(start, end):
            at = _append(_append(at, between) if position > start else at, word(strings, position))
        put(joined, run, made)
