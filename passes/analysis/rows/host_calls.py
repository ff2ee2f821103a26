"""Where a call to the host puts the rows. Its handler is opaque, so only its declaration can tell."""

from __future__ import annotations

from graphkiln.dialects.host.calls import IDENTITY, SPECIALIZE, declared, effects_of_call
from graphkiln.dialects.prim.rules.rows import SHARED, Fact, Mixes, Operands, aligned
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Symbol


def rule(op: Operation, operands: Operands, count: Symbol) -> Fact:
    handler = op.attrs["handler"]
    if handler in (SPECIALIZE, IDENTITY):
        raise Mixes("has a rank or an axis that is not known before the call; giving shapes= may settle it")
    if handler == "batch_enqueue":
        raise Mixes("does its own batching")
    if effects_of_call(op):
        raise Mixes("has state or side effects, which a batch would share")
    if not any(operands) and count not in op.symbols():
        return SHARED
    first, *others = operands or [None]
    if declared(handler).rows == "record" and first is not None and not any(others) and not _names_records(op):
        return first
    if declared(handler).rows == "element" and any(operands):
        rows = aligned([operand for operand in operands if operand is not None])
        leading = op.result.type.dims()[: rows.axis + 1]
        if all(
            dims.product(value.shape) == 1 if fact is None else value.shape[: rows.axis + 1] == leading
            for value, fact in zip(op.operands, operands)
        ):
            return rows
    raise Mixes("is not known to treat each row by itself")


def _names_records(op: Operation) -> bool:
    """ParseExample may take a name for each record, and then accepts only that many."""
    return op.attrs["handler"] == "examples.parse" and 0 not in op.operands[1].type.dims()
