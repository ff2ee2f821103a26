"""The time limit of the call that this thread is in. Compiled loops and host ops that wait look at it."""

from __future__ import annotations

import contextlib
import threading
import time
from collections.abc import Iterator

from graphkiln.ir.errors import DeadlineExceededError, InvalidArgumentError


class _Current(threading.local):
    deadline: float | None = None


_CURRENT = _Current()


@contextlib.contextmanager
def deadline_in(seconds: float | None) -> Iterator[None]:
    """None sets no limit. An outer limit that ends sooner still holds."""
    outer = _CURRENT.deadline
    if seconds is not None:
        if not (hasattr(seconds, "__float__") and seconds >= 0):
            raise InvalidArgumentError(f"timeout must be a number of seconds, got {seconds!r}")
        own = time.monotonic() + seconds
        _CURRENT.deadline = own if outer is None else min(outer, own)
    try:
        yield
    finally:
        _CURRENT.deadline = outer


def seconds_left() -> float | None:
    """None if there is no limit."""
    deadline = _CURRENT.deadline
    return None if deadline is None else max(deadline - time.monotonic(), 0)


def check_deadline() -> None:
    if seconds_left() == 0:
        raise DeadlineExceededError("the call did not finish within its timeout")
