"""Writes Keras 3's files."""

from __future__ import annotations

import contextlib
import io
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

from graphkiln._formats.optional import optional_library
from graphkiln._tracing.errors import misuse
from graphkiln.frontend.keras.stored import KERAS_VERSION
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import AlreadyExistsError
from graphkiln.ir.types import BF16
from graphkiln.keras._models.old_rules import forget_needless_rules
from graphkiln.keras._models.stored_weights import collected
from graphkiln.runtime.files.access import FileAccess


@contextlib.contextmanager
def created(path: str | os.PathLike[str], suffix: str, overwrites: bool) -> Iterator[BinaryIO]:
    name = os.path.abspath(path)
    if not name.endswith(suffix):
        raise misuse(f"the name must end in {suffix}, got '{path}'. For a SavedModel, use `export`")
    if not overwrites and os.path.lexists(name):
        raise AlreadyExistsError(f"{path} exists, and overwrite is False")
    with FileAccess(writable=[os.path.dirname(os.path.realpath(name))]).create(name) as stream:
        yield stream


@contextlib.contextmanager
def _in_order_of_keras3(model: Any) -> Iterator[None]:
    """It numbers the layers by the graph, which may not be how the file that they were read from did."""
    orders = {layer: order for layer in model._all_layers() if (order := getattr(layer, "_layers_as_read", None))}
    try:
        for layer in orders:
            layer._layers_as_read = None
        yield
    finally:
        for layer, order in orders.items():
            layer._layers_as_read = order


def write_archive(model: Any, stream: BinaryIO, with_training: bool) -> None:
    model._as_graph()
    forget_needless_rules(model)
    with _in_order_of_keras3(model):
        entry, (groups, assets) = model._entry(), collected(model)
        if with_training:
            model._save_training(entry, groups)
    try:
        config = json.dumps(entry)
    except TypeError as error:
        raise misuse(f"a layer's config holds what a file cannot: {error}") from None
    with zipfile.ZipFile(stream, "w") as archive:
        archive.writestr("metadata.json", json.dumps({"keras_version": KERAS_VERSION}))
        archive.writestr("config.json", config)
        archive.writestr("model.weights.h5", as_hdf5(groups))
        for path, content in assets.items():
            archive.writestr(f"assets/{path}", content)


def as_hdf5(groups: Mapping[str, Mapping[str, Array]]) -> bytes:
    """An array that is in several groups is stored once."""
    written: dict[int, Any] = {}
    h5py = optional_library("h5py", "saving Keras weights", "h5py")
    with h5py.File(content := io.BytesIO(), "w") as file:
        for path, arrays in groups.items():
            group = file.create_group(path)
            for name, array in arrays.items():
                if id(array) in written:
                    group[name] = written[id(array)]
                elif getattr(array, "dtype", None) == BF16.numpy:  # which HDF5 lacks
                    group.create_dataset(name, data=array.view("V2")).attrs["dtype"] = "bfloat16"
                else:
                    group[name] = array
                written[id(array)] = group[name]
    return content.getvalue()
