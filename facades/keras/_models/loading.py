"""Makes a model of a parsed file."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

from graphkiln._spec import UsageError
from graphkiln.frontend.keras.custom_objects import custom_object_scope
from graphkiln.frontend.keras.reading import KerasFile
from graphkiln.ir import limits
from graphkiln.ir.errors import OpError
from graphkiln.keras._core.configured import from_plain
from graphkiln.keras._core.layer import layer_of
from graphkiln.keras._core.scopes import reading
from graphkiln.keras._core.weight import has_value
from graphkiln.keras._models.network import Network
from graphkiln.keras._models.stored_weights import restore


def model_of(
    file: KerasFile,
    custom_objects: Mapping[str, Any] | None = None,
    weights: str | os.PathLike[str] | None = None,
    *,
    with_training: bool = True,
) -> Any:
    """Built, and with the file's weights or the ones that are named."""
    with custom_object_scope(custom_objects), reading.set(weights_follow=True):
        model = unloaded_model_of(file)
        stored = file.stored_weights(weights)
        with _reading(file, stored.label):
            model._as_graph()
            restore(model, stored)
    if empty := [weight.name for weight in model.weights if not has_value(weight)]:
        raise UsageError(f"{stored.label} has no value for the weight '{empty[0]}'")
    if with_training:
        with custom_object_scope(custom_objects), _reading(file):
            model._load_training(file.training, stored)
    return model


def unloaded_model_of(file: KerasFile) -> Any:
    with _reading(file):
        model = layer_of(entry := file.model_config())
        if not isinstance(model, Network):
            raise UsageError(f"this is the config of a {type(model).__name__} layer, and not of a model")
        shape = (from_plain(entry.get("build_config")) or {}).get("input_shape")
        if not model.built and shape is not None:
            model.compute_output_shape(shape)
    return model


@contextlib.contextmanager
def _reading(file: KerasFile, *other_files: str) -> Iterator[None]:
    """Layers take their arguments on trust, so what a damaged config makes of them is caught here."""
    with limits.compiling(), reading.set(version=file.version, shared={}):
        try:
            yield
        except OpError as error:
            if not error.reason.startswith((file.label, *other_files)):
                error.reason, error.location = f"{file.label}: {error.reason}", None
            raise
        except (TypeError, ValueError, LookupError, AttributeError, ArithmeticError) as error:
            raise UsageError(
                f"{file.label}: cannot make a model of its config: {type(error).__name__}: {error}"
            ) from error
