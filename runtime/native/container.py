"""A file format for compiled programs: JSON, then the bytes of their code and weights. It holds no pickle.

The file is a fixed header, the JSON, and a block of data that starts on a page and in which every array is aligned.
One checksum covers the JSON and another the data.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import importlib
import io
import json
import mmap
import os
import struct
import zlib
from collections.abc import Iterator, Mapping
from io import BufferedIOBase
from typing import Any, BinaryIO

import numpy as np

from graphkiln._formats import system
from graphkiln.ir.attributes import Array, PartialShape, bytes_to_text, text_to_bytes
from graphkiln.ir.dims import DYNAMIC, FUNCTIONS, Atom, Call, Expr, Symbol, product, total
from graphkiln.ir.errors import DataLossError, InvalidArgumentError, UnimplementedError
from graphkiln.ir.location import Location
from graphkiln.ir.types import DType, ListType, OpaqueType, TensorType, dtype_named, dtype_of
from graphkiln.runtime.background import in_background
from graphkiln.runtime.executable import HostCall
from graphkiln.runtime.native import memory
from graphkiln.runtime.native.abi import ALIGNMENT
from graphkiln.runtime.native.image import Image
from graphkiln.runtime.native.program import Check, HostSite, NativePort, Program, Word
from graphkiln.runtime.native.weights import share

MAGIC = b"\x89kiln\r\n"
_VERSION = 1
_HEADER = struct.Struct("<7sBQQII")
"""The magic, the version, the lengths of the JSON and of the data, and their checksums."""
_PAGE = 4096
_CHECKED_AT_ONCE = 4 << 20

_RECORDS: dict[str, Any] = {
    "Program": Program,
    "Image": Image,
    "Port": NativePort,
    "Check": Check,
    "HostSite": HostSite,
    "HostCall": HostCall,
    "Word": Word,
    "Location": Location,
    "TensorType": TensorType,
    "ListType": ListType,
    "OpaqueType": OpaqueType,
    "PartialShape": PartialShape,
}
"""By the tag that files hold, which stays when a class is renamed."""
_TAGS = {kind: tag for tag, kind in _RECORDS.items()}
_PLAN_MODULE, _PLAN_TAG = "graphkiln.runtime.cuda.plan", "plan."
"""Each record that it defines can be stored too. Only a GPU's program imports it."""


def _plan_record(name: str) -> Any:
    kind = vars(importlib.import_module(_PLAN_MODULE))[name]
    if not isinstance(kind, type) or kind.__module__ != _PLAN_MODULE:
        raise LookupError(name)
    return kind


def _rounded_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


class _Encoder:
    """Every value but a plain scalar becomes a list that starts with a tag."""

    def __init__(self) -> None:
        self.pieces: list[memoryview] = []
        self.size = 0
        self._atoms: dict[Atom, int] = {}

    def _place(self, raw: memoryview) -> int:
        start, self.size = self.size, _rounded_up(self.size + len(raw), ALIGNMENT)
        self.pieces += [raw, memoryview(bytes(self.size - start - len(raw)))]
        return start

    def _atom(self, atom: Atom) -> Any:
        """Atoms are compared by identity, so each is spelled out once and goes by its number after that."""
        if atom in self._atoms:
            return ["atom", self._atoms[atom]]
        if isinstance(atom, Call):
            spelled = ["call", atom.function, self.encode((atom.arguments, atom.bounds), keeps_dims=True)]
        else:
            spelled = ["symbol", repr(atom), atom.bounds[0] < 0]
        self._atoms[atom] = len(self._atoms)
        return spelled

    def encode(self, value: Any, keeps_dims: bool = False) -> Any:
        """A plan computes with its dims. Machine code has already made what use it can of which extents are equal."""
        is_of_plan = type(value).__module__ == _PLAN_MODULE
        inner = functools.partial(self.encode, keeps_dims=keeps_dims or is_of_plan)
        if tag := _PLAN_TAG + type(value).__name__ if is_of_plan else _TAGS.get(type(value)):
            fields = value if isinstance(value, tuple) else [getattr(value, f.name) for f in dataclasses.fields(value)]
            return [tag, *map(inner, fields)]
        match value:
            case np.generic():
                return ["scalar", inner(np.asarray(value))]
            case None | bool() | int() | float() | str():
                return value
            case Expr() if value is DYNAMIC or not keeps_dims:
                return ["unknown"]
            case Atom():
                return self._atom(value)
            case Expr():
                return ["sum", *(inner((factor, *atoms)) for atoms, factor in value.terms.items())]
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
                return ["tuple", *map(inner, value)]
            case list() if keeps_dims:
                return ["list", *map(inner, value)]
            case Mapping() if not keeps_dims:
                return ["dict", {key: inner(item) for key, item in value.items()}]
            case Mapping():
                return ["pairs", *map(inner, value.items())]
        raise UnimplementedError(f"a program that holds a {type(value).__name__} cannot be stored")


class _Decoder:
    def __init__(self, data: Array, records: Mapping[str, Any]) -> None:
        self._data, self._records, self._unused = data, records, len(data)
        self._atoms: list[Atom] = []

    def _use(self, size: int) -> None:
        """Each byte is stored for one value. Values that shared them could fill any memory with copies."""
        self._unused -= size
        if self._unused < 0:
            raise ValueError("its values overlap")

    def decode(self, item: Any) -> Any:
        match item:
            case ["unknown"]:
                return DYNAMIC
            case ["scalar", array]:
                return self.decode(array)[()]
            case ["dtype", name]:
                return dtype_named(name)
            case ["bytes", int(start), int(length)] if 0 <= start <= start + length <= len(self._data):
                self._use(length)
                return self._data[start : start + length].tobytes()
            case ["strings", shape, texts]:
                return np.array([text_to_bytes(text) for text in texts], object).reshape(shape)
            case ["array", shape, name, int(start)] if start >= 0 and dtype_named(name).is_numeric:
                array = np.ndarray(shape, dtype_named(name).numpy, self._data, start)
                self._use(array.nbytes)
                return share(array) if self._records else array  # sharing would touch pages that may never be used
            case ["tuple", *items]:
                return tuple(map(self.decode, items))
            case ["dict", entries]:
                return {key: self.decode(inner) for key, inner in entries.items()}
            case [_, *_] if self._records:
                return self._part_of_program(item)
            case [name, *_]:
                raise LookupError(name)
        return item

    def _part_of_program(self, item: list[Any]) -> Any:
        match item:
            case ["list", *items]:
                return list(map(self.decode, items))
            case ["pairs", *pairs]:
                return dict(map(self.decode, pairs))
            case ["sum", *terms]:
                return total(product(self.decode(term)) for term in terms)
            case ["atom", int(number)]:
                return self._atoms[number]
            case ["symbol", str(name), bool(signed)]:
                self._atoms.append(Symbol(name, signed=signed))
            case ["call", function, fields] if function in FUNCTIONS:
                self._atoms.append(Call(function, *self.decode(fields)))
            case [name, *fields]:
                is_of_plan = name.startswith(_PLAN_TAG)
                kind = _plan_record(name.removeprefix(_PLAN_TAG)) if is_of_plan else self._records[name]
                return kind(*map(self.decode, fields))
        return self._atoms[-1]


def can_store(value: Any) -> bool:
    try:
        _Encoder().encode(value)
    except UnimplementedError:
        return False
    return True


def write_container(file: BinaryIO, contents: Mapping[str, Any], *, may_seek: bool = False) -> None:
    """Store programs, types, arrays, and tuples and dicts of them. Outside a GPU's plan, symbols become `?`.

    With `may_seek` the file must be new. The checksum is then made during the writing, and the header comes last.
    """
    encoder = _Encoder()
    text = json.dumps({key: encoder.encode(value) for key, value in contents.items()}, separators=(",", ":")).encode()
    text = text.ljust(_rounded_up(_HEADER.size + len(text), _PAGE) - _HEADER.size)

    def header() -> bytes:
        checksum = functools.reduce(lambda so_far, piece: zlib.crc32(piece, so_far), encoder.pieces, 0)
        return _HEADER.pack(MAGIC, _VERSION, len(text), encoder.size, zlib.crc32(text), checksum)

    if is_deferred := may_seek and encoder.size > _CHECKED_AT_ONCE:
        later = in_background(header)
    file.write((bytes(_HEADER.size) if is_deferred else header()) + text)
    for piece in encoder.pieces:
        file.write(piece)
    if is_deferred:
        file.seek(0)
        file.write(later())


def _checksum(part: Array, pages: mmap.mmap | None) -> int:
    """Mapped pages are let go of at once, since half of a .kiln file may never be used."""
    checksum = 0
    for start in range(0, len(part), _CHECKED_AT_ONCE):
        checksum = zlib.crc32(part[start : start + _CHECKED_AT_ONCE].data, checksum)
        if pages is not None:
            system.advise(pages, "MADV_DONTNEED")
    return checksum


def not_kiln(label: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"{label}: this is not a .kiln file; graphkiln.compile reads TensorFlow's and Keras's models"
    )


class Container:
    """A file whose checksums are right. An entry is decoded on request, since it may be another release's."""

    def __init__(self, content: Array, label: str, pages: mmap.mmap | None = None) -> None:
        """`content` is the whole file as aligned bytes, which arrays then refer to. It may be mapped, as `pages`."""
        self.label = label
        header = content[: _HEADER.size].tobytes()
        if not header.startswith(MAGIC):
            raise not_kiln(label)
        _, version, text_size, data_size, *checksums = _HEADER.unpack(header.ljust(_HEADER.size, b"\0"))
        if version > _VERSION:
            raise DataLossError(
                f"{label}: this release reads .kiln files up to version {_VERSION}, but the file says {version}: "
                "upgrade graphkiln, unless the file is damaged"
            )
        if _HEADER.size + text_size + data_size != len(content):
            raise self.damaged(f"it has {len(content):,} bytes instead of {_HEADER.size + text_size + data_size:,}")
        text, self._data = content[_HEADER.size : _HEADER.size + text_size], content[_HEADER.size + text_size :]
        if not version or [_checksum(part, pages) for part in (text, self._data)] != checksums:
            raise self.damaged("a checksum is wrong")
        with self.decoding():
            self._entries = dict(json.loads(text.tobytes()))

    @staticmethod
    def read(stream: BufferedIOBase, label: str) -> Container:
        """A copy in anonymous memory, which alone gets huge pages."""
        content = memory.allocate(stream.seek(0, os.SEEK_END))
        stream.seek(0)
        return Container(content[: stream.readinto(content.data)], label)

    @staticmethod
    def map(stream: BufferedIOBase, label: str) -> Container:
        """Processes that map one file share its pages. It is copied where a mapped file cannot be replaced."""
        if not os.fstat(stream.fileno()).st_size:  # empty, or a pipe
            return Container.read(io.BytesIO(stream.read()), label)
        if not system.REPLACES_OPEN_FILES:
            return Container.read(stream, label)
        pages = mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ)
        return Container(np.frombuffer(pages, np.uint8), label, pages)

    def data(self, key: str) -> Any:
        """An entry of plain data, as a file that is not trusted may give it; None if there is none."""
        with self.decoding():
            return _Decoder(self._data, {}).decode(self._entries.get(key))

    def code(self, key: str) -> Any:
        """An entry that may hold programs and types."""
        with self.decoding():
            return _Decoder(self._data, _RECORDS).decode(self._entries.get(key))

    def damaged(self, how: str) -> DataLossError:
        return DataLossError(f"{self.label}: the file is truncated or damaged: {how}")

    @contextlib.contextmanager
    def decoding(self) -> Iterator[None]:
        try:
            yield
        except (ValueError, TypeError, LookupError, AttributeError, OverflowError, RecursionError) as error:
            raise self.damaged(f"its table of contents is malformed ({str(error)[:100]})") from None
