"""Loads object code into this process."""

from __future__ import annotations

import ctypes
import functools
import os
import weakref
from collections.abc import Sequence
from typing import Any

import llvmlite.binding as llvm

import graphkiln.runtime.locks  # noqa: F401 - makes a fork wait for LLVM
from graphkiln.runtime.interrupts import deferring_interrupts

SUPPORT_SYMBOLS = (
    "gk_parallel",
    "gk_forget_workers",
    "gk_stop_workers",
    "gk_python_run",
    "gk_python_call",
    "gk_python_host",
)


class Library:
    """Linked code and the `addresses` of its symbols. It is unloaded when dropped."""

    @deferring_interrupts()
    def __init__(self, code: bytes, symbols: Sequence[str]) -> None:
        llvm.initialize_native_target()
        llvm.initialize_native_asmprinter()
        # A JIT of its own, because a shared one keeps a record of every library that it has ever held.
        jit = llvm.create_lljit_compiler(use_jit_link=True)
        builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
        for symbol in symbols:
            builder.export_symbol(symbol)
        tracker = builder.link(jit, "graphkiln")
        self.addresses: dict[str, int] = {symbol: tracker[symbol] for symbol in symbols}
        weakref.finalize(self, _unload, tracker, jit).atexit = False  # at exit a thread may still be in the code


def _unload(tracker: Any, jit: Any) -> None:
    tracker.close()
    jit.close()


@functools.cache
def link_support(code: bytes) -> Library:
    """A support object is never unloaded, since all programs share it and results refer to it."""
    library = Library(code, SUPPORT_SYMBOLS)
    os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(library.addresses["gk_forget_workers"]))
    return library
