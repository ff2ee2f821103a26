"""Opens the checkpoint that comes with a model."""

from __future__ import annotations

import functools
import os
from typing import BinaryIO

from graphkiln.frontend.other_formats import reject_lfs_pointer
from graphkiln.ir import limits
from graphkiln.ir.attributes import Array, bytes_to_text
from graphkiln.ir.errors import NotFoundError
from graphkiln.runtime.checkpoints.reading import CheckpointReader
from graphkiln.runtime.file_access import FileAccess

_FREE_READINGS = 2


class Checkpoint(CheckpointReader):
    """What it reads becomes constants, so it counts the bytes. By default it may read in its own folder."""

    def __init__(self, prefix: str, files: FileAccess | None = None) -> None:
        super().__init__(prefix, functools.partial(_open_part, files or FileAccess([os.path.dirname(prefix)])))
        self._bytes_read = 0

    def read(self, key: bytes, slice_spec: str = "") -> Array:
        array = super().read(key, slice_spec)
        size = sum(map(len, array.flat)) + array.size if array.dtype == object else array.nbytes
        self._bytes_read += size
        if self._bytes_read > _FREE_READINGS * self.opened_bytes:
            limits.make_constant(size, f"restoring the bytes of {bytes_to_text(key)} again")
            limits.mark_inflated(array)
        return array


def _open_part(files: FileAccess, file: str) -> BinaryIO:
    if not os.path.exists(file):
        raise NotFoundError(f"{file}: cannot read this part of the checkpoint: No such file or directory")
    with files.open(file) as stream:
        reject_lfs_pointer(stream.read(64), file)
    return files.open(file)
