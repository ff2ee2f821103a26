"""Streams the records of TFRecord and text files, from blocks of bytes."""

from __future__ import annotations

import struct
from collections.abc import Iterable, Iterator

import google_crc32c
import numpy as np

from graphkiln._formats.checksums import masked, masked_crc
from graphkiln.ir.errors import DataLossError, InvalidArgumentError

_HEADER = struct.Struct("<QI")
"""A record's length and the checksum of that. Its bytes and their checksum follow."""
_CRC_BYTES = 4
FRAME_BYTES = _HEADER.size + _CRC_BYTES


def framed(record: bytes) -> bytes:
    return _HEADER.pack(len(record), masked_crc(struct.pack("<Q", len(record)))) + record + _crc_of(record)


def _crc_of(data: bytes) -> bytes:
    return masked_crc(data).to_bytes(_CRC_BYTES, "little")


def starts_with_record(data: bytes) -> bool:
    return len(data) >= _HEADER.size and _crc_of(data[:8]) == data[8 : _HEADER.size]


def tf_records(blocks: Iterable[bytes], name: str, offset: int = 0) -> Iterator[list[bytes] | DataLossError]:
    """Runs of records, with an error in the place of each damaged one. It raises where the next cannot be found."""
    pending: list[bytes] = []
    held, needed = 0, _HEADER.size
    for block in blocks:
        pending.append(block)
        held += len(block)
        if held < needed:
            continue
        data = b"".join(pending)
        records, checksums, used, needed = _split(data)
        yield from _verified(records, checksums, name, offset)
        offset += used
        if not needed:
            hint = "" if offset else " (Is this even a TFRecord file? If it is compressed, say how.)"
            raise DataLossError(f"{name}: corrupted record at {offset}{hint}")
        pending, held = [data[used:]], len(data) - used
    if held:
        raise DataLossError(f"{name}: truncated record at {offset}")


def _split(data: bytes) -> tuple[list[bytes], list[bytes], int, int]:
    """The whole records, their checksums, the bytes that they take, and what the next needs: 0 if it is damaged."""
    records: list[bytes] = []
    checksums: list[bytes] = []
    lengths: dict[bytes, int] = {}  # most headers repeat, and are checked once
    position, size, header_bytes = 0, len(data), _HEADER.size
    while (start := position + header_bytes) <= size:
        header = data[position:start]
        if (length := lengths.get(header)) is None:
            if not starts_with_record(header):
                return records, checksums, position, 0
            length = lengths[header] = _HEADER.unpack(header)[0]
        end = start + length
        if end + _CRC_BYTES > size:
            return records, checksums, position, length + FRAME_BYTES
        position = end + _CRC_BYTES
        records.append(data[start:end])
        checksums.append(data[end:position])
    return records, checksums, position, header_bytes


def _verified(records: list[bytes], sums: list[bytes], name: str, offset: int) -> Iterator[list[bytes] | DataLossError]:
    found = masked(np.fromiter(map(google_crc32c.value, records), np.uint32, len(records)))
    start = 0
    for bad in np.flatnonzero(found != np.frombuffer(b"".join(sums), "<u4")).tolist():
        offset += sum(map(len, records[start:bad])) + FRAME_BYTES * (bad - start)
        yield records[start:bad]
        yield DataLossError(f"{name}: corrupted record at {offset}")
        start, offset = bad + 1, offset + len(records[bad]) + FRAME_BYTES
    yield records[start:]


def text_lines(blocks: Iterable[bytes]) -> Iterator[bytes]:
    """As TensorFlow reads them: it drops a carriage return wherever it stands."""
    begun: list[bytes] = []
    for block in blocks:
        *lines, rest = block.replace(b"\r", b"").split(b"\n")
        if lines:
            lines[0], begun = b"".join([*begun, lines[0]]), []
            yield from lines
        begun.append(rest)
    if last := b"".join(begun):
        yield last


def after(blocks: Iterable[bytes], skipped: int) -> Iterator[bytes]:
    for block in blocks:
        yield block[skipped:]
        skipped = max(skipped - len(block), 0)


def fixed_length_records(blocks: Iterable[bytes], header: int, size: int, footer: int, hop: int = 0) -> Iterator[bytes]:
    """`hop` is from the start of one to that of the next, unless it is 0. A last part that is too short is left."""
    if size <= 0 or min(header, footer, hop) < 0:
        raise InvalidArgumentError("`record_bytes` must be > 0, and the sizes of the header, footer and hop >= 0")
    data, start = b"", header
    for block in blocks:
        data, start = data[start:] + block, max(start - len(data), 0)
        while start + size + footer <= len(data):
            yield data[start : start + size]
            start += hop or size
