"""Reads TensorFlow's checkpoints: `prefix.index`, a sorted table, says where each tensor is in `prefix.data-*`."""

from __future__ import annotations

import math
import os
import struct
from collections.abc import Iterator, Sequence
from typing import TypeAlias

import cramjam
import google_crc32c
import numpy as np
from google.protobuf.message import DecodeError

from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.schema import Proto, message_class, read_varint
from graphkiln.dialects.tf.tensors import from_bytes
from graphkiln.frontend.other_formats import TABLE_MAGIC, reject_lfs_pointer
from graphkiln.frontend.text import read_file
from graphkiln.ir.attributes import Array, bytes_to_text
from graphkiln.ir.errors import DataLossError, InvalidArgumentError, NotFoundError, UnimplementedError
from graphkiln.ir.types import STRING, format_shape

Box: TypeAlias = list[range]
"""A part of a tensor: the indices that it has along each axis."""

_FOOTER_BYTES = 48
_CRC_BYTES = 4
_WHOLE_AXIS = -1


def masked_crc(data: bytes) -> int:
    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class Checkpoint:
    def __init__(self, prefix: str) -> None:
        self._prefix, self._index = prefix, f"{prefix}.index"
        data = read_file(self._index)
        reject_lfs_pointer(data, self._index)
        try:
            self._entries = dict(_table(data))
            self._header = message_class("BundleHeaderProto").FromString(self._entries[b""])
        except (IndexError, KeyError, ValueError, struct.error, DecodeError, cramjam.DecompressionError):
            raise DataLossError(f"{self._index}: the checkpoint's index is truncated or damaged") from None
        if self._header.endianness:
            raise UnimplementedError(f"{self._index}: the checkpoint was written by a big-endian machine")

    def read(self, key: bytes, slice_spec: str = "") -> Array:
        """The tensor saved under `key`, or the part that a spec such as `200 2 100,100:-` names."""
        entry = self._entry(key)
        shape = tuple(dim.size for dim in entry.shape.dim)
        wanted = _parse_spec(slice_spec, shape, bytes_to_text(key))
        if not entry.slices:
            whole = self._data(entry, key)
            return whole[_within(wanted, _whole(shape))] if slice_spec else whole
        result = np.empty(tuple(map(len, wanted)), dtypes.from_number(entry.dtype).numpy)
        filled = 0
        for piece in entry.slices:
            extents = [(e.start, e.length if e.HasField("length") else _WHOLE_AXIS) for e in piece.extent]
            box = [range(size) if n == _WHOLE_AXIS else range(at, at + n) for (at, n), size in zip(extents, shape)]
            common = [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, wanted)]
            if all(common):
                data = self._data(self._entry(_slice_key(key, extents)), key)
                result[_within(common, wanted)] = data[_within(common, box)]
                filled += math.prod(map(len, common))
        if filled != result.size:
            raise DataLossError(f"{self._index}: the saved slices of {bytes_to_text(key)} do not cover it")
        return result

    def _entry(self, key: bytes) -> Proto:
        if key not in self._entries:
            raise NotFoundError(f"{self._index}: Key {bytes_to_text(key)} not found in checkpoint")
        return message_class("BundleEntryProto").FromString(self._entries[key])

    def _data(self, entry: Proto, key: bytes) -> Array:
        file = f"{self._prefix}.data-{entry.shard_id:05}-of-{self._header.num_shards:05}"
        name, dtype = bytes_to_text(key), dtypes.from_number(entry.dtype)
        if not dtype.is_numeric and dtype != STRING:
            raise UnimplementedError(f"{file}: {name} has the type {dtypes.tf_name(dtype)}, which cannot be restored")
        try:
            with open(file, "rb") as stream:
                reject_lfs_pointer(stream.read(64), file)
                if entry.offset + entry.size > os.fstat(stream.fileno()).st_size:
                    raise DataLossError(f"{file}: the checkpoint is truncated: it ends before {name} does")
                stream.seek(entry.offset)
                raw = stream.read(entry.size)
        except OSError as error:
            raise NotFoundError(f"{file}: cannot read this part of the checkpoint: {error.strerror}") from None
        damaged = DataLossError(f"{file}: the checkpoint is damaged: the checksum of {name} does not match")
        try:
            array = from_bytes(raw, tuple(dim.size for dim in entry.shape.dim), dtype, gap=_CRC_BYTES)
        except InvalidArgumentError:
            raise damaged from None
        if dtype == STRING:  # the checksum is of the lengths as 32-bit numbers, not as they are stored
            lengths = [len(item) for item in array.flat]
            raw = struct.pack(f"<{len(lengths)}I", *lengths) + raw[len(raw) - sum(lengths) - _CRC_BYTES :]
        if masked_crc(raw) != entry.crc32c:
            raise damaged
        return array


def _table(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """The entries of a LevelDB table. Its footer points to a block whose values point to the blocks of data."""
    if len(data) < _FOOTER_BYTES or not data.endswith(TABLE_MAGIC):
        raise ValueError("no footer")
    footer = data[-_FOOTER_BYTES:]
    _, position = read_varint(footer, read_varint(footer, 0)[1])
    for _, handle in _block(data, footer[position:]):
        yield from _block(data, handle)


def _block(data: bytes, handle: bytes) -> Iterator[tuple[bytes, bytes]]:
    start, position = read_varint(handle, 0)
    end = start + read_varint(handle, position)[0]
    compression, crc = struct.unpack("<BI", data[end : end + 1 + _CRC_BYTES])
    if masked_crc(data[start : end + 1]) != crc:
        raise ValueError("wrong checksum")
    block = bytes(cramjam.snappy.decompress_raw(data[start:end])) if compression else data[start:end]
    (restarts,) = struct.unpack("<I", block[-4:])
    key, position = b"", 0
    while position < len(block) - 4 * (restarts + 1):
        shared, position = read_varint(block, position)
        unshared, position = read_varint(block, position)
        size, position = read_varint(block, position)
        key = key[:shared] + block[position : position + unshared]
        position += unshared + size
        yield key, block[position - size : position]


def _whole(shape: Sequence[int]) -> Box:
    return [range(size) for size in shape]


def _within(part: Box, whole: Box) -> tuple[slice, ...]:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(part, whole))


def _parse_spec(spec: str, shape: tuple[int, ...], name: str) -> Box:
    box = _whole(shape)
    if not spec:
        return box
    *sizes, extents = spec.split()
    wrong = InvalidArgumentError(f"the slice '{spec}' does not fit {name}, saved with shape {format_shape(shape)}")
    if sizes != list(map(str, shape)) or extents.count(":") + 1 != len(shape):
        raise wrong
    for axis, extent in enumerate(extents.split(":")):
        if extent != "-":
            start, _, length = extent.partition(",")
            if not (start.isdecimal() and length.isdecimal()) or int(start) + int(length) > shape[axis]:
                raise wrong
            box[axis] = range(int(start), int(start) + int(length))
    return box


def _slice_key(name: bytes, extents: Sequence[tuple[int, int]]) -> bytes:
    """The key of one slice, in an encoding that sorts as its parts do."""
    escaped = b"".join({0x00: b"\x00\xff", 0xFF: b"\xff\x00"}.get(byte, bytes([byte])) for byte in name)
    rank = bytes([1, len(extents)]) if extents else b"\x00"
    return b"\x00" + escaped + b"\x00\x01" + rank + b"".join(_ordered(n) for extent in extents for n in extent)


def _ordered(number: int) -> bytes:
    """Two's complement in as many bytes as it needs at 7 bits each, with that many leading bits flipped."""
    size = (number if number >= 0 else ~number).bit_length() // 7 + 1
    header = ((1 << size) - 1) << (7 * size)
    return (number % (1 << 8 * size) ^ header).to_bytes(size, "big")
