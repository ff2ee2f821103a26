"""Packs the right side of a matmul while it is multiplied, if that side is not a constant.

Each thread makes the stretch that it is about to use, on its own stack. A kernel of its own would send the whole matrix
through memory once more, and from one core's cache to another's.
"""

from __future__ import annotations

from graphkiln.backends.cpu.kernels.evaluator import Lanes
from graphkiln.backends.cpu.kernels.tasks import Task
from graphkiln.backends.cpu.kernels.transposes import turned_over
from graphkiln.backends.llvm.formats import memory_type
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.products import panel_element
from graphkiln.dialects.loop.schedules.cpu import Gemm
from graphkiln.ir.core import Value


class PanelPacker:
    """`packed` is a chain of views and pads in the kernel. A stretch starts at a multiple of `lanes`."""

    def __init__(self, task: Task, packed: Value, batch: Loop, lanes: int, schedule: Gemm) -> None:
        self._task, self._lanes, self._element = task, lanes, memory_type(packed.dtype)
        self._width = lanes * schedule.tile[1]
        (self._panel, self._row, self._column), self._value = panel_element(packed, batch)
        self._stretch = task.f.stack(self._element, (schedule.depth_step + lanes) * self._width)
        self._fill = self._turn_squares if schedule.transpose_panels else self._copy_rows

    def pack(self, panel: Val, first: Val, end: Val) -> Val:
        """The address of rows `[first, end)` of the panel, in the batch that the task is at."""
        f, evaluator = self._task.f, self._task.evaluator
        with f.scope():
            f.known[self._panel] = panel
            evaluator.hoist([self._value])
            self._fill(first, end)
        evaluator.lanes = None
        return self._stretch

    def _vector(self, row: Val, column: Val, along: Loop, mask: Val | None = None) -> Val:
        f, evaluator = self._task.f, self._task.evaluator
        with f.scope():
            f.known[self._row], f.known[self._column] = row, column
            evaluator.lanes = Lanes(along, self._lanes, mask)
            return evaluator.value(self._value).splat(self._lanes)

    def _place(self, row: Val, column: Val) -> Val:
        return self._stretch.at(row * self._width + column, self._element)

    def _copy_rows(self, first: Val, end: Val) -> None:
        f = self._task.f
        with f.loop(first, end) as row:
            for column in map(f.const, range(0, self._width, self._lanes)):
                self._place(row - first, column).store(self._vector(row, column, self._column))

    def _turn_squares(self, first: Val, end: Val) -> None:
        f, lanes = self._task.f, self._lanes
        with f.loop(0, self._width, lanes) as left, f.loop(first, end, lanes) as top:
            mask = None if self._row.count % lanes == 0 else self._task.evaluator.first_lanes(end - top, lanes)
            columns = [self._vector(top, left + lane, self._row, mask) for lane in range(lanes)]
            for lane, row in enumerate(turned_over(columns)):
                self._place(top - first + lane, left).store(row)
