"""Turns the parts of a module into machine code, on spare cores while Python writes the next."""

from __future__ import annotations

import contextlib
import sys
import threading
from collections import deque
from collections.abc import Iterator

from graphkiln.runtime.interrupts import deferring_interrupts
from graphkiln.runtime.native.image import Code
from graphkiln.runtime.native.toolchain import Machine, linked

_MOST_HELPERS = 3
"""Python writes code no faster than this many threads compile it."""
_SWITCH_SECONDS = 0.0002
"""A part takes some thirty calls into LLVM, and after each a helper would wait Python's usual 5 ms for the GIL."""


class Assembler:
    """The code depends only on the parts and their order, and not on which thread took which."""

    def __init__(self, machine: Machine, threads: int) -> None:
        self._machine = machine
        self._most_helpers = min(threads - 1, _MOST_HELPERS)
        self._helpers: list[threading.Thread] = []
        self._waiting: deque[tuple[int, str]] = deque()
        self._objects: list[bytes] = []
        self._errors: list[BaseException] = []

    @contextlib.contextmanager
    def working(self) -> Iterator[None]:
        """No helper outlasts the block. Hold `COMPILING` around it, so that a fork waits for them."""
        before = sys.getswitchinterval()
        sys.setswitchinterval(min(before, _SWITCH_SECONDS))
        own = sys.getswitchinterval()
        try:
            yield
        finally:
            if sys.getswitchinterval() == own:  # else the program has chosen another meanwhile
                sys.setswitchinterval(before + 5e-7)  # it is rounded down to microseconds
            self._waiting.clear()
            self._join()

    def add(self, text: str, *, is_worth_a_thread: bool = True) -> None:
        self._objects.append(b"")
        self._waiting.appendleft((len(self._objects) - 1, text))  # the last part is often the longest
        self._helpers = [helper for helper in self._helpers if helper.is_alive()]
        if is_worth_a_thread and len(self._helpers) < self._most_helpers:
            # The process may be ending, or may have no more threads.
            with deferring_interrupts(), contextlib.suppress(RuntimeError):
                (helper := threading.Thread(target=self._help, name="graphkiln-llvm")).start()
                self._helpers.append(helper)

    def finish(self) -> Code:
        self._compile_waiting()
        self._join()
        if self._errors:
            raise self._errors[0]
        return linked(self._objects)

    def _help(self) -> None:
        try:
            self._compile_waiting()
        except BaseException as error:
            self._errors.append(error)

    def _compile_waiting(self) -> None:
        while True:
            try:
                number, text = self._waiting.popleft()
            except IndexError:
                return
            self._objects[number] = self._machine.object_code(text, beside_others=self._most_helpers > 0)

    @deferring_interrupts()
    def _join(self) -> None:
        for helper in self._helpers:
            helper.join()
