"""Between protobuf messages of any type and a tensor for each of their fields."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format
from google.protobuf.message import DecodeError

from graphkiln._formats.schema import Proto, message_class
from graphkiln.dialects.tf.dtypes import tf_name
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import DataLossError, InvalidArgumentError, UnimplementedError
from graphkiln.ir.limits import check_allocation
from graphkiln.ir.types import DType
from graphkiln.runtime.executable import Handler
from graphkiln.runtime.host.arrays import items_of, objects, positions_in_rows
from graphkiln.runtime.host.dispatch import prepares
from graphkiln.runtime.state.resources import Resources

_Field = descriptor_pb2.FieldDescriptorProto
_DELIMITED = 2
_AS_PLAIN = {_Field.TYPE_ENUM: "TYPE_INT32", _Field.TYPE_STRING: "TYPE_BYTES", _Field.TYPE_MESSAGE: "TYPE_BYTES"}
_DTYPES = ("", "int32 int64", "int64", "uint32 uint64", "uint64", "double", "float double", "bool", "int32", "string")
"""What may hold a field, by its `cpp_type`. A submessage, which comes next, is a string too."""


def _class_in(files: Sequence[descriptor_pb2.FileDescriptorProto], name: str) -> Any:
    pool = descriptor_pool.DescriptorPool()
    for file in files:
        pool.AddSerializedFile(file.SerializeToString())
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def _class_named(resources: Resources, source: bytes, name: str) -> Any:
    try:
        if source in (b"", b"local://"):
            return message_class(name.rpartition(".")[2] if name.startswith("tensorflow.") else "")
        described = source.removeprefix(b"bytes://") if source.startswith(b"bytes://") else resources.files.read(source)
        return _class_in(descriptor_pb2.FileDescriptorSet.FromString(described).file, name)
    except KeyError:
        raise InvalidArgumentError(f"No descriptor found for message type {name} in descriptor_source") from None
    except (DecodeError, TypeError) as error:
        raise InvalidArgumentError(f"descriptor_source is not a valid FileDescriptorSet: {error}") from None


def _field(message: Any, name: str, dtype: DType) -> Any:
    try:
        field = message.fields_by_name.get(name) or message.file.pool.FindExtensionByName(name)
    except KeyError:
        field = None
    if field is None or field.containing_type is not message:
        raise InvalidArgumentError(f"Unknown field: {name} in message type {message.name}")
    if field.type == _Field.TYPE_GROUP:
        raise UnimplementedError(f"the field {name} is a group, which is not supported")
    if tf_name(dtype) not in (allowed := _DTYPES[min(field.cpp_type, field.CPPTYPE_STRING)].split()):
        raise InvalidArgumentError(f"the field {name} must be {' or '.join(allowed)}, not {tf_name(dtype)}")
    return field


def _is_packed(field: Any) -> bool:
    """By how one element is written, since only recent versions of protobuf have `is_packed`."""
    if field.cpp_type >= field.CPPTYPE_STRING or field.default_value != []:
        return False
    element = field.enum_type.values[0].number if field.enum_type else 0
    sample = message_factory.GetMessageClass(field.containing_type)(**{field.name: [element]})
    return bool(sample.SerializePartialToString()[0] & 7 == _DELIMITED)


def _plain_class(fields: Sequence[Any]) -> Any:
    """A message of these fields alone, all repeated, which shows what is on the wire: zeros and submessages too."""
    file = descriptor_pb2.FileDescriptorProto(name="plain.proto")
    message = file.message_type.add(name="Plain")
    for field in set(fields):
        kind = _AS_PLAIN.get(field.type, field.type)
        added = message.field.add(name=f"f{field.number}", number=field.number, type=kind, label=_Field.LABEL_REPEATED)
        added.options.packed = _is_packed(field)
    return _class_in([file], "Plain")


@prepares("messages.decode", as_bytes=["source"])
def decode(
    resources: Resources, *, source: bytes, name: str, names: Sequence[str], dtypes: Sequence[DType], is_text: bool,
    sanitizes: bool,
) -> Handler:  # fmt: skip
    declared = _class_named(resources, source, name)
    fields = [_field(declared.DESCRIPTOR, *pair) for pair in zip(names, dtypes)]
    plain = _plain_class(fields)

    def parsed(position: int, record: bytes) -> Proto:
        try:
            if is_text or sanitizes:
                message = text_format.Parse(record, declared()) if is_text else declared.FromString(record)
                record = message.SerializePartialToString()
            return plain.FromString(record)
        except (DecodeError, text_format.ParseError, UnicodeDecodeError, RecursionError) as error:
            raise DataLossError(f"Unable to parse record {position} as {name}: {error}") from None

    def handler(records: Array) -> list[Array]:
        messages = list(itertools.starmap(parsed, enumerate(items_of(records))))
        sizes, results = np.empty((len(messages), len(fields)), np.int32), []
        for field, dtype, lengths in zip(fields, dtypes, sizes.T):
            default, key = field.default_value, f"f{field.number}"
            wanted = slice(None if isinstance(default, list) else -1, None)  # unless it repeats, the last counts
            rows = [getattr(message, key)[wanted] for message in messages]
            lengths[:] = list(map(len, rows))
            check_allocation(8 * len(rows) * (width := int(lengths.max(initial=1))), "the decoded field")
            values = np.empty((len(rows), width), dtype.numpy)
            values.fill((default.encode() if isinstance(default, str) else default) or (0 if dtype.is_numeric else b""))
            values[positions_in_rows(lengths)] = np.fromiter(itertools.chain.from_iterable(rows), dtype.numpy)
            results.append(values.reshape(*records.shape, width))
        return [sizes.reshape(*records.shape, len(fields)), *results]

    return handler


@prepares("messages.encode", as_bytes=["source"])
def encode(resources: Resources, *, source: bytes, name: str, names: Sequence[str], dtypes: Sequence[DType]) -> Handler:
    declared = _class_named(resources, source, name)
    fields = [_field(declared.DESCRIPTOR, *pair) for pair in zip(names, dtypes)]
    plain = _plain_class(fields)

    def handler(sizes: Array, *tensors: Array) -> list[Array]:
        """The sizes have been checked against the tensors."""
        messages = [plain() for _ in range(sizes.size // len(fields))]
        for field, tensor, counts in zip(fields, tensors, sizes.reshape(-1, len(fields)).T.tolist()):
            if field.cpp_type in (field.CPPTYPE_INT32, field.CPPTYPE_UINT32):
                tensor = tensor.astype(_DTYPES[field.cpp_type].split()[0])
            for message, row, count in zip(messages, tensor.reshape(len(messages), tensor.shape[-1]).tolist(), counts):
                getattr(message, f"f{field.number}").extend(row[:count])
        return [objects((message.SerializeToString() for message in messages), sizes.shape[:-1])]

    return handler
