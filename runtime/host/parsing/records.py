"""Decodes files and records other than Examples: CSV, raw numbers, tensors, JSON and compressed bytes."""

from __future__ import annotations

import io
import re
from collections.abc import Sequence

import numpy as np
from google.protobuf import json_format
from google.protobuf.message import DecodeError

from graphkiln._formats.compression import blocks_of
from graphkiln._formats.optional import optional_library
from graphkiln._formats.schema import message_class, varint
from graphkiln.dialects.tf.dtypes import tf_name, to_number
from graphkiln.dialects.tf.tensors import read_tensor, write_shape
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import DataLossError, InvalidArgumentError
from graphkiln.ir.limits import check_allocation
from graphkiln.ir.types import STRING, DType, dtype_of
from graphkiln.runtime.executable import Handler
from graphkiln.runtime.host.arrays import items_of, mapped, objects, only_item, quoted
from graphkiln.runtime.host.dispatch import handles, prepares
from graphkiln.runtime.host.text.numbers import parse_numbers
from graphkiln.runtime.state.resources import Resources

_QUOTED_FIELD = re.compile(rb'"((?:[^"]|"")*+)"')


@prepares("records.read_file")
def read_file(resources: Resources) -> Handler:
    return lambda name: [objects([resources.files.read(only_item(name, "filename"))], ())]


def _fields(record: bytes, number: int, delimiter: bytes, quotes: bool, most: int) -> list[bytes]:
    """At most so many. A line end is skipped where a field would begin, and is an error in an unquoted one."""
    forbidden = b'\r\n"' if quotes else b"\r\n"
    if len(record.translate(None, forbidden)) == len(record):
        return record.split(delimiter)[:most] if record else []
    fields: list[bytes] = []
    position = 0
    while position < len(record) and len(fields) < most:
        if record[position] in b"\r\n":
            position += 1
            continue
        if quotes and record.startswith(b'"', position):
            if (found := _QUOTED_FIELD.match(record, position)) is None:
                raise InvalidArgumentError(f"Quoted field has to end with quote in record {number}")
            field, end = found[1].replace(b'""', b'"'), found.end()
            if record[end : end + 1] not in (b"", delimiter):
                raise InvalidArgumentError(f"Quote inside a string has to be escaped by another in record {number}")
        else:
            field = record[position:].partition(delimiter)[0]
            end = position + len(field)
            if field.translate(None, forbidden) != field:
                raise InvalidArgumentError(f"Unquoted fields cannot have quotes/CRLFs inside, in record {number}")
        fields.append(field)
        position = end + 1
    return [*fields, b""] if record.endswith(delimiter) and len(fields) < most else fields


def _column(texts: Sequence[bytes], default: Array, number: int, missing: bytes) -> Array:
    if default.size > 1 or default.ndim > 1:
        raise InvalidArgumentError(f"There should only be 1 default per field but field {number} has {default.size}")
    given = [record for record, text in enumerate(texts) if text and text != missing]
    column, dtype = np.empty(len(texts), default.dtype), dtype_of(default.dtype)
    if len(given) < len(texts):
        if not default.size:
            record = min(set(range(len(texts))).difference(given))
            raise InvalidArgumentError(f"Field {number} is required but missing in record {record}!")
        column[:], texts = default.item(), [texts[record] for record in given]

    def describe_failure(position: int) -> str:
        return f"Field {number} in record {given[position]} is not a valid {tf_name(dtype)}: {quoted(texts[position])}"

    column[given] = objects(texts) if dtype == STRING else parse_numbers(texts, dtype, describe_failure)
    return column


@handles("records.decode_csv", as_bytes=["delimiter", "missing"])
def decode_csv(
    records: Array, *defaults: Array, delimiter: bytes, quotes: bool, missing: bytes, selected: Sequence[int]
) -> list[Array]:
    rows = []
    for number, record in enumerate(items_of(records)):
        fields = _fields(record, number, delimiter, quotes, selected[-1] + 1 if selected else len(record) + 1)
        rows.append([fields[column] for column in selected if column < len(fields)] if selected else fields)
        if len(rows[-1]) != len(defaults):
            raise InvalidArgumentError(f"Expect {len(defaults)} fields but have {len(rows[-1])} in record {number}")
    columns = zip(zip(*rows) if rows else [()] * len(defaults), defaults)
    return [_column(texts, default, n, missing).reshape(records.shape) for n, (texts, default) in enumerate(columns)]


def _numbers(rows: Sequence[bytes], shape: tuple[int, ...], size: int, dtype: DType, little_endian: bool) -> Array:
    if size % dtype.size:
        raise InvalidArgumentError(
            f"Input has length {size} that is not a multiple of {dtype.size}, the size of {dtype}"
        )
    raw = np.frombuffer(b"".join(rows), np.uint8)
    if not little_endian:
        raw = raw.reshape(-1, dtype.size // (2 if dtype.kind == "c" else 1))[:, ::-1].ravel()
    return (raw != 0 if dtype.kind == "b" else raw.view(dtype.numpy)).reshape(*shape, size // dtype.size)


@handles("records.decode_raw")
def decode_raw(strings: Array, *, dtype: DType, little_endian: bool) -> list[Array]:
    rows = items_of(strings)
    size = len(rows[0]) if rows else 0
    for position, row in enumerate(rows):
        if len(row) != size:
            raise InvalidArgumentError(
                f"DecodeRaw requires input strings to all be the same size, but element {position} has size "
                f"{len(row)} != {size}"
            )
    return [_numbers(rows, strings.shape, size, dtype, little_endian)]


@handles("records.decode_padded_raw")
def decode_padded_raw(strings: Array, length: Array, *, dtype: DType, little_endian: bool) -> list[Array]:
    if (size := only_item(length, "fixed_length")) <= 0:
        raise InvalidArgumentError(f"fixed_length ({size}) must be greater than zero.")
    check_allocation(size * strings.size, "the padded records")
    rows = [row[:size].ljust(size, b"\0") for row in items_of(strings)]
    return [_numbers(rows, strings.shape, size, dtype, little_endian)]


def tensor_bytes(x: Array, *, packs_strings: bool = False) -> bytes:
    """The TensorProto that TensorFlow writes, byte for byte."""
    proto = message_class("TensorProto")(dtype=to_number(dtype_of(x.dtype)))
    write_shape(proto.tensor_shape, x.shape)
    if x.dtype == object and packs_strings:
        proto.tensor_content = b"".join([*(varint(len(string)) for string in x.flat), *x.flat])
    elif x.dtype == object:
        proto.string_val.extend(x.flat)
    else:
        proto.tensor_content = x.tobytes()
    serialized: bytes = proto.SerializeToString()
    return serialized


def tensor_from(serialized: bytes, dtype: DType) -> Array:
    try:
        proto = message_class("TensorProto").FromString(serialized)
    except DecodeError:
        raise InvalidArgumentError(f"Could not parse `serialized` as TensorProto: '{quoted(serialized)}'") from None
    tensor = read_tensor(proto) if proto.dtype == to_number(dtype) else None
    if not isinstance(tensor, np.ndarray):
        raise InvalidArgumentError(f"Type mismatch between parsed tensor and dtype ({tf_name(dtype)})")
    check_allocation(tensor.nbytes, "the parsed tensor", given=len(serialized))
    return np.array(tensor, order="C")


@handles("records.serialize_tensor")
def serialize_tensor(x: Array) -> list[Array]:
    return [objects([tensor_bytes(x)], ())]


@handles("records.parse_tensor")
def parse_tensor(serialized: Array, *, dtype: DType) -> list[Array]:
    return [tensor_from(only_item(serialized, "`serialized`"), dtype)]


def _example_from_json(text: bytes) -> bytes:
    try:
        example = json_format.Parse(text, message_class("Example")())
    except (json_format.ParseError, UnicodeDecodeError) as error:
        raise InvalidArgumentError(f"Error while parsing JSON '{quoted(text)}': {error}") from None
    serialized: bytes = example.SerializeToString(deterministic=True)
    return serialized


@handles("records.decode_json_example")
def decode_json_example(texts: Array) -> list[Array]:
    return [mapped(_example_from_json, texts)]


def _from_zstandard(data: bytes, size: int) -> bytes:
    """Its frames need not say how long they are, and cramjam's streams have no limit, so it tries larger buffers."""
    cramjam, room = optional_library("cramjam", "Zstandard", "cramjam"), 8 * len(data) + 1024
    while True:
        buffer = np.empty(room, np.uint8)
        try:
            return buffer[: cramjam.zstd.decompress_into(data, buffer)].tobytes()
        except cramjam.DecompressionError as error:
            if "whole buffer" not in str(error):
                raise DataLossError(f"the data is not valid ZSTD: {error}") from None
        check_allocation(size + room, "the decompressed data")
        room *= 2


def _decompressed(data: bytes, method: str, size: int) -> bytes:
    """`size` is that of the op's earlier results."""
    if method == "ZSTD":
        return _from_zstandard(data, size)
    parts = []
    for part in blocks_of(io.BytesIO(data), "a string", method, strict=False):
        parts.append(part)
        check_allocation(size := size + len(part), "the decompressed data")
    return b"".join(parts)


@handles("records.decompress")
def decompress(strings: Array, *, method: str) -> list[Array]:
    results, size = [], 0
    for data in items_of(strings):
        results.append(_decompressed(data, method, size))
        check_allocation(size := size + len(results[-1]), "the decompressed data")
    return [objects(results, strings.shape)]
