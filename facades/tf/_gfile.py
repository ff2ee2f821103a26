"""`tf.io.gfile`, for local files."""

from __future__ import annotations

import glob as globbing
import os
from typing import IO, Any

from graphkiln.runtime.files.access import reporting


def GFile(name: str | os.PathLike[str], mode: str = "r") -> IO[Any]:
    """Python's own file. Text is UTF-8, and its line ends stay as they are."""
    with reporting(os.fspath(name)):
        return open(name, mode) if "b" in mode else open(name, mode, encoding="utf-8", newline="\n")


def listdir(path: str) -> list[str]:
    with reporting(path):
        return os.listdir(path)


def makedirs(path: str) -> None:
    with reporting(path):
        os.makedirs(path, exist_ok=True)


def glob(pattern: str | list[str]) -> list[str]:
    patterns = pattern if isinstance(pattern, list | tuple) else [pattern]
    return [path for one in patterns for path in sorted(globbing.glob(os.fspath(one), include_hidden=True))]


exists, isdir, join, walk = os.path.exists, os.path.isdir, os.path.join, os.walk
FastGFile = Open = GFile
Exists, IsDirectory, ListDirectory, MakeDirs, Glob, Walk = exists, isdir, listdir, makedirs, glob, walk

__all__ = [
    "Exists", "FastGFile", "GFile", "Glob", "IsDirectory", "ListDirectory", "MakeDirs", "Open", "Walk", "exists",
    "glob", "isdir", "join", "listdir", "makedirs", "walk",
]  # fmt: skip
