"""Models, and their files."""

from __future__ import annotations

import os
from collections.abc import Mapping
from typing import Any

from graphkiln._spec import FileMissing
from graphkiln.frontend.keras.custom_objects import custom_object_scope
from graphkiln.frontend.keras.reading import read_keras
from graphkiln.ir.errors import NotFoundError
from graphkiln.keras._models.loading import model_of, unloaded_model_of
from graphkiln.keras._models.model import Model, custom_objects_of
from graphkiln.keras._models.sequential import Sequential

__all__ = ["Model", "Sequential", "clone_model", "load_model", "model_from_json", "save_model"]


def load_model(
    filepath: str | os.PathLike[str],
    custom_objects: Mapping[str, Any] | None = None,
    compile: bool = True,
    safe_mode: bool = True,
    *,
    weights: str | os.PathLike[str] | None = None,
) -> Any:
    """From a `.keras` or `.h5` file, or a JSON config with its weights beside it or at `weights`.

    custom_objects: layers and functions by the names that the file has for them; a `Lambda` by its layer's name.
    compile: whether to take up the optimizer, the loss and the metrics too.
    safe_mode: taken for Keras's sake. No code in a file is ever run.
    """
    try:
        file = read_keras(filepath)
    except NotFoundError as error:
        raise FileMissing(error.reason) from None
    return model_of(file, custom_objects, weights, with_training=compile)


def clone_model(model: Model) -> Any:
    """The same layers, with newly initialised weights."""
    return model_from_json(model.to_json(), custom_objects_of(model))


def model_from_json(json_string: str | bytes, custom_objects: Mapping[str, Any] | None = None) -> Any:
    """With newly initialised weights."""
    with custom_object_scope(custom_objects):
        return unloaded_model_of(read_keras(json_string.encode() if isinstance(json_string, str) else json_string))


def save_model(model: Model, filepath: str | os.PathLike[str], overwrite: bool = True, **options: Any) -> None:
    model.save(filepath, overwrite, **options)
