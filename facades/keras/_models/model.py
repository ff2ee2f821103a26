"""`gk.keras.Model`."""

from __future__ import annotations

import io
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from graphkiln._tracing.errors import misuse
from graphkiln._tracing.export import check_replacing
from graphkiln.frontend.keras import reading as files
from graphkiln.frontend.keras.stored import KERAS_VERSION
from graphkiln.keras._core.configured import as_config, is_builtin
from graphkiln.keras._core.layer import Layer
from graphkiln.keras._core.lookup import Absent
from graphkiln.keras._core.structures import shapes_of
from graphkiln.keras._models import saving, stored_weights
from graphkiln.keras._models.loading import model_of
from graphkiln.keras._models.summary import summary_of
from graphkiln.keras._training import exporting
from graphkiln.keras._training.resuming import Resumable
from graphkiln.keras.layers._lambdas import Lambda


class Model(Resumable):
    """`Model(inputs, outputs)` from the results of layers, or a subclass with a `call`."""

    _module = "keras"

    def summary(self, *, print_fn: Callable[[str], Any] | None = None, expand_nested: bool = False, **_: Any) -> None:
        """Print a table of the layers, their output shapes and their sizes."""
        for line in summary_of(self, expand_nested).splitlines():
            (print_fn or print)(line)

    def to_json(self, **options: Any) -> str:
        return json.dumps(self._entry() | {"keras_version": KERAS_VERSION}, **options)

    def save(self, filepath: str | os.PathLike[str], overwrite: bool = True, include_optimizer: bool = True) -> None:
        """Write a `.keras` file, which Keras 3 loads too. An old file stays until the new one is whole."""
        with saving.created(filepath, ".keras", overwrite) as stream:
            saving.write_archive(self, stream, include_optimizer)

    def save_weights(self, filepath: str | os.PathLike[str], overwrite: bool = True) -> None:
        """Write a `.weights.h5` file, in Keras 3's layout."""
        with saving.created(filepath, ".weights.h5", overwrite) as stream:
            stream.write(saving.as_hdf5(stored_weights.collected(self)[0]))

    def load_weights(
        self, filepath: str | os.PathLike[str], skip_mismatch: bool = False, by_name: bool = False
    ) -> None:
        """From a `.keras` file or any HDF5 file of Keras's. No weight changes unless all fit.

        skip_mismatch: leave a layer as it is where they do not.
        by_name: match an HDF5 file's layers by their names, and not by their order. Those that it lacks stay too.
        """
        if not self.built:
            self._as_graph()
        stored_weights.restore(self, files.read_weights(filepath), by_name=by_name, skips=skip_mismatch)

    def export(
        self, filepath: str | os.PathLike[str], format: str = "tf_saved_model", verbose: Any = None, *,
        serving_only: bool = False, overwrite: bool | None = None,
    ) -> None:  # fmt: skip
        """Write a SavedModel with a `serve` graph, and if the model is compiled, `eval` and `train` graphs too.

        overwrite: as for `gk.export_saved_model`.
        """
        if format != "tf_saved_model":
            raise misuse(f"export supports only format='tf_saved_model', got {format!r}")
        check_replacing(Path(filepath), overwrite)
        exporting.export(self, Path(filepath), serving_only)

    def _entry(self) -> dict[str, Any]:
        entry = super()._entry()
        if self._is_functional:  # what a subclass adds is not in its config
            entry |= {
                "module": "keras.src.models.functional",
                "class_name": "Functional",
                "registered_name": "Functional",
            }
        elif (inputs := self._built_for if self._graph is None else self._graph.inputs) is not None:
            entry["build_config"] = {"input_shape": as_config(shapes_of(inputs))}  # Keras 3 builds a Sequential by it
        return entry

    def _stored_name(self) -> str:
        return "Functional" if self._is_functional and self._given is None else super()._stored_name()

    def __reduce__(self) -> tuple[Any, ...]:
        saving.write_archive(self, content := io.BytesIO(), True)
        return _unpickled, (content.getvalue(), custom_objects_of(self))


def _unpickled(content: bytes, custom_objects: Any = None) -> Any:
    return model_of(files.read_keras(content), custom_objects)


def custom_objects_of(model: Any) -> dict[str, Any]:
    """What its config needs beside itself."""
    found: dict[str, Any] = {}
    for layer in model._all_layers():
        for thing in (type(layer), *(getattr(layer, name) for name in layer._defaults)):
            if callable(thing) and not isinstance(thing, Layer | Absent) and not is_builtin(thing):
                kind = thing if hasattr(thing, "__name__") else type(thing)
                found[kind.__name__] = kind
        if isinstance(layer, Lambda):
            found |= {layer.name: layer.function, f"{layer.name}/mask": layer.mask}
    return found


Layer._builtin["Functional"] = Model
