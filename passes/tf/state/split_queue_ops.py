"""The `split-queue-ops` pass."""

from __future__ import annotations

from graphkiln.dialects import batch
from graphkiln.dialects.tf.kinds import Effects, data_operands, data_results, op_type_of, resolved_attrs
from graphkiln.dialects.tf.queues import BLOCKING, START, TAKES
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Module, Operation, Region
from graphkiln.ir.pass_manager import register_pass
from graphkiln.passes.tf.state.overlap_waits import expose_waits, overlap_waits, replace_by_pair


@register_pass("split-queue-ops")
def split_queue_ops(module: Module) -> None:
    """Where one run has several queue ops that may block, turn each into a start and an await.

    TensorFlow runs them side by side, so a dequeue may wait for an enqueue of its own run, whichever comes first.
    An accumulator's take may wait for an apply in the same way, so it is split even if it is alone.
    Run it before `flatten-graph`: control edges tell which may not.
    """
    if len(blocking := _blocking_ops(module)) < 2 and not any(op_type_of(op) in TAKES for op in blocking):
        return
    expose_waits(module, BLOCKING)
    regions: dict[Region, None] = {}
    for op in _blocking_ops(module):
        if op.parent is not None:
            regions[op.parent] = None
            b, attrs = Builder(op.parent, op, op.location), resolved_attrs(op) | {"op_type": op_type_of(op)}
            start = b.create(START, data_operands(op), [batch.TICKET], attrs)
            replace_by_pair(op, start, b.create(batch.AWAIT, start.results, [x.type for x in data_results(op)]))
    effects = Effects(module)
    for region in regions:
        overlap_waits(region, effects)


def _blocking_ops(module: Module) -> list[Operation]:
    return [op for op in module.walk() if op_type_of(op) in BLOCKING]
