"""Keeps a SavedModel's files within reach, since it is compiled when it is called and not when it is loaded."""

from __future__ import annotations

import os
import shutil
import tempfile
import weakref
from pathlib import Path
from typing import BinaryIO

from graphkiln.ir.errors import FailedPreconditionError
from graphkiln.runtime.files.access import reporting

_MOST_OPEN = 64
"""Beyond that many, files are only watched."""


class HeldFiles:
    """Scripts load from a folder that they then delete, or save another model over. An open file outlives both."""

    def __init__(self, model: Path) -> None:
        self._model = model = model.absolute()
        files = [model, *filter(Path.is_file, (*model.parent.glob("variables/*"), *model.parent.glob("assets/**/*")))]
        self._stamps = {file: _stamp(file) for file in files}
        self._streams: dict[Path, BinaryIO] = {}
        weakref.finalize(self, _close, self._streams)
        for file in files[:_MOST_OPEN]:
            with reporting(str(file)):
                self._streams[file] = file.open("rb")

    def path(self) -> Path:
        """Of the model as it was when it was loaded: where it is, or a copy if that has changed."""
        if all(_stamp(file) == stamp for file, stamp in self._stamps.items()):
            return self._model
        home, held = self._model.parent, self._streams
        if any(file not in held or _stamp(held[file].fileno()) != stamp for file, stamp in self._stamps.items()):
            raise FailedPreconditionError(f"{home} has changed since it was loaded; load it again")
        folder = Path(tempfile.mkdtemp(prefix="graphkiln-"))
        weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        for file, stream in held.items():
            (copy := folder / file.relative_to(home)).parent.mkdir(parents=True, exist_ok=True)
            stream.seek(0)
            with copy.open("wb") as target:
                shutil.copyfileobj(stream, target)
        _close(held)
        self._model, self._stamps = folder / self._model.name, {}
        return self._model


def _stamp(file: Path | int) -> object:
    try:
        status = os.stat(file)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns


def _close(streams: dict[Path, BinaryIO]) -> None:
    while streams:
        streams.popitem()[1].close()
