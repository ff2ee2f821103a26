"""Elementwise and reduction kernels: which loop goes across the lanes, and which across the threads."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from graphkiln.backends.cpu.kernels.evaluator import Evaluator, bind_loops, lane_stride
from graphkiln.backends.cpu.kernels.tasks import Launcher, Task
from graphkiln.backends.cpu.kernels.transposes import column_reads, emit_transposing
from graphkiln.dialects.loop import formulas
from graphkiln.dialects.loop.formulas import Formula, Load, Reduction
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.nests import Nest, Store
from graphkiln.ir import dims

_INSTRUCTIONS_IN_A_CHUNK = 1 << 14
_SHORTEST_VECTORISED_ROW = 8
_LEAST_COST_WORTH_KEEPING = 8


def emit_loops(launcher: Launcher, nest: Nest) -> None:
    loops, store = nest.loops()
    reductions = [f for f in formulas.walk(store.roots) if isinstance(f, Reduction)]
    # A loop inside a reduction's result is not shared, or every thread would repeat the reduction.
    shared = min((max((loop.depth + 1 for loop in r.loops), default=0) for r in reductions), default=len(loops))
    planner = Evaluator(launcher.f, (), launcher.isa.vector_bytes)
    across = bool(loops) and not any(_runs_along_rows(r, loops[-1]) for r in reductions if loops[-1] in r.loops)
    widths = planner.widths(store.roots, loops[-1]) if across else (1, 1)
    lanes, work = planner.natural_width(store.roots), formulas.work_of(store.value) + 1

    if not reductions and (columns := column_reads(store, loops, launcher.isa.vector_bytes // 4)):
        emit_transposing(launcher, store, loops, *columns)
        return
    if loops and shared == len(loops):
        # Short inner loops run whole inside an item, so that finding an item's position is a small part of it.
        cut = len(loops) - 1
        while cut and dims.known_le(
            work * dims.product(loop.count for loop in loops[cut:]), _INSTRUCTIONS_IN_A_CHUNK // 8
        ):
            cut -= 1
        outer, chunked, inner = loops[:cut], loops[cut], loops[cut + 1 :]
        steps = (1, 1) if inner else widths
        if inner:
            work *= dims.product(loop.count for loop in inner[:-1]) * dims.maximum(inner[-1].count, lanes)
        chunk = steps[0] * (max(_INSTRUCTIONS_IN_A_CHUNK // (work * steps[0]), 1) if isinstance(work, int) else 1)
        chunks = dims.ceildiv(chunked.count, chunk)
        items = dims.product(loop.count for loop in outer) * chunks
        task = launcher.share(launcher.dim(items), launcher.dim(work * dims.minimum(chunked.count, chunk) // lanes + 8))
        with task.f.loop(task.begin, task.end) as item:
            bind_loops(outer, item // task.dim(chunks))
            first = task.f.const(0) if chunks == 1 else item % task.dim(chunks) * chunk
            task.evaluator.hoist(store.roots)
            for _ in task.evaluator.sweep(chunked, steps, first, (first + chunk).min(task.dim(chunked.count))):
                _emit_in_order(task, store, inner, widths)
        return

    items, elements = (dims.product(loop.count for loop in part) for part in (loops[:shared], loops[shared:]))
    cycles = (work + elements * _cost(store.value, ())) // lanes + 16
    task = launcher.share(launcher.dim(items * dims.nonzero(elements)), launcher.dim(cycles))
    with task.f.loop(task.begin, task.end) as item:
        bind_loops(loops[:shared], item)
        if shared == len(loops) - 1:
            _run_row_passes(task, store, [r for r in reductions if r.over == loops[-1:]])
        _emit_in_order(task, store, loops[shared:], widths)


def emit_store(task: Task, store: Store) -> None:
    task.evaluator.store(task.output, store.place.dim, store.value.dtype, task.evaluator.value(store.value))


def _emit_in_order(task: Task, store: Store, loops: Sequence[Loop], widths: tuple[int, int]) -> None:
    if not loops:
        emit_store(task, store)
        return
    task.evaluator.hoist(store.roots)
    for _ in task.evaluator.sweep(loops[0], widths if len(loops) == 1 else (1, 1), 0, task.dim(loops[0].count)):
        _emit_in_order(task, store, loops[1:], widths)


def _runs_along_rows(reduction: Reduction, result_loop: Loop) -> bool:
    """Whether the reduction's own last loop suits the lanes better than the result's last loop."""
    if not reduction.over or dims.known_le(reduction.over[-1].count + 1, _SHORTEST_VECTORISED_ROW):
        return False
    offsets = [f.dim for f in formulas.walk(reduction.operands) if isinstance(f, Load)]
    own, other = (
        sum(lane_stride(offset, loop, _SHORTEST_VECTORISED_ROW) not in (0, 1) for offset in offsets)
        for loop in (reduction.over[-1], result_loop)
    )
    return own < other


def _run_row_passes(task: Task, store: Store, passes: Sequence[Reduction]) -> None:
    """Run the reductions along the result's row, keeping in that row the costliest value that is needed again.

    That is how a softmax takes each exponential once.
    """
    evaluator, dtype, offset = task.evaluator, store.value.dtype, store.place.dim
    for number, reduction in enumerate(passes):
        (loop,), kept = reduction.over, set(evaluator.stored)
        here = set(_along(loop, reduction.operands, kept))
        later = [*(following.operands[0] for following in passes[number + 1 :]), store.value]
        again = [f for f in _along(loop, later, here | kept) if f in here and f.dtype == dtype and dtype.size >= 4]
        costs = {formula: _cost(formula, kept) for formula in again}
        best = max(costs, key=costs.__getitem__, default=None)
        if best is None or costs[best] < _LEAST_COST_WORTH_KEEPING or kept & {*_along(loop, later, {best, *kept})}:
            evaluator.value(reduction)
            continue
        evaluator.after_step[reduction] = (best, lambda value: evaluator.store(task.output, offset, dtype, value))
        evaluator.value(reduction)
        evaluator.stored = {best: lambda: evaluator.load(task.output, offset, dtype)}


def _along(loop: Loop, roots: Sequence[Formula], leaves: Collection[Formula]) -> list[Formula]:
    return [f for f in formulas.walk(roots, lambda f: loop in f.loops and f not in leaves) if loop in f.loops]


def _cost(root: Formula, leaves: Collection[Formula]) -> int:
    """The instructions for one more element of a row."""

    def counts(formula: Formula) -> bool:
        return formula.loops == root.loops and formula not in leaves

    found = filter(counts, formulas.walk([root], lambda f: counts(f) and not isinstance(f, Reduction)))
    return sum(_LEAST_COST_WORTH_KEEPING if isinstance(f, Reduction) else f.cost for f in found)
