"""TensorFlow's queues and readers, and `queue.start`, which begins an op that may block."""

from __future__ import annotations

from graphkiln.ir.kinds import OpKind, register_kind


def both_versions(*op_types: str) -> list[str]:
    """The first takes a reference to a string as its handle, and the second a resource."""
    return [op_type + version for op_type in op_types for version in ("", "V2")]


QUEUES = both_versions("FIFOQueue", "PaddingFIFOQueue", "RandomShuffleQueue", "PriorityQueue")
READERS = both_versions(
    "TextLineReader", "TFRecordReader", "FixedLengthRecordReader", "WholeFileReader", "IdentityReader"
)
TAKES = ["AccumulatorTakeGradient", "ResourceAccumulatorTakeGradient", "SparseAccumulatorTakeGradient"]
"""An accumulator is a queue whose one element is there when enough gradients have come."""
BLOCKING = TAKES + both_versions(
    "QueueEnqueue", "QueueEnqueueMany", "QueueDequeue", "QueueDequeueMany", "QueueDequeueUpTo", "QueueClose"
)

START = OpKind("queue.start")
"""Has the operands and attributes of the op that its attribute `op_type` names. `batch.await` takes its ticket."""
register_kind(START)
