"""Attention as one kernel, with no matrix of scores in memory.

A block of queries goes past all the keys, a stretch at a time. Each query keeps the greatest score so far, and sums
that are scaled by it; when the greatest changes, the sums are rescaled.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.cpu.kernels.evaluator import Lanes
from graphkiln.backends.cpu.kernels.loops import emit_store
from graphkiln.backends.cpu.kernels.microkernel import Tile, microkernel
from graphkiln.backends.cpu.kernels.multipliers import BY_WEIGHTS
from graphkiln.backends.cpu.kernels.panels import PanelPacker
from graphkiln.backends.cpu.kernels.tasks import Launcher, Task
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.elementary import EXP_UNDERFLOW, exp_nonpositive
from graphkiln.backends.llvm.values import Operand, Val
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules.cpu import Attention
from graphkiln.dialects.loop.sides import score_of, sides_of_attention
from graphkiln.ir.types import F32

_LOWEST = float(np.finfo(np.float32).min)
"""The greatest score before any is seen. Minus infinity would make a NaN of a stretch that is all masked."""


def emit_attention(launcher: Launcher, nest: Nest, schedule: Attention) -> None:
    queries, keys, values = (sides := sides_of_attention(nest.main)).operands
    rows, batch = launcher.dim(queries.free.count), launcher.dim(sides.batch.count)
    blocks = launcher.even_blocks(rows.ceildiv(schedule.tile[0]), schedule.block_tiles, batch, 0)
    row_cycles = keys.free.count * (queries.summed.count + values.free.count) * 2 // launcher.isa.vector_bytes
    cycles = (rows.ceildiv(blocks.max(1)) + 8) * launcher.dim(row_cycles + 16)
    _Attention(launcher.share(schedule.grain, batch * blocks, cycles, [blocks]), nest, schedule, launcher.isa).emit()


class _Rows:
    """A matrix of floats on the stack, whose rows are a whole number of `panel`s."""

    def __init__(self, task: Task, rows: int, columns: int | Loop, panel: int) -> None:
        count = columns.count if isinstance(columns, Loop) else columns
        assert isinstance(count, int)
        self.pitch = count + -count % panel
        self._start = task.f.stack("float", rows * self.pitch)

    def at(self, row: Operand, column: Operand = 0) -> Val:
        return self._start.at(row * self.pitch, "float").at(column, "float")


class _Attention:
    def __init__(self, task: Task, nest: Nest, schedule: Attention, isa: Isa) -> None:
        self.task, self.f, self.schedule, self.lanes = task, task.f, schedule, isa.vector_bytes // 4
        sides, lanes = sides_of_attention(nest.main), self.lanes
        queries, keys, values = sides.operands
        (self.batch, self.query, self.column), self.key, self.feature = sides.loops, keys.free, keys.summed
        self.product, self.score = score_of(nest.main, sides)
        self.accumulated, self.store = nest.epilogue(sides.element, sides.loops)
        self.rows, vectors = schedule.tile
        key_width, value_width = vectors * lanes, schedule.value_vectors * lanes
        self.span, block = schedule.key_panels * key_width, schedule.block_tiles * self.rows

        self.queries, self.sums = _Rows(task, block, self.feature, lanes), _Rows(task, block, self.column, value_width)
        self.greatest, self.totals = _Rows(task, block, 1, 1), _Rows(task, block, lanes, lanes)
        self.scores, self.table = _Rows(task, self.rows, self.span, lanes), task.f.stack("ptr", self.rows)
        self.keys = _Rows(task, schedule.key_panels, self.queries.pitch * key_width, 1)
        self.values = _Rows(task, self.sums.pitch // value_width, self.span * value_width, 1)

        steps = schedule.unroll, schedule.sums_in_flight
        tile = Tile("float", lanes, self.rows, vectors, *steps, BY_WEIGHTS[F32], pitch=self.span)
        self.tiles = tile, tile._replace(vectors=schedule.value_vectors, pitch=self.sums.pitch)
        self.largest = Variable(task.f.const(0, "i32", lanes))
        """The bits of the largest magnitude among the operands so far. Those of a NaN are larger than any."""
        matrices = (
            (queries.element, self.query, self.feature, lanes, self.queries.pitch),
            (keys.element, self.feature, self.key, lanes, key_width),
            (values.element, self.key, self.column, lanes, value_width),
        )
        by_columns = (False, schedule.transpose_keys, schedule.transpose_values)
        self.packers = [PanelPacker(task, *matrix, by, self._see) for matrix, by in zip(matrices, by_columns)]

    def emit(self) -> None:
        task, f, (blocks,) = self.task, self.f, self.task.extras
        queries, keys = task.dim(self.query.count), task.dim(self.key.count)
        with f.loop(task.begin, task.end) as item:
            f.known[self.batch] = item // blocks
            top, bottom = ((item % blocks + step) * queries.ceildiv(self.rows) // blocks * self.rows for step in (0, 1))
            height = bottom.min(queries) - top
            self._begin(top, height)
            with f.loop(0, keys, self.span) as first:
                end = (first + self.span).min(keys)
                self._pack(first, end)
                with f.loop(0, height, self.rows) as row:
                    self._tile(top, row, (height - row).min(self.rows), first, end)
            self._finish(top, height)

    def _see(self, vector: Val) -> None:
        if self.schedule.skips:
            self.largest.set(self.largest.get().max(abs(vector).bitcast("i32")))

    def _begin(self, top: Val, height: Val) -> None:
        f = self.f
        self.largest.set(0)
        self.packers[0].pack(self.queries.at(0), top, top + height)
        for zeroed in (self.sums, self.totals):
            f.zero(zeroed.at(0), height * zeroed.pitch * 4)
        with f.loop(0, height) as row:
            self.greatest.at(row).store(f.const(_LOWEST, "float"))

    def _pack(self, first: Val, end: Val) -> None:
        f, (_, keys, values) = self.f, self.packers
        with f.loop(0, (end - first).ceildiv(keys.width)) as panel:
            keys.pack(self.keys.at(panel), f.const(0), self.task.dim(self.feature.count), first + panel * keys.width)
        with f.loop(0, self.sums.pitch // values.width) as panel:
            values.pack(self.values.at(panel), first, end, panel * values.width)

    def _tile(self, top: Val, row: Val, rows: Val, first: Val, end: Val) -> None:
        """Add the keys `[first, end)` to the sums of `rows` queries, from `row` of the block that starts at `top`."""
        f, (of_keys, of_values), done = self.f, self.tiles, self.f.label()
        with f.scope():
            if self.schedule.skips:
                self._skip_if_weightless(top, row, rows, first, end, done)
            features = self.task.dim(self.feature.count)
            self._multiply(of_keys, self.queries, row, features, self.keys, end - first, self.scores.at(0), False)
            # Apart, so that one row's maximum is found while the next is scored.
            for step in (self._score, self._weigh):
                with f.loop(0, rows) as number:
                    f.known[self.query] = top + row + number
                    step(number, row + number, first, end)
            columns = self.task.dim(self.column.count)
            self._multiply(of_values, self.scores, 0, end - first, self.values, columns, self.sums.at(row), True)
        f.place(done)

    def _multiply(
        self, tile: Tile, left: _Rows, row: Operand, depth: Val, panels: _Rows, columns: Val, target: Val, adds: bool
    ) -> None:
        f, width = self.f, tile.vectors * tile.lanes
        for position in range(tile.rows):
            self.table.set_word(position, left.at(row + position))
        with f.loop(0, columns.ceildiv(width)) as number:
            panel, sums = panels.at(number), target.at(number * width, "float")
            arguments = (self.table, 0, 1, 0, depth, panel, sums, f.const(adds, "i1"), panel, 0)
            f.call(microkernel(f.module, tile), "void", *arguments)

    def _each_vector(self, number: Operand, first: Val, end: Val) -> Iterator[Val]:
        """Sweep the keys of the stretch, giving their place in a row of the scores."""
        self.task.evaluator.hoist([self.score])
        f, evaluator, lanes = self.f, self.task.evaluator, self.lanes
        split = end - end % lanes
        for begin, limit in [(first, split), (split, end)][: 1 if self.key.count % lanes == 0 else 2]:
            with f.loop(begin, limit, lanes) as f.known[self.key]:
                mask = evaluator.first_lanes(end - split, lanes) if begin is split else None
                evaluator.lanes = Lanes(self.key, lanes, mask)
                yield self.scores.at(number, f.known[self.key] - first)
        evaluator.lanes = None

    def _score_of(self, product: Val) -> Val:
        """A lane past the last key scores minus infinity."""
        evaluator = self.task.evaluator
        with self.f.scope():
            self.f.known[self.product] = product
            score = evaluator.value(self.score).splat(self.lanes)
        return score if evaluator.mask is None else evaluator.mask.select(score, -math.inf)

    def _score(self, number: Val, row: Val, first: Val, end: Val) -> None:
        before = self.greatest.at(row).load("float")
        greatest = Variable(before.splat(self.lanes))
        for place in self._each_vector(number, first, end):
            place.store(score := self._score_of(place.load("float", self.lanes)))
            greatest.set(greatest.get().max(score))
        self.greatest.at(row).store(after := greatest.get().fold(Val.max))
        with self.f.when(after > before):
            scale = exp_nonpositive((before - after).splat(self.lanes))
            places = [self.totals.at(row), *(self.sums.at(row, at) for at in range(0, self.sums.pitch, self.lanes))]
            for place in places:
                place.store(place.load("float", self.lanes) * scale)

    def _weigh(self, number: Val, row: Val, first: Val, end: Val) -> None:
        greatest = self.greatest.at(row).load("float").splat(self.lanes)
        total = Variable(self.f.const(0, "float", self.lanes))
        for place in self._each_vector(number, first, end):
            place.store(weight := exp_nonpositive(place.load("float", self.lanes) - greatest))
            total.set(total.get() + weight)
        self.totals.at(row).store(self.totals.at(row).load("float", self.lanes) + total.get())

    def _skip_if_weightless(self, top: Val, row: Val, rows: Val, first: Val, end: Val, done: str) -> None:
        """Jump to `done` if every weight is 0 even for the extreme products, and no value could make a NaN of that."""
        f, needed = self.f, self.f.label()
        largest = self.largest.get().fold(Val.max).bitcast("float")
        bound = largest * largest * self.task.dim(2 * self.feature.count).convert("sitofp", "float")
        f.jump(needed, ~(bound < math.inf))
        with f.loop(0, rows) as number:
            f.known[self.query] = top + row + number
            greatest = self.greatest.at(row + number).load("float")
            for _ in self._each_vector(0, first, end):
                high, low = (self._score_of(extreme) - greatest < EXP_UNDERFLOW for extreme in (bound, -bound))
                f.jump(needed, (~(high & low)).any())
        f.jump(done)
        f.place(needed)

    def _finish(self, top: Val, height: Val) -> None:
        task, f, evaluator = self.task, self.f, self.task.evaluator
        with f.loop(0, height) as row:
            f.known[self.query] = top + row
            total = self.totals.at(row).load("float", self.lanes).fold(Val.__add__)
            scale = (task.dim(self.key.count) > 0).select(1.0 / total, 0.0)
            evaluator.hoist(self.store.roots)
            widths = evaluator.widths(self.store.roots, 1)
            for lanes in evaluator.sweep(self.column, widths, 0, task.dim(self.column.count)):
                f.known[self.accumulated] = self.sums.at(row, f.known[self.column]).load("float", lanes) * scale
                emit_store(task, self.store)
