"""`TensorProto` and `TensorShapeProto`, to and from arrays and shapes."""

from __future__ import annotations

import math
import sys

import numpy as np
from google.protobuf.message import DecodeError

from graphkiln._formats.schema import Proto, message_class, read_varint
from graphkiln.dialects.prim.numerics import HIGHEST_RANK
from graphkiln.dialects.tf import dtypes
from graphkiln.ir import limits, types
from graphkiln.ir.attributes import Array, OpaqueTensor
from graphkiln.ir.dims import DYNAMIC, Shape
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import DType, dtype_of, format_shape

# The repeated field that holds each type's elements, and the NumPy type of that field.
_FIELDS: dict[DType, tuple[str, type]] = {
    **dict.fromkeys((types.I8, types.I16, types.I32, types.U8, types.U16), ("int_val", np.int32)),
    **dict.fromkeys((types.F16, types.BF16), ("half_val", np.int32)),
    types.BOOL: ("bool_val", np.bool_),
    types.I64: ("int64_val", np.int64),
    types.U32: ("uint32_val", np.uint32),
    types.U64: ("uint64_val", np.uint64),
    types.F32: ("float_val", np.float32),
    types.F64: ("double_val", np.float64),
    types.C64: ("scomplex_val", np.float32),
    types.C128: ("dcomplex_val", np.float64),
    types.STRING: ("string_val", object),
}


def read_shape(proto: Proto) -> Shape | None:
    if proto.unknown_rank:
        return None
    return tuple([DYNAMIC if dim.size < 0 else dim.size for dim in proto.dim])


def write_shape(proto: Proto, shape: Shape | None) -> None:
    proto.SetInParent()
    proto.unknown_rank = shape is None
    for dim in shape or ():
        proto.dim.add(size=dim if isinstance(dim, int) else -1)


def read_tensor(proto: Proto) -> Array | OpaqueTensor:
    """A read-only array. One value repeated is a view with strides of 0, so that it takes no memory."""
    dtype = dtypes.from_number(proto.dtype).plain
    shape = tuple([dim.size for dim in proto.tensor_shape.dim])
    if dtype not in _FIELDS:
        return OpaqueTensor(tuple(max(dim, 0) for dim in shape), dtype, proto.SerializeToString(deterministic=True))
    too_large = math.prod(filter(None, shape)) * dtype.size > sys.maxsize or len(shape) > HIGHEST_RANK
    if too_large or any(dim < 0 for dim in shape):
        raise InvalidArgumentError(f"a constant cannot have the shape {format_shape(shape)}")
    if content := proto.tensor_content:
        return from_bytes(content, shape, dtype)
    listed, size = _listed_elements(proto, dtype), math.prod(shape)
    if len(listed) >= size:
        array = listed[:size].reshape(shape)
    elif len(listed) > 1:  # the last value repeats
        limits.make_constant(
            size * listed.itemsize, f"a constant of shape {format_shape(shape)} with {len(listed)} values"
        )
        array = np.concatenate([listed, np.broadcast_to(listed[-1:], size - len(listed))]).reshape(shape)
        limits.mark_inflated(array)
    else:
        element = listed if len(listed) else np.array([b"" if dtype == types.STRING else 0], dtype.numpy)
        array = np.broadcast_to(element.reshape(()), shape)
    array.flags.writeable = False
    return array


def unpacked(value: OpaqueTensor) -> Array | OpaqueTensor:
    """Its array, if it is of a quantised type."""
    if not value.dtype.is_numeric:
        return value
    try:
        return read_tensor(message_class("TensorProto").FromString(value.content))
    except DecodeError:
        raise InvalidArgumentError("the bytes of this constant are not a TensorProto") from None


def _listed_elements(proto: Proto, dtype: DType) -> Array:
    name, stored = _FIELDS[dtype]
    field = getattr(proto, name)
    # Recent protobuf hands NumPy a field of numbers whole, which is 30 times as fast as iterating over it.
    values: Array = np.array(field, stored) if dtype.is_numeric else np.fromiter(field, stored, len(field))
    if name == "half_val":  # bit patterns
        return values.astype(np.uint16).view(dtype.numpy)
    if dtype.kind == "c":
        return values[: len(values) // 2 * 2].view(dtype.numpy)
    return values.astype(dtype.numpy, copy=False)


def from_bytes(content: bytes, shape: tuple[int, ...], dtype: DType, *, gap: int = 0) -> Array:
    """The array that `content` holds. Strings are all their lengths, `gap` other bytes, then all their text."""
    size = math.prod(shape)
    if dtype == types.STRING:
        return _strings(content, size, gap).reshape(shape)
    if len(content) != size * dtype.size:
        raise InvalidArgumentError(
            f"a {dtypes.tf_name(dtype)} tensor of shape {format_shape(shape)} needs {size * dtype.size} bytes,"
            f" but has {len(content)}"
        )
    if dtype == types.BOOL:
        return np.frombuffer(content, np.uint8).astype(np.bool_).reshape(shape)
    return np.frombuffer(content, dtype.numpy).reshape(shape)


def _strings(content: bytes, count: int, gap: int) -> Array:
    mismatch = InvalidArgumentError(f"{len(content)} bytes are not a tensor of {count} strings")
    lengths, position = [], 0
    try:
        for _ in range(count):
            length, position = read_varint(content, position)
            lengths.append(length)
    except IndexError:
        raise mismatch from None
    position += gap
    if position + sum(lengths) != len(content):
        raise mismatch
    strings = np.empty(count, object)
    for index, length in enumerate(lengths):
        strings[index] = content[position : position + length]
        position += length
    return strings


def write_tensor(proto: Proto, value: Array | OpaqueTensor) -> None:
    if isinstance(value, OpaqueTensor):
        proto.MergeFromString(value.content)
        return
    dtype = dtype_of(value.dtype)
    proto.dtype = dtypes.to_number(dtype)
    write_shape(proto.tensor_shape, value.shape)
    if dtype == types.STRING:
        proto.string_val.extend(value.flat)
    elif value.size == 1 or (value.size and not any(value.strides)):
        list_elements(proto, np.array([value.flat[0]], dtype.numpy))
    else:
        proto.tensor_content = value.tobytes()


def list_elements(proto: Proto, vector: Array) -> None:
    """Put the elements in the repeated field of their type."""
    dtype = dtype_of(vector.dtype)
    name, stored = _FIELDS[dtype]
    parts = vector.view(np.uint16) if name == "half_val" else vector.view(stored) if dtype.kind == "c" else vector
    getattr(proto, name).extend(parts.tolist())
