"""Loads machine code into this process."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import mmap
import os
import weakref
from collections.abc import Callable, Sequence

from graphkiln.ir.errors import FailedPreconditionError, ResourceExhaustedError
from graphkiln.runtime.native.image import SELF, Code, Image

SUPPORT_SYMBOLS = (
    "gk_parallel",
    "gk_forget_workers",
    "gk_stop_workers",
    "gk_python_run",
    "gk_python_call",
    "gk_python_host",
)

# Python's own `mmap` cannot change a protection, and would unmap the code at exit.
_process = ctypes.CDLL(None, use_errno=True)
_process.mmap.restype = ctypes.c_ssize_t
_process.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_int, ctypes.c_int, ctypes.c_int64)
_process.mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)
_process.munmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t)


class Library:
    """Loaded code and the `addresses` of its symbols. It is unloaded when dropped."""

    def __init__(self, code: Code, symbols: Sequence[str]) -> None:
        if isinstance(code, Image):
            self.addresses, unload = _load_image(code)
        else:
            from graphkiln.runtime.native.jit_linking import load_object

            self.addresses, unload = load_object(code, symbols)
        weakref.finalize(self, unload).atexit = False  # at exit a thread may still be in the code


def _load_image(image: Image) -> tuple[dict[str, int], Callable[[], object]]:
    """No page is ever both writable and executable."""
    start = _process.mmap(None, image.size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
    if start == -1:
        raise ResourceExhaustedError(f"cannot allocate {image.size:,} bytes for machine code")
    unload = functools.partial(_process.munmap, start, image.size)
    try:
        ctypes.memmove(start, image.code, len(image.code))
        ctypes.memmove(start + image.variables_at, image.variables, len(image.variables))
        for offset, name in image.addresses:
            ctypes.c_uint64.from_address(start + offset).value += start if name == SELF else _address_of(name)
        if _process.mprotect(start, len(image.code), mmap.PROT_READ | mmap.PROT_EXEC):
            raise FailedPreconditionError(
                f"the system does not let generated code run: {os.strerror(ctypes.get_errno())}"
            )
        _clear_instruction_cache(start, start + len(image.code))
    except BaseException:
        unload()
        raise
    return {name: start + offset for name, offset in image.exports}, unload


@functools.cache
def _address_of(name: str) -> int:
    try:
        return ctypes.addressof(ctypes.c_char.in_dll(_process, name))
    except ValueError:
        raise FailedPreconditionError(f"the machine code needs '{name}', which this process's libraries lack") from None


def _clear_instruction_cache(start: int, end: int) -> None:
    """Arm's does not follow stores. Linux clears it when a page first becomes executable, but does not promise to."""
    if os.uname().machine == "aarch64":
        with contextlib.suppress(OSError, AttributeError):
            ctypes.CDLL("libgcc_s.so.1")["__clear_cache"](ctypes.c_void_p(start), ctypes.c_void_p(end))


@functools.cache
def link_support(code: Code) -> Library:
    """The support code is never unloaded, since all programs share it and results refer to it."""
    library = Library(code, SUPPORT_SYMBOLS)
    os.register_at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(library.addresses["gk_forget_workers"]))
    return library
