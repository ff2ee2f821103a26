"""Every call from generated code that differs between Linux, macOS and Windows.

Those from Python are in `formats/system.py`.
"""

from __future__ import annotations

import abc
from collections.abc import Mapping
from typing import ClassVar

from graphkiln.backends.llvm.code import Function, Variable
from graphkiln.backends.llvm.values import Operand, Val
from graphkiln.runtime.native.abi import ALIGNMENT

CORE_MASK_BYTES = 128
_PAGE = 1 << 16
"""The largest small page of any system."""
_LEAST_ON_HUGE_PAGES = 4 << 20
_MADV_HUGEPAGE = 14


class System(abc.ABC):
    """The calls as POSIX has them. A mutex or a condition is 128 bytes that start as zeros."""

    triples: ClassVar[tuple[str, str]]
    """For x86-64 and for AArch64."""
    attributes = '"probe-stack"="inline-asm"'
    c_names: ClassVar[Mapping[str, str]] = {}
    """The functions of standard C that its library exports under another name."""
    link_advice = "-lm -pthread"
    monotonic_clock: ClassVar[int]

    def allocate(self, cell: Val, size: Operand) -> Val:
        """Put the address of aligned memory into `cell`, which holds 0, and say whether that failed."""
        return cell.f.call("posix_memalign", "i32", cell, ALIGNMENT, size).ne(0)

    def reallocate(self, block: Val, size: Val) -> Val:
        return block.f.call("realloc", "ptr", block, size)

    def free(self, block: Val) -> None:
        """What `allocate` or `reallocate` gave."""
        block.f.call("free", "void", block)

    def prefer_huge_pages(self, cell: Val, size: Val) -> None:  # noqa: B027
        """For the memory whose address is in `cell`, where the system has a way."""

    def nanoseconds(self, f: Function) -> Val:
        """By the monotonic clock."""
        time = f.stack("i64", 2)
        f.call("clock_gettime", "i32", f.const(self.monotonic_clock, "i32"), time)
        return time.word(0) * 1_000_000_000 + time.word(1)

    @abc.abstractmethod
    def cores(self, f: Function) -> Val:
        """Those that the process may run on, or 0."""

    def start_thread(self, handle: Val, body: Val, argument: Val) -> Val:
        """Whether it failed."""
        return handle.f.call("pthread_create", "i32", handle, handle.f.const(0, "ptr"), body, argument).ne(0)

    def join_thread(self, handle: Val) -> None:
        handle.f.call("pthread_join", "i32", handle.load("i64"), handle.f.const(0, "ptr"))

    def yield_core(self, f: Function) -> None:
        f.call("sched_yield", "i32")

    def initialize(self, mutex: Val, condition: Val) -> None:
        mutex.f.call("pthread_mutex_init", "i32", mutex, mutex.f.const(0, "ptr"))
        mutex.f.call("pthread_cond_init", "i32", condition, mutex.f.const(0, "ptr"))

    def lock(self, mutex: Val) -> None:
        mutex.f.call("pthread_mutex_lock", "i32", mutex)

    def unlock(self, mutex: Val) -> None:
        mutex.f.call("pthread_mutex_unlock", "i32", mutex)

    def wait(self, condition: Val, mutex: Val) -> None:
        mutex.f.call("pthread_cond_wait", "i32", condition, mutex)

    def wake(self, condition: Val) -> None:
        condition.f.call("pthread_cond_signal", "i32", condition)

    def call_in_forked_child(self, function: Val) -> None:
        null = function.f.const(0, "ptr")
        function.f.call("pthread_atfork", "i32", null, null, function)


class _Linux(System):
    triples = "x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"
    monotonic_clock = 1

    def prefer_huge_pages(self, cell: Val, size: Val) -> None:
        f = cell.f
        with f.when(size >= _LEAST_ON_HUGE_PAGES):  # faulting in small pages can cost more than the kernel does
            start = (cell.word(0) + _PAGE - 1) & -_PAGE
            f.call("madvise", "i32", start.convert("inttoptr", "ptr"), size - _PAGE, f.const(_MADV_HUGEPAGE, "i32"))

    def cores(self, f: Function) -> Val:
        mask, count = f.stack("i8", CORE_MASK_BYTES), Variable(f.const(0))
        f.zero(mask, CORE_MASK_BYTES)
        f.call("sched_getaffinity", "i32", f.const(0, "i32"), CORE_MASK_BYTES, mask)
        with f.loop(0, CORE_MASK_BYTES // 8) as word:
            count.set(count.get() + mask.word(word).intrinsic("ctpop"))
        return count.get()


class _MacOs(System):
    triples = "x86_64-apple-macosx11.0", "arm64-apple-macosx11.0"
    monotonic_clock = 6

    def cores(self, f: Function) -> Val:
        count, size = f.stack("i32"), f.stack("i64")
        count.store(f.const(0, "i32"))
        for name in ("hw.logicalcpu", "hw.perflevel0.logicalcpu"):  # the performance cores, if it tells them apart
            size.store(f.const(4))
            f.call("sysctlbyname", "i32", f.symbol(f.module.string(name)), count, size, f.const(0, "ptr"), 0)
        return count.load("i32").convert("zext", "i64")


class _Windows(System):
    triples = "x86_64-pc-windows-msvc", "aarch64-pc-windows-msvc"
    attributes = ""  # LLVM always probes the stack there, with `__chkstk`
    c_names: ClassVar[Mapping[str, str]] = {"hypotf": "_hypotf"}
    link_advice = "the C runtime; MinGW also needs -Wl,--defsym=__chkstk=___chkstk_ms"

    def allocate(self, cell: Val, size: Operand) -> Val:
        cell.store(block := cell.f.call("_aligned_malloc", "ptr", size, ALIGNMENT))
        return block.eq(0)

    def reallocate(self, block: Val, size: Val) -> Val:
        return block.f.call("_aligned_realloc", "ptr", block, size, ALIGNMENT)

    def free(self, block: Val) -> None:
        block.f.call("_aligned_free", "void", block)

    def nanoseconds(self, f: Function) -> Val:
        cells = f.stack("i64", 2)
        f.call("QueryPerformanceCounter", "i32", cells)
        f.call("QueryPerformanceFrequency", "i32", cells.at(1, "i64"))
        ticks, rate = cells.word(0), cells.word(1)
        return ticks // rate * 1_000_000_000 + ticks % rate * 1_000_000_000 // rate

    def cores(self, f: Function) -> Val:
        masks, this_process = f.stack("i64", 2), -1
        f.zero(masks, 16)
        f.call("GetProcessAffinityMask", "i32", this_process, masks, masks.at(1, "i64"))
        return masks.word(0).intrinsic("ctpop")

    def start_thread(self, handle: Val, body: Val, argument: Val) -> Val:
        handle.store(thread := handle.f.call("CreateThread", "i64", 0, 0, body, argument, handle.f.const(0, "i32"), 0))
        return thread.eq(0)

    def join_thread(self, handle: Val) -> None:
        handle.f.call("WaitForSingleObject", "i32", handle.load("i64"), handle.f.const(-1, "i32"))
        handle.f.call("CloseHandle", "i32", handle.load("i64"))

    def yield_core(self, f: Function) -> None:
        f.call("SwitchToThread", "i32")

    def initialize(self, mutex: Val, condition: Val) -> None:
        """Zeros are ready for use."""

    def lock(self, mutex: Val) -> None:
        mutex.f.call("AcquireSRWLockExclusive", "void", mutex)

    def unlock(self, mutex: Val) -> None:
        mutex.f.call("ReleaseSRWLockExclusive", "void", mutex)

    def wait(self, condition: Val, mutex: Val) -> None:
        f = mutex.f
        f.call("SleepConditionVariableSRW", "i32", condition, mutex, f.const(-1, "i32"), f.const(0, "i32"))

    def wake(self, condition: Val) -> None:
        condition.f.call("WakeConditionVariable", "void", condition)

    def call_in_forked_child(self, function: Val) -> None:
        """There are no forks."""


SYSTEMS: dict[str, System] = {"linux": _Linux(), "macos": _MacOs(), "windows": _Windows()}


def system_of(f: Function) -> System:
    return SYSTEMS[f.module.system]
