"""The input and output transforms of Winograd's convolution, with channels across the lanes."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.backends.cpu.gemm import emit_gemm
from graphkiln.backends.cpu.loops import emit_store
from graphkiln.backends.cpu.tasks import Launcher
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.evaluator import bind_loops
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.nests import Nest
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.winograd import tile_counts, transforms
from graphkiln.ir import dims
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Operation

_CYCLES_FOR_EACH_VECTOR = 4


def _combine(weights: Sequence[float], values: Sequence[Val]) -> Val:
    (scale, total), *rest = sorted(((w, v) for w, v in zip(weights, values) if w), key=lambda term: term[0] != 1)
    total = total if scale == 1 else total * scale
    for weight, value in rest:
        total = total + value if weight == 1 else total - value if weight == -1 else value.fma(weight, total)
    return total


def _transform(matrix: Array, square: Sequence[Sequence[Val]]) -> list[Val]:
    """`matrix @ square @ matrix.T`, row by row."""
    rows = matrix.tolist()
    half = [[_combine(weights, line) for weights in rows] for line in square]
    return [_combine(weights, column) for weights in rows for column in zip(*half)]


def _tile_loops(op: Operation) -> list[Loop]:
    counts = (op.operands[0].shape[0], *tile_counts(op.attrs["size"], op.attrs["tile"]))
    return [Loop(depth, count) for depth, count in enumerate(counts)]


def emit_winograd_input(launcher: Launcher, op: Operation) -> None:
    (x,), tile, lanes = op.operands, op.attrs["tile"], launcher.isa.vector_bytes // 4
    (tiles, points, _), channel = op.result.shape, Loop(3, x.shape[-1])
    image, *position = loops = _tile_loops(op)
    task = launcher.share(launcher.dim(tiles), launcher.dim(points * channel.count * _CYCLES_FOR_EACH_VECTOR // lanes))
    f, (height, width, channels) = task.f, map(task.dim, x.shape[1:])
    assert isinstance(channel.count, int) and isinstance(points, int)
    zeros, table = f.symbol(f.module.zeros(4 * channel.count)), f.stack("ptr", points)
    with f.loop(task.begin, task.end) as item:
        bind_loops(loops, item)
        top, left = (task.dim(p * tile - low) for p, low in zip(position, op.attrs["low"]))
        corner = task.evaluator.arguments[x.index].at(
            ((f.known[image] * height + top) * width + left) * channels, "float"
        )
        with f.loop(0, tile + 2) as row:
            for column in range(tile + 2):
                inside = (top + row).compare("ult", height) & (left + column).compare("ult", width)
                address = corner.at((row * width + column) * channels, "float")
                table.set_word(row * (tile + 2) + column, inside.select(address, zeros))
        for count in task.evaluator.sweep(channel, (lanes, lanes), 0, channels):
            first, mask = f.known[channel], task.evaluator.mask
            pixels = [table.word(p, "ptr").at(first, "float").load("float", count, mask) for p in range(points)]
            square = [pixels[start : start + tile + 2] for start in range(0, points, tile + 2)]
            for point, value in enumerate(_transform(transforms(tile).input, square)):
                task.output.at(item * points * channels + first, "float").at(channels * point, "float").store(
                    value, mask
                )


def emit_winograd_output(launcher: Launcher, nest: Nest, op: Operation) -> None:
    """The transforms mix a tile's pixels, so one NaN or infinity would spoil them all. If there is one, start again."""
    products, tile = op.operands[2], op.attrs["tile"]
    tiles, points, _ = products.shape
    image, *pixel, channel = index = tuple(Loop(depth, count) for depth, count in enumerate(op.result.shape))
    accumulated, store = nest.epilogue(index, index)
    spoiled = launcher.f.stack("i64")
    spoiled.store(0)
    cycles = points * channel.count * _CYCLES_FOR_EACH_VECTOR * 4 // launcher.isa.vector_bytes
    task = launcher.share(launcher.dim(tiles), launcher.dim(cycles), [spoiled])
    f, evaluator, loops = task.f, task.evaluator, _tile_loops(op)
    widths = evaluator.widths(store.roots, channel, 1)
    sums = f.stack("float", tile * tile * widths[0])
    faulty = Variable(f.const(0, "i1"))
    with f.loop(task.begin, task.end) as item:
        bind_loops(loops, item)
        f.known[image] = f.known[loops[0]]
        source = evaluator.arguments[products.index].at(item * task.dim(points * channel.count), "float")
        for lanes in evaluator.sweep(channel, widths, 0, task.dim(channel.count)):
            cells = [range(row * (tile + 2), (row + 1) * (tile + 2)) for row in range(tile + 2)]
            start = source.at(f.known[channel], "float")
            square = [
                [start.at(task.dim(p * channel.count), "float").load("float", lanes, evaluator.mask) for p in line]
                for line in cells
            ]
            values = _transform(transforms(tile).output, square)
            for number, value in enumerate(values):
                sums.at(number * lanes, "float").store(value)
            zero_or_nan = sum(values[1:], values[0]) * 0.0
            faulty.set(faulty.get() | zero_or_nan.ne(0.0).any())
            evaluator.hoist(store.roots)
            top, left = (task.dim(loop * tile) for loop in loops[1:])
            rows, columns = (task.dim(dims.minimum(p.count - loop * tile, tile)) for p, loop in zip(pixel, loops[1:]))
            with f.loop(0, rows) as row, f.loop(0, columns) as column:
                f.known.update(zip(pixel, (top + row, left + column)))
                f.known[accumulated] = sums.at((row * tile + column) * lanes, "float").load("float", lanes)
                emit_store(task, store)
    with f.when(faulty.get()):
        task.extras[0].atomic_store(1)
    with launcher.f.when(spoiled.load("i64").ne(0)):
        emit_gemm(launcher, nest, op)
