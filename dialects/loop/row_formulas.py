"""The formula of a value for a kernel that goes through it a row at a time, in an order of its own."""

from __future__ import annotations

from typing import NamedTuple

from graphkiln.dialects.loop.formulas import Formula, Formulas, Position
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.prim.primitive import Index
from graphkiln.dialects.prim.views import flatten_index
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import I64


class RowFormula(NamedTuple):
    """`element` is at the offset `column` in a `row` of the first axis, which `loops` cover."""

    row: Loop
    loops: tuple[Loop, ...]
    element: Formula
    column: Dim


def row_formula(value: Value) -> RowFormula:
    formulas, row, shape = Formulas(), Loop(0, value.shape[0]), value.shape[1:]

    def build(index: Index) -> tuple[Formula, ...]:
        return formulas.element(value, (row, *index)), formulas.make(Position, I64, (), flatten_index(index, shape))

    loops, (element, place) = formulas.nest(shape, build, 1)
    assert isinstance(place, Position)
    return RowFormula(row, loops, element, place.dim)
