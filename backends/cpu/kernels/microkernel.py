"""The register tile at the heart of matmul and convolution. One copy serves every kernel of a module."""

from __future__ import annotations

import functools
import itertools
from typing import NamedTuple

from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.cpu.kernels.multipliers import Multiplier, folded, multiplier_of
from graphkiln.backends.llvm.code import Function, Module, Variable
from graphkiln.backends.llvm.formats import memory_type
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.contractions import lane_bytes
from graphkiln.dialects.loop.schedules.cpu import RegisterTiled
from graphkiln.dialects.loop.target import CACHE_LINE
from graphkiln.ir.core import Operation


class Tile(NamedTuple):
    """`rows` by `vectors` registers of sums, each for `lanes` columns."""

    element: str
    lanes: int
    rows: int
    vectors: int
    unroll: int
    sums_in_flight: int
    multiplier: Multiplier
    stride: int = 1
    """From one element of a row of the left side to the next."""
    skips: bool = False
    """Whether a tap is left out if all its rows point to the module's zeros."""
    pitch: int = 0
    """From one row of the sums to the next in memory, unless they lie back to back."""
    prefetch: int = 0
    """The cache lines that each trip asks for."""
    streams: int = 1
    """If above 1, a trip takes one step in each of this many parts of the panel."""


def tile_of(op: Operation, schedule: RegisterTiled, isa: Isa, stride: int = 1) -> Tile:
    """The full tile of a packed contraction."""
    element, lanes = memory_type(op.attrs["accumulate"]), isa.vector_bytes // lane_bytes(op.operands[1])
    steps, skips = (schedule.unroll, schedule.sums_in_flight), op.attrs.get("skips_padding", False)
    return Tile(element, lanes, *schedule.tile, *steps, multiplier_of(op, isa), stride, skips)


def microkernel(module: Module, shape: Tile) -> str:
    """The name of `void (table, table_stride, taps, first, depth, panel, tile, resume, ahead, ahead_step)`.

    For each tap, `table` points to the rows of the left side. Elements `[first, first + depth)` of those are
    multiplied with the next `depth` rows of `panel`, and added to `tile` if `resume`, or else to zero. Meanwhile
    memory from `ahead` on is fetched into the cache, `ahead_step` bytes for each unrolled step.
    """
    element, lanes, rows, vectors = shape[:4]
    pitch = shape.pitch or vectors * lanes
    unusual = {field: value for field, value in shape._asdict().items() if value != Tile._field_defaults.get(field)}
    details = (f".{key}{value:d}" for key, value in unusual.items() if key not in (*Tile._fields[:4], "multiplier"))
    name = f"tile.{shape.multiplier.name}.{rows}x{vectors}{''.join(details)}"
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
        wanted = shape.multiplier.latency * shape.sums_in_flight // len(cells)
        zero = f.const(0, shape.element, shape.lanes * shape.multiplier.sums_in_a_lane)
        self.copies = [{cell: Variable(zero) for cell in cells} for _ in range(min(max(wanted, 1), shape.unroll))]

    def total(self, row: int, vector: int) -> Val:
        first, *others = (totals[row, vector].get() for totals in self.copies)
        total = sum(others, first)
        return folded(total) if self._shape.multiplier.sums_in_a_lane > 1 else total

    def add_products(self, *operands: Val, prefetch: tuple[Variable, Val] | None = None) -> None:
        """The operands are the first six of `microkernel`."""
        f, shape, (table, table_stride, taps, first, depth, panel) = self._f, self._shape, operands
        stride, width, word = shape.stride, shape.vectors * shape.lanes, shape.multiplier.right
        steps = shape.streams if shape.streams > 1 else shape.unroll
        weights, trips, end = Variable(panel), depth // steps, (first + depth) * stride
        apart, advance = (trips, 1) if shape.streams > 1 else (f.const(1), steps)
        with f.loop(0, taps) as tap:
            starts = [table.word(tap * table_stride + row, "ptr") for row in range(shape.rows)]
            following, top = f.label(), weights.get()
            if shape.skips:
                zeros = f.symbol(f.module.zeros(CACHE_LINE))
                f.jump(following, functools.reduce(Val.__and__, (start.eq(zeros) for start in starts)))
            with f.loop(first * stride, (first + trips * advance) * stride, advance * stride) as k:
                if prefetch is not None:
                    fetched, pace = prefetch
                    for line in range(shape.prefetch):
                        fetched.get().at(line * CACHE_LINE).prefetch(locality=2)
                    fetched.set(fetched.get().at(pace))
                self._multiply(starts, k, weights.get(), [apart * step for step in range(steps)])
                weights.set(weights.get().at(advance * width, word))
            weights.set(top.at(trips * (steps * width), word))
            with f.loop((first + trips * steps) * stride, end, stride) as k:
                self._multiply(starts, k, weights.get(), [f.const(0)])
                weights.set(weights.get().at(width, word))
            f.place(following)
            weights.set(top.at(depth * width, word))

    def _multiply(self, starts: list[Val], k: Val, right: Val, steps: list[Val]) -> None:
        shape, how = self._shape, self._shape.multiplier
        for step, totals in zip(steps, itertools.cycle(self.copies)):
            for left_factor, right_factor in how.factors:
                line = right.at(step * (shape.vectors * shape.lanes), how.right)
                places = (line.at(vector * shape.lanes, how.right) for vector in range(shape.vectors))
                columns = [right_factor(place.load(how.right, shape.lanes)) for place in places]
                for row, start in enumerate(starts):
                    element = start.at(k, how.left).at(step * shape.stride, how.left).load(how.left)
                    left = left_factor(element.splat(shape.lanes))
                    for vector, column in enumerate(columns):
                        totals[row, vector].set(how.multiply_add(left, column, totals[row, vector].get()))
                if len(how.factors) > 1:  # keeping loads for the other half would spill
                    self._f.do('fence syncscope("singlethread") seq_cst')
