"""Feature crosses. The host joins or hashes the values, and compiled code lays them out."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from graphkiln.dialects.prim.idioms import stack
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.host_calls import pure_call, text_constant, vector_type
from graphkiln.dialects.tf.ops.sparse.coordinates import longest, rows_and_columns, splits_of
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.types import I64, STRING, DType

_SEPARATOR = "_X_"
_Column = tuple[str, list[Value]]
"""Its letter in the handler's layout, and its tensors."""


def _columns(
    b: TfBuilder, indices: list[Value], values: list[Value], sizes: list[Value], dense: list[Value]
) -> list[_Column]:
    require(len(indices) == len(values), f"Expected {len(indices)} input values, got {len(values)}")
    columns: list[_Column] = []
    for places, items, shape in zip(indices, values, sizes):
        items = b.require_rank(items, 1, what="Input values")
        columns.append(("S", [b.require_shape(places, (items.shape[0], 2)), items, b.require_shape(shape, (2,))]))
    return columns + [("D", [b.require_shape(matrix, (DYNAMIC, DYNAMIC))]) for matrix in dense]


def _cross(
    b: TfBuilder, handler: str, options: Sequence[Value], columns: Sequence[_Column], **attrs: Any
) -> list[Value]:
    """How many crosses each record has, and the crosses."""
    require(bool(columns), "a cross needs at least one column")
    operands = [*options, *(tensor for _, tensors in columns for tensor in tensors)]
    heights = [tensors[-1].shape[0] - (kind == "R") for kind, tensors in columns if kind != "S"]
    height = next((height for height in heights if isinstance(height, int) and height >= 0), DYNAMIC)
    types = [vector_type(I64, height), vector_type(STRING if handler == "joined" else I64)]
    return pure_call(b, f"crosses.{handler}", operands, types, layout="".join(kind for kind, _ in columns), **attrs)


def _joined_or_hashed(b: TfBuilder, columns: Sequence[_Column], hashed: bool, buckets: int, key: int) -> list[Value]:
    if hashed:
        return _cross(b, "hashed", [], columns, buckets=buckets, key=key)
    return _cross(b, "joined", [text_constant(b, _SEPARATOR)], columns)


def _as_sparse(b: TfBuilder, counts: Value, values: Value) -> list[Value]:
    indices = stack(b, rows_and_columns(b, splits_of(b, counts), values.shape[0]), 1)
    return [indices, values, b.dims([counts.shape[0], longest(b, counts)])]


@lowers("SparseCross")
def sparse_cross(
    b: TfBuilder, *inputs: list[Value], hashed_output: bool, num_buckets: int, hash_key: int
) -> list[Value]:
    return _as_sparse(b, *_joined_or_hashed(b, _columns(b, *inputs), hashed_output, num_buckets, hash_key))


@lowers("SparseCrossV2")
def sparse_cross_v2(b: TfBuilder, *inputs: Any) -> list[Value]:
    return _as_sparse(b, *_cross(b, "joined", inputs[4:], _columns(b, *inputs[:4])))


@lowers("SparseCrossHashed")
def sparse_cross_hashed(b: TfBuilder, *inputs: Any) -> list[Value]:
    buckets, is_strong, salt = inputs[4:]
    options = [
        *map(b.only_element, (buckets, is_strong)),
        b.require_shape(salt, (2,), 'Input "salt" must have length 2'),
    ]
    return _as_sparse(b, *_cross(b, "salted", options, _columns(b, *inputs[:4])))


@lowers("RaggedCross")
def ragged_cross(
    b: TfBuilder, values: list[Value], splits: list[Value], *others: list[Value], input_order: str, hashed_output: bool,
    num_buckets: int, hash_key: int, out_row_splits_type: DType,
) -> list[Value]:  # fmt: skip
    pending = [("R", [b.require_rank(part, 1) for part in pair]) for pair in zip(values, splits)] + _columns(b, *others)
    require(sorted(input_order) == sorted(kind for kind, _ in pending), f"input_order '{input_order}' does not fit")
    queues = {letter: iter([column for column in pending if column[0] == letter]) for letter in input_order}
    columns = [next(queues[letter]) for letter in input_order]
    counts, crosses = _joined_or_hashed(b, columns, hashed_output, num_buckets, hash_key)
    return [crosses, b.cast(splits_of(b, counts), out_row_splits_type)]
