"""Elementwise and reduction kernels."""

from __future__ import annotations

from graphkiln.backends.ptx.kernels.evaluator import Evaluator
from graphkiln.backends.ptx.kernels.launches import Launcher
from graphkiln.backends.ptx.kernels.points import Step, Team, steps_from
from graphkiln.backends.ptx.kernels.threads import Kernel
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules.gpu import Elements, Rows, Transpose
from graphkiln.dialects.loop.strides import dividing, is_multiple
from graphkiln.ir import dims


def _evaluator(f: Kernel, nest: Nest, schedule: Elements) -> Evaluator:
    return Evaluator(f, dict(zip(nest.reduces, zip(schedule.reduction_width, schedule.reduction_unroll))))


def emit_elements(launcher: Launcher, nest: Nest, schedule: Elements) -> None:
    loops, store, threads = nest.plain.loops, nest.plain.store, schedule.threads
    width = dividing(schedule.width, loops[-1].count) if len(loops) > 1 else schedule.width if loops else 1
    elements = dims.product(loop.count for loop in loops)
    groups = elements // width
    left_over = 0 if is_multiple(elements, width) else elements % width
    purpose = "reduce" if nest.plain.reductions else "map"
    f = launcher.kernel(purpose, threads, dims.ceildiv(groups + left_over, threads))
    item = f.block * threads + f.thread
    if groups != 0:
        with f.when(item < f.dim(groups)):
            _evaluator(f, nest, schedule).store(store, Team(f).points(loops, width, f.index(item, groups)))
    if left_over != 0:
        with f.when((item - f.dim(groups)).compare("ult", f.dim(left_over))):
            last = Step(f.index(item + f.dim(groups * (width - 1))))
            _evaluator(f, nest, schedule).store(store, [{loops[0]: last}])


def emit_rows(launcher: Launcher, nest: Nest, schedule: Rows) -> None:
    plain, size, teams = nest.plain, schedule.team, schedule.threads // schedule.team
    outer, inner = plain.loops[: plain.around_reductions], plain.loops[plain.around_reductions :]
    width = dividing(schedule.width, inner[-1].count) if inner else 1
    rows, elements = (dims.product(loop.count for loop in loops) for loops in (outer, inner))
    f = launcher.kernel("rows", schedule.threads, dims.ceildiv(rows, teams) * dims.nonzero(elements))
    which, member = f.split(f.thread, (teams, size))
    # A team with no row repeats the last one, since shuffles need the whole warp.
    wanted = f.index(f.block) * teams + which
    exists = None if is_multiple(rows, teams) else f.below(wanted, rows)
    (row,) = Team(f).points(outer, 1, f.index(f.dim(wanted).min(f.dim(rows - 1)), rows))
    team, evaluator = Team(f, size, member), _evaluator(f, nest, schedule)
    for reduction in (reduction for reduction in plain.reductions if reduction.loops <= set(outer)):
        evaluator.reduce_together(reduction, row, team)
    with f.only_if(f.all_of(exists, None if inner else f.below(member, 1))):
        for points in team.sweep(inner, width, schedule.unroll):
            evaluator.store(plain.store, [{**row, **point} for point in points])


def emit_transpose(launcher: Launcher, nest: Nest, schedule: Transpose) -> None:
    loops, tile, side = nest.plain.loops, schedule.tile, schedule.tile // 4
    across, last = loops[nest.plain.depth_of(schedule.axis)], loops[-1]
    others = [loop for loop in loops[:-1] if loop is not across]
    grid = (*(loop.count for loop in others), *(dims.ceildiv(loop.count, tile) for loop in (across, last)))
    f = launcher.kernel("transpose", side * side, dims.product(grid))
    *positions, tile_down, tile_along = f.split(f.block, grid)
    down, along = f.split(f.thread, (side, side))
    fixed = {loop: Step(position) for loop, position in zip(others, positions)}
    rows = _four_steps(f, across, tile_down * tile, down, side)
    columns = _four_steps(f, last, tile_along * tile, along, side)
    Evaluator(f).store(nest.plain.store, [{**fixed, across: row, last: column} for row in rows for column in columns])


def _four_steps(f: Kernel, loop: Loop, first: dims.Dim, member: dims.Dim, members: int) -> list[Step]:
    """Neighbours if they can be one vector; otherwise they are spread, so that neighbouring threads are adjacent."""
    if is_multiple(loop.count, 4):
        return steps_from(f, loop, first + member * 4, 4)
    return [step for skip in range(4) for step in steps_from(f, loop, first + skip * members + member)]
