"""Sorts the positions of each row by its elements. Ties go by position, so the sort is stable.

A block sorts each run. Then launches merge the runs, back and forth between the result and a spare buffer.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.scalars import apply_scalar
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.kernels.accesses import Access, get, put, write
from graphkiln.backends.ptx.kernels.launches import Launcher, Start
from graphkiln.backends.ptx.kernels.threads import Kernel
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules.gpu import Sort
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import BOOL, I64

_BITS_OF_A_POSITION = 35
"""The positions of a longer row would take 512 GiB."""
_MERGING_THREADS = 256


def emit_argsort(launcher: Launcher, nest: Nest, schedule: Sort) -> None:
    launcher.scratch_bytes = spare_bytes(x := nest.main.operands[0], schedule)
    emit_sort(launcher, x, schedule, descending=nest.main.attrs["descending"], into_scratch=False)


def spare_bytes(x: Value, schedule: Sort) -> Dim:
    return dims.product(x.shape) * I64.size * dims.is_negative(schedule.run - x.shape[-1])


def emit_sort(launcher: Launcher, x: Value, schedule: Sort, *, descending: bool, into_scratch: bool) -> None:
    """The spare buffer is the scratch memory, or follows the result there."""
    sorter, count, rows = _Sorter(x, descending, into_scratch), x.shape[-1], dims.product(x.shape[:-1])
    sizes = range(int(math.log2(schedule.run)), _BITS_OF_A_POSITION, int(math.log2(schedule.ways)))
    merges = {bits: is_needed for bits in sizes if (is_needed := dims.is_negative((1 << bits) - count)) != 0}
    left, runs = dims.total(merges.values()), dims.ceildiv(count, schedule.run)
    f = launcher.kernel("sort", schedule.threads, rows * runs, (left,) if merges else ())
    row, run = f.split(f.block, (rows, runs))
    size = dims.minimum(count - run * schedule.run, schedule.run)
    sorter.sort_run(f, sorter.buffer(f, f.given[0] if merges else None), row * count, run * schedule.run, size)
    for level, (bits, is_needed) in enumerate(merges.items()):
        if level == 0:
            f, (row, place) = launcher.for_each("merge", _MERGING_THREADS, (rows, count), is_needed, (left, bits))
            sorter.merge(f, row * count, place, schedule.ways)
        else:
            blocks = dims.ceildiv(rows * count, _MERGING_THREADS) * is_needed
            launcher.launches.append(Start(f, blocks, (left - level, bits)))


@dataclass(frozen=True)
class _Sorter:
    x: Value
    descending: bool
    into_scratch: bool

    def buffer(self, f: Kernel, merges_left: Val | None) -> Val:
        """Where the positions are while so many merges are still to come."""
        result = f.outputs[self.into_scratch]
        if merges_left is None:
            return result
        spare = f.outputs[1].at(f.dim(dims.product(self.x.shape) * self.into_scratch), "i64")
        return (merges_left % 2).eq(0).select(result, spare)

    def precedes(self, f: Kernel, row: Dim, i: Val, j: Val) -> Val:
        x = self.x
        a, b = (get(f, f.inputs[x.index], row + f.index(position), x.dtype) for position in (i, j))
        before, after = (
            apply_scalar("lt", (v, u) if self.descending else (u, v), x.dtype, BOOL) | (u.eq(u) & v.ne(v))
            for u, v in ((a, b), (b, a))
        )
        return before | (~after & (i < j))

    def sort_run(self, f: Kernel, order: Val, row: Dim, first: Dim, count: Dim) -> None:
        """By a bitonic network in which every comparator puts its lesser item first.

        The run then behaves as if padded to a power of two with items that are greater than all, and those never move.
        """
        size = f.dim(count)
        with f.loop(f.thread, size, f.threads) as position:
            put(f, order, row + first + f.index(position), I64, position + f.dim(first))
        levels = 64 - f.call("llvm.ctlz.i64", "i64", size.max(1) - 1, f.const(0, "i1"))
        with f.loop(0, levels) as level, f.loop(0, level + 1) as step:
            f.barrier()
            gap = f.const(1) << (level - step)
            # The first step of a level mirrors each run; the later ones compare items `gap` apart.
            flipped = step.eq(0).select(gap * 2 - 1, gap)
            with f.loop(f.thread, f.const(1) << (levels - 1), f.threads) as pair:
                low = pair * 2 - (pair & (gap - 1))
                high = low ^ flipped
                with f.when(high < size):
                    places = [row + first + f.index(position) for position in (low, high)]
                    lower, upper = (get(f, order, place, I64) for place in places)
                    with f.when(self.precedes(f, row, upper, lower)):
                        write(f, order, [Access(place) for place in places], [upper, lower])

    def merge(self, f: Kernel, row: Dim, place: Dim, ways: int) -> None:
        """An item's new place is the number of those before it, which a binary search finds in each run."""
        merges_left, bits = f.given
        source, run, count = self.buffer(f, merges_left), f.const(1) << bits, f.dim(self.x.shape[-1])
        own, group = get(f, source, row + place, I64), f.dim(place) & -(run * ways)
        rank = Variable(group)
        with f.loop(group, (group + run * ways).min(count), run) as start:
            found, end = Variable(start), (start + run).min(count)
            with f.loop(0, bits + 1) as step:
                f.forbid_unrolling()  # each step waits for the last, so it would only cost registers
                probe = (found.get() + (run >> step)).min(end)
                is_before = self.precedes(f, row, get(f, source, row + f.index(probe - 1), I64), own)
                found.set(is_before.select(probe, found.get()))
            rank.set(rank.get() + found.get() - start)
        put(f, self.buffer(f, merges_left - 1), row + f.index(rank.get()), I64, own)
