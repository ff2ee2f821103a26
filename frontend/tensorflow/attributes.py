"""`AttrValue`, to and from the IR's attributes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from graphkiln._formats.schema import Proto
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.tensors import read_shape, read_tensor, write_shape, write_tensor
from graphkiln.ir.attributes import (
    EXTERNAL,
    Attributes,
    FunctionRef,
    OpaqueTensor,
    PartialShape,
    bytes_to_text,
    text_to_bytes,
)
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import DType


def read_attributes(protos: Proto, bindings: Mapping[str, Any]) -> Attributes:
    """A map of `AttrValue`s. `bindings` are the attributes of the enclosing function, for placeholders."""
    return {name: read_attribute(protos[name], bindings) for name in protos}


def read_attribute(proto: Proto, bindings: Mapping[str, Any]) -> Any:
    field = proto.WhichOneof("kind")
    if field is None:  # how early writers stored an empty list
        return ()
    if field != "list":
        return _read_item(field, getattr(proto, field), bindings)
    return tuple([_read_item(kind.name, item, bindings) for kind, items in proto.list.ListFields() for item in items])


def _read_item(field: str, item: Any, bindings: Mapping[str, Any]) -> Any:
    match field:
        case "type":
            return dtypes.from_number(item)
        case "s":
            return bytes_to_text(item)
        case "f":
            return np.float32(item)
        case "shape":
            return PartialShape(read_shape(item))
        case "tensor":
            return read_tensor(item)
        case "func":
            return FunctionRef(item.name, read_attributes(item.attr, bindings))
        case "placeholder":
            if item not in bindings:
                raise InvalidArgumentError(f"the attr placeholder '${item}' has no value")
            return bindings[item]
    return item


def write_attributes(protos: Proto, attrs: Mapping[str, Any]) -> None:
    for name, value in attrs.items():
        proto = protos[name]
        if not isinstance(value, tuple):
            field, item = _field_of(name, value)
            if field in _MESSAGE_FIELDS:
                _write_message(getattr(proto, field), item)
            else:
                setattr(proto, field, item)
            continue
        proto.list.SetInParent()
        for element in value:
            field, item = _field_of(name, element)
            if field in _MESSAGE_FIELDS:
                _write_message(getattr(proto.list, field).add(), item)
            else:
                getattr(proto.list, field).append(item)


_MESSAGE_FIELDS = ("shape", "tensor", "func")


def _field_of(name: str, value: Any) -> tuple[str, Any]:
    match value:
        case None:  # MLIR's unit attribute is a flag that is set
            return "b", True
        case bool():
            return "b", value
        case int() | np.integer():
            return "i", int(value)
        case float() | np.floating():
            return "f", float(value)
        case str():
            return "s", text_to_bytes(value)
        case DType():
            return "type", dtypes.to_number(value)
        case PartialShape():
            return "shape", value
        case np.ndarray() | OpaqueTensor():
            return "tensor", value
        case FunctionRef():
            return "func", value
    raise InvalidArgumentError(f"a GraphDef cannot hold the value of the attr '{name}'")


def _write_message(proto: Proto, value: Any) -> None:
    proto.SetInParent()
    if isinstance(value, PartialShape):
        write_shape(proto, value.dims)
    elif isinstance(value, FunctionRef):
        proto.name = value.name
        write_attributes(proto.attr, {name: item for name, item in value.attrs.items() if name != EXTERNAL})
    else:
        write_tensor(proto, value)
