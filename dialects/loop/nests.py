"""A loop nest of a kernel: one value to compute, and where in the kernel's result it goes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass

from graphkiln.dialects.loop import indexing
from graphkiln.dialects.loop.contractions import ANCHORS
from graphkiln.dialects.loop.formulas import Accumulated, Formula, Formulas, Indexed, Position, Reduction, walk
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.kernels import stages_in
from graphkiln.dialects.loop.selecting import TOP
from graphkiln.dialects.loop.winograd import WINOGRAD_INPUT
from graphkiln.dialects.prim.fourier import RFFT
from graphkiln.dialects.prim.movement import CONCAT, SCATTER
from graphkiln.dialects.prim.primitive import Index, require
from graphkiln.dialects.prim.reductions import ARGSORT, REDUCE, SCAN
from graphkiln.dialects.prim.suppression import SUPPRESS
from graphkiln.dialects.prim.views import flatten_index
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Region, Value
from graphkiln.ir.dims import Shape
from graphkiln.ir.kinds import OpKind
from graphkiln.ir.types import I64

UNFUSED = (SCATTER, SCAN, ARGSORT, TOP, SUPPRESS, RFFT, WINOGRAD_INPUT)
"""Each of these is the last operation of its kernel, and the only one but for what `COMPUTED_OPERANDS` allows."""
COMPUTED_OPERANDS: dict[OpKind, tuple[int, ...]] = {SCATTER: (0, 2), RFFT: (0,)}
"""The operands that a CPU's kernel can compute as it goes, if they need no reduction or contraction."""


@dataclass(frozen=True)
class Store:
    """Put `value` at the offset `place.dim` of the result."""

    value: Formula
    place: Indexed

    @property
    def roots(self) -> tuple[Formula, Formula]:
        return self.value, self.place


@dataclass(frozen=True)
class Loops:
    """What a nest with no head does: `store`, inside `loops`, of which the outermost comes first."""

    loops: tuple[Loop, ...]
    first_axes: tuple[int, ...]
    """Neighbouring axes that are always read as one have one loop, and an axis of extent 1 has none."""
    store: Store
    reductions: list[Reduction]

    @property
    def around_reductions(self) -> int:
        """How many of the loops enclose every reduction. Threads that shared another would each repeat one."""
        depths = (max((loop.depth + 1 for loop in r.loops), default=0) for r in self.reductions)
        return min(depths, default=len(self.loops))

    def depth_of(self, axis: int) -> int:
        """The position of the loop that covers this axis."""
        return max(sum(first <= axis for first in self.first_axes) - 1, 0)


@dataclass(frozen=True)
class Nest:
    value: Value
    start: Index
    result_shape: Shape
    is_stage: bool = False
    """Whether its code is told which lines to make."""

    @property
    def is_empty(self) -> bool:
        return 0 in self.value.shape

    @functools.cached_property
    def ops(self) -> list[Operation]:
        return [value.op for value in values_behind(self.value) if value.op is not None]

    @functools.cached_property
    def head(self) -> Operation | None:
        """The operation that sets the loop order: an anchor, or one that is never fused."""
        return next((op for op in self.ops if op.kind in ANCHORS or op.kind in UNFUSED), None)

    @property
    def main(self) -> Operation:
        """The head of a nest that has one."""
        assert self.head is not None
        return self.head

    @property
    def reduces(self) -> list[Operation]:
        """A schedule's lists about reductions are in this order, in which each follows those that it reads."""
        return [op for op in self.ops if op.kind is REDUCE]

    @functools.cached_property
    def plain(self) -> Loops:
        """Only for a nest with no head."""
        formulas, shape = Formulas(), self.value.shape
        loops, (value, place) = formulas.nest(shape, lambda index: self.store(formulas, index).roots)
        assert isinstance(place, Indexed)
        reductions = [f for f in walk((value, place)) if isinstance(f, Reduction)] if self.reduces else []
        return Loops(loops, _first_axes(loops, shape), Store(value, place), reductions)

    def require_transposable(self, axis: int) -> None:
        """Raise unless the nest can go in squares across this axis and its last loop."""
        require(not self.reduces, "a transpose takes no reductions")
        is_outer = axis < self.value.rank and self.plain.depth_of(axis) < len(self.plain.loops) - 1
        require(is_outer, f"a transpose needs an 'axis' outside the last loop, which {axis} is not")

    def epilogue(self, index: Index, loops: Sequence[Loop]) -> tuple[Formula, Store]:
        """The anchor's element at `index`, which `loops` cover, and what to do with it."""
        accumulated = Accumulated(self.main.result.dtype, (), dims.total(loops))
        return accumulated, self.store(Formulas(accumulated), self.place_of(index))

    def place_of(self, index: Index) -> Index:
        """The element of `value` that the anchor's element at `index` goes to."""
        value, path = self.main.result, []
        for op in self.ops:
            if value in op.operands:
                value = op.result
                path.append(op)
        return indexing.forward_index(path, index)

    def store(self, formulas: Formulas, index: Index) -> Store:
        offset = flatten_index(tuple(a + b for a, b in zip(index, self.start)), self.result_shape)
        return Store(formulas.element(self.value, index), formulas.make(Position, I64, (), offset))


def nests_in(body: Region, *, is_stage: bool = False) -> list[Nest]:
    """One, or one for each part of a concatenation, or for each stage."""
    if stages := stages_in(body):
        return [nest for stage in stages for nest in nests_in(stage.regions[0], is_stage=True)]
    (result,) = body.terminator.operands
    return [Nest(value, start, result.shape, is_stage) for value, start in indexing.nests_of(result)]


def listed_nests(body: Region) -> int | None:
    """How many nests a kernel has, if it has a list of schedules: one for each part or stage."""
    concat = body.terminator.operands[0].defined_by(CONCAT)
    return len(concat.operands) if concat else len(stages_in(body)) or None


def values_behind(root: Value) -> list[Value]:
    """`root` and all that it is made from, each after its operands."""
    values: dict[Value, None] = {}
    pending = [(root, False)]
    while pending:
        value, expanded = pending.pop()
        if expanded or value.op is None:
            values[value] = None
        elif value not in values:
            pending += [(value, True), *[(operand, False) for operand in reversed(value.op.operands)]]
    return list(values)


def _first_axes(loops: Sequence[Loop], shape: Shape) -> tuple[int, ...]:
    axes, firsts = ((axis, extent) for axis, extent in enumerate(shape) if extent != 1), []
    for loop in loops:
        first, covered = next(axes)
        while covered != loop.count:
            covered *= next(axes)[1]
        firsts.append(first)
    return tuple(firsts)
