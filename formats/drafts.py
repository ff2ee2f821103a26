"""Replaces a file whole or not at all, by way of a hidden draft beside it."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import time
from collections.abc import Iterator
from typing import BinaryIO

from graphkiln._formats import system

_DRAFT = re.compile(r"\.graphkiln-[0-9a-f]{12}")
_ABANDONED_AFTER_SECONDS = 3600
"""Where there are no locks, a draft that has not grown for this long is taken for a killed writer's."""
_NAMES_LISTED_PER_SAVE = 1000
_saves_until_sweep: dict[str, int] = {}
"""A crowded folder is not listed for every save, or filling it would take quadratic time."""


@contextlib.contextmanager
def replacing(path: str, *, private: bool = False) -> Iterator[BinaryIO]:
    """A stream whose content becomes the file only if the block ends well; until then any old file is untouched.

    The file keeps its permissions, unless it is `private`: then only its owner can ever open it.
    """
    if os.path.exists(path) and not os.path.isfile(path):  # a device or a pipe, which must not be replaced
        with open(path, "wb") as stream:
            yield stream
        return
    target = os.path.realpath(path)
    _sweep(os.path.dirname(target))
    with _locked_draft(os.path.dirname(target), 0o600 if private else 0o666) as draft:
        with open(os.dup(draft.fileno()), "wb") as stream:  # closing it reports a failed write, and keeps the lock
            yield stream
        if not private:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(draft.name, stat.S_IMODE(os.stat(target).st_mode))
        if not system.REPLACES_OPEN_FILES:
            draft.close()
        os.replace(draft.name, target)


@contextlib.contextmanager
def _locked_draft(folder: str, mode: int) -> Iterator[BinaryIO]:
    """The lock ends with the process, and so tells a draft that is being written from one whose writer was killed."""
    while True:
        name = os.path.join(folder, f".graphkiln-{os.urandom(6).hex()}")
        try:
            with open(name, "xb", opener=lambda file, flags: os.open(file, flags, mode)) as draft:
                with contextlib.suppress(OSError):  # not every file system has locks
                    _lock(draft, blocking=True)
                if os.path.exists(name):  # a sweep may have come before the lock
                    yield draft
                    return
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(name)


def _sweep(folder: str) -> None:
    """Remove the drafts that killed writers have left."""
    if not (wait := _saves_until_sweep.pop(folder, 0)):
        with contextlib.suppress(OSError):
            names = os.listdir(folder)
            wait = 1 + len(names) // _NAMES_LISTED_PER_SAVE
            for name in filter(_DRAFT.fullmatch, names):
                remove_if_abandoned(os.path.join(folder, name))
    if wait > 1:
        _saves_until_sweep[folder] = wait - 1


def remove_if_abandoned(path: str) -> None:
    """It is opened for writing because NFS gives an exclusive lock to no reader."""
    flags = os.O_RDWR | system.NO_WAIT | system.NO_FOLLOW
    with contextlib.suppress(OSError), open(os.open(path, flags), "rb") as draft:
        try:
            is_abandoned = _lock(draft, blocking=False)
        except OSError:
            is_abandoned = time.time() - os.fstat(draft.fileno()).st_mtime > _ABANDONED_AFTER_SECONDS
        if is_abandoned:
            if not system.REPLACES_OPEN_FILES:
                draft.close()
            os.unlink(path)


def _lock(file: BinaryIO, *, blocking: bool) -> bool:
    if not system.REPLACES_OPEN_FILES:
        raise OSError("a lock would end before the draft is renamed")
    from filelock import lock_descriptor  # only now, since it is slow to import and most processes write nothing

    return lock_descriptor(file.fileno(), blocking=blocking)
