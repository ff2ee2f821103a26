"""The pointers through which a product reads its left side: an indirect convolution, with no im2col."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

from graphkiln.backends.cpu.kernels.evaluator import Lanes, bind_loops
from graphkiln.backends.cpu.kernels.tasks import Task
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.formats import memory_type
from graphkiln.backends.llvm.values import Operand, Val
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.products import Product
from graphkiln.dialects.prim.views import flatten_index
from graphkiln.ir import dims
from graphkiln.ir.dims import Dim

_POINTER_BYTES = 8


class PointerTable:
    """For each tap, the addresses of a block of at most `rows` rows. Padding is `row_bytes` of zeros."""

    def __init__(self, task: Task, product: Product, rows: int, row_bytes: Dim, unroll_taps: bool) -> None:
        self._task, self._product, self._row_bytes, self._unroll_taps = task, product, row_bytes, unroll_taps
        self._along = next((loop for loop in reversed(product.coordinates) if loop.count != 1), product.coordinates[-1])
        lanes = task.evaluator.vector_bytes // _POINTER_BYTES
        is_regular = dims.linear_coefficient(product.start, self._along) is not None
        fills_vectors = not dims.known_le(self._along.count + 1, lanes) and rows >= lanes
        self._lanes = lanes if is_regular and fills_vectors else 1
        self.pitch = rows + self._lanes - 1
        """From one tap to the next. A vector of pointers may overrun the block."""
        self._table, self._first = task.f.stack("ptr", self.pitch * product.taps), Variable(task.f.const(0))

    def at(self, row: Val, tap: Operand = 0) -> Val:
        return self._table.at(row - self._first.get() + tap * self.pitch, "ptr")

    def fill(self, first: Val, inside: Val, end: Val) -> None:
        """The rows from `inside` to `end` repeat the one before, so that a tile which is not full can be multiplied."""
        task, f, product, along = self._task, self._task.f, self._product, self._along
        self._first.set(first)
        row = Variable(first)
        with f.scope():
            bind_loops(product.coordinates, first)
            counters = {loop: Variable(f.known[loop]) for loop in product.coordinates}
        with f.forever() as filled:
            f.jump(filled, (top := row.get()) >= inside)
            place = {loop: counter.get() for loop, counter in counters.items()}
            run = (inside - top).min(task.dim(along.count) - place[along])
            with f.loop(0, run, self._lanes) as step:
                f.known.update(place | {along: place[along] + step})
                task.evaluator.lanes = Lanes(along, self._lanes, None) if self._lanes > 1 else None
                self._point(top + step)
            task.evaluator.lanes = None
            row.set(top + run)
            carry = f.const(1, "i1")  # counting as an odometer does spares the divisions
            for loop in reversed(product.coordinates):
                following = place[loop] + (run if loop is along else carry.convert("zext", "i64"))
                carry = following.eq(task.dim(loop.count))
                counters[loop].set(carry.select(0, following))
        with f.loop(inside, end) as spare, f.loop(0, product.taps) as tap:
            self.at(spare, tap).store(self.at(inside - 1, tap).load("ptr"))

    def _point(self, row: Val) -> None:
        f, window = self._task.f, self._product.window
        if self._unroll_taps:
            for number, tap in enumerate(itertools.product(*(range(axis.taps) for axis in window))):
                self.at(row, number).store(self._address(tap))
            return
        taps = [Loop(3 + position, axis.taps) for position, axis in enumerate(window)]
        with f.loop(0, self._product.taps) as counter:
            bind_loops(taps, counter)
            self.at(row, counter).store(self._address(taps))

    def _address(self, tap: Sequence[Dim]) -> Val:
        f, evaluator, x, window = self._task.f, self._task.evaluator, self._product.source, self._product.window
        reach, element = [step * axis.dilation for step, axis in zip(tap, window)], memory_type(x.dtype)
        address = evaluator.arguments[x.index].at(evaluator.dim(self._product.start), element)
        if window:
            address = address.at(evaluator.dim(flatten_index((0, *reach, 0), x.shape)), element)
        tests = [
            evaluator.dim(axis.corner + step).compare("ult", evaluator.dim(axis.extent))
            for step, axis in zip(reach, window)
            if axis.is_padded
        ]
        if tests:
            assert isinstance(self._row_bytes, int)
            address = functools.reduce(Val.__and__, tests).select(address, f.symbol(f.module.zeros(self._row_bytes)))
        return address.splat(self._lanes)
