"""Gathers concurrent tasks into batches, and runs those on a few threads.

It follows TensorFlow's shared batch scheduler, with one difference: tasks whose rows differ in shape go into
different batches, where TensorFlow would put them together and fail them all.
"""

from __future__ import annotations

import os
import threading
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise
from typing import Any

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import CancelledError, InternalError, InvalidArgumentError, UnavailableError
from graphkiln.runtime.state.tickets import Ticket

_IDLE_SECONDS = 2.0
"""How long a thread without work lives, so that a dropped model leaves none behind."""
_FULL = "The batch scheduling queue to which this task was submitted is full"


@dataclass(frozen=True)
class QueueOptions:
    max_batch_size: int
    timeout_micros: int
    max_enqueued_batches: int = 10
    allowed_sizes: tuple[int, ...] = ()
    splits: bool = False
    batches_down: bool = False
    """Whether a batch that times out leaves tasks behind rather than be padded."""

    @property
    def execution_size(self) -> int:
        """The most rows in one batch. `max_batch_size` is the most in one request."""
        return self.allowed_sizes[-1] if self.splits and self.allowed_sizes else self.max_batch_size

    def problem(self, *, can_split: bool) -> str | None:
        """What is wrong with these options, in TensorFlow's words."""
        problem = None
        if any(a >= b for a, b in pairwise((0, *self.allowed_sizes))):
            problem = "allowed_batch_sizes entries must be monotonically increasing"
        elif self.allowed_sizes and not self.splits and self.allowed_sizes[-1] != self.max_batch_size:
            problem = "final entry in allowed_batch_sizes must equal max_batch_size"
            problem += " when enable_large_batch_splitting is False" if can_split else ""
        elif self.max_batch_size <= 0:
            problem = f"input_batch_size_limit must be positive; was {self.max_batch_size}"
        elif self.execution_size > self.max_batch_size:
            problem = (
                "When enable_large_batch_splitting is true, input_batch_size_limit must be greater than or equal to "
                f"max_execution_batch_size; got {self.max_batch_size} and {self.execution_size}"
            )
        elif self.timeout_micros < 0:
            problem = f"batch_timeout_micros must be non-negative; was {self.timeout_micros}"
        elif self.max_enqueued_batches < int(self.splits):
            problem = f"max_enqueued_batches must be positive; was {self.max_enqueued_batches}"
        return problem


@dataclass(slots=True, eq=False)
class Task:
    """One request, or one piece of a request that was split. The `process` of a batch's last task runs the batch."""

    tensors: Sequence[Array]
    captured: Sequence[Any]
    process: Callable[[Batch], None]
    ticket: Ticket = field(default_factory=Ticket)
    group: Hashable = None
    """Only tasks of one group share a batch."""

    @property
    def size(self) -> int:
        return len(self.tensors[0])


@dataclass(slots=True, eq=False)
class Batch:
    options: QueueOptions
    row_types: object = None
    deadline: float = 0
    tasks: list[Task] = field(default_factory=list)
    size: int = 0
    closed: bool = False

    def add(self, task: Task) -> None:
        self.tasks.append(task)
        self.size += task.size
        self.closed = self.size == self.options.execution_size

    @property
    def padded_size(self) -> int:
        return next((size for size in self.options.allowed_sizes if size >= self.size), self.size)

    def trim(self, now: float) -> Batch | None:
        """Shrinks to the allowed size below, if a task ends just there, and gives the rest as a batch."""
        size = max((size for size in self.options.allowed_sizes if size <= self.size), default=self.size)
        ends = list(accumulate(task.size for task in self.tasks))
        if size == self.size or size not in ends:
            return None
        # As in TensorFlow, the rest is timed as if the tasks had come at a steady rate.
        waited = now - self.deadline + self.options.timeout_micros / 1e6
        kept = ends.index(size) + 1
        rest = Batch(self.options, self.row_types, self.deadline + waited * size / self.size, self.tasks[kept:])
        self.tasks, self.size, rest.size = self.tasks[:kept], size, self.size - size
        return rest


class _Rejoined(Ticket):
    """The ticket of a request that was split."""

    __slots__ = ("_pieces",)

    def __init__(self, pieces: list[Ticket]) -> None:
        self._pieces = pieces

    def results(self) -> Sequence[Any]:
        parts = [piece.results() for piece in self._pieces]
        try:
            return [np.concatenate(outputs) for outputs in zip(*parts)]
        except ValueError as error:
            raise InvalidArgumentError(
                f"the pieces of a split request gave results that do not join: {error}"
            ) from None


@dataclass(eq=False)
class _Queue:
    options: QueueOptions
    batches: list[Batch] = field(default_factory=list)
    """Those that wait, oldest first. One that is past its deadline still takes tasks until a thread is free."""


class Batcher:
    """The queues and threads behind one `shared_name`."""

    def __init__(self, threads: int) -> None:
        self._thread_limit = threads
        self._closed = False
        self._reset()

    def _reset(self) -> None:
        self._process_id = os.getpid()
        self._changed = threading.Condition(threading.Lock())
        self._queues: dict[str, _Queue] = {}
        self._threads: set[threading.Thread] = set()
        self._idle = 0

    def submit(self, queue_name: str, options: QueueOptions, task: Task) -> Ticket:
        """Returns at once. A queue keeps the options of its first user."""
        row_types = task.group, [(tensor.dtype, tensor.shape[1:]) for tensor in task.tensors]
        with self._lock():
            queue = self._queue(queue_name, options)
            if task.size > queue.options.max_batch_size:
                limit = queue.options.max_batch_size
                raise InvalidArgumentError(f"Task size {task.size} is larger than maximum input batch size {limit}")
            if threading.current_thread() not in self._threads:
                return self._enqueue(queue, task, row_types)
        # The body of a batch has called into its own batcher, and may hold the only thread that could answer.
        run_alone(task, queue.options)
        return task.ticket

    def submit_apart(self, queue_name: str, options: QueueOptions, task: Task) -> None:
        """Queue `task` as a batch of its own, whatever its tensors."""
        with self._lock():
            queue = self._queue(queue_name, options)
            if len(queue.batches) >= max(queue.options.max_enqueued_batches, 1):
                raise UnavailableError(_FULL)
            queue.batches.append(Batch(queue.options, tasks=[task], closed=True))
            self._wake()

    def _lock(self) -> threading.Condition:
        if self._process_id != os.getpid():  # threads do not survive a fork
            self._reset()
        return self._changed

    def _queue(self, name: str, options: QueueOptions) -> _Queue:
        if self._closed:
            raise CancelledError("the session has been closed")
        return self._queues.get(name) or self._queues.setdefault(name, _Queue(options))

    def _enqueue(self, queue: _Queue, task: Task, row_types: object) -> Ticket:
        options, batches = queue.options, queue.batches
        batch = next((b for b in reversed(batches) if not b.closed and b.row_types == row_types), None)
        room = options.execution_size - batch.size if batch else 0
        free_batches = max(options.max_enqueued_batches, 1) - len(batches)
        if task.size > room + free_batches * options.execution_size or (task.size > room and free_batches <= 0):
            raise UnavailableError(_FULL)
        pieces = _split(task, room, options.execution_size) if options.splits else [task]
        must_wake = False
        for piece in pieces:
            if batch is None or batch.size + piece.size > options.execution_size:
                if batch is not None:
                    batch.closed = True
                batches.append(batch := Batch(options, row_types, time.monotonic() + options.timeout_micros / 1e6))
                must_wake = True
            batch.add(piece)
            must_wake = must_wake or batch.closed
        if must_wake:
            self._wake()
        return task.ticket if len(pieces) == 1 else _Rejoined([piece.ticket for piece in pieces])

    def _wake(self) -> None:
        if self._idle:
            self._changed.notify()
        elif len(self._threads) < self._thread_limit:
            thread = threading.Thread(target=self._serve, name="graphkiln-batch", daemon=True)
            thread.start()
            self._threads.add(thread)

    def _serve(self) -> None:
        while batch := self._next_batch():
            _run(batch)
            del batch  # or this thread would keep the model and its callbacks alive while it waits

    def _next_batch(self) -> Batch | None:
        give_up = time.monotonic() + _IDLE_SECONDS
        with self._changed:
            while not self._closed:
                now = time.monotonic()
                if batch := self._take_ready(now):
                    if any(queue.batches for queue in self._queues.values()):
                        self._wake()
                    return batch
                deadlines = [batch.deadline for queue in self._queues.values() for batch in queue.batches]
                if not deadlines and now >= give_up:
                    break
                self._idle += 1
                self._changed.wait(min(min(deadlines, default=give_up) - now, threading.TIMEOUT_MAX))
                self._idle -= 1
            self._threads.discard(threading.current_thread())
        return None

    def _take_ready(self, now: float) -> Batch | None:
        for name, queue in self._queues.items():
            for batch in queue.batches:
                if batch.closed or batch.deadline <= now:
                    queue.batches.remove(batch)
                    if queue.options.batches_down and not batch.closed and (rest := batch.trim(now)):
                        queue.batches.append(rest)
                    self._queues[name] = self._queues.pop(name)  # to the back, so that queues take turns
                    return batch
        return None

    def close(self) -> None:
        """Cancel what has not started to run."""
        with self._changed:
            self._closed = True
            for queue in self._queues.values():
                for task in (task for batch in queue.batches for task in batch.tasks):
                    task.ticket.settle(CancelledError("the session was closed while this call waited for a batch"))
                queue.batches.clear()
            self._changed.notify_all()


def _split(task: Task, room: int, limit: int) -> list[Task]:
    """Pieces that fill the open batch first, then whole batches."""
    cuts = [0, *range(room or limit, task.size, limit), task.size]
    if len(cuts) == 2:
        return [task]
    return [Task([x[start:end] for x in task.tensors], task.captured, task.process) for start, end in pairwise(cuts)]


def run_alone(task: Task, options: QueueOptions) -> None:
    """Run a batch of one task on this thread."""
    batch = Batch(options)
    batch.add(task)
    _run(batch)


def _run(batch: Batch) -> None:
    outcome: BaseException = InternalError("a batch ran without answering one of its tasks")
    try:
        batch.tasks[-1].process(batch)
    except BaseException as error:  # whatever it is, the callers must hear of it rather than wait for ever
        outcome = error
    for task in batch.tasks:
        task.ticket.settle(outcome)
