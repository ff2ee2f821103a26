"""Locks that survive a fork, after which no thread of the child could release one.

A fork waits for the compiler's locks. Those of a model's state may be held for as long as a call runs, so the child
frees them instead.
"""

from __future__ import annotations

import contextlib
import threading
from typing import Any, TypeVar
from weakref import WeakSet

from graphkiln._formats import system
from graphkiln.runtime.private_apis import force_release, llvm_lock

L = TypeVar("L")

COMPILING = threading.RLock()
"""The IR's registries and interned dims are not made for threads, and LLVM takes one global lock anyway."""

_held = contextlib.ExitStack()
_to_free: WeakSet[Any] = WeakSet()


def freed_in_child(lock: L) -> L:
    """The same `Lock` or `RLock`. What it guards must be usable wherever its holder may have stopped."""
    _to_free.add(lock)
    return lock


def _hold() -> None:
    _held.enter_context(COMPILING)
    _held.enter_context(llvm_lock())  # loading and dropping a model take this one alone


def _release() -> None:
    _held.pop_all().close()


def _start_child() -> None:
    for lock in list(_to_free):
        if lock.acquire(blocking=False):
            lock.release()
        else:
            force_release(lock)
    _release()


system.at_fork(before=_hold, after_in_parent=_release, after_in_child=_start_child)
