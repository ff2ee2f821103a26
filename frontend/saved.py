"""The portable part of a .kiln file, which every later release must be able to read."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from graphkiln.ir.attributes import Array, bytes_to_text, text_to_bytes
from graphkiln.runtime.native.container import MAGIC, Container

ENTRY = "portable"
CONSTANTS = "constants"
"""The name by which the text refers to its large constants."""


class SavedPort(NamedTuple):
    name: str
    tensor: str


class SavedVariable(NamedTuple):
    container: str
    name: str
    is_ref: bool
    value: Array


class Saved(NamedTuple):
    text: str
    """The module as it was imported, after mixed precision."""
    constants: Array
    inputs: tuple[SavedPort, ...]
    outputs: tuple[SavedPort, ...]
    variables: tuple[SavedVariable, ...]
    """Those whose values the module's `init` would not give again."""
    files: dict[str, bytes]
    """By the names that the module knows them under."""

    def as_entry(self) -> dict[str, Any]:
        tables = {name: tuple(map(tuple, getattr(self, name))) for name in ("inputs", "outputs", "variables")}
        return {"text": text_to_bytes(self.text), "constants": self.constants, "files": self.files, **tables}

    @staticmethod
    def of(container: Container) -> Saved:
        entry = container.data(ENTRY)
        with container.decoding():
            inputs, outputs = (
                tuple(SavedPort(*_all_checked(port, str, str)) for port in entry[side])
                for side in ("inputs", "outputs")
            )
            return Saved(
                bytes_to_text(entry["text"]),
                _checked(entry["constants"], np.ndarray).reshape(-1).view(np.uint8),
                inputs,
                outputs,
                tuple(SavedVariable(*_all_checked(item, str, str, bool, np.ndarray)) for item in entry["variables"]),
                {name: _checked(content, bytes) for name, content in entry["files"].items()},
            )


def is_kiln(path: Path) -> bool:
    """By its content. A pipe is left unread."""
    with contextlib.suppress(OSError, ValueError):
        if path.is_file():
            with open(path, "rb") as stream:
                return stream.read(len(MAGIC)) == MAGIC
    return False


def _checked(value: Any, kind: type) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, found {type(value).__name__}")
    return value


def _all_checked(values: Any, *kinds: type) -> list[Any]:
    return [_checked(value, kind) for value, kind in zip(values, kinds, strict=True)]
