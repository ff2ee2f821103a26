"""One element of a kernel's result, as a formula over loop variables. Every target generates code from these.

Views dissolve into the offsets of loads. Equal formulas are one object, so what is shared is computed once.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from graphkiln.dialects.loop import indexing
from graphkiln.dialects.loop.contractions import ANCHORS
from graphkiln.dialects.loop.indexing import Loop, LoopSpace
from graphkiln.dialects.loop.kernels import UNROUNDED
from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.movement import GATHER, PAD
from graphkiln.dialects.prim.primitive import Index, View
from graphkiln.dialects.prim.reductions import COMBINERS, REDUCE
from graphkiln.dialects.prim.sources import CONSTANT, DIMS, IOTA
from graphkiln.dialects.prim.views import flatten_index
from graphkiln.ir import dims
from graphkiln.ir.attributes import attribute_key
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim, Shape, Symbol
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import BOOL, I64, DType


@dataclass(eq=False)
class Formula:
    dtype: DType
    operands: tuple[Formula, ...]
    loops: frozenset[Loop] = field(init=False)
    """The loops that its value changes with."""

    def __post_init__(self) -> None:
        self.loops = frozenset().union(*(operand.loops for operand in self.operands))

    @property
    def cost(self) -> int:
        return 1


@dataclass(eq=False)
class Literal(Formula):
    value: Any


class Picked(Symbol):
    """An index that comes from data: the value of `formula`, clamped to the axis."""

    __slots__ = ("formula", "last")

    def __init__(self, formula: Formula, extent: Dim) -> None:
        super().__init__("picked", extent=extent)
        self.formula = formula
        self.last = extent - 1


@dataclass(eq=False)
class Indexed(Formula):
    dim: Dim

    def __post_init__(self) -> None:
        super().__post_init__()
        self.loops |= loops_of(self.dim)


class Position(Indexed):
    """The value of `dim`."""


@dataclass(eq=False)
class Load(Indexed):
    """The element at offset `dim` of a kernel's argument. An operand, if there is one, says whether to read it."""

    argument: int


@dataclass(eq=False)
class Apply(Formula):
    scalar: scalars.Scalar
    rounds: bool = True
    """If not, a 16-bit float keeps the precision of f32 until it is stored."""

    @property
    def cost(self) -> int:
        return self.scalar.cost


@dataclass(eq=False)
class Reduction(Formula):
    """Its operand, combined over the loops `over`."""

    combiner: str
    over: tuple[Loop, ...]
    source: Operation | None = field(default=None, init=False)
    """The first operation to have made it, by which a schedule names it."""

    def __post_init__(self) -> None:
        super().__post_init__()
        self.loops -= frozenset(self.over)


class Accumulated(Indexed):
    """The element that the kernel's contraction has just computed. `dim` names the loops that it changes with."""


def picks_in(dim: Dim) -> list[Picked]:
    return sorted((s for s in dims.symbols_of(dim) if isinstance(s, Picked)), key=lambda symbol: symbol.serial)


def loops_of(dim: Dim) -> frozenset[Loop]:
    direct = frozenset(symbol for symbol in dims.symbols_of(dim) if isinstance(symbol, Loop))
    return direct.union(*(pick.formula.loops for pick in picks_in(dim)))


def inputs_of(formula: Formula) -> tuple[Formula, ...]:
    picks = picks_in(formula.dim) if isinstance(formula, Indexed) else ()
    return (*formula.operands, *(pick.formula for pick in picks))


def walk(roots: Iterable[Formula], enter: Callable[[Formula], bool] = lambda _: True) -> Iterator[Formula]:
    """Each formula once, after its inputs. The inputs of one that `enter` refuses are not visited."""
    seen: set[Formula] = set()
    pending = [(root, False) for root in roots]
    while pending:
        formula, expanded = pending.pop()
        if expanded:
            yield formula
        elif formula not in seen:
            seen.add(formula)
            pending.append((formula, True))
            pending += [(item, False) for item in reversed(inputs_of(formula)) if enter(formula)]


def work_of(formula: Formula) -> Dim:
    """Roughly the instructions for one element, with the reductions that it needs."""
    return dims.total(
        dims.product(loop.count for loop in f.over) * work_of(f.operands[0]) if isinstance(f, Reduction) else f.cost
        for f in walk([formula], lambda f: not isinstance(f, Reduction))
    )


F = TypeVar("F", bound=Formula)


class Formulas:
    """Makes the formulas of one kernel. `accumulated` stands for its contraction, if it has one."""

    def __init__(self, accumulated: Formula | None = None) -> None:
        self._space = LoopSpace()
        self._accumulated = accumulated
        self._made: dict[Hashable, Any] = {}

    def make(self, kind: type[F], *fields: Any) -> F:
        key = attribute_key((kind, *fields))
        if key not in self._made:
            self._made[key] = kind(*fields)
        made: F = self._made[key]
        return made

    def position(self, dim: Dim, dtype: DType = I64) -> Formula:
        position = self.make(Position, I64, (), dim)
        return position if dtype == I64 else self.make(Apply, dtype, (position,), scalars.CAST)

    def nest(
        self, shape: Shape, build: Callable[[Index], tuple[Formula, ...]], depth: int = 0
    ) -> tuple[tuple[Loop, ...], tuple[Formula, ...]]:
        """Loops over `shape` and what `build` makes of their index. Axes that are always read as one get one loop."""
        loops, index = self._space.cover_axes(shape, depth)
        roots = build(index)
        runs: list[Shape] = []
        outer: Loop | None = None
        for extent, position in zip(shape, index):
            inner = position if isinstance(position, Loop) else None
            joins = bool(runs) and (inner is None or outer is None or _read_as_one(roots, outer, inner))
            runs.append((*(runs.pop() if joins else ()), extent))
            outer = inner or outer
        if len(runs) < len(loops):
            loops, index = self._space.cover(runs, depth)
            roots = build(index)
        return loops, roots

    def element(self, value: Value, index: Index, guard: tuple[Formula, ...] = ()) -> Formula:
        """The element of `value` at `index`, which may be out of bounds unless `guard` is empty or holds."""
        key = (value, index, guard)
        if key not in self._made:
            self._made[key] = (
                self.make(Load, value.dtype, guard, flatten_index(index, value.shape), value.index)
                if value.op is None
                else self._compute(value.op, index, guard)
            )
        formula: Formula = self._made[key]
        return formula

    def _compute(self, op: Operation, index: Index, guard: tuple[Formula, ...]) -> Formula:
        kind, dtype = op.kind, op.result.dtype
        if isinstance(kind, View):
            return self.element(op.operands[0], kind.source_index(op, index), guard)
        if isinstance(kind, scalars.Scalar):
            operands = tuple([self.element(x, index, guard) for x in op.operands])
            return self.make(Apply, dtype, operands, kind, UNROUNDED not in op.attrs)
        if kind is CONSTANT:
            return self.make(Literal, dtype, (), op.attrs["value"].reshape(()))
        if kind in (IOTA, DIMS):
            return self.position(index[op.attrs["axis"]] if kind is IOTA else op.attrs["values"][0], dtype)
        if kind is PAD:
            return self._pad(op, index, guard)
        if kind is GATHER:
            chosen = self.element(op.operands[1], indexing.gather_sources(op, index, 0)[1], guard)
            picked = Picked(chosen, op.operands[0].shape[op.attrs["axis"]])
            return self.element(op.operands[0], indexing.gather_sources(op, index, picked)[0], guard)
        if kind is REDUCE:
            return self._reduce(op, index)
        if kind in ANCHORS and self._accumulated is not None:
            return self._accumulated
        raise UnimplementedError(f"this target has no code for {op.name}", op.location)

    def _pad(self, op: Operation, index: Index, guard: tuple[Formula, ...]) -> Formula:
        x, fill = op.operands
        if 0 in x.shape:
            return self.element(fill, (), guard)
        source, margins = indexing.pad_source(op, index)
        tests = [self.make(Apply, BOOL, (self.position(0), self.position(m)), scalars.LE) for m in margins]
        inside = self._all(tests)
        element = self.element(x, source, self._all([*guard, *inside]))
        if not inside:
            return element
        return self.make(Apply, x.dtype, (*inside, element, self.element(fill, (), guard)), scalars.SELECT)

    def _all(self, tests: Iterable[Formula]) -> tuple[Formula, ...]:
        """Their conjunction, or nothing for no tests. Those of outer loops come first, and so can be hoisted."""
        result: tuple[Formula, ...] = ()
        for test in sorted(tests, key=lambda test: max((loop.depth for loop in test.loops), default=-1)):
            result = (self.make(Apply, BOOL, (*result, test), scalars.AND) if result else test,)
        return result

    def _reduce(self, op: Operation, index: Index) -> Formula:
        x, combiner = op.operands[0], op.attrs["combine"]
        if 0 in x.shape:
            return self.make(Literal, x.dtype, (), np.asarray(COMBINERS[combiner].identity(x.dtype), x.dtype.numpy))
        over, body = self.nest(
            indexing.reduced_shape(op),
            lambda reduced: (self.element(x, indexing.reduction_source(op, index, reduced)),),
            indexing.depth_inside(index),
        )
        reduction = self.make(Reduction, x.dtype, body, combiner, over)
        reduction.source = reduction.source or op
        return reduction


def _read_as_one(roots: Iterable[Formula], outer: Loop, inner: Loop) -> bool:
    """Whether the formulas depend on the two loops only through `outer * inner.count + inner`."""
    for formula in walk(roots, lambda f: not isinstance(f, Reduction) or outer in f.loops or inner in f.loops):
        if isinstance(formula, Reduction) and (outer in formula.loops) != (inner in formula.loops):
            return False
        if isinstance(formula, Indexed):
            step = dims.linear_coefficient(formula.dim, inner)
            if step is None or dims.linear_coefficient(formula.dim, outer) != step * inner.count:
                return False
    return True
