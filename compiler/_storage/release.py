"""Tells whether stored machine code is this release's. The layout of a program is not a stable format."""

from __future__ import annotations

import functools
import importlib.util
import os
import zlib
from collections.abc import Iterator

from graphkiln._version import VERSION

_PACKAGES = ("ir", "_formats", "dialects", "runtime", "frontend", "passes", "backends")


def runs_on(machine: str) -> str:
    """Machine code is used only where all of this is the same."""
    return f"graphkiln {VERSION} {source_digest()} {machine}"


@functools.cache
def source_digest() -> str:
    """It stands in for a version, so that an edited checkout never meets stale code.

    It need not resist malice, and SHA-256 with its import would be much of the time that a small model takes to load.
    """
    folders = [os.path.dirname(os.path.dirname(__file__))]
    for package in _PACKAGES:
        spec = importlib.util.find_spec(f"graphkiln.{package}")
        folders += spec.submodule_search_locations or () if spec else ()
    tools = os.path.join(folders[0], "tools")  # installed, it lies among the others, but makes no code
    files = {file for folder in folders for file in _sources_in(folder, tools)}
    listing = ascii(sorted(map(_size_and_checksum, files))).encode()
    return f"{zlib.crc32(listing):08x}{zlib.adler32(listing):08x}"


def _sources_in(folder: str, left_out: str) -> Iterator[str]:
    """Plain strings, since making a `Path` for each file would take longer than hashing it."""
    for entry in os.scandir(folder):
        if entry.name.endswith((".py", ".jsonl")):
            yield entry.path
        elif entry.is_dir() and entry.name != "__pycache__" and entry.path != left_out:
            yield from _sources_in(entry.path, left_out)


def _size_and_checksum(path: str) -> tuple[int, int]:
    with open(path, "rb", buffering=0) as file:
        content = file.read()
    return len(content), zlib.crc32(content)
