"""A file format for compiled programs: JSON, then the bytes of their code and weights. It holds no pickle.

The file is a fixed header, the JSON, and a block of data that starts on a page and in which every array is aligned.
One checksum covers the JSON and another the data.
"""

from __future__ import annotations

import dataclasses
import json
import struct
import zlib
from collections.abc import Mapping
from io import BufferedReader
from typing import Any, BinaryIO

import numpy as np

from graphkiln.ir.attributes import Array, PartialShape, bytes_to_text, text_to_bytes
from graphkiln.ir.dims import DYNAMIC, Expr
from graphkiln.ir.errors import DataLossError, UnimplementedError
from graphkiln.ir.location import Location
from graphkiln.ir.types import DType, ListType, OpaqueType, TensorType, dtype_named, dtype_of
from graphkiln.runtime import memory
from graphkiln.runtime.abi import ALIGNMENT
from graphkiln.runtime.executable import HostCall
from graphkiln.runtime.program import Check, HostSite, Port, Program, Word
from graphkiln.runtime.weights import share

_MAGIC = b"\x89kiln\r\n\x01"
"""Its last byte is the format's version."""
_HEADER = struct.Struct("<8sQQII")
"""The magic, the lengths of the JSON and of the data, and their checksums."""
_PAGE = 4096
_READ_AT_ONCE = 1 << 20
"""Small enough that a piece is still in the cache when its checksum is taken."""

_RECORDS: dict[str, Any] = {
    kind.__name__: kind
    for kind in (
        Program,
        Port,
        Check,
        HostSite,
        HostCall,
        Word,
        Location,
        TensorType,
        ListType,
        OpaqueType,
        PartialShape,
    )
}


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class _Encoder:
    """Every value but a plain scalar becomes a list that starts with a tag."""

    def __init__(self) -> None:
        self.pieces: list[memoryview] = []
        self.size = 0

    def _place(self, raw: memoryview) -> int:
        start, self.size = self.size, _rounded_up(self.size + len(raw), ALIGNMENT)
        self.pieces += [raw, memoryview(bytes(self.size - start - len(raw)))]
        return start

    def encode(self, value: Any) -> Any:
        name = type(value).__name__
        if _RECORDS.get(name) is type(value):
            fields = value if isinstance(value, tuple) else [getattr(value, f.name) for f in dataclasses.fields(value)]
            return [name, *map(self.encode, fields)]
        match value:
            case np.generic():
                return ["scalar", self.encode(np.asarray(value))]
            case None | bool() | int() | float() | str():
                return value
            case Expr():  # compiled code has already made what use it can of which extents are equal
                return ["unknown"]
            case DType():
                return ["dtype", value.name]
            case bytes():
                return ["bytes", self._place(memoryview(value)), len(value)]
            case np.ndarray() if value.dtype == object:
                return ["strings", value.shape, [bytes_to_text(item) for item in value.flat]]
            case np.ndarray():
                raw = np.ascontiguousarray(value).reshape(-1).view(np.uint8)
                return ["array", value.shape, dtype_of(value.dtype).name, self._place(raw.data)]
            case tuple() if type(value) is tuple:
                return ["tuple", *map(self.encode, value)]
            case Mapping():
                return ["dict", {key: self.encode(item) for key, item in value.items()}]
        raise UnimplementedError(f"a program that holds a {name} cannot be stored")


def _decode(item: Any, data: Array) -> Any:
    match item:
        case ["unknown"]:
            return DYNAMIC
        case ["scalar", array]:
            return _decode(array, data)[()]
        case ["dtype", name]:
            return dtype_named(name)
        case ["bytes", start, length]:
            return data[start : start + length].tobytes()
        case ["strings", shape, texts]:
            return np.array([text_to_bytes(text) for text in texts], object).reshape(shape)
        case ["array", shape, name, start]:
            return share(np.ndarray(shape, dtype_named(name).numpy, data, start))
        case ["tuple", *items]:
            return tuple(_decode(inner, data) for inner in items)
        case ["dict", entries]:
            return {key: _decode(inner, data) for key, inner in entries.items()}
        case [name, *fields]:
            return _RECORDS[name](*(_decode(field, data) for field in fields))
    return item


def write_container(file: BinaryIO, contents: Mapping[str, Any]) -> None:
    """Store programs, types, arrays, and tuples and dicts of them. Symbolic extents are read back as `?`."""
    encoder = _Encoder()
    text = json.dumps(encoder.encode(contents), separators=(",", ":")).encode()
    text = text.ljust(_rounded_up(_HEADER.size + len(text), _PAGE) - _HEADER.size)
    checksum = 0
    for piece in encoder.pieces:
        checksum = zlib.crc32(piece, checksum)
    file.write(_HEADER.pack(_MAGIC, len(text), encoder.size, zlib.crc32(text), checksum) + text)
    file.writelines(encoder.pieces)


def read_container(file: BufferedReader) -> dict[str, Any]:
    """The data is copied rather than mapped, since only anonymous memory gets huge pages."""
    damaged = DataLossError(f"{file.name}: not a compiled program of this format, or damaged")
    size = file.seek(0, 2)
    file.seek(0)
    magic, text_size, data_size, text_checksum, data_checksum = _HEADER.unpack(
        file.read(_HEADER.size).ljust(_HEADER.size)
    )
    if magic != _MAGIC or _HEADER.size + text_size + data_size != size:
        raise damaged
    text, data, checksum = file.read(text_size), memory.allocate(data_size), 0
    for start in range(0, data_size, _READ_AT_ONCE):
        piece = data[start : start + _READ_AT_ONCE].data
        file.readinto(piece)
        checksum = zlib.crc32(piece, checksum)
    if (zlib.crc32(text), checksum) != (text_checksum, data_checksum):
        raise damaged
    return dict(_decode(json.loads(text), data))
