"""The front of a sort, without the rest."""

from __future__ import annotations

from graphkiln.dialects.prim.primitive import Primitive, require
from graphkiln.dialects.prim.reductions import ARGSORT
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import I64, TensorType


def _top_type(x: Value, *, count: Dim, descending: bool) -> TensorType:
    ARGSORT.infer(x, descending=descending)  # which checks the operand
    require(not dims.known_le(x.shape[-1] + 1, count), f"a row of {x.shape[-1]} has no top {count}")
    return TensorType((*x.shape[:-1], count), I64)


TOP = Primitive(
    "loop.top", _top_type, lambda x, *, count, descending: ARGSORT.evaluate(x, descending=descending)[..., :count]
)
"""The first `count` positions that `prim.argsort` would give. The last axis has at least that many."""
