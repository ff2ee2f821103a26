"""Kernels in which the order of the steps matters: scatter and scan. With no atomics, results repeat exactly."""

from __future__ import annotations

from dataclasses import dataclass

from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.scalars import combine
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.kernels.accesses import Access, get, put, read, write
from graphkiln.backends.ptx.kernels.launches import Launcher
from graphkiln.backends.ptx.kernels.sorting import emit_sort, spare_bytes
from graphkiln.backends.ptx.kernels.threads import Kernel
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules.gpu import Scan, Scatter
from graphkiln.dialects.loop.staging import WARP, WIDEST_ACCESS
from graphkiln.dialects.loop.strides import dividing
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.dialects.prim.reductions import COMBINERS
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import BOOL, I64, DType


def emit_scatter(launcher: Launcher, nest: Nest, schedule: Scatter) -> None:
    op = nest.main
    x, indices, updates = op.operands
    count, columns = indices.shape[0], dims.product(x.shape[1:])
    launcher.scratch_bytes = 0 if schedule.sort is None else count * I64.size + spare_bytes(indices, schedule.sort)
    _emit_copy(launcher, x, schedule.copy_threads)
    if count == 0:
        return

    def row_of(f: Kernel, update: Dim) -> Val:
        return get(f, f.inputs[indices.index], update, indices.dtype).resize("i64", signed=indices.dtype.kind == "i")

    def apply(f: Kernel, row: Val, update: Dim, column: Dim) -> None:
        with f.when(row.compare("ult", f.dim(x.shape[0]))):
            place = f.index(row) * columns + column
            value = get(f, f.inputs[updates.index], update * columns + column, x.dtype)
            if op.attrs["combine"] != "assign":
                value = combine(op.attrs["combine"], get(f, f.outputs[0], place, x.dtype), value, x.dtype)
            put(f, f.outputs[0], place, x.dtype, value)

    if schedule.sort is None:
        f, (column,) = launcher.for_each("scatter", schedule.threads, (columns,))
        with f.loop(0, f.dim(count)) as step:
            apply(f, row_of(f, f.index(step)), f.index(step), column)
        return
    emit_sort(launcher, indices, schedule.sort, descending=False, into_scratch=True)
    f, (start, column) = launcher.for_each("scatter", schedule.threads, (count, columns))

    def update_at(position: Val) -> Dim:
        return f.index(get(f, f.outputs[1], f.index(position), I64))

    first = f.dim(start)
    row = row_of(f, update_at(first))
    with f.when(first.eq(0) | row_of(f, update_at((first - 1).max(0))).ne(row)), f.loop(first, f.dim(count)) as step:
        update = update_at(step)
        with f.when(row_of(f, update).ne(row)):
            f.ret()
        apply(f, row, update, column)


def _emit_copy(launcher: Launcher, x: Value, threads: int) -> None:
    elements = dims.product(x.shape)
    width = dividing(WIDEST_ACCESS // x.dtype.size, elements)
    f, (group,) = launcher.for_each("copy", threads, (elements // width,))
    places = [Access(group * width + lane) for lane in range(width)]
    write(f, f.outputs[0], places, read(f, f.inputs[x.index], formats.memory_type(x.dtype), places))


def emit_scan(launcher: Launcher, nest: Nest, schedule: Scan) -> None:
    op = nest.main
    (x,), axis, combiner = op.operands, op.attrs["axis"], op.attrs["combine"]
    lines, length, columns = dims.product(x.shape[:axis]), x.shape[axis], dims.product(x.shape[axis + 1 :])
    if schedule.line_for == "block":
        parts = schedule.split.parts(lines, length) if schedule.split else 1
        _BlockScan(x, combiner, lines, length, parts, schedule.threads).emit(launcher)
        return
    f, (line, column) = launcher.for_each("scan", schedule.threads, (lines, columns))
    total = Variable(formats.literal(f, COMBINERS[combiner].identity(x.dtype), x.dtype))
    with f.loop(0, f.dim(length)) as step:
        place = (line * length + f.index(step)) * columns + column
        total.set(combine(combiner, total.get(), get(f, f.inputs[x.index], place, x.dtype), x.dtype))
        put(f, f.outputs[0], place, x.dtype, total.get())


@dataclass(frozen=True)
class _BlockScan:
    """A block takes each part of each line. If there are several, a first kernel finds their totals.

    Only neighbours are merged, for the totals too: a product of every nth element may overflow where no prefix does.
    """

    x: Value
    combiner: str
    lines: Dim
    length: Dim
    parts: Dim
    threads: int

    def emit(self, launcher: Launcher) -> None:
        x, wide, blocks = self.x, compute_dtype(self.x.dtype), self.lines * self.parts
        if (is_split := dims.is_negative(1 - self.parts)) != 0:
            launcher.scratch_bytes = is_split * blocks * wide.size
            f = launcher.kernel("totals", self.threads, blocks * is_split)
            total = self._scan(f, self._identity(f), f.inputs[x.index], x.dtype, self._own_part(f))
            put(f, f.outputs[1], f.index(f.block), wide, total, f.thread.eq(0))
        f = launcher.kernel("scan", self.threads, blocks)
        before = self._identity(f)
        if is_split != 0:
            before = self._scan(f, before, f.outputs[1], wide, (f.block - f.block % f.dim(self.parts), f.block))
        self._scan(f, before, f.inputs[x.index], x.dtype, self._own_part(f), into=f.outputs[0])

    def _identity(self, f: Kernel) -> Val:
        return formats.literal(f, COMBINERS[self.combiner].identity(self.x.dtype), self.x.dtype)

    def _merge(self, earlier: Val, later: Val) -> Val:
        return combine(self.combiner, earlier, later, self.x.dtype)

    def _own_part(self, f: Kernel) -> tuple[Val, Val]:
        """The offsets of its start and its end."""
        line, part = f.split(f.block, (self.lines, self.parts))
        size = dims.ceildiv(self.length, self.parts * WARP) * WARP  # so that a warp touches whole sectors
        start = line * self.length
        return f.dim(start + part * size), f.dim(start + dims.minimum((part + 1) * size, self.length))

    def _scan(
        self, f: Kernel, initial: Val, source: Val, dtype: DType, span: tuple[Val, Val], into: Val | None = None
    ) -> Val:
        """Gives the total. A stretch at a time, warps scan by shuffles and then take in the warps before them."""
        (begin, end), carried, warps, identity = span, Variable(initial), self.threads // WARP, self._identity(f)
        warp, lane = f.split(f.thread, (warps, WARP))
        cells, element = f.shared(warps * WIDEST_ACCESS), "i8" if dtype == BOOL else identity.element
        with f.loop(begin, end, self.threads) as stretch:
            place = f.index(stretch + f.thread)
            inside = f.dim(place) < end
            value = inside.select(get(f, source, place, dtype, inside), identity)
            for distance in (1, 2, 4, 8, 16):
                value = (f.dim(lane) >= distance).select(self._merge(f.shuffle("up", value, distance), value), value)
            write(f, cells, [Access(warp, f.dim(lane).eq(WARP - 1))], [value.convert("zext", element)])
            f.barrier()
            before = running = carried.get()
            for number, cell in enumerate(read(f, cells, element, [Access(other) for other in range(warps)])):
                running = self._merge(running, cell.convert("trunc", identity.element))
                before = (f.dim(warp) > number).select(running, before)
            f.barrier()
            carried.set(running)
            if into is not None:
                put(f, into, place, dtype, self._merge(before, value), inside)
        return carried.get()
