"""Matrix products and convolutions. A block computes one tile of the result.

Operands are read through their views, so a convolution is a product whose left side is windows of a padded image.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.accesses import Access, read, write
from graphkiln.backends.ptx.evaluator import Evaluator
from graphkiln.backends.ptx.launches import Launcher
from graphkiln.backends.ptx.multipliers import Multiplier, multiplier_for
from graphkiln.backends.ptx.points import Point, Step, dividing, group_width, steps_from
from graphkiln.backends.ptx.threads import WARP, WIDEST_ACCESS, Kernel
from graphkiln.backends.ptx.tiles import NARROWEST_LINE, Operand, Tile, fetch
from graphkiln.dialects.loop.formulas import Formula, Formulas, Load
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.dialects.prim.primitive import Index
from graphkiln.dialects.prim.views import unflatten_index
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import F64

_BLOCKS_THAT_FILL_THE_GPU = 96
_MOST_STAGES = 4
_RESULT_PADDING = 8
"""Words after each lane's run of rows of a result in shared memory. A warp writes 8 words to each of 4 at a time."""


class _Tiling(NamedTuple):
    rows: int
    columns: int
    warps_down: int
    warps_across: int


_SMALL = _Tiling(64, 64, 2, 2)
_UNALIGNED = _Tiling(64, 64, 4, 2)
"""Each element that a thread fetches alone needs an address, so more threads share the tile. Fewer would spill."""
_NARROW = _Tiling(128, 64, 4, 1)
_LARGE = _Tiling(128, 128, 4, 2)
_LARGE_FOR_TENSOR_CORES = _Tiling(128, 128, 2, 2)
"""A warp then has 64 x 64 sums, and reads each operand from shared memory half as often."""


@dataclass(frozen=True)
class Result:
    """An anchor's result as `batch` matrices."""

    nest: Nest
    batch: Loop
    row: Loop
    column: Loop
    index: Index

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
            return row * length + row // multiplier.row_run * (_RESULT_PADDING * 4 // size)

        f.await_copies()
        cells = f.shared(height * (length * size + _RESULT_PADDING * 4), start=0)
        places = [Access(start_of(row) + column) for row in multiplier.rows for column in multiplier.columns]
        write(f, cells, places, [total for row in sums for total in row])
        f.barrier()
        width = group_width(self.column, [store.value], [(store.place, store.value.dtype.size)])
        width = dividing(min(width, WIDEST_ACCESS // size), self.column.count)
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


def emit_gemm(launcher: Launcher, nest: Nest, op: Operation) -> None:
    a, b = op.operands
    batch_shape = b.shape[:-2]
    row_shape = a.shape[len(batch_shape) : -1]
    batch, row = Loop(0, dims.product(batch_shape)), Loop(1, dims.product(row_shape))
    column, k = Loop(2, b.shape[-1]), Loop(3, b.shape[-2])
    matrix, line = unflatten_index(batch, batch_shape), unflatten_index(row, row_shape)
    formulas = Formulas()
    left = Operand(formulas.element(a, (*matrix, *line, k)), row, k)
    right = Operand(formulas.element(b, (*matrix, k, column)), column, k)
    result = Result(nest, batch, row, column, (*matrix, *line, column))

    if not (left.is_aligned and right.is_aligned):
        _emit_tiled(launcher, left, right, result, _UNALIGNED, 1)
        return

    # Large tiles move less for each product, but there must be enough of them. Symbolic sizes decide at launch.
    fits_large = launcher.target.is_ampere_or_later and not dims.known_le(column.count, _NARROW.columns)
    has_registers = a.dtype.size == 2 and isinstance(left.element, Load) and isinstance(right.element, Load)
    large = _NARROW if not fits_large else _LARGE_FOR_TENSOR_CORES if has_registers else _LARGE
    use_large: Dim = 0
    if a.dtype != F64:
        is_tall = dims.is_negative(_SMALL.rows - row.count)
        use_large = is_tall * dims.is_negative(_BLOCKS_THAT_FILL_THE_GPU - dims.product(result.blocks(*large[:2])))
    for tiling, chosen in ((large, use_large), (_SMALL, 1 - use_large)):
        if chosen != 0:
            _emit_tiled(launcher, left, right, result, tiling, chosen)


def _emit_tiled(launcher: Launcher, a: Operand, b: Operand, result: Result, tiling: _Tiling, chosen: Dim) -> None:
    dtype, grid = a.element.dtype, result.blocks(tiling.rows, tiling.columns)
    kind, depth = multiplier_for(dtype, launcher.target), NARROWEST_LINE // dtype.size
    purpose = f"gemm_{dtype}_{tiling.rows}x{tiling.columns}_{kind.name}"
    f = launcher.kernel(purpose, tiling.warps_down * tiling.warps_across * WARP, dims.product(grid) * chosen)
    batch, down, across = f.split(f.block, grid)
    top, side = down * tiling.rows, across * tiling.columns
    steps = dims.ceildiv(a.summed.count, depth)
    stages = _MOST_STAGES if launcher.target.is_ampere_or_later else 2
    stages = min(stages, steps + 1) if isinstance(steps, int) else stages
    layouts = [kind.layout(dtype, n, depth, x.lies_along_sum) for x, n in ((a, tiling.rows), (b, tiling.columns))]
    left, right = (Tile(layout, f.shared(layout.size * stages)) for layout in layouts)
    multiplier = kind(f, left.layout, right.layout, tiling.warps_across)
    outer: Point = {result.batch: Step(batch)}

    def begin_step(step: Val) -> list[Callable[[], None]]:
        k = f.index(step, steps + stages) * depth
        sides = ((a, left, top), (b, right, side))
        return [fetch(f, x, tile.stage(step % stages), outer, first, k) for x, tile, first in sides]

    # While one stage is multiplied, the others are being filled for the steps after it.
    with f.loop(0, stages - 1) as step:
        _finish_step(f, begin_step(step))
    with f.loop(0, f.dim(steps)) as step:
        f.await_copies(stages - 2)
        begun = begin_step(step + (stages - 1))
        multiplier.add_product(left.stage(step % stages), right.stage(step % stages))
        _finish_step(f, begun)
    sums = [[total.get() for total in row] for row in multiplier.sums]
    result.finish(multiplier, sums, (tiling.rows, tiling.columns), (batch, top, side))


def _finish_step(f: Kernel, begun: Sequence[Callable[[], None]]) -> None:
    for finish in begun:
        finish()
    f.commit_copies()
