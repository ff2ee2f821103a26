"""Which files a model may read and write. Every op that touches a file goes through here."""

from __future__ import annotations

import contextlib
import fnmatch
import io
import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePath
from typing import Any, BinaryIO, TypeAlias

from graphkiln._formats import system
from graphkiln._formats.drafts import replacing
from graphkiln.ir import errors

PathName: TypeAlias = str | bytes
Folders: TypeAlias = str | os.PathLike[str] | Iterable[str | os.PathLike[str]] | None

_WILDCARD = re.compile(r"[*?\[\\]")
_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+://")


class FileAccess:
    """A path is judged by where it leads once links and `..` are followed. What may be written may also be read."""

    def __init__(self, readable: Iterable[str] = (), writable: Iterable[str] = ()) -> None:
        readable, writable = list(readable), list(writable)
        self._writable = tuple(map(os.path.realpath, writable))
        self._readable = (*map(os.path.realpath, readable), *self._writable)
        self._drives = set(map(_drive, (*readable, *writable, *self._readable)))
        self.was_used = False
        self.keyed: frozenset[str] = frozenset()
        """Paths whose contents the compile cache's key covers, so that reading them does not count as a use."""
        self.embedded: Mapping[str, bytes] = {}
        """Files that came inside the model, by name. They take the place of any on disk."""
        self.names_read: set[str] | None = None
        """While this is a set, it gains the name of each file that is opened."""

    @staticmethod
    def for_model(source: object, allow_read: Folders = None, allow_write: Folders = None) -> FileAccess:
        """The folders that the caller allows, and the model's own if it is on disk."""
        readable = [*_own_folder(source), *_folders(allow_read, "allow_read")]
        return FileAccess(readable, _folders(allow_write, "allow_write"))

    @property
    def options(self) -> dict[str, Any]:
        """What gives another model the same access."""
        return {"allow_read": self._readable, "allow_write": self._writable}

    def allow_reading(self, folder: str) -> None:
        self._readable = tuple(dict.fromkeys([*self._readable, os.path.realpath(folder)]))
        self._drives |= {_drive(folder), _drive(os.path.realpath(folder))}

    def readable_path(self, name: PathName) -> str:
        """The real path of a file or folder that the model may read, whether or not it exists."""
        return self._allowed(name, self._readable, "read")

    def writable_path(self, name: PathName) -> str:
        return self._allowed(name, self._writable, "write")

    def open(self, name: PathName) -> BinaryIO:
        if self.names_read is not None:
            self.names_read.add(os.fsdecode(name))
        if (content := self.embedded.get(os.fsdecode(name))) is not None:
            return io.BytesIO(content)
        path = self.readable_path(name)
        with reporting(name):
            if not stat.S_ISREG(os.stat(path).st_mode):  # a pipe or a device could block for ever
                raise errors.FailedPreconditionError(f"{_shown(name)} is not a regular file")
            return open(path, "rb", opener=_open_no_link)

    def read(self, name: PathName) -> bytes:
        with self.open(name) as stream, reporting(name):
            return stream.read()

    @contextlib.contextmanager
    def create(self, name: PathName) -> Iterator[BinaryIO]:
        """A stream that becomes the file if the block ends well. Missing folders are made."""
        path = self.writable_path(name)
        folder = self.writable_path(os.path.dirname(path))
        with reporting(name):
            os.makedirs(folder, exist_ok=True)
            with replacing(path) as stream:
                yield stream

    @contextlib.contextmanager
    def append(self, name: PathName) -> Iterator[BinaryIO]:
        with reporting(name), open(self.writable_path(name), "ab", opener=_open_no_link) as stream:
            yield stream

    def matching(self, pattern: PathName) -> list[bytes]:
        """The sorted paths that match. Links that lead out of the allowed folders are neither entered nor listed."""
        parts = _local(pattern).replace(os.sep, "/").split("/")  # so on Windows a backslash escapes nothing
        fixed = next((i for i, part in enumerate(parts) if _WILDCARD.search(part)), len(parts))
        start = os.sep.join(parts[:fixed])
        if 0 < fixed < len(parts) and not os.path.splitdrive(start)[1]:  # the root, or that of a drive
            start += os.sep
        if not pattern:
            return []
        self.readable_path(start or ".")
        found = [start] if os.path.exists(start or ".") else []
        for part in filter(None, parts[fixed:]):
            wanted = re.sub(r"\\(.)", r"[\1]", part.replace("[^", "[!"))
            paths = (os.path.join(at, name) for at in found for name in fnmatch.filter(_listing(at or "."), wanted))
            found = [path for path in paths if _is_within(os.path.realpath(path), self._readable)]
        return sorted(map(os.fsencode, found))

    def _allowed(self, name: PathName, folders: tuple[str, ...], verb: str) -> str:
        path = _local(name)
        # To follow links on another of Windows's drives could be to log in to a server that the model has chosen.
        path = os.path.realpath(path) if _drive(path) in self._drives else os.path.abspath(path)
        self.was_used |= verb != "read" or path not in self.keyed
        if not _is_within(path, folders):
            allowed = f"only in {', '.join(map(_shown, folders))}" if folders else "no files"
            raise errors.PermissionDeniedError(
                f"the model tried to {verb} '{_shown(name)}', but may {verb} {allowed}; "
                f"if you trust it, name the folder in allow_{verb}= (--allow-{verb})"
            )
        return path


@contextlib.contextmanager
def reporting(name: PathName) -> Iterator[None]:
    """Turns the system's errors about this file into TensorFlow's."""
    try:
        yield
    except OSError as error:
        kinds: dict[type, type[errors.OpError]] = {
            FileNotFoundError: errors.NotFoundError,
            PermissionError: errors.PermissionDeniedError,
        }
        raise kinds.get(type(error), errors.FailedPreconditionError)(f"{_shown(name)}; {error.strerror}") from None


def _open_no_link(path: str, flags: int) -> int:
    return os.open(path, flags | system.NO_FOLLOW, 0o666)


def _shown(name: PathName) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")


def _local(name: PathName) -> str:
    path = os.fsdecode(name).removeprefix("file://")
    if "\0" in path:
        raise errors.InvalidArgumentError(f"a file's name cannot hold a zero byte, got {name!r}")
    if scheme := _SCHEME.match(path):
        raise errors.UnimplementedError(
            f"File system scheme '{scheme[0][:-3]}' not implemented (file: '{_shown(name)}')"
        )
    return path


def _drive(path: str) -> str:
    return os.path.splitdrive(os.path.abspath(path))[0].lower()


def _is_within(path: str, folders: Iterable[str]) -> bool:
    return any(PurePath(path).is_relative_to(folder) for folder in folders)


def _listing(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _own_folder(source: object) -> list[str]:
    place = source if isinstance(source, str | os.PathLike) else getattr(source, "path", None)
    if not isinstance(place, str | os.PathLike):
        return []
    path = os.path.abspath(os.fsdecode(place))
    if os.path.isdir(path):
        return [path]
    # The folder of /dev/stdin holds no model, even when a file is behind it.
    return (
        [os.path.dirname(path)]
        if os.path.isfile(path) and not path.startswith(("/dev/std", "/dev/fd/", "/proc/"))
        else []
    )


def _folders(given: Any, option: str) -> list[str]:
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    if given is None:
        return []
    if not all(isinstance(item, str | os.PathLike) and os.fspath(item) and "\0" not in str(item) for item in items):
        raise errors.InvalidArgumentError(f"{option} must be a folder or a list of folders, got {given!r}")
    return [os.path.expanduser(item) for item in items]
