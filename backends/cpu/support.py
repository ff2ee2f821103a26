"""The machine code that all programs of a process share: the thread pool, and the entry from Python.

LLVM takes a tenth of a second over it and needs no GIL, so it works on that while the first model is being lowered.
"""

from __future__ import annotations

import functools
from collections.abc import Callable

from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.cpu.pool import emit_pool
from graphkiln.backends.cpu.python_entry import emit_python_entry
from graphkiln.runtime.background import in_background
from graphkiln.runtime.native.image import Code


@functools.cache
def begin_support_code(isa: Isa) -> Callable[[], Code]:
    return in_background(functools.partial(_machine_code, isa))


def support_code(isa: Isa) -> Code:
    return begin_support_code(isa)()


@functools.cache
def _machine_code(isa: Isa) -> Code:
    module = isa.new_module()
    emit_pool(module, isa)
    emit_python_entry(module)
    return isa.machine.loadable_code(module.text())
