"""A loop nest of a kernel: one value to compute, and where in the kernel's result it goes."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

from graphkiln.dialects.loop import indexing
from graphkiln.dialects.loop.contractions import ANCHORS
from graphkiln.dialects.loop.formulas import Accumulated, Formula, Formulas, Indexed, Position
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.prim.primitive import Index
from graphkiln.dialects.prim.views import flatten_index
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Region, Value
from graphkiln.ir.dims import Shape
from graphkiln.ir.kinds import OpKind
from graphkiln.ir.types import I64

_Launcher = TypeVar("_Launcher")


@dataclass(frozen=True)
class Store:
    """Put `value` at the offset `place.dim` of the result."""

    value: Formula
    place: Indexed

    @property
    def roots(self) -> tuple[Formula, Formula]:
        return self.value, self.place


@dataclass(frozen=True)
class Nest:
    value: Value
    start: Index
    result_shape: Shape

    def loops(self) -> tuple[tuple[Loop, ...], Store]:
        """For a nest with no anchor: its loops, outermost first, and what they do."""
        formulas = Formulas()
        loops, (value, place) = formulas.nest(self.value.shape, lambda index: self._store(formulas, index).roots)
        assert isinstance(place, Indexed)
        return loops, Store(value, place)

    def path_from_anchor(self) -> list[Operation]:
        """The contraction and a chain of operations from it to the value; empty if there is none."""
        reader: dict[Operation, Operation | None] = {}
        pending: list[tuple[Operation | None, Operation | None]] = [(self.value.op, None)]
        while pending:
            op, user = pending.pop()
            if op is None or op in reader:
                continue
            reader[op] = user
            if op.kind in ANCHORS:
                path = [op]
                while following := reader[path[-1]]:
                    path.append(following)
                return path
            pending += [(operand.op, op) for operand in op.operands]
        return []

    def epilogue(self, index: Index, loops: Sequence[Loop]) -> tuple[Formula, Store]:
        """The anchor's element at `index`, which `loops` cover, and what to do with it."""
        anchor, *path = self.path_from_anchor()
        accumulated = Accumulated(anchor.result.dtype, (), dims.total(loops))
        return accumulated, self._store(Formulas(accumulated), indexing.forward_index(path, index))

    def _store(self, formulas: Formulas, index: Index) -> Store:
        offset = flatten_index(tuple(a + b for a, b in zip(index, self.start)), self.result_shape)
        return Store(formulas.element(self.value, index), formulas.make(Position, I64, (), offset))


def nests_in(body: Region) -> Iterator[Nest]:
    (result,) = body.terminator.operands
    return (Nest(value, start, result.shape) for value, start in indexing.nests_of(result) if 0 not in value.shape)


def emit_kernel(
    launcher: _Launcher,
    body: Region,
    whole: Mapping[OpKind, Callable[[_Launcher, Operation], None]],
    anchored: Mapping[OpKind, Callable[[_Launcher, Nest, Operation], None]],
    plain: Callable[[_Launcher, Nest], None],
) -> None:
    """Choose among a target's emitters: by the kind of a kernel's only operation, or else of each nest's anchor."""
    root = body.terminator.operands[0].op
    if root is not None and root.kind in whole:
        if 0 not in root.result.shape:
            whole[root.kind](launcher, root)
        return
    for nest in nests_in(body):
        emit_nest(launcher, nest, anchored, plain)


def emit_nest(
    launcher: _Launcher,
    nest: Nest,
    anchored: Mapping[OpKind, Callable[[_Launcher, Nest, Operation], None]],
    plain: Callable[[_Launcher, Nest], None],
) -> None:
    if path := nest.path_from_anchor():
        anchored[path[0].kind](launcher, nest, path[0])
    else:
        plain(launcher, nest)
