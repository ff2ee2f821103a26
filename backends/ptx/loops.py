"""Schedules for elementwise and reduction kernels. In each, the threads of a warp touch neighbouring memory."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.backends.ptx.accesses import is_multiple
from graphkiln.backends.ptx.evaluator import Evaluator, unroll_limit
from graphkiln.backends.ptx.launches import Launcher, power_of_two_above, threads_for
from graphkiln.backends.ptx.points import Step, Team, dividing, group_width, loads_in, runs_along, steps_from
from graphkiln.backends.ptx.threads import WARP, Kernel
from graphkiln.dialects.loop import formulas
from graphkiln.dialects.loop.formulas import Reduction
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.nests import Nest, Store
from graphkiln.ir import dims

_SHORTEST_SHARED_ROW = 8
_ROWS_THAT_FILL_THE_GPU = 2048
_LARGEST_TEAM = 256
_GROUPS_FOR_A_MEMBER = 4
_TRANSPOSE_TILE = 32


def emit_loops(launcher: Launcher, nest: Nest) -> None:
    loops, store = nest.loops()
    reductions = [f for f in formulas.walk(store.roots) if isinstance(f, Reduction)]
    # Threads that share a reduction's result must be in one team, or each would repeat the reduction.
    outer = min((max((loop.depth + 1 for loop in r.loops), default=0) for r in reductions), default=len(loops))
    if outer < len(loops) or any(_is_best_shared(reduction, loops) for reduction in reductions):
        _emit_rows(launcher, store, loops[:outer], loops[outer:], reductions)
    elif not reductions and (across := _transposed_loop(store, loops)) is not None:
        _emit_transpose(launcher, store, loops, across)
    else:
        _emit_elements(launcher, store, loops, "reduce" if reductions else "map")


def _store_width(store: Store, loop: Loop) -> int:
    return group_width(loop, [store.value], [(store.place, store.value.dtype.size)])


def _is_best_shared(reduction: Reduction, loops: Sequence[Loop]) -> bool:
    """Whether neighbouring threads should take neighbouring terms of the reduction, and not neighbouring results."""
    if not reduction.over or not reduction.loops <= set(loops):
        return False
    if dims.known_le(dims.product(loop.count for loop in reduction.over) + 1, _SHORTEST_SHARED_ROW):
        return False
    if not loops:
        return True
    own, other = (
        sum(loop in load.loops and not runs_along(load.dim, loop) for load in loads_in(reduction.operands))
        for loop in (reduction.over[-1], loops[-1])
    )
    return own < other


def _emit_elements(launcher: Launcher, store: Store, loops: Sequence[Loop], purpose: str) -> None:
    """Each thread computes a few neighbouring elements by itself."""
    width = _store_width(store, loops[-1]) if loops else 1
    width = dividing(width, loops[-1].count) if len(loops) > 1 else width
    elements = dims.product(loop.count for loop in loops)
    groups = elements // width
    left_over = 0 if is_multiple(elements, width) else elements % width
    threads = threads_for(groups + left_over)
    f = launcher.kernel(purpose, threads, dims.ceildiv(groups + left_over, threads))
    item = f.block * threads + f.thread
    if groups != 0:
        with f.when(item < f.dim(groups)):
            Evaluator(f).store(store, Team(f).points(loops, width, f.index(item, groups)))
    if left_over != 0:
        with f.when((item - f.dim(groups)).compare("ult", f.dim(left_over))):
            Evaluator(f).store(store, [{loops[0]: Step(f.index(item + f.dim(groups * (width - 1))))}])


def _emit_rows(
    launcher: Launcher, store: Store, outer: Sequence[Loop], inner: Sequence[Loop], reductions: Sequence[Reduction]
) -> None:
    """A team takes each row: its reductions, and then the elements that use them, as in a softmax or a layer norm."""
    shared = [reduction for reduction in reductions if reduction.loops <= set(outer)]
    width = dividing(_store_width(store, inner[-1]), inner[-1].count) if inner else 1
    rows, elements = (dims.product(loop.count for loop in loops) for loops in (outer, inner))
    size = _team_size(rows, [elements // width, *map(_groups_in, shared)])
    threads = size if size > WARP else threads_for(rows * size, 128)
    f = launcher.kernel("rows", threads, dims.ceildiv(rows, threads // size) * dims.nonzero(elements))
    which, member = f.split(f.thread, (threads // size, size))
    # A team with no row repeats the last one, since shuffles need the whole warp.
    wanted = f.index(f.block) * (threads // size) + which
    exists = None if is_multiple(rows, threads // size) else f.below(wanted, rows)
    (row,) = Team(f).points(outer, 1, f.index(f.dim(wanted).min(f.dim(rows - 1)), rows))
    team, evaluator = Team(f, size, member), Evaluator(f)
    for reduction in shared:
        evaluator.reduce_together(reduction, row, team)
    with f.only_if(f.all_of(exists, None if inner else f.below(member, 1))):
        for points in team.sweep(inner, width, unroll_limit(store.value)):
            evaluator.store(store, [{**row, **point} for point in points])


def _groups_in(reduction: Reduction) -> dims.Dim:
    if not reduction.over:
        return 1
    last = reduction.over[-1]
    width = dividing(group_width(last, reduction.operands), last.count)
    return dims.product(loop.count for loop in reduction.over) // width


def _team_size(rows: dims.Dim, lengths: Sequence[dims.Dim]) -> int:
    are_few = dims.known_le(rows, _ROWS_THAT_FILL_THE_GPU)
    static = [length for length in lengths if isinstance(length, int)]
    if len(static) < len(lengths):
        return _LARGEST_TEAM if are_few else WARP
    groups = power_of_two_above(max(static))
    if groups <= WARP or (not are_few and groups <= 2 * _GROUPS_FOR_A_MEMBER * WARP):
        return min(groups, WARP)  # a warp needs no barrier
    return min(max(groups // _GROUPS_FOR_A_MEMBER, WARP), _LARGEST_TEAM)


def _transposed_loop(store: Store, loops: Sequence[Loop]) -> Loop | None:
    """An outer loop along which an operand is contiguous, if it is not so along the last one."""
    for load in loads_in([store.value]) if len(loops) > 1 else ():
        if loops[-1] in load.loops and not runs_along(load.dim, loops[-1]):
            for loop in loops[:-1]:
                is_large = not any(dims.known_le(side.count, _TRANSPOSE_TILE // 2) for side in (loop, loops[-1]))
                if is_large and runs_along(load.dim, loop):
                    return loop
    return None


def _emit_transpose(launcher: Launcher, store: Store, loops: Sequence[Loop], across: Loop) -> None:
    """A thread takes 4 x 4 elements and a warp 16 x 32, so that it reads and writes whole sectors along both axes."""
    last, others = loops[-1], [loop for loop in loops[:-1] if loop is not across]
    grid = (*(loop.count for loop in others), *(dims.ceildiv(loop.count, _TRANSPOSE_TILE) for loop in (across, last)))
    side = _TRANSPOSE_TILE // 4
    f = launcher.kernel("transpose", side * side, dims.product(grid))
    *positions, tile_down, tile_along = f.split(f.block, grid)
    down, along = f.split(f.thread, (side, side))
    fixed = {loop: Step(position) for loop, position in zip(others, positions)}
    rows, columns = _four_steps(f, across, tile_down, down), _four_steps(f, last, tile_along, along)
    Evaluator(f).store(store, [{**fixed, across: row, last: column} for row in rows for column in columns])


def _four_steps(f: Kernel, loop: Loop, tile: dims.Dim, member: dims.Dim) -> list[Step]:
    """Neighbours if they can be one vector; otherwise they are spread, so that neighbouring threads are adjacent."""
    first = tile * _TRANSPOSE_TILE
    if is_multiple(loop.count, 4):
        return steps_from(f, loop, first + member * 4, 4)
    return [step for skip in range(4) for step in steps_from(f, loop, first + skip * _TRANSPOSE_TILE // 4 + member)]
