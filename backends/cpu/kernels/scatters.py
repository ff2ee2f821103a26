"""Scatters. Each row of the result takes its updates in their order, so the threads do not change a sum."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from graphkiln.backends.cpu.kernels.tasks import Launcher, Task
from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.scalars import combine
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.formulas import Formula
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.row_formulas import RowFormula, row_formula
from graphkiln.dialects.loop.schedules.cpu import Bands, Serial
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Symbol

_INDICES_IN_A_STEP = 32
_UPDATES_IN_A_LIST = 1024


def emit_serial(launcher: Launcher, nest: Nest, schedule: Serial) -> None:
    op, task = nest.main, launcher.alone()
    f, rows, updates = task.f, task.dim(op.result.shape[0]), row_formula(op.operands[2])
    with f.when(task.dim(dims.product(op.result.shape)).eq(0)):
        f.ret()
    _start_rows(task, op, f.const(0), rows)
    task.evaluator.hoist([updates.element])
    with f.loop(0, task.dim(updates.row.count)) as f.known[updates.row]:
        row = _indices(task, op, f.known[updates.row])
        with f.when(row.compare("ult", rows)):
            _update(task, op, updates, row, 1)


def emit_bands(launcher: Launcher, nest: Nest, schedule: Bands) -> None:
    """A band first lists the updates that fall in it. With no branch on an index, the reads of many rows overlap."""
    op, updates = nest.main, row_formula(nest.main.operands[2])
    height, row_bytes = op.result.shape[0], dims.product(op.result.shape[1:]) * op.result.dtype.size
    cycles = launcher.dim((updates.row.count + height) * (row_bytes // 16 + 2))
    # Each band reads all the indices, which must stay a small part of the work.
    cached = launcher.dim(dims.minimum(height * row_bytes // schedule.band_bytes, row_bytes // 16))
    threads = launcher.threads.min(cycles // schedule.grain).max(1)
    bands = cached.max(1).ceildiv(threads) * threads
    items = bands * launcher.dim(dims.nonzero(height * row_bytes))
    task = launcher.share(schedule.grain, items, cycles // bands, [launcher.dim(height).ceildiv(bands)])
    f, (band_rows,), count = task.f, task.extras, task.dim(updates.row.count)
    listed = f.stack("i64", _UPDATES_IN_A_LIST + _INDICES_IN_A_STEP)
    with f.loop(task.begin, task.end) as band:
        top, bottom = ((edge * band_rows).min(task.dim(height)) for edge in (band, band + 1))
        _start_rows(task, op, top, bottom)
        task.evaluator.hoist([updates.element])
        seen = Variable(f.const(0))
        with f.forever() as done:
            f.jump(done, seen.get() >= count)
            found = _list_updates(task, op, listed, seen, top, bottom)
            with f.loop(0, found) as entry:
                f.known[updates.row] = listed.word(entry)
                _update(task, op, updates, _indices(task, op, f.known[updates.row]), schedule.unroll)


def _indices(task: Task, op: Operation, first: Val, lanes: int = 1) -> Val:
    indices = op.operands[1]
    element = formats.memory_type(indices.dtype)
    narrow = task.evaluator.arguments[indices.index].at(first, element).load(element, lanes)
    return narrow.resize("i64", signed=indices.dtype.kind == "i")


def _list_updates(task: Task, op: Operation, listed: Val, seen: Variable, top: Val, bottom: Val) -> Val:
    """Go on through the indices until the list is full. Returns its length."""
    f, count, found = task.f, task.dim(op.operands[1].shape[0]), Variable(task.f.const(0))

    def is_inside(first: Val, lanes: int) -> Val:
        return (_indices(task, op, first, lanes) - top).compare("ult", bottom - top)

    with f.forever() as stop:
        first = seen.get()
        f.jump(stop, (first + _INDICES_IN_A_STEP > count) | (found.get() >= _UPDATES_IN_A_LIST))
        seen.set(first + _INDICES_IN_A_STEP)
        hits = Variable(is_inside(first, _INDICES_IN_A_STEP).as_bits())
        with f.forever() as none_left:
            f.jump(none_left, hits.get().eq(0))
            listed.set_word(found.get(), first + hits.get().trailing_zeros())
            found.set(found.get() + 1)
            hits.set(hits.get() & (hits.get() - 1))
    with f.when(found.get() < _UPDATES_IN_A_LIST):
        with f.loop(seen.get(), count) as update:
            listed.set_word(found.get(), update)
            found.set(found.get() + is_inside(update, 1).convert("zext", "i64"))
        seen.set(count)
    return found.get()


def _start_rows(task: Task, op: Operation, top: Val, bottom: Val) -> None:
    """Give these rows the values that they have before any update."""
    f, x, width = task.f, op.operands[0], dims.product(op.result.shape[1:])
    if x.op is None:
        source, row_bytes = task.evaluator.arguments[x.index], task.dim(width * x.dtype.size)
        with f.when(task.output.ne(source)):  # else it works in place
            f.copy(task.output.at(top * row_bytes), source.at(top * row_bytes), (bottom - top) * row_bytes)
        return
    row, loops, element, column = row_formula(x)
    task.evaluator.hoist([element])
    with f.loop(top, bottom) as f.known[row]:
        for _ in _along_row(task, element, loops, 1):
            task.evaluator.store(task.output, row * width + column, x.dtype, task.evaluator.value(element))


def _update(task: Task, op: Operation, updates: RowFormula, row: Val, unroll: int) -> None:
    evaluator, dtype, target = task.evaluator, op.result.dtype, Symbol()
    task.f.known[target] = row
    place = target * dims.product(op.result.shape[1:]) + updates.column
    for _ in _along_row(task, updates.element, updates.loops, unroll):
        value = evaluator.value(updates.element)
        if op.attrs["combine"] != "assign":
            value = combine(op.attrs["combine"], evaluator.load(task.output, place, dtype), value, dtype)
        evaluator.store(task.output, place, dtype, value)


def _along_row(task: Task, element: Formula, loops: Sequence[Loop], unroll: int) -> Iterator[None]:
    if not loops:
        yield
        return
    task.evaluator.hoist([element])
    widths = task.evaluator.widths([element], unroll) if len(loops) == 1 else (1, 1)
    for _ in task.evaluator.sweep(loops[0], widths, 0, task.dim(loops[0].count)):
        yield from _along_row(task, element, loops[1:], unroll)
