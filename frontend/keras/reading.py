"""Takes a `.keras`, HDF5 or JSON file apart, into a config and weights."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphkiln._formats.file_kinds import is_kind
from graphkiln._formats.optional import optional_library
from graphkiln._formats.text import as_text, is_binary
from graphkiln.frontend.keras.archive import (
    CONFIG,
    METADATA,
    WEIGHTS,
    files_in,
    members_of_folder,
    members_of_zip,
    unpacked_config,
)
from graphkiln.frontend.keras.stored import StoredWeights, plain_path
from graphkiln.frontend.other_formats import reject_other_formats
from graphkiln.frontend.selection import Selection
from graphkiln.frontend.source import ModelFile, Source
from graphkiln.ir import limits
from graphkiln.ir.errors import DataLossError, InvalidArgumentError, NotFoundError, OpError, UnimplementedError

_UNPACKED = "Keras folder"
_NAMES_BESIDE = ("{}.weights.h5", "{}.h5", "{}.hdf5", "{}_weights.h5", WEIGHTS, "weights.h5")


@dataclass
class KerasFile(ModelFile):
    kind: str
    config: Mapping[str, Any] | None = None
    """The model's entry, with its `class_name`."""
    version: tuple[int, ...] = (3,)
    weights: StoredWeights | None = None
    training: Mapping[str, Any] | None = None
    """What the model was compiled with."""
    live: Any = None
    """The model in memory that it stands for: Keras's own, or one of `gk.keras`."""
    why_unsaved: str | None = None
    """If Keras has failed to save that."""

    @property
    def format(self) -> str:
        return self.kind

    @property
    def is_cacheable(self) -> bool:
        return self.weights is not None and self.kind != _UNPACKED

    def check_options(self, selection: Selection) -> None:
        if selection.targets:
            raise InvalidArgumentError(f"{self.label}: a layer is fetched by its tensor, as '{selection.targets[0]}:0'")
        if selection.signature not in (None, "serving_default") or selection.tags or selection.init:
            raise InvalidArgumentError(f"{self.label}: a Keras model has no signatures, tags or nodes to run by name")

    @staticmethod
    def parts(path: Path) -> list[Path]:
        if path == unpacked_config(path.parent):
            return files_in(path.parent)
        return [path, *_hdf5_beside(path)] if path.suffix.lower() == ".json" else [path]

    def model_config(self) -> Mapping[str, Any]:
        if self.why_unsaved:
            raise UnimplementedError(f"Keras cannot save {self.label}; give its SavedModel instead. {self.why_unsaved}")
        if self.config is None:
            raise InvalidArgumentError(
                f"{self.label}: this file has only weights. Give the model's JSON config (from `model.to_json()`) and "
                "name this file with weights= or --weights; or build the model with gk.keras and call its load_weights"
            )
        return self.config

    def stored_weights(self, named: str | os.PathLike[str] | None) -> StoredWeights:
        """Those that the user has named, or its own, or those beside it."""
        if named is None and self.weights is not None:
            return self.weights
        return read_weights(self._weights_beside() if named is None else named)

    def _weights_beside(self) -> Path:
        beside = {file.name.lower(): file for file in _hdf5_beside(self.path)} if self.path else {}
        usual = (name.format(self.path.stem.lower()) for name in _NAMES_BESIDE if self.path)
        if len(found := [beside[name] for name in usual if name in beside][:1] or list(beside.values())) == 1:
            return found[0]
        which = f"any of {', '.join(file.name for file in found)} may be" if found else "no .h5 file is"
        raise NotFoundError(f"{self.label}: a config has no weights, and {which} beside it; give weights= or --weights")


def _hdf5_beside(path: Path) -> list[Path]:
    return sorted(file for file in path.parent.glob("*") if file.suffix.lower() in (".h5", ".hdf5") and file.is_file())


def is_keras_config(path: Path) -> bool:
    """Rather than labels, or other JSON that lies beside a model."""
    try:
        return _parse_json(Source(path, str(path))) is not None
    except OpError:
        return False


def parse_keras(source: Source) -> KerasFile | None:
    head, label, path = source.head, source.label, source.path
    if is_kind(head, "HDF5"):
        weights, texts = _read_hdf5(source.data, label, _packed_bytes(source))
        has_variables = any(group.rpartition("/")[2] == "vars" for group in weights.arrays)
        if not has_variables and weights.layers is None and "model_config" not in texts:
            raise InvalidArgumentError(f"{label}: this HDF5 file holds neither a Keras model nor its weights")
        config, training = (_json(texts.get(name), label) for name in ("model_config", "training_config"))
        version = _version(texts.get("keras_version"), texts.get("model_config", ""), label)
        return KerasFile(label, path, "Keras HDF5", config, version, weights, training)
    if path is not None and path == unpacked_config(path.parent):
        members = members_of_folder(path.parent)
        return _of_members(members, source, _UNPACKED, sum(map(len, members.values())))
    if not is_kind(head, "ZIP"):
        return _parse_json(source)
    zipped = members_of_zip(source.data, label, size := _packed_bytes(source))
    return None if zipped is None else _of_members(zipped, source, "Keras archive", size)


def _parse_json(source: Source) -> KerasFile | None:
    """A binary file is left unread, since it may be large."""
    if is_binary(source.head) or source.first_word()[0] != "{" or '"class_name"' not in (text := source.text or ""):
        return None
    if not (config := _json(text, source.label) or {}).keys() >= {"class_name", "config"}:
        return None
    version = _version(config.get("keras_version"), text, source.label)
    return KerasFile(source.label, source.path, "Keras JSON", config, version)


def _of_members(content: dict[str, bytes], source: Source, kind: str, packed_bytes: int) -> KerasFile:
    label = source.label
    if WEIGHTS not in content:
        raise DataLossError(f"{label}: the archive has no {WEIGHTS}")
    weights = _read_hdf5(content.pop(WEIGHTS), label, packed_bytes)[0]
    for name in content:
        if name.startswith("assets/"):
            group, _, base = name.removeprefix("assets/").rpartition("/")
            weights.assets.setdefault(plain_path(group), {})[base] = content[name]
    texts = [as_text(content[name], label) or "" for name in (CONFIG, METADATA)]
    config, metadata = (_json(text, label) or {} for text in texts)
    version = _version(metadata.get("keras_version"), texts[0], label)
    return KerasFile(label, source.path, kind, config, version, weights, config.get("compile_config"))


def _read_hdf5(data: bytes, label: str, packed_bytes: int) -> tuple[StoredWeights, dict[str, str]]:
    optional_library("h5py", "reading Keras weights", "h5py")
    from graphkiln.frontend.keras.hdf5 import read_hdf5  # h5py is slow to import

    return read_hdf5(data, label, packed_bytes)


def _packed_bytes(source: Source) -> int:
    """Compression counts once, however many layers of it there are."""
    if source.path is not None and source.path.is_file():
        return source.path.stat().st_size
    return len(source.given if isinstance(source.given, bytes) else source.data)


def _json(text: str | None, label: str) -> dict[str, Any] | None:
    try:
        value = None if text is None else json.loads(text)
    except ValueError as error:
        raise DataLossError(f"{label}: the model's JSON is damaged or cut short: {error}") from None
    if not isinstance(value, dict | None):
        raise DataLossError(f"{label}: the model's config is not a JSON object")
    return value


def _version(stated: Any, config: str, label: str) -> tuple[int, ...]:
    """Keras 3's JSON does not state one, so its keys must tell. `tf.keras` had 2.4's rules under earlier numbers."""
    if found := re.match(r"(\d{1,3})\.(\d{1,3})", str(stated)):
        if int(found[1]) < 2:
            raise UnimplementedError(f"{label}: Keras {stated} wrote this, and only files of Keras 2.0 on are read")
        return max((int(found[1]), int(found[2])), (2, 4) if str(stated).endswith("-tf") else ())
    if '"batch_input_shape"' in config or '"build_input_shape"' in config:
        return (2,)
    return (3, 12) if '"batch_shape"' in config and '"optional"' not in config else (3,)


@limits.compiling()
def read_keras(given: str | os.PathLike[str] | bytes) -> KerasFile:
    """From a path, a file's content, or a binary stream."""
    given = given.read() if hasattr(given, "read") else given
    if not isinstance(given, str | os.PathLike | bytes):
        raise InvalidArgumentError(f"expected the path of a Keras file, or its bytes, got {type(given).__name__}")
    source = Source(given, "<bytes>") if isinstance(given, bytes) else Source(_file_of(Path(given)), os.fsdecode(given))
    if (file := parse_keras(source)) is None:
        reject_other_formats(source.data, source.label)
        raise InvalidArgumentError(f"{source.label}: this is not a Keras file; gk.compile reads TensorFlow's graphs")
    return file


def _file_of(path: Path) -> Path:
    path = path if path.exists() else path.expanduser()
    if not path.is_dir():
        return path
    if (config := unpacked_config(path)) is None:
        raise InvalidArgumentError(
            f"{path}: this folder is not a Keras model. For a SavedModel, use gk.compile or graphkiln.tf"
        )
    return config


def read_weights(path: str | os.PathLike[str]) -> StoredWeights:
    file = read_keras(path)
    if file.weights is None:
        raise InvalidArgumentError(f"{file.label}: this is a model's config, and not its weights")
    return file.weights
