"""Every use of a private name of llvmlite or CPython.

If one goes away, the price is a leak, a slower compilation or a wait in a forked child.
The tests of this file say which.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator
from typing import Any


def llvm_lock() -> contextlib.AbstractContextManager[Any]:
    """The lock that llvmlite holds during each call into LLVM, if it has been imported."""
    library = getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None)
    return getattr(library, "_lock", contextlib.nullcontext())


class _Excused(threading.local):
    is_excused = False


_thread = _Excused()


class _LockUnlessExcused:
    def __init__(self, lock: Any) -> None:
        self._lock = lock

    def __enter__(self) -> None:
        if not _thread.is_excused:
            self._lock.__enter__()

    def __exit__(self, *details: object) -> None:
        if not _thread.is_excused:
            self._lock.__exit__(*details)


@functools.cache
def _let_emitters_be_excused() -> None:
    with contextlib.suppress(AttributeError, KeyError):
        emit = sys.modules["llvmlite.binding.ffi"].lib.LLVMPY_TargetMachineEmitToMemory
        emit._lock = _LockUnlessExcused(emit._lock)


@contextlib.contextmanager
def emitting_unlocked() -> Iterator[None]:
    """This thread's `emit_object` skips `llvm_lock`, as it may with an LLVM context and machine of its own."""
    _let_emitters_be_excused()
    _thread.is_excused = True
    try:
        yield
    finally:
        _thread.is_excused = False


def free_pass_manager(passes: Any) -> None:
    """llvmlite 0.50 never frees one: its first base class has a `_dispose` that does nothing."""
    base = getattr(sys.modules.get("llvmlite.binding.newpassmanagers"), "NewPassManager", None)
    if dispose := getattr(base, "_dispose", None):
        dispose(passes)
        passes.detach()


def force_release(lock: Any) -> None:
    """In a forked child, as the standard library does; otherwise only its owner may release an `RLock`."""
    if reinitialize := getattr(lock, "_at_fork_reinit", None):
        reinitialize()
