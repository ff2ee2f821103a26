"""ParseExampleDataset is a map, and this is its function."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphkiln.dialects.tf.dtypes import VARIANT
from graphkiln.dialects.tf.kinds import tf_kind
from graphkiln.dialects.tf.specialization import constant_op
from graphkiln.ir.attributes import text_to_bytes
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Function, Region, Value
from graphkiln.ir.kinds import RETURN
from graphkiln.ir.location import Location
from graphkiln.ir.types import I64, STRING, DType, TensorType


def example_parser(attrs: Mapping[str, Any], location: Location) -> Function:
    """From a batch of examples and the dense defaults, to one component for each feature in the order of their keys."""
    body = Region(TensorType(None, dtype) for dtype in (STRING, *attrs["Tdense"]))
    serialized, *defaults = body.arguments
    b = Builder(body, location=location)

    def strings(texts: Sequence[str]) -> Value:
        return body.insert(constant_op(np.array(list(map(text_to_bytes, texts)), object))).result

    def node(op_type: str, operands: Sequence[Value], gives: Sequence[DType], **options: Any) -> list[Value]:
        return b.create(tf_kind(op_type), operands, [TensorType(None, dtype) for dtype in gives], options).results

    sparse, dense, ragged = (attrs[f"{kind}_keys"] for kind in ("sparse", "dense", "ragged"))
    as_i64 = [I64] * len(sparse)
    kinds = [
        as_i64,
        attrs["sparse_types"],
        as_i64,
        attrs["Tdense"],
        attrs["ragged_value_types"],
        attrs["ragged_split_types"],
    ]
    copied = ("sparse_types", "dense_shapes", "ragged_value_types", "ragged_split_types")
    results = iter(
        node(
            "ParseExampleV2",
            [serialized, *map(strings, ((), sparse, dense, ragged)), *defaults],
            [dtype for group in kinds for dtype in group],
            num_sparse=len(sparse),
            **{name: attrs[name] for name in copied},
        )
    )
    indices, values, shapes, tensors, items, splits = ([next(results) for _ in group] for group in kinds)
    by_key = dict(zip(dense, tensors))
    for key, *parts in zip(sparse, indices, values, shapes):
        (by_key[key],) = node("SerializeSparse", parts, [VARIANT], out_type=VARIANT)
    for key, *parts in zip(ragged, splits, items):
        (by_key[key],) = node("RaggedTensorToVariant", parts, [VARIANT], batched_input=False)
    b.create(RETURN, [by_key[key] for key in sorted(by_key, key=text_to_bytes)])
    return Function("parse_examples", body, private=True)
