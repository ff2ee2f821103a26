"""Work that releases the GIL, done on a spare core."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def in_background(work: Callable[[], T]) -> Callable[[], T]:
    """Starts it, and gives what waits for its result. That does the work itself if the thread has not.

    So an error is raised there, and neither a fork nor a process that may have no more threads is a problem.
    """
    results: list[T] = []

    def attempt() -> None:
        with contextlib.suppress(Exception):
            results.append(work())

    def result() -> T:
        if thread.is_alive():
            thread.join()
        return results[0] if results else work()

    thread = threading.Thread(target=attempt, name="graphkiln-background")
    with contextlib.suppress(RuntimeError):
        thread.start()
    return result
