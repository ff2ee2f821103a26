"""The loops around RE2's `Match`, for a whole array of strings.

A `regex` is the address of that method, its object, and a byte for each byte value that says what match begins there.
`groups` is where the method leaves a size and an address for each group.
"""

from __future__ import annotations

from graphkiln.runtime.host.kernels.jit import Kernel
from graphkiln.runtime.host.kernels.machine import (
    Address,
    ask,
    character_size,
    copy,
    load8,
    new_string,
    put,
    set_word,
    size_of,
    store8,
    text_of,
    word,
)

UNKNOWN, NO_MATCH, ONE_BYTE, RUN = range(4)
"""What begins at a byte. A run takes every byte of its kind, and perhaps some of the kinds that may match."""
_ANYWHERE, _WHOLE = 0, 2
_BACKSLASH, _ZERO = b"\\0"


def _kind(regex: Address, at: Address) -> int:
    return load8(regex + 16 + load8(at))


def _is_match(regex: Address, text: Address, size: int) -> int:
    if not text:  # it was no string, and a matcher in Python would swallow that error
        return 0
    if size == 1 and _kind(regex, text) != UNKNOWN:
        return _kind(regex, text) != NO_MATCH
    return ask(word(regex, 0), word(regex, 1), size, text, 0, size, _WHOLE, 0, 0)


def _search(regex: Address, text: Address, size: int, start: int, groups: Address, count: int) -> int:
    while start < size and _kind(regex, text + start) == NO_MATCH:
        start += 1
    if start < size and _kind(regex, text + start) != UNKNOWN:
        end, is_run = start + 1, _kind(regex, text + start) == RUN
        while is_run and end < size and _kind(regex, text + end) == RUN:
            end += 1
        if not is_run or end == size or _kind(regex, text + end) == NO_MATCH:
            for group in range(count):
                set_word(groups, 2 * group, end - start)
                set_word(groups, 2 * group + 1, text + start)
            return 1
    if not text or (start == size and load8(regex + 16) != UNKNOWN):
        return 0
    return ask(word(regex, 0), word(regex, 1), size, text, start, size, _ANYWHERE, groups, count)


@Kernel
def match_whole(regex: Address, strings: Address, count: int, flags: Address) -> None:
    for row in range(count):
        store8(flags + row, _is_match(regex, text_of(word(strings, row)), size_of(word(strings, row))))


def _written(buffer: Address, room: int, used: int, text: Address, size: int) -> int:
    if size == 1 and used < room:
        store8(buffer + used, load8(text))
    elif size and used + size <= room:
        copy(buffer + used, text, size)
    return used + size


def _rewritten(buffer: Address, room: int, used: int, rewrite: Address, end: Address, groups: Address) -> int:
    while rewrite < end:
        is_escape = load8(rewrite) == _BACKSLASH
        rewrite += is_escape
        if is_escape and load8(rewrite) != _BACKSLASH:
            group = groups + 16 * (load8(rewrite) - _ZERO)
            used = _written(buffer, room, used, word(group, 1), word(group, 0))
        else:
            used = _written(buffer, room, used, rewrite, 1)
        rewrite += 1
    return used


@Kernel
def replace_matches(
    regex: Address, strings: Address, count: int, rewrite: Address, rewrite_size: int, everywhere: int, groups: Address,
    group_count: int, results: Address, buffer: Address, room: int,
) -> int:  # fmt: skip
    """Gives the size of all the strings that change, and makes those that there is `room` for in the buffer.

    It stops counting at several times that, so that results which are past the limit take little time to refuse.
    """
    used = 0
    for row in range(count):
        text, size = text_of(word(strings, row)), size_of(word(strings, row))
        first, position, kept = used, 0, -1
        while position <= size and _search(regex, text, size, position, groups, group_count):
            start = word(groups, 1) - text
            if start == kept and not word(groups, 0):  # an empty match may not touch the one before it
                position += character_size(text + position, True)
                continue
            kept = kept if kept > 0 else 0
            used = _written(buffer, room, used, text + kept, start - kept)
            used = _rewritten(buffer, room, used, rewrite, rewrite + rewrite_size, groups)
            if used > 8 * room:
                return used
            kept = start + word(groups, 0)
            position = kept if everywhere else size + 1
        if kept >= 0:
            used = _written(buffer, room, used, text + kept, size - kept)
            if used <= room:
                put(results, row, new_string(buffer + first, used - first))
    return used


def _noted(spans: Address, total: int, start: int, end: int) -> int:
    if end > start:
        set_word(spans, 2 * total, start)
        set_word(spans, 2 * total + 1, end)
    return total + (end > start)


@Kernel
def split_at_matches(
    regex: Address, keeps: Address, strings: Address, count: int, groups: Address, group: int, splits: Address,
    spans: Address,
) -> int:  # fmt: skip
    """Write the start and end of each token, of which a byte has at most one. Gives the row of an empty match, or -1.

    `group` is the delimiter, which is a token too if `keeps` matches it. Each search takes the rest for a whole text.
    """
    total = 0
    for row in range(count):
        text, size, position = text_of(word(strings, row)), size_of(word(strings, row)), 0
        while _search(regex, text + position, size - position, 0, groups, group + 1):
            if not word(groups, 0) or not word(groups, 2 * group + 1):
                return row
            start = word(groups, 2 * group + 1) - text
            total = _noted(spans, total, position, start)
            if _is_match(keeps, text + start, word(groups, 2 * group)):
                total = _noted(spans, total, start, start + word(groups, 2 * group))
            position = word(groups, 1) + word(groups, 0) - text
        total = _noted(spans, total, position, size)
        set_word(splits, row + 1, total)
    return -1
