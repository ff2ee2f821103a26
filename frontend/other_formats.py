"""Recognises files that are taken for TensorFlow models but are not, and says what to do with each."""

from __future__ import annotations

from graphkiln._formats.file_kinds import is_kind, kind_among
from graphkiln._formats.sorted_table import TABLE_MAGIC
from graphkiln.ir.errors import InvalidArgumentError

_FROM_SOURCE = "Give the GraphDef or SavedModel that it was converted from"
_UNPACK = "Unpack it, and give the .pb file or the SavedModel folder inside"

# What to call each kind of file, and the way forward.
_OTHERS = {
    "PYTORCH": ("a PyTorch checkpoint", "graphkiln reads only TensorFlow's models"),
    "ZIP": ("a zip archive", _UNPACK),
    "TAR": ("a tar archive", _UNPACK),
    "TFLITE": ("a TensorFlow Lite (.tflite) model", _FROM_SOURCE),
    "ONNX": ("an ONNX model", _FROM_SOURCE),
    "HTML": ("a web page", "Download the raw file, not the page that shows it"),
    "JSON_OBJECT": ("JSON that is no Keras config, such as a TensorFlow.js model", _FROM_SOURCE),
    "CHECKPOINT_LIST": ("a list of checkpoints", "Give the .meta file beside it"),
    "NPY": ("a NumPy array", "Give the model first, and arrays as its inputs"),
    "MLIR_BYTECODE": ("MLIR bytecode", "Turn it into text with mlir-opt"),
}


def reject_lfs_pointer(data: bytes, label: str) -> None:
    if is_kind(data, "LFS_POINTER"):
        raise InvalidArgumentError(
            f"{label}: this is a Git LFS pointer, not the real file. Run `git lfs pull` in its repository."
        )


def reject_other_formats(data: bytes, label: str) -> None:
    reject_lfs_pointer(data, label)
    if kind := kind_among(data, _OTHERS):
        what, advice = _OTHERS[kind]
        raise InvalidArgumentError(f"{label}: this is {what}. {advice}.")
    if data.endswith(TABLE_MAGIC):
        raise InvalidArgumentError(
            f"{label}: this is a checkpoint, which has weights but no graph. Give its .meta file or SavedModel folder."
        )
