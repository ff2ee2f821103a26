"""Finds out what a source is by its content, whatever its name, and has that format's reader load it."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from graphkiln.frontend.keras import reader as keras
from graphkiln.frontend.keras.archive import unpacked_config
from graphkiln.frontend.mlir import reader as mlir
from graphkiln.frontend.names import near_names
from graphkiln.frontend.selection import LoadedModel, Permissions, Selection
from graphkiln.frontend.source import ModelFile, Reader, Source
from graphkiln.frontend.tensorflow import reader as tensorflow
from graphkiln.ir import limits
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError

# A protobuf has no signature, so TensorFlow's reader comes last, and says what is wrong with a file that nobody reads.
READERS: list[Reader[Any]] = [keras.READER, mlir.READER, tensorflow.READER]


@limits.compiling()
def read_model(given: Any, *, label: str | None = None, split_weights: bool = False) -> ModelFile:
    """Parse a path, the bytes of a file, text of several lines, or an object that some reader knows."""
    if isinstance(given, ModelFile):
        return given
    if isinstance(given, os.PathLike) or (isinstance(given, str) and "\n" not in given):
        given = _model_path(Path(os.fsdecode(given)))
    elif isinstance(given, bytearray | memoryview):
        given = bytes(given)
    label = label or (str(given) if isinstance(given, Path) else "<text>" if isinstance(given, str) else "<bytes>")
    return parse_source(Source(given, label, split_weights))


def parse_source(source: Source) -> ModelFile:
    for reader in READERS:
        file: ModelFile | None = reader.parse(source)
        if file is not None:
            return file
    raise InvalidArgumentError(
        f"expected a path, bytes, a GraphDef, a Keras model or something with as_graph_def(), "
        f"got {type(source.given).__name__}"
    )


@limits.compiling()
def load_model(given: Any, selection: Selection | None = None, permissions: Permissions | None = None) -> LoadedModel:
    """A module whose `main` computes what is selected."""
    file = read_model(given, split_weights=True)
    file.check_options(selection := selection or Selection())
    reader = next(reader for reader in READERS if isinstance(file, reader.file_type))
    return reader.load(file, selection, permissions or Permissions())


def _model_path(path: Path) -> Path:
    """The file to read: `path`, or the `saved_model.pb` or Keras config in it."""
    if not os.path.exists(path) and os.path.exists(os.path.expanduser(path)):
        path = path.expanduser()
    if not os.path.isdir(path):
        if not os.path.lexists(path) and os.access(path.parent, os.R_OK | os.X_OK) and path.parent.is_dir():
            raise NotFoundError(f"{path}: no such file or folder{near_names(path.name, os.listdir(path.parent))}")
        return path
    files = {file.name.lower(): file for file in sorted(path.glob("*"))}
    for name in ("saved_model.pb", "saved_model.pbtxt", "saved_model.pb.gz", "saved_model.pbtxt.gz"):
        if name in files:
            return files[name]
    if config := unpacked_config(path):
        return config
    inside = [file.parent for file in sorted(path.glob("*/saved_model.pb*"))]
    inside += [
        file for name, file in files.items() if name.endswith((".pb", ".pbtxt", ".meta", ".mlir", ".keras", ".h5"))
    ]
    hint = f"; did you mean {' or '.join(map(str, inside[:3]))}?" if inside else ""
    raise NotFoundError(f"{path}: this folder is not a SavedModel, as it has no saved_model.pb{hint}")
