"""Reads files as people save them: compressed or not, and as text."""

from __future__ import annotations

import contextlib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from typing import BinaryIO, TextIO

from graphkiln._formats.compression import blocks_of
from graphkiln._formats.file_kinds import is_kind
from graphkiln.ir import limits
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError, PermissionDeniedError

_SAMPLE_BYTES = 4096
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1d\x1f]")
"""Without white space, and the record separator that may stand between JSON texts."""
_USUAL_COMPRESSION = 16


def read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(path, "rb") as stream:
            limits.check("file_bytes", os.fstat(stream.fileno()).st_size, f"{path} has {{}} bytes")
            return read_whole(stream, str(path))
    except (FileNotFoundError, NotADirectoryError):
        raise NotFoundError(f"{path}: no such file or folder") from None
    except PermissionError:
        raise PermissionDeniedError(f"{path}: permission denied") from None
    except (OSError, ValueError) as error:
        raise InvalidArgumentError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def read_whole(stream: BinaryIO, label: str) -> bytes:
    """The stream may be a pipe or a device that never ends."""
    content = _at_most(blocks_of(stream, label), limits.get_limits().file_bytes)
    if content is None:
        raise limits.refusal("file_bytes", f"{label} goes on for more bytes")
    return content


def _at_most(blocks: Iterable[bytes], most: int) -> bytes | None:
    content = io.BytesIO()
    for block in blocks:
        content.write(block)
        if content.tell() > most:
            return None
    return content.getvalue()


def decompressed(data: bytes, label: str) -> bytes:
    if not is_kind(data, "GZIP"):
        return data
    most, name = _room_for(len(data))
    content = _at_most(blocks_of(io.BytesIO(data), label, "GZIP"), most)
    if content is None:
        raise limits.refusal(name, f"{label} decompresses from {len(data):,} bytes to over {most:,}")
    return content


def check_expansion(size: int, packed: int, label: str) -> None:
    """That a file of `packed` bytes may stand for `size`."""
    most, name = _room_for(packed)
    if size > most:
        raise limits.refusal(name, f"{label} expands from {packed:,} bytes to {size:,}")


def _room_for(packed: int) -> tuple[int, str]:
    """The most bytes that may be made of so many, and the limit that says so."""
    allowed = limits.get_limits()
    return min(
        (allowed.file_bytes, "file_bytes"), (allowed.constant_bytes + _USUAL_COMPRESSION * packed, "constant_bytes")
    )


class _Blocks(io.BufferedIOBase):
    """A stream of these blocks, which knows how many lines it has given."""

    def __init__(self, blocks: Iterable[bytes]) -> None:
        self._blocks, self.line_ends = filter(None, blocks), 0
        self.head = next(self._blocks, b"")
        self._block = io.BytesIO(self.head)

    def readable(self) -> bool:
        return True

    def read1(self, size: int = -1, /) -> bytes:
        if not (data := self._block.read(size)):
            self._block = io.BytesIO(next(self._blocks, b""))
            data = self._block.read(size)
        self.line_ends += data.count(b"\n")
        return data

    def read(self, size: int | None = -1, /) -> bytes:
        return b"".join(iter(self.read1, b"")) if size is None or size < 0 else self.read1(size)


@contextlib.contextmanager
def open_text(
    blocks: Iterable[bytes], label: str, encoding: str | None = None, errors: str = "strict"
) -> Iterator[TextIO]:
    """The one way from bytes to text, with its line ends as they are.

    With no `encoding`, the standard library tells UTF-8, UTF-16 and UTF-32 apart by the first four bytes.
    """
    raw = _Blocks(blocks)
    try:
        yield io.TextIOWrapper(raw, encoding or json.detect_encoding(raw.head), errors, newline="")  # type: ignore[type-var]
    except UnicodeError as error:
        line, found = 1, str(error)
        if isinstance(error, UnicodeDecodeError):
            line += raw.line_ends - error.object.count(b"\n", error.start)
            found = f"the byte 0x{error.object[error.start]:02x} is not {error.encoding}"
        advice = " or name its --encoding, such as cp1252" if errors == "strict" or encoding else ""
        raise InvalidArgumentError(f"{label}, line {line}: {found}; save it as UTF-8{advice}") from None


def as_text(data: bytes, label: str = "") -> str | None:
    """The text of a model, a config or a request, with Unix line ends; None if `data` is binary.

    These formats allow any bytes in comments and strings, and such bytes are kept as surrogate escapes.
    """
    if is_binary(data):
        return None
    with open_text([data], label, errors="surrogateescape") as stream:
        return stream.read().replace("\r\n", "\n").replace("\r", "\n").lstrip("\ufeff").rstrip("\x1a")


def start_of(data: bytes, label: str, encoding: str | None = None) -> str:
    """Enough of the text to tell its format by, whether or not all of it decodes."""
    with open_text([data[:_SAMPLE_BYTES]], label, encoding, "replace") as stream:
        return stream.read()


def is_binary(data: bytes) -> bool:
    return _CONTROL.search(start_of(data, "").rstrip("\x1a")) is not None
