"""Large constants kept in a file beside the text, which names each as `#gk.stored<"file", offset, crc32> : type`."""

from __future__ import annotations

import math
import os
import zlib
from collections.abc import Mapping
from pathlib import Path
from typing import BinaryIO, TypeAlias

import numpy as np

from graphkiln.ir import limits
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


class SideFileReader:
    """Reads the arrays that one text in `folder` refers to. Errors are `ValueError`."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._unread: dict[str, int] = {}

    def load(self, name: str, offset: int, crc: int, shape: tuple[int, ...], dtype: DType) -> Array:
        folder, size = self._folder, math.prod(shape) * dtype.size
        if folder is None:
            raise ValueError(f"this constant is in the file {name}, so the text must be read from its own file too")
        label = str(folder / name) if isinstance(folder, Path) else name
        try:
            file, length = _find(folder, name)
            if offset + size > length:
                raise ValueError(f"the file of constants {label} is too short")
            unread = self._unread[file] = self._unread.get(file, length) - size
            if unread < 0:
                limits.make_constant(size, f"reading a part of {label} again")
            if isinstance(folder, Path):
                raw = np.fromfile(file, np.uint8, size, offset=offset)
            else:
                raw = folder[name][offset : offset + size]
        except OSError as error:
            raise ValueError(f"cannot read the file of constants {label}: {error.strerror}") from None
        if zlib.crc32(raw.data) != crc:
            raise ValueError(f"the file of constants {label} is damaged, or was written for another text")
        array = (raw != 0 if dtype.kind == "b" else np.frombuffer(raw.data.toreadonly(), dtype.numpy)).reshape(shape)
        if unread < 0:
            limits.mark_inflated(array)
        return array


def _find(folder: Path | Mapping[str, Array], name: str) -> tuple[str, int]:
    """The file's one true name, and its length: -1 for a pipe or a device, which could block for ever."""
    if not isinstance(folder, Path):
        return name, len(folder[name]) if name in folder else -1
    path = Path(os.path.realpath(folder / name))
    if not path.is_relative_to(os.path.realpath(folder)):
        raise ValueError(f"the file of constants {name} must be in the text's folder, or below it")
    status = path.stat()
    return str(path), status.st_size if path.is_file() else -1
