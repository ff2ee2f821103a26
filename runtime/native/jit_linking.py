"""Loads an object that is not ELF, as on macOS, with LLVM's linker."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import llvmlite.binding as llvm

import graphkiln.runtime.locks  # noqa: F401 - makes a fork wait for LLVM
from graphkiln.runtime.interrupts import deferring_interrupts


@deferring_interrupts()
def load_object(code: bytes, symbols: Sequence[str]) -> tuple[dict[str, int], Callable[[], object]]:
    """The addresses of the symbols, and what unloads the code."""
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    # A JIT of its own, because a shared one keeps a record of every library that it has ever held.
    jit = llvm.create_lljit_compiler(use_jit_link=True)
    builder = llvm.JITLibraryBuilder().add_object_img(code).add_current_process()
    for symbol in symbols:
        builder.export_symbol(symbol)
    tracker = builder.link(jit, "graphkiln")

    def unload() -> None:
        tracker.close()
        jit.close()

    return {symbol: tracker[symbol] for symbol in symbols}, unload
