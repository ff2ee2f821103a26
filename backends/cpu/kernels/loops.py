"""Elementwise and reduction kernels."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.backends.cpu.kernels.evaluator import bind_loops
from graphkiln.backends.cpu.kernels.tasks import Launcher, Task
from graphkiln.dialects.loop import formulas, rows
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.lines import Lines
from graphkiln.dialects.loop.nests import Loops, Nest, Store
from graphkiln.dialects.loop.schedules.cpu import ByLines, Map, Rows, Vectorized
from graphkiln.dialects.loop.strides import natural_width
from graphkiln.ir import dims
from graphkiln.ir.core import Operation


def emit_map(launcher: Launcher, nest: Nest, schedule: Map) -> None:
    loops, store, cut = nest.plain.loops, nest.plain.store, nest.plain.depth_of(schedule.parallel_axis)
    lanes, work = natural_width(store.roots, launcher.isa.vector_bytes), formulas.work_of(store.value) + 1
    outer, chunked, inner, widths = loops[:cut], loops[cut], loops[cut + 1 :], _widths(schedule, lanes)
    steps = (1, 1) if inner else widths
    if inner:
        work *= dims.product(loop.count for loop in inner[:-1]) * dims.maximum(inner[-1].count, lanes)
    chunk = steps[0] * schedule.chunk
    chunks = dims.ceildiv(chunked.count, chunk)
    items = dims.product(loop.count for loop in outer) * chunks
    cycles = work * dims.minimum(chunked.count, chunk) // lanes + 8
    task = launcher.share(schedule.grain, launcher.dim(items), launcher.dim(cycles))
    task.evaluator.unrolls = dict(zip(nest.reduces, schedule.reduction_unroll))
    with task.f.loop(task.begin, task.end) as item:
        bind_loops(outer, item // task.dim(chunks))
        first = task.f.const(0) if chunks == 1 else item % task.dim(chunks) * chunk
        task.evaluator.hoist(store.roots)
        for _ in task.evaluator.sweep(chunked, steps, first, (first + chunk).min(task.dim(chunked.count))):
            _emit_in_order(task, store, inner, widths)


def emit_rows(launcher: Launcher, nest: Nest, schedule: Rows) -> None:
    loops, store, shared = nest.plain.loops, nest.plain.store, nest.plain.around_reductions
    lanes = natural_width(store.roots, launcher.isa.vector_bytes)
    items, elements = (dims.product(loop.count for loop in part) for part in (loops[:shared], loops[shared:]))
    cycles = (formulas.work_of(store.value) + 1 + elements * rows.cost_in_row(store.value, ())) // lanes + 16
    task = launcher.share(schedule.grain, launcher.dim(items * dims.nonzero(elements)), launcher.dim(cycles))
    task.evaluator.unrolls = dict(zip(nest.reduces, schedule.reduction_unroll))
    with task.f.loop(task.begin, task.end) as item:
        bind_loops(loops[:shared], item)
        _run_row_passes(task, nest.plain, [op for op, keeps in zip(nest.reduces, schedule.keeps) if keeps])
        _emit_in_order(task, store, loops[shared:], _widths(schedule, lanes))


def emit_lines(launcher: Launcher, nest: Nest, schedule: ByLines) -> None:
    task, lines = launcher.alone(), Lines.required(nest)
    loops, store = lines.within()
    task.evaluator.unrolls = dict.fromkeys(nest.reduces, 1)
    with task.f.loop(task.begin, task.end) as line:
        bind_loops(lines.loops, line)
        _emit_in_order(task, store, loops, task.evaluator.widths(store.roots, schedule.unroll))


def emit_store(task: Task, store: Store) -> None:
    task.evaluator.store(task.output, store.place.dim, store.value.dtype, task.evaluator.value(store.value))


def _widths(schedule: Vectorized, lanes: int) -> tuple[int, int]:
    return (schedule.unroll * lanes, lanes) if schedule.lanes == "result" else (1, 1)


def _emit_in_order(task: Task, store: Store, loops: Sequence[Loop], widths: tuple[int, int]) -> None:
    if not loops:
        emit_store(task, store)
        return
    task.evaluator.hoist(store.roots)
    for _ in task.evaluator.sweep(loops[0], widths if len(loops) == 1 else (1, 1), 0, task.dim(loops[0].count)):
        _emit_in_order(task, store, loops[1:], widths)


def _run_row_passes(task: Task, nest: Loops, keepers: Sequence[Operation]) -> None:
    """Run the reductions along the result's row. Each of `keepers` leaves a value in that row for the later ones."""
    evaluator, dtype, offset, passes = (
        task.evaluator,
        nest.store.value.dtype,
        nest.store.place.dim,
        rows.row_passes(nest),
    )
    for number, reduction in enumerate(passes):
        keeps = reduction.source in keepers
        if (best := rows.costliest_to_keep(nest, passes[number:], evaluator.stored) if keeps else None) is None:
            evaluator.value(reduction)
            continue
        evaluator.after_step[reduction] = (best, lambda value: evaluator.store(task.output, offset, dtype, value))
        evaluator.value(reduction)
        evaluator.stored = {best: lambda: evaluator.load(task.output, offset, dtype)}
