"""The host calls named `queue.*`."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.declared_types import types_of
from graphkiln.dialects.tf.queues import TAKES
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import CancelledError, DeadlineExceededError, InvalidArgumentError, OpError
from graphkiln.ir.types import STRING, DType, TensorType, fits, format_shape
from graphkiln.runtime.deadlines import deadline_in, seconds_left
from graphkiln.runtime.executable import Executable, Handler, HostCall
from graphkiln.runtime.host.arrays import only_item
from graphkiln.runtime.host.dispatch import Host, binds, handles
from graphkiln.runtime.state.accumulators import Accumulator
from graphkiln.runtime.state.elements import Element, handle_of, held_by, named_by, padded, rows_of, scalar_of, stacked
from graphkiln.runtime.state.philox import chosen_seeds, random_words
from graphkiln.runtime.state.queues import Attempt, PriorityQueue, Queue, ShuffleQueue
from graphkiln.runtime.state.resources import Resources
from graphkiln.runtime.state.tickets import Ticket

_SIGNAL_SECONDS = 0.1
"""A signal that reaches another thread does not wake this one, which would then miss Ctrl-C."""


class _Waiting:
    """The ticket of a queue op."""

    def __init__(
        self, queue: Queue, attempt: Attempt, call: HostCall, finish: Callable[[Sequence[Element]], Element]
    ) -> None:
        self._queue, self._attempt, self._call, self._finish = queue, attempt, call, finish

    def results(self) -> Element:
        ticket, limit_ms = self._attempt.ticket, self._call.attrs.get("timeout_ms", -1)
        try:
            with deadline_in(limit_ms / 1000 if limit_ms >= 0 else None):
                while not ticket.wait(min(_SIGNAL_SECONDS, left if (left := seconds_left()) is not None else np.inf)):
                    if left == 0:
                        self._queue.withdraw(
                            self._attempt, DeadlineExceededError(f"timed out waiting for {self._queue.label}")
                        )
        except BaseException:
            self.withdraw()
            raise
        try:
            return self._finish(ticket.results())
        except OpError as error:
            error.location = self._call.location
            raise

    def withdraw(self) -> None:
        self._queue.withdraw(self._attempt, CancelledError("the run that began this operation has ended"))


_running = threading.local()


class Withdrawing:
    """An executable whose queue ops end with its call. One left waiting after an error would swallow an element."""

    def __init__(self, executable: Executable) -> None:
        self._executable = executable

    def run(self, *arguments: Any) -> list[Any]:
        outer, started = getattr(_running, "started", None), dict[int, _Waiting]()
        _running.started = started
        try:
            return self._executable.run(*arguments)
        finally:
            _running.started = outer
            for waiting in started.values():
                waiting.withdraw()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._executable, name)


@binds("queue.open")
def _bind_open(call: HostCall, host: Host) -> Handler:
    return lambda: [handle_of(_open(call, host.resources), call.result_types[0])]


@handles("queue.size")
def _size(handle: Array) -> list[Array]:
    return [np.array(_queue_in(handle).size, np.int32)]


@handles("queue.is_closed")
def _is_closed(handle: Array) -> list[Array]:
    return [np.array(_queue_in(handle).is_closed)]


@binds("queue.attempt")
def _bind_attempt(call: HostCall, _: Host) -> Handler:
    begin = _BEGINNINGS[call.attrs["op_type"]]

    def start(handle: Array, *operands: Array) -> list[Any]:
        ticket = begin(call, _queue_in(handle), *operands)
        if isinstance(ticket, _Waiting) and not call.attrs.get("waits"):
            _running.started[id(call)] = ticket  # in a loop, the one before it has been awaited
        return [ticket]

    return start


def _open(call: HostCall, resources: Resources) -> Queue:
    attrs = call.attrs
    label, types, capacity = (
        f"{attrs['kind']} '{attrs['name'][1]}'",
        types_of(attrs["element_types"]),
        attrs["capacity"],
    )

    def make() -> Queue:
        if attrs["kind"] != "RandomShuffleQueue":
            return (PriorityQueue if attrs["kind"] == "PriorityQueue" else Queue)(label, types, capacity)
        reserve = attrs["min_after_dequeue"]
        if reserve < 0 or 0 <= capacity <= reserve:
            raise InvalidArgumentError(
                f"min_after_dequeue {reserve} must be at least 0, and less than capacity {capacity}"
            )
        return ShuffleQueue(label, types, capacity, reserve, random_words(*chosen_seeds(attrs["seed"], attrs["seed2"])))

    queue = resources.shared(("queue", *attrs["name"]), make)
    if (queue.label, queue.types, queue.capacity) != (label, types, capacity):
        raise InvalidArgumentError(
            f"Shared queue '{attrs['name'][1]}' was made with another kind, capacity, types or shapes"
        )
    return queue


def _queue_in(handle: Array) -> Queue:
    return named_by(handle, Queue, "a queue")


def _require_types(queue: Queue, given: Sequence[DType]) -> None:
    if list(given) != (own := [type_.dtype for type_ in queue.types]):
        names = [", ".join(map(dtypes.tf_name, side)) for side in (own, given)]
        raise InvalidArgumentError(f"Signature mismatch: {queue.label} holds ({names[0]}), but the op has ({names[1]})")


def _done(results: Element = ()) -> Ticket:
    ticket = Ticket()
    ticket.settle(results)
    return ticket


def _submit(
    call: HostCall, queue: Queue, attempt: Attempt, finish: Callable[[Sequence[Element]], Element] = lambda _: ()
) -> _Waiting:
    queue.submit(attempt)
    return _Waiting(queue, attempt, call, finish)


def _enqueue(call: HostCall, queue: Queue, *tensors: Array) -> _Waiting | Ticket:
    is_many = call.attrs["op_type"] == "QueueEnqueueMany"
    _require_types(queue, [dtypes.element_of(type_) for type_ in call.operand_types[1:]])
    rows = rows_of(tensors, "Shape mismatch in the tuple to enqueue") if is_many else 1
    for component, (tensor, type_) in enumerate(zip(tensors, queue.types)):
        if not fits(tensor.shape[is_many:], type_.shape):
            expected = format_shape((rows, *type_.dims()) if is_many else type_.shape)
            raise InvalidArgumentError(
                f"Shape mismatch in tuple component {component}. Expected {expected}, got {format_shape(tensor.shape)}"
            )
    elements = deque([x[row, ...] for x in tensors] for row in range(rows)) if is_many else deque([list(tensors)])
    return _submit(call, queue, Attempt(deque(elements))) if rows else _done()


def _dequeue(call: HostCall, queue: Queue) -> _Waiting:
    _require_types(queue, call.attrs["component_types"])
    return _submit(call, queue, Attempt(wanted=1), lambda elements: elements[0])


def dequeue_string(call: HostCall, handle: Array) -> bytes:
    """Wait for the next element of a queue of names."""
    _require_types(queue := _queue_in(handle), [STRING])
    (name,) = _submit(call, queue, Attempt(wanted=1), lambda elements: elements[0]).results()
    return held_by(name, bytes, "one string in each element of the queue")


def _dequeue_many(call: HostCall, queue: Queue, n: Array) -> _Waiting | Ticket:
    _require_types(queue, call.attrs["component_types"])
    if (count := only_item(n, "n")) < 0:
        raise InvalidArgumentError(f"DequeueManyOp requested {count} < 0 elements")
    if any(type_.shape is None for type_ in queue.types):
        raise InvalidArgumentError(
            f"DequeueMany and DequeueUpTo require the components of {queue.label} to have specified shapes."
        )

    def finish(elements: Sequence[Element]) -> Element:
        return [_batch([element[i] for element in elements], type_) for i, type_ in enumerate(queue.types)]

    attempt = Attempt(wanted=count, takes_fewer=call.attrs["op_type"] == "QueueDequeueUpTo")
    return _submit(call, queue, attempt, finish) if count else _done(finish(()))


def _batch(column: Sequence[Array], type_: TensorType) -> Array:
    if column and type_.is_static:
        return stacked(column, 0)
    filler = np.zeros((), type_.dtype.numpy) if type_.dtype.is_numeric else scalar_of(b"")
    return padded(column, [extent if isinstance(extent, int) else -1 for extent in type_.dims()], filler)


def _take_gradient(call: HostCall, queue: Queue, n: Array) -> _Waiting:
    if not isinstance(queue, Accumulator):
        raise InvalidArgumentError(f"{queue.label} is not an accumulator")
    queue.require(call.attrs["component_types"][0], call.attrs["op_type"].startswith("Sparse"))
    if (count := only_item(n, "num_required")) < 1:
        raise InvalidArgumentError(f"Argument num_required must be positive, but was {count}")
    return _submit(call, queue, Attempt(wanted=count), lambda elements: elements[0])


def _close(call: HostCall, queue: Queue) -> _Waiting | Ticket:
    if not call.attrs["cancel_pending_enqueues"]:
        return _submit(call, queue, Attempt(closes=True))
    queue.close_and_cancel()
    return _done()


_BEGINNINGS: dict[str, Callable[..., _Waiting | Ticket]] = {
    "QueueEnqueue": _enqueue,
    "QueueEnqueueMany": _enqueue,
    "QueueDequeue": _dequeue,
    "QueueDequeueMany": _dequeue_many,
    "QueueDequeueUpTo": _dequeue_many,
    "QueueClose": _close,
    **dict.fromkeys(TAKES, _take_gradient),
}
