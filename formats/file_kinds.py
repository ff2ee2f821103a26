"""What each kind of file begins with."""

from __future__ import annotations

import re
from collections.abc import Iterable

_HEAD_BYTES = 512
_TEXT_START = rb"(\xef\xbb\xbf)?"
_ZIP = rb"PK\x03\x04"

_SIGNATURES = {
    "GZIP": rb"\x1f\x8b\x08",
    "BZIP2": rb"BZh[1-9]1AY&SY",
    "XZ": rb"\xfd7zXZ",
    "ZSTD": rb"\x28\xb5\x2f\xfd",
    "ZIP": _ZIP,
    "TAR": rb".{257}ustar",
    "JPEG": rb"\xff\xd8\xff",
    "PNG": rb"\x89PNG",
    "GIF": rb"GIF8[79]a",
    "BMP": rb"BM",
    "WEBP": rb"RIFF....WEBP",
    "TIFF": rb"II\*\0|MM\0\*",
    "NPY": rb"\x93NUMPY",
    "PARQUET": rb"PAR1",
    "ARROW": rb"ARROW1\0\0",
    "ARROW_STREAM": rb"\xff\xff\xff\xff",
    "WAV": rb"RIFF....WAVE",
    "XLS": rb"\xd0\xcf\x11\xe0",
    "HDF5": rb"\x89HDF\r\n",
    "KERAS": _ZIP + rb".{26}(metadata\.json|config\.json|model\.weights)",
    "PYTORCH": _ZIP + rb".{26}[^/]{0,200}/data\.pkl",
    "TFLITE": rb".{4}TFL3",
    # ir_version, then a producer's name or version, a domain, a model version, or the graph.
    "ONNX": rb"\x08[\x03-\x20](\x12[\x00-\x7f][ -~]{2}|\x12\x00|[\x1a\x22\x28\x32\x3a\x42])",
    "MLIR_BYTECODE": rb"ML\xefR",
    "CHECKPOINT_LIST": rb"model_checkpoint_path:",
    "HTML": _TEXT_START + rb"\s*<(?i:!doctype html|html)",
    "JSON_OBJECT": _TEXT_START + rb"\s*\{\s*\"",
    "LFS_POINTER": _TEXT_START + rb"version https://git-lfs",
}

IMAGES = ("JPEG", "PNG", "GIF", "BMP", "WEBP", "TIFF")


def is_kind(data: bytes, kind: str) -> bool:
    return re.match(_SIGNATURES[kind], data[:_HEAD_BYTES], re.DOTALL) is not None


def kind_among(data: bytes, kinds: Iterable[str]) -> str | None:
    """The first of `kinds` that fits. Short signatures also fit other data, so a caller names those that matter."""
    return next((kind for kind in kinds if is_kind(data, kind)), None)
