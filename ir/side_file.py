"""Large constants kept in a file beside the text, which names each as `#gk.stored<"file", offset, crc32> : type`."""

from __future__ import annotations

import math
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.types import DType

Folder: TypeAlias = Path | Mapping[str, Array] | None
"""Where a text's files of constants are: on disk, or by name in memory."""

_ALIGNMENT = 64


class SideFileWriter:
    """Appends arrays to `stream`, which will be the file `name`, relative to the text."""

    def __init__(self, name: str, stream: BinaryIO) -> None:
        self.name = name
        self._stream = stream
        self._size = 0

    def store(self, array: Array) -> tuple[int, int]:
        """The offset and the checksum of the array's bytes."""
        raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8).data
        offset = self._size + self._stream.write(bytes(-self._size % _ALIGNMENT))
        self._size = offset + self._stream.write(raw)
        return offset, zlib.crc32(raw)


def load_stored(folder: Folder, name: str, offset: int, crc: int, shape: tuple[int, ...], dtype: DType) -> Array:
    """The array that the text in `folder` refers to. Errors are `ValueError`."""
    if folder is None:
        raise ValueError(f"this constant is in the file {name}, so the text must be read from its own file too")
    size = math.prod(shape) * dtype.size
    if isinstance(folder, Path):
        label, raw = str(folder / name), _read(folder, name, offset, size)
    else:
        label, raw = name, folder[name][offset : offset + size] if name in folder else np.zeros(0, np.uint8)
    if len(raw) < size:
        raise ValueError(f"the file of constants {label} is too short")
    if zlib.crc32(raw.data) != crc:
        raise ValueError(f"the file of constants {label} is damaged, or was written for another text")
    return np.frombuffer(raw.data, dtype.numpy).reshape(shape)


def _read(folder: Path, name: str, offset: int, size: int) -> Array:
    path = folder / name
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError(f"the file of constants {name} must be in the text's folder, or below it")
    try:
        if offset + size > path.stat().st_size:
            return np.zeros(0, np.uint8)
        with open(path, "rb") as stream:
            stream.seek(offset)
            return np.frombuffer(stream.read(size), np.uint8)
    except OSError as error:
        raise ValueError(f"cannot read the file of constants {path}: {error.strerror}") from None
