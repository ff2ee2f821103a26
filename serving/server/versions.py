"""Finds the versions of a model on disk."""

from __future__ import annotations

import contextlib
import os
import stat
from pathlib import Path

from graphkiln.frontend.keras.reading import KerasFile, is_keras_config
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError

LONE_VERSION = 1
"""The number of a model that is served from its own path."""
BATCHING_FILE = "batching_params.pbtxt"

_MODEL_SUFFIXES = (".pb", ".pbtxt", ".pb.gz", ".pbtxt.gz", ".meta", ".mlir", ".kiln")
_KINDS = (_MODEL_SUFFIXES, (".keras",), (".json",), (".h5", ".hdf5"))
"""Only the first kind that a folder has counts: beside a config lie its weights, and beside a graph its source."""


class AbsentError(NotFoundError):
    """What is missing may yet be put there, as when a trainer has still to export."""


def find_versions(base_path: Path) -> dict[int, Path]:
    """The numbered folders in `base_path`, or `base_path` itself if it is a model."""
    try:
        if not stat.S_ISDIR(base_path.stat().st_mode):
            return {LONE_VERSION: base_path}
        names = sorted(os.listdir(base_path))
    except OSError as error:
        kind = AbsentError if isinstance(error, FileNotFoundError) else NotFoundError
        raise kind(f"Could not find base path {base_path}: {error.strerror}") from None
    numbered = (name for name in names if name.isascii() and name.isdecimal() and int(name) < 1 << 63)
    versions = {int(name): base_path / name for name in numbered if (base_path / name).is_dir()}
    return versions or ({LONE_VERSION: base_path} if _model_files(base_path) else {})


def model_in(path: Path) -> Path:
    """What to load for a version: a SavedModel's folder, or the one model file in the folder."""
    if not path.is_dir():
        return path
    files = _model_files(path)
    if any(file.name.lower().startswith("saved_model.pb") for file in files):
        return path
    if not files:
        raise NotFoundError(f"{path} has no saved_model.pb, and no other model file")
    if len(files) > 1:
        raise InvalidArgumentError(f"{path} must hold one model, but has {' and '.join(file.name for file in files)}")
    return files[0]


def _model_files(folder: Path) -> list[Path]:
    files = [file for file in sorted(folder.glob("[!.]*")) if file.is_file() and file.name != BATCHING_FILE]
    for suffixes in _KINDS:
        named = (file for file in files if file.name.lower().endswith(suffixes))
        if found := [file for file in named if file.suffix.lower() != ".json" or is_keras_config(file)]:
            return found
    return []


def stamp_of(path: Path) -> frozenset[tuple[str, int, int]]:
    """Changes when any of a version's files does, as while it is being copied."""
    files = [os.path.join(folder, name) for folder, _, names in os.walk(path) for name in names]
    found = set()
    for file in files or map(str, KerasFile.parts(path)):
        with contextlib.suppress(OSError):
            status = os.stat(file)
            found.add((file, status.st_size, status.st_ctime_ns))
    return frozenset(found)
