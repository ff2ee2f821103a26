"""Packs a matrix that is not a constant while it is multiplied.

Each thread makes the stretch that it is about to use, on its own stack. A kernel of its own would send the whole matrix
through memory once more, and from one core's cache to another's.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from graphkiln.backends.cpu.kernels.evaluator import Lanes
from graphkiln.backends.cpu.kernels.tasks import Task
from graphkiln.backends.cpu.kernels.transposes import turned_over
from graphkiln.backends.llvm.values import Operand, Val
from graphkiln.dialects.loop.formulas import Formula
from graphkiln.dialects.loop.indexing import Loop


@dataclass
class PanelPacker:
    """Copies the matrix that has `element` at each `row` and `column`, in panels of `width` columns."""

    task: Task
    element: Formula
    row: Loop
    column: Loop
    lanes: int
    width: int
    by_columns: bool
    """Whether it reads squares and turns them over. Rows then start at a multiple of `lanes`, and overrun to one."""
    see: Callable[[Val], None] = lambda vector: None
    """Is given each vector that is read."""

    def pack(self, panel: Val, first: Val, end: Val, left: Operand = 0) -> Val:
        """Put in `panel` the rows `[first, end)` from the column `left` on. Vectors past the last column stay unset."""
        f, evaluator = self.task.f, self.task.evaluator

        def put(row: Val, column: Operand, vector: Val) -> None:
            panel.at((row - first) * self.width + column, vector.element).store(vector)

        with f.scope():
            evaluator.hoist([self.element])
            (self._turn_squares if self.by_columns else self._copy_rows)(put, first, end, f.integer(left))
        evaluator.lanes = None
        return panel

    def _vector(self, row: Val, column: Val, along: Loop, end: Val) -> Val:
        f, evaluator = self.task.f, self.task.evaluator
        with f.scope():
            f.known[self.row], f.known[self.column] = row, column
            mask = None if along.count % self.lanes == 0 else evaluator.first_lanes(end - f.known[along], self.lanes)
            evaluator.lanes = Lanes(along, self.lanes, mask)
            self.see(vector := evaluator.value(self.element).splat(self.lanes))
            return vector

    def _if_inside(self, column: Val) -> contextlib.AbstractContextManager[None]:
        f, count = self.task.f, self.column.count
        return f.scope() if count % self.width == 0 else f.when(column < self.task.dim(count))

    def _copy_rows(self, put: Callable[[Val, Operand, Val], None], first: Val, end: Val, left: Val) -> None:
        columns = self.task.dim(self.column.count)
        with self.task.f.loop(first, end) as row:
            for step in range(0, self.width, self.lanes):
                with self._if_inside(left + step):
                    put(row, step, self._vector(row, left + step, self.column, columns))

    def _turn_squares(self, put: Callable[[Val, Operand, Val], None], first: Val, end: Val, left: Val) -> None:
        f, lanes, count = self.task.f, self.lanes, self.column.count
        with f.loop(0, self.width, lanes) as step, self._if_inside(left + step), f.loop(first, end, lanes) as top:
            columns = [left + step + lane for lane in range(lanes)]
            if count % lanes != 0:
                columns = [column.min(self.task.dim(count - 1)) for column in columns]
            for lane, row in enumerate(turned_over([self._vector(top, at, self.row, end) for at in columns])):
                put(top + lane, step, row)
