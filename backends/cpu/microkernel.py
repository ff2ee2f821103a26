"""The register tile at the heart of matmul and convolution. One copy serves every kernel of a module."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.llvm.code import Module, Variable
from graphkiln.backends.llvm.values import Val, bits_of
from graphkiln.ir.types import DType

UNROLL = 4
_CACHE_LINE = 64
_SUMS_IN_FLIGHT = 8
"""Two multiply-add units, each four cycles deep."""


class Tile(NamedTuple):
    """`rows` by `vectors` registers of sums. Neighbours in a row of the left side are `stride` elements apart.

    With `pairs`, each element of both sides holds two bf16 numbers, for two steps of the sum. They are multiplied by
    one instruction (`"dot"`), or each half is widened by itself (`"widen"`).
    """

    element: str
    lanes: int
    rows: int
    vectors: int
    stride: int = 1
    pairs: str = ""


def pairing(packed: DType, isa: Isa) -> str:
    """`Tile.pairs` for a packed matrix of this type."""
    return "" if packed.is_float else "dot" if isa.has_bf16 else "widen"


def prefetched_bytes(row_bytes: int) -> int:
    """The most that one unrolled step fetches ahead."""
    return max(row_bytes // 2 // _CACHE_LINE, 1) * _CACHE_LINE


def _dot_pairs(left: Val, right: Val, total: Val) -> Val:
    f, halves = total.f, f"<{2 * total.lanes} x bfloat>"
    a, b = (f.emit(f"bitcast {side} to {halves}", "bfloat", 2 * total.lanes) for side in (left, right))
    return f.call(f"llvm.x86.avx512bf16.dpbf16ps.{32 * total.lanes}", "float", total, a, b, lanes=total.lanes)


_HALVES: tuple[Callable[[Val], Val], ...] = (
    lambda pair: (pair.bitcast("i32") << 16).bitcast("float"),
    lambda pair: (pair.bitcast("i32") & -0x10000).bitcast("float"),
)


def microkernel(module: Module, shape: Tile) -> str:
    """The name of `void (table, table_stride, taps, first, depth, panel, tile, resume, ahead, ahead_step)`.

    For each tap, `table` points to the rows of the left side. Elements `[first, first + depth)` of those are
    multiplied with the next `depth` rows of `panel`, and added to `tile` if `resume`, or else to zero. Meanwhile
    memory from `ahead` on is fetched into the cache, `ahead_step` bytes for each unrolled step.
    """
    element, lanes, rows, vectors, stride, pairs = shape
    name = f"tile.{pairs or element}.{rows}x{vectors}.{stride}"
    if name in module.functions:
        return name
    parameters = ["ptr", "i64", "i64", "i64", "i64", "ptr", "ptr", "i1", "ptr", "i64"]
    f = module.define(name, "void", parameters, attributes="noinline")
    table, table_stride, taps, first, depth, panel, tile, resume, ahead, ahead_step = f.arguments
    width = vectors * lanes
    cells = [(row, vector) for row in range(rows) for vector in range(vectors)]
    copies = min(max((2 if pairs == "dot" else 1) * _SUMS_IN_FLIGHT // len(cells), 1), UNROLL)
    sums = [{cell: Variable(f.const(0, element, lanes)) for cell in cells} for _ in range(copies)]
    with f.when(resume):
        for row, vector in cells:
            sums[0][row, vector].set(tile.at(row * width + vector * lanes, element).load(element, lanes))
    weights, fetched = Variable(panel), Variable(ahead)
    multiply_add = _dot_pairs if pairs == "dot" else Val.fma

    def multiply(starts: list[Val], k: Val, steps: int) -> None:
        right = weights.get()
        for step in range(steps):
            totals = sums[step % copies]
            for part in _HALVES if pairs == "widen" else (lambda whole: whole,):
                places = (right.at(step * width + vector * lanes, element) for vector in range(vectors))
                columns = [part(place.load(element, lanes)) for place in places]
                for row, start in enumerate(starts):
                    left = part(start.at(k, element).at(step * stride, element).load(element).splat(lanes))
                    for vector, column in enumerate(columns):
                        totals[row, vector].set(multiply_add(left, column, totals[row, vector].get()))
                if pairs == "widen":
                    f.do('fence syncscope("singlethread") seq_cst')  # keeping loads for the other half would spill
        weights.set(right.at(steps * width, element))

    end = (first + depth) * stride
    split = end - depth % UNROLL * stride
    with f.loop(0, taps) as tap:
        starts = [table.word(tap * table_stride + row, "ptr") for row in range(rows)]
        with f.loop(first * stride, split, UNROLL * stride) as k:
            for offset in range(0, prefetched_bytes(width * bits_of(element) // 8), _CACHE_LINE):
                fetched.get().at(offset).prefetch(locality=2)
            fetched.set(fetched.get().at(ahead_step))
            multiply(starts, k, UNROLL)
        with f.loop(split, end, stride) as k:
            multiply(starts, k, 1)
    for row, vector in cells:
        first_sum, *others = (totals[row, vector].get() for totals in sums)
        tile.at(row * width + vector * lanes, element).store(sum(others, first_sum))
    return name
