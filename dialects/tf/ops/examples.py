"""Every version of the ops that parse Examples and SequenceExamples, as one host call for the whole batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import flattened
from graphkiln.dialects.tf.ops.host_calls import pure_call, sparse_types, text_constant, vector_type
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Shape
from graphkiln.ir.types import BOOL, I64, DType, TensorType


@dataclass(frozen=True)
class _Features:
    """What the op's attributes say of one map of features."""

    sparse: Sequence[DType]
    dense: Sequence[DType]
    shapes: Sequence[Shape]
    ragged: Sequence[DType]
    splits: Sequence[DType]

    @staticmethod
    def of(b: TfBuilder, prefix: str, dense_types: str) -> _Features:
        attrs = resolved_attrs(b.op)
        names = ("sparse_types", "dense_shapes", "ragged_value_types", "ragged_split_types")
        sparse, shapes, ragged, splits = (attrs.get(prefix + name, ()) for name in names)
        require(len(shapes) == len(attrs[dense_types]), f"{prefix}dense_shapes must have one shape for each type")
        require(len(ragged) == len(splits), f"{prefix}ragged_split_types must have one type for each value type")
        for shape in (shape.dims for shape in shapes):
            is_known = shape is not None and DYNAMIC not in shape[0 if prefix == "feature_list_" else 1 :]
            require(is_known, f"{prefix}dense_shapes has an unknown rank or unknown inner dimensions")
        return _Features(sparse, attrs[dense_types], [shape.dims for shape in shapes], ragged, splits)

    @property
    def attribute(self) -> tuple[Any, ...]:
        shapes = tuple(tuple(-1 if extent is DYNAMIC else extent for extent in shape) for shape in self.shapes)
        return (*self.sparse, *self.dense, *self.ragged), shapes, tuple(self.splits)

    def padded_types(self, outer: Shape) -> list[TensorType]:
        """Of the sparse and the dense results, whose first axes are `outer`."""
        triples = [sparse_types(dtype, len(outer) + 1) for dtype in self.sparse]
        dense = (TensorType(outer + shape, dtype) for shape, dtype in zip(self.shapes, self.dense))
        return [*(triple[part] for part in range(3) for triple in triples), *dense]


def _batch_of(serialized: Value) -> Shape:
    require(serialized.rank <= 1, f"Expected serialized to be a scalar or vector, got rank {serialized.rank}")
    return serialized.shape


def _keys(b: TfBuilder, *groups: Value | Sequence[Value]) -> Value:
    parts = [key for group in groups for key in ([group] if isinstance(group, Value) else group)]
    return b.concat([text_constant(b, ()), *(flattened(b, part) for part in parts)], 0)


def _parse(b: TfBuilder, serialized: Value, names: Value, keys: Value, defaults: Sequence[Value]) -> list[Value]:
    features, batch = _Features.of(b, "", "Tdense"), _batch_of(serialized)
    splits = (vector_type(dtype, batch[0] + 1 if batch else 0) for dtype in features.splits)
    types = [*features.padded_types(batch), *map(vector_type, features.ragged), *splits]
    return pure_call(b, "examples.parse", [serialized, names, keys, *defaults], types, features=features.attribute)


@lowers("ParseExample")
def parse_example(
    b: TfBuilder, serialized: Value, names: Value, sparse: list[Value], dense: list[Value], defaults: list[Value]
) -> list[Value]:
    return _parse(b, b.require_rank(serialized, 1, what="serialized"), names, _keys(b, sparse, dense), defaults)


@lowers("ParseExampleV2")
def parse_example_v2(
    b: TfBuilder, serialized: Value, names: Value, sparse: Value, dense: Value, ragged: Value, defaults: list[Value]
) -> list[Value]:
    return _parse(b, serialized, names, _keys(b, sparse, dense, ragged), defaults)


@lowers("ParseSingleExample")
def parse_single_example(
    b: TfBuilder, serialized: Value, defaults: list[Value], *, sparse_keys: Sequence[str], dense_keys: Sequence[str]
) -> list[Value]:
    keys = text_constant(b, [*sparse_keys, *dense_keys])
    return _parse(b, b.require_rank(serialized, 0, what="serialized"), text_constant(b, ()), keys, defaults)


def _parse_sequences(b: TfBuilder, *operands: Value, with_lengths: bool = True) -> list[Value]:
    """The operands are the records, names, context keys, list keys, which lists may be missing, and defaults."""
    batch = _batch_of(operands[0])
    context = _Features.of(b, "context_", "Tcontext_dense")
    lists = _Features.of(b, "feature_list_", "feature_list_dense_types")
    bounds = batch[0] + 1 if batch else 2
    leading = [*context.padded_types(batch), *map(vector_type, context.ragged)]
    leading += [*(vector_type(dtype, bounds) for dtype in context.splits), *lists.padded_types((*batch, DYNAMIC))]
    types = [*leading, *[TensorType(batch, I64)] * len(lists.dense), *map(vector_type, lists.ragged)]
    types += [*(vector_type(dtype, bounds) for dtype in lists.splits), *map(vector_type, lists.splits)]
    results = pure_call(b, "sequences.parse", operands, types, context=context.attribute, lists=lists.attribute)
    return results if with_lengths else results[: len(leading)]


@lowers("ParseSequenceExampleV2")
def parse_sequence_example_v2(b: TfBuilder, serialized: Value, names: Value, *others: Any) -> list[Value]:
    *keys, may_be_missing, defaults = others
    return _parse_sequences(b, serialized, names, _keys(b, *keys[:3]), _keys(b, *keys[3:]), may_be_missing, *defaults)


@lowers("ParseSequenceExample")
def parse_sequence_example(
    b: TfBuilder, serialized: Value, names: Value, defaults: list[Value], *,
    feature_list_dense_missing_assumed_empty: Sequence[str], context_sparse_keys: Sequence[str],
    context_dense_keys: Sequence[str], feature_list_sparse_keys: Sequence[str], feature_list_dense_keys: Sequence[str],
) -> list[Value]:  # fmt: skip
    flags = np.array([key in feature_list_dense_missing_assumed_empty for key in feature_list_dense_keys], bool)
    context = text_constant(b, [*context_sparse_keys, *context_dense_keys])
    lists = text_constant(b, [*feature_list_sparse_keys, *feature_list_dense_keys])
    serialized = b.require_rank(serialized, 1, what="serialized")
    return _parse_sequences(b, serialized, names, context, lists, b.constant(flags), *defaults)


@lowers("ParseSingleSequenceExample")
def parse_single_sequence_example(
    b: TfBuilder, serialized: Value, optional: Value, context_sparse: list[Value], context_dense: list[Value],
    list_sparse: list[Value], list_dense: list[Value], defaults: list[Value], name: Value,
) -> list[Value]:  # fmt: skip
    dense, optional = _keys(b, list_dense), b.require_rank(optional, 1)
    flags = b.reduce(b.cast(b.eq(b.reshape(dense, (*dense.shape, 1)), optional), BOOL), [1], "or")
    keys = _keys(b, context_sparse, context_dense), _keys(b, list_sparse, list_dense)
    serialized = b.require_rank(serialized, 0, what="serialized")
    return _parse_sequences(b, serialized, name, *keys, flags, *defaults, with_lengths=False)
