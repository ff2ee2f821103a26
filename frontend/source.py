"""A model's source before its format is known, and what a reader makes of it."""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from graphkiln._formats.file_kinds import is_kind
from graphkiln._formats.text import as_text, decompressed, is_binary, read_file
from graphkiln.frontend.selection import LoadedModel, Permissions, Selection
from graphkiln.ir import limits
from graphkiln.ir.errors import InvalidArgumentError

_HEAD_BYTES = 4096
_FIRST_WORD = re.compile(r"(?:\s+|#(?![\w$.]+\s*=\s*(?:#gk\.|loc\())[^\n]*)*+(//|[\w.]+|\S)?")


@dataclass
class Source:
    """`given` is a `Path`, bytes, text or any other object. A file is read only as far as it is asked for."""

    given: Any
    label: str
    split_weights: bool = False
    """Whether a reader may take the weights out of the parsed form, to hold them only once."""

    @property
    def path(self) -> Path | None:
        return self.given if isinstance(self.given, Path) else None

    @functools.cached_property
    def head(self) -> bytes:
        """The start of `data`."""
        with contextlib.suppress(OSError, ValueError):  # which `data` reports
            if self.path is not None and self.path.is_file():  # a pipe can be read only once
                with self.path.open("rb") as stream:
                    if not is_kind(head := stream.read(_HEAD_BYTES), "GZIP"):
                        return head
        return self.data[:_HEAD_BYTES]

    @functools.cached_property
    def data(self) -> bytes:
        """Decompressed. It is empty for text and objects."""
        if not isinstance(self.given, Path | bytes):
            return b""
        raw = read_file(self.given) if isinstance(self.given, Path) else self.given
        limits.check("file_bytes", len(raw), f"{self.label} has {{}} bytes")
        if not (data := decompressed(raw, self.label)):
            raise InvalidArgumentError(f"{self.label}: the file is empty")
        return data

    @functools.cached_property
    def text(self) -> str | None:
        if not isinstance(self.given, Path | bytes):
            return self.given if isinstance(self.given, str) else None
        # A MetaGraphDef with an empty meta_info_def begins as a line feed does in UTF-16.
        return None if self.head.startswith(b"\n\0\x12") or is_binary(self.head) else as_text(self.data, self.label)

    def first_word(self) -> tuple[str | None, int]:
        """Of the text, after blanks and comments; and where it starts."""
        match = _FIRST_WORD.match(self.text or "")
        return (match[1], match.start(1)) if match else (None, 0)


@dataclass
class ModelFile:
    """A parsed source. Each format has a subclass."""

    label: str
    path: Path | None

    @property
    def format(self) -> str:
        raise NotImplementedError

    @property
    def is_cacheable(self) -> bool:
        """Whether loading it reads no more than the cache's key takes in: the file, `variables/` and `assets/`."""
        return False

    def check_options(self, selection: Selection) -> None:
        """Refuse those that belong to other formats."""
        if selection.weights or selection.custom_objects:
            raise InvalidArgumentError(
                f"{self.label}: weights and custom_objects are only for Keras models, and this reads as {self.format}"
            )

    @staticmethod
    def parts(path: Path) -> list[Path]:
        """The files that loading a model of this format at `path` may read."""
        return [path]


_File = TypeVar("_File", bound=ModelFile)


class Reader(NamedTuple, Generic[_File]):
    file_type: type[_File]
    parse: Callable[[Source], _File | None]
    """None if the source is of another format."""
    load: Callable[[_File, Selection, Permissions], LoadedModel]
    """Gives the tf dialect, so that nothing below the frontend knows where a model came from."""
