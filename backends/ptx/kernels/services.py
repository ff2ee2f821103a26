"""Small kernels that the launch plan needs beside the fused ones."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.arithmetic import cast
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.kernels.accesses import Access, read, write
from graphkiln.backends.ptx.kernels.launches import Launcher
from graphkiln.backends.ptx.kernels.points import Team
from graphkiln.backends.ptx.kernels.threads import Kernel
from graphkiln.ir.types import F64, I64, DType

_CHECKING_THREADS = 512

MOST_WORDS = 256
"""What one launch is given to write. Each word takes a parameter, and those are limited to 4,096 bytes."""


def emit_store_dims(launcher: Launcher, dtype: DType) -> None:
    """Writes its extents into a tensor, from the position in the first. Unlike an upload, it can be captured."""
    f = launcher.kernel("dims", 1, 1)
    start, *values = map(f.dim, launcher.extents)
    _write_from(f, start, [formats.to_memory(cast(value, I64, dtype), dtype) for value in values])


def emit_check(launcher: Launcher, details: Sequence[DType]) -> None:
    """Finds the first false element of its first operand, and records it in the status unless a failure is there.

    The extents are the number of elements, the first word of the status, the position of the details in it, and words
    that go after those. A long message takes several launches, all but the last of which leave the first word 0.
    """
    f = launcher.kernel("check", _CHECKING_THREADS, 1)
    count, code, start, *more = map(f.dim, launcher.extents)
    first = Variable(count)
    with f.loop(f.thread, count, f.threads) as position:
        (holds,) = read(f, f.inputs[0], "i8", [Access(f.index(position))])
        first.set(holds.eq(0).select(first.get().min(position), first.get()))
    found = Team(f, f.threads).total(first.get(), Val.min)
    with f.when(f.thread.eq(0) & (found < count)), f.when(read(f, f.outputs[0], "i64", [Access(0)])[0].eq(0)):
        words = []
        for pointer, dtype in zip(f.inputs[1:], details):
            (stored,) = read(f, pointer, formats.memory_type(dtype), [Access(f.index(found))])
            words.append(cast(formats.from_memory(stored, dtype), dtype, F64 if dtype.is_float else I64).bitcast("i64"))
        write(f, f.outputs[0], [Access(0)], [code])
        _write_from(f, start, words + more)


def _write_from(f: Kernel, start: Val, values: Sequence[Val]) -> None:
    if values:
        first = f.index(start)
        write(f, f.outputs[0], [Access(first + position) for position in range(len(values))], values)
