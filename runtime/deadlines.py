"""The time by which this thread's call must end. Loops and waits look at it; a kernel that has begun runs on."""

from __future__ import annotations

import contextlib
import math
import numbers
import threading
import time
from collections.abc import Callable, Iterator

from graphkiln.ir.errors import DeadlineExceededError, InvalidArgumentError

_WATCH_SECONDS = 0.05


class _Current(threading.local):
    ends = math.inf
    is_abandoned: Callable[[], bool] | None = None


_current = _Current()


@contextlib.contextmanager
def deadline_in(seconds: float | None, is_abandoned: Callable[[], bool] | None = None) -> Iterator[None]:
    """None sets no limit. An outer deadline that comes sooner still holds. Time is also up once `is_abandoned`."""
    if seconds is not None and not (isinstance(seconds, numbers.Real) and float(seconds) >= 0):
        raise InvalidArgumentError(f"timeout must be a number of seconds, or None; got {seconds!r}")
    outer = _current.ends, _current.is_abandoned
    if seconds is not None:
        _current.ends = min(_current.ends, time.monotonic() + seconds)
    _current.is_abandoned = is_abandoned or _current.is_abandoned
    try:
        yield
    finally:
        _current.ends, _current.is_abandoned = outer


def seconds_left() -> float | None:
    """None if there is no deadline."""
    if _current.is_abandoned is not None and _current.is_abandoned():
        return 0.0
    left = _current.ends - time.monotonic()
    return None if left > threading.TIMEOUT_MAX else max(left, 0.0)


def check_deadline() -> None:
    if seconds_left() == 0:
        raise DeadlineExceededError("the call did not end within its timeout")


def wait_in_time(wait: Callable[..., bool]) -> None:
    """`wait` takes a `timeout` and tells whether it succeeded, as a lock's `acquire` does."""
    while True:
        left = seconds_left()
        if _current.is_abandoned is not None:  # nothing wakes this thread when its caller goes
            left = _WATCH_SECONDS if left is None else min(left, _WATCH_SECONDS)
        if wait(timeout=-1 if left is None else left):
            return
        check_deadline()


def in_time(lock: threading.RLock) -> contextlib.AbstractContextManager[object]:
    """For `with`, on a lock that another call may hold for as long as it likes."""
    return lock if _current.ends == math.inf and _current.is_abandoned is None else _held_in_time(lock)


@contextlib.contextmanager
def _held_in_time(lock: threading.RLock) -> Iterator[None]:
    wait_in_time(lock.acquire)
    try:
        yield
    finally:
        lock.release()
