"""Kernels in which the order of the steps matters: scatter, scan and sort. With no atomics, results repeat exactly."""

from __future__ import annotations

from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.scalars import apply_scalar, combine
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.kernels.accesses import Access, read, write
from graphkiln.backends.ptx.kernels.launches import Launcher
from graphkiln.backends.ptx.kernels.threads import Kernel
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules.gpu import Scan, Scatter, Sort
from graphkiln.dialects.loop.staging import WARP, WIDEST_ACCESS
from graphkiln.dialects.loop.strides import dividing
from graphkiln.dialects.prim.reductions import COMBINERS
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import BOOL, I64, DType


def _get(f: Kernel, pointer: Val, offset: Dim, dtype: DType, guard: Val | None = None) -> Val:
    (stored,) = read(f, pointer, formats.memory_type(dtype), [Access(offset, guard)])
    return formats.from_memory(stored, dtype)


def _put(f: Kernel, pointer: Val, offset: Dim, dtype: DType, value: Val, guard: Val | None = None) -> None:
    write(f, pointer, [Access(offset, guard)], [formats.to_memory(value, dtype)])


def _for_each(launcher: Launcher, purpose: str, threads: int, *extents: Dim) -> tuple[Kernel, list[Dim]]:
    """A kernel with a thread for each coordinate."""
    items = dims.product(extents)
    f = launcher.kernel(purpose, threads, dims.ceildiv(items, threads))
    item = f.block * threads + f.thread
    with f.when(item >= f.dim(items)):
        f.ret()
    return f, f.split(item, extents)


def emit_scatter(launcher: Launcher, nest: Nest, schedule: Scatter) -> None:
    op = nest.main
    x, indices, updates = op.operands
    count, columns = indices.shape[0], dims.product(x.shape[1:])
    launcher.scratch_bytes = 0 if schedule.sort is None else count * I64.size
    _emit_copy(launcher, x, schedule.copy_threads)
    if count == 0:
        return

    def row_of(f: Kernel, update: Dim) -> Val:
        return _get(f, f.inputs[indices.index], update, indices.dtype).resize("i64", signed=indices.dtype.kind == "i")

    def apply(f: Kernel, row: Val, update: Dim, column: Dim) -> None:
        with f.when(row.compare("ult", f.dim(x.shape[0]))):
            place = f.index(row) * columns + column
            value = _get(f, f.inputs[updates.index], update * columns + column, x.dtype)
            if op.attrs["combine"] != "assign":
                value = combine(op.attrs["combine"], _get(f, f.outputs[0], place, x.dtype), value, x.dtype)
            _put(f, f.outputs[0], place, x.dtype, value)

    if schedule.sort is None:
        f, (column,) = _for_each(launcher, "scatter", schedule.threads, columns)
        with f.loop(0, f.dim(count)) as step:
            apply(f, row_of(f, f.index(step)), f.index(step), column)
        return
    _emit_sort(launcher, indices, 1, schedule.sort.threads, descending=False)
    f, (start, column) = _for_each(launcher, "scatter", schedule.threads, count, columns)

    def update_at(position: Val) -> Dim:
        return f.index(_get(f, f.outputs[1], f.index(position), I64))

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
    f, (group,) = _for_each(launcher, "copy", threads, elements // width)
    places = [Access(group * width + lane) for lane in range(width)]
    write(f, f.outputs[0], places, read(f, f.inputs[x.index], formats.memory_type(x.dtype), places))


def emit_scan(launcher: Launcher, nest: Nest, schedule: Scan) -> None:
    op = nest.main
    (x,), axis, combiner = op.operands, op.attrs["axis"], op.attrs["combine"]
    lines, length, columns = dims.product(x.shape[:axis]), x.shape[axis], dims.product(x.shape[axis + 1 :])
    if schedule.line_for == "block":
        _emit_block_scan(launcher, x, combiner, lines, length, schedule.threads)
        return
    f, (line, column) = _for_each(launcher, "scan", schedule.threads, lines, columns)
    total = Variable(formats.literal(f, COMBINERS[combiner].identity(x.dtype), x.dtype))
    with f.loop(0, f.dim(length)) as step:
        place = (line * length + f.index(step)) * columns + column
        total.set(combine(combiner, total.get(), _get(f, f.inputs[x.index], place, x.dtype), x.dtype))
        _put(f, f.outputs[0], place, x.dtype, total.get())


def _emit_block_scan(launcher: Launcher, x: Value, combiner: str, lines: Dim, length: Dim, threads: int) -> None:
    """A block takes each line, a stretch at a time: warps scan by shuffles, then take in the warps before them."""
    f, warps = launcher.kernel("scan", threads, lines), threads // WARP
    warp, lane = f.split(f.thread, (warps, WARP))
    identity = formats.literal(f, COMBINERS[combiner].identity(x.dtype), x.dtype)
    carried, cells = Variable(identity), f.shared(warps * WIDEST_ACCESS)
    element = "i8" if x.dtype == BOOL else identity.element
    with f.loop(0, f.dim(length), threads) as begin:
        position = f.index(begin + f.thread)
        place, inside = f.index(f.block) * length + position, f.dim(position) < f.dim(length)
        value = inside.select(_get(f, f.inputs[x.index], place, x.dtype, inside), identity)
        for distance in (1, 2, 4, 8, 16):
            merged = combine(combiner, f.shuffle("up", value, distance), value, x.dtype)
            value = (f.dim(lane) >= distance).select(merged, value)
        write(f, cells, [Access(warp, f.dim(lane).eq(WARP - 1))], [value.convert("zext", element)])
        f.barrier()
        before = running = carried.get()
        for number, cell in enumerate(read(f, cells, element, [Access(other) for other in range(warps)])):
            running = combine(combiner, running, cell.convert("trunc", identity.element), x.dtype)
            before = (f.dim(warp) > number).select(running, before)
        f.barrier()
        carried.set(running)
        _put(f, f.outputs[0], place, x.dtype, combine(combiner, before, value, x.dtype), inside)


def emit_argsort(launcher: Launcher, nest: Nest, schedule: Sort) -> None:
    _emit_sort(launcher, nest.main.operands[0], 0, schedule.threads, descending=nest.main.attrs["descending"])


def _emit_sort(launcher: Launcher, x: Value, output: int, threads: int, *, descending: bool) -> None:
    """A block sorts each row's positions by a bitonic network. Ties go by position, so the sort is stable.

    Every comparator puts its lesser item first. The row then behaves as if padded to a power of two with items that
    are greater than all, and those never move.
    """
    count = x.shape[-1]
    f = launcher.kernel("sort", threads, dims.product(x.shape[:-1]))
    order, start, size = f.outputs[output], f.index(f.block) * count, f.dim(count)

    def precedes(i: Val, j: Val) -> Val:
        a, b = (_get(f, f.inputs[x.index], start + f.index(position), x.dtype) for position in (i, j))
        before, after = (
            apply_scalar("lt", (v, u) if descending else (u, v), x.dtype, BOOL) | (u.eq(u) & v.ne(v))
            for u, v in ((a, b), (b, a))
        )
        return before | (~after & (i < j))

    with f.loop(f.thread, size, threads) as position:
        _put(f, order, start + f.index(position), I64, position)
    levels = 64 - f.call("llvm.ctlz.i64", "i64", size.max(1) - 1, f.const(0, "i1"))
    with f.loop(0, levels) as level, f.loop(0, level + 1) as step:
        f.barrier()
        gap = f.const(1) << (level - step)
        # The first step of a level mirrors each run; the later ones compare items `gap` apart.
        flipped = step.eq(0).select(gap * 2 - 1, gap)
        with f.loop(f.thread, f.const(1) << (levels - 1), threads) as pair:
            low = pair * 2 - (pair & (gap - 1))
            high = low ^ flipped
            with f.when(high < size):
                places = [start + f.index(position) for position in (low, high)]
                first, second = (_get(f, order, place, I64) for place in places)
                with f.when(precedes(second, first)):
                    write(f, order, [Access(place) for place in places], [second, first])
