"""The handle between the start of a host operation that blocks and the await of its results."""

from __future__ import annotations

import copy
import threading
from collections.abc import Sequence
from typing import Any

from graphkiln.ir.errors import OpError
from graphkiln.runtime.deadlines import wait_in_time


class Ticket:
    """Settled by any thread, and waited for by one. The first outcome stands."""

    __slots__ = ("_outcomes", "_pending")

    def __init__(self) -> None:
        self._outcomes: list[Sequence[Any] | BaseException] = []
        self._pending = threading.Lock()
        self._pending.acquire()

    def settle(self, outcome: Sequence[Any] | BaseException) -> None:
        mine = outcome if isinstance(outcome, BaseException) else list(outcome)
        first = not self._outcomes
        self._outcomes.append(mine)
        if first and self._outcomes[0] is mine:
            self._pending.release()

    def wait(self, timeout: float = -1) -> bool:
        """Whether it was settled within `timeout` seconds."""
        return bool(self._outcomes) or self._pending.acquire(timeout=timeout)

    def results(self) -> Sequence[Any]:
        """Wait, then return the results or raise the error. It waits no longer than this thread's deadline."""
        wait_in_time(self.wait)
        outcome = self._outcomes[0]
        if isinstance(outcome, OpError):
            # One error can reach a whole batch, and raising an exception writes to it.
            raise copy.copy(outcome) from outcome.__cause__
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome
