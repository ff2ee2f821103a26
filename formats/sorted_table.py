"""LevelDB's table of sorted keys. Its footer points to a block whose values point to the blocks of data."""

from __future__ import annotations

import itertools
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import BinaryIO

import cramjam

from graphkiln._formats.checksums import masked_crc
from graphkiln._formats.schema import read_varint, varint

TABLE_MAGIC = bytes.fromhex("57fb808b247547db")
_FOOTER_BYTES = 48
_TRAILER = struct.Struct("<BI")
_BLOCK_BYTES = 1 << 18
_SNAPPY_GROWTH = 22
"""Its densest element makes 64 bytes out of 3."""
_KEY_GROWTH = 16 * _SNAPPY_GROWTH
"""TensorFlow spells out every 16th key in full."""


def read_table(data: bytes) -> dict[bytes, bytes]:
    """Raises `ValueError` if the table is damaged."""
    if len(data) < _FOOTER_BYTES or not data.endswith(TABLE_MAGIC):
        raise ValueError("no footer")
    footer = data[-_FOOTER_BYTES:]
    try:
        _, position = read_varint(footer, read_varint(footer, 0)[1])
        blocks = [_extent(handle) for _, handle in _block(data, *_extent(footer[position:]))]
        if any(start < end for (_, end), (start, _) in itertools.pairwise(blocks)):
            raise ValueError("the blocks overlap")
        return dict(entry for start, end in blocks for entry in _block(data, start, end))
    except (IndexError, struct.error, cramjam.DecompressionError) as error:
        raise ValueError(error) from None


def _extent(handle: bytes) -> tuple[int, int]:
    start, position = read_varint(handle, 0)
    return start, start + read_varint(handle, position)[0]


def _block(data: bytes, start: int, end: int) -> Iterator[tuple[bytes, bytes]]:
    compression, crc = _TRAILER.unpack(data[end : end + _TRAILER.size])
    if masked_crc(data[start : end + 1]) != crc:
        raise ValueError("wrong checksum")
    if compression and read_varint(data, start)[0] > _SNAPPY_GROWTH * (end - start):
        raise ValueError("a block claims more than it can hold")
    block = bytes(cramjam.snappy.decompress_raw(data[start:end])) if compression else data[start:end]
    (restarts,) = struct.unpack("<I", block[-4:])
    key, position, key_bytes_left = b"", 0, _KEY_GROWTH * (end - start)
    while position < len(block) - 4 * (restarts + 1):
        shared, position = read_varint(block, position)
        unshared, position = read_varint(block, position)
        size, position = read_varint(block, position)
        key = key[:shared] + block[position : position + unshared]
        if (key_bytes_left := key_bytes_left - len(key)) < 0:
            raise ValueError("the keys share too much")
        position += unshared + size
        yield key, block[position - size : position]


def write_table(stream: BinaryIO, entries: Mapping[bytes, bytes]) -> None:
    """Write to the start of a file, with no compression and no shared prefixes."""
    index, pending, size = [], [], 0
    for left, key in zip(reversed(range(len(entries))), sorted(entries)):
        pending.append((key, entries[key]))
        size += len(key) + len(entries[key])
        if size >= _BLOCK_BYTES or not left:
            index.append((key, _write_block(stream, pending)))
            pending, size = [], 0
    handles = _write_block(stream, []) + _write_block(stream, index)
    stream.write(handles.ljust(_FOOTER_BYTES - len(TABLE_MAGIC), b"\0") + TABLE_MAGIC)


def _write_block(stream: BinaryIO, entries: Sequence[tuple[bytes, bytes]]) -> bytes:
    """Gives the block's handle."""
    block, restarts = bytearray(), []
    for key, value in entries:
        restarts.append(len(block))
        block += b"\0" + varint(len(key)) + varint(len(value)) + key + value
    restarts = restarts or [0]
    block += struct.pack(f"<{len(restarts) + 1}I", *restarts, len(restarts))
    handle = varint(stream.tell()) + varint(len(block))
    stream.write(block + _TRAILER.pack(0, masked_crc(bytes(block) + b"\0")))
    return handle
