"""A Keras model, from a file or from memory. Its config is a program for `gk.keras`, whose layers trace it."""

from __future__ import annotations

import pkgutil
from dataclasses import replace
from typing import Any

from graphkiln.frontend.keras import live
from graphkiln.frontend.keras.reading import KerasFile, parse_keras
from graphkiln.frontend.selection import LoadedModel, Permissions, Selection
from graphkiln.frontend.source import Reader, Source
from graphkiln.frontend.tensorflow import reader as tensorflow
from graphkiln.ir.errors import UnimplementedError


def _parse(source: Source) -> KerasFile | None:
    return live.as_file(source.given) if live.is_keras_model(source.given) else parse_keras(source)


def _load(file: KerasFile, selection: Selection, permissions: Permissions) -> LoadedModel:
    try:
        loaded: LoadedModel = pkgutil.resolve_name("graphkiln.keras._models.lowering:load")(file, selection)
    except UnimplementedError:
        if selection.weights or selection.custom_objects or (traced := live.traced_by_tensorflow(file)) is None:
            raise
        graph_def, inputs, outputs = traced
        free = [name for name in inputs if name not in selection.constants]
        chosen = replace(selection, inputs=selection.inputs or free, outputs=selection.outputs or outputs)
        graph: Any = tensorflow.READER.parse(Source(graph_def, file.label))
        return tensorflow.READER.load(graph, chosen, permissions)
    return loaded


READER = Reader(KerasFile, _parse, _load)
