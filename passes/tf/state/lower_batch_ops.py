"""The `lower-batch-ops` pass."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphkiln.dialects import batch
from graphkiln.dialects.effects import Effect
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.effects import BATCH_OPS
from graphkiln.dialects.tf.kinds import (
    Effects,
    data_operands,
    data_results,
    op_type_of,
    own_effects,
    resolved_attrs,
    tf_kind,
)
from graphkiln.dialects.tf.specialization import constant_op
from graphkiln.ir.attributes import Attributes, FunctionRef
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Function, Module, Operation, Region, Value
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.kinds import RETURN, OpKind
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.references import function_references
from graphkiln.ir.types import I32, I64, TensorType
from graphkiln.passes.tf.state.overlap_waits import expose_waits, overlap_waits, replace_by_pair

_QUEUE_ATTRS = (
    "num_batch_threads", "max_batch_size", "batch_timeout_micros", "max_enqueued_batches", "allowed_batch_sizes",
    "enable_large_batch_splitting", "batching_queue", "timeout_micros", "container",
)  # fmt: skip
_CRITICALITIES, _CRITICAL = 4, 1
"""Open-source TensorFlow gives every request the second of its four priorities, so no other's options ever apply."""


@register_pass("lower-batch-ops")
def lower_batch_ops(module: Module, *, inline: bool = False) -> None:
    """Turn Batch, Unbatch, UnbatchGrad and BatchFunction into the `batch` dialect.

    Run it before `flatten-graph`: control edges tell which ops may wait side by side.
    With `inline`, for a model that has one caller, each request is a batch of its own and is not padded.
    """
    if not _batch_ops(module):
        return
    for op in _batch_ops(module):
        op.attrs["shared_name"] = op.attrs.get("shared_name") or op.location.node
    if not inline:
        expose_waits(module, BATCH_OPS)
    regions: dict[Region, None] = {}
    for op in _batch_ops(module):
        if op.parent is not None:
            regions[op.parent] = None
            if op_type_of(op) == "BatchFunction":
                _check_callee(op, module.function(op.attrs["f"].name))
            b = Builder(op.parent, op, op.location)
            replace_by_pair(op, *(_inlined(b, op) if inline else _start_and_await(b, op, module)))
    effects = Effects(module)
    for region in () if inline else regions:
        overlap_waits(region, effects)


def _batch_ops(module: Module) -> list[Operation]:
    return [op for op in module.walk() if op_type_of(op) in BATCH_OPS]


def _check_callee(op: Operation, callee: Function) -> None:
    operands = data_operands(op)
    if len(operands) != len(callee.arguments):
        message = f"Function takes {len(callee.arguments)} argument(s) but {len(operands)} argument(s) were passed"
        raise InvalidArgumentError(message, op.location)
    for what, given, declared in (("takes", operands, callee.arguments), ("gives", data_results(op), callee.results)):
        found, expected = (", ".join(dtypes.tf_name(dtypes.element_of(v.type)) for v in vs) for vs in (given, declared))
        if found != expected:
            message = f"the function {callee.name} {what} ({expected}), but BatchFunction has ({found})"
            raise InvalidArgumentError(message, op.location)


def _start_and_await(b: Builder, op: Operation, module: Module) -> tuple[Operation, Operation]:
    op_type, given = op_type_of(op), resolved_attrs(op)
    attrs: Attributes = {name: given[name] for name in (*_QUEUE_ATTRS, "shared_name") if name in given}
    kind: OpKind = {"Unbatch": batch.UNBATCH, "UnbatchGrad": batch.UNBATCH_GRAD}.get(op_type, batch.ENQUEUE)
    if kind is batch.ENQUEUE:
        callee = given["f"] if op_type == "BatchFunction" else None
        count = len(given["Tin" if callee else "T"])
        program = module.add(_program(op, count, callee))
        attrs |= {"program": FunctionRef(program.name), "batched": count, "whole": callee is None}
        if callee is not None:
            attrs |= {"result_dtypes": given["Tout"], "repeatable": _is_repeatable(module, callee)}
            attrs |= _scheduling(op, given)
    start = b.create(kind, data_operands(op), [batch.TICKET], attrs)
    return start, b.create(batch.AWAIT, start.results, [result.type for result in data_results(op)])


def _scheduling(op: Operation, given: Mapping[str, Any]) -> Attributes:
    """The policy that weighs a TPU's costs has none to weigh, and so pads up."""
    attrs: Attributes = {"batches_down": True} if given["batch_padding_policy"] == "BATCH_DOWN" else {}
    if timeouts := given["per_criticality_batch_timeout_micros"]:
        if len(timeouts) != _CRITICALITIES or min(timeouts) < 0:
            rule = "contain nonnegative values" if min(timeouts) < 0 else f"be either empty or of size {_CRITICALITIES}"
            raise InvalidArgumentError(f"per_criticality_batch_timeout_micros must {rule}", op.location)
        if given["enable_priority_aware_batch_scheduler"]:
            attrs["batch_timeout_micros"] = timeouts[_CRITICAL]
    return attrs


def _program(op: Operation, count: int, callee: FunctionRef | None) -> Function:
    """What a batch thread does with a batch."""
    types = [TensorType(None, dtypes.element_of(value.type)) for value in data_operands(op)]
    body = Region([*types, batch.BATCH])
    *operands, tasks = body.arguments
    b = Builder(body, location=op.location)
    rows = b.create(batch.CONCATENATE, [tasks, *operands[:count]], types[:count]).results
    rows = b.create(batch.PAD, [tasks, *rows], types[:count]).results
    if callee is None:
        b.create(batch.HAND_OVER, [tasks, *rows])
    else:
        results = [TensorType(None, result.dtype) for result in data_results(op)]
        call = b.create(batch.CALL, [*rows, *operands[count:]], results, {"callee": callee})
        b.create(batch.SPLIT, [tasks, *call.results])
    b.create(RETURN)
    return Function(f"{callee.name}_batched" if callee else "form_batch", body, private=True)


def _is_repeatable(module: Module, callee: FunctionRef) -> bool:
    """Whether nobody could tell if the function ran again."""
    names = [callee.name]
    for name in names:
        for op in module.function(name).body.walk():
            if own_effects(op) not in Effect.READS_VARIABLE | Effect.CALLS_PYTHON:
                return False
            names += (ref.name for ref in function_references(op) if ref.name not in names)
    return True


def _inlined(b: Builder, op: Operation) -> tuple[Operation, Operation]:
    op_type, operands = op_type_of(op), data_operands(op)
    types = [result.type for result in data_results(op)]
    if op_type == "BatchFunction":
        call = b.create(tf_kind("StatefulPartitionedCall"), operands, types, {"f": op.attrs["f"]})
        return call, call
    values: Sequence[Value] = operands[2:3] if op_type == "UnbatchGrad" else operands[:1]
    if op_type == "Batch":
        values = [*operands, *_index_of_one_task(b, operands[0])]
    forward = b.create(tf_kind("IdentityN"), values, types)
    return forward, forward


def _index_of_one_task(b: Builder, x: Value) -> list[Value]:
    """The index `[[0, 0, rows]]` and the id 0."""

    def constant(value: object, dtype: np.dtype[np.generic]) -> Value:
        return b.region.insert(constant_op(np.array(value, dtype)), b.before).result

    def node(op_type: str, *operands: Value, shape: tuple[int, ...] | None) -> Value:
        return b.create(tf_kind(op_type), operands, [TensorType(shape, I64)]).result

    zero = constant(0, I64.numpy)
    rows = node("GatherV2", node("Shape", x, shape=None), zero, constant(0, I32.numpy), shape=())
    return [node("Mul", constant([[0, 0, 1]], I64.numpy), rows, shape=(1, 3)), zero]
