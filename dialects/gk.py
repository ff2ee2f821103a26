"""The `gk` dialect. Its ops sit among TensorFlow's in a traced function, and then among the primitives.

Lowering leaves them in place, and `apply-transforms` replaces them. Until then no folding looks through one, so a
value that a gradient is asked about keeps its identity.
"""

from __future__ import annotations

from graphkiln.ir.kinds import OpKind, Trait, register_kind
from graphkiln.ir.types import ListType, TensorType, Type

WATCH = OpKind("gk.watch", Trait.PURE)
"""Its operand. With `variable`, that is a read of the variable so named, and no gradient goes further back."""

GRADIENTS = OpKind("gk.gradients", Trait.PURE)
"""Operands: `ys` outputs, as many seeds, one source for each result, values to stop at, and a last that marks a time.

A source with a name in `variables` stands for every read of that variable since that time.
"""

CUSTOM_GRADIENT = OpKind("gk.custom_gradient", Trait.PURE)
"""Its first operands, whose gradient goes to the next `targets` operands by other means than their own derivative.

That is the `rule` of a TensorFlow op with its `options`, or the function `backward`, which takes all operands and then
a gradient for each result. Each entry of `mapped` says which operands an enclosing map has given a leading axis.
"""

MAP = OpKind("gk.map")
"""Calls `body` on each row of its first `rows` operands, with the others as they are, and stacks the results."""

MAPPED = OpKind("gk.mapped", Trait.PURE)
"""A lowered `gk.map`. Its region takes one row of each operand."""

OPAQUE = OpKind("gk.opaque")
"""A TensorFlow `op` with its `options`, which is to come through lowering unchanged so that it can be exported."""

for _kind in (WATCH, GRADIENTS, CUSTOM_GRADIENT, MAP, MAPPED, OPAQUE):
    register_kind(_kind)


def is_differentiable(type_: Type) -> bool:
    """Whether such a value can carry a gradient."""
    element = type_.element if isinstance(type_, ListType) else type_
    return isinstance(element, TensorType) and element.dtype.kind in "fc"
