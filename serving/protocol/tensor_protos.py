"""The tensors and examples in requests and replies."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

from graphkiln._formats.schema import Proto, varint
from graphkiln._serving.protocol.bounds import HIGHEST_RANK, MOST_STRINGS
from graphkiln.dialects.tf import dtypes, tensors
from graphkiln.ir import types
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, ResourceExhaustedError, UnimplementedError
from graphkiln.ir.types import DType, dtype_of, format_shape

# The wire tags of the fields whose packed form is the array's own bytes.
_PACKED_TAGS = {types.F32: b"\x2a", types.F64: b"\x32", types.C64: b"\x4a", types.C128: b"\x62"}
_LARGEST_MESSAGE = (1 << 31) - (1 << 20)
"""Protobuf's limit, less room for the names and shapes."""


def read_input(proto: Proto, name: str, dtype: DType, most_bytes: int) -> Array:
    """`most_bytes` bounds the array, since one listed value may stand for a tensor of any size."""
    if proto.dtype != dtypes.to_number(dtype):
        found = dtypes.tf_name(dtypes.from_number(proto.dtype))
        raise InvalidArgumentError(f"Expects arg '{name}' to be {dtypes.tf_name(dtype)} but {found} is provided")
    problem = f"tensor parsing error: {name}"
    if len(proto.tensor_shape.dim) > HIGHEST_RANK:
        raise InvalidArgumentError(f"{problem}: it has more than {HIGHEST_RANK} axes")
    shape = [dim.size for dim in proto.tensor_shape.dim]
    if proto.tensor_shape.unknown_rank or min(shape, default=0) < 0:
        raise InvalidArgumentError(f"{problem}: its shape must be fully known")
    element_bytes = dtype.size
    if dtype == types.STRING:
        listed, count = proto.string_val, math.prod(shape)
        if max(len(listed), count) > MOST_STRINGS:
            raise InvalidArgumentError(f"{problem}: it has more than {MOST_STRINGS} strings")
        element_bytes += len(listed[-1]) if 0 < len(listed) < count else 0  # the last one repeats
    if math.prod(filter(None, shape)) * element_bytes > most_bytes:
        raise InvalidArgumentError(f"{problem}: the shape {format_shape(shape)} is past the limit of a request's size")
    try:
        array = tensors.read_tensor(proto)
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"{problem}: {error.reason}") from None
    if not isinstance(array, np.ndarray):
        raise UnimplementedError(f"{problem}: a tensor of {dtypes.tf_name(dtype)} cannot be sent")
    return array


def example_batch(examples: Sequence[bytes], context: bytes, most_bytes: int) -> Array:
    """Serialised messages merge when they are joined, and an example's own features then replace the context's."""
    if not examples:
        raise InvalidArgumentError("Input is empty.")
    if len(examples) > MOST_STRINGS:
        raise InvalidArgumentError(f"a request may have at most {MOST_STRINGS} examples, got {len(examples)}")
    if len(context) * len(examples) > most_bytes:
        raise InvalidArgumentError("the context, repeated for each example, is past the limit of a request's size")
    return np.array([context + example for example in examples], object)


def content_bytes(array: Array) -> int:
    return sum(len(item) for item in array.flat if isinstance(item, bytes)) if array.dtype == object else array.nbytes


def require_sendable(outputs: Iterable[Array]) -> None:
    size = sum(map(content_bytes, outputs))
    if size > _LARGEST_MESSAGE:
        raise ResourceExhaustedError(f"the results take {size:,} bytes, and a gRPC reply must be under 2 GiB")


def write_output(proto: Proto, array: Array, declared: DType, *, as_content: bool) -> None:
    """The elements go in the repeated field of their type, unless `as_content`."""
    dtype = dtype_of(array.dtype)
    proto.dtype = dtypes.to_number(declared if declared.plain == dtype else dtype)
    tensors.write_shape(proto.tensor_shape, array.shape)
    if as_content and dtype.is_numeric:
        proto.tensor_content = array.tobytes()
    elif tag := _PACKED_TAGS.get(dtype):
        proto.MergeFromString(b"".join((tag, varint(array.nbytes), array.tobytes())))
    else:
        tensors.list_elements(proto, array.reshape(-1))
