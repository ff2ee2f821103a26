"""Measuring, cutting, joining and comparing strings, which are arbitrary bytes."""

from __future__ import annotations

import base64
import binascii
import functools
import math
import re
from collections.abc import Sequence

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import DType
from graphkiln.runtime.host_ops import host_op
from graphkiln.runtime.host_ops.arrays import (
    checked_splits,
    items_of,
    mapped,
    objects,
    only_item,
    positions_in_rows,
    quoted,
    sparse_rows,
    splits_of,
)
from graphkiln.runtime.host_ops.kernels import text

_CONTINUATION_BYTES = bytes(range(0x80, 0xC0))
_CHARACTER = re.compile(rb"[\x00-\xff][\x80-\xbf]*")
_WEB_SAFE_BASE64 = re.compile(rb"[A-Za-z0-9_-]*")
_SINGLE_BYTES = objects(bytes([value]) for value in range(256))


@host_op
def length(strings: Array, *, unit: str) -> list[Array]:
    if unit == "BYTE":
        return [mapped(len, strings, np.int32)]
    # TensorFlow counts the bytes that begin a character, so text that is not valid UTF-8 has a length too.
    return [mapped(lambda string: len(string.translate(None, _CONTINUATION_BYTES)), strings, np.int32)]


@host_op
def strip(strings: Array) -> list[Array]:
    return [mapped(bytes.strip, strings)]


@host_op
def change_case(strings: Array, *, upper: bool, is_utf8: bool) -> list[Array]:
    if not is_utf8:
        return [mapped(bytes.upper if upper else bytes.lower, strings)]
    change = str.upper if upper else str.lower
    # TensorFlow hands ICU a C string, which ends at the first NUL.
    return [mapped(lambda string: change(string.partition(b"\0")[0].decode(errors="replace")).encode(), strings)]


@host_op
def equal(a: Array, b: Array, *, wanted: bool) -> list[Array]:
    """The operands have one shape, or one of them has a single element."""
    flags = np.empty(a.shape if b.size == 1 and a.ndim >= b.ndim else np.broadcast_shapes(a.shape, b.shape), bool)
    text.equal_strings(a.ravel(), a.size != 1, b.ravel(), b.size != 1, flags.size, wanted, flags)
    return [flags]


@host_op
def ranks(strings: Array) -> list[Array]:
    """Integers that sort and compare as the strings do."""
    places = {string: place for place, string in enumerate(sorted(set(items_of(strings))))}
    return [mapped(places.__getitem__, strings, np.int64)]


def joined_runs(strings: Array, starts: Array, ends: Array, separator: bytes) -> Array:
    """`separator.join(strings[start:end])` for each pair of int64 bounds, which the caller has checked."""
    joined = np.empty(len(starts), object)
    text.join_runs(strings.ravel(), starts.ravel(), ends.ravel(), len(starts), objects([separator]), joined)
    return joined


def joined_last_axis(strings: Array, separator: bytes) -> Array:
    *shape, width = strings.shape
    bounds = np.arange(math.prod(shape) + 1) * width
    return joined_runs(strings, bounds[:-1], bounds[1:], separator).reshape(shape)


@host_op
def join(*parts: Array, separator: bytes) -> list[Array]:
    shapes = {part.shape for part in parts if part.ndim}
    if len(shapes) > 1:
        raise InvalidArgumentError(f"Input shapes do not match: {' vs. '.join(str(list(s)) for s in sorted(shapes))}")
    stacked = np.empty((*next(iter(shapes), ()), len(parts)), object)
    for position, part in enumerate(parts):
        stacked[..., position] = part
    return [joined_last_axis(stacked, separator)]


@host_op
def join_last_axis(strings: Array, *, separator: bytes) -> list[Array]:
    return [joined_last_axis(strings, separator)]


@host_op
def join_segments(rows: Array, ids: Array, count: Array, *, separator: bytes) -> list[Array]:
    """`rows` is a matrix, and each of `ids` is below `count`."""
    splits = splits_of(np.bincount(ids, minlength=int(count)))
    columns = rows[ids.argsort(kind="stable")].T
    offsets = np.arange(len(columns)) * len(rows)
    starts, ends = (np.add.outer(bounds, offsets) for bounds in (splits[:-1], splits[1:]))
    return [joined_runs(columns, starts.ravel(), ends.ravel(), separator).reshape(starts.shape)]


@functools.lru_cache(64)
def _byte_set(members: bytes) -> Array:
    flags = np.zeros(256, bool)
    flags[list(members)] = True
    return flags


def _split_at_bytes(strings: Array, delimiters: bytes, *, skip_empty: bool) -> list[Array]:
    lengths = np.empty(len(strings), np.int64)
    arguments = (strings.ravel(), len(strings), _byte_set(delimiters), skip_empty, lengths)
    tokens = np.empty(text.split_at_bytes(*arguments, lengths, 0), object)
    text.split_at_bytes(*arguments, tokens, len(tokens))
    return sparse_rows(lengths, tokens)


@host_op
def split_at_any(strings: Array, delimiter: Array, *, skip_empty: bool) -> list[Array]:
    """Each byte of the delimiter is one. With none, each byte of a string is a token."""
    if delimiters := only_item(delimiter, "delimiter"):
        return _split_at_bytes(strings, delimiters, skip_empty=skip_empty)
    tokens = _SINGLE_BYTES.take(np.frombuffer(b"".join(strings.tolist()), np.uint8))
    return sparse_rows(mapped(len, strings, np.int64), tokens)


@host_op
def split(strings: Array, separator: Array, *, most_splits: int) -> list[Array]:
    """As `bytes.split`, except that a limit of 0 is none."""
    between = only_item(separator, "sep") or None
    rows = [string.split(between, most_splits if most_splits > 0 else -1) for string in strings.tolist()]
    return sparse_rows(np.fromiter(map(len, rows), np.int64, len(rows)), objects(t for row in rows for t in row))


def _padded_rows(tokens: Array, lengths: Array, width: int, pads: Sequence[bytes]) -> Array:
    """Each row between `width` left and right pads."""
    rows, _ = positions_in_rows(lengths)
    runs = np.stack([lengths + width, np.full_like(lengths, width)], 1).ravel()
    padded = np.tile(objects(pads), len(lengths)).repeat(runs)
    padded[np.arange(len(tokens)) + (2 * rows + 1) * width] = tokens
    return padded


@host_op
def ngrams(
    tokens: Array, splits: Array, *, separator: bytes, widths: Sequence[int], pads: Sequence[bytes], pad_width: int,
    keeps_short: bool, splits_dtype: DType,
) -> list[Array]:  # fmt: skip
    """Every n-gram is a run of the tokens with their rows padded for the widest. A row's go width by width."""
    bounds = checked_splits(splits, len(tokens), "data_splits")
    lengths, sizes = bounds[1:] - bounds[:-1], np.array(widths, np.int64)
    if not len(tokens):  # TensorFlow then makes no n-grams of padding alone
        return [tokens, np.zeros(len(bounds), splits_dtype.numpy)]
    margins = sizes - 1 if pad_width < 0 else np.minimum(sizes - 1, pad_width)
    counts = np.maximum(lengths[:, None] + (2 * margins - sizes + 1), 0)
    sizes, margins = np.broadcast_arrays(sizes, margins, counts)[:2] if keeps_short else (sizes, margins)
    if keeps_short:  # one more width for each row: all of it, if it has no other n-gram
        is_short = (lengths > 0) & ~counts.any(1)
        if pad_width < 0 and is_short.any():
            raise InvalidArgumentError("Pad width should be >= 0 when preserve_short_sequences is True")
        margin = max(pad_width, 0)
        extras = (is_short, lengths + 2 * margin, np.full_like(lengths, margin))
        counts, sizes, margins = (np.column_stack(pair) for pair in zip((counts, sizes, margins), extras))
    firsts = bounds[:-1, None] - margins
    if widest := int(margins.max(initial=0)):
        tokens = _padded_rows(tokens, lengths, widest, pads)
        firsts += (2 * np.arange(len(lengths))[:, None] + 1) * widest
    flat = counts.ravel()
    offsets = splits_of(flat)
    starts = (firsts.ravel() - offsets[:-1]).repeat(flat) + np.arange(offsets[-1])
    ends = starts + (sizes if sizes.size == 1 else np.broadcast_to(sizes, counts.shape).ravel().repeat(flat))
    return [joined_runs(tokens, starts, ends.ravel(), separator), splits_of(counts.sum(1), splits_dtype.numpy)]


def _substring(string: bytes, position: int, size: int, in_characters: bool) -> bytes:
    units = _CHARACTER.findall(string) if in_characters else string
    start = position + len(units) if position < 0 else position
    if not 0 <= start <= len(units):
        raise InvalidArgumentError(f"pos {position} out of range for string b'{quoted(string)}'")
    part = units[start:] if size < 0 else units[start : start + size]
    return part if isinstance(part, bytes) else b"".join(part)


@host_op
def substring(strings: Array, positions: Array, sizes: Array, *, unit: str) -> list[Array]:
    """The operands have one shape."""
    triples = zip(items_of(strings), items_of(positions), items_of(sizes))
    return [objects((_substring(*triple, unit != "BYTE") for triple in triples), strings.shape)]


@host_op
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


@host_op
def decode_base64(strings: Array) -> list[Array]:
    return [mapped(_from_base64, strings)]
