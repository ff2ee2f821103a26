"""The files that `--records` names, in folders too."""

from __future__ import annotations

import os
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence

from graphkiln._formats.file_kinds import IMAGES, kind_among
from graphkiln._formats.record_streams import starts_with_record
from graphkiln._formats.text import is_binary
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.files.access import reporting
from graphkiln.tools.diagnostics import printable

ARROW_KINDS = ("PARQUET", "ARROW", "ARROW_STREAM")
PICTURES, SOUNDS, TABLES = "images", "WAV files", "tables"
_SUFFIXES = {
    **dict.fromkeys(("jpg", "jpeg", "jpe", "jfif", "png", "gif", "bmp", "webp", "tif", "tiff"), PICTURES),
    **dict.fromkeys(("wav", "wave"), SOUNDS),
    **dict.fromkeys(("parquet", "arrow", "feather"), TABLES),
}
_LITTER = ("thumbs.db", "desktop.ini", "__macosx", "@eadir", "icon\r", "_success", "_temporary", "_delta_log")
_HEAD_BYTES = 4096


class Listing:
    """Iterating gives the paths. A folder gives its files of the `kind` that most files have, and passes over others.

    The folders are walked again each time, so that only the names of one are in memory.
    """

    def __init__(self, names: Sequence[str], *, by_content: bool) -> None:
        self._names = names
        self._files = {name for name in names if not os.path.isdir(name)}
        named = {kind_of(name) if by_content else TABLES: name for name in names if name in self._files}
        if len(named) > 1:
            kinds = " and ".join(f"{kind} ({name})" for kind, name in named.items())
            raise InvalidArgumentError(f"--records names {kinds}; name one kind, or their folder")
        self._found = Counter(map(_by_suffix, self._in_folders()))
        self.kind = next(iter(named), None) or max((PICTURES, SOUNDS, TABLES), key=self._found.__getitem__)
        self.is_media = self.kind != TABLES
        self.count = self._found[self.kind] + sum(name in self._files for name in names)
        if not self.count:
            raise InvalidArgumentError(f"{names[0]} has no images, WAV, Parquet or Arrow files; name others singly")

    def _in_folders(self) -> Iterator[str]:
        return (path for name in self._names if name not in self._files for path in _walk(name))

    def __iter__(self) -> Iterator[str]:
        for name in self._names:
            yield from [name] if name in self._files else (x for x in _walk(name) if _by_suffix(x) == self.kind)

    def report(self) -> None:
        if others := self._found.total() - self._found[self.kind]:
            first = next((path for path in self._in_folders() if _by_suffix(path) != self.kind), "a file")
            which = first if others == 1 else f"{first} and {others - 1:,} more"
            warnings.warn(printable(f"passed over {which}, as not among the {self.kind} that are read"), stacklevel=1)


def arrow_kind(name: str) -> str | None:
    return kind_among(_head(name), ARROW_KINDS)


def _head(name: str) -> bytes:
    """Nothing of a pipe, which would lose it."""
    if name == "-" or not os.path.isfile(name):
        return b""
    with reporting(name), open(name, "rb") as file:
        return file.read(_HEAD_BYTES)


def _by_suffix(path: str) -> str | None:
    return _SUFFIXES.get(path.rpartition(".")[2].lower())


def kind_of(name: str) -> str:
    if kind := _by_suffix(name):
        return kind
    head = _head(name)
    kind = kind_among(head, (*IMAGES, "WAV")) if is_binary(head) and not starts_with_record(head) else None
    return SOUNDS if kind == "WAV" else PICTURES if kind else TABLES


def _walk(folder: str, above: tuple[str, ...] = ()) -> Iterator[str]:
    """In the order of the names, through links but not round in circles, without what systems leave behind."""
    if (real := os.path.realpath(folder)) in above:
        return
    with reporting(folder):
        names = os.listdir(folder)
    names.sort()
    for name in names:
        if not name.startswith(".") and name.lower() not in _LITTER:
            path = os.path.join(folder, name)
            yield from _walk(path, (*above, real)) if os.path.isdir(path) else [path]
