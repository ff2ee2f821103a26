"""The host calls that the `batch` dialect is lowered to."""

from __future__ import annotations

import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkiln.dialects import batch as dialect
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import FailedPreconditionError, InvalidArgumentError
from graphkiln.ir.types import TensorType, format_shape
from graphkiln.runtime.batching.scheduler import Batch, Batcher, QueueOptions, Task, run_alone
from graphkiln.runtime.batching.unbatching import GradientJoiner, Unbatcher
from graphkiln.runtime.executable import Handler, HostCall
from graphkiln.runtime.host.dispatch import Host, binds, handles
from graphkiln.runtime.host.specialization import Specialized
from graphkiln.runtime.state.tickets import Ticket


def _resource_key(call: HostCall) -> tuple[str, str, str]:
    return call.handler, call.attrs.get("container", ""), call.attrs["shared_name"]


def _queue_options(call: HostCall) -> QueueOptions:
    attrs = call.attrs
    options = QueueOptions(
        int(attrs["max_batch_size"]),
        int(attrs["batch_timeout_micros"]),
        int(attrs.get("max_enqueued_batches", 10)),
        tuple(map(int, attrs.get("allowed_batch_sizes", ()))),
        bool(attrs.get("enable_large_batch_splitting")),
        bool(attrs.get("batches_down")),
    )
    if problem := options.problem(can_split=not attrs["whole"]):
        raise InvalidArgumentError(problem, call.location)
    if attrs["num_batch_threads"] < attrs["whole"]:  # BatchFunction takes 0 for "choose for me"
        message = f"num_batch_threads must be positive; was {attrs['num_batch_threads']}"
        raise InvalidArgumentError(message, call.location)
    return options


@binds("batch_enqueue")
def _bind_enqueue(call: HostCall, host: Host) -> Handler:
    """Compiles the program now, unless it has to wait for an operand's rank."""
    count, whole, queue = call.attrs["batched"], call.attrs["whole"], call.attrs.get("batching_queue", "")
    options, threads = _queue_options(call), max(int(call.attrs["num_batch_threads"]), 1)
    batcher = host.resources.shared(_resource_key(call), lambda: Batcher(threads))
    tensors = [type_ for type_ in call.operand_types if isinstance(type_, TensorType)]
    if len(tensors) < len(call.operand_types):
        raise InvalidArgumentError("only tensors can be batched or captured", call.location)
    types = [dialect.with_any_rows(t) if i < count and t.shape else t for i, t in enumerate(tensors)]
    by = ["rank" if t.shape is None and (i < count or t.dtype.is_numeric) else "" for i, t in enumerate(types)]
    program = Specialized(host.compiler_of(call.attrs["program"]), [*types, dialect.BATCH], [*by, ""])
    if not any(by) and all(t.shape for t in types[:count]):
        program.compile_ahead()
    empty_dtypes = [dtype.numpy for dtype in call.attrs.get("result_dtypes", ())]
    is_repeatable = call.attrs.get("repeatable", False)

    def process(batch: Batch) -> None:
        last = batch.tasks[-1]
        try:
            program(*last.tensors, *last.captured, batch)
        except InvalidArgumentError:
            if not is_repeatable or len(batch.tasks) == 1:
                raise
            for task in batch.tasks:  # so that a bad index in one request is not the error of the others
                run_alone(task, batch.options)

    def enqueue(*operands: Any) -> list[Ticket]:
        task = Task(operands[:count], operands[count:], process)
        _check_request(task.tensors)
        if task.size:
            return [batcher.submit(queue, options, task)]
        task.ticket.settle(_empty_handed(task, _new_id()) if whole else [np.empty(0, d) for d in empty_dtypes])
        return [task.ticket]

    return enqueue


def _check_request(tensors: Sequence[Array]) -> None:
    for tensor in tensors:
        if not tensor.ndim:
            raise InvalidArgumentError("Batching input tensors must have at least one dimension")
        if len(tensor) != len(tensors[0]):
            raise InvalidArgumentError(
                "Batching input tensors supplied in a given op invocation must have equal 0th-dimension size; got "
                + " and ".join(format_shape(x.shape) for x in tensors)
            )


@binds("unbatch")
def _bind_unbatch(call: HostCall, host: Host) -> Handler:
    meeting = host.resources.shared(_resource_key(call), lambda: Unbatcher(int(call.attrs["timeout_micros"])))
    return lambda data, index, key: [meeting.start(data, index, key)]


@binds("unbatch_grad")
def _bind_unbatch_grad(call: HostCall, host: Host) -> Handler:
    meeting = host.resources.shared(_resource_key(call), GradientJoiner)
    return lambda original, index, gradient, key: [meeting.start(original, index, gradient, key)]


@handles("batch_concatenate")
def _concatenate(batch: Batch, *, padded: bool) -> list[Array]:
    padding = batch.padded_size - batch.size if padded else 0
    columns = zip(*(task.tensors for task in batch.tasks))
    return [np.concatenate(parts + (parts[0][:1],) * padding) for parts in columns]


@handles("batch_split")
def _split(batch: Batch, *results: Array) -> list[Array]:
    for result in results:
        if not result.ndim:
            raise FailedPreconditionError("Batched output tensor has 0 dimensions")
        if len(result) != batch.padded_size:
            raise FailedPreconditionError(
                "Batched output tensor's 0th dimension does not equal the sum of the 0th dimension sizes of the input "
                f"tensors: got {len(result)} rows for {batch.padded_size}"
            )
    end = 0
    for task in batch.tasks:
        start, end = end, end + task.size
        task.ticket.settle([result[start:end].copy() for result in results])  # a view would hold the others' rows
    return []


def _new_id() -> int:
    return secrets.randbits(64) - (1 << 63)


def _empty_handed(task: Task, own_id: int) -> list[Array]:
    return [*(x[:0].copy() for x in task.tensors), np.empty((0, 3), np.int64), np.array(own_id, np.int64)]


@handles("batch_hand_over")
def _hand_over(batch: Batch, *tensors: Array) -> list[Array]:
    index, end = [], 0
    for task in batch.tasks:
        start, end = end, end + task.size
        index.append((_new_id(), start, end))
    for task, (own_id, _, _) in zip(batch.tasks[:-1], index):
        task.ticket.settle(_empty_handed(task, own_id))
    batch.tasks[-1].ticket.settle([*tensors, np.array(index, np.int64), np.array(index[-1][0], np.int64)])
    return []


@handles("await")
def _await(ticket: Ticket) -> Sequence[Any]:
    return ticket.results()
