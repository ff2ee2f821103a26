"""Kernels in which the order of the steps matters: scatter, scan and sort."""

from __future__ import annotations

from graphkiln.backends.cpu.tasks import Launcher, Task
from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.code import Function, Variable
from graphkiln.backends.llvm.scalars import apply_scalar, combine
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.indexing import Loop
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


def emit_scatter(launcher: Launcher, op: Operation) -> None:
    x, indices, _ = op.operands
    task = launcher.share(1, 0)
    f, evaluator, dtype = task.f, task.evaluator, x.dtype
    source, rows, updates = _operands(task, op)
    update, row, column = Symbol(), Symbol(), Loop(0, dims.product(x.shape[1:]))
    f.copy(task.output, source, task.dim(dims.product(x.shape) * dtype.size))
    with f.loop(0, task.dim(indices.shape[0])) as f.known[update]:
        f.known[row] = evaluator.load(rows, update, indices.dtype).resize("i64", signed=indices.dtype.kind == "i")
        with f.when(f.known[row].compare("ult", task.dim(x.shape[0]))):
            for _ in evaluator.sweep(column, _widths(launcher, dtype), 0, task.dim(column.count)):
                place = row * column.count + column
                value = evaluator.load(updates, update * column.count + column, dtype)
                if op.attrs["combine"] != "assign":
                    value = combine(op.attrs["combine"], evaluator.load(task.output, place, dtype), value, dtype)
                evaluator.store(task.output, place, dtype, value)


def emit_scan(launcher: Launcher, op: Operation) -> None:
    shape, dtype, axis, combiner = op.result.shape, op.result.dtype, op.attrs["axis"], op.attrs["combine"]
    block, step, column = Symbol(), Symbol(), Loop(0, dims.product(shape[axis + 1 :]))
    task = launcher.share(launcher.dim(dims.product(shape[:axis])), launcher.dim(dims.product(shape[axis:])))
    f, evaluator, (source,) = task.f, task.evaluator, _operands(task, op)
    place = (block * shape[axis] + step) * column.count + column
    with f.loop(task.begin, task.end) as f.known[block]:
        for lanes in evaluator.sweep(column, _widths(launcher, dtype), 0, task.dim(column.count)):
            total = Variable(formats.literal(f, COMBINERS[combiner].identity(dtype), dtype).splat(lanes))
            with f.loop(0, task.dim(shape[axis])) as f.known[step]:
                total.set(combine(combiner, total.get(), evaluator.load(source, place, dtype), dtype))
                evaluator.store(task.output, place, dtype, total.get())


def emit_argsort(launcher: Launcher, op: Operation) -> None:
    """A heapsort, which needs no memory of its own. Ties go by position, so the result is that of a stable sort."""
    (x,) = op.operands
    task = launcher.share(launcher.dim(dims.product(x.shape[:-1])), launcher.dim(100 * x.shape[-1]))
    f, count = task.f, task.dim(x.shape[-1])
    sift = _sift_down(launcher, x.dtype, op.attrs["descending"])
    with f.loop(task.begin, task.end) as row:
        keys, order = _operands(task, op)[0].at(row * count * x.dtype.size), task.output.at(row * count, "i64")
        with f.loop(0, count) as position:
            order.set_word(position, position)
        with f.loop(0, count // 2) as step:
            f.call(sift, "void", keys, order, count // 2 - 1 - step, count)
        with f.loop(1, count) as step:
            top, last = order.word(0), order.word(count - step)
            order.set_word(count - step, top)
            order.set_word(0, last)
            f.call(sift, "void", keys, order, 0, count - step)


def _sift_down(launcher: Launcher, dtype: DType, descending: bool) -> str:
    f: Function = launcher.module.define(f"{launcher.f.name}.sift", "void", ["ptr", "ptr", "i64", "i64"])
    keys, order, start, count = f.arguments
    element = formats.memory_type(dtype)

    def precedes(i: Val, j: Val) -> Val:
        a, b = (formats.from_memory(keys.at(position, element).load(element), dtype) for position in (i, j))
        before, after = (
            apply_scalar("lt", (y, x) if descending else (x, y), dtype, BOOL) | (x.eq(x) & y.ne(y))
            for x, y in ((a, b), (b, a))
        )
        return before | (~after & (i < j))

    hole, moving = Variable(start), order.word(start)
    with f.forever() as placed:
        left = hole.get() * 2 + 1
        f.jump(placed, left >= count)
        right = (left + 1).min(count - 1)
        child = precedes(order.word(left), order.word(right)).select(right, left)
        f.jump(placed, precedes(order.word(child), moving))
        order.set_word(hole.get(), order.word(child))
        hole.set(child)
    order.set_word(hole.get(), moving)
    return f.name
