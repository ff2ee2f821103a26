"""A test mode in which each kernel works on copies that touch a page which cannot be read.

A kernel that strays outside a tensor, or writes to an operand, then crashes the process at once.
"""

from __future__ import annotations

import contextlib
import mmap
import sys
from collections.abc import Iterator, Sequence

from graphkiln.backends.cpu.frame import Frame
from graphkiln.backends.llvm.values import Val
from graphkiln.ir.errors import UnimplementedError


@contextlib.contextmanager
def guarded(frame: Frame, side: str, pointers: Sequence[Val], sizes: Sequence[Val]) -> Iterator[list[Val]]:
    """Gives the copies. The first is the result, which is copied back."""
    f, page = frame.f, mmap.PAGESIZE
    if sys.platform == "win32":
        raise UnimplementedError("guard pages need Linux or macOS")
    copies, mappings = [], []
    for number, (pointer, size) in enumerate(zip(pointers, sizes)):
        inner = size.ceildiv(page) * page
        flags = (f.const(flag, "i32") for flag in (0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1))
        mapping = f.call("mmap", "ptr", f.const(0, "ptr"), inner + 2 * page, *flags, 0)
        frame.require_memory(mapping.convert("ptrtoint", "i64").eq(-1))
        f.call("mprotect", "i32", mapping.at(page), inner, f.const(mmap.PROT_READ | mmap.PROT_WRITE, "i32"))
        copies.append(mapping.at(page if side == "before" else inner + page - size))
        f.copy(copies[-1], pointer, size)
        if number:
            f.call("mprotect", "i32", mapping.at(page), inner, f.const(mmap.PROT_READ, "i32"))
        mappings.append((mapping, inner + 2 * page))
    yield copies
    f.copy(pointers[0], copies[0], sizes[0])
    for mapping, length in mappings:
        f.call("munmap", "i32", mapping, length)
