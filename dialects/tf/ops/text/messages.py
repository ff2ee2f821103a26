"""Ops on protobuf messages of any type."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim.idioms import take, within
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.host_calls import pure_call
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.types import I32, STRING, DType, TensorType


@lowers("DecodeProtoV2")
def decode_messages(
    b: TfBuilder, records: Value, *, message_type: str, field_names: Sequence[str], output_types: Sequence[DType],
    descriptor_source: str, message_format: str, sanitize: bool,
) -> list[Value]:  # fmt: skip
    require(len(field_names) == len(output_types), "field_names and output_types attributes must have the same length")
    require(message_format in ("binary", "text"), "format must be one of binary or text")
    shape = records.tensor_type.shape
    last_axes: list[tuple[Dim, DType]] = [(len(field_names), I32), *((DYNAMIC, dtype) for dtype in output_types)]
    types = [TensorType(None if shape is None else (*shape, extent), dtype) for extent, dtype in last_axes]
    return pure_call(
        b, "messages.decode", [records], types, source=descriptor_source, name=message_type, names=tuple(field_names),
        dtypes=tuple(output_types), is_text=message_format == "text", sanitizes=sanitize,
    )  # fmt: skip


@lowers("EncodeProto")
def encode_messages(
    b: TfBuilder, sizes: Value, values: list[Value], *, message_type: str, field_names: Sequence[str],
    descriptor_source: str,
) -> Value:  # fmt: skip
    require(len(field_names) == len(values), "Length of inputs list must match field_names")
    batch = b.require_rank(sizes, at_least=1, what="sizes").shape[:-1]
    sizes = b.require_shape(sizes, (*batch, len(values)), "sizes must have a column for each field")
    values = [b.require_shape(x, (*batch, DYNAMIC), "values must match sizes up to the last axis") for x in values]
    for column, (name, x) in enumerate(zip(field_names, values)):
        counts = take(b, sizes, len(batch), column)
        b.check(within(b, counts, x.shape[-1] + 1), "cannot write ", counts, f" values of {name} from ", x.shape[-1])
    attrs = {"source": descriptor_source, "name": message_type, "names": tuple(field_names)}
    types = [TensorType(batch, STRING)]
    return pure_call(b, "messages.encode", [sizes, *values], types, dtypes=tuple(x.dtype for x in values), **attrs)[0]
