"""Reads an HDF5 file of Keras's, whole, from bytes. It can reach no other file."""

from __future__ import annotations

import io
import itertools
import struct
from typing import Any

import h5py
import numpy as np

from graphkiln._formats.text import check_expansion
from graphkiln.frontend.keras.stored import Named, StoredWeights, plain_path
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import DataLossError, InvalidArgumentError, PermissionDeniedError
from graphkiln.ir.types import BF16

_HEAP_HEADER = struct.Struct("<H6xQ")
_TEXTS = ("model_config", "training_config", "keras_version", "backend")


def read_hdf5(data: bytes, label: str, packed_bytes: int) -> tuple[StoredWeights, dict[str, str]]:
    """The weights, and the attributes that say what they belong to. `packed_bytes` is the size of the outer file."""
    try:
        _check_heaps(data)
        with h5py.File(io.BytesIO(data), "r") as file:
            arrays = _arrays(file, label, packed_bytes)
            texts = {name: _text(file.attrs[name]) for name in _TEXTS if name in file.attrs}
            stored = StoredWeights(label, backend=texts.get("backend", "tensorflow"))
            home = file.get("model_weights", file)
            if "layer_names" in home.attrs or "layer_names0" in home.attrs:
                stored.layers = {name: _listed(home[name], arrays) for name in _names(home, "layer_names")}
                stored.own = _listed(home.get("top_level_model_weights"), arrays)
                stored.optimizer = _listed(file.get("optimizer_weights"), arrays)
            else:
                if "vars" in file:  # Keras writes this group even for a model that has no weights
                    stored.arrays["vars"] = {}
                for path, array in arrays.items():
                    group, _, name = path.rpartition("/")
                    stored.arrays.setdefault(plain_path(group), {})[name] = array
            return stored, texts
    except (OSError, RuntimeError, LookupError, TypeError, ValueError, OverflowError, AttributeError) as error:
        raise DataLossError(f"{label}: the HDF5 file is damaged or cut short: {error}") from None


def _check_heaps(data: bytes) -> None:
    """Strings lie in heaps, and the HDF5 library loops for ever over one with an object that takes no room.

    A heap and each of its objects start with 16 bytes that end in their size. Object 0, the free space, counts those.
    """
    place = 0
    while 0 <= (start := data.find(b"GCOL\x01", place)) <= len(data) - _HEAP_HEADER.size:
        place, end = start + _HEAP_HEADER.size, start + _HEAP_HEADER.unpack_from(data, start)[1]
        while place + _HEAP_HEADER.size <= end <= len(data):
            number, size = _HEAP_HEADER.unpack_from(data, place)
            if not 0 < (room := _HEAP_HEADER.size + -(-size // 8) * 8 if number else size) <= end - place:
                raise ValueError("a heap of strings has an object of an impossible size")
            place += room


def _arrays(file: Any, label: str, packed_bytes: int) -> dict[str, Array]:
    """Every link is looked at before one is followed, and every size before anything is read."""
    paths: list[bytes] = []
    file.id.links.visit(paths.append)  # `visititems_links` turns an error into a SystemError
    links = {path: file.get(path, getlink=True) for path in map(bytes.decode, paths)}
    for path, link in links.items():
        if not isinstance(link, h5py.HardLink):
            kind = "an external" if isinstance(link, h5py.ExternalLink) else "a soft"
            raise PermissionDeniedError(
                f"{label}: '{path}' is {kind} link, which Keras never writes; it is not followed"
            )
    datasets = {path: item for path in links if isinstance(item := file[path], h5py.Dataset)}
    for path, dataset in datasets.items():
        if dataset.external or dataset.is_virtual:
            raise PermissionDeniedError(f"{label}: '{path}' has external storage, in another file; it is not read")
        if dataset.shape is None:
            raise InvalidArgumentError(f"{label}: '{path}' holds no array")
    chunks = (np.prod(d.chunks, dtype=object) * d.dtype.itemsize if d.chunks else 0 for d in datasets.values())
    check_expansion(sum(map(max, (d.nbytes for d in datasets.values()), chunks)), packed_bytes, label)
    return {f"/{path}": _array(dataset) for path, dataset in datasets.items()}


def _array(dataset: Any) -> Array:
    array: Array = np.asarray(dataset[()], dataset.dtype)
    if array.dtype.kind == "V" and dataset.attrs.get("dtype") == "bfloat16":
        return array.view(BF16.numpy)
    array.flags.writeable = False
    return array


def _listed(group: Any, arrays: dict[str, Array]) -> Named:
    return [] if group is None else [(name, arrays[group[name].name]) for name in _names(group, "weight_names")]


def _names(group: Any, key: str) -> list[str]:
    """A list too long for one attribute is in `key0`, `key1` and so on."""
    pieces = itertools.takewhile(group.attrs.__contains__, (f"{key}{n}" for n in itertools.count()))
    return [_text(name) for piece in ([key] if key in group.attrs else pieces) for name in group.attrs[piece]]


def _text(value: Any) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)
