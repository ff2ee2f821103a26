"""Regular expressions, in RE2's syntax and with its matching in linear time."""

from __future__ import annotations

import contextlib
import functools
import re

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.host.arrays import check_text, mapped, only_item, quoted
from graphkiln.runtime.host.dispatch import handles
from graphkiln.runtime.host.kernels import matching, text
from graphkiln.runtime.host.text.re2_binding import Regex, compiled
from graphkiln.runtime.host.text.strings import check_tokens, pieces_of

_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)
_GOOD_REWRITE = re.compile(rb"(?:[^\\]|\\[0-9\\])*")


@handles("regexes.full_match")
def full_match(strings: Array, pattern: Array) -> list[Array]:
    flags = np.empty(strings.shape, bool)
    compiled(only_item(pattern, "Pattern")).run(matching.match_whole, strings.ravel(), strings.size, flags)
    return [flags]


@functools.lru_cache(256)
def _read_rewrite(rewrite: bytes) -> tuple[Array, int]:
    """Its bytes up to the first bad escape, and the highest group that it names."""
    highest = max((int(part) for part in _ESCAPE.findall(rewrite) if part.isdigit()), default=0)
    return np.frombuffer(_GOOD_REWRITE.findall(rewrite)[0], np.uint8), highest


@handles("regexes.replace")
def replace(strings: Array, pattern: Array, rewrite: Array, *, everywhere: bool) -> list[Array]:
    """RE2's Replace and GlobalReplace, with their ways of ignoring a bad rewrite."""
    regex, (new, highest) = compiled(only_item(pattern, "Pattern")), _read_rewrite(only_item(rewrite, "Rewrite"))
    flat, results = strings.ravel(), strings.copy()
    if highest > regex.groups or not (everywhere or len(new) == len(rewrite.item())):
        return [results]
    arguments = (flat, flat.size, new, len(new), everywhere, np.empty((highest + 1, 2), np.int64), highest + 1, results)
    check_text(size := text.total_size(flat, flat.size))
    room, needed = -1, 2 * size + 1024
    while needed > room:
        room = needed
        check_text(needed := regex.run(matching.replace_matches, *arguments, np.empty(room, np.uint8), room))
    return [results]


def spans_between(strings: Array, delimiter: Regex, kept: Regex, group: int = 0) -> tuple[Array, Array, Array]:
    """The starts, ends and row splits of what is between the delimiters, and of those that are to be kept."""
    check_tokens(size := text.total_size(strings, len(strings)))
    spans, splits, groups = np.empty((size, 2), np.int64), np.zeros(len(strings) + 1, np.int64), np.empty(4, np.int64)
    row = delimiter.run(matching.split_at_matches, kept.address, strings, len(strings), groups, group, splits, spans)
    if row >= 0:
        raise InvalidArgumentError(f"the delimiter matches an empty string in '{quoted(strings[row])}'")
    return spans[: splits[-1], 0].copy(), spans[: splits[-1], 1].copy(), splits


def tokens_at(strings: Array, starts: Array, ends: Array, splits: Array) -> Array:
    return pieces_of(strings.repeat(splits[1:] - splits[:-1]), starts, ends)


@functools.lru_cache(256)
def _delimiter(pattern: bytes) -> tuple[Regex, int]:
    """It is the first group. That is usually the whole pattern, and then RE2 need not look for it."""
    if not compiled(pattern).groups:
        return compiled(rb"[^\s\S]"), 0
    with contextlib.suppress(InvalidArgumentError):
        if pattern.startswith(b"(") and pattern.endswith(b")"):
            return compiled(pattern[1:-1]), 0
    return compiled(pattern), 1


@handles("regexes.split")
def split(strings: Array, pattern: Array, kept: Array) -> list[Array]:
    delimiter, group = _delimiter(only_item(pattern, "Pattern"))
    strings = mapped(lambda string: string.partition(b"\0")[0], strings.ravel())  # TF-Text reads C strings
    starts, ends, splits = spans_between(strings, delimiter, compiled(only_item(kept, "Pattern")), group)
    return [tokens_at(strings, starts, ends, splits), starts, ends, splits]
