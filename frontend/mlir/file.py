"""Recognises MLIR text, by itself or inside a .kiln file."""

from __future__ import annotations

import io
from dataclasses import dataclass

from graphkiln.frontend.saved import Saved, is_kiln
from graphkiln.frontend.source import ModelFile, Source
from graphkiln.runtime.files.access import reporting
from graphkiln.runtime.native.container import MAGIC, Container

_FIRST_WORDS = ("module", "func.func", "//", "#", '"')


@dataclass
class MlirFile(ModelFile):
    text: str
    saved: Saved | None = None
    """The rest of the .kiln file that the text came from. Its machine code is never read here."""

    @property
    def format(self) -> str:
        return "graphkiln (.kiln)" if self.saved else "MLIR"

    @property
    def is_cacheable(self) -> bool:
        return self.saved is not None  # plain text may name a file of constants


def parse(source: Source) -> MlirFile | None:
    label, path = source.label, source.path
    if path is not None and is_kiln(path):
        with reporting(label), open(path, "rb") as stream:
            saved = Saved.of(Container.map(stream, label))
    elif source.head.startswith(MAGIC):
        saved = Saved.of(Container.read(io.BytesIO(source.data), label))
    else:
        return MlirFile(label, path, source.text) if source.text and source.first_word()[0] in _FIRST_WORDS else None
    return MlirFile(label, path, saved.text, saved)
