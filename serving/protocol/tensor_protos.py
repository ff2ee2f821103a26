"""The tensors and examples in requests and replies."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np

from graphkiln._formats.schema import Proto, varint
from graphkiln._serving.protocol.bounds import HIGHEST_RANK, MOST_STRINGS
from graphkiln._serving.protocol.messages import serving_class
from graphkiln.dialects.tf import dtypes, tensors
from graphkiln.ir import types
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, ResourceExhaustedError, UnimplementedError
from graphkiln.ir.types import DType, dtype_of, format_shape

_CONTENT_FIELD = 4
_PLAIN_FIELDS = {types.F32: 5, types.F64: 6, types.C64: 9, types.C128: 12}
"""The fields of a TensorProto whose packed form is the array's own bytes."""
_ELEMENTS_AT_ONCE = 1 << 14
"""Protobuf holds the GIL throughout a call, and lists this many in a millisecond or two."""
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


def _require_sendable(outputs: Iterable[Array]) -> None:
    size = sum(map(content_bytes, outputs))
    if size > _LARGEST_MESSAGE:
        raise ResourceExhaustedError(f"the results take {size:,} bytes, and a gRPC reply must be under 2 GiB")


def predict_response(
    spec: Proto, outputs: Mapping[str, Array], declared: Mapping[str, DType], as_content: bool
) -> bytes:
    """The elements go in the repeated field of their type, unless `as_content`.

    Serialised messages merge when they are joined, so it is written in pieces, between which other threads can run.
    """
    _require_sendable(outputs.values())
    pieces = [serving_class("PredictResponse")(model_spec=spec).SerializeToString()]
    for name, array in outputs.items():
        tensor = list(_tensor_pieces(array, declared[name], as_content))
        pieces += _field(1, _field(1, [name.encode()]) + _field(2, tensor))  # an entry of the map `outputs`
    return b"".join(pieces)


def _field(number: int, pieces: list[bytes]) -> list[bytes]:
    return [varint(number << 3 | 2), varint(sum(map(len, pieces))), *pieces]


def _tensor_pieces(array: Array, declared: DType, as_content: bool) -> Iterator[bytes]:
    dtype, new_tensor = dtype_of(array.dtype), serving_class("TensorProto")
    head = new_tensor(dtype=dtypes.to_number(declared if declared.plain == dtype else dtype))
    tensors.write_shape(head.tensor_shape, array.shape)
    yield head.SerializeToString()
    flat = array.reshape(-1)
    runs = (flat[start : start + _ELEMENTS_AT_ONCE] for start in range(0, flat.size, _ELEMENTS_AT_ONCE))
    if number := _CONTENT_FIELD if as_content and dtype.is_numeric else _PLAIN_FIELDS.get(dtype):
        yield from _field(number, [run.tobytes() for run in runs])
        return
    for run in runs:
        tensors.list_elements(part := new_tensor(), run)
        yield part.SerializeToString()
