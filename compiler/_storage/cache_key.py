"""A digest of everything that decides a compiled program: the model, the options, the machine and our own code."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import llvmlite
import numpy as np

from graphkiln._formats import system
from graphkiln._storage.release import source_digest
from graphkiln.ir.limits import get_limits
from graphkiln.runtime.cores import usable_cores
from graphkiln.runtime.processor import host_identity

_PIECE_BYTES = 8 << 20
_READ_AT_ONCE = 1 << 18


class _Unkeyable(Exception):
    """Nothing stable identifies the value."""


@dataclass(frozen=True)
class CacheKey:
    digest: str
    files: tuple[Path, ...]
    """Those that went into the digest."""
    stamps: object
    of_model: str
    """A digest of the model and the machine alone."""

    def is_current(self) -> bool:
        """Whether the files are still as they were read."""
        try:
            return _stamps(self.files) == self.stamps
        except OSError:
            return False


def key_of(source: object, options: Mapping[str, Any]) -> CacheKey | None:
    """None unless the source is a regular file, a SavedModel's folder or bytes, and the options are plain data."""
    try:
        files = () if isinstance(source, bytes) else tuple(_files_of(source))
        stamps = _stamps(files)
        contents = [_digest(source)] if isinstance(source, bytes) else list(map(_digest, files))
        # The paths of a SavedModel's assets may become constants.
        places = [str(file.parent) for file in files[:1] if (file.parent / "assets").exists()]
        names = names_beside(files)
        facts = (contents, names, places, _plain(options), get_limits(), usable_cores(), _toolchain())
    except (OSError, _Unkeyable):
        return None
    digest, of_model = (hashlib.sha256(ascii(x).encode()).hexdigest() for x in (facts, (contents, _toolchain())))
    return CacheKey(digest, files, stamps, of_model)


def names_beside(files: tuple[Path, ...]) -> list[str]:
    """The paths of the files after the model's own, from its folder."""
    return [str(file.relative_to(files[0].parent)) for file in files[1:]]


def _files_of(source: object) -> Iterator[Path]:
    """The model's file, then the checkpoint and the assets that a SavedModel there would read."""
    if not isinstance(source, str | os.PathLike) or "\0" in os.fsdecode(source):
        raise _Unkeyable
    path = Path(os.fsdecode(source)).absolute()
    path = path / "saved_model.pb" if path.is_dir() else path
    if not path.is_file():  # a pipe can be read only once
        raise _Unkeyable
    yield path
    own_folders = path.parent.resolve(), path.resolve().parent
    for pattern in ("variables/*", "assets/**/*"):
        for file in sorted(filter(Path.is_file, path.parent.glob(pattern))):
            if not any(map(file.resolve().is_relative_to, own_folders)):  # the model may not be allowed to read it
                raise _Unkeyable
            yield file


def _stamps(files: tuple[Path, ...]) -> object:
    return [(status.st_ino, status.st_size, status.st_ctime_ns) for status in map(Path.stat, files)]


def _digest(source: Path | bytes) -> list[str]:
    """A digest of each piece of the file. Threads share them, since hashing is much of the time that a hit takes."""

    def of_piece(start: int) -> str:
        digest = hashlib.sha256()
        with io.BytesIO(source) if isinstance(source, bytes) else source.open("rb") as file:
            file.seek(start)
            for _ in range(_PIECE_BYTES // _READ_AT_ONCE):
                digest.update(file.read(_READ_AT_ONCE))
        return digest.hexdigest()

    starts = range(0, len(source) if isinstance(source, bytes) else source.stat().st_size, _PIECE_BYTES)
    if len(starts) > 1:
        # No pool can be had once the main thread has ended, or when the process may have no more threads.
        with contextlib.suppress(RuntimeError):
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(usable_cores()) as pool:
                return list(pool.map(of_piece, starts))
    return list(map(of_piece, starts))


def _plain(value: Any) -> Any:
    """Nested lists of scalars whose `repr` tells apart any two values that could compile differently."""
    if isinstance(value, np.ndarray | np.generic):
        array = np.asarray(value)
        content = _plain(array.tolist()) if array.dtype == object else hashlib.sha256(array.tobytes()).hexdigest()
        return ["array", array.dtype.name, array.dtype.str, array.shape, content]
    if value is None or type(value) in (bool, int, float, complex, str, bytes):
        return value
    if isinstance(value, list | tuple):
        return ["list", *map(_plain, value)]
    if isinstance(value, Mapping):
        return ["dict", *map(_plain, value.items())]
    raise _Unkeyable


@functools.cache
def _toolchain() -> object:
    versions = sys.version, llvmlite.__version__, np.__version__
    return source_digest(), host_identity(None), system.l2_bytes(), versions
