"""The pass `fold-casts`."""

from __future__ import annotations

import numpy as np

from graphkiln.dialects.prim import folding
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.numerics import compact
from graphkiln.dialects.prim.scalars import CAST
from graphkiln.dialects.tf.kinds import control_operands, op_type_of, tf_kind
from graphkiln.dialects.tf.precision_lists import INSERTED
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Module, Operation
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.types import DType
from graphkiln.passes.prim.canonicalize import canonicalize


@register_pass("fold-casts")
def fold_casts(module: Module) -> None:
    """Store in 16 bits the constants that mixed precision casts, in the tf dialect or in primitives.

    Until this pass they stay float32, so that `fold-scales` changes weights before they are rounded.
    """
    folded_primitives = False
    for op in [op for op in module.walk() if op.attrs.get(INSERTED) or op.attrs.get("inserted")]:
        source = op.operands[0].op
        if source is None or op.parent is None:
            continue
        if op_type_of(source) == "Const":
            op.kind, op.attrs = tf_kind("Const"), {"value": _rounded(source.attrs["value"], op.result.dtype)}
            op.location = op.location._replace(op_type="Const")
            op.set_operands(control_operands(source))  # in a loop or a branch, they say when it exists
        elif op.kind is CAST and (array := folding.unbroadcast_constant(op.operands[0])) is not None:
            b = PrimBuilder(op.parent, op, op.location)
            op.replace_with([b.broadcast(b.constant(_rounded(array, op.result.dtype)), op.result.shape)])
            folded_primitives = True
        else:
            continue
        _erase_if_unused(source)
    if folded_primitives:
        canonicalize(module)


def _rounded(array: Array, dtype: DType) -> Array:
    return np.broadcast_to(CAST.evaluate(compact(array), dtype=dtype), array.shape)


def _erase_if_unused(op: Operation) -> None:
    """At once, so that the weights are never all held in both types."""
    if not any(result.users for result in op.results):
        op.erase()
