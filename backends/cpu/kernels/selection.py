"""Kernels that take the elements of a row best first, and stop early: top-k and non-maximum suppression."""

from __future__ import annotations

from typing import NamedTuple

from graphkiln.backends.cpu.kernels.tasks import Launcher
from graphkiln.backends.cpu.kernels.tournament import Ranking, TournamentTree
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.scalars import apply_scalar
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules.cpu import Tournament
from graphkiln.dialects.loop.selecting import TOP
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.types import F32

_CYCLES_TO_TAKE_ONE = 150
_MOST_BOXES_ON_THE_STACK = 2048


def emit_selection(launcher: Launcher, nest: Nest, schedule: Tournament) -> None:
    (_emit_top if nest.main.kind is TOP else _emit_suppress)(launcher, nest.main, schedule)


def _emit_top(launcher: Launcher, op: Operation, schedule: Tournament) -> None:
    (x,), wanted = op.operands, op.attrs["count"]
    cycles = x.shape[-1] // 4 + _CYCLES_TO_TAKE_ONE * wanted
    task = launcher.share(schedule.grain, launcher.dim(dims.product(x.shape[:-1])), launcher.dim(cycles))
    f, length, ranking = task.f, task.dim(x.shape[-1]), Ranking(x.dtype, op.attrs["descending"])
    count = task.dim(wanted).min(length)
    with f.when(count > 0), f.loop(task.begin, task.end) as row:
        elements = task.evaluator.arguments[x.index].at(row * length * x.dtype.size)
        tree, taken = TournamentTree(elements, length, ranking, schedule.fan), Variable(f.const(0))

        def append(position: Val) -> None:
            task.output.set_word(row * count + taken.get(), position)
            taken.set(taken.get() + 1)

        with f.forever() as done:
            f.jump(done, taken.get().eq(count))
            append(tree.take(done))
        # The tree gives neither the worst of numbers nor NaN.
        with f.when(taken.get() < count), f.loop(0, 1 + x.dtype.is_float) as turn, f.loop(0, length) as position:
            key = ranking.keys(elements.at(position * x.dtype.size), 1)
            with f.when(turn.eq(0).select(key.eq(ranking.worst), key.ne(key)) & (taken.get() < count)):
                append(position)


class _Boxes(NamedTuple):
    """One box, or one in each lane."""

    top: Val
    left: Val
    bottom: Val
    right: Val
    area: Val

    @staticmethod
    def load(corners: Val, mask: Val | None = None) -> _Boxes:
        """A corner that is NaN makes the area so, and such a box then overlaps nothing."""
        y1, x1, y2, x2 = (corners.at(i, "float").load("float", corners.lanes, mask) for i in range(4))
        top, left, bottom, right = (
            apply_scalar(name, pair, F32, F32) for name in ("min", "max") for pair in ((y1, y2), (x1, x2))
        )
        return _Boxes(top, left, bottom, right, (bottom - top) * (right - left))

    def overlap(self, other: _Boxes) -> Val:
        """Intersection over union, in TensorFlow's order of arithmetic."""
        height = (self.bottom.min(other.bottom) - self.top.max(other.top)).max(0)
        width = (self.right.min(other.right) - self.left.max(other.left)).max(0)
        shared = height * width
        return shared / (self.area + other.area - shared)


def _emit_suppress(launcher: Launcher, op: Operation, schedule: Tournament) -> None:
    """Each candidate is tested only against the boxes kept so far, which lie across the lanes."""
    (images, classes, candidates), wanted = op.operands[1].shape, op.attrs["count"]
    cycles = candidates // 4 + 2 * _CYCLES_TO_TAKE_ONE * wanted
    task = launcher.share(schedule.grain, launcher.dim(images * classes), launcher.dim(cycles))
    f, length, count, lanes = task.f, task.dim(candidates), task.dim(wanted), launcher.isa.vector_bytes // 4
    boxes, scores, limit = (task.evaluator.arguments[x.index] for x in op.operands)
    room = lanes * -(-int(min(dims.bounds(wanted)[1], _MOST_BOXES_ON_THE_STACK)) // lanes)
    fields, limit = [f.stack("float", room) for _ in _Boxes._fields], limit.load("float")
    with f.loop(task.begin, task.end) as row:
        corners, chosen = boxes.at(row // task.dim(classes) * length * 4, "float"), task.output.at(row * count, "i32")
        tree = TournamentTree(scores.at(row * length, "float"), length, Ranking(F32, descending=True), schedule.fan)
        taken, struck = Variable(f.const(0)), Variable(f.const(0, "i1"))
        with f.forever() as done:
            f.jump(done, (kept := taken.get()).eq(count))
            position = tree.take(done)
            box, tested = _Boxes.load(corners.at(position * 4, "float")), f.label()

            def test(others: _Boxes, mask: Val) -> None:
                struck.set(((others.overlap(box) > limit) & mask).any())
                f.jump(tested, struck.get())

            struck.set(0)
            with f.loop(0, kept.min(room), lanes) as first:
                mask = task.evaluator.first_lanes(kept - first, lanes)
                near = (mask.select(field.at(first, "float").load("float", lanes), 0) for field in fields)
                test(_Boxes(*near), mask)
            if not dims.known_le(wanted, room):
                with f.loop(room, kept, lanes) as first:
                    mask = task.evaluator.first_lanes(kept - first, lanes)
                    places = chosen.at(first, "i32").load("i32", lanes, mask).resize("i64", signed=False)
                    test(_Boxes.load(corners.at(places * 4, "float"), mask), mask)
            f.place(tested)
            with f.when(~struck.get()):
                chosen.at(kept, "i32").store(position.resize("i32", signed=False))
                taken.set(kept + 1)
                with f.when(kept < room):
                    for field, value in zip(fields, box):
                        field.at(kept, "float").store(value)
        with f.loop(taken.get(), count) as rest:
            chosen.at(rest, "i32").store(f.const(-1, "i32"))
