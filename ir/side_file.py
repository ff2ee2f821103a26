"""Large constants kept in a file beside the text, which names each as `#gk.stored<"file", offset, crc32> : type`."""

from __future__ import annotations

import math
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.types import DType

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


def load_stored(folder: Path | None, name: str, offset: int, crc: int, shape: tuple[int, ...], dtype: DType) -> Array:
    """The array that the text in `folder` refers to. Errors are `ValueError`."""
    if folder is None:
        raise ValueError(f"this constant is in the file {name}, so the text must be read from its own file too")
    if Path(name).is_absolute() or ".." in Path(name).parts:
        raise ValueError(f"the file of constants {name} must be in the text's folder, or below it")
    size = math.prod(shape) * dtype.size
    try:
        if not 0 <= offset <= (folder / name).stat().st_size - size:
            raise ValueError(f"the file of constants {folder / name} is too short")
        with open(folder / name, "rb") as stream:
            stream.seek(offset)
            raw = stream.read(size)
    except OSError as error:
        raise ValueError(f"cannot read the file of constants {folder / name}: {error.strerror}") from None
    if zlib.crc32(raw) != crc:
        raise ValueError(f"the file of constants {folder / name} is damaged, or was written for another text")
    return np.frombuffer(raw, dtype.numpy).reshape(shape)
