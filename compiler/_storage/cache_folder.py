"""The folder of cached programs. Any trouble with it only means that a model is compiled again."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import platformdirs

from graphkiln._formats.drafts import remove_if_abandoned, replacing
from graphkiln._formats.system import is_private
from graphkiln.ir.errors import DataLossError, InvalidArgumentError, UnimplementedError
from graphkiln.runtime.native.container import Container, write_container

FOLDER_SETTING, SIZE_SETTING = "GRAPHKILN_CACHE_DIR", "GRAPHKILN_CACHE_MIB"
_DEFAULT_MIB = 2048
_MOST_ENTRIES = 500
_ENTRY = ".kiln-cache"
_OLD_DRAFT = ".kiln-partial"
"""An earlier release's name for an entry that is being written."""


@dataclass(frozen=True)
class CacheFolder:
    """Entries are machine code, so nobody else may have been able to write them."""

    path: Path
    most_bytes: int

    @staticmethod
    def chosen(cache: object) -> CacheFolder | None:
        """`cache` is a folder, or says whether to use the usual one. None if the cache is turned off."""
        if not isinstance(cache, bool | str | os.PathLike):
            raise InvalidArgumentError(f"cache must be True, False or a folder, got {cache!r}")
        size = os.environ.get(SIZE_SETTING, "").strip() or str(_DEFAULT_MIB)
        if not size.isdecimal():
            raise InvalidArgumentError(f"{SIZE_SETTING} must be a whole number, or 0 for no cache; got '{size}'")
        if not cache or not int(size):
            return None
        given = os.environ.get(FOLDER_SETTING) if isinstance(cache, bool) else cache
        path = os.path.expanduser(given or platformdirs.user_cache_dir("graphkiln", appauthor=False))
        return None if path.startswith("~") else CacheFolder(Path(path), int(size) << 20)

    def read(self, key: str) -> Container | None:
        try:
            with open(self.path / (key + _ENTRY), "rb") as file:
                if not (is_private(os.fstat(file.fileno())) and is_private(self.path.stat())):
                    return None
                with contextlib.suppress(OSError):  # the folder may be read-only
                    os.utime(file.name)
                return Container.read(file, file.name)
        except (OSError, DataLossError, InvalidArgumentError):
            return None

    def write(self, key: str, contents: Mapping[str, Any]) -> None:
        """Readers see a whole entry or none, because it gets its name only when it is complete."""
        with contextlib.suppress(OSError, UnimplementedError):
            self.path.mkdir(0o700, parents=True, exist_ok=True)
            if not is_private(self.path.stat()):
                return
            for draft in self.path.glob("*" + _OLD_DRAFT):
                remove_if_abandoned(os.fspath(draft))
            with replacing(os.fspath(self.path / (key + _ENTRY)), private=True) as file:
                write_container(file, contents, may_seek=True)
            self._evict()

    def remove(self, key: str) -> None:
        (self.path / (key + _ENTRY)).unlink(missing_ok=True)

    def _evict(self) -> None:
        """Keep the most recently used entries that fit. Files that are not ours are left alone."""
        files = []
        for file in os.scandir(self.path):
            with contextlib.suppress(FileNotFoundError):  # another process is evicting too
                if file.name.endswith(_ENTRY):
                    files.append((file.stat(), Path(file)))
        room, count = self.most_bytes, 0
        for status, path in sorted(files, key=lambda file: -file[0].st_mtime_ns):
            if status.st_size <= room and count < _MOST_ENTRIES:
                room, count = room - status.st_size, count + 1
            else:
                path.unlink(missing_ok=True)
