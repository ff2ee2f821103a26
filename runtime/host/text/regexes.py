"""Regular expressions, in RE2's syntax and with its matching in linear time."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable
from typing import Any

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.limits import get_limits
from graphkiln.runtime.host.arrays import (
    check_text,
    items_of,
    mapped,
    only_item,
    optional_library,
    quoted,
    text_bytes,
)
from graphkiln.runtime.host.dispatch import handles

_ESCAPE = re.compile(rb"\\(.?)", re.DOTALL)
_ASCII_ESCAPE = rb"\\[ -/:-@\[-`{-~sdwtnr]"
_ASCII_SET = re.compile(
    rb"(?:\[\^?+(?:[ -Z^-~]|(?<!-)\[:[a-z]+:\]|%s)+\]|%s|\\[SDW])(\+?)" % (_ASCII_ESCAPE, _ASCII_ESCAPE)
)
"""One set of ASCII characters or its complement, or runs of that: how text is usually cleaned. Python's `re` then needs
no call for each match, and cannot backtrack; RE2 still says what is in the set."""
_BEYOND_ASCII = rb"[\xc2-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}|[\xf0-\xf4][\x80-\xbf]{3}"
"""What RE2 takes for a character in a set that holds all beyond ASCII, which includes overlong forms."""
_ONE_CHARACTER = re.compile(
    rb"[\xc2-\xdf][\x80-\xbf]|(?:\xe0[\xa0-\xbf]|[\xe1-\xef][\x80-\xbf])[\x80-\xbf]"
    rb"|(?:\xf0[\x90-\xbf]|[\xf1-\xf3][\x80-\xbf]|\xf4[\x80-\x8f])[\x80-\xbf]{2}|.",
    re.DOTALL,
)


@functools.lru_cache(256)
def _compiled(pattern: bytes) -> Any:
    re2 = optional_library("re2", "a regular expression", "google-re2")
    options = re2.Options()
    options.log_errors = False
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0] if isinstance(error.args[0], str) else quoted(error.args[0])
        raise InvalidArgumentError(f"Invalid pattern: {quoted(pattern)}, error: {reason}") from None


@handles("regexes.full_match")
def full_match(strings: Array, pattern: Array) -> list[Array]:
    matches = _compiled(only_item(pattern, "Pattern")).fullmatch
    return [mapped(lambda string: matches(string) is not None, strings, bool)]


def _pieces(rewrite: bytes) -> tuple[list[bytes | int], bool]:
    """Text and the numbers of groups, up to the first bad escape; and whether there is none."""
    pieces: list[bytes | int] = []
    for position, part in enumerate(_ESCAPE.split(rewrite)):
        if position % 2 and not (part.isdigit() or part == b"\\"):
            return pieces, False
        pieces.append(int(part) if position % 2 and part.isdigit() else part)
    return pieces, True


@functools.lru_cache(256)
def _replacer(pattern: bytes, rewrite: bytes, everywhere: bool) -> Callable[[bytes], bytes]:
    """RE2's own Replace and GlobalReplace. The package's `sub` has Python's rules for escapes and empty matches."""
    regex, (pieces, is_valid) = _compiled(pattern), _pieces(rewrite)
    highest = max((int(part) for part in _ESCAPE.findall(rewrite) if part.isdigit()), default=0)
    if highest > regex.groups or not (is_valid or everywhere):
        return lambda string: string
    if (found := _ASCII_SET.fullmatch(pattern)) and all(isinstance(piece, bytes) for piece in pieces):
        members = bytes(byte for byte in range(128) if regex.fullmatch(bytes([byte])))
        literal = b"".join(piece for piece in pieces if isinstance(piece, bytes)).replace(b"\\", b"\\\\")
        one = b"[%s]" % re.escape(members) if members else b"(?!)"
        one = b"(?:%s|%s)" % (one, _BEYOND_ASCII) if regex.fullmatch("é".encode()) else one
        return functools.partial(re.compile(one + found[1] * 2).sub, literal, count=not everywhere)
    search = regex.search

    def replace(string: bytes) -> bytes:
        parts, position, last_end = [], 0, -1
        while position <= len(string) and (found := search(string, position)):
            start, end = found.span()
            parts.append(string[position:start])
            if start == end == last_end:  # an empty match may not touch the one before it
                character = _ONE_CHARACTER.match(string, position)
                parts.append(character[0] if character else b"")
                position = character.end() if character else position + 1
                continue
            parts += [(found.group(piece) or b"") if isinstance(piece, int) else piece for piece in pieces]
            position = last_end = end
            if not everywhere:
                break
        return b"".join([*parts, string[position:]])

    return replace


@handles("regexes.replace")
def replace(strings: Array, pattern: Array, rewrite: Array, *, everywhere: bool) -> list[Array]:
    old, new = only_item(pattern, "Pattern"), only_item(rewrite, "Rewrite")
    if len(new) > 1:
        size = text_bytes(strings)
        kept, matches = size * (1 + new.count(b"\\")), strings.size + size * everywhere
        if everywhere and kept + matches * len(new) > get_limits().allocation_bytes:
            matches = sum(1 for string in items_of(strings) for _ in _compiled(old).finditer(string))
        check_text(kept + matches * len(new))
    return [mapped(_replacer(old, new, everywhere), strings)]
