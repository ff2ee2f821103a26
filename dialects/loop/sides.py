"""The operands of the contractions that read them through formulas: `loop.tiled_dot` and `loop.attention`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from graphkiln.dialects.loop.formulas import Accumulated, Apply, Formula, Formulas, Literal, Load
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.tiled import score_steps
from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.primitive import Index
from graphkiln.dialects.prim.views import unflatten_index
from graphkiln.ir import dims
from graphkiln.ir.core import Operation


@dataclass(frozen=True)
class Operand:
    """One side of a product. Its elements change with `free` (the rows or the columns) and `summed`."""

    element: Formula
    free: Loop
    summed: Loop

    @property
    def plain_load(self) -> Load | None:
        """The load that gives the element, if all that padding does is to turn it into a zero."""
        element = self.element
        while isinstance(element, Apply) and element.scalar is scalars.SELECT:
            _, element, fill = element.operands  # an operand has only views and pads, and a pad guards what it reads
            if not isinstance(fill, Literal) or any(fill.value.tobytes()):
                return None
        return element if isinstance(element, Load) else None


class Sides(NamedTuple):
    """The operands of a contraction, which is one product for each step of `batch`."""

    batch: Loop
    operands: tuple[Operand, ...]
    element: Index
    """The result's element at `loops`."""

    @property
    def loops(self) -> tuple[Loop, Loop, Loop]:
        """Over the result's matrices, rows and columns."""
        return self.batch, self.operands[0].free, self.operands[-1].free


def sides_of_dot(op: Operation) -> Sides:
    a, b = op.operands
    batch_shape = b.shape[:-2]
    row_shape = a.shape[len(batch_shape) : -1]
    batch, row = Loop(0, dims.product(batch_shape)), Loop(1, dims.product(row_shape))
    column, k = Loop(2, b.shape[-1]), Loop(3, b.shape[-2])
    matrix, line, formulas = unflatten_index(batch, batch_shape), unflatten_index(row, row_shape), Formulas()
    left = Operand(formulas.element(a, (*matrix, *line, k)), row, k)
    right = Operand(formulas.element(b, (*matrix, k, column)), column, k)
    return Sides(batch, (left, right), (*matrix, *line, column))


def sides_of_attention(op: Operation) -> Sides:
    """The queries, the keys and the values."""
    q, k, v, *_ = op.operands
    batch, query, key = Loop(0, dims.product(q.shape[:-2])), Loop(1, q.shape[-2]), Loop(2, k.shape[-1])
    feature, column = Loop(3, q.shape[-1]), Loop(4, v.shape[-1])
    matrix, formulas = unflatten_index(batch, q.shape[:-2]), Formulas()
    queries = Operand(formulas.element(q, (*matrix, query, feature)), query, feature)
    keys = Operand(formulas.element(k, (*matrix, feature, key)), key, feature)
    values = Operand(formulas.element(v, (*matrix, key, column)), column, key)
    return Sides(batch, (queries, keys, values), (*matrix, query, column))


def score_of(op: Operation, sides: Sides) -> tuple[Formula, Formula]:
    """The product of a query and a key, and what attention's steps make of it."""
    (batch, query, _), key, formulas = sides.loops, sides.operands[1].free, Formulas()
    product = Accumulated(op.result.dtype, (), batch + query + key)
    score: Formula = product
    for scalar, position, dtype, others in score_steps(op.attrs["steps"], op.operands[3:]):
        operands = [formulas.element(other, (*sides.element[:-1], key)) for other in others]
        operands.insert(position, score)
        score = formulas.make(Apply, dtype, tuple(operands), scalar)
    return product, score
