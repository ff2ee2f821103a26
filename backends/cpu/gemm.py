"""Matmul and convolution over packed panels.

The left side is never copied. A table points to each of its rows, once for each tap of a convolution's window, and to
zeros where the window is in the padding. An item of work is one block of rows against one panel, which stays in the
L2 cache while the block's tiles go past it.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from graphkiln.backends.cpu.loops import emit_store
from graphkiln.backends.cpu.microkernel import UNROLL, Tile, microkernel, prefetched_bytes
from graphkiln.backends.cpu.tasks import Launcher, Task
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.evaluator import bind_loops
from graphkiln.backends.llvm.formats import memory_type
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.nests import Nest
from graphkiln.dialects.loop.contractions import MATMUL
from graphkiln.dialects.loop.indexing import Loop, view_chain
from graphkiln.dialects.prim.primitive import Index
from graphkiln.dialects.prim.views import flatten_index, unflatten_index
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Dim

_MOST_BLOCK_ROWS = 264
_BLOCK_ROWS_WITH_SMALL_WEIGHTS = 48
_MOST_TABLE_ENTRIES = 4096


@dataclass(frozen=True)
class _Problem:
    """`batch` products of `[row, taps * depth]` with `[taps * depth, column]`."""

    batch: Loop
    row: Loop
    column: Loop
    taps: int
    depth: Dim
    """In rows of the packed matrix."""
    index: Index
    """The anchor's element at those three loops."""
    point_at_row: Callable[[Task, Callable[[Val, Val], None]], None]
    """Given the batch and the row, passes each tap and its address to the callback."""
    stride: int = 1


def _matmul(op: Operation) -> _Problem:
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

    return _Problem(batch, row, column, 1, packed.shape[-2], (*outer, column), point_at_row, stride)


def _convolution(op: Operation) -> _Problem:
    x, packed = op.operands[:2]
    groups, window = packed.shape[0], list(op.attrs["window"])
    group, row, column = Loop(0, groups), Loop(1, dims.product(op.result.shape[:-1])), Loop(2, op.attrs["columns"])
    image, *position = unflatten_index(row, op.result.shape[:-1])
    strides, dilations, lows, sizes = (op.attrs[name] for name in ("strides", "dilations", "low", "size"))
    axes = zip(x.shape[1:], window, strides, dilations, lows, sizes)
    padded = [low != 0 or not dims.known_le((n - 1) * s + (k - 1) * d + 1, extent) for extent, k, s, d, low, n in axes]
    depth = channels = x.shape[-1] // groups
    if not isinstance(channels, int):
        padded = [False] * len(padded)  # pack-weights has padded it, since there can be no row of zeros that long
    if window and groups == 1 and dilations[-1] == 1 and not padded[-1]:
        depth, window[-1] = channels * window[-1], 1
    taps = [Loop(3 + axis, size) for axis, size in enumerate(window)]
    source = [p * s + tap * d - low for p, s, tap, d, low in zip(position, strides, taps, dilations, lows)]
    first_channel = 0 if groups == 1 else group * channels
    offset = flatten_index((image, *source, first_channel), x.shape)
    count = dims.product(window)
    assert isinstance(count, int)

    def point_at_row(task: Task, put: Callable[[Val, Val], None]) -> None:
        f = task.f
        for coordinate in (image, *position):
            task.dim(coordinate)  # divided out once, ahead of the loop
        with f.loop(0, count) as tap:
            bind_loops(taps, tap)
            address = task.evaluator.arguments[x.index].at(task.dim(offset), memory_type(x.dtype))
            for coordinate, extent, may_leave in zip(source, x.shape[1:], padded):
                if may_leave:
                    assert isinstance(depth, int)
                    zeros = f.symbol(f.module.zeros(depth * x.dtype.size))
                    address = task.dim(coordinate).compare("ult", task.dim(extent)).select(address, zeros)
            put(tap, address)

    index = (image, *position, column if groups == 1 else group * column.count + column)
    return _Problem(group, row, column, count, depth * x.dtype.size // packed.dtype.size, index, point_at_row)


class _Gemm:
    def __init__(self, launcher: Launcher, nest: Nest, op: Operation) -> None:
        isa, packed = launcher.isa, op.operands[1]
        width = packed.shape[-1]
        assert isinstance(width, int)
        self.problem = problem = _matmul(op) if op.kind is MATMUL else _convolution(op)
        self.accumulated, self.store = nest.epilogue(problem.index, (problem.batch, problem.row, problem.column))
        self.packed, self.width, self.panels = packed, width, packed.shape[-3]
        self.element, self.lanes = memory_type(op.result.dtype), isa.vector_bytes // packed.dtype.size
        self.vectors, self.row_bytes = width // self.lanes, width * packed.dtype.size
        self.tile_rows = isa.tile_rows(self.vectors)
        pairs = "" if packed.dtype.is_float else "dot" if isa.has_bf16 else "widen"
        self.tile = Tile(self.element, self.lanes, self.tile_rows, self.vectors, problem.stride, pairs)

        # A stretch of the panel takes at most a third of L2, beside the next one and the rows.
        most = isa.l2_bytes // 3 // self.row_bytes
        if isinstance(problem.depth, int) and problem.depth <= most:
            self.tap_step, self.depth_step = _even_step(problem.taps, most // problem.depth), problem.depth
        else:
            step = _even_step(problem.depth, most) if isinstance(problem.depth, int) else most
            self.tap_step, self.depth_step = 1, -(-step // UNROLL) * UNROLL
        self.in_one_stretch = (self.tap_step, self.depth_step) == (problem.taps, problem.depth)
        self.weights_stay = dims.known_le(dims.product(packed.shape[-3:]) * packed.dtype.size, isa.l2_bytes // 3)
        rows = _BLOCK_ROWS_WITH_SMALL_WEIGHTS if self.weights_stay else _MOST_BLOCK_ROWS
        self.most_rows = max(min(rows, _MOST_TABLE_ENTRIES // problem.taps) // self.tile_rows, 1) * self.tile_rows
        self._emit(self._launch(launcher))

    def _launch(self, launcher: Launcher) -> Task:
        problem, threads = self.problem, launcher.threads
        tiles = launcher.dim(problem.row.count).ceildiv(self.tile_rows)
        others = launcher.dim(problem.batch.count * self.panels)
        blocks = tiles.ceildiv(self.most_rows // self.tile_rows)
        blocks = (others % threads).eq(0).select(blocks, (blocks.ceildiv(threads) * threads).min(tiles))
        # Too few rows cannot keep the multipliers busy, and take as long as two would.
        rows = launcher.dim(problem.row.count).ceildiv(blocks.max(1)).max(2)
        cycles = rows * launcher.dim((problem.taps * problem.depth + 8) * self.vectors) // 2
        return launcher.share(others * blocks, cycles, [blocks])

    def _emit(self, task: Task) -> None:
        f, problem, (blocks,) = task.f, self.problem, task.extras
        rows, panels = task.dim(problem.row.count), task.dim(self.panels)
        all_tiles = rows.ceildiv(self.tile_rows)
        table = f.stack("ptr", self.most_rows * problem.taps)
        sums = f.stack(self.element, (self.tile_rows if self.in_one_stretch else self.most_rows) * self.width)
        tabled = Variable(f.const(-1))
        with f.loop(task.begin, task.end) as item:
            block, panel = item // panels, item % panels
            f.known[problem.batch] = batch = block // blocks
            first, end = ((block % blocks + step) * all_tiles // blocks * self.tile_rows for step in (0, 1))
            with f.when(block.ne(tabled.get())):
                tabled.set(block)
                self._fill_table(task, table, first, end)
            start = (batch * panels + panel) * task.dim(problem.taps * problem.depth * self.width)
            weights = task.evaluator.arguments[self.packed.index].at(start, self.element)
            self._multiply_block(task, table, sums, weights, first, end.min(rows), panel * self.width)

    def _fill_table(self, task: Task, table: Val, first: Val, end: Val) -> None:
        """A last tile that is not full repeats the last row."""
        with task.f.loop(first, end) as row:
            task.f.known[self.problem.row] = row.min(task.dim(self.problem.row.count - 1))
            self.problem.point_at_row(task, lambda tap, to: table.set_word(tap * self.most_rows + (row - first), to))

    def _multiply_block(self, task: Task, table: Val, sums: Val, panel: Val, first: Val, end: Val, column: Val) -> None:
        f, problem = task.f, self.problem
        depth = task.dim(problem.depth)
        # While the tiles use one stretch of the weights, between them they fetch the next.
        pace = f.const(0 if self.weights_stay else UNROLL * self.row_bytes).ceildiv(
            (end - first).ceildiv(self.tile_rows)
        )
        pace = pace.min(prefetched_bytes(self.row_bytes))
        with f.loop(0, problem.taps, self.tap_step) as tap, f.loop(0, depth.max(1), self.depth_step) as k:
            taps, count = (problem.taps - tap).min(self.tap_step), (depth - k).min(self.depth_step)
            weights = panel.at((tap * depth + k) * self.row_bytes)
            ahead = Variable(weights.at(taps * count * self.row_bytes))
            with f.loop(first, end, self.tile_rows) as row:
                tile = sums if self.in_one_stretch else sums.at((row - first) * self.row_bytes)
                pointers = table.at(tap * self.most_rows + (row - first), "ptr")
                arguments = (
                    pointers,
                    self.most_rows,
                    taps,
                    k,
                    count,
                    weights,
                    tile,
                    (tap + k).ne(0),
                    ahead.get(),
                    pace,
                )
                rows, fewer = (end - row).min(self.tile_rows), 0
                for height in self._heights():
                    with f.when((rows > fewer) & (rows <= height)):
                        f.call(microkernel(f.module, self.tile._replace(rows=height)), "void", *arguments)
                    fewer = height
                ahead.set(ahead.get().at(taps * count // UNROLL * pace))
                with f.when((tap + taps).eq(problem.taps) & (k + count).eq(depth)):
                    self._finish_tile(task, tile, row, rows, column)

    def _heights(self) -> list[int]:
        rows = self.problem.row.count
        if isinstance(rows, int):
            return sorted({rows % self.tile_rows, min(rows, self.tile_rows)} - {0})
        return [1, 2, 4, self.tile_rows]

    def _finish_tile(self, task: Task, tile: Val, first: Val, rows: Val, column: Val) -> None:
        f, evaluator, problem = task.f, task.evaluator, self.problem
        widths = evaluator.widths(self.store.roots, problem.column, self.vectors)
        end = (column + self.width).min(task.dim(problem.column.count))
        with f.loop(0, rows) as row:
            f.known[problem.row] = first + row
            evaluator.hoist(self.store.roots)
            for lanes in evaluator.sweep(problem.column, widths, column, end):
                cell = tile.at(row * self.width + (f.known[problem.column] - column), self.element)
                f.known[self.accumulated] = cell.load(self.element, lanes)
                emit_store(task, self.store)


def _even_step(count: int, most: int) -> int:
    """The step that covers `count` in as few, and as equal, pieces of at most `most` as can be."""
    return -(-count // -(-count // most))


def emit_gemm(launcher: Launcher, nest: Nest, op: Operation) -> None:
    _Gemm(launcher, nest, op)
