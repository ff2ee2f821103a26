"""Splitting, joining and comparing arrays of strings."""

from __future__ import annotations

from graphkiln.runtime.host.kernels.jit import Kernel
from graphkiln.runtime.host.kernels.machine import (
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
def index_rows(lengths: Address, count: int, indices: Address) -> int:
    """Write the row and the column of each value in rows of these lengths. Gives the greatest length."""
    longest = 0
    for row in range(count):
        for column in range(word(lengths, row)):
            set_word(indices, 0, row)
            set_word(indices, 1, column)
            indices += 16
        longest = word(lengths, row) if word(lengths, row) > longest else longest
    return longest


def _piece(tokens: Address, count: int, position: int, texts: Address) -> Address:
    return word(texts, 1) if position < 0 else word(tokens, position) if position < count else word(texts, 2)


def _joined(tokens: Address, count: int, start: int, end: int, texts: Address) -> Address:
    """A new string of these tokens. `texts` has the separator, and what stands for tokens before 0 and from `count`."""
    between = word(texts, 0)
    gap = size_of(between)
    size = gap * (end - start - 1) if end > start else 0
    for position in range(start, end):
        size += size_of(_piece(tokens, count, position, texts))
    made = new_string(0, size)
    if made:
        at = text_of(made)
        for position in range(start, end):
            at = _append(
                _append(at, between) if gap and position > start else at, _piece(tokens, count, position, texts)
            )
    return made


def _total_size(strings: Address, count: int) -> int:
    size = 0
    for position in range(count):
        size += size_of(word(strings, position))
    return size


@Kernel
def total_size(strings: Address, count: int) -> int:
    return _total_size(strings, count)


@Kernel
def join_rows(strings: Address, rows: int, width: int, separator: Address, joined: Address, room: int) -> int:
    """Gives about how many bytes the results have, and makes them if that is no more than `room`."""
    size = _total_size(strings, rows * width) + size_of(word(separator, 0)) * rows * width
    for row in range(rows if size <= room else 0):
        put(joined, row, _joined(strings + 8 * row * width, width, 0, width, separator))
    return size


@Kernel
def make_ngrams(
    tokens: Address, bounds: Address, rows: int, widths: Address, pad_width: int, keeps_short: int, texts: Address,
    splits: Address, grams: Address, room: int,
) -> int:  # fmt: skip
    """Gives the number of n-grams, and makes them if there is any `room`. `widths` ends with a 0.

    Gives -1 if a short row is to be kept with no fixed padding, and -2 if the bounds fall.
    """
    total = 0
    for row in range(rows):
        own, count = tokens + 8 * word(bounds, row), word(bounds, row + 1) - word(bounds, row)
        if count < 0:
            return -2
        before, next_width = total, widths
        while word(next_width, 0):
            width = word(next_width, 0)
            margin = pad_width if pad_width >= 0 and pad_width < width else width - 1
            made = count + 2 * margin - width + 1
            for position in range(made if room else 0):
                put(grams, total + position, _joined(own, count, position - margin, position - margin + width, texts))
            total, next_width = total + (made if made > 0 else 0), next_width + 8
        if keeps_short and count and total == before:
            if pad_width < 0:
                return -1
            if room:
                put(grams, total, _joined(own, count, -pad_width, count + pad_width, texts))
            total += 1
        set_word(splits, row + 1, total)
    return total


@Kernel
def cut_pieces(strings: Address, step: int, starts: Address, ends: Address, count: int, pieces: Address) -> None:
    """Each is `string[start:end]`, within bounds that the caller has checked. A step of 0 repeats one string."""
    for position in range(count):
        text, start = text_of(word(strings, position * step)), word(starts, position)
        put(pieces, position, new_string(text + start, word(ends, position) - start))
