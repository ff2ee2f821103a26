"""Loads object code into this process."""

from __future__ import annotations

import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Iterable
from typing import Any

import llvmlite.binding as llvm

_numbers = itertools.count()
_lock = threading.Lock()

SUPPORT_SYMBOLS = ("gk_parallel", "gk_forget_workers", "gk_python_run")


@functools.cache
def _jit() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True)


def link(code: bytes, symbols: Iterable[str]) -> Any:
    """A mapping from the symbols to their addresses. The code is unloaded when it is dropped."""
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol in symbols:
        builder.export_symbol(symbol)
    with _lock:
        return builder.link(_jit(), f"graphkiln{next(_numbers)}")


@functools.cache
def link_support(code: bytes) -> dict[str, int]:
    """The addresses in a support object. It is never unloaded, since its threads never end."""
    library = link(code, SUPPORT_SYMBOLS)
    library.detach()
    os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(library["gk_forget_workers"]))
    return {symbol: library[symbol] for symbol in SUPPORT_SYMBOLS}
