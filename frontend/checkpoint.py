"""Opens the checkpoint that comes with a model."""

from __future__ import annotations

from typing import BinaryIO

from graphkiln.frontend.other_formats import reject_lfs_pointer
from graphkiln.ir.errors import NotFoundError
from graphkiln.runtime.checkpoints.reading import CheckpointReader


class Checkpoint(CheckpointReader):
    def __init__(self, prefix: str) -> None:
        super().__init__(prefix, _open_part)


def _open_part(file: str) -> BinaryIO:
    try:
        with open(file, "rb") as stream:
            reject_lfs_pointer(stream.read(64), file)
        return open(file, "rb")
    except OSError as error:
        raise NotFoundError(f"{file}: cannot read this part of the checkpoint: {error.strerror}") from None
