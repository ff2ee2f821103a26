"""The rules of primitives that have no operands, and so no derivative or vectorised form."""

from __future__ import annotations

from graphkiln.dialects.prim import sources
from graphkiln.dialects.prim.rules.registry import places_rows
from graphkiln.dialects.prim.rules.rows import Operands, Rows, require_apart, row_axis
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Symbol


@places_rows(sources.IOTA)
def _rows_of_iota(op: Operation, operands: Operands, count: Symbol) -> Rows:
    axis = row_axis(op.result.shape, count)
    require_apart(axis != op.attrs["axis"], "depends on a row's place in the batch")
    return Rows(axis, None)
