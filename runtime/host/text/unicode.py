"""Between encoded text and code points, with ICU's treatment of bad bytes."""

from __future__ import annotations

import codecs
import functools
import itertools
import re
from collections.abc import Iterator
from typing import Any

import numpy as np

from graphkiln._formats.optional import optional_library
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.limits import check_allocation
from graphkiln.ir.types import DType
from graphkiln.runtime.host.arrays import checked_splits, items_of, mapped, objects, quoted, splits_of
from graphkiln.runtime.host.dispatch import handles
from graphkiln.runtime.host.text.scripts import SCRIPT_CODES, UNKNOWN_SCRIPT
from graphkiln.runtime.host.text.strings import pieces_of

_CONTROL = re.compile("[\x00-\x1f]")
_BYTE_ORDER_MARK = "\ufeff"
_BAD = "\ud800"
"""Stands for bytes that are no character. No codec gives a lone surrogate."""
_LONGER_IN_UTF8 = (0x80, 0x800, 0x10000)
_MARK_BAD = "graphkiln.mark"
_KNOWN_SCRIPTS = np.zeros(0x110001, np.uint8)
"""Two more than the script of each code point that has been met. The last stands for all numbers that are none."""


def _mark(error: Any) -> tuple[str, int]:
    # ICU reads the bytes that Windows leaves undefined as control characters.
    byte = error.object[error.start]
    return chr(byte) if error.encoding == "charmap" and 0x80 <= byte < 0xA0 else _BAD, error.end


codecs.register_error(_MARK_BAD, _mark)


@functools.lru_cache(64)
def _codec_named(encoding: str) -> str:
    try:
        b"a".decode(encoding, "ignore")  # refuses codecs that are not for text
        return codecs.lookup(encoding).name
    except (LookupError, ValueError):
        raise InvalidArgumentError(f"Could not create converter for input encoding: {encoding}") from None


def _without_mark(string: bytes, codec: str) -> tuple[bytes, str]:
    """With no byte order in its name or in a mark, ICU takes an encoding to be big-endian."""
    if codec not in ("utf-16", "utf-32"):
        return string, codec
    for ordered in (f"{codec}-le", f"{codec}-be"):
        if string.startswith(mark := _BYTE_ORDER_MARK.encode(ordered)):
            return string[len(mark) :], ordered
    return string, f"{codec}-be"


def _marked(string: bytes, encoding: str, errors: str) -> str:
    string, codec = _without_mark(string, _codec_named(encoding))
    text = string.decode(codec, _MARK_BAD)
    if errors == "strict" and _BAD in text:
        raise InvalidArgumentError(f"Invalid formatting on input string '{quoted(string)}'")
    return text


def _repaired(text: str, errors: str, replacement: int, replace_controls: bool) -> str:
    text = _CONTROL.sub(_BAD, text) if replace_controls else text
    return text.replace(_BAD, "" if errors == "ignore" else chr(replacement))


def _utf8_bounds(points: Array) -> Array:
    """Where each code point begins in UTF-8, and where the last ends."""
    return splits_of(np.digitize(points, _LONGER_IN_UTF8) + 1)


def _byte_starts(string: bytes, encoding: str) -> Iterator[int]:
    """Where each character, good or bad, begins."""
    rest, codec = _without_mark(string, _codec_named(encoding))
    view, position, skipped = memoryview(rest), 0, len(string) - len(rest)
    while position < len(rest):
        try:
            good, bad = str(view[position:], codec), 0
        except UnicodeDecodeError as error:
            good, bad = str(view[position : position + error.start], codec), error.end - error.start
        for size in [*(len(character.encode(codec)) for character in good), *[bad] * bool(bad)]:
            yield position and position + skipped
            position += size


@handles("unicode.decode")
def decode(
    strings: Array, *, encoding: str, errors: str, replacement: int, replace_controls: bool, splits_dtype: DType,
    with_offsets: bool,
) -> list[Array]:  # fmt: skip
    marked = [_marked(string, encoding, errors) for string in items_of(strings)]
    texts = [_repaired(text, errors, replacement, replace_controls) for text in marked]
    check_allocation(sum(map(len, texts)) * (8 if with_offsets else 4), "the code points")
    points = np.frombuffer("".join(texts).encode("utf-32-le", "surrogatepass"), np.int32)
    results = [splits_of(np.fromiter(map(len, texts), np.int64), splits_dtype.numpy), points]
    if with_offsets and texts == marked and _codec_named(encoding) == "utf-8":
        bounds, splits = _utf8_bounds(points), results[0]
        results.append(bounds[:-1] - bounds[splits[:-1]].repeat(np.diff(splits)))
    elif with_offsets:
        starts = itertools.chain.from_iterable(_byte_starts(string, encoding) for string in items_of(strings))
        is_kept = (bool(_repaired(character, errors, replacement, replace_controls)) for character in "".join(marked))
        results.append(np.fromiter(itertools.compress(starts, is_kept) if errors == "ignore" else starts, np.int64))
    return results


@handles("unicode.transcode")
def transcode(
    strings: Array, *, encoding: str, errors: str, replacement: int, replace_controls: bool, output: str
) -> list[Array]:
    def convert(string: bytes) -> bytes:
        if errors == "strict" and replace_controls and _CONTROL.search(_marked(string, encoding, errors)):
            raise InvalidArgumentError(f"Invalid formatting on input string '{quoted(string)}': a control character")
        return _repaired(_marked(string, encoding, errors), errors, replacement, replace_controls).encode(
            output, "replace"
        )

    return [mapped(convert, strings)]


@handles("unicode.encode")
def encode(points: Array, splits: Array, *, errors: str, replacement: int, output: str) -> list[Array]:
    bounds = checked_splits(splits, len(points), "input_splits")
    is_bad = (points < 0) | (points > 0x10FFFF) | (points >> 11 == 0xD800 >> 11)
    if errors == "strict" and is_bad.any():
        raise InvalidArgumentError(f"Code point is out of range for Unicode, or is a surrogate: {points[is_bad][0]}")
    text = np.where(is_bad, ord(_BAD), points).astype("<u4").tobytes().decode("utf-32-le", "surrogatepass")
    if output == "UTF-8" and not is_bad.any():
        cuts = _utf8_bounds(points)[bounds]
        return [pieces_of(objects([text.encode()]), cuts[:-1], cuts[1:])]
    rows = (
        _repaired(text[start:end], errors, replacement, False) for start, end in itertools.pairwise(bounds.tolist())
    )
    return [objects(row.encode(output, "replace") for row in rows)]


@functools.cache
def _any_script() -> Any:
    re2 = optional_library("re2", "UnicodeScript", "google-re2")
    return re2.compile("|".join(rf"(\p{{{name}}})" for name in SCRIPT_CODES).encode())


def _script_of(point: int) -> int:
    if not 0 <= point <= 0x10FFFF:
        return -1
    found = _any_script().fullmatch(chr(point).encode("utf-8", "surrogatepass"))
    return list(SCRIPT_CODES.values())[found.lastindex - 1] if found else UNKNOWN_SCRIPT


@handles("unicode.script")
def script(points: Array) -> list[Array]:
    places = np.minimum(points.ravel().view(np.uint32), 0x110000)
    for point in set(places[_KNOWN_SCRIPTS.take(places) == 0].tolist()):
        _KNOWN_SCRIPTS[point] = _script_of(point) + 2
    return [_KNOWN_SCRIPTS.take(places).reshape(points.shape) - np.int32(2)]
