"""Recognises files that are taken for TensorFlow models but are not, and says what to do with each."""

from __future__ import annotations

import re

from graphkiln._formats.sorted_table import TABLE_MAGIC
from graphkiln.ir.errors import InvalidArgumentError

_FROM_KERAS = "Load it in Keras, call model.export('folder'), and give that SavedModel folder"
_FROM_SOURCE = "Give the GraphDef or SavedModel that it was converted from"
_UNPACK = "Unpack it, and give the .pb file or the SavedModel folder inside"

# What a file begins with, what it then is, and the way forward.
_SIGNS: tuple[tuple[bytes, str, str], ...] = (
    (rb"\x89HDF\r\n", "a Keras HDF5 (.h5) file", _FROM_KERAS),
    (rb"PK\x03\x04.{26}(metadata\.json|config\.json|model\.weights)", "a Keras (.keras) archive", _FROM_KERAS),
    (rb"PK\x03\x04.{26}[^/]{0,200}/data\.pkl", "a PyTorch checkpoint", "graphkiln reads only TensorFlow's models"),
    (rb"PK\x03\x04", "a zip archive", _UNPACK),
    (rb".{257}ustar", "a tar archive", _UNPACK),
    (rb".{4}TFL3", "a TensorFlow Lite (.tflite) model", _FROM_SOURCE),
    # ir_version, then a producer's name or version, a domain, a model version, or the graph.
    (rb"\x08[\x03-\x20](\x12[\x00-\x7f][ -~]{2}|\x12\x00|[\x1a\x22\x28\x32\x3a\x42])", "an ONNX model", _FROM_SOURCE),
    (rb"(\xef\xbb\xbf)?\s*<(?i:!doctype html|html)", "a web page", "Download the raw file, not the page that shows it"),
    (rb"(\xef\xbb\xbf)?\s*\{\s*\"", "JSON, such as a Keras or TensorFlow.js model", _FROM_SOURCE),
    (rb"model_checkpoint_path:", "a list of checkpoints", "Give the .meta file beside it"),
    (rb"\x93NUMPY", "a NumPy array", "Give the model first, and arrays as its inputs"),
    (rb"ML\xefR", "MLIR bytecode", "Turn it into text with mlir-opt"),
)


def reject_lfs_pointer(data: bytes, label: str) -> None:
    if data[:64].removeprefix(b"\xef\xbb\xbf").startswith(b"version https://git-lfs"):
        raise InvalidArgumentError(
            f"{label}: this is a Git LFS pointer, not the real file. Run `git lfs pull` in its repository."
        )


def reject_other_formats(data: bytes, label: str) -> None:
    reject_lfs_pointer(data, label)
    head = data[:512]
    for pattern, what, advice in _SIGNS:
        if re.match(pattern, head, re.DOTALL):
            raise InvalidArgumentError(f"{label}: this is {what}. {advice}.")
    if data.endswith(TABLE_MAGIC):
        raise InvalidArgumentError(
            f"{label}: this is a checkpoint, which has weights but no graph. Give its .meta file or SavedModel folder."
        )
