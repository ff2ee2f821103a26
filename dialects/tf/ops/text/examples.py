"""Every version of the ops that parse Examples and SequenceExamples, as one host call for the whole batch."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphkiln.dialects.prim.idioms import flattened, take
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import UNRANKED, of_rank, shapes_of
from graphkiln.dialects.tf.ops.host_calls import pure_call, sparse_types, text_constant, vector_type
from graphkiln.ir import dims
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Shape
from graphkiln.ir.types import I64, DType, TensorType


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

    def read_types(self, batch: Shape) -> list[TensorType]:
        """Of what the handlers give for a map of plain features."""
        longest = vector_type(I64, len(self.sparse) + len(self.dense) + len(self.ragged))
        dense = self.padded_types(batch)[3 * len(self.sparse) :]
        values = [*map(vector_type, self.sparse), *dense, *map(vector_type, self.ragged)]
        return [TensorType((DYNAMIC, 2), I64), longest, *values, *self.splits_types(batch)]

    def splits_types(self, batch: Shape) -> list[TensorType]:
        return [vector_type(dtype, dims.product(batch) + 1) for dtype in self.splits]

    def results(self, b: TfBuilder, batch: Shape, read: Sequence[Value]) -> list[Value]:
        """In the op's order, with each sparse feature's indices cut from those of all."""
        (pooled, longest, *values), indices, shapes, start = read, [], [], dims.total(())
        for key, own in enumerate(values[: len(self.sparse)]):
            indices.append(b.slice(pooled, (start, 1 - len(batch)), (own.shape[0], 1 + len(batch))))
            shapes.append(b.dims([*batch, b.as_extent(take(b, longest, 0, key))]))
            start = b.abbreviate(start + own.shape[0])
        return [*indices, *values[: len(self.sparse)], *shapes, *values[len(self.sparse) :]]

    def blank_splits(self, b: TfBuilder, results: list[Value], shape: tuple[int, ...], after: int = 0) -> None:
        """For a single record, TensorFlow leaves the splits between records unfilled. `after` results follow them."""
        end = len(results) - after
        results[end - len(self.splits) : end] = (b.constant(np.zeros(shape, dtype.numpy)) for dtype in self.splits)


def _batch_of(serialized: Value) -> Shape:
    require(serialized.rank <= 1, f"Expected serialized to be a scalar or vector, got rank {serialized.rank}")
    return serialized.shape


def _keys(b: TfBuilder, *groups: Value | Sequence[Value]) -> Value:
    parts = [key for group in groups for key in ([group] if isinstance(group, Value) else group)]
    return b.concat([text_constant(b, ()), *(flattened(b, part) for part in parts)], 0)


def _parse(b: TfBuilder, serialized: Value, names: Value, keys: Value, defaults: Sequence[Value]) -> list[Value]:
    features, batch = _Features.of(b, "", "Tdense"), _batch_of(serialized)
    operands, types = [serialized, names, keys, *defaults], features.read_types(batch)
    results = features.results(b, batch, pure_call(b, "examples.parse", operands, types, features=features.attribute))
    if not batch:
        features.blank_splits(b, results, (0,))
    return results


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


@shapes_of("ParseExampleV2")
def _parse_example_v2_shapes(
    b: TfBuilder, *operands: Any, num_sparse: int, Tdense: Sequence[Any], ragged_value_types: Sequence[Any]
) -> list[PartialShape]:
    sparse = [of_rank(2)] * num_sparse + [of_rank(1)] * (2 * num_sparse)
    return sparse + [UNRANKED] * len(Tdense) + [of_rank(1)] * (2 * len(ragged_value_types))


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
    leading, padded = context.read_types(batch), lists.padded_types((*batch, DYNAMIC))
    types = [*leading, *padded, *[TensorType(batch, I64)] * len(lists.dense), *map(vector_type, lists.ragged)]
    types += [*lists.splits_types(batch), *map(vector_type, lists.splits)]
    read = pure_call(b, "sequences.parse", operands, types, context=context.attribute, lists=lists.attribute)
    of_context, of_lists = context.results(b, batch, read[: len(leading)]), read[len(leading) :]
    if not batch:
        context.blank_splits(b, of_context, ())
        lists.blank_splits(b, of_lists, (), after=len(lists.splits))
    return of_context + (of_lists if with_lengths else of_lists[: len(padded)])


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
    flags = b.reduce(b.eq(b.reshape(dense, (*dense.shape, 1)), optional), [1], "or")
    keys = _keys(b, context_sparse, context_dense), _keys(b, list_sparse, list_dense)
    serialized = b.require_rank(serialized, 0, what="serialized")
    return _parse_sequences(b, serialized, name, *keys, flags, *defaults, with_lengths=False)
