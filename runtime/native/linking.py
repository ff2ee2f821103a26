"""Loads machine code into this process."""

from __future__ import annotations

import ctypes
import functools
import weakref
from collections.abc import Callable, Sequence

from graphkiln._formats import system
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
    if (start := system.map_pages(image.size)) is None:
        raise ResourceExhaustedError(f"cannot allocate {image.size:,} bytes for machine code")
    unload = functools.partial(system.unmap_pages, start, image.size)
    try:
        ctypes.memmove(start, image.code, len(image.code))
        ctypes.memmove(start + image.variables_at, image.variables, len(image.variables))
        for offset, name in image.addresses:
            ctypes.c_uint64.from_address(start + offset).value += start if name == SELF else _address_of(name)
        try:
            system.make_executable(start, len(image.code))
        except OSError as error:
            raise FailedPreconditionError(f"the system does not let generated code run: {error.strerror}") from None
    except BaseException:
        unload()
        raise
    return {name: start + offset for name, offset in image.exports}, unload


@functools.cache
def _address_of(name: str) -> int:
    if not (address := system.address_of_symbol(name)):
        raise FailedPreconditionError(f"the machine code needs '{name}', which this process's libraries lack")
    return address


@functools.cache
def link_support(code: Code) -> Library:
    """The support code is never unloaded, since all programs share it and results refer to it."""
    library = Library(code, SUPPORT_SYMBOLS)
    system.at_fork(after_in_child=ctypes.PYFUNCTYPE(None)(library.addresses["gk_forget_workers"]))
    return library
