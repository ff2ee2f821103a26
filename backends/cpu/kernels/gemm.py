"""Matmul and convolution over packed panels.

The left side is never copied. A table points to each of its rows, once for each tap of a convolution's window, and to
zeros where the window is in the padding. An item of work is one block of rows against one panel, which stays in the
L2 cache while the block's tiles go past it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

from graphkiln.backends.cpu.kernels.evaluator import Lanes, bind_loops
from graphkiln.backends.cpu.kernels.loops import emit_store
from graphkiln.backends.cpu.kernels.microkernel import UNROLL, Sums, Tile, microkernel, pairing, prefetched_bytes
from graphkiln.backends.cpu.kernels.panels import MOST_STRETCH_BYTES, PanelPacker
from graphkiln.backends.cpu.kernels.problems import convolution_problem, matmul_problem
from graphkiln.backends.cpu.kernels.tasks import Launcher, Task
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.formats import memory_type
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop import formulas
from graphkiln.dialects.loop.contractions import MATMUL
from graphkiln.dialects.loop.nests import Nest
from graphkiln.ir import dims
from graphkiln.ir.core import Operation

_MOST_BLOCK_ROWS = 264
_BLOCK_ROWS_WITH_SMALL_WEIGHTS = 48
_MOST_TABLE_ENTRIES = 4096
_ITEMS_FOR_EACH_THREAD = 6
_DEEPEST_IN_REGISTERS = 32
"""Measured on Zen 5: a gain of a quarter at a depth of 16, and none at 64."""
_LIGHT_EPILOGUE = 8

_Stretch: TypeAlias = Callable[[Val, Val], Val]
"""Gives the address of a panel's rows from a tap, and from a depth within it, onwards."""


class _Gemm:
    def __init__(self, launcher: Launcher, nest: Nest, op: Operation) -> None:
        isa, packed = launcher.isa, op.operands[1]
        width = packed.shape[-1]
        assert isinstance(width, int)
        self.problem = problem = matmul_problem(op) if op.kind is MATMUL else convolution_problem(op)
        self.accumulated, self.store = nest.epilogue(problem.index, (problem.batch, problem.row, problem.column))
        self.packed, self.width, self.panels = packed, width, packed.shape[-3]
        self.element, self.lanes = memory_type(op.result.dtype), isa.vector_bytes // packed.dtype.size
        self.vectors, self.row_bytes = width // self.lanes, width * packed.dtype.size
        self.tile_rows = isa.tile_rows(self.vectors)
        pairs = pairing(packed.dtype, isa)
        self.tile = Tile(self.element, self.lanes, self.tile_rows, self.vectors, problem.stride, pairs, problem.skips)

        # A stretch of the panel takes at most a third of L2, beside the next one and the rows.
        self.packs = packed.op is not None
        most = (MOST_STRETCH_BYTES if self.packs else isa.l2_bytes // 3) // self.row_bytes
        if isinstance(problem.depth, int) and problem.depth <= most:
            self.tap_step, self.depth_step = _even_step(problem.taps, most // problem.depth), problem.depth
        else:
            step = _even_step(problem.depth, most) if isinstance(problem.depth, int) else most
            multiple = max(self.lanes, UNROLL) if self.packs else UNROLL
            self.tap_step, self.depth_step = 1, -(-step // multiple) * multiple
        self.in_one_stretch = (self.tap_step, self.depth_step) == (problem.taps, problem.depth)
        self.weights_stay = dims.known_le(dims.product(packed.shape[-3:]) * packed.dtype.size, isa.l2_bytes // 3)
        rows = _BLOCK_ROWS_WITH_SMALL_WEIGHTS if self.weights_stay and not self.packs else _MOST_BLOCK_ROWS
        self.most_rows = max(min(rows, _MOST_TABLE_ENTRIES // problem.taps) // self.tile_rows, 1) * self.tile_rows
        found = formulas.walk(self.store.roots, lambda f: problem.column in f.loops)
        epilogue = [formula for formula in found if problem.column in formula.loops]
        self.finishes_in_registers = (
            dims.known_le(problem.taps * problem.depth, _DEEPEST_IN_REGISTERS)
            and not dims.known_le(problem.batch.count * problem.row.count, 16 * self.tile_rows)
            and not dims.known_le(problem.row.count + 1, self.tile_rows)
            and sum(formula.cost for formula in epilogue) <= _LIGHT_EPILOGUE
            and not any(isinstance(formula, formulas.Reduction) for formula in epilogue)
            and (problem.column.count % width == 0 or isa.has_masks)
        )
        self._emit(self._launch(launcher))

    def _launch(self, launcher: Launcher) -> Task:
        problem, threads = self.problem, launcher.threads
        tiles = launcher.dim(problem.row.count).ceildiv(self.tile_rows)
        others = launcher.dim(problem.batch.count * self.panels)
        blocks = tiles.ceildiv(self.most_rows // self.tile_rows)
        # Each block packs its panel again, so then there are only as many as give the threads an even share.
        multiple = threads.min((threads * _ITEMS_FOR_EACH_THREAD).ceildiv(others.max(1))) if self.packs else threads
        blocks = (others % threads).eq(0).select(blocks, (blocks.ceildiv(multiple) * multiple).min(tiles))
        # Too few rows cannot keep the multipliers busy, and take as long as two would.
        rows = launcher.dim(problem.row.count).ceildiv(blocks.max(1)).max(2)
        cycles = rows * launcher.dim((problem.taps * problem.depth + 8) * self.vectors) // 2
        return launcher.share(others * blocks, cycles, [blocks])

    def _emit(self, task: Task) -> None:
        f, problem, (blocks,) = task.f, self.problem, task.extras
        rows, panels = task.dim(problem.row.count), task.dim(self.panels)
        all_tiles = rows.ceildiv(self.tile_rows)
        table = f.stack("ptr", self.most_rows * problem.taps)
        sums = f.stack(self.element, (self.tile_rows if self.in_one_stretch else self.most_rows) * self.width)
        tabled = Variable(f.const(-1))
        with f.loop(task.begin, task.end) as item:
            block, panel = item // panels, item % panels
            f.known[problem.batch] = block // blocks
            first, end = ((block % blocks + step) * all_tiles // blocks * self.tile_rows for step in (0, 1))
            with f.when(block.ne(tabled.get())):
                tabled.set(block)
                self._fill_table(task, table, first, end)
            stretch = self._stretches(task, panel)
            end, column = end.min(rows), panel * self.width
            rest = end - (end - first) % self.tile_rows if self.finishes_in_registers else first
            if self.finishes_in_registers:
                with f.loop(first, rest, self.tile_rows) as row:
                    self._shallow_tile(task, table.at(row - first, "ptr"), stretch(f.const(0), f.const(0)), row, column)
            if not self.finishes_in_registers or problem.row.count % self.tile_rows != 0:
                with f.when(rest < end):
                    self._multiply_block(task, table.at(rest - first, "ptr"), sums, stretch, rest, end, column)

    def _stretches(self, task: Task, panel: Val) -> _Stretch:
        f, problem, depth = task.f, self.problem, task.dim(self.problem.depth)
        if not self.packs:
            start = (f.known[problem.batch] * task.dim(self.panels) + panel) * (depth * problem.taps)
            weights = task.evaluator.arguments[self.packed.index].at(start * self.row_bytes)
            return lambda tap, k: weights.at((tap * depth + k) * self.row_bytes)
        packer = PanelPacker(task, self.packed, problem.batch, self.lanes, self.depth_step)
        if self.in_one_stretch:
            whole = packer.pack(panel, f.const(0), depth)
            return lambda tap, k: whole
        return lambda tap, k: packer.pack(panel, k, (k + self.depth_step).min(depth))

    def _shallow_tile(self, task: Task, table: Val, panel: Val, first: Val, column: Val) -> None:
        """With so few products, a call and a trip through the stack would be a large part of a tile's time."""
        f, evaluator, problem, sums = task.f, task.evaluator, self.problem, Sums(task.f, self.tile)
        sums.add_products(table, *map(task.dim, (self.most_rows, problem.taps, 0, problem.depth)), panel)
        last_panel = problem.column.count % self.width or self.width
        for row, vector in sums.copies[0]:
            start = column + vector * self.lanes
            left = task.dim(problem.column.count) - start
            is_full = dims.known_le((vector + 1) * self.lanes, last_panel)
            with f.scope() if is_full else f.when(left > 0):
                f.known[problem.row], f.known[problem.column] = first + row, start
                mask = None if is_full else evaluator.first_lanes(left, self.lanes)
                evaluator.lanes = Lanes(problem.column, self.lanes, mask)
                f.known[self.accumulated] = sums.total(row, vector)
                emit_store(task, self.store)
        evaluator.lanes = None

    def _fill_table(self, task: Task, table: Val, first: Val, end: Val) -> None:
        """A last tile that is not full repeats the last row."""
        f, coordinates = task.f, self.problem.coordinates
        with f.scope():
            bind_loops(coordinates, first)
            counters = [Variable(f.known[loop]) for loop in coordinates]
        with f.loop(first, end) as row:
            f.known.update(zip(coordinates, (counter.get() for counter in counters)))
            self.problem.point_at_row(task, lambda tap, to: table.set_word(tap * self.most_rows + (row - first), to))
            carry = row < task.dim(self.problem.row.count - 1)  # counting as an odometer does spares the divisions
            for loop, counter in zip(reversed(coordinates), reversed(counters)):
                following = f.known[loop] + carry.convert("zext", "i64")
                carry = following.eq(task.dim(loop.count))
                counter.set(carry.select(0, following))

    def _multiply_block(
        self, task: Task, table: Val, sums: Val, stretch: _Stretch, first: Val, end: Val, column: Val
    ) -> None:
        f, problem = task.f, self.problem
        depth = task.dim(problem.depth)
        # While the tiles use one stretch of the weights, between them they fetch the next.
        pace = f.const(0 if self.weights_stay or self.packs else UNROLL * self.row_bytes).ceildiv(
            (end - first).ceildiv(self.tile_rows)
        )
        pace = pace.min(prefetched_bytes(self.row_bytes))
        with f.loop(0, problem.taps, self.tap_step) as tap, f.loop(0, depth.max(1), self.depth_step) as k:
            taps, count = (problem.taps - tap).min(self.tap_step), (depth - k).min(self.depth_step)
            weights = stretch(tap, k)
            ahead = Variable(weights.at(taps * count * self.row_bytes))
            with f.loop(first, end, self.tile_rows) as row:
                tile = sums if self.in_one_stretch else sums.at((row - first) * self.row_bytes)
                pointers = table.at(tap * self.most_rows + (row - first), "ptr")
                arguments = (
                    pointers,
                    self.most_rows,
                    taps,
                    k,
                    count,
                    weights,
                    tile,
                    (tap + k).ne(0),
                    ahead.get(),
                    pace,
                )
                rows, fewer = (end - row).min(self.tile_rows), 0
                for height in self._heights():
                    with f.when((rows > fewer) & (rows <= height)):
                        f.call(microkernel(f.module, self.tile._replace(rows=height)), "void", *arguments)
                    fewer = height
                ahead.set(ahead.get().at(taps * count // UNROLL * pace))
                with f.when((tap + taps).eq(problem.taps) & (k + count).eq(depth)):
                    self._finish_tile(task, tile, row, rows, column)

    def _heights(self) -> list[int]:
        rows = self.problem.row.count
        if isinstance(rows, int):
            return sorted({rows % self.tile_rows, min(rows, self.tile_rows)} - {0})
        return [1, 2, 4, self.tile_rows]

    def _finish_tile(self, task: Task, tile: Val, first: Val, rows: Val, column: Val) -> None:
        f, evaluator, problem = task.f, task.evaluator, self.problem
        widths = evaluator.widths(self.store.roots, problem.column, self.vectors)
        end = (column + self.width).min(task.dim(problem.column.count))
        with f.loop(0, rows) as row:
            f.known[problem.row] = first + row
            evaluator.hoist(self.store.roots)
            for lanes in evaluator.sweep(problem.column, widths, column, end):
                cell = tile.at(row * self.width + (f.known[problem.column] - column), self.element)
                f.known[self.accumulated] = cell.load(self.element, lanes)
                emit_store(task, self.store)


def _even_step(count: int, most: int) -> int:
    """The step that covers `count` in as few, and as equal, pieces of at most `most` as can be."""
    return -(-count // -(-count // most))


def emit_gemm(launcher: Launcher, nest: Nest, op: Operation) -> None:
    _Gemm(launcher, nest, op)
