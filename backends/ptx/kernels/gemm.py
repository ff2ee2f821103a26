"""Matrix products and convolutions. A block computes one tile of the result.

Operands are read through their views, so a convolution is a product whose left side is windows of a padded image.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.kernels.accesses import Access, read, write
from graphkiln.backends.ptx.kernels.evaluator import Evaluator
from graphkiln.backends.ptx.kernels.launches import Launcher
from graphkiln.backends.ptx.kernels.multipliers import MULTIPLIERS, Multiplier
from graphkiln.backends.ptx.kernels.points import Point, Step
from graphkiln.backends.ptx.kernels.threads import Kernel
from graphkiln.backends.ptx.kernels.tiles import Tile, fetch
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules.gpu import Gemm, grid_of
from graphkiln.dialects.loop.sides import Sides, sides_of_dot
from graphkiln.dialects.loop.staging import NARROWEST_LINE, RESULT_PADDING, WARP
from graphkiln.dialects.loop.strides import dividing
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.dialects.prim.primitive import Index
from graphkiln.dialects.prim.views import flatten_index
from graphkiln.ir import dims
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import DType

_ADDING_THREADS = 128
_MOST_NARROW_STEPS = 1 << 30


@dataclass(frozen=True)
class Result:
    """An anchor's result as `batch` matrices."""

    nest: Nest
    batch: Loop
    row: Loop
    column: Loop
    index: Index
    width: int
    """The neighbours that a thread takes through the epilogue at once. It divides the columns."""

    def blocks(self, rows: int, columns: int) -> tuple[Dim, Dim, Dim]:
        return grid_of((rows, columns), *self.shape)

    @property
    def shape(self) -> tuple[Dim, Dim, Dim]:
        return self.batch.count, self.row.count, self.column.count

    @property
    def sum_dtype(self) -> DType:
        return compute_dtype(self.nest.main.result.dtype)

    def store(self, f: Kernel, first: Index, sums: Sequence[Val]) -> None:
        """Apply the epilogue to neighbours in a row, and store them."""
        loops, (batch, row, column) = (self.batch, self.row, self.column), first
        accumulated, store = self.nest.epilogue(self.index, loops)
        points = [dict(zip(loops, map(Step, (batch, row, column + lane)))) for lane in range(len(sums))]
        Evaluator(f).store(store, points, {accumulated: [formats.rounded(x, accumulated.dtype) for x in sums]})

    def places_of_part(self, part: Dim, first: Index) -> list[Access]:
        """In the scratch memory of split-K."""
        offset = part * dims.product(self.shape) + flatten_index(first, self.shape)
        return [Access(offset + lane) for lane in range(self.width)]

    def rows_of_tile(
        self, multiplier: Multiplier, sums: Sequence[Sequence[Val]], shape: tuple[int, int], corner: Index
    ) -> Iterator[tuple[Index, list[Val]]]:
        """Emit the block for each run of neighbours. The tile goes through shared memory, to leave in whole rows."""
        f, (height, length), (batch, top, side) = multiplier.f, shape, corner
        size, element, width = self.sum_dtype.size, sums[0][0].element, self.width

        def start_of(row: Dim) -> Dim:
            return row * length + row // multiplier.row_run * (RESULT_PADDING // size)

        f.await_copies()
        cells = f.shared(height * (length * size + RESULT_PADDING), start=0)
        places = [Access(start_of(row) + column) for row in multiplier.rows for column in multiplier.columns]
        write(f, cells, places, [total for row in sums for total in row])
        f.barrier()
        in_a_row = min(length // width, f.threads)
        first_row, group = f.split(f.thread, (f.threads // in_a_row, in_a_row))
        last_row = f.dim(self.row.count - top).min(height)
        for start in range(0, length, in_a_row * width):
            first = start + group * width
            exists = f.below(side + first, self.column.count)
            with f.only_if(exists), f.loop(f.dim(first_row), last_row, f.threads // in_a_row) as counter:
                row = f.index(counter, height)
                values = read(f, cells, element, [Access(start_of(row) + first + lane) for lane in range(width)])
                yield (batch, top + row, side + first), values


def result_of(nest: Nest, sides: Sides, width: int) -> Result:
    return Result(nest, *sides.loops, sides.element, dividing(width, sides.loops[-1].count))


def emit_gemm(launcher: Launcher, nest: Nest, schedule: Gemm) -> None:
    sides, small = sides_of_dot(nest.main), schedule.small
    result, depth = result_of(nest, sides, schedule.epilogue_width), sides.operands[0].summed.count
    is_smallest = small.is_used(*result.shape, schedule.tile) if small else 1
    smallest = replace(schedule, tile=small.tile, warps=small.warps) if small else schedule
    parts = schedule.split.parts(dims.product(result.blocks(*smallest.tile)), depth) if schedule.split else 1
    is_split = is_smallest * dims.is_negative(1 - parts)
    launcher.scratch_bytes = is_split * parts * dims.product(result.shape) * result.sum_dtype.size
    if is_smallest != 1:
        _emit_tiled(launcher, sides, result, schedule, 1 - is_smallest, 1)
    if is_smallest != 0:
        _emit_tiled(launcher, sides, result, smallest, is_smallest, parts if launcher.scratch_bytes != 0 else 1)
    if launcher.scratch_bytes != 0:
        _emit_sum_of_parts(launcher, result, is_split, parts)


def _emit_tiled(launcher: Launcher, sides: Sides, result: Result, schedule: Gemm, chosen: Dim, parts: Dim) -> None:
    (a, b), (rows, columns), (warps_down, warps_across) = sides.operands, schedule.tile, schedule.warps
    dtype, grid, stages = a.element.dtype, (parts, *result.blocks(rows, columns)), schedule.stages
    types = dtype if dtype == b.element.dtype else f"{dtype}x{b.element.dtype}"
    purpose, depth = f"gemm_{types}_{rows}x{columns}_{schedule.multiplier}", NARROWEST_LINE // dtype.size
    f = launcher.kernel(purpose, warps_down * warps_across * WARP, dims.product(grid) * chosen)
    part, batch, down, across = f.split(f.block, grid)
    top, side = down * rows, across * columns
    all_steps = dims.ceildiv(a.summed.count, depth)
    steps = dims.ceildiv(all_steps, parts)
    layouts = schedule.layouts(result.nest.main, schedule.tile)
    left, right = (Tile(layout, f.shared(layout.size * stages)) for layout in layouts)
    multiplier = MULTIPLIERS[schedule.multiplier](f, left.layout, right.layout, warps_across)
    outer: Point = {result.batch: Step(batch)}

    def begin_step(step: Val) -> list[Callable[[], None]]:
        # Past the end of its part a block fetches from past the end of the sum, which costs no traffic.
        own = step if parts == 1 else (step < f.dim(steps)).select(step + f.dim(part * steps), f.dim(all_steps))
        k = f.index(own, all_steps + parts + stages) * depth
        sides = ((a, left, top), (b, right, side))
        return [fetch(f, x, tile.stage(step % stages), outer, first, k) for x, tile, first in sides]

    # While one stage is multiplied, the others are being filled for the steps after it.
    with f.loop(0, stages - 1) as step:
        _finish_step(f, begin_step(step))
    with f.loop(0, f.dim(steps)) as step:
        f.forbid_unrolling()  # or the loads of many steps would be started at once, and spill
        f.await_copies(stages - 2)
        ahead = step + (stages - 1)
        if dims.known_le(all_steps, _MOST_NARROW_STEPS):  # or each address gets a 64-bit counter of its own
            ahead = f.opaque(ahead.resize("i32", signed=False)).resize("i64", signed=False)
        begun = begin_step(ahead)
        multiplier.begin_product(left.stage(step % stages), right.stage(step % stages))
        _finish_step(f, begun)
    for first, sums in result.rows_of_tile(multiplier, multiplier.finish(), schedule.tile, (batch, top, side)):
        for is_split in f.cases(dims.is_negative(1 - parts)):
            if is_split:
                write(f, f.outputs[1], result.places_of_part(part, first), sums)
            else:
                result.store(f, first, sums)


def _emit_sum_of_parts(launcher: Launcher, result: Result, is_split: Dim, parts: Dim) -> None:
    *matrix, columns = result.shape
    f, (*line, group) = launcher.for_each("parts", _ADDING_THREADS, (*matrix, columns // result.width), is_split)
    first, dtype = (*line, group * result.width), result.sum_dtype
    sums = [Variable(formats.literal(f, 0, dtype)) for _ in range(result.width)]
    with f.loop(0, f.dim(parts)) as part:
        places = result.places_of_part(f.index(part, parts), first)
        for total, term in zip(sums, read(f, f.outputs[1], formats.memory_type(dtype), places)):
            total.set(total.get() + term)
    result.store(f, first, [total.get() for total in sums])


def _finish_step(f: Kernel, begun: Sequence[Callable[[], None]]) -> None:
    for finish in begun:
        finish()
    f.commit_copies()
