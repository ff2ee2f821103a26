"""Kernels that read down the columns of an operand. They go in square tiles, which are turned over in registers."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.backends.cpu.kernels.evaluator import bind_loops
from graphkiln.backends.cpu.kernels.tasks import Launcher
from graphkiln.backends.llvm.code import Module
from graphkiln.backends.llvm.formats import register_type
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop import formulas
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules.cpu import Transpose
from graphkiln.dialects.loop.strides import turned_values
from graphkiln.ir import dims


def emit_transpose(launcher: Launcher, nest: Nest, schedule: Transpose) -> None:
    loops, store, lanes = nest.plain.loops, nest.plain.store, launcher.isa.vector_bytes // 4
    down, across = loops[nest.plain.depth_of(schedule.axis)], loops[-1]
    turned = turned_values(store.value, down, across, lanes)
    others, strips = [loop for loop in loops[:-1] if loop is not down], dims.ceildiv(down.count, lanes)
    items = dims.product(loop.count for loop in others) * strips
    cycles = across.count * (formulas.work_of(store.value) + 4)
    task = launcher.share(schedule.grain, launcher.dim(items), launcher.dim(cycles))
    f, evaluator = task.f, task.evaluator
    tiles = [f.stack("i32", lanes * lanes) for _ in turned]
    with f.loop(task.begin, task.end) as item:
        bind_loops(others, item // task.dim(strips))
        top = item % task.dim(strips) * lanes
        bottom = (top + lanes).min(task.dim(down.count))
        with f.loop(0, task.dim(across.count), lanes) as left:
            right = (left + lanes).min(task.dim(across.count))
            for width in evaluator.sweep(down, (lanes, lanes), top, bottom):
                evaluator.hoist(turned)
                with f.loop(left, right) as f.known[across]:
                    for value, tile in zip(turned, tiles):
                        tile.at((f.known[across] - left) * lanes, "i32").store(evaluator.value(value).splat(width))
            for tile in tiles:
                f.call(turn_over(f.module, lanes), "void", tile)
            for width in evaluator.sweep(across, (lanes, lanes), left, right):
                with f.loop(top, bottom) as f.known[down]:
                    for value, tile in zip(turned, tiles):
                        f.known[value] = tile.at((f.known[down] - top) * lanes, "i32").load(
                            register_type(value.dtype), width
                        )
                    evaluator.store(task.output, store.place.dim, store.value.dtype, evaluator.value(store.value))


def turn_over(module: Module, lanes: int) -> str:
    """The name of a function that transposes a square of 32-bit elements in place."""
    name = f"transpose.{lanes}"
    if name not in module.functions:
        f = module.define(name, "void", ["ptr"], attributes="noinline")
        places = [f.arguments[0].at(row * lanes, "float") for row in range(lanes)]
        for place, values in zip(places, turned_over([place.load("float", lanes) for place in places])):
            place.store(values)
    return name


def turned_over(square: Sequence[Val]) -> list[Val]:
    """The transpose of a square of vectors."""
    rows, lanes = list(square), len(square)
    step = lanes // 2
    while step:  # swap the two off-diagonal blocks of each square of side 2 * step
        low = [lane + (lanes - step if lane & step else 0) for lane in range(lanes)]
        for row in (row for row in range(lanes) if not row & step):
            a, b = rows[row], rows[row + step]
            rows[row], rows[row + step] = a.pick(low, b), a.pick([lane + step for lane in low], b)
        step //= 2
    return rows
