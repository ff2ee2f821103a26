"""Reads Examples and SequenceExamples straight from protobuf's wire format.

A span is a pair of words: the addresses at which a message's bytes begin and end, or zeros for a missing message.
A reader gives the address after what it has read, or 0 if the bytes are malformed; it never reads past `end`.
"""

from __future__ import annotations

from graphkiln.runtime.host.kernels.fingerprints import farmhash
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
    text_of,
    word,
)

NO_LIST, BYTES_LIST, FLOAT_LIST, INT64_LIST = range(4)
"""A Feature's field numbers."""
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_FIRST, _SECOND = 1 << 3 | _DELIMITED, 2 << 3 | _DELIMITED


def _after_varint(at: Address, end: Address) -> Address:
    last = at + 10 if at + 10 < end else end
    while at < last:
        at += 1
        if load8(at - 1) < 128:
            return at
    return 0


def _long_varint(at: Address) -> int:
    value, shift = 0, 0
    while load8(at) >= 128:
        value |= (load8(at) & 127) << shift
        at, shift = at + 1, shift + 7
    return value | load8(at) << shift


def _varint(at: Address) -> int:
    """One that is known to end in time."""
    return load8(at) if load8(at) < 128 else _long_varint(at)


def _past(at: Address) -> Address:
    return at + 1 if load8(at) < 128 else _after_varint(at, at + 10)


def _payload(field: Address) -> Address:
    return _past(_past(field))


def _after_field(at: Address, end: Address) -> Address:
    if at + 1 < end and load8(at) & 135 == _DELIMITED and load8(at + 1) < 128:  # a short tag and a short length
        after = at + 2 + load8(at + 1)
        return after if after <= end else 0
    value = _after_varint(at, end)
    if not value:
        return 0
    encoding = load8(at) & 7
    if encoding == _VARINT:
        return _after_varint(value, end)
    size = 8 if encoding == _FIXED64 else 4 if encoding == _FIXED32 else -1
    if encoding == _DELIMITED:
        payload = _after_varint(value, end)
        if not payload:
            return 0
        value, size = payload, _varint(value)
    return value + size if size >= 0 and size <= end - value else 0


def _note_entry(at: Address, end: Address, keys: Address, slots: Address, mask: int, spans: Address, step: int) -> int:
    """Gives whether this entry of a map is well formed. A later one replaces an earlier one, unless it is empty."""
    key, key_size, value, value_end = at, 0, end, end
    while at < end:
        after = _after_field(at, end)
        if not after:
            return False
        if load8(at) == _FIRST:
            key, key_size = _payload(at), after - _payload(at)
        elif load8(at) == _SECOND:
            value, value_end = _payload(at), after
        at = after
    slot = farmhash(key, key_size) & mask
    while word(slots, slot) >= 0:
        wanted, span = word(keys, word(slots, slot)), spans + word(slots, slot) * step
        if same_text(key, key_size, text_of(wanted), size_of(wanted)) and (value < value_end or not word(span, 0)):
            set_word(span, 0, value)
            set_word(span, 1, value_end)
        slot = slot + 1 & mask
    return True


@Kernel
def find_entries(
    records: Address, count: int, field: int, keys: Address, slots: Address, mask: int, spans: Address
) -> int:
    """Fill `spans[key, record]` from the map in this field of each record. Gives the first bad record, or -1.

    `slots` is an open-addressed table of positions in `keys`, by their FarmHash, with -1 where it is vacant.
    """
    for record in range(count):
        at = text_of(word(records, record))
        end = at + size_of(word(records, record))
        while at < end:
            after = _after_field(at, end)
            if not after:
                return record
            entry = _payload(at) if load8(at) == field << 3 | _DELIMITED else after
            while entry < after:
                following = _after_field(entry, after)
                if not following or load8(entry) != _FIRST:
                    return record
                if not _note_entry(_payload(entry), following, keys, slots, mask, spans + 16 * record, 16 * count):
                    return record
                entry = following
            at = after
    return -1


@Kernel
def list_steps(lists: Address, count: int, lengths: Address, spans: Address, room: int) -> int:
    """Count the Features of each FeatureList, and note the spans that there is `room` for. Gives a bad list, or -1."""
    total = 0
    for position in range(count):
        at, end, before = word(lists, 2 * position), word(lists, 2 * position + 1), total
        while at < end:
            after = _after_field(at, end)
            if not after or load8(at) != _FIRST:
                return position
            if total < room:
                set_word(spans, 2 * total, _payload(at))
                set_word(spans, 2 * total + 1, after)
            at, total = after, total + 1
        set_word(lengths, position, total - before)
    return -1


def _count_in_list(at: Address, end: Address, kind: int) -> int:
    """Numbers may be packed or not. Gives -1 for a malformed list."""
    count, single = 0, 1 << 3 | (_FIXED32 if kind == FLOAT_LIST else _VARINT)
    while at < end:
        after = _after_field(at, end)
        if not after:
            return -1
        if load8(at) == (_FIRST if kind == BYTES_LIST else single):
            count += 1
        elif load8(at) != _FIRST:
            return -1
        elif kind == FLOAT_LIST:
            if (after - _payload(at)) % 4:
                return -1
            count += (after - _payload(at)) // 4
        else:
            at = _payload(at)
            while at < after:
                at, count = _after_varint(at, after), count + 1
                if not at:
                    return -1
        at = after
    return count


@Kernel
def count_values(spans: Address, count: int, kinds: Address, lengths: Address, totals: Address) -> int:
    """The kind and the length of each Feature's list, and `totals` by kind. Gives a bad Feature, or -1."""
    for position in range(count):
        at, end, kind, length = word(spans, 2 * position), word(spans, 2 * position + 1), NO_LIST, 0
        if at < end:
            kind, after = load8(at) >> 3, _after_field(at, end)
            if not after or load8(at) & 7 != _DELIMITED or kind < BYTES_LIST or kind > INT64_LIST:
                return position
            length = _count_in_list(_payload(at), after, kind)
            if length < 0:
                return position
        set_word(kinds, position, kind)
        set_word(lengths, position, length)
        set_word(totals, kind, word(totals, kind) + length)
    return -1


@Kernel
def read_values(spans: Address, count: int, strings: Address, floats: Address, integers: Address) -> None:
    """Append the values of Features that `count_values` has accepted, each to the array of its kind."""
    for position in range(count):
        feature, end = word(spans, 2 * position), word(spans, 2 * position + 1)
        if feature == end:
            continue
        kind, at, end = load8(feature) >> 3, _payload(feature), _after_field(feature, end)
        while at < end:
            value, at = _payload(at) if load8(at) == _FIRST else at + 1, _after_field(at, end)
            if kind == BYTES_LIST:
                put(strings, 0, new_string(value, at - value))
                strings += 8
            elif kind == FLOAT_LIST:
                copy(floats, value, at - value)
                floats += at - value
            else:
                while value < at:
                    set_word(integers, 0, _varint(value))
                    value, integers = _past(value), integers + 8
