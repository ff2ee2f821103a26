"""Winograd's convolution, as one kernel or as transforms around a matmul. Channels go across the lanes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphkiln.backends.cpu.kernels.evaluator import Evaluator, bind_loops
from graphkiln.backends.cpu.kernels.gemm import emit_gemm
from graphkiln.backends.cpu.kernels.loops import emit_store
from graphkiln.backends.cpu.kernels.microkernel import microkernel, tile_of
from graphkiln.backends.cpu.kernels.tasks import Launcher, Task
from graphkiln.backends.llvm.code import Module
from graphkiln.backends.llvm.formats import from_memory, memory_type, to_memory
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules.cpu import Parallel, WinogradConv, WinogradOutput
from graphkiln.dialects.loop.winograd import tile_counts, transforms
from graphkiln.ir import dims
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import DType
from graphkiln.passes.loop.cpu import tuning


def _combine(weights: Sequence[float], values: Sequence[Val]) -> Val:
    (scale, total), *rest = sorted(((w, v) for w, v in zip(weights, values) if w), key=lambda term: term[0] != 1)
    total = total if scale == 1 else total * scale
    for weight, value in rest:
        total = total + value if weight == 1 else total - value if weight == -1 else value.fma(weight, total)
    return total


def _times(matrix: Array, values: Sequence[Val]) -> list[Val]:
    """`matrix @ values`. Points come as `p` and `-p`, whose rows or columns share their even and odd sums."""
    values, matrix = list(values), matrix.copy()
    for first, second in _mirrored(matrix.T):
        values[first], values[second] = values[first] + values[second], values[first] - values[second]
        matrix[1::2, first], matrix[::2, second], matrix[1::2, second] = 0, 0, -matrix[1::2, second]
    results: dict[int, Val] = {}
    for first, second in _mirrored(matrix):
        even, odd = (_combine(matrix[first, half::2].tolist(), values[half::2]) for half in (0, 1))
        results[first], results[second] = even + odd, even - odd
    return [results.get(row) or _combine(weights, values) for row, weights in enumerate(matrix.tolist())]


def _mirrored(matrix: Array) -> list[tuple[int, int]]:
    """The neighbouring rows that are equal in their even places and opposite in their odd ones."""
    signs = (-1) ** np.arange(matrix.shape[1])
    return [(row, row + 1) for row in range(len(matrix) - 1) if (matrix[row] * signs == matrix[row + 1]).all()]


def _transform(matrix: Array, cells: Sequence[Val]) -> list[Val]:
    """`matrix @ square @ matrix.T`, with both squares given row by row."""
    side = matrix.shape[1]
    half = [_times(matrix, cells[start : start + side]) for start in range(0, len(cells), side)]
    return [value for line in zip(*(_times(matrix, column) for column in zip(*half))) for value in line]


def _tile_loops(op: Operation) -> list[Loop]:
    counts = (op.operands[0].shape[0], *tile_counts(op.attrs["size"], op.attrs["tile"]))
    return [Loop(depth, count) for depth, count in enumerate(counts)]


def _transform_patch(task: Task, op: Operation, loops: Sequence[Loop], lanes: int, target: Val) -> None:
    """Write `[points, channels]` for the tile that `loops` are at."""
    f, x, tile, (image, *position) = task.f, op.operands[0], op.attrs["tile"], loops
    side, depth, (height, width, channels) = tile + 2, x.shape[-1], map(task.dim, x.shape[1:])
    element = memory_type(x.dtype)
    assert isinstance(depth, int)
    zeros, table = f.symbol(f.module.zeros(4 * depth)), f.stack("ptr", side * side)
    top, left = (task.dim(p * tile - low) for p, low in zip(position, op.attrs["low"]))
    corner = task.evaluator.arguments[x.index].at(((f.known[image] * height + top) * width + left) * channels, element)
    with f.loop(0, side) as row:
        for column in range(side):
            inside = (top + row).compare("ult", height) & (left + column).compare("ult", width)
            address = corner.at((row * width + column) * channels, element)
            table.set_word(row * side + column, inside.select(address, zeros))
    f.call(_input_transform(f.module, tile, depth, x.dtype, lanes), "void", table, target)


def _input_transform(module: Module, tile: int, channels: int, dtype: DType, lanes: int) -> str:
    """The name of `void (pixels, target)`. The transforms are much of a kernel's code, so layers share them."""
    name = f"winograd.input.{tile}.{channels}.{dtype.name}"
    if name not in module.functions:
        f = module.define(name, "void", ["ptr", "ptr"], attributes="noinline")
        (table, target), evaluator = f.arguments, Evaluator(f, (), 4 * lanes)
        channel, element = Loop(0, channels), memory_type(dtype)
        for count in evaluator.sweep(channel, (lanes, lanes), 0, channels):
            first, mask = f.known[channel], evaluator.mask
            places = (table.word(point, "ptr").at(first, element) for point in range((tile + 2) ** 2))
            pixels = [from_memory(place.load(element, count, mask), dtype) for place in places]
            for point, value in enumerate(_transform(transforms(tile).input, pixels)):
                target.at(first, element).at(channels * point, element).store(to_memory(value, dtype), mask)
    return name


def _output_transform(module: Module, tile: int, step: int, lanes: int, used: int) -> str:
    """The name of `i1 (products, sums)`, for the first `used` lanes. It says whether any sum is not finite."""
    name = f"winograd.output.{tile}.{step}.{lanes}.{used}"
    if name not in module.functions:
        f = module.define(name, "i1", ["ptr", "ptr"], attributes="noinline")
        (products, sums), mask = f.arguments, None if used == lanes else Evaluator(f, (), 0).first_lanes(used, lanes)
        points = [products.at(step * point, "float").load("float", lanes, mask) for point in range((tile + 2) ** 2)]
        values = _transform(transforms(tile).output, points)
        for position, value in enumerate(values):
            sums.at(position * lanes, "float").store(value)
        f.ret((_total(values) * 0.0).ne(0.0).any())
    return name


def emit_winograd_input(launcher: Launcher, nest: Nest, schedule: Parallel) -> None:
    op = nest.main
    loops, lanes, size = _tile_loops(op), launcher.isa.vector_bytes // 4, dims.product(op.result.shape[1:])
    cycles = size * tuning.TRANSFORM_CYCLES // lanes
    task = launcher.share(schedule.grain, launcher.dim(op.result.shape[0]), launcher.dim(cycles))
    with task.f.loop(task.begin, task.end) as item:
        bind_loops(loops, item)
        _transform_patch(task, op, loops, lanes, task.output.at(item * task.dim(size * op.result.dtype.size)))


class _Finisher:
    """Launches a task that turns products into results.

    One NaN or infinity would spoil all of its tile, so if the task meets one, the direct convolution runs after it.
    """

    def __init__(
        self, launcher: Launcher, nest: Nest, schedule: WinogradOutput | WinogradConv, items: Dim, cycles: Dim
    ) -> None:
        op = nest.main
        self.loops, self._tile = _tile_loops(op), op.attrs["tile"]
        self._index = tuple(Loop(depth, count) for depth, count in enumerate(op.result.shape))
        self._accumulated, self._store = nest.epilogue(self._index, self._index)
        spoiled = launcher.f.stack("i64")
        spoiled.store(0)
        self.task = launcher.share(schedule.grain, launcher.dim(items), launcher.dim(cycles), [spoiled])
        with launcher.f.when(spoiled.load("i64").ne(0)):
            emit_gemm(launcher, nest, schedule.direct)

    def finish_tile(self, number: Val, products: Val, step: int, first: Val, end: Val) -> None:
        """For the filters in `[first, end)`, whose products start at `products` and are `step` apart for each point."""
        task, tile, (image, *pixel, channel) = self.task, self._tile, self._index
        f, evaluator = task.f, task.evaluator
        widths, filters = evaluator.widths(self._store.roots, 1), channel.count
        assert isinstance(filters, int)
        sums = f.stack("float", tile * tile * widths[0])
        bind_loops(self.loops, number)
        f.known[image] = f.known[self.loops[0]]
        top, left = (task.dim(loop * tile) for loop in self.loops[1:])
        rows, columns = (task.dim(dims.minimum(p.count - loop * tile, tile)) for p, loop in zip(pixel, self.loops[1:]))
        for lanes in evaluator.sweep(channel, widths, first, end):
            start = products.at(f.known[channel] - first, "float")
            used = lanes if evaluator.mask is None else filters % widths[0]
            with f.when(f.call(_output_transform(f.module, tile, step, lanes, used), "i1", start, sums)):
                task.extras[0].atomic_store(1)
            evaluator.hoist(self._store.roots)
            with f.loop(0, rows) as row, f.loop(0, columns) as column:
                f.known.update(zip(pixel, (top + row, left + column)))
                f.known[self._accumulated] = sums.at((row * tile + column) * lanes, "float").load("float", lanes)
                emit_store(task, self._store)


def _total(values: Sequence[Val]) -> Val:
    return values[0] if len(values) == 1 else _total(values[::2]) + _total(values[1::2])


def emit_winograd_output(launcher: Launcher, nest: Nest, schedule: WinogradOutput) -> None:
    products = nest.main.operands[2]
    tiles, points, filters = products.shape
    assert isinstance(filters, int)
    cycles = points * filters * tuning.TRANSFORM_CYCLES * 4 // launcher.isa.vector_bytes
    finisher = _Finisher(launcher, nest, schedule, tiles, cycles)
    task = finisher.task
    with task.f.loop(task.begin, task.end) as item:
        source = task.evaluator.arguments[products.index].at(item * task.dim(points * filters), "float")
        finisher.finish_tile(item, source, filters, task.f.const(0), task.dim(filters))


def emit_winograd_conv(launcher: Launcher, nest: Nest, schedule: WinogradConv) -> None:
    """All three stages for a few tiles at a time, so that what passes between them stays in the nearest caches."""
    op = nest.main
    spread, lanes = op.operands[2], launcher.isa.vector_bytes // 4
    points, panels, depth, width = (extent for extent in spread.shape if isinstance(extent, int))
    shape = tile_of(op, schedule, launcher.isa)
    tiles, rows = dims.product(loop.count for loop in _tile_loops(op)), shape.rows
    cycles = rows * dims.product(spread.shape) // (2 * lanes)
    finisher = _Finisher(launcher, nest, schedule, dims.ceildiv(tiles, rows), cycles)
    task = finisher.task
    f, weights = task.f, task.evaluator.arguments[spread.index]
    patches, products = f.stack("float", rows * points * depth), f.stack("float", points * rows * width)
    table = f.stack("ptr", rows)
    for number in range(rows):
        table.set_word(number, patches.at(number * points * depth, "float"))
    with f.loop(task.begin, task.end) as item:
        count = (task.dim(tiles) - item * rows).min(rows)
        with f.loop(0, rows) as row:
            bind_loops(finisher.loops, item * rows + row.min(count - 1))
            _transform_patch(task, op, finisher.loops, lanes, table.word(row, "ptr"))
        with f.loop(0, panels) as panel:
            with f.loop(0, points) as point:
                matrix = weights.at((point * panels + panel) * (depth * width), "float")
                tile = products.at(point * (rows * width), "float")
                arguments = (table, 0, 1, point * depth, depth, matrix, tile, f.const(0, "i1"), matrix, 0)
                f.call(microkernel(f.module, shape), "void", *arguments)
            first = panel * width
            with f.loop(0, count) as row:
                end = (first + width).min(task.dim(op.result.shape[-1]))
                finisher.finish_tile(item * rows + row, products.at(row * width, "float"), rows * width, first, end)
