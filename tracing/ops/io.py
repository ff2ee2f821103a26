"""Files, images and records, as in `tf.io`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphkiln._composites import SparseTensor
from graphkiln._spec import element_type
from graphkiln._tracing.conversion import as_array
from graphkiln._tracing.dispatch import apply, apply_all, as_tensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import Tensor, op
from graphkiln._tracing.scopes import state
from graphkiln.ir.types import STRING
from graphkiln.runtime.files.access import FileAccess

__all__ = [
    "FixedLenFeature", "VarLenFeature", "decode_base64", "decode_bmp", "decode_gif", "decode_image", "decode_jpeg",
    "decode_png", "decode_raw", "encode_base64", "encode_jpeg", "encode_png", "parse_example", "parse_single_example",
    "parse_tensor", "read_file", "serialize_tensor", "write_file",
]  # fmt: skip

decode_gif = op(lambda contents: apply("DecodeGif", contents))
decode_bmp = op(lambda contents, channels=0: apply("DecodeBmp", contents, channels=channels))
decode_png = op(
    lambda contents, channels=0, dtype=np.uint8: apply("DecodePng", contents, channels=channels, dtype=dtype)
)
encode_png = op(lambda image, compression=-1: apply("EncodePng", image, compression=compression))
decode_base64 = op(lambda input: apply("DecodeBase64", input))
encode_base64 = op(lambda input, pad=False: apply("EncodeBase64", input, pad=pad))
serialize_tensor = op(lambda tensor: apply("SerializeTensor", tensor))
parse_tensor = op(lambda serialized, out_type: apply("ParseTensor", serialized, out_type=out_type))


def _one_string(value: Any) -> Tensor:
    text = as_tensor(os.fspath(value) if isinstance(value, os.PathLike) else value, STRING)
    if text.shape not in ((), None):
        raise misuse(f"expected one string, got a tensor of shape {text.shape}")
    return text


@op
def read_file(filename: Tensor) -> Tensor:
    """Called at once, it reads any file, as `open` would. In a trace it needs the function's `allow_read`."""
    name = _one_string(filename)
    if state.trace is not None:
        return apply("ReadFile", name)
    return np.array(FileAccess([os.sep]).read(np.asarray(name).item()), object)


@op
def write_file(filename: Tensor, contents: Tensor) -> None:
    """In a trace it needs the function's `allow_write`."""
    name, data = _one_string(filename), _one_string(contents)
    if state.trace is not None:
        apply_all("WriteFile", name, data)
        return
    with FileAccess(writable=[os.sep]).create(np.asarray(name).item()) as stream:
        stream.write(np.asarray(data).item())


@op
def decode_jpeg(contents: Tensor, channels: int = 0, ratio: int = 1, **options: Any) -> Tensor:
    return apply("DecodeJpeg", contents, channels=channels, ratio=ratio, **options)


@op
def encode_jpeg(image: Tensor, format: str = "", quality: int = 95, **options: Any) -> Tensor:
    return apply("EncodeJpeg", image, format=format, quality=quality, **options)


@op
def decode_image(
    contents: Tensor, channels: int | None = None, dtype: Any = np.uint8, *, expand_animations: bool = True
) -> Tensor:
    return apply("DecodeImage", contents, channels=channels, dtype=dtype, expand_animations=expand_animations)


@op
def decode_raw(input_bytes: Tensor, out_type: Any, little_endian: bool = True, fixed_length: Tensor = None) -> Tensor:
    if fixed_length is None:
        return apply("DecodeRaw", input_bytes, out_type=out_type, little_endian=little_endian)
    return apply("DecodePaddedRaw", input_bytes, fixed_length, out_type=out_type, little_endian=little_endian)


class FixedLenFeature(NamedTuple):
    shape: Sequence[int]
    dtype: Any
    default_value: Any = None


class VarLenFeature(NamedTuple):
    dtype: Any


@op
def parse_example(serialized: Tensor, features: Mapping[str, FixedLenFeature | VarLenFeature]) -> dict[str, Any]:
    """One serialised `Example`, or a vector of them. A `VarLenFeature` gives a `gk.SparseTensor`."""
    dense = {key: kind for key, kind in sorted(features.items()) if isinstance(kind, FixedLenFeature)}
    sparse = {key: kind for key, kind in sorted(features.items()) if isinstance(kind, VarLenFeature)}
    if others := features.keys() - {*dense, *sparse}:
        raise misuse(f"the feature '{min(others)}' must be a FixedLenFeature or a VarLenFeature")
    keys = (np.array([key.encode() for key in group], object) for group in ((), sparse, dense, ()))
    count = len(sparse)
    found = apply_all(
        "ParseExampleV2", serialized, *keys, list(map(_default_of, dense.values())), num_sparse=count,
        sparse_types=[kind.dtype for kind in sparse.values()], dense_shapes=[kind.shape for kind in dense.values()],
        ragged_value_types=(), ragged_split_types=(),
    )  # fmt: skip
    parsed = {key: SparseTensor(*found[position : 3 * count : count]) for position, key in enumerate(sparse)}
    return parsed | dict(zip(dense, found[3 * count :]))


parse_single_example = parse_example


def _default_of(feature: FixedLenFeature) -> Tensor:
    """An empty one makes the feature required."""
    dtype = element_type(feature.dtype)
    if feature.default_value is None:
        return np.empty(0, dtype.numpy)
    return as_array(feature.default_value, dtype).reshape(feature.shape)
