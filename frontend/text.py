"""Reads files as people save them: compressed or not, in any usual text encoding."""

from __future__ import annotations

import codecs
import gzip
import os
import zlib
from pathlib import Path

from graphkiln.ir import errors

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_SAMPLE_BYTES = 4096
_CONTROL_BYTES = bytes(set(range(32)) - set(b"\t\n\r\f\v"))
_GZIP = b"\x1f\x8b\x08"


def read_file(path: str | os.PathLike[str]) -> bytes:
    try:
        return Path(path).read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        raise errors.NotFoundError(f"{path}: no such file or folder") from None
    except PermissionError:
        raise errors.PermissionDeniedError(f"{path}: permission denied") from None
    except (OSError, ValueError) as error:
        raise errors.InvalidArgumentError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def decompressed(data: bytes, label: str) -> bytes:
    if not data.startswith(_GZIP):
        return data
    try:
        return gzip.decompress(data)
    except (EOFError, OSError, zlib.error) as error:
        raise errors.DataLossError(f"{label}: the gzip data is truncated or damaged ({error})") from None


def _is_plain(sample: bytes) -> bool:
    return len(sample.translate(None, _CONTROL_BYTES)) == len(sample)


def as_text(data: bytes) -> str | None:
    """The text that `data` holds, with Unix line ends; None if it is binary.

    Bytes that are not UTF-8, as in a comment saved in a legacy encoding, are kept as surrogate escapes.
    """
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    if encoding is None:
        sample = data[:_SAMPLE_BYTES].rstrip(b"\x1a")
        if _is_plain(sample):
            encoding = "utf-8"
        elif not any(sample[1:32:2]) and _is_plain(sample[0:32:2]):  # UTF-16 with no mark
            encoding = "utf-16-le"
        elif not any(sample[0:32:2]) and _is_plain(sample[1:32:2]):
            encoding = "utf-16-be"
        else:
            return None
    text = data.decode(encoding, "surrogateescape" if encoding.startswith("utf-8") else "replace")
    if "\r" in text:
        text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.lstrip("\ufeff").rstrip("\x1a")
