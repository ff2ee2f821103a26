"""The machine code that all programs of a process share: the thread pool, and the entry from Python.

LLVM takes a tenth of a second over it and needs no GIL, so it works on that while the first model is being lowered.
"""

from __future__ import annotations

import contextlib
import functools
import threading

from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.cpu.pool import emit_pool
from graphkiln.backends.cpu.python_entry import emit_python_entry
from graphkiln.runtime.native.image import Code


@functools.cache
def begin_support_code(isa: Isa) -> threading.Thread | None:
    with contextlib.suppress(RuntimeError):  # the process is ending, or may have no more threads
        thread = threading.Thread(target=_machine_code, args=(isa,), name="graphkiln-support-code")
        thread.start()
        return thread
    return None


def support_code(isa: Isa) -> Code:
    """It is made here if no thread has done so, as in a child that was forked meanwhile."""
    if thread := begin_support_code(isa):
        thread.join()
    return _machine_code(isa)


@functools.cache
def _machine_code(isa: Isa) -> Code:
    module = isa.new_module()
    emit_pool(module, isa)
    emit_python_entry(module)
    return isa.machine.loadable_code(module.text())
