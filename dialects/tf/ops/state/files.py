"""Files, checkpoints, summaries and printing: host calls named `io.` and the op's type."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphkiln.dialects.prim import folding
from graphkiln.dialects.tf.dtypes import to_number
from graphkiln.dialects.tf.kinds import data_operands, op_type_of, resolved_attrs
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.slice_specs import Slice
from graphkiln.ir.attributes import bytes_to_text
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import F64, STRING, DType, TensorType

_TEXT = TensorType((), STRING)


def _call(b: TfBuilder, inputs: Sequence[Value | list[Value]], types: Sequence[TensorType], *read: str) -> list[Value]:
    """`read` names the attributes that the handler needs."""
    operands = [value for given in inputs for value in (given if isinstance(given, list) else [given])]
    attrs = resolved_attrs(b.op)
    return b.host(f"io.{op_type_of(b.op)}", operands, types, **{n: attrs[n] for n in read if n in attrs})


@lowers("MatchingFiles", gives=TensorType((DYNAMIC,), STRING))
@lowers("Timestamp", gives=TensorType((), F64))
def observe(b: TfBuilder, *operands: Value, gives: TensorType) -> list[Value]:
    return _call(b, operands, [gives])


@lowers("Save", "SaveSlices", "SaveV2")
def save(b: TfBuilder, *inputs: Any) -> None:
    """The file says which tensors are quantised, which their arrays do not."""
    *places, tensors = inputs
    declared = tuple(to_number(x.dtype) for x in data_operands(b.op)[len(places) :])
    b.host(f"io.{op_type_of(b.op)}", [*places, *tensors], [], data_types=declared)


@lowers("WriteFile", "PrintV2", "MergeV2Checkpoints")
def write(b: TfBuilder, *inputs: Value | list[Value]) -> None:
    _call(b, inputs, [], "output_stream", "end", "delete_old_dirs", "allow_missing_files")


@lowers("Print")
def print_in_passing(b: TfBuilder, x: Value, data: list[Value]) -> Value:
    _call(b, [data], [], "message", "first_n", "summarize")
    return x


@lowers("ShardedFilename", "ShardedFilespec")
@lowers("ScalarSummary", "HistogramSummary", "MergeSummary", "TensorSummary", "TensorSummaryV2")
def make_string(b: TfBuilder, *inputs: Value | list[Value]) -> list[Value]:
    return _call(b, inputs, [_TEXT])


def _restored_types(specs: Value | None, dtypes: Sequence[DType]) -> list[TensorType]:
    """Only the spec of a slice tells a shape."""
    known = None if specs is None else folding.constant_value(specs)
    texts = [b""] * len(dtypes) if known is None else known.flat
    if len(texts) != len(dtypes):
        raise InvalidArgumentError(f"Got {len(texts)} shapes and slices, but {len(dtypes)} expected dtypes.")
    return [
        TensorType(Slice.parse(bytes_to_text(text)).own_shape if text else None, dtype)
        for text, dtype in zip(texts, dtypes)
    ]


@lowers("RestoreV2")
def restore(b: TfBuilder, prefix: Value, names: Value, specs: Value, *, dtypes: Sequence[DType]) -> list[Value]:
    return _call(b, [prefix, names, specs], _restored_types(specs, dtypes))


@lowers("Restore", "RestoreSlice")
def restore_one(b: TfBuilder, pattern: Value, name: Value, spec: Value | None = None, *, dt: DType) -> list[Value]:
    return _call(b, [pattern, name, b.constant(b"", STRING) if spec is None else spec], _restored_types(spec, [dt]))
