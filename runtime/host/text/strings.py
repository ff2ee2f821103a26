"""Measuring, cutting, joining and comparing strings, which are arbitrary bytes."""

from __future__ import annotations

import base64
import binascii
import functools
import itertools
import re
from collections.abc import Sequence

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.limits import check_allocation, get_limits
from graphkiln.runtime.executable import Handler
from graphkiln.runtime.host.arrays import (
    NEVER_PAST_A_LIMIT,
    check_text,
    checked_splits,
    items_of,
    mapped,
    objects,
    only_item,
    quoted,
)
from graphkiln.runtime.host.dispatch import handles, prepares
from graphkiln.runtime.host.kernels import text
from graphkiln.runtime.state.resources import Resources

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_WEB_SAFE_BASE64 = re.compile(rb"[A-Za-z0-9_-]*")
_WHITESPACE = b" \t\n\r\v\f"
_BYTES_A_TOKEN = 24
"""Its place among the values, and its row and column."""
_WIDEST_NGRAM = 1 << 32
_SINGLE_BYTES = objects(bytes([value]) for value in range(256))


@handles("strings.length")
def length(strings: Array, *, unit: str) -> list[Array]:
    if unit == "BYTE":
        return [mapped(len, strings, np.int32)]
    # TensorFlow counts the bytes that begin a character, so text that is not valid UTF-8 has a length too.
    return [mapped(lambda string: len(string.translate(None, _CONTINUATION_BYTES)), strings, np.int32)]


@handles("strings.strip")
def strip(strings: Array) -> list[Array]:
    return [mapped(bytes.strip, strings)]


@handles("strings.change_case")
def change_case(strings: Array, *, upper: bool, is_utf8: bool) -> list[Array]:
    if not is_utf8:
        return [mapped(bytes.upper if upper else bytes.lower, strings)]
    change = str.upper if upper else str.lower
    # TensorFlow hands ICU a C string, which ends at the first NUL.
    return [mapped(lambda string: change(string.partition(b"\0")[0].decode(errors="replace")).encode(), strings)]


@handles("strings.equal")
def equal(a: Array, b: Array, *, wanted: bool) -> list[Array]:
    """The operands have one shape, or one of them has a single element."""
    flags = np.empty(a.shape if b.size == 1 and a.ndim >= b.ndim else np.broadcast_shapes(a.shape, b.shape), bool)
    text.equal_strings(a.ravel(), a.size != 1, b.ravel(), b.size != 1, flags.size, wanted, flags)
    return [flags]


@handles("strings.ranks")
def ranks(strings: Array) -> list[Array]:
    """Integers that sort and compare as the strings do."""
    places = {string: place for place, string in enumerate(sorted(set(items_of(strings))))}
    return [mapped(places.__getitem__, strings, np.int64)]


def joined_last_axis(strings: Array, separator: bytes) -> Array:
    joined = np.empty(strings.shape[:-1], object)
    arguments = (strings.ravel(), joined.size, strings.shape[-1], objects([separator]), joined)
    if (size := text.join_rows(*arguments, NEVER_PAST_A_LIMIT)) > NEVER_PAST_A_LIMIT:
        check_text(size)
        text.join_rows(*arguments, size)
    return joined


@handles("strings.join", as_bytes=["separator"])
def join(*parts: Array, separator: bytes) -> list[Array]:
    shapes = {part.shape for part in parts if part.ndim}
    if len(shapes) > 1:
        raise InvalidArgumentError(f"Input shapes do not match: {' vs. '.join(str(list(s)) for s in sorted(shapes))}")
    stacked = np.empty((*next(iter(shapes), ()), len(parts)), object)
    for position, part in enumerate(parts):
        stacked[..., position] = part
    return [joined_last_axis(stacked, separator)]


@handles("strings.join_last_axis", as_bytes=["separator"])
def join_last_axis(strings: Array, *, separator: bytes) -> list[Array]:
    return [joined_last_axis(strings, separator)]


@handles("strings.join_segments", as_bytes=["separator"])
def join_segments(rows: Array, ids: Array, count: Array, *, separator: bytes) -> list[Array]:
    """`rows` is a matrix, and each of `ids` is below `count`."""
    check_allocation(8 * max(int(count), 1) * max(rows.shape[1], 1) + rows.size * len(separator), "the joined segments")
    joined = np.full((int(count), rows.shape[1]), b"", object)
    for column, strings in enumerate(rows.T.tolist()):
        segments: dict[int, list[bytes]] = {}
        for segment, string in zip(ids.tolist(), strings):
            if string or segment in segments:  # TensorFlow puts no separator after nothing
                segments.setdefault(segment, []).append(string)
        joined[list(segments), column] = objects(map(separator.join, segments.values()))
    return [joined]


def _sparse_rows(lengths: Array, tokens: Array) -> list[Array]:
    """The indices, values and shape of the sparse matrix that has rows of these lengths."""
    indices = np.empty((len(tokens), 2), np.int64)
    return [indices, tokens, np.array((len(lengths), text.index_rows(lengths, len(lengths), indices)), np.int64)]


@functools.lru_cache(64)
def _byte_set(members: bytes) -> Array:
    flags = np.zeros(256, bool)
    flags[list(members)] = True
    return flags


def check_tokens(count: int) -> None:
    if count * _BYTES_A_TOKEN > NEVER_PAST_A_LIMIT:
        check_allocation(count * _BYTES_A_TOKEN, "the tokens")


def _split_at_bytes(strings: Array, delimiters: bytes, *, skip_empty: bool) -> list[Array]:
    lengths = np.empty(len(strings), np.int64)
    arguments = (strings.ravel(), len(strings), _byte_set(delimiters), skip_empty, lengths)
    check_tokens(count := text.split_at_bytes(*arguments, lengths, 0))
    tokens = np.empty(count, object)
    text.split_at_bytes(*arguments, tokens, len(tokens))
    return _sparse_rows(lengths, tokens)


@handles("strings.split_at_any")
def split_at_any(strings: Array, delimiter: Array, *, skip_empty: bool) -> list[Array]:
    """Each byte of the delimiter is one. With none, each byte of a string is a token."""
    if delimiters := only_item(delimiter, "delimiter"):
        return _split_at_bytes(strings, delimiters, skip_empty=skip_empty)
    items = strings.tolist()
    check_tokens(sum(map(len, items)))
    tokens = _SINGLE_BYTES.take(np.frombuffer(b"".join(items), np.uint8))
    return _sparse_rows(np.fromiter(map(len, items), np.int64, len(items)), tokens)


def _words(string: bytes, most_splits: int) -> list[bytes]:
    words = string.split(None, most_splits) if most_splits else [string]
    # Unlike Python, TensorFlow keeps what follows the last split that it may make, even if that is nothing.
    return [*words, b""] if len(words) == most_splits else words


def _count_tokens(strings: Array, between: bytes, most_splits: int) -> int:
    if between:
        lengths = mapped(lambda string: string.count(between) + 1, strings, np.int64)
    else:
        lengths = np.empty(len(strings), np.int64)
        text.split_at_bytes(strings.ravel(), len(strings), _byte_set(_WHITESPACE), True, lengths, lengths, 0)
    return int((lengths if most_splits < 0 else np.minimum(lengths, most_splits + 1)).sum())


@handles("strings.split")
def split(strings: Array, separator: Array, *, most_splits: int) -> list[Array]:
    between, items = only_item(separator, "sep"), strings.tolist()
    if sum(map(len, items), len(items)) * _BYTES_A_TOKEN > get_limits().allocation_bytes:  # else not worth counting
        check_tokens(_count_tokens(strings, between, most_splits))
    if between:
        rows = [string.split(between, most_splits) for string in items]
    else:
        rows = [_words(string, most_splits) for string in items]
    return _sparse_rows(np.fromiter(map(len, rows), np.int64, len(rows)), objects(itertools.chain.from_iterable(rows)))


@prepares("strings.ngrams", as_bytes=["texts"])
def ngrams(
    _: Resources, *, texts: Sequence[bytes], widths: Sequence[int], pad_width: int, keeps_short: bool
) -> Handler:
    """`texts` are the separator and the left and right pads."""
    if (widest := max((*widths, 2 * pad_width * keeps_short), default=0)) > _WIDEST_NGRAM or pad_width > _WIDEST_NGRAM:
        raise InvalidArgumentError(
            f"ngram_widths and pad_width must fit in 32 bits, got {list(widths)} and {pad_width}"
        )
    filler = 1 + len(texts[0]) + max(map(len, texts[1:]))
    options = (np.array([*widths, 0], np.int64), pad_width, keeps_short, objects(texts))

    def handler(tokens: Array, bounds: Array) -> list[Array]:
        splits, wide = np.zeros(len(bounds), np.int64), bounds.astype(np.int64)
        if not (len(bounds) and wide[0] == 0 and wide[-1] == len(tokens)):
            checked_splits(bounds, len(tokens), "data_splits")
        arguments = (tokens.ravel(), wide, len(wide) - 1, *options, splits)
        # With no tokens at all, TensorFlow makes no n-grams of padding alone.
        if (count := text.make_ngrams(*arguments, splits, 0) if len(tokens) else 0) < 0:
            checked_splits(bounds, len(tokens), "data_splits")
            raise InvalidArgumentError("Pad width should be >= 0 when preserve_short_sequences is True")
        copies = min(sum(widths) + 1, count)  # of any one token
        check_text(count * (8 + widest * filler) + copies * text.total_size(arguments[0], len(tokens)))
        grams = np.empty(count, object)
        if count:
            text.make_ngrams(*arguments, grams, count)
        return [grams, splits.astype(bounds.dtype, copy=False)]

    return handler


def pieces_of(strings: Array, starts: Array, ends: Array) -> Array:
    """`string[start:end]` for int64 bounds that are within it. A single string serves all of them."""
    pieces = np.empty(starts.shape, object)
    text.cut_pieces(strings.ravel(), strings.size != 1, starts.ravel(), ends.ravel(), pieces.size, pieces)
    return pieces


def _characters(strings: Array) -> tuple[Array, Array, Array]:
    """The offsets of the characters of all strings end to end; and each string's first character and their number.

    A string that repeats is there once, since one text is often broadcast against all its positions.
    """
    distinct = {string: number for number, string in enumerate(dict.fromkeys(items_of(strings)))}
    bounds = np.cumsum([0, *map(len, distinct)])
    begins = np.frombuffer(b"".join([*distinct, b"\0"]), np.uint8) & 0xC0 != 0x80
    begins[bounds] = True
    offsets, numbers = np.flatnonzero(begins), mapped(distinct.__getitem__, strings, np.int64)
    firsts = offsets.searchsorted(bounds)
    return offsets, firsts[numbers], np.diff(firsts)[numbers]


@handles("strings.substring")
def substring(strings: Array, positions: Array, sizes: Array, *, unit: str) -> list[Array]:
    """The operands have one shape. In TensorFlow a negative size takes the rest of the bytes, but no characters."""
    shape, in_bytes = strings.shape, unit == "BYTE"
    strings, positions, sizes = strings.ravel(), positions.ravel(), sizes.ravel()
    if in_bytes:
        lengths = mapped(len, strings, np.int64)
    else:
        offsets, firsts, lengths = _characters(strings)
    starts = positions + lengths * (positions < 0)
    if (is_bad := (starts < 0) | (starts > lengths) | ((positions < 0) & (sizes < 0) & (not in_bytes))).any():
        bad = int(is_bad.argmax())
        raise InvalidArgumentError(
            f"pos {positions[bad]} out of range for string '{quoted(strings[bad])}' at index {bad}"
        )
    ends = starts + np.minimum(np.where(sizes < 0, lengths * in_bytes, sizes), lengths - starts)
    if not in_bytes:
        starts, ends = (offsets[firsts + bound] - offsets[firsts] for bound in (starts, ends))
    return [pieces_of(strings, starts, ends).reshape(shape)]


@handles("strings.encode_base64")
def encode_base64(strings: Array, *, pad: bool) -> list[Array]:
    return [mapped(lambda string: base64.urlsafe_b64encode(string).rstrip(b"" if pad else b"="), strings)]


def _from_base64(string: bytes) -> bytes:
    digits = string.removesuffix(b"=").removesuffix(b"=") if len(string) % 4 == 0 else string
    if not _WEB_SAFE_BASE64.fullmatch(digits):
        raise InvalidArgumentError(f"Invalid character found in base64, which must be web-safe: '{quoted(string)}'")
    try:
        return base64.urlsafe_b64decode(digits + b"==")
    except binascii.Error:
        raise InvalidArgumentError(f"Base64 string length cannot be 1 modulo 4: '{quoted(string)}'") from None


@handles("strings.decode_base64")
def decode_base64(strings: Array) -> list[Array]:
    return [mapped(_from_base64, strings)]
