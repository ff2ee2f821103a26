"""Reads TensorFlow's checkpoints: `prefix.index`, a sorted table, says where each tensor is in `prefix.data-*`."""

from __future__ import annotations

import os
import struct
from collections.abc import Callable
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from graphkiln._formats.checksums import masked_crc
from graphkiln._formats.schema import Proto, message_class
from graphkiln._formats.sorted_table import read_table
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.slice_specs import Slice, assemble, saved_shape, wanted_slice, within
from graphkiln.dialects.tf.tensors import from_bytes
from graphkiln.ir.attributes import Array, bytes_to_text
from graphkiln.ir.errors import DataLossError, InvalidArgumentError, NotFoundError, UnimplementedError
from graphkiln.ir.types import STRING

_CRC_BYTES = 4


def data_file(prefix: str, shard: int, shards: int) -> str:
    return f"{prefix}.data-{shard:05}-of-{shards:05}"


def string_lengths(strings: Array) -> bytes:
    """Checksums are of the lengths as 32-bit numbers, not as they are stored."""
    return struct.pack(f"<{strings.size}I", *map(len, strings.flat))


class CheckpointReader:
    def __init__(self, prefix: str, open_file: Callable[[str], BinaryIO]) -> None:
        self._prefix, self._index, self._open = prefix, f"{prefix}.index", open_file
        try:
            with open_file(self._index) as stream:
                self._entries = read_table(stream.read())
            header = message_class("BundleHeaderProto").FromString(self._entries.pop(b""))
        except (KeyError, ValueError, DecodeError):
            raise DataLossError(f"{self._index}: the checkpoint's index is truncated or damaged") from None
        if header.endianness:
            raise UnimplementedError(f"{self._index}: the checkpoint was written by a big-endian machine")
        self.shards: int = header.num_shards
        self._shard_bytes: dict[int, int] = {}

    @property
    def opened_bytes(self) -> int:
        """Of the data files that have been looked into."""
        return sum(self._shard_bytes.values())

    @property
    def keys(self) -> list[bytes]:
        return list(self._entries)

    def read(self, key: bytes, slice_spec: str = "") -> Array:
        """The tensor saved under `key`, or the part that a spec such as `200 2 100,100:-` names."""
        entry = self.entry(key)
        shape = saved_shape(entry.shape, key)
        wanted = wanted_slice(slice_spec, shape, key)
        if not entry.slices:
            whole = self._data(entry, key)
            return np.array(whole[within(wanted.box, Slice.whole(shape).box)], whole.dtype) if slice_spec else whole
        saved = [Slice.from_proto(shape, piece) for piece in entry.slices]
        what, dtype = f"{bytes_to_text(key)} in {self._index}", dtypes.from_number(entry.dtype)
        entries = {piece: self.entry(piece.key(key)) for piece in saved if piece.meets(wanted)}
        stored = sum(map(self._size_of, {piece.shard_id for piece in entries.values()}))
        return assemble(wanted, dtype, saved, lambda piece: self._data(entries[piece], key), what, stored)

    def entry(self, key: bytes) -> Proto:
        if key not in self._entries:
            raise NotFoundError(f"{self._index}: Key {bytes_to_text(key)} not found in checkpoint")
        try:
            return message_class("BundleEntryProto").FromString(self._entries[key])
        except DecodeError:
            raise DataLossError(f"{self._index}: the entry of {bytes_to_text(key)} is damaged") from None

    def _size_of(self, shard: int) -> int:
        if shard not in self._shard_bytes:
            with self._open(data_file(self._prefix, shard, self.shards)) as stream:
                self._shard_bytes[shard] = stream.seek(0, os.SEEK_END)
        return self._shard_bytes[shard]

    def _data(self, entry: Proto, key: bytes) -> Array:
        file = data_file(self._prefix, entry.shard_id, self.shards)
        name, dtype = bytes_to_text(key), dtypes.from_number(entry.dtype)
        if not dtype.is_numeric and dtype != STRING:
            raise UnimplementedError(f"{file}: {name} has the type {dtypes.tf_name(dtype)}, which cannot be restored")
        if not 0 <= entry.offset <= entry.offset + entry.size <= self._size_of(entry.shard_id):
            raise DataLossError(f"{file}: the checkpoint is truncated: it ends before {name} does")
        with self._open(file) as stream:
            stream.seek(entry.offset)
            raw = stream.read(entry.size)
        damaged = DataLossError(f"{file}: the checkpoint is damaged: the checksum of {name} does not match")
        try:
            array = from_bytes(raw, saved_shape(entry.shape, key), dtype, gap=_CRC_BYTES)
        except InvalidArgumentError:
            raise damaged from None
        if dtype == STRING:
            raw = string_lengths(array) + raw[len(raw) - sum(map(len, array.flat)) - _CRC_BYTES :]
        if masked_crc(raw) != entry.crc32c:
            raise damaged
        return array
