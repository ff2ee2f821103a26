"""The compiler's locks. A fork waits for them, because no thread of the child could release one."""

from __future__ import annotations

import contextlib
import os
import sys
import threading

COMPILING = threading.RLock()
"""The IR's registries and interned dims are not made for threads, and LLVM takes one global lock anyway."""

_held = contextlib.ExitStack()


def _hold() -> None:
    _held.enter_context(COMPILING)
    # Loading and dropping a model take LLVM's lock alone. llvmlite has no public name for it.
    if (library := getattr(sys.modules.get("llvmlite.binding.ffi"), "lib", None)) is not None:
        _held.enter_context(library._lock)


def _release() -> None:
    _held.pop_all().close()


os.register_at_fork(before=_hold, after_in_parent=_release, after_in_child=_release)
