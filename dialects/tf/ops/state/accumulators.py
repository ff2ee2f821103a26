"""Conditional accumulators, which sum the gradients that are not stale until enough have come.

To take the sum is to dequeue, so that is lowered with the queues.
"""

from __future__ import annotations

from graphkiln.dialects.tf.declared_types import declare
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.state.queues import handle_type
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.types import I32, DType, TensorType


@lowers("ConditionalAccumulator", "ResourceConditionalAccumulator", is_sparse=False)
@lowers("SparseConditionalAccumulator", is_sparse=True)
def accumulator(
    b: TfBuilder, *, dtype: DType, shape: PartialShape, reduction_type: str, is_sparse: bool
) -> list[Value]:
    name = b.op.attrs.get("container", ""), b.op.attrs.get("shared_name") or b.location.node
    attrs = {"element_types": declare([TensorType(shape.dims, dtype)]), "averages": reduction_type == "MEAN"}
    return b.host("accumulators.open", [], [handle_type(b)], name=name, is_sparse=is_sparse, **attrs)


@lowers("AccumulatorNumAccumulated", "ResourceAccumulatorNumAccumulated")
def count(b: TfBuilder, handle: Value) -> list[Value]:
    return b.host("accumulators.count", [handle], [TensorType((), I32)])


@lowers("AccumulatorSetGlobalStep", "ResourceAccumulatorSetGlobalStep")
def set_step(b: TfBuilder, handle: Value, step: Value) -> None:
    b.host("accumulators.set_step", [handle, b.require_rank(step, 0, what="new_global_step")], [])


@lowers("AccumulatorApplyGradient", "ResourceAccumulatorApplyGradient")
def apply(b: TfBuilder, handle: Value, step: Value, gradient: Value) -> None:
    b.host("accumulators.apply", [handle, b.require_rank(step, 0, what="local_step"), gradient], [])


@lowers("SparseAccumulatorApplyGradient")
def apply_sparse(
    b: TfBuilder, handle: Value, step: Value, indices: Value, values: Value, shape: Value, *, has_known_shape: bool
) -> None:
    step, indices = b.require_rank(step, 0, what="local_step"), b.require_rank(indices, 1, what="indices")
    b.host("accumulators.apply", [handle, step, values, indices, *[shape] * has_known_shape], [])
