"""The time by which this thread's call must end. Loops and waits look at it; a kernel that has begun runs on."""

from __future__ import annotations

import contextlib
import math
import numbers
import threading
import time
from collections.abc import Iterator

from graphkiln.ir.errors import DeadlineExceededError, InvalidArgumentError


class _Current(threading.local):
    ends = math.inf


_current = _Current()


@contextlib.contextmanager
def deadline_in(seconds: float | None) -> Iterator[None]:
    """None sets no limit. An outer deadline that comes sooner still holds."""
    if seconds is not None and not (isinstance(seconds, numbers.Real) and float(seconds) >= 0):
        raise InvalidArgumentError(f"timeout must be a number of seconds, or None; got {seconds!r}")
    outer = _current.ends
    if seconds is not None:
        _current.ends = min(outer, time.monotonic() + seconds)
    try:
        yield
    finally:
        _current.ends = outer


def seconds_left() -> float | None:
    """None if there is no deadline."""
    left = _current.ends - time.monotonic()
    return None if left > threading.TIMEOUT_MAX else max(left, 0.0)


def in_time(lock: threading.RLock) -> contextlib.AbstractContextManager[object]:
    """For `with`, on a lock that another call may hold for as long as it likes."""
    return lock if _current.ends == math.inf else _held_in_time(lock)


@contextlib.contextmanager
def _held_in_time(lock: threading.RLock) -> Iterator[None]:
    while not lock.acquire(timeout=-1 if (left := seconds_left()) is None else left):
        check_deadline()
    try:
        yield
    finally:
        lock.release()


def check_deadline() -> None:
    if seconds_left() == 0:
        raise DeadlineExceededError("the call did not end within its timeout")
