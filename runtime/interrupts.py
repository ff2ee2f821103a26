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


class Interrupts:
    """A signal handler that raises `KeyboardInterrupt`, and remembers that it has."""

    came = is_held = False

    def __call__(self, *_: object) -> None:
        self.came = True
        if not self.is_held:
            raise KeyboardInterrupt

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """An interrupt waits for the end of the block."""
        self.is_held = True
        try:
            yield
        finally:
            self.is_held = False
        if self.came:
            raise KeyboardInterrupt


@contextlib.contextmanager
def keeping_interrupts() -> Iterator[Interrupts]:
    """Python drops an exception that is raised in `__del__`, where llvmlite frees its objects. This raises it again."""
    with _handling(interrupts := Interrupts(), instead_of=signal.default_int_handler):
        yield interrupts
    if interrupts.came:
        raise KeyboardInterrupt


@contextlib.contextmanager
def deferring_interrupts() -> Iterator[None]:
    """For calls into llvmlite, which frees a string twice if `KeyboardInterrupt` comes just as it is freed."""
    handler, came = signal.getsignal(signal.SIGINT), list[object]()
    raising = handler if isinstance(handler, Interrupts) else signal.default_int_handler
    try:
        with _handling(lambda number, _: came.append(number), instead_of=raising):
            yield
    finally:
        if came:
            raising(signal.SIGINT, None)
