"""Ctrl-C, and SIGTERM where a command takes it for the same."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def _handling(handler: Callable[..., object], instead_of: Callable[..., object] | signal.Handlers) -> Iterator[None]:
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [n for n in (signal.SIGINT, signal.SIGTERM) if is_main and signal.getsignal(n) is instead_of]
    try:
        for number in numbers:
            signal.signal(number, handler)
        yield
    finally:
        for number in numbers:
            if signal.getsignal(number) is handler:
                signal.signal(number, instead_of)


def terminating_gently() -> contextlib.AbstractContextManager[None]:
    """SIGTERM raises `KeyboardInterrupt`, so that files are finished and drafts removed."""
    return _handling(signal.default_int_handler, instead_of=signal.SIG_DFL)


@contextlib.contextmanager
def keeping_interrupts(*, at_once: bool = True) -> Iterator[None]:
    """An interrupt is raised at the end of the block, and `at_once` too.

    Python drops an exception that is raised in `__del__`, where llvmlite frees its objects.
    """
    was_interrupted = False

    def interrupt(*_: object) -> None:
        nonlocal was_interrupted
        was_interrupted = True
        if at_once:
            raise KeyboardInterrupt

    with _handling(interrupt, instead_of=signal.default_int_handler):
        yield
    if was_interrupted:
        raise KeyboardInterrupt
