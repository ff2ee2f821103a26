"""The gradient of a table that is only looked up in, such as an embedding's.

TensorFlow keeps a row for each look-up, and Keras 3's optimizers square those before they add up the ones with the same
id. That changes how far a frequent word moves, so it is followed here. Keras 2 adds them up first.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from graphkiln import ops
from graphkiln._tracing.gradients import gradients
from graphkiln._tracing.scopes import current_trace
from graphkiln._tracing.trace import Tensor
from graphkiln._tracing.variable import Variable
from graphkiln.dialects.tf.kinds import op_type_of


class Lookups(NamedTuple):
    ids: Any
    rows: Any


class _Summed(Tensor):
    lookups: Lookups


def gradients_of(loss: Any, weights: Sequence[Variable], keeps_rows: bool) -> list[Any]:
    """For each weight a tensor or None; or if it `keeps_rows`, `Lookups` where TensorFlow would have those."""
    uses = _lookups_in(weights) if keeps_rows else [[] for _ in weights]
    slopes = gradients(loss, [[x.rows for x in own] or weight for weight, own in zip(weights, uses)])
    return [_joined(weight, own, slope) if own else slope for weight, own, slope in zip(weights, uses, slopes)]


def _lookups_in(weights: Sequence[Variable]) -> list[list[Lookups]]:
    """Those of each weight in the trace so far, or none if it has any other use."""
    trace = current_trace()
    handles = {id(weight): value for value, weight in trace.captured.items()}

    def is_lookup(op: Any, table: Any) -> bool:
        is_gather = op_type_of(op) == "GatherV2" and op.operands[0] is table and not op.attrs.get("batch_dims")
        return is_gather and bool(trace.constant_value(Tensor(trace, op.operands[2])) == 0)

    def of(weight: Variable) -> list[Lookups]:
        reads = list(handles[id(weight)].users) if id(weight) in handles else []
        if any(op_type_of(read) != "ReadVariableOp" for read in reads):
            return []
        uses = [(op, read.result) for read in reads for op in read.result.users]
        if not all(is_lookup(*use) for use in uses):
            return []
        return [Lookups(Tensor(trace, op.operands[1]), Tensor(trace, op.result)) for op, _ in uses]

    return list(map(of, weights))


def _joined(weight: Any, uses: Sequence[Lookups], slopes: Sequence[Any]) -> Lookups | None:
    pairs = [(use.ids, slope) for use, slope in zip(uses, slopes) if slope is not None]
    ids = [ops.reshape(ops.cast(ids, "int64"), [-1]) for ids, _ in pairs]
    rows = [ops.reshape(slope, [-1, *weight.shape[1:]]) for _, slope in pairs]
    return Lookups(ops.concat(ids, 0), ops.concat(rows, 0)) if pairs else None


def values_of(gradient: Any) -> Any:
    return gradient.rows if isinstance(gradient, Lookups) else gradient


def with_values(gradient: Any, values: Any) -> Any:
    return Lookups(gradient.ids, values) if isinstance(gradient, Lookups) else values


def summed(gradient: Any, weight: Any) -> Any:
    """A tensor like the weight, which remembers its look-ups."""
    if not isinstance(gradient, Lookups):
        return gradient
    total = ops.unsorted_segment_sum(gradient.rows, gradient.ids, weight.shape[0])
    result = _Summed(total._trace, total._value)
    result.lookups = gradient
    return result


def by_lookup(function: Callable[[Any], Any], gradient: Any) -> Any:
    """`function(gradient)`, or the sum of that over its look-ups."""
    if not isinstance(gradient, _Summed):
        return function(gradient)
    return summed(with_values(gradient.lookups, function(gradient.lookups.rows)), gradient)
