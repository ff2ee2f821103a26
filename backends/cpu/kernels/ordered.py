"""Kernels in which the order of the steps matters: scan and sort."""

from __future__ import annotations

from graphkiln.backends.cpu.kernels.tasks import Launcher, Task
from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.code import Function, Variable
from graphkiln.backends.llvm.scalars import apply_scalar, combine
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules.cpu import Parallel
from graphkiln.dialects.prim.reductions import COMBINERS
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Symbol
from graphkiln.ir.types import BOOL, DType


def _widths(launcher: Launcher, dtype: DType) -> tuple[int, int]:
    lanes = launcher.isa.vector_bytes // max(dtype.size, 4)
    return lanes, lanes


def _operands(task: Task, op: Operation) -> list[Val]:
    return [task.evaluator.arguments[operand.index] for operand in op.operands]


def emit_scan(launcher: Launcher, nest: Nest, schedule: Parallel) -> None:
    op = nest.main
    shape, dtype, axis, combiner = op.result.shape, op.result.dtype, op.attrs["axis"], op.attrs["combine"]
    block, step, column = Symbol(), Symbol(), Loop(0, dims.product(shape[axis + 1 :]))
    task = launcher.share(
        schedule.grain, launcher.dim(dims.product(shape[:axis])), launcher.dim(dims.product(shape[axis:]))
    )
    f, evaluator, (source,) = task.f, task.evaluator, _operands(task, op)
    place = (block * shape[axis] + step) * column.count + column
    with f.loop(task.begin, task.end) as f.known[block]:
        for lanes in evaluator.sweep(column, _widths(launcher, dtype), 0, task.dim(column.count)):
            total = Variable(formats.literal(f, COMBINERS[combiner].identity(dtype), dtype).splat(lanes))
            with f.loop(0, task.dim(shape[axis])) as f.known[step]:
                total.set(combine(combiner, total.get(), evaluator.load(source, place, dtype), dtype))
                evaluator.store(task.output, place, dtype, total.get())


def emit_argsort(launcher: Launcher, nest: Nest, schedule: Parallel) -> None:
    """A stable merge sort. It needs no memory of its own: the positions go to and fro between the halves of the
    result as 32-bit numbers. Runs that are in order already are only copied, and sparse tensors' mostly are.
    """
    op = nest.main
    (x,) = op.operands
    task = launcher.share(schedule.grain, launcher.dim(dims.product(x.shape[:-1])), launcher.dim(50 * x.shape[-1]))
    f, count = task.f, task.dim(x.shape[-1])
    merge = _merge(launcher, x.dtype, op.attrs["descending"])
    with f.loop(task.begin, task.end) as row:
        keys, order = _operands(task, op)[0].at(row * count * x.dtype.size), task.output.at(row * count, "i64")
        with f.loop(0, count) as position:
            order.at(position, "i32").store(position.resize("i32", signed=False))
        offset, width = Variable(f.const(0)), Variable(f.const(1))
        with f.forever() as done:
            f.jump(done, width.get() >= count)
            source, target, run = order.at(offset.get(), "i32"), order.at(count - offset.get(), "i32"), width.get()
            with f.loop(0, count, run * 2) as start:
                f.call(
                    merge, "void", keys, source, target, start, (start + run).min(count), (start + run * 2).min(count)
                )
            offset.set(count - offset.get())
            width.set(run * 2)
        # Widening moves away from the half that holds the positions, so it overwrites none that is still to be read.
        with f.loop(0, count) as step:
            position = offset.get().eq(0).select(count - 1 - step, step)
            order.set_word(position, _position(order, offset.get() + position))


def _position(positions: Val, index: Val) -> Val:
    return positions.at(index, "i32").load("i32").resize("i64", signed=False)


def _key(keys: Val, position: Val, dtype: DType) -> Val:
    element = formats.memory_type(dtype)
    return formats.from_memory(keys.at(position, element).load(element), dtype)


def _precedes(a: Val, b: Val, dtype: DType, descending: bool) -> Val:
    return apply_scalar("lt", (b, a) if descending else (a, b), dtype, BOOL) | (a.eq(a) & b.ne(b))


def _merge(launcher: Launcher, dtype: DType, descending: bool) -> str:
    f: Function = launcher.module.define(f"{launcher.f.name}.merge", "void", ["ptr"] * 3 + ["i64"] * 3)
    keys, source, target, start, middle, end = f.arguments

    def precedes(i: Val, j: Val) -> Val:
        return _precedes(_key(keys, i, dtype), _key(keys, j, dtype), dtype, descending)

    left, right = Variable(start), Variable(middle)
    overlaps = (middle < end) & precedes(_position(source, middle.min(end - 1)), _position(source, middle - 1))
    with f.when(overlaps), f.forever() as exhausted:
        i, j = left.get(), right.get()
        f.jump(exhausted, i.eq(middle) | j.eq(end))
        first, second = _position(source, i), _position(source, j)
        takes_right = precedes(second, first)
        target.at(i + j - middle, "i32").store(takes_right.select(second, first).resize("i32", signed=False))
        left.set(takes_right.select(i, i + 1))
        right.set(takes_right.select(j + 1, j))
    i, j = left.get(), right.get()
    f.copy(target.at(i + j - middle, "i32"), source.at(i, "i32"), (middle - i) * 4)
    f.copy(target.at(j, "i32"), source.at(j, "i32"), (end - j) * 4)
    return f.name
