"""The register tile at the heart of matmul and convolution. One copy serves every kernel of a module."""

from __future__ import annotations

from graphkiln.backends.llvm.code import Module, Variable
from graphkiln.backends.llvm.values import Val, bits_of

UNROLL = 4
_CACHE_LINE = 64
_SUMS_IN_FLIGHT = 8
"""Two multiply-add units, each four cycles deep."""


def prefetched_bytes(row_bytes: int) -> int:
    """The most that one unrolled step fetches ahead."""
    return max(row_bytes // 2 // _CACHE_LINE, 1) * _CACHE_LINE


def microkernel(module: Module, element: str, rows: int, lanes: int, vectors: int) -> str:
    """The name of `void (table, table_stride, taps, first, depth, panel, tile, resume, ahead, ahead_step)`.

    For each tap, `table` points to `rows` rows of the left side. Elements `[first, first + depth)` of those are
    multiplied with the next `depth` rows of `panel`, and added to `tile` if `resume`, or else to zero. Meanwhile
    memory from `ahead` on is fetched into the cache, `ahead_step` bytes for each unrolled step.
    """
    name = f"tile.{element}.{rows}x{vectors}"
    if name in module.functions:
        return name
    parameters = ["ptr", "i64", "i64", "i64", "i64", "ptr", "ptr", "i1", "ptr", "i64"]
    f = module.define(name, "void", parameters, attributes="noinline")
    table, table_stride, taps, first, depth, panel, tile, resume, ahead, ahead_step = f.arguments
    width = vectors * lanes
    cells = [(row, vector) for row in range(rows) for vector in range(vectors)]
    copies = min(max(_SUMS_IN_FLIGHT // len(cells), 1), UNROLL)
    sums = [{cell: Variable(f.const(0, element, lanes)) for cell in cells} for _ in range(copies)]
    with f.when(resume):
        for row, vector in cells:
            sums[0][row, vector].set(tile.at(row * width + vector * lanes, element).load(element, lanes))
    weights, fetched = Variable(panel), Variable(ahead)

    def multiply(starts: list[Val], k: Val, steps: int) -> None:
        right = weights.get()
        for step in range(steps):
            totals = sums[step % copies]
            columns = [right.at(step * width + v * lanes, element).load(element, lanes) for v in range(vectors)]
            for row, start in enumerate(starts):
                left = start.at(k, element).at(step, element).load(element).splat(lanes)
                for vector, column in enumerate(columns):
                    totals[row, vector].set(left.fma(column, totals[row, vector].get()))
        weights.set(right.at(steps * width, element))

    end = first + depth
    split = end - depth % UNROLL
    with f.loop(0, taps) as tap:
        starts = [table.word(tap * table_stride + row, "ptr") for row in range(rows)]
        with f.loop(first, split, UNROLL) as k:
            for offset in range(0, prefetched_bytes(width * bits_of(element) // 8), _CACHE_LINE):
                fetched.get().at(offset).prefetch(locality=2)
            fetched.set(fetched.get().at(ahead_step))
            multiply(starts, k, UNROLL)
        with f.loop(split, end) as k:
            multiply(starts, k, 1)
    for row, vector in cells:
        first_sum, *others = (totals[row, vector].get() for totals in sums)
        tile.at(row * width + vector * lanes, element).store(sum(others, first_sum))
    return name
