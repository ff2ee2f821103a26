"""A model in the memory of the real Keras, which is therefore there to save it or to trace it."""

from __future__ import annotations

import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphkiln.frontend.keras.reading import KerasFile, read_keras

KIND = "Keras model"


def is_keras_model(thing: Any) -> bool:
    return all(hasattr(thing, name) for name in ("get_layer", "predict", "save"))


def as_file(model: Any) -> KerasFile:
    label = f"the {KIND} '{model.name}'"
    if hasattr(model, "_as_graph"):  # one of `gk.keras`
        return KerasFile(label, None, KIND, live=model)
    with tempfile.TemporaryDirectory() as folder:
        try:
            model.save(path := str(Path(folder, "model.keras")))
        except Exception as error:  # whatever its layers' own code raises
            return KerasFile(label, None, KIND, live=model, why_unsaved=f"{type(error).__name__}: {error}")
        return replace(read_keras(path), label=label, path=None, kind=KIND, live=model)


def traced_by_tensorflow(file: KerasFile) -> tuple[Any, list[str], list[str]] | None:
    """For a model with Python code of its own: its frozen GraphDef, and the names of its inputs and outputs there."""
    model, tf = file.live, sys.modules.get("tensorflow")
    freezing = sys.modules.get("tensorflow.python.framework.convert_to_constants")
    backend = getattr(sys.modules.get("keras.backend"), "backend", lambda: "tensorflow")()
    if file.kind != KIND or hasattr(model, "_as_graph") or tf is None or freezing is None or backend != "tensorflow":
        return None
    if getattr(model, "inputs", None):
        specs = [tf.TensorSpec(x.shape, x.dtype, x._keras_history[0].name) for x in model.inputs]
        structure = getattr(model, "_functional", model).input
    elif (shape := (model.get_build_config() or {}).get("input_shape")) and not isinstance(shape[0], list | tuple):
        specs, structure = [tf.TensorSpec([None, *shape[1:]], name="input_1")], 0
    else:
        return None
    names: list[str] = []

    def predict(*inputs: Any) -> list[Any]:
        results = tf.nest.flatten(model(tf.nest.pack_sequence_as(structure, inputs), training=False))
        wanted = [y._keras_history[0].name for y in getattr(model, "outputs", None) or ()]
        named = [tf.identity(y, wanted[n] if wanted else f"output_{n + 1}") for n, y in enumerate(results)]
        names[:] = [y.op.name for y in named]
        return named

    frozen = freezing.convert_variables_to_constants_v2(tf.function(predict).get_concrete_function(*specs))
    return frozen.graph.as_graph_def(), [x.op.name for x in frozen.inputs], names
