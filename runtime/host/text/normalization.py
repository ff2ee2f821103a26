"""Unicode's normal forms, and the way back from an offset in the result. Bytes that are no UTF-8 stay as they are."""

from __future__ import annotations

import functools
import itertools
import re
import unicodedata
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from graphkiln.ir.attributes import Array, bytes_to_text, text_to_bytes
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.host.arrays import checked_splits, items_of, mapped
from graphkiln.runtime.host.dispatch import handles

_IGNORABLE = re.compile(
    "[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b-\u200f\u202a-\u202e\u2060-\u206f\u3164\ufe00-\ufe0f"
    "\ufeff\uffa0\ufff0-\ufff8\U0001bca0-\U0001bca3\U0001d173-\U0001d17a\U000e0000-\U000e0fff]"
)
"""Default_Ignorable_Code_Point, the one property here that `unicodedata` lacks."""
_BEYOND_ASCII = re.compile("[^\0-\x7f]")


@handles("normalization.normalize")
def normalize(strings: Array, *, form: Any) -> list[Array]:
    return [
        mapped(
            lambda raw: raw if raw.isascii() else text_to_bytes(unicodedata.normalize(form, bytes_to_text(raw))),
            strings,
        )
    ]


@functools.lru_cache(1 << 16)
def _folded(character: str) -> str:
    """Its NFKC_Casefold, which is where these steps settle."""
    before, text = None, character
    while text != before:
        before, text = text, unicodedata.normalize("NFKC", _IGNORABLE.sub("", text.casefold()))
    return text


@handles("normalization.fold_case")
def fold_case(strings: Array) -> list[Array]:
    def fold(raw: bytes) -> bytes:
        return text_to_bytes(
            unicodedata.normalize("NFC", _BEYOND_ASCII.sub(lambda found: _folded(found[0]), bytes_to_text(raw)))
        )

    return [mapped(lambda raw: raw.lower() if raw.isascii() else fold(raw.lower()), strings)]


@functools.cache
def _composing() -> list[set[str]]:
    """The characters that may be composed with one that follows, and with one that goes before."""
    parts = {chr(point): unicodedata.normalize("NFD", chr(point)) for point in range(0x20000)}
    pairs = [text for whole, text in parts.items() if len(text) > 1 and unicodedata.is_normalized("NFC", whole)]
    return [{unicodedata.normalize("NFC", text[:-1]) for text in pairs}, {text[-1] for text in pairs}]


class _Source(NamedTuple):
    """An element of an offsets map."""

    string: bytes
    form: Any

    def _stretches(self, normal: Callable[[str], str]) -> Iterator[str]:
        """Those that ICU normalises each by itself. Neighbours are in one if each could combine on that side."""
        (leads, follows), text, start = (
            _composing() if self.form.endswith("C") else ("", ""),
            bytes_to_text(self.string),
            0,
        )
        for end, (before, after) in enumerate(itertools.pairwise(map(normal, text)), 1):
            last_class = unicodedata.combining(unicodedata.normalize("NFD", before)[-1])
            is_open = last_class > 1 or before[-1] in leads or before[-1] in follows
            if not (is_open and (after[0] in follows or unicodedata.combining(after[0]))):
                yield text[start:end]
                start = end
        yield text[start:]

    def offsets(self) -> list[int]:
        """For each byte of the result, and for its end. Inside a stretch that changed, that is where it ended."""
        normal, offsets, start = functools.partial(unicodedata.normalize, self.form), list[int](), 0
        for stretch in [bytes_to_text(self.string)] if self.string.isascii() else self._stretches(normal):
            old, new = text_to_bytes(stretch), text_to_bytes(normal(stretch))
            offsets += range(start, start + len(old)) if old == new else [start] + [start + len(old)] * (len(new) - 1)
            start += len(old)
        return [*offsets, start]


@handles("normalization.offsets_map")
def offsets_map(strings: Array, *, form: str) -> list[Array]:
    return [mapped(lambda string: _Source(string, form), strings)]


@handles("normalization.source_offsets")
def source_offsets(maps: Array, offsets: Array, splits: Array) -> list[Array]:
    """A row with no offsets has no map either."""
    bounds, sources = np.unique(checked_splits(splits, len(offsets), "input_offsets_splits")), items_of(maps)
    if len(sources) != len(bounds) - 1 or not all(isinstance(source, _Source) for source in sources):
        raise InvalidArgumentError(f"expected an offsets map for each of the {len(bounds) - 1} rows that have offsets")
    found = np.empty_like(offsets)
    for source, (start, end) in zip(sources, itertools.pairwise(bounds)):
        found[start:end] = np.take(source.offsets(), offsets[start:end], mode="clip")
    return [found]
