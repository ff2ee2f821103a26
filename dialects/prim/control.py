"""Control flow, and calls to Python on the host.

These operations declare their result types. Where a result or a region argument has an extent that is one of the
operation's `binds`, that symbol takes its value from the tensor found there at run time.
"""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim.primitive import require
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.kinds import OpKind, Trait, register_kind
from graphkiln.ir.types import BOOL, I32, ListType, TensorType, Type

YIELD = OpKind("prim.yield", Trait.TERMINATOR)


def _fits(op: Operation, found: Type, declared: Type) -> bool:
    if isinstance(found, ListType) and isinstance(declared, ListType):
        same_length = declared.length in (found.length, *op.binds)
        alike = found.vacant or declared.element.shape is None or _fits(op, found.element, declared.element)
        return same_length and alike
    if isinstance(found, TensorType) and isinstance(declared, TensorType):
        if found.shape is None or declared.shape is None or len(found.shape) != len(declared.shape):
            return found == declared
        pairs = zip(found.shape, declared.shape)
        return found.dtype.name == declared.dtype.name and all(b in (a, DYNAMIC, *op.binds) for a, b in pairs)
    return found == declared


def _require_fit(op: Operation, what: str, values: Sequence[Value], targets: Sequence[Value]) -> None:
    fit = len(values) == len(targets) and all(_fits(op, v.type, t.type) for v, t in zip(values, targets))
    require(fit, f"{what} of {op.name} do not match the types that they flow into")


class _While(OpKind):
    """Regions `condition` and `body` both take the carried values; the body yields their next ones."""

    def verify(self, op: Operation) -> None:
        require(len(op.regions) == 2, "while takes a condition and a body")
        condition, body = op.regions
        tested = [value.type for value in condition.terminator.operands]
        require(tested == [TensorType((), BOOL)], "the condition must yield one tensor<i1>")
        for targets in (condition.arguments, body.arguments, op.results):
            _require_fit(op, "the operands", op.operands, targets)
            _require_fit(op, "the yielded values", body.terminator.operands, targets)


class _Case(OpKind):
    """Runs the region that its operand picks; a number out of range picks the last."""

    def verify(self, op: Operation) -> None:
        require([value.type for value in op.operands] == [TensorType((), I32)], "case takes one tensor<i32>")
        require(bool(op.regions) and not any(r.arguments for r in op.regions), "case takes regions without arguments")
        for region in op.regions:
            _require_fit(op, "the yielded values", region.terminator.operands, op.results)


class _Host(OpKind):
    """Calls the Python `handler` of that name, which the other attributes configure. `dialects/host/` declares each."""

    def verify(self, op: Operation) -> None:
        require(isinstance(op.attrs.get("handler"), str), "host needs the name of a handler")


WHILE = _While("prim.while", Trait.PURE | Trait.LOOP)
CASE = _Case("prim.case", Trait.PURE)
HOST_CALL = _Host("prim.host")

for _kind in (YIELD, WHILE, CASE, HOST_CALL):
    register_kind(_kind)
