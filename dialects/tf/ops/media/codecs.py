"""Ops that decode or encode records, tensors, sound and images."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from graphkiln.dialects.prim import folding
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.host_calls import each_element, pure_call, vector_type
from graphkiln.ir.attributes import text_to_bytes
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.types import F32, I32, STRING, U8, DType, TensorType

_ONE_STRING = [TensorType((), STRING)]
_STILL_FORMATS = ("JPEG", "PNG", "GIF")


@lowers("ReadFile")
def read_file(b: TfBuilder, name: Value) -> Value:
    return b.host("records.read_file", [name], _ONE_STRING)[0]


@lowers("DecodeCSV")
def decode_csv(
    b: TfBuilder, records: Value, defaults: list[Value], *, field_delim: str, use_quote_delim: bool, na_value: str,
    select_cols: Sequence[int],
) -> list[Value]:  # fmt: skip
    require(len(text_to_bytes(field_delim)) == 1, "field_delim should be only 1 char")
    require(len(select_cols) in (0, len(defaults)), "select_cols should match output size")
    ascending = all(m < n for m, n in itertools.pairwise((-1, *select_cols)))
    require(ascending, "select_cols should be strictly increasing indices, and not negative")
    types = [TensorType(records.tensor_type.shape, default.dtype) for default in defaults]
    return pure_call(
        b, "records.decode_csv", [records, *defaults], types, delimiter=field_delim,
        quotes=use_quote_delim, missing=na_value, selected=tuple(select_cols),
    )  # fmt: skip


def _rows_for(strings: Value, width: Dim, dtype: DType) -> list[TensorType]:
    return [TensorType(None if strings.tensor_type.shape is None else (*strings.shape, width), dtype)]


@lowers("DecodeRaw")
def decode_raw(b: TfBuilder, x: Value, *, out_type: DType, little_endian: bool) -> Value:
    types = _rows_for(x, DYNAMIC, out_type)
    return pure_call(b, "records.decode_raw", [x], types, dtype=out_type, little_endian=little_endian)[0]


@lowers("DecodePaddedRaw")
def decode_padded_raw(b: TfBuilder, x: Value, length: Value, *, out_type: DType, little_endian: bool) -> Value:
    known = folding.constant_value(length)
    width = max(int(known.item()), 0) // out_type.size if known is not None and known.size == 1 else DYNAMIC
    attrs = {"dtype": out_type, "little_endian": little_endian}
    return pure_call(b, "records.decode_padded_raw", [x, length], _rows_for(x, width, out_type), **attrs)[0]


@lowers("ParseTensor")
def parse_tensor(b: TfBuilder, serialized: Value, *, out_type: DType) -> Value:
    return pure_call(b, "records.parse_tensor", [serialized], [TensorType(None, out_type)], dtype=out_type)[0]


@lowers("SerializeTensor")
def serialize_tensor(b: TfBuilder, x: Value) -> Value:
    require(x.dtype.is_numeric or x.dtype == STRING, "only numbers and strings can be serialised")
    return pure_call(b, "records.serialize_tensor", [x], _ONE_STRING)[0]


@lowers("DecodeJSONExample")
def decode_json_example(b: TfBuilder, x: Value) -> Value:
    return each_element(b, "records.decode_json_example", x, STRING)


@lowers("DecodeCompressed")
def decode_compressed(b: TfBuilder, x: Value, *, compression_type: str) -> Value:
    require(compression_type in ("", "ZLIB", "GZIP", "ZSTD"), "Only ZLIB, GZIP, ZSTD or no compression is supported")
    return each_element(b, "records.decompress", x, STRING, method=compression_type) if compression_type else x


@lowers("DecodeWav")
def decode_wav(b: TfBuilder, contents: Value, *, desired_channels: int, desired_samples: int) -> list[Value]:
    require(min(desired_channels, desired_samples) >= -1, "channels and samples must be non-negative, or -1")
    shape = tuple(DYNAMIC if extent < 0 else extent for extent in (desired_samples, desired_channels))
    types = [TensorType(shape, F32), TensorType((), I32)]
    return pure_call(b, "audio.decode_wav", [contents], types, channels=desired_channels, samples=desired_samples)


@lowers("EncodeWav")
def encode_wav(b: TfBuilder, audio: Value, sample_rate: Value) -> Value:
    return pure_call(b, "audio.encode_wav", [b.require_rank(audio, 2, what="audio"), sample_rate], _ONE_STRING)[0]


def _decode(b: TfBuilder, contents: Value, rank: int | None, channels: int, dtype: DType, **attrs: Any) -> Value:
    require(0 <= channels <= 4, f"`channels` must be 0, 1, 2, 3 or 4 but got {channels}")
    type_ = TensorType(None if rank is None else (*[DYNAMIC] * (rank - 1), channels or DYNAMIC), dtype)
    return pure_call(b, "images.decode", [contents], [type_], channels=channels, dtype=dtype, **attrs)[0]


@lowers("DecodeJpeg", formats=_STILL_FORMATS)
def decode_jpeg(
    b: TfBuilder, contents: Value, *, channels: int, ratio: int, fancy_upscaling: bool, dct_method: str,
    formats: tuple[str, ...],
) -> Value:  # fmt: skip
    require(ratio in (1, 2, 4, 8), f"ratio must be 1, 2, 4, or 8, got {ratio}")
    methods = ("", "INTEGER_FAST", "INTEGER_ACCURATE")
    require(dct_method in methods, f"dct_method must be one of {methods}")
    options = {"ratio": ratio, "smooth": fancy_upscaling, "accurate": dct_method == "INTEGER_ACCURATE"}
    return _decode(b, contents, 3, channels, U8, formats=formats, frames="only", **options)


@lowers("DecodeAndCropJpeg")
def decode_and_crop_jpeg(b: TfBuilder, contents: Value, window: Value) -> Value:
    attrs = resolved_attrs(b.op)
    options = {name: attrs[name] for name in ("channels", "ratio", "fancy_upscaling", "dct_method")}
    top, left, *size = b.as_dims(b.require_shape(window, (4,), "crop_window must have four elements"))
    image = decode_jpeg(b, contents, formats=("JPEG",), **options)
    for start, extent, whole in zip((top, left), size, image.shape):
        for low, high in ((0, start), (1, extent), (start + extent, whole)):
            b.require_le(low, high, "Invalid crop window ", (top, left, *size), " for an image of ", image.shape)
    return b.slice(image, (top, left, 0), (*map(b.name_extent, size), image.shape[2]))


@lowers("DecodePng", formats=_STILL_FORMATS)
@lowers("DecodeBmp", formats=("BMP",), dtype=U8)
def decode_still(b: TfBuilder, contents: Value, *, channels: int, dtype: DType, formats: tuple[str, ...]) -> Value:
    return _decode(b, contents, 3, channels, dtype, formats=formats, frames="only")


@lowers("DecodeGif", format_="GIF", channels=3)
@lowers("DecodeWebP", format_="WEBP")
def decode_animation(b: TfBuilder, contents: Value, *, channels: int, format_: str) -> Value:
    return _decode(b, contents, 4, channels, U8, formats=(format_,), frames="all")


@lowers("DecodeImage")
def decode_image(b: TfBuilder, contents: Value, *, channels: int, dtype: DType, expand_animations: bool) -> Value:
    rank, frames = (None, "all") if expand_animations else (3, "first")
    return _decode(b, contents, rank, channels, dtype, formats=(*_STILL_FORMATS, "BMP", "WEBP"), frames=frames)


@lowers("ExtractJpegShape")
def extract_jpeg_shape(b: TfBuilder, contents: Value, *, output_type: DType) -> Value:
    return pure_call(b, "images.jpeg_shape", [contents], [vector_type(output_type, 3)], dtype=output_type)[0]


@lowers("EncodePng")
def encode_png(b: TfBuilder, images: Value, *, compression: int) -> Value:
    require(-1 <= compression <= 9, f"compression should be in [-1,9], got {compression}")
    batch = None if images.tensor_type.shape is None else b.require_rank(images, at_least=3).shape[:-3]
    return pure_call(b, "images.encode_png", [images], [TensorType(batch, STRING)], compression=compression)[0]


@lowers("EncodeJpegVariableQuality")
def encode_jpeg_at(b: TfBuilder, image: Value, quality: Value, **options: Any) -> Value:
    operands = [b.require_rank(image, 3, what="image"), quality]
    return pure_call(b, "images.encode_jpeg", operands, _ONE_STRING, **{"dpi": (300, 300), **options})[0]


@lowers("EncodeJpeg")
def encode_jpeg(
    b: TfBuilder, image: Value, *, format: str, quality: int, progressive: bool, optimize_size: bool,
    chroma_downsampling: bool, density_unit: str, x_density: int, y_density: int, xmp_metadata: str,
) -> Value:  # fmt: skip
    if format:
        image = b.require_shape(image, (DYNAMIC, DYNAMIC, 1 if format == "grayscale" else 3))
    per_inch = 1 if density_unit == "in" else 2.54
    return encode_jpeg_at(
        b, image, b.dims(quality), progressive=progressive, optimize=optimize_size,
        subsampling=-1 if chroma_downsampling else 0, dpi=(x_density * per_inch, y_density * per_inch),
        xmp=xmp_metadata,
    )  # fmt: skip
