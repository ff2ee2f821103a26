"""Flash attention: one kernel, with no matrix of scores in memory.

A block takes some queries past all the keys, a tile at a time. For each query it keeps the greatest score so far, and
sums that are scaled by it; when the greatest changes, the sums are rescaled.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.kernels.accesses import Access, write
from graphkiln.backends.ptx.kernels.approximations import exp
from graphkiln.backends.ptx.kernels.evaluator import Evaluator
from graphkiln.backends.ptx.kernels.gemm import result_of
from graphkiln.backends.ptx.kernels.launches import Launcher
from graphkiln.backends.ptx.kernels.multipliers import MULTIPLIERS, Multiplier
from graphkiln.backends.ptx.kernels.points import Point, Step, Team, steps_from
from graphkiln.backends.ptx.kernels.tiles import Tile, fetch
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules.gpu import Attention
from graphkiln.dialects.loop.sides import score_of, sides_of_attention
from graphkiln.dialects.loop.staging import WARP
from graphkiln.ir import dims
from graphkiln.ir.dims import Dim


def emit_attention(launcher: Launcher, nest: Nest, schedule: Attention) -> None:
    _Attention(launcher, nest, schedule).emit()


class _Attention:
    def __init__(self, launcher: Launcher, nest: Nest, schedule: Attention) -> None:
        op, sides = nest.main, sides_of_attention(nest.main)
        self.queries, self.keys, self.values = sides.operands
        self.key, dtype = self.keys.free, op.result.dtype
        self.product, self.score = score_of(op, sides)
        self.result = result_of(nest, sides, schedule.epilogue_width)
        self.kind, self.layouts, self.span = MULTIPLIERS[schedule.multiplier], schedule.layouts(op), schedule.keys
        self.height, self.width = self.layouts[0].free, self.layouts[-1].free
        self.grid = self.result.blocks(self.height, self.width)[:2]
        purpose = f"attention_{dtype}_{schedule.multiplier}"
        self.f = launcher.kernel(purpose, schedule.warps * WARP, dims.product(self.grid))

    def emit(self) -> None:
        f, span = self.f, self.span
        batch, down = f.split(f.block, self.grid)
        top, outer = down * self.height, {self.result.batch: Step(batch)}
        queries, keys, weights, values = (Tile(layout, f.shared(layout.size)) for layout in self.layouts)
        output = self.kind(f, weights.layout, values.layout, 1)
        peers = Team(f, output.lanes_in_a_row)
        greatest = [Variable(f.const(-math.inf, "float")) for _ in output.rows]
        totals = [Variable(f.const(0.0, "float")) for _ in output.rows]
        fetch(f, self.queries, queries, outer, top, 0)()
        fetch(f, self.keys, keys, outer, 0, 0)()
        f.commit_copies()
        tiles = dims.ceildiv(self.key.count, span)
        with f.loop(0, f.dim(tiles)) as counter:
            first = f.index(counter, tiles) * span
            f.await_copies()
            fetch(f, self.values, values, outer, 0, first)()
            f.commit_copies()
            products = self.kind(f, queries.layout, keys.layout, 1)
            products.add_product(queries, keys)
            for number, scores in enumerate(self._scores(products, outer, top, first)):
                row = self._weigh(scores, greatest[number], totals[number], output.sums[number], peers)
                places = [Access(weights.layout.offset(products.rows[number], key)) for key in products.columns]
                write(f, weights.pointer, places, [formats.to_memory(x, self.product.dtype) for x in row])
            f.await_copies()
            fetch(f, self.keys, keys, outer, first + span, 0)()
            f.commit_copies()
            output.add_product(weights, values)
        has_keys = f.dim(self.key.count) > 0
        scales = [has_keys.select(1.0 / peers.total(total.get(), Val.__add__), 0.0) for total in totals]
        sums = [[total.get() * scale for total in row] for row, scale in zip(output.sums, scales)]
        for corner, run in self.result.rows_of_tile(output, sums, (self.height, self.width), (batch, top, 0)):
            self.result.store(f, corner, run)

    def _scores(self, products: Multiplier, outer: Point, top: Dim, first: Dim) -> list[list[Val]]:
        """This thread's scores, by row. A key past the end scores minus infinity."""
        f, query = self.f, self.result.row
        keys = [step for column in products.columns for step in steps_from(f, self.key, first + column)]
        evaluator, rows = Evaluator(f), []
        for row, sums in zip(products.rows, products.sums):
            (step,) = steps_from(f, query, top + row)
            given = [formats.rounded(total.get(), self.product.dtype) for total in sums]
            points = [{**outer, query: step, self.key: key} for key in keys]
            scores = evaluator.values(self.score, points, {self.product: given})
            rows.append([x if key.valid is None else key.valid.select(x, -math.inf) for x, key in zip(scores, keys)])
        return rows

    def _weigh(
        self, scores: Sequence[Val], greatest: Variable, total: Variable, sums: Sequence[Variable], peers: Team
    ) -> list[Val]:
        """The weights of some scores of one row. What the row has summed so far is brought to their scale."""
        before = greatest.get()
        after = peers.total(functools.reduce(Val.max, scores, before), Val.max)
        greatest.set(after)
        shift = after.eq(-math.inf).select(0.0, after)  # keys that are all masked so far weigh 0, not NaN
        weights, scale = [exp(score - shift) for score in scores], exp(before - shift)
        total.set(functools.reduce(Val.__add__, weights, total.get() * scale))
        for item in sums:
            item.set(item.get() * scale)
        return weights
