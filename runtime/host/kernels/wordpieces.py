"""Cuts words into the longest pieces that a vocabulary has."""

from __future__ import annotations

from graphkiln.runtime.host.kernels.jit import Kernel
from graphkiln.runtime.host.kernels.machine import (
    Address,
    character_size,
    copy,
    new_string,
    number_of,
    put,
    set_word,
    size_of,
    text_of,
    value_in,
    word,
)

UNKNOWN = -1


def _piece(text: Address, start: int, end: int, mark: Address) -> Address:
    """A new string, which begins with `mark` unless it begins the word."""
    marked = size_of(mark) if start else 0
    made = new_string(0, marked + end - start)
    if made:
        copy(text_of(made), text_of(mark), marked)
        copy(text_of(made) + marked, text + start, end - start)
    return made


def _id_of(vocabulary: Address, piece: Address) -> int:
    found = value_in(vocabulary, piece)
    return number_of(found) if found else UNKNOWN


@Kernel
def cut_words(
    words: Address, count: int, vocabulary_and_mark: Address, most_bytes: int, most_characters: int,
    splits_unknown: int, pieces: Address, ids: Address, starts: Address, ends: Address, splits: Address,
) -> None:  # fmt: skip
    """The results have room for a piece for each byte. The vocabulary is a dict."""
    vocabulary, mark, total = word(vocabulary_and_mark, 0), word(vocabulary_and_mark, 1), 0
    for row in range(count):
        text, size, start, first = text_of(word(words, row)), size_of(word(words, row)), 0, total
        while start < size and size <= most_bytes:
            end, choices, found = start, 0, UNKNOWN
            while end < size and (most_characters <= 0 or choices < most_characters):
                end += character_size(text + end, False)
                set_word(ends, total + choices, end)  # the places that are still free hold the ends to try
                choices += 1
            while choices and found == UNKNOWN:
                choices -= 1
                end = word(ends, total + choices)
                put(pieces, total, _piece(text, start, end, mark))
                found = _id_of(vocabulary, word(pieces, total))
            if found == UNKNOWN and not splits_unknown:
                break
            set_word(ids, total, found)
            set_word(starts, total, start)
            set_word(ends, total, end)
            total, start = total + 1, end
        if start < size:
            put(pieces, first, _piece(text, 0, size, mark))
            set_word(ids, first, UNKNOWN)
            set_word(starts, first, 0)
            set_word(ends, first, size)
            total = first + 1
        set_word(splits, row + 1, total)
