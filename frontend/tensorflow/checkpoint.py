"""Finds and opens the checkpoint that comes with a model."""

from __future__ import annotations

import functools
import glob
import os
import re
from typing import BinaryIO

from graphkiln._formats.text import as_text, read_file
from graphkiln.frontend.other_formats import reject_lfs_pointer
from graphkiln.frontend.tensorflow.file import SAVED_MODEL, TensorFlowFile
from graphkiln.ir import limits
from graphkiln.ir.attributes import Array, bytes_to_text
from graphkiln.ir.errors import NotFoundError
from graphkiln.runtime.files.access import FileAccess, Folders
from graphkiln.runtime.files.checkpoints.first_format import FirstFormatReader
from graphkiln.runtime.files.checkpoints.reading import CheckpointReader

_FREE_READINGS = 2
_SHARDS = "-?????-of-?????"


class Checkpoint:
    """What it reads becomes constants, so it counts the bytes. By default it may read in its own folder."""

    def __init__(self, prefix: str, files: FileAccess | None = None) -> None:
        self.prefix = prefix
        open_part = functools.partial(_open_part, files or FileAccess([os.path.dirname(prefix)]))
        parts = [] if os.path.exists(f"{prefix}.index") else _first_format_parts(prefix)
        self._reader = FirstFormatReader(prefix, parts, open_part) if parts else CheckpointReader(prefix, open_part)
        self.keys = frozenset(self._reader.keys)
        self._bytes_read = 0

    def read(self, key: bytes, slice_spec: str = "") -> Array:
        array = self._reader.read(key, slice_spec)
        size = sum(map(len, array.flat)) + array.size if array.dtype == object else array.nbytes
        self._bytes_read += size
        if self._bytes_read > _FREE_READINGS * self._reader.opened_bytes:
            limits.make_constant(size, f"restoring the bytes of {bytes_to_text(key)} again")
            limits.mark_inflated(array)
        return array


def likely_prefixes(file: TensorFlowFile) -> list[str]:
    """Where the model's checkpoint would be, the likeliest place first."""
    if file.path is None:
        return []
    folder = file.path.parent
    if file.kind == SAVED_MODEL:
        return [str(folder / "variables" / "variables")]
    names = [file.path.stem, f"{file.path.stem}.ckpt"]
    if (folder / "checkpoint").is_file():
        listing = as_text(read_file(folder / "checkpoint")) or ""
        # The path is the training machine's, so only its last part still holds.
        names[1:1] = re.findall(r'(?m)^model_checkpoint_path: *"(?:.*[/\\])?(.+?)(?:-\?{5}-of-\d{5})?"', listing)
    return [str(folder / name) for name in names]


def exists(prefix: str, file: TensorFlowFile) -> bool:
    """Whether there is a checkpoint at `prefix`, rather than nothing or the model's own file."""
    return os.path.exists(f"{prefix}.index") or _first_format_parts(prefix) not in ([], [str(file.path)])


def open_checkpoint(prefix: str, file: TensorFlowFile, allow_read: Folders) -> Checkpoint:
    # In a store whose files are all links, as a download cache's are, the checkpoint is where the graph really is.
    graph_folders = [os.path.dirname(os.path.realpath(file.path))] if file.path else []
    readable = FileAccess.for_model(file, allow_read).options["allow_read"]
    return Checkpoint(prefix, FileAccess([*graph_folders, *readable]))


def _first_format_parts(prefix: str) -> list[str]:
    return [prefix] if os.path.isfile(prefix) else sorted(glob.glob(glob.escape(prefix) + _SHARDS))


def _open_part(files: FileAccess, file: str) -> BinaryIO:
    if not os.path.exists(file):
        raise NotFoundError(f"{file}: cannot read this part of the checkpoint: No such file or directory")
    with files.open(file) as stream:
        reject_lfs_pointer(stream.read(64), file)
    return files.open(file)
