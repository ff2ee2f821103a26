"""Reads files as people save them: compressed or not, in any usual text encoding."""

from __future__ import annotations

import codecs
import gzip
import io
import os
import zlib
from typing import BinaryIO

from graphkiln.ir import errors, limits

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_SAMPLE_BYTES = 4096
_CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\n\r\f\v"))
_READ_AT_ONCE = 1 << 20
_USUAL_COMPRESSION = 16
_GZIP = b"\x1f\x8b\x08"


def read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        with open(path, "rb") as stream:
            limits.check("file_bytes", os.fstat(stream.fileno()).st_size, f"{path} has {{}} bytes")
            return read_whole(stream, str(path))
    except (FileNotFoundError, NotADirectoryError):
        raise errors.NotFoundError(f"{path}: no such file or folder") from None
    except PermissionError:
        raise errors.PermissionDeniedError(f"{path}: permission denied") from None
    except (OSError, ValueError) as error:
        raise errors.InvalidArgumentError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def read_whole(stream: BinaryIO, label: str) -> bytes:
    """The stream may be a pipe or a device that never ends."""
    content = _read_at_most(stream, limits.get_limits().file_bytes)
    if content is None:
        raise limits.refusal("file_bytes", f"{label} goes on for more bytes")
    return content


def _read_at_most(stream: BinaryIO | gzip.GzipFile, most: int) -> bytes | None:
    content = io.BytesIO()
    while content.write(stream.read(min(_READ_AT_ONCE, most + 1))):
        if content.tell() > most:
            return None
    return content.getvalue()


def decompressed(data: bytes, label: str) -> bytes:
    if not data.startswith(_GZIP):
        return data
    allowed = limits.get_limits()
    most, name = min(
        (allowed.file_bytes, "file_bytes"), (allowed.constant_bytes + _USUAL_COMPRESSION * len(data), "constant_bytes")
    )
    try:
        content = _read_at_most(gzip.GzipFile(fileobj=io.BytesIO(data)), most)
    except (EOFError, OSError, zlib.error) as error:
        raise errors.DataLossError(f"{label}: the gzip data is truncated or damaged ({error})") from None
    if content is None:
        raise limits.refusal(name, f"{label} decompresses from {len(data):,} bytes to over {most:,}")
    return content


def _is_plain(sample: bytes) -> bool:
    return len(sample.translate(None, _CONTROL_BYTES)) == len(sample)


def encoding_of(data: bytes) -> str | None:
    """The Unicode encoding that the first bytes suggest; None if they are binary."""
    if marked := next((name for mark, name in _MARKS if data.startswith(mark)), None):
        return marked
    sample = data[:_SAMPLE_BYTES].rstrip(b"\x1a")
    if _is_plain(sample):
        return "utf-8"
    if not any(sample[1:32:2]) and _is_plain(sample[0:32:2]):  # UTF-16 with no mark
        return "utf-16-le"
    return "utf-16-be" if not any(sample[0:32:2]) and _is_plain(sample[1:32:2]) else None


def as_text(data: bytes) -> str | None:
    """The text that `data` holds, with Unix line ends; None if it is binary.

    Bytes that are not UTF-8, as in a comment saved in a legacy encoding, are kept as surrogate escapes.
    """
    if (encoding := encoding_of(data)) is None:
        return None
    text = data.decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.lstrip("\ufeff").rstrip("\x1a")
