"""Packs the right side of a matmul while it is multiplied, if that side is not a constant.

Each thread makes the stretch that it is about to use, on its own stack. A kernel of its own would send the whole matrix
through memory once more, and from one core's cache to another's.
"""

from __future__ import annotations

from graphkiln.backends.cpu.kernels.evaluator import Lanes, lane_stride
from graphkiln.backends.cpu.kernels.tasks import Task
from graphkiln.backends.cpu.kernels.transposes import turned_over
from graphkiln.backends.llvm.formats import memory_type
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop import formulas
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.prim.views import unflatten_index
from graphkiln.ir.core import Value
from graphkiln.ir.types import F32

MOST_STRETCH_BYTES = 64 << 10


class PanelPacker:
    """`packed` is a chain of views and pads in the kernel. A stretch starts at a multiple of `lanes`."""

    def __init__(self, task: Task, packed: Value, batch: Loop, lanes: int, most_depth: int) -> None:
        *batch_shape, panels, depth, width = packed.shape
        assert isinstance(width, int)
        self._task, self._lanes, self._width, self._element = task, lanes, width, memory_type(packed.dtype)
        self._panel, self._row, self._column = loops = Loop(1, panels), Loop(2, depth), Loop(3, width)
        self._value = formulas.Formulas().element(packed, (*unflatten_index(batch, tuple(batch_shape)), *loops))
        self._stretch = task.f.stack(self._element, (most_depth + lanes) * width)

    def pack(self, panel: Val, first: Val, end: Val) -> Val:
        """The address of rows `[first, end)` of the panel, in the batch that the task is at."""
        f, evaluator = self._task.f, self._task.evaluator
        with f.scope():
            f.known[self._panel] = panel
            evaluator.hoist([self._value])
            (self._turn_squares if self._lies_in_columns() else self._copy_rows)(first, end)
        evaluator.lanes = None
        return self._stretch

    def _lies_in_columns(self) -> bool:
        offsets = [load.dim for load in formulas.walk([self._value]) if isinstance(load, formulas.Load)]
        return self._value.dtype == F32 and any(
            lane_stride(offset, self._column, self._lanes) not in (0, 1)
            and lane_stride(offset, self._row, self._lanes) == 1
            for offset in offsets
        )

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
