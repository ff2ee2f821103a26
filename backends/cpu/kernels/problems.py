"""A matmul or a convolution as matrix products whose left rows are found through pointers."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from graphkiln.backends.cpu.kernels.evaluator import bind_loops
from graphkiln.backends.cpu.kernels.tasks import Task
from graphkiln.backends.llvm.formats import memory_type
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.indexing import Loop, view_chain
from graphkiln.dialects.prim.primitive import Index
from graphkiln.dialects.prim.views import flatten_index, unflatten_index
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Dim

_MOST_UNROLLED_TAPS = 9


@dataclass(frozen=True)
class Problem:
    """`batch` products of `[row, taps * depth]` with `[taps * depth, column]`."""

    batch: Loop
    row: Loop
    column: Loop
    taps: int
    depth: Dim
    """In rows of the packed matrix."""
    index: Index
    """The anchor's element at those three loops."""
    coordinates: tuple[Loop, ...]
    """The row, as a place in a grid."""
    point_at_row: Callable[[Task, Callable[[Val, Val], None]], None]
    """Given the batch and the coordinates, passes each tap and its address to the callback."""
    stride: int = 1
    skips: bool = False
    """Whether to leave out the taps that are padding for a whole tile."""


def matmul_problem(op: Operation) -> Problem:
    left, packed = op.operands
    batch_shape = packed.shape[:-3]
    row_shape = left.shape[len(batch_shape) : -1]
    batch, row = Loop(0, dims.product(batch_shape)), Loop(1, dims.product(row_shape))
    column = Loop(2, op.attrs["columns"])
    outer = unflatten_index(batch, batch_shape) + unflatten_index(row, row_shape)
    *_, (source, offset) = view_chain(left, (*outer, 0))
    step = Loop(3, left.shape[-1])
    stride = dims.linear_coefficient([*view_chain(left, (*outer, step))][-1][1], step) if step.count != 1 else 1
    assert isinstance(stride, int)

    def point_at_row(task: Task, put: Callable[[Val, Val], None]) -> None:
        put(task.f.const(0), task.evaluator.arguments[source.index].at(task.dim(offset), memory_type(left.dtype)))

    return Problem(batch, row, column, 1, packed.shape[-2], (*outer, column), (row,), point_at_row, stride)


def convolution_problem(op: Operation) -> Problem:
    x, packed = op.operands[:2]
    groups, window = packed.shape[0], list(op.attrs["window"])
    group, row, column = Loop(0, groups), Loop(1, dims.product(op.result.shape[:-1])), Loop(2, op.attrs["columns"])
    image, *position = grid = tuple(Loop(1, count) for count in op.result.shape[:-1])
    skips = op.attrs.get("skips_padding", False)
    # The same pixel of several images meets the padding in the same taps, so those make the best tile.
    coordinates = (*position, image) if skips else grid
    strides, dilations, lows, sizes = (op.attrs[name] for name in ("strides", "dilations", "low", "size"))
    axes = zip(x.shape[1:], window, strides, dilations, lows, sizes)
    padded = [low != 0 or not dims.known_le((n - 1) * s + (k - 1) * d + 1, extent) for extent, k, s, d, low, n in axes]
    depth = channels = x.shape[-1] // groups
    if not isinstance(channels, int):
        padded = [False] * len(padded)  # pack-weights has padded it, since there can be no row of zeros that long
    if window and groups == 1 and dilations[-1] == 1 and not padded[-1]:
        depth, window[-1] = channels * window[-1], 1
    corner = [p * stride - low for p, stride, low in zip(position, strides, lows)]
    start = flatten_index((image, *corner, 0 if groups == 1 else group * channels), x.shape)
    count, element = math.prod(window), memory_type(x.dtype)

    def point_at_row(task: Task, put: Callable[[Val, Val], None]) -> None:
        f = task.f
        first = task.evaluator.arguments[x.index].at(task.dim(start), element)

        def point(number: Val, tap: Sequence[Dim]) -> None:
            reach = [step * dilation for step, dilation in zip(tap, dilations)]
            address = first.at(task.dim(flatten_index((0, *reach, 0), x.shape)), element)
            tests = [
                task.dim(edge + step).compare("ult", task.dim(extent))
                for edge, step, extent, may_leave in zip(corner, reach, x.shape[1:], padded)
                if may_leave
            ]
            if tests:
                assert isinstance(depth, int)
                zeros = f.symbol(f.module.zeros(depth * x.dtype.size))
                address = functools.reduce(Val.__and__, tests).select(address, zeros)
            put(number, address)

        if count <= _MOST_UNROLLED_TAPS:
            for number, tap in enumerate(itertools.product(*map(range, window))):
                point(f.const(number), tap)
            return
        taps = [Loop(3 + axis, size) for axis, size in enumerate(window)]
        with f.loop(0, count) as counter:
            bind_loops(taps, counter)
            point(counter, taps)

    place = dict(zip(coordinates, unflatten_index(row, tuple(loop.count for loop in coordinates))))
    index = (*(place[loop] for loop in grid), column if groups == 1 else group * column.count + column)
    packed_rows = depth * x.dtype.size // packed.dtype.size
    return Problem(group, row, column, count, packed_rows, index, coordinates, point_at_row, skips=skips)
