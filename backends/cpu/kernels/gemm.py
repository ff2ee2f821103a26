"""Matmul and convolution over packed panels.

The left side is never copied. A table points to each of its rows, once for each tap of a convolution's window, and to
zeros where the window is in the padding. An item of work is one block of rows against one panel, which stays in the
L2 cache while the block's tiles go past it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import TypeAlias

from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.cpu.kernels.evaluator import Lanes
from graphkiln.backends.cpu.kernels.loops import emit_store
from graphkiln.backends.cpu.kernels.microkernel import Sums, Tile, microkernel, tile_of
from graphkiln.backends.cpu.kernels.panels import PanelPacker
from graphkiln.backends.cpu.kernels.pointers import PointerTable
from graphkiln.backends.cpu.kernels.tasks import Launcher, Task
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.contractions import lane_bytes
from graphkiln.dialects.loop.lines import Lines
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.products import panel_element, product_of
from graphkiln.dialects.loop.schedules.cpu import Gemm
from graphkiln.dialects.loop.target import CACHE_LINE
from graphkiln.ir import dims
from graphkiln.ir.dims import Symbol

_MOST_ROWS_IN_STREAMS = 2
"""Each row and each stream takes a general register."""

_Stretch: TypeAlias = Callable[[Val, Val], Val]
"""Gives the address of a panel's rows from a tap, and from a depth within it, onwards."""


class _Gemm:
    def __init__(self, nest: Nest, schedule: Gemm, isa: Isa) -> None:
        self.schedule, self.packed = schedule, nest.main.operands[1]
        self.product = product = product_of(nest.main)
        self.accumulated, self.store = nest.epilogue(product.index, (product.batch, product.row, product.column))
        self.tile = tile_of(nest.main, schedule, isa, product.stride)._replace(prefetch=schedule.prefetch)
        self.element, self.lanes, self.tile_rows, self.vectors = self.tile[:4]
        self.width, self.panels = self.vectors * self.lanes, self.packed.shape[-3]
        self.row_bytes, self.most_rows = self.width * self.packed.dtype.size, schedule.block_tiles * self.tile_rows
        self.lines = Lines.required(nest) if nest.is_stage else None
        self.row_count = Symbol() * dims.product(self.lines.inner[:-1]) if self.lines else product.row.count
        """In one call."""
        self.in_one_stretch = schedule.is_one_stretch(product)

    def launch(self, launcher: Launcher) -> Task:
        """The task's extras are the blocks, the first row and the end."""
        product, schedule = self.product, self.schedule
        if self.lines is not None:
            task = launcher.alone()
            top, bottom = (line * task.dim(dims.product(self.lines.inner[:-1])) for line in (task.begin, task.end))
            blocks = (bottom - top).ceildiv(self.most_rows)
            return replace(
                task, begin=task.f.const(0), end=blocks * task.dim(self.panels), extras=[blocks, top, bottom]
            )
        tiles = launcher.dim(product.row.count).ceildiv(self.tile_rows)
        others = launcher.dim(product.batch.count * self.panels)
        blocks = launcher.even_blocks(tiles, schedule.block_tiles, others, schedule.items_per_thread)
        # Too few rows cannot keep the multipliers busy, and take as long as two would.
        rows = launcher.dim(product.row.count).ceildiv(blocks.max(1)).max(2)
        cycles = rows * launcher.dim((product.taps * product.depth + 8) * self.vectors) // 2
        task = launcher.share(schedule.grain, others * blocks, cycles, [blocks])
        return replace(task, extras=[*task.extras, task.f.const(0), task.dim(product.row.count)])

    def emit(self, task: Task) -> None:
        f, product, (blocks, top, bottom) = task.f, self.product, task.extras
        all_tiles, panels = (bottom - top).ceildiv(self.tile_rows), task.dim(self.panels)
        table = PointerTable(
            task, product, self.most_rows, product.depth * lane_bytes(self.packed), self.schedule.unroll_taps
        )
        sums = f.stack(self.element, (self.tile_rows if self.in_one_stretch else self.most_rows) * self.width)
        tabled, in_registers = Variable(f.const(-1)), self.schedule.epilogue == "registers"
        with f.loop(task.begin, task.end) as item:
            block, panel = item // panels, item % panels
            f.known[product.batch] = block // blocks
            first, end = ((block % blocks + step) * all_tiles // blocks * self.tile_rows + top for step in (0, 1))
            with f.when(block.ne(tabled.get())):
                tabled.set(block)
                table.fill(first, end.min(bottom), end)
            stretch = self._stretches(task, panel)
            end, column = end.min(bottom), panel * self.width
            rest = end - (end - first) % self.tile_rows if in_registers else first
            if in_registers:
                with f.loop(first, rest, self.tile_rows) as row:
                    self._shallow_tile(task, table, stretch(f.const(0), f.const(0)), row, column)
            if not in_registers or self.row_count % self.tile_rows != 0:
                with f.when(rest < end):
                    self._multiply_block(task, table, sums, stretch, rest, end, column)

    def _stretches(self, task: Task, panel: Val) -> _Stretch:
        f, product, depth = task.f, self.product, task.dim(self.product.depth)
        if self.packed.op is None:
            start = (f.known[product.batch] * task.dim(self.panels) + panel) * (depth * product.taps)
            weights = task.evaluator.arguments[self.packed.index].at(start * self.row_bytes)
            return lambda tap, k: weights.at((tap * depth + k) * self.row_bytes)
        (number, row, column), element = panel_element(self.packed, product.batch)
        packer = PanelPacker(task, element, row, column, self.lanes, self.width, self.schedule.transpose_panels)
        stretch = f.stack(self.element, (self.schedule.depth_step + self.lanes) * self.width)
        f.known[number] = panel
        if self.in_one_stretch:
            packer.pack(stretch, f.const(0), depth)
            return lambda tap, k: stretch
        return lambda tap, k: packer.pack(stretch, k, (k + self.schedule.depth_step).min(depth))

    def _shallow_tile(self, task: Task, table: PointerTable, panel: Val, first: Val, column: Val) -> None:
        """A full tile and its epilogue, with no call and no trip through the stack."""
        f, evaluator, product, sums = task.f, task.evaluator, self.product, Sums(task.f, self.tile)
        sums.add_products(table.at(first), *map(task.dim, (table.pitch, product.taps, 0, product.depth)), panel)
        last_panel = product.column.count % self.width or self.width
        for row, vector in sums.copies[0]:
            start = column + vector * self.lanes
            left = task.dim(product.column.count) - start
            is_full = dims.known_le((vector + 1) * self.lanes, last_panel)
            with f.scope() if is_full else f.when(left > 0):
                f.known[product.row], f.known[product.column] = first + row, start
                mask = None if is_full else evaluator.first_lanes(left, self.lanes)
                evaluator.lanes = Lanes(product.column, self.lanes, mask)
                f.known[self.accumulated] = sums.total(row, vector)
                emit_store(task, self.store)
        evaluator.lanes = None

    def _multiply_block(
        self, task: Task, table: PointerTable, sums: Val, stretch: _Stretch, first: Val, end: Val, column: Val
    ) -> None:
        f, product = task.f, self.product
        depth, unroll = task.dim(product.depth), self.schedule.unroll
        tap_step, depth_step = self.schedule.tap_step, self.schedule.depth_step
        # While the tiles use one stretch of the weights, between them they fetch the next.
        pace = f.const(unroll * self.row_bytes).ceildiv((end - first).ceildiv(self.tile_rows))
        pace = pace.min(self.schedule.prefetch * CACHE_LINE)
        with f.loop(0, product.taps, tap_step) as tap, f.loop(0, depth.max(1), depth_step) as k:
            taps, count = (product.taps - tap).min(tap_step), (depth - k).min(depth_step)
            weights = stretch(tap, k)
            ahead = Variable(weights.at(taps * count * self.row_bytes))
            with f.loop(first, end, self.tile_rows) as row:
                tile = sums if self.in_one_stretch else sums.at((row - first) * self.width, self.element)
                operands = (table.at(row, tap), table.pitch, taps, k, count, weights)
                arguments = (*operands, tile, (tap + k).ne(0), ahead.get(), pace)
                rows, fewer = (end - row).min(self.tile_rows), 0
                for height in self._heights():
                    with f.when((rows > fewer) & (rows <= height)):
                        f.call(microkernel(f.module, self._tile_of(height)), "void", *arguments)
                    fewer = height
                ahead.set(ahead.get().at(taps * count // unroll * pace))
                with f.when((tap + taps).eq(product.taps) & (k + count).eq(depth)):
                    self._finish_tile(task, tile, row, rows, column)

    def _tile_of(self, height: int) -> Tile:
        if height <= _MOST_ROWS_IN_STREAMS and self.schedule.streams > 1:
            return self.tile._replace(rows=height, streams=self.schedule.streams, prefetch=0)
        return self.tile._replace(rows=height)

    def _heights(self) -> list[int]:
        rows = self.row_count
        if isinstance(rows, int):
            return sorted({rows % self.tile_rows, min(rows, self.tile_rows)} - {0})
        return [*(height for height in (1, 2, 4, 8) if height < self.tile_rows), self.tile_rows]

    def _finish_tile(self, task: Task, tile: Val, first: Val, rows: Val, column: Val) -> None:
        f, evaluator, product = task.f, task.evaluator, self.product
        widths = evaluator.widths(self.store.roots, self.schedule.epilogue_unroll)
        end = (column + self.width).min(task.dim(product.column.count))
        with f.loop(0, rows) as row:
            f.known[product.row] = first + row
            evaluator.hoist(self.store.roots)
            for lanes in evaluator.sweep(product.column, widths, column, end):
                cell = tile.at(row * self.width + (f.known[product.column] - column), self.element)
                f.known[self.accumulated] = cell.load(self.element, lanes)
                emit_store(task, self.store)


def emit_gemm(launcher: Launcher, nest: Nest, schedule: Gemm) -> None:
    gemm = _Gemm(nest, schedule, launcher.isa)
    gemm.emit(gemm.launch(launcher))
