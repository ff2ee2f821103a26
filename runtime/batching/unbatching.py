"""Where the callers of Unbatch and UnbatchGrad meet, each under the id that Batch gave it."""

from __future__ import annotations

import threading
import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import AlreadyExistsError, CancelledError, DeadlineExceededError, InvalidArgumentError
from graphkiln.ir.types import format_shape
from graphkiln.runtime.state.tickets import Ticket

_CLOSED = "the session was closed while this call waited for the rest of its batch"


class _Claim(Ticket):
    """The ticket of a caller that waits for its rows until a deadline."""

    __slots__ = ("_owner", "deadline")

    def __init__(self, owner: Unbatcher, deadline: float) -> None:
        super().__init__()
        self._owner, self.deadline = owner, deadline

    def results(self) -> Sequence[Any]:
        while not self.wait(min(max(self.deadline - time.monotonic(), 0), threading.TIMEOUT_MAX)):
            self._owner.expire()
        return super().results()


class Unbatcher:
    """The caller that holds a batch leaves each task's rows here, and every caller collects its own."""

    def __init__(self, timeout_micros: int) -> None:
        self._timeout = timeout_micros / 1e6
        self._lock = threading.RLock()
        # One timeout serves all, so both are in order of deadline.
        self._claims: dict[int, _Claim] = {}
        self._unclaimed: dict[int, tuple[Array, float]] = {}
        self._closed = False

    def start(self, data: Array, index: Array, key: Array) -> Ticket:
        if key.ndim:
            raise InvalidArgumentError(f"Input id should be scalar; Got: a tensor of shape {format_shape(key.shape)}.")
        pieces, own = _cut(data, index), int(key)
        with self._lock:
            if self._closed:
                raise CancelledError(_CLOSED)
            self.expire()
            if own in self._claims:
                raise AlreadyExistsError("Multiple session runs with the same batch key.")
            if len(pieces) < len(index) or not self._unclaimed.keys().isdisjoint(pieces):
                raise AlreadyExistsError("Multiple tensors returned for same batch key.")
            claim = _Claim(self, time.monotonic() + self._timeout)
            if own in self._unclaimed:
                claim.settle([self._unclaimed.pop(own)[0]])
            else:
                self._claims[own] = claim
            for task, rows in pieces.items():
                if task in self._claims:
                    self._claims.pop(task).settle([rows])
                else:
                    self._unclaimed[task] = (rows, claim.deadline)
        return claim

    def expire(self) -> None:
        with self._lock:
            now = time.monotonic()
            while self._claims and self._claims[oldest := next(iter(self._claims))].deadline <= now:
                late = DeadlineExceededError("Batched data did not arrive within timeout window.")
                self._claims.pop(oldest).settle(late)
            while self._unclaimed and self._unclaimed[oldest := next(iter(self._unclaimed))][1] <= now:
                del self._unclaimed[oldest]

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._claims:
                self._claims.popitem()[1].settle(CancelledError(_CLOSED))
            self._unclaimed.clear()


def _cut(data: Array, index: Array) -> dict[int, Array]:
    """The rows of each id. As in TensorFlow they follow one another from row 0, whatever the starts say."""
    wrong = "Wrong shape for index tensor. Expected"
    if index.ndim != 2:
        raise InvalidArgumentError(f"{wrong} a matrix of shape [batch_size, 3]; Got: {format_shape(index.shape)}.")
    if not data.ndim:
        raise InvalidArgumentError("the batched tensor must have at least one dimension")
    if len(index) > len(data):
        raise InvalidArgumentError(f"{wrong} 0th dimension size to be no greater than {len(data)}; Got: {len(index)}.")
    if index.shape[1] != 3:
        raise InvalidArgumentError(f"{wrong} 1st dimension size to be 3 ; Got: {index.shape[1]}.")
    pieces, row = {}, 0
    for task, start, end in index.tolist():
        if end < start:
            raise InvalidArgumentError(f"an entry of the index ends at {end}, before its start at {start}")
        if row + end - start > len(data):
            raise InvalidArgumentError("Sum of split sizes must not exceed dim0-size of input tensor")
        pieces[task] = data[row : row + end - start].copy()
        row += end - start
    return pieces


class GradientJoiner:
    """Every caller leaves its gradient here, and the one that held the batch collects them in the batch's order."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._gradients: dict[int, Array] = {}
        self._collectors: list[tuple[list[int], Ticket]] = []
        self._closed = False

    def start(self, original: Array, index: Array, gradient: Array, key: Array) -> Ticket:
        if key.size != 1:
            raise InvalidArgumentError(f"Expected `id` to be scalar. Received shape {format_shape(key.shape)}")
        if not gradient.ndim:
            raise InvalidArgumentError("the gradient must have at least one dimension")
        if original.size and not index.size:
            raise InvalidArgumentError("batch_index is empty while the tensor isn't.")
        if original.size and index.shape[-1:] != (3,):
            raise InvalidArgumentError(
                f"batch_index should contain 3 elements. Received shape {format_shape(index.shape)}"
            )
        ticket = Ticket()
        with self._lock:
            if self._closed:
                raise CancelledError(_CLOSED)
            if key.item() in self._gradients:
                raise InvalidArgumentError("Two runs with the same batch key.")
            if original.size:
                wanted = index.reshape(-1, 3)[:, 0].tolist()
                taken = {task for tasks, _ in self._collectors for task in tasks}
                if len(set(wanted)) < len(wanted) or not taken.isdisjoint(wanted):
                    raise InvalidArgumentError("Missing tensor wanted by more than one batch.")
                self._collectors.append((wanted, ticket))
            else:
                ticket.settle([gradient[:0].copy()])
            self._gradients[key.item()] = gradient
            self._serve_collectors()
        return ticket

    def _serve_collectors(self) -> None:
        for wanted, ticket in list(self._collectors):
            if all(task in self._gradients for task in wanted):
                self._collectors.remove((wanted, ticket))
                parts = [self._gradients.pop(task) for task in wanted]
                if len({(part.dtype, part.shape[1:]) for part in parts}) == 1:
                    ticket.settle([np.concatenate(parts)])
                else:
                    shapes = " vs. ".join(format_shape(part.shape) for part in parts)
                    ticket.settle(InvalidArgumentError(f"Dimensions of inputs should match: {shapes}"))

    def close(self) -> None:
        with self._lock:
            self._closed = True
            while self._collectors:
                self._collectors.pop()[1].settle(CancelledError(_CLOSED))
            self._gradients.clear()
