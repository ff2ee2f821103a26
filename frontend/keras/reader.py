"""A Keras model, from a file or from memory. Its config is a program for `gk.keras`, whose layers trace it."""

from __future__ import annotations

import pkgutil
import tempfile
from dataclasses import replace
from pathlib import Path

from graphkiln.frontend.keras.reading import KerasFile, parse_keras, read_keras
from graphkiln.frontend.selection import LoadedModel, Permissions, Selection
from graphkiln.frontend.source import Reader, Source


def _parse(source: Source) -> KerasFile | None:
    model = source.given
    if not all(hasattr(model, name) for name in ("get_layer", "predict", "save")):
        return parse_keras(source)
    label = f"the Keras model '{model.name}'"
    if hasattr(model, "_as_graph"):
        return KerasFile(label, None, "Keras model", live=model)
    with tempfile.TemporaryDirectory() as folder:
        model.save(path := str(Path(folder, "model.keras")))
        return replace(read_keras(path), label=label, path=None, kind="Keras model", live=model)


def _load(file: KerasFile, selection: Selection, permissions: Permissions) -> LoadedModel:
    loaded: LoadedModel = pkgutil.resolve_name("graphkiln.keras._models.lowering:load")(file, selection)
    return loaded


READER = Reader(KerasFile, _parse, _load)
