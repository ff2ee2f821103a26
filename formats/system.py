"""Every call from Python that differs between Linux, macOS and Windows.

Those of generated code are in `backends/cpu/systems.py`.
"""

from __future__ import annotations

import contextlib
import ctypes
import mmap
import os
import signal
import stat
import struct
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

NAME = {"win32": "windows", "darwin": "macos"}.get(sys.platform, "linux")

REPLACES_OPEN_FILES = sys.platform != "win32"
"""Whether a file that is open or mapped can be renamed, replaced and removed."""
NO_FOLLOW, NO_WAIT = (getattr(os, name, 0) for name in ("O_NOFOLLOW", "O_NONBLOCK"))

_POINTER, _SIZE, _INT = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def _function(name: str, returns: Any, *parameters: Any) -> Any:
    return ctypes.CFUNCTYPE(returns, *parameters, use_errno=True, use_last_error=True)(address_of_symbol(name))


def address_of_symbol(name: str) -> int:
    """In the C library, the system's or Python's. It is 0, which ctypes must not call, if they have no such name."""
    found = (ctypes.cast(library[name], _POINTER).value or 0 for library in _LIBRARIES if hasattr(library, name))
    return next(found, 0)


if sys.platform == "win32":
    MACHINE = "x86_64" if "AMD64" in sys.version else "Windows on Arm, or a 32-bit Python"
    STOP_SIGNALS = signal.SIGTERM, signal.SIGINT, signal.SIGBREAK
    APART_FROM_CTRL_C: dict[str, Any] = {"creationflags": 0x200}  # CREATE_NEW_PROCESS_GROUP

    _LIBRARIES = ctypes.CDLL("ucrtbase"), ctypes.pythonapi, ctypes.CDLL("kernel32"), ctypes.CDLL("ntdll")
    _COMMIT_AND_RESERVE, _RELEASE, _READ_WRITE, _EXECUTE_READ = 0x3000, 0x8000, 0x04, 0x20
    _THIS_PROCESS, _RELATION_CACHE = -1, 2
    _reallocate = _function("_aligned_realloc", _POINTER, _POINTER, _SIZE, _SIZE)
    free = _function("_aligned_free", None, _POINTER)

    def reallocate(address: int, size: int, alignment: int) -> int | None:
        return _reallocate(address, size, alignment) or None

    def map_pages(size: int) -> int | None:
        allocate = _function("VirtualAlloc", _POINTER, _POINTER, _SIZE, _INT, _INT)
        return allocate(None, size, _COMMIT_AND_RESERVE, _READ_WRITE) or None

    def unmap_pages(start: int, size: int) -> None:
        _function("VirtualFree", _INT, _POINTER, _SIZE, _INT)(start, 0, _RELEASE)

    def make_executable(start: int, size: int) -> None:
        protect = _function("VirtualProtect", _INT, _POINTER, _SIZE, _INT, _POINTER)
        if not protect(start, size, _EXECUTE_READ, ctypes.byref(_INT())):
            raise ctypes.WinError(ctypes.get_last_error())

    def anonymous_pages(size: int) -> mmap.mmap:
        return mmap.mmap(-1, size)

    def is_private(status: os.stat_result) -> bool:
        """Windows gives no owner or mode here. A folder has the access list that it inherited or was made with."""
        return True

    def on_signal(loop: AbstractEventLoop, number: int, action: Callable[[], object]) -> None:
        signal.signal(number, lambda *_: loop.call_soon_threadsafe(action))

    def allowed_cores() -> int:
        own, every = _SIZE(), _SIZE()
        ask = _function("GetProcessAffinityMask", _INT, _POINTER, _POINTER, _POINTER)
        ask(_THIS_PROCESS, ctypes.byref(own), ctypes.byref(every))
        return own.value.bit_count() if own.value != every.value else os.cpu_count() or 1  # a mask holds only 64

    def l2_bytes() -> int | None:
        records, size = ctypes.create_string_buffer(1 << 16), _INT(1 << 16)
        _function("GetLogicalProcessorInformation", _INT, _POINTER, _POINTER)(records, ctypes.byref(size))
        fields = struct.iter_unpack("<8xI4xB3xI8x", records.raw[: size.value])
        return next((size for relation, level, size in fields if (relation, level) == (_RELATION_CACHE, 2)), None)

else:
    MACHINE = {"arm64": "aarch64", "amd64": "x86_64"}.get(os.uname().machine, os.uname().machine)
    STOP_SIGNALS = signal.SIGTERM, signal.SIGINT
    APART_FROM_CTRL_C: dict[str, Any] = {"start_new_session": True}
    """Arguments of `Popen`."""

    _LIBRARIES = (ctypes.CDLL(None),)
    _reallocate = _function("realloc", _POINTER, _POINTER, _SIZE)
    free = _function("free", None, _POINTER)

    def reallocate(address: int, size: int, alignment: int) -> int | None:
        """Of the memory that generated code allocates with this alignment. The new block may have less."""
        return _reallocate(address, size) or None

    def map_pages(size: int) -> int | None:
        """Python's own `mmap` cannot change a protection, and would unmap the pages at exit."""
        allocate = _function("mmap", ctypes.c_ssize_t, _POINTER, _SIZE, _INT, _INT, _INT, ctypes.c_int64)
        start: int = allocate(None, size, mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANON, -1, 0)
        return None if start == -1 else start

    def unmap_pages(start: int, size: int) -> None:
        _function("munmap", _INT, _POINTER, _SIZE)(start, size)

    def make_executable(start: int, size: int) -> None:
        if _function("mprotect", _INT, _POINTER, _SIZE, _INT)(start, size, mmap.PROT_READ | mmap.PROT_EXEC):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
        if MACHINE == "aarch64":  # Linux clears the instruction cache here, but does not promise to
            with contextlib.suppress(OSError, AttributeError):
                ctypes.CDLL("libgcc_s.so.1")["__clear_cache"](_POINTER(start), _POINTER(start + size))

    def anonymous_pages(size: int) -> mmap.mmap:
        return mmap.mmap(-1, size, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS)

    def is_private(status: os.stat_result) -> bool:
        """Whether only this user can have written the file or folder."""
        return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)

    def on_signal(loop: AbstractEventLoop, number: int, action: Callable[[], object]) -> None:
        loop.add_signal_handler(number, action)

    def allowed_cores() -> int:
        """Without Apple's efficiency cores, for which the others would wait."""
        if sys.platform == "darwin":
            return sysctl("hw.perflevel0.logicalcpu") or os.cpu_count() or 1
        return len(os.sched_getaffinity(0))

    def l2_bytes() -> int | None:
        """For one core. Apple's share theirs."""
        if sys.platform == "darwin":
            shared = sysctl("hw.perflevel0.l2cachesize") // max(sysctl("hw.perflevel0.cpusperl2"), 1)
            return shared or sysctl("hw.l2cachesize")
        try:
            return int(Path("/sys/devices/system/cpu/cpu0/cache/index2/size").read_text().strip().rstrip("K")) << 10
        except (OSError, ValueError):
            return None


def sysctl(name: str) -> int:
    """One of macOS's numbers, or 0 if it has none of that name."""
    number, ask = ctypes.c_int64(), _function("sysctlbyname", _INT, *[_POINTER] * 4, _SIZE)
    ask(name.encode(), ctypes.byref(number), ctypes.byref(_SIZE(8)), None, 0)
    return number.value


def hardware_capabilities() -> int:
    """Linux's `AT_HWCAP`, with `AT_HWCAP2` from bit 64 on. An emulator gets them right, unlike `/proc/cpuinfo`."""
    first, second = map(_function("getauxval", ctypes.c_ulong, ctypes.c_ulong), (16, 26))
    return int(first | second << 64)


def advise(pages: mmap.mmap, advice: str, *span: int) -> None:
    """`advice` names one of `mmap`'s constants. It does nothing where the system has no such advice."""
    if sys.platform != "win32" and hasattr(mmap, advice):
        with contextlib.suppress(OSError):
            pages.madvise(getattr(mmap, advice), *span)


def return_freed_pages() -> None:
    """glibc keeps freed arrays that lie below a live one in its heap. Other C libraries have no such call."""
    if address_of_symbol("malloc_trim"):
        _function("malloc_trim", _INT, _SIZE)(0)


def at_fork(**hooks: Callable[[], Any]) -> None:
    if sys.platform != "win32":
        os.register_at_fork(**hooks)
