"""TensorFlow's queues. Enqueues are served in the order of their arrival, and so are dequeues."""

from __future__ import annotations

import bisect
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from graphkiln.ir.errors import CancelledError, OpError, OutOfRangeError
from graphkiln.ir.types import TensorType
from graphkiln.runtime.locks import freed_in_child
from graphkiln.runtime.state.elements import Element
from graphkiln.runtime.state.tickets import Ticket


@dataclass(eq=False)
class Attempt:
    """An op that waits. Its ticket is settled with `elements`: what a dequeue took, or nothing."""

    elements: deque[Element] = field(default_factory=deque)
    """Those that an enqueue has still to add, or that a dequeue has taken so far."""
    wanted: int = 0
    takes_fewer: bool = False
    closes: bool = False
    ticket: Ticket = field(default_factory=Ticket)


class Queue:
    """First in, first out. Whoever changes the queue also serves those that wait, so nobody polls."""

    def __init__(self, label: str, types: Sequence[TensorType], capacity: int) -> None:
        self.label, self.types, self.capacity = label, types, capacity
        self.is_closed = False
        self._elements: deque[Element] = deque()
        self._enqueues: deque[Attempt] = deque()
        self._dequeues: deque[Attempt] = deque()
        self._is_gone = False
        self._lock = freed_in_child(threading.Lock())

    @property
    def size(self) -> int:
        return len(self._elements)

    def submit(self, attempt: Attempt) -> None:
        """A close waits behind the enqueues that came before it."""
        with self._lock:
            if self._is_gone:
                raise CancelledError("the session has been closed")
            (self._dequeues if attempt.wanted else self._enqueues).append(attempt)
            self._serve()

    def withdraw(self, attempt: Attempt, error: OpError) -> None:
        """Fail an attempt, unless it is over. What a dequeue had taken goes back."""
        with self._lock:
            line = self._dequeues if attempt.wanted else self._enqueues
            if attempt in line:
                line.remove(attempt)
                self._fail(attempt, error)
                self._serve()

    def close_and_cancel(self) -> None:
        with self._lock:
            self.is_closed = True
            while self._enqueues:
                self._fail(self._enqueues.popleft(), CancelledError("Enqueue operation was cancelled"))
            self._serve()

    def close(self) -> None:
        """With the session."""
        with self._lock:
            self._is_gone = True
            for line, verb in ((self._enqueues, "Enqueue"), (self._dequeues, "Dequeue")):
                while line:
                    self._fail(line.popleft(), CancelledError(f"{verb} operation was cancelled"))

    def _fail(self, attempt: Attempt, error: OpError) -> None:
        while attempt.wanted and attempt.elements:
            self._put_back(attempt.elements.pop())
        attempt.ticket.settle(error)

    def _serve(self) -> None:
        while self._advance(self._enqueues, self._try_enqueue) | self._advance(self._dequeues, self._try_dequeue):
            pass

    def _advance(self, line: deque[Attempt], step: Callable[[Attempt], bool]) -> bool:
        """Whether the first in line got any further."""
        if not line:
            return False
        attempt, before = line[0], len(line[0].elements)
        try:
            if not step(attempt):
                return len(attempt.elements) != before
            attempt.ticket.settle(attempt.elements)
        except OpError as error:
            self._fail(attempt, error)
        line.popleft()
        return True

    def _try_enqueue(self, attempt: Attempt) -> bool:
        if self.is_closed:
            raise CancelledError(f"{self.label} is {'already ' * attempt.closes}closed.")
        self.is_closed = attempt.closes
        while attempt.elements and not 0 <= self.capacity <= self.size:
            self._put(attempt.elements.popleft())
        return not attempt.elements

    def _try_dequeue(self, attempt: Attempt) -> bool:
        missing = attempt.wanted - len(attempt.elements)
        if self.is_closed and self.size < missing:
            held = self.size + len(attempt.elements)
            if not (attempt.takes_fewer and held):
                raise OutOfRangeError(
                    f"{self.label} is closed and has insufficient elements "
                    f"(requested {attempt.wanted}, current size {held})"
                )
        for _ in range(min(missing, self.size if self.is_closed else self._spare(missing))):
            attempt.elements.append(self._take())
        return self.is_closed or len(attempt.elements) == attempt.wanted

    def _spare(self, missing: int) -> int:
        """How many elements a dequeue may take from the open queue."""
        return self.size

    def _put(self, element: Element) -> None:
        self._elements.append(element)

    def _put_back(self, element: Element) -> None:
        self._elements.appendleft(element)

    def _take(self) -> Element:
        return self._elements.popleft()


class ShuffleQueue(Queue):
    def __init__(
        self, label: str, types: Sequence[TensorType], capacity: int, reserve: int, words: Iterator[int]
    ) -> None:
        super().__init__(label, types, capacity)
        self._reserve, self._words = reserve, words

    def _spare(self, missing: int) -> int:
        return self.size - self._reserve

    def _put_back(self, element: Element) -> None:
        self._put(element)

    def _take(self) -> Element:
        position = next(self._words) % self.size
        chosen, self._elements[position] = self._elements[position], self._elements[-1]
        self._elements.pop()
        return chosen


class PriorityQueue(Queue):
    """The element whose first component is least goes first."""

    def _spare(self, missing: int) -> int:
        return self.size if self.size >= missing else 0  # so that a batch is in order

    def _put(self, element: Element) -> None:
        bisect.insort(self._elements, element, key=lambda other: other[0].item())

    def _put_back(self, element: Element) -> None:
        self._put(element)
