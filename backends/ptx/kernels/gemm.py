"""Matrix products and convolutions. A block computes one tile of the result.

Operands are read through their views, so a convolution is a product whose left side is windows of a padded image.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.kernels.accesses import Access, read, write
from graphkiln.backends.ptx.kernels.evaluator import Evaluator
from graphkiln.backends.ptx.kernels.launches import Launcher
from graphkiln.backends.ptx.kernels.multipliers import MULTIPLIERS, Multiplier
from graphkiln.backends.ptx.kernels.points import Point, Step, steps_from
from graphkiln.backends.ptx.kernels.threads import Kernel
from graphkiln.backends.ptx.kernels.tiles import Tile, fetch
from graphkiln.dialects.loop.formulas import Formula
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules.gpu import Gemm
from graphkiln.dialects.loop.sides import Sides, sides_of_dot
from graphkiln.dialects.loop.staging import NARROWEST_LINE, RESULT_PADDING, WARP
from graphkiln.dialects.loop.strides import dividing
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.dialects.prim.primitive import Index
from graphkiln.ir import dims
from graphkiln.ir.dims import Dim


@dataclass(frozen=True)
class Result:
    """An anchor's result as `batch` matrices."""

    nest: Nest
    batch: Loop
    row: Loop
    column: Loop
    index: Index
    width: int
    """The neighbours that a thread takes through the epilogue at once."""

    def blocks(self, rows: int, columns: int) -> tuple[Dim, Dim, Dim]:
        return self.batch.count, dims.ceildiv(self.row.count, rows), dims.ceildiv(self.column.count, columns)

    def finish(
        self, multiplier: Multiplier, sums: Sequence[Sequence[Val]], shape: tuple[int, int], corner: Index
    ) -> None:
        """Apply the epilogue to a tile and store it. It goes through shared memory, to leave in whole rows."""
        f, (height, length), (batch, top, side) = multiplier.f, shape, corner
        accumulated, store = self.nest.epilogue(self.index, (self.batch, self.row, self.column))
        size, element = compute_dtype(accumulated.dtype).size, sums[0][0].element

        def start_of(row: Dim) -> Dim:
            return row * length + row // multiplier.row_run * (RESULT_PADDING // size)

        f.await_copies()
        cells = f.shared(height * (length * size + RESULT_PADDING), start=0)
        places = [Access(start_of(row) + column) for row in multiplier.rows for column in multiplier.columns]
        write(f, cells, places, [total for row in sums for total in row])
        f.barrier()
        width = dividing(self.width, self.column.count)
        in_a_row = min(length // width, f.threads)
        first_row, group = f.split(f.thread, (f.threads // in_a_row, in_a_row))
        last_row = f.dim(self.row.count - top).min(height)
        for start in range(0, length, in_a_row * width):
            first = start + group * width
            columns = steps_from(f, self.column, side + first, width)
            with f.only_if(columns[0].valid), f.loop(f.dim(first_row), last_row, f.threads // in_a_row) as counter:
                row = f.index(counter, height)
                values = read(f, cells, element, [Access(start_of(row) + first + lane) for lane in range(width)])
                outer = {self.batch: Step(batch), self.row: Step(top + row)}
                given: dict[Formula, list[Val]] = {accumulated: [formats.rounded(x, accumulated.dtype) for x in values]}
                Evaluator(f).store(store, [{**outer, self.column: Step(column)} for column, _ in columns], given)


def emit_gemm(launcher: Launcher, nest: Nest, schedule: Gemm) -> None:
    sides, small = sides_of_dot(nest.main), schedule.small
    result = Result(nest, *sides.loops, sides.element, schedule.epilogue_width)
    is_small = small.is_used(result.batch.count, result.row.count, result.column.count, schedule.tile) if small else 0
    if is_small != 1:
        _emit_tiled(launcher, sides, result, schedule, 1 - is_small)
    if small and is_small != 0:
        _emit_tiled(launcher, sides, result, replace(schedule, tile=small.tile, warps=small.warps), is_small)


def _emit_tiled(launcher: Launcher, sides: Sides, result: Result, schedule: Gemm, chosen: Dim) -> None:
    (a, b), (rows, columns), (warps_down, warps_across) = sides.operands, schedule.tile, schedule.warps
    dtype, grid, stages = a.element.dtype, result.blocks(rows, columns), schedule.stages
    types = dtype if dtype == b.element.dtype else f"{dtype}x{b.element.dtype}"
    purpose, depth = f"gemm_{types}_{rows}x{columns}_{schedule.multiplier}", NARROWEST_LINE // dtype.size
    f = launcher.kernel(purpose, warps_down * warps_across * WARP, dims.product(grid) * chosen)
    batch, down, across = f.split(f.block, grid)
    top, side = down * rows, across * columns
    steps = dims.ceildiv(a.summed.count, depth)
    layouts = schedule.layouts(result.nest.main, schedule.tile)
    left, right = (Tile(layout, f.shared(layout.size * stages)) for layout in layouts)
    multiplier = MULTIPLIERS[schedule.multiplier](f, left.layout, right.layout, warps_across)
    outer: Point = {result.batch: Step(batch)}

    def begin_step(step: Val) -> list[Callable[[], None]]:
        k = f.index(step, steps + stages) * depth
        sides = ((a, left, top), (b, right, side))
        return [fetch(f, x, tile.stage(step % stages), outer, first, k) for x, tile, first in sides]

    # While one stage is multiplied, the others are being filled for the steps after it.
    with f.loop(0, stages - 1) as step:
        _finish_step(f, begin_step(step))
    with f.loop(0, f.dim(steps)) as step:
        f.forbid_unrolling()  # or the loads of many steps would be started at once, and spill
        f.await_copies(stages - 2)
        begun = begin_step(step + (stages - 1))
        multiplier.add_product(left.stage(step % stages), right.stage(step % stages))
        _finish_step(f, begun)
    sums = [[total.get() for total in row] for row in multiplier.sums]
    result.finish(multiplier, sums, schedule.tile, (batch, top, side))


def _finish_step(f: Kernel, begun: Sequence[Callable[[], None]]) -> None:
    for finish in begun:
        finish()
    f.commit_copies()
