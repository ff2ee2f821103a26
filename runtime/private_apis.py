"""Every use of a private name of llvmlite or CPython.

If one goes away, the price is a leak, or a wait in a forked child, and the tests of this file say which.
"""

from __future__ import annotations

import contextlib
import sys
from typing import Any


def llvm_lock() -> contextlib.AbstractContextManager[Any]:
    """The lock that llvmlite holds during each call into LLVM, if it has been imported."""
    library = getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None)
    return getattr(library, "_lock", contextlib.nullcontext())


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
