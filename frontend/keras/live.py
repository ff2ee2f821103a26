"""A model in the memory of the real Keras, which is therefore there to save it or to trace it."""

from __future__ import annotations

import inspect
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

from graphkiln.frontend.keras.custom_objects import PACKAGES_OF_KERAS
from graphkiln.frontend.keras.reading import KerasFile, read_keras
from graphkiln.ir.errors import UnimplementedError

KIND = "Keras model"


def is_keras_model(thing: Any) -> bool:
    return all(hasattr(thing, name) for name in ("get_layer", "predict", "save"))


def as_file(model: Any) -> KerasFile:
    label = f"the {KIND} '{model.name}'"
    if hasattr(model, "_as_graph"):  # one of `gk.keras`
        return KerasFile(label, None, KIND, live=model)
    with tempfile.TemporaryDirectory() as folder:
        try:
            _refuse_own_activations(model)
            model.save(path := str(Path(folder, "model.keras")))
        except Exception as error:  # whatever its layers' own code raises
            return KerasFile(label, None, KIND, live=model, why_unsaved=f"{type(error).__name__}: {error}")
        return replace(read_keras(path), label=label, path=None, kind=KIND, live=model)


def _refuse_own_activations(model: Any) -> None:
    """Keras 2 saves one by its bare name, which may be that of a built-in one."""
    for layer in getattr(model, "submodules", ()):
        function = getattr(layer, "activation", None)
        if inspect.isfunction(function) and function.__module__.partition(".")[0] not in PACKAGES_OF_KERAS:
            raise ValueError(f"the layer '{layer.name}' has an activation of its own")


def traced_by_tensorflow(file: KerasFile) -> tuple[Any, list[str], list[str]] | None:
    """For a model with Python code of its own: its frozen GraphDef, and the names of its inputs and outputs there."""
    model, tf = file.live, sys.modules.get("tensorflow")
    freezing = sys.modules.get("tensorflow.python.framework.convert_to_constants")
    backend = getattr(sys.modules.get("keras.backend"), "backend", lambda: "tensorflow")()
    if file.kind != KIND or hasattr(model, "_as_graph") or tf is None or freezing is None or backend != "tensorflow":
        return None
    names: list[str] = []

    def predict(inputs: Any) -> list[Any]:
        results = model(inputs, training=False)
        wanted = _names(tf, results, getattr(model, "outputs", None), "output")
        named = [tf.identity(y, name) for y, name in zip(tf.nest.flatten(results), wanted)]
        names[:] = [y.op.name for y in named]
        return named

    try:
        specs = _input_specs(tf, model)
        frozen = freezing.convert_variables_to_constants_v2(tf.function(predict).get_concrete_function(specs))
        if len(frozen.inputs) > len(tf.nest.flatten(specs)):
            raise ValueError("it has tables")
    except Exception as error:  # whatever its layers' own code raises
        raise UnimplementedError(
            f"{file.label} has Python code of its own, and TensorFlow cannot make a frozen graph of it. Give the "
            f"SavedModel from its `export`, or pass custom_objects=. {type(error).__name__}: {error}"
        ) from error
    return frozen.graph.as_graph_def(), [x.op.name for x in frozen.inputs], names


def _input_specs(tf: Any, model: Any) -> Any:
    if tensors := getattr(model, "inputs", None):
        given = getattr(model, "_functional", model).input
    else:
        given = _as_specs(tf, model.get_build_config()["input_shape"])
    names = _names(tf, given, tensors, "input")
    specs = [tf.TensorSpec(x.shape, x.dtype, name) for x, name in zip(tf.nest.flatten(given), names)]
    return tf.nest.pack_sequence_as(given, specs)


def _as_specs(tf: Any, shapes: Any) -> Any:
    """A subclass keeps only the shapes that it was built for."""
    if isinstance(shapes, dict):
        return {key: _as_specs(tf, shape) for key, shape in shapes.items()}
    if isinstance(shapes[0], list | tuple):
        return [_as_specs(tf, shape) for shape in shapes]
    return tf.TensorSpec([None, *shapes[1:]])


def _names(tf: Any, structure: Any, tensors: Any, stem: str) -> list[str]:
    if isinstance(structure, dict) and len(structure) == len(tf.nest.flatten(structure)):
        return sorted(structure)
    if tensors:
        return [x._keras_history[0].name for x in tensors]
    return [f"{stem}_{n + 1}" for n, _ in enumerate(tf.nest.flatten(structure))]
