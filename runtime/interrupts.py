"""Ctrl-C, and SIGTERM where a command takes it for the same."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator


def _handlers() -> dict[int, object]:
    """There are none on a thread other than the main one, which neither gets signals nor may handle them."""
    is_main = threading.current_thread() is threading.main_thread()
    return {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM) if is_main}


@contextlib.contextmanager
def _handling(handler: Callable[..., object], instead_of: Callable[..., object] | signal.Handlers) -> Iterator[None]:
    numbers = [number for number, present in _handlers().items() if present is instead_of]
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
        """An interrupt waits for the end of the outermost such block."""
        was_held, self.is_held = self.is_held, True
        try:
            yield
        finally:
            self.is_held = was_held
        if self.came and not was_held:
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
    outer = next((handler for handler in _handlers().values() if isinstance(handler, Interrupts)), None)
    with keeping_interrupts() as own, (outer or own).held():
        yield
