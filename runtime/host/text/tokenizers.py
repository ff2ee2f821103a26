"""TF-Text's ways of cutting text into words and WordPieces."""

from __future__ import annotations

import functools

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.runtime.host.arrays import (
    check_text,
    checked_splits,
    mapped,
    objects,
    only_item,
    positions_in_rows,
    splits_of,
)
from graphkiln.runtime.host.dispatch import handles
from graphkiln.runtime.host.kernels import text, wordpieces
from graphkiln.runtime.host.lookup.tables import table_in
from graphkiln.runtime.host.text.re2_binding import Regex, compiled
from graphkiln.runtime.host.text.regexes import spans_between, tokens_at
from graphkiln.runtime.host.text.unicode import script

SPACES = np.array([point for point in range(0x3001) if chr(point).isspace() and not 0x1C <= point <= 0x1F])


@handles("tokenizers.split_points")
def split_points(points: Array, splits: Array, *, by_script: bool, keeps_spaces: bool) -> list[Array]:
    """A token is a run of code points of one kind. Spaces inside a run of one script are left out of it."""
    rows, columns = positions_in_rows(np.diff(checked_splits(splits, len(points), "input_splits")))
    is_space = np.isin(points, SPACES, kind="table")
    kinds = 2 * script(points)[0] + (is_space & keeps_spaces) if by_script else is_space
    kept = np.flatnonzero(~is_space | keeps_spaces)
    runs = np.cumsum((kinds != np.roll(kinds, 1)) | (columns == 0))[kept]
    inner = np.flatnonzero(np.diff(runs, prepend=-1, append=-2))
    firsts, lasts = kept[inner[:-1]], kept[inner[1:] - 1]
    outer = rows[firsts].searchsorted(np.arange(len(splits)))
    return [points[kept], inner.astype(splits.dtype), columns[firsts], columns[lasts] + 1, outer.astype(splits.dtype)]


def any_of(points: Array) -> bytes:
    return b"[%s]" % b"".join(rb"\x{%x}" % point for point in points) if len(points) else rb"[^\s\S]"


@functools.lru_cache(16)
def _runs_of(flags: bytes) -> Regex:
    points = np.flatnonzero(np.unpackbits(np.frombuffer(flags, np.uint8), bitorder="little"))
    return compiled(any_of(points) + b"+")


@handles("tokenizers.split_at_spaces")
def split_at_spaces(strings: Array, spaces: Array) -> list[Array]:
    """`spaces` has a bit for each code point."""
    strings = strings.ravel()
    starts, ends, splits = spans_between(strings, _runs_of(only_item(spaces, "input_config")), compiled(b""))
    # TF-Text drops only the last byte of the space that ends a token, and models were trained so.
    firsts = splits_of(mapped(len, strings, np.int64) + 1)[:-1].repeat(splits[1:] - splits[:-1])
    ends += np.digitize(np.frombuffer(b"\0".join([*strings, b""]), np.uint8)[firsts + ends], (0xC0, 0xE0, 0xF0))
    return [tokens_at(strings, starts, ends, splits), splits, starts.astype(np.int32), ends.astype(np.int32)]


def cut(
    words: Array, vocabulary: object, mark: bytes, unknown: bytes | None, most_bytes: int, *options: int
) -> list[Array]:
    """Pieces, ids, starts, ends and row splits. `mark` begins a piece that does not begin its word."""
    check_text((room := text.total_size(words, len(words)) + 1) * (32 + len(mark)))
    results = [np.empty(room, object), *np.empty((3, room), np.int64)]
    splits = np.zeros(len(words) + 1, np.int64)
    wordpieces.cut_words(words, len(words), objects([vocabulary, mark]), most_bytes, *options, *results, splits)
    pieces, ids, starts, ends = (result[: splits[-1]].copy() for result in results)
    if unknown is not None and len(places := np.flatnonzero(ids == wordpieces.UNKNOWN)):
        pieces[places] = objects([unknown, mark + unknown])[np.sign(starts[places])]
    return [pieces, ids, starts, ends, splits]


@handles("tokenizers.wordpieces", as_bytes=["mark", "unknown"])
def cut_words(
    words: Array, handle: Array, *, mark: bytes, unknown: bytes, uses_unknown: bool, most_bytes: int,
    most_characters: int, splits_unknown: bool, gives_lengths: bool,
) -> list[Array]:  # fmt: skip
    table = table_in(handle)
    table.find(objects([]), np.array(wordpieces.UNKNOWN))  # it must be ready, and from strings to int64
    options = (unknown if uses_unknown else None, most_bytes, most_characters, splits_unknown)
    pieces, _, starts, ends, splits = cut(words.ravel(), table.entries, mark, *options)
    if uses_unknown:
        ends[ends > most_bytes] = len(unknown)  # as TF-Text has it
    return [pieces, np.diff(splits) if gives_lengths else splits, starts, ends]
