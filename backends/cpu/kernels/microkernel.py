"""The register tile at the heart of matmul and convolution. One copy serves every kernel of a module."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.llvm.code import Function, Module, Variable
from graphkiln.backends.llvm.formats import memory_type
from graphkiln.backends.llvm.values import Val, bits_of
from graphkiln.dialects.loop.contractions import PLAIN
from graphkiln.dialects.loop.schedules.cpu import RegisterTiled
from graphkiln.ir.core import Operation

_CACHE_LINE = 64


class Tile(NamedTuple):
    """`rows` by `vectors` registers of sums. Neighbours in a row of the left side are `stride` elements apart.

    With `pairs`, each element of both sides holds two bf16 numbers, for two steps of the sum. They are multiplied by
    one instruction (`"dot"`), or each half is widened by itself (`"widen"`). With `skips`, a tap is left out if all its
    rows point to the module's zeros. In memory its rows are `pitch` elements apart, or else back to back.
    """

    element: str
    lanes: int
    rows: int
    vectors: int
    unroll: int
    sums_in_flight: int
    stride: int = 1
    pairs: str = ""
    skips: bool = False
    pitch: int = 0


def tile_of(op: Operation, schedule: RegisterTiled, isa: Isa, stride: int = 1) -> Tile:
    """The full tile of a packed contraction."""
    sums, skips = op.attrs["accumulate"], op.attrs.get("skips_padding", False)
    pairs = "" if op.attrs["packing"] == PLAIN else "dot" if isa.has_bf16 else "widen"
    steps = (schedule.unroll, schedule.sums_in_flight, stride)
    return Tile(memory_type(sums), isa.vector_bytes // sums.size, *schedule.tile, *steps, pairs, skips)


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
    element, lanes, rows, vectors, unroll, sums_in_flight, stride, pairs, skips, pitch = shape
    pitch = pitch or vectors * lanes
    steps = f"stride{stride}.pitch{pitch}.unroll{unroll}.sums{sums_in_flight}{'.skipping' * skips}"
    name = f"tile.{pairs or element}.{rows}x{vectors}.{steps}"
    if name in module.functions:
        return name
    parameters = ["ptr", "i64", "i64", "i64", "i64", "ptr", "ptr", "i1", "ptr", "i64"]
    f = module.define(name, "void", parameters, attributes="noinline")
    *operands, tile, resume, ahead, ahead_step = f.arguments

    def place(row: int, vector: int) -> Val:
        return tile.at(row * pitch + vector * lanes, element)

    sums = Sums(f, shape)
    sums.add_products(*operands, prefetch=(Variable(ahead), ahead_step))
    totals = {cell: Variable(sums.total(*cell)) for cell in sums.copies[0]}
    with f.when(resume):  # only now, so that a long sum goes in blocks and no term is lost against a large total
        for cell, total in totals.items():
            total.set(total.get() + place(*cell).load(element, lanes))
    for cell, total in totals.items():
        place(*cell).store(total.get())
    return name


class Sums:
    """The registers of a tile, which start as zeros. A small tile has several copies, to keep the multipliers busy."""

    def __init__(self, f: Function, shape: Tile) -> None:
        self._f, self._shape = f, shape
        cells = [(row, vector) for row in range(shape.rows) for vector in range(shape.vectors)]
        copies = min(max((2 if shape.pairs == "dot" else 1) * shape.sums_in_flight // len(cells), 1), shape.unroll)
        zero = f.const(0, shape.element, shape.lanes)
        self.copies = [{cell: Variable(zero) for cell in cells} for _ in range(copies)]

    def total(self, row: int, vector: int) -> Val:
        first, *others = (totals[row, vector].get() for totals in self.copies)
        return sum(others, first)

    def add_products(self, *operands: Val, prefetch: tuple[Variable, Val] | None = None) -> None:
        """The operands are the first six of `microkernel`."""
        f, (table, table_stride, taps, first, depth, panel) = self._f, operands
        element, lanes, rows, vectors, unroll, _, stride, _, skips, _ = self._shape
        weights, end = Variable(panel), (first + depth) * stride
        split = end - depth % unroll * stride
        with f.loop(0, taps) as tap:
            starts = [table.word(tap * table_stride + row, "ptr") for row in range(rows)]
            following = f.label()
            if skips:
                zeros = f.symbol(f.module.zeros(_CACHE_LINE))
                with f.when(functools.reduce(Val.__and__, (start.eq(zeros) for start in starts))):
                    weights.set(weights.get().at(depth * vectors * lanes, element))
                    f.jump(following)
            with f.loop(first * stride, split, unroll * stride) as k:
                if prefetch is not None:
                    fetched, step = prefetch
                    for offset in range(0, prefetched_bytes(vectors * lanes * bits_of(element) // 8), _CACHE_LINE):
                        fetched.get().at(offset).prefetch(locality=2)
                    fetched.set(fetched.get().at(step))
                self._multiply(starts, k, weights, unroll)
            with f.loop(split, end, stride) as k:
                self._multiply(starts, k, weights, 1)
            f.place(following)

    def _multiply(self, starts: list[Val], k: Val, weights: Variable, steps: int) -> None:
        element, lanes, _, vectors, _, _, stride, pairs, *_ = self._shape
        right, multiply_add = weights.get(), _dot_pairs if pairs == "dot" else Val.fma
        for step in range(steps):
            totals = self.copies[step % len(self.copies)]
            for part in _HALVES if pairs == "widen" else (lambda whole: whole,):
                places = (right.at((step * vectors + vector) * lanes, element) for vector in range(vectors))
                columns = [part(place.load(element, lanes)) for place in places]
                for row, start in enumerate(starts):
                    left = part(start.at(k, element).at(step * stride, element).load(element).splat(lanes))
                    for vector, column in enumerate(columns):
                        totals[row, vector].set(multiply_add(left, column, totals[row, vector].get()))
                if pairs == "widen":  # keeping loads for the other half would spill
                    self._f.do('fence syncscope("singlethread") seq_cst')
        weights.set(right.at(steps * vectors * lanes, element))
