"""Writes checkpoints that TensorFlow reads, and merges those of several shards."""

from __future__ import annotations

import contextlib
import os
import struct
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

from graphkiln._formats.checksums import masked_crc
from graphkiln._formats.schema import Proto, message_class, varint
from graphkiln._formats.sorted_table import write_table
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.slice_specs import Slice
from graphkiln.dialects.tf.tensors import write_shape
from graphkiln.ir.attributes import Array, bytes_to_text, text_to_bytes
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import dtype_of, format_shape
from graphkiln.runtime.files.access import FileAccess, reporting
from graphkiln.runtime.files.checkpoints.reading import CheckpointReader, data_file, string_lengths


class SavedTensor(NamedTuple):
    """A tensor, or with a spec such as `200 2 100,100:-` one part of it."""

    name: bytes
    value: Array
    spec: str = ""
    declared: int | None = None
    """Its `DataType`, where that may not be the array's."""

    @property
    def data_type(self) -> int:
        return self.declared or dtypes.to_number(dtype_of(self.value.dtype))

    def slice(self) -> Slice:
        piece = Slice.parse(self.spec) if self.spec else Slice.whole(self.value.shape)
        if piece.own_shape != self.value.shape:
            raise InvalidArgumentError(
                "Slice in shape_and_slice specification does not match the shape of the tensor to save: "
                f"{self.spec}, tensor: {format_shape(self.value.shape)}"
            )
        return piece


def write_checkpoint(prefix: str, tensors: Mapping[Any, Array], files: FileAccess | None = None) -> None:
    """The keys are text or bytes. With no `files`, the caller answers for the place."""
    items = [
        SavedTensor(key if isinstance(key, bytes) else text_to_bytes(key), value) for key, value in tensors.items()
    ]
    write_parts(prefix, items, files or FileAccess(writable=[os.path.dirname(prefix)]))


def write_parts(prefix: str, items: Iterable[SavedTensor], files: FileAccess) -> None:
    """Files that were there stay unless all of it can be written."""
    entries: dict[bytes, Proto] = {}
    with files.create(f"{prefix}.index") as index, files.create(data_file(prefix, 0, 1)) as data:
        for item in items:
            piece, key = item.slice(), item.name
            if piece.own_shape != piece.shape:
                whole = _entry(item, piece.shape)
                piece.to_proto(whole.slices.add())
                _add(entries, key, whole)
                key = piece.key(key)
            _add(entries, key, _append(data, item))
        _write_index(index, entries, 1)


def merge_checkpoints(prefixes: Sequence[str], merged: str, files: FileAccess) -> None:
    """Make one index of theirs, and move their data beside it."""
    entries: dict[bytes, Proto] = {}
    parts: list[str] = []
    for prefix in prefixes:
        reader = CheckpointReader(prefix, files.open)
        for key in reader.keys:
            entry = reader.entry(key)
            entry.shard_id += 0 if entry.slices else len(parts)
            _add(entries, key, entry)
        parts += (data_file(prefix, shard, reader.shards) for shard in range(reader.shards))
    targets = [files.writable_path(data_file(merged, shard, len(parts))) for shard in range(len(parts))]
    sources = list(map(files.writable_path, parts))
    spent = {files.writable_path(f"{prefix}.index") for prefix in prefixes} - {files.writable_path(f"{merged}.index")}
    with files.create(f"{merged}.index") as index:
        _write_index(index, entries, len(parts))
        for source, target in zip(sources, targets):
            with reporting(source):
                os.replace(source, target)
    for path in spent:
        with contextlib.suppress(OSError):
            os.unlink(path)


def _entry(item: SavedTensor, shape: tuple[int, ...]) -> Proto:
    entry = message_class("BundleEntryProto")(dtype=item.data_type)
    write_shape(entry.shape, shape)
    return entry


def _append(stream: BinaryIO, item: SavedTensor) -> Proto:
    value, entry = item.value, _entry(item, item.value.shape)
    if value.dtype == object:
        lengths = string_lengths(value)
        text = struct.pack("<I", masked_crc(lengths)) + b"".join(value.flat)
        raw, entry.crc32c = b"".join(varint(len(item)) for item in value.flat) + text, masked_crc(lengths + text)
    else:
        raw = value.tobytes()
        entry.crc32c = masked_crc(raw)
    entry.offset, entry.size = stream.tell(), len(raw)
    stream.write(raw)
    return entry


def _add(entries: dict[bytes, Proto], key: bytes, entry: Proto) -> None:
    if not key:
        raise InvalidArgumentError("a tensor in a checkpoint needs a name")
    if key not in entries:
        entries[key] = entry
    else:
        known = entries[key]
        if not (known.slices and entry.slices and (known.dtype, known.shape) == (entry.dtype, entry.shape)):
            raise InvalidArgumentError(f"Adding duplicate key: {bytes_to_text(key)}")
        known.slices.extend(entry.slices)


def _write_index(stream: BinaryIO, entries: Mapping[bytes, Proto], shards: int) -> None:
    header = message_class("BundleHeaderProto")(num_shards=shards, version={"producer": 1})
    write_table(stream, {key: message.SerializeToString() for key, message in {b"": header, **entries}.items()})
