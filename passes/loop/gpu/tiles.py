"""Chooses a product's tiles, and whether to split its sum, so that the card's multiprocessors finish soonest."""

from __future__ import annotations

import math
from dataclasses import replace

from graphkiln.dialects.loop import formulas
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.schedules.gpu import Gemm, SmallTile, Split, grid_of
from graphkiln.dialects.loop.sides import Operand, Sides
from graphkiln.dialects.loop.target import GpuTarget
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import F64
from graphkiln.passes.loop.gpu import tuning


def with_best_tiles(schedule: Gemm, op: Operation, sides: Sides, steps: Dim, target: GpuTarget) -> Gemm:
    """Unknown sizes get the best tile for a large product, and a small one for the launch to fall back on."""

    def cost(tile: tuple[int, int]) -> int:
        return _area(tile) + tuning.COST_OF_A_FETCH[schedule.multiplier] * sum(tile)

    def time(tile: tuple[int, int]) -> int:
        """The busiest multiprocessor's."""
        blocks = dims.product(grid_of(tile, *usual))
        assert isinstance(blocks, int)
        return -(-blocks // target.multiprocessors) * cost(tile)

    counts, largest = [loop.count for loop in sides.loops], _largest_area(op, steps, target)
    usual = [count if isinstance(count, int) else tuning.UNKNOWN_EXTENT for count in counts]
    has_registers = schedule.multiplier == "mma" and all(map(_is_simple, sides.operands))
    tilings = tuning.TILES_FOR_TENSOR_CORES if has_registers else tuning.TILES
    fitting = [t for t in tilings if _area(t[0]) <= largest and schedule.shared_bytes(op, t[0]) <= target.shared_bytes]
    tile, warps = min(fitting, key=lambda tiling: time(tiling[0]))
    small_tile, small_warps = tuning.SMALL_TILE
    if usual == counts or _area(tile) <= _area(small_tile):
        return replace(schedule, tile=tile, warps=warps)
    # With no more large tiles than this, the small ones that cover them are done before one large one is.
    most = target.multiprocessors * cost(tile) * _area(small_tile) // (cost(small_tile) * _area(tile))
    return replace(schedule, tile=tile, warps=warps, small=SmallTile(small_tile, small_warps, max(most, 1)))


def with_split(schedule: Gemm, sides: Sides, target: GpuTarget) -> Gemm:
    depth, tile = sides.operands[0].summed.count, (schedule.small or schedule).tile
    on_each = 1 if dims.known_le(depth + 1, tuning.LONG_SUM) else 2
    split = Split(on_each * target.multiprocessors, tuning.SHORTEST_PART)
    fewest = dims.product(grid_of(tile, *(loop.count if isinstance(loop.count, int) else 1 for loop in sides.loops)))
    is_small = _area(tile) <= _area(tuning.SMALL_TILE[0])
    return replace(schedule, split=split) if is_small and split.parts(fewest, depth) != 1 else schedule


def _is_simple(x: Operand) -> bool:
    """Whether fetching it leaves room for 64 x 64 sums: it has no padding, or that of an image of known size."""
    tests = [f for f in formulas.walk([x.element]) if isinstance(f, formulas.Position) and f.dim != 0]
    is_known = all(isinstance(symbol, Loop) for test in tests for symbol in dims.symbols_of(test.dim))
    return is_known and len(tests) <= tuning.MOST_MARGINS


def _area(tile: tuple[int, int]) -> int:
    return tile[0] * tile[1]


def _largest_area(op: Operation, steps: Dim, target: GpuTarget) -> float:
    if op.operands[0].dtype == F64:
        return _area(tuning.SMALL_TILE[0])
    if not target.is_ampere_or_later:
        return tuning.LARGEST_TILE_WITHOUT_COPIES
    return tuning.LARGEST_SHARING_TILE if dims.known_le(steps + 1, tuning.SHORTEST_LONE_SUM) else math.inf
