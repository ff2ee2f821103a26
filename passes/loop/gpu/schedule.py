"""Chooses the schedule of a loop nest for a GPU. In each, the threads of a warp touch neighbouring memory."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from graphkiln.dialects.loop import formulas, staging
from graphkiln.dialects.loop.formulas import Formula, Indexed, Reduction
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.nests import Loops, Nest, Store
from graphkiln.dialects.loop.schedules import gpu
from graphkiln.dialects.loop.schedules.records import Schedule
from graphkiln.dialects.loop.sides import Operand, Sides, sides_of_attention, sides_of_dot
from graphkiln.dialects.loop.staging import WARP, WIDEST_ACCESS
from graphkiln.dialects.loop.strides import (
    dividing,
    is_contiguous,
    is_multiple,
    loads_in,
    power_of_two_above,
    runs_along,
)
from graphkiln.dialects.loop.target import GpuTarget
from graphkiln.dialects.loop.tiled import ATTENTION, TILED_DOT
from graphkiln.dialects.prim.movement import SCATTER
from graphkiln.dialects.prim.reductions import ARGSORT, SCAN
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Dim
from graphkiln.ir.kinds import OpKind
from graphkiln.passes.loop.gpu import tiles, tuning
from graphkiln.passes.loop.sharing import Piece


def choose(piece: Piece, nest: Nest, target: GpuTarget) -> Schedule:
    """Rows of unknown length get a second schedule, if a better one would suit them once they are aligned."""
    narrow = _choose(nest, target)
    if not piece.row_lengths or (nest.head and nest.head.kind) not in gpu.Aligned.heads:
        return narrow

    @functools.cache
    def wide(multiple: int) -> dict[str, Any]:
        return _choose(piece.aligned(multiple)[0].code().nests[0], target).attribute()

    if wide(WIDEST_ACCESS) == narrow.attribute():
        return narrow
    multiple = next(multiple for multiple in (2, 4, 8, WIDEST_ACCESS) if wide(multiple) == wide(WIDEST_ACCESS))
    return gpu.Aligned(multiple, wide(multiple), narrow.attribute())


def _choose(nest: Nest, target: GpuTarget) -> Schedule:
    if nest.head is not None:
        return _BY_HEAD[nest.head.kind](nest, nest.head, target)
    plain = nest.plain
    if plain.around_reductions < len(plain.loops) or any(_is_best_shared(r, plain.loops) for r in plain.reductions):
        return _rows(nest)
    if not nest.reduces and (across := _transposed_loop(plain)) is not None:
        return gpu.Transpose(plain.first_axes[across.depth], tuning.TRANSPOSE_TILE)
    return _elements(nest)


def _group_width(loop: Loop, roots: Sequence[Formula], stored: Sequence[tuple[Indexed, int]] = ()) -> int:
    """How many neighbouring steps a thread should take at once, so that its coalesced accesses are also wide.

    `stored` has the place and the element size of each store.
    """
    touched = [*((load, load.dtype.size) for load in loads_in(roots)), *stored]
    along = [(place.dim, size) for place, size in touched if runs_along(place.dim, loop)]
    width = min(WIDEST_ACCESS // max((size for _, size in along), default=WIDEST_ACCESS), tuning.WIDEST_GROUP)
    while width > 1 and not all(is_contiguous(offset, loop, width) for offset, _ in along):
        width //= 2
    return width


def _store_width(store: Store, loop: Loop) -> int:
    return _group_width(loop, [store.value], [(store.place, store.value.dtype.size)])


def _threads_for(items: Dim, most: int = tuning.BLOCK_THREADS) -> int:
    """The size of a block whose threads take an item each."""
    return min(max(power_of_two_above(items), WARP), most) if isinstance(items, int) else most


def _steps(loops: Sequence[Loop]) -> Dim:
    return dims.product(loop.count for loop in loops)


def _unroll_limit(formula: Formula) -> int:
    """For how many points a formula may be written out."""
    work = sum(item.cost for item in formulas.walk([formula], lambda item: not isinstance(item, Reduction)))
    return min(tuning.MOST_ELEMENTS_IN_REGISTERS, tuning.MOST_UNROLLED_WORK // work)


def _is_best_shared(reduction: Reduction, loops: Sequence[Loop]) -> bool:
    """Whether neighbouring threads should take neighbouring terms of the reduction, and not neighbouring results."""
    if not reduction.over or not reduction.loops <= set(loops):
        return False
    if dims.known_le(_steps(reduction.over) + 1, tuning.SHORTEST_SHARED_ROW):
        return False
    if not loops:
        return True
    own, other = (
        sum(loop in load.loops and not runs_along(load.dim, loop) for load in loads_in(reduction.operands))
        for loop in (reduction.over[-1], loops[-1])
    )
    return own < other


def _term_width(reduction: Reduction) -> int:
    over = reduction.over
    return dividing(_group_width(over[-1], reduction.operands), over[-1].count) if over else 1


def _reduction_steps(nest: Nest, in_teams: Sequence[Reduction] = ()) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """For each reduction, the terms that a thread takes at once and the most that are written out."""
    widths, unrolls = dict[Operation | None, int](), dict[Operation | None, int]()
    for reduction in nest.plain.reductions:
        limit = _unroll_limit(reduction.operands[0])
        widths[reduction.source] = _term_width(reduction)
        unrolls[reduction.source] = limit if reduction in in_teams else min(limit, tuning.MOST_UNROLLED_SERIAL_STEPS)
    return tuple(widths.get(op, 1) for op in nest.reduces), tuple(unrolls.get(op, 0) for op in nest.reduces)


def _elements(nest: Nest) -> Schedule:
    loops = nest.plain.loops
    width, elements = _store_width(nest.plain.store, loops[-1]) if loops else 1, _steps(loops)
    width = dividing(width, loops[-1].count) if len(loops) > 1 else width
    return gpu.Elements(_threads_for(elements // width + elements % width), width, *_reduction_steps(nest))


def _rows(nest: Nest) -> Schedule:
    plain = nest.plain
    outer, inner = plain.loops[: plain.around_reductions], plain.loops[plain.around_reductions :]
    shared = [reduction for reduction in plain.reductions if reduction.loops <= set(outer)]
    width = dividing(_store_width(plain.store, inner[-1]), inner[-1].count) if inner else 1
    team = _team_size(_steps(outer), [_steps(inner) // width, *(_steps(r.over) // _term_width(r) for r in shared)])
    threads = team if team > WARP else _threads_for(_steps(outer) * team, tuning.ROW_BLOCK_THREADS)
    steps = _reduction_steps(nest, shared if team > 1 else ())
    return gpu.Rows(threads, width, *steps, team, _unroll_limit(plain.store.value))


def _team_size(rows: Dim, lengths: Sequence[Dim]) -> int:
    are_few = dims.known_le(rows, tuning.ROWS_THAT_FILL_THE_GPU)
    static = [length for length in lengths if isinstance(length, int)]
    if len(static) < len(lengths):
        return tuning.LARGEST_TEAM if are_few else WARP
    groups = power_of_two_above(max(static))
    if groups <= WARP or (not are_few and groups <= 2 * tuning.GROUPS_FOR_A_MEMBER * WARP):
        return min(groups, WARP)  # a warp needs no barrier
    return min(max(groups // tuning.GROUPS_FOR_A_MEMBER, WARP), tuning.LARGEST_TEAM)


def _transposed_loop(plain: Loops) -> Loop | None:
    """An outer loop along which an operand is contiguous, if it is not so along the last one."""
    loops, half = plain.loops, tuning.TRANSPOSE_TILE // 2
    for load in loads_in([plain.store.value]) if len(loops) > 1 else ():
        if loops[-1] in load.loops and not runs_along(load.dim, loops[-1]):
            for loop in loops[:-1]:
                is_large = not any(dims.known_le(side.count, half) for side in (loop, loops[-1]))
                if is_large and runs_along(load.dim, loop):
                    return loop
    return None


def _lies_along_sum(x: Operand) -> bool:
    """Whether neighbours in memory are neighbours in the sum. A tile keeps the same order, so copies are wide."""
    offsets = [load.dim for load in loads_in([x.element])]
    return any(runs_along(at, x.summed) for at in offsets) or not any(runs_along(at, x.free) for at in offsets)


def _is_aligned(x: Operand, along_sum: bool, width: int) -> bool:
    """Whether it can be fetched `width` elements at a time, which takes few registers."""
    loop, load = x.summed if along_sum else x.free, x.plain_load
    return load is not None and is_multiple(loop.count, width) and is_contiguous(load.dim, loop, width)


def _epilogue_width(nest: Nest, op: Operation, sides: Sides) -> int:
    (_, store), column = nest.epilogue(sides.element, sides.loops), sides.loops[-1]
    return dividing(min(_store_width(store, column), WIDEST_ACCESS // op.attrs["accumulate"].size), column.count)


def _gemm(nest: Nest, op: Operation, target: GpuTarget) -> Schedule:
    _, (left, right), _ = sides = sides_of_dot(op)
    dtype, multiplier = op.operands[0].dtype, gpu.multipliers_for(op.operands[0].dtype, target)[0]
    along_sum = (True, True) if dtype.size == 1 else (_lies_along_sum(left), _lies_along_sum(right))
    steps = dims.ceildiv(left.summed.count, staging.NARROWEST_LINE // dtype.size)
    stages = tuning.STAGES if target.is_ampere_or_later else 2
    stages = min(stages, max(steps, 1) + 1) if isinstance(steps, int) else stages
    width = _epilogue_width(nest, op, sides)
    schedule = gpu.Gemm(*tuning.UNALIGNED_TILE, stages, multiplier, along_sum, width, None, None)
    if all(_is_aligned(x, along, WIDEST_ACCESS // dtype.size) for x, along in zip((left, right), along_sum)):
        schedule = tiles.with_best_tiles(schedule, op, sides, steps, target)
    return tiles.with_split(schedule, sides, target)


def _attention(nest: Nest, op: Operation, target: GpuTarget) -> Schedule:
    _, (_, keys, values), _ = sides = sides_of_attention(op)
    multiplier = gpu.multipliers_for(op.operands[0].dtype, target)[0]
    along_sum, width = (_lies_along_sum(keys), _lies_along_sum(values)), _epilogue_width(nest, op, sides)
    schedules = [gpu.Attention(*tile, multiplier, along_sum, width) for tile in tuning.ATTENTION_TILES]
    return next((s for s in schedules if s.shared_bytes(op) <= target.shared_bytes), schedules[-1])


def _scan(nest: Nest, op: Operation, target: GpuTarget) -> Schedule:
    shape, axis = op.result.shape, op.attrs["axis"]
    lines, columns = dims.product(shape[:axis]), dims.product(shape[axis + 1 :])
    if columns == 1 and not dims.known_le(shape[axis], tuning.SHORTEST_SHARED_SCAN):
        split = gpu.Split(tuning.SCANS_ON_A_MULTIPROCESSOR * target.multiprocessors, tuning.SHORTEST_SCANNED_PART)
        return gpu.Scan(_threads_for(shape[axis]), "block", None if split.parts(lines, shape[axis]) == 1 else split)
    return gpu.Scan(_threads_for(lines * columns), "thread", None)


def _sort(count: Dim) -> gpu.Sort:
    most = tuning.MOST_SORT_THREADS if isinstance(count, int) else tuning.BLOCK_THREADS
    return gpu.Sort(_threads_for(dims.ceildiv(count, 2), most), tuning.SORTED_RUN, tuning.MERGED_RUNS)


def _scatter(nest: Nest, op: Operation, target: GpuTarget) -> Schedule:
    x, indices, _ = op.operands
    count, columns, elements = indices.shape[0], dims.product(x.shape[1:]), dims.product(x.shape)
    copy_threads = _threads_for(elements // dividing(WIDEST_ACCESS // x.dtype.size, elements))
    if dims.known_le(count, tuning.MOST_UNSORTED_UPDATES):
        return gpu.Scatter(copy_threads, _threads_for(columns), None)
    return gpu.Scatter(copy_threads, _threads_for(count * columns), _sort(count))


_BY_HEAD: dict[OpKind, Callable[[Nest, Operation, GpuTarget], Schedule]] = {
    TILED_DOT: _gemm,
    ATTENTION: _attention,
    SCAN: _scan,
    ARGSORT: lambda nest, *_: _sort(nest.value.shape[-1]),
    SCATTER: _scatter,
}
