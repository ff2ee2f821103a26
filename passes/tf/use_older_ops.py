"""The pass `use-older-ops`."""

from __future__ import annotations

import re
from collections.abc import Callable

from graphkiln.dialects.tf.assembly import Assembler
from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.ir.attributes import text_to_bytes
from graphkiln.ir.core import Module, Operation, Value
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.types import F32, I32, STRING


def _part(b: Assembler, vector: Value, begin: Value | int | None, end: Value | int | None) -> Value:
    """`vector[begin:end]`."""
    bounds = (b.node("Pack", [n]) if isinstance(n, Value) else b.const([n or 0]) for n in (begin, end))
    return b.node(
        "StridedSlice", vector, *bounds, b.const([1]), begin_mask=int(begin is None), end_mask=int(end is None)
    )


def _joined(b: Assembler, *vectors: Value) -> Value:
    return b.node("ConcatV2", vectors, b.const(0))


def _batch_mat_mul(b: Assembler, op: Operation) -> list[Value]:
    shapes = [b.node("Shape", x) for x in op.operands]
    batch = b.node("BroadcastArgs", *(_part(b, shape, None, -2) for shape in shapes))
    operands = (
        b.node("BroadcastTo", x, _joined(b, batch, _part(b, shape, -2, None))) for x, shape in zip(op.operands, shapes)
    )
    return b.results("BatchMatMul", *operands, adj_x=op.attrs.get("adj_x", False), adj_y=op.attrs.get("adj_y", False))


def _batch_norm(b: Assembler, op: Operation) -> list[Value]:
    """The running statistics are blended here, since the older ops of that time could not."""
    options = {name: op.attrs[name] for name in ("epsilon", "data_format", "is_training") if name in op.attrs}
    results = list(
        b.results("FusedBatchNorm" if op.result.dtype == F32 else "FusedBatchNormV2", *op.operands, **options)
    )
    factor = float(op.attrs.get("exponential_avg_factor", 1))
    for position in (1, 2) if factor != 1 and options.get("is_training", True) else ():
        old, new = (
            b.node("Mul", op.operands[position + 2], b.const(1 - factor, F32)),
            b.node("Mul", results[position], b.const(factor, F32)),
        )
        results[position] = b.node("Add", old, new)
    return [*results, b.const(0, F32)]


def _regex_replace(b: Assembler, op: Operation) -> list[Value]:
    texts = (b.const(text_to_bytes(op.attrs[name]), STRING) for name in ("pattern", "rewrite"))
    return b.results("RegexReplace", op.operands[0], *texts, replace_global=op.attrs.get("replace_global", True))


def _batch_gather(b: Assembler, op: Operation) -> list[Value] | None:
    """With `x` as `[batch, before, extent, after]`, it is a plain gather from `[batch * extent, before, after]`."""
    if not (count := op.attrs.get("batch_dims", 0)):
        return None
    x, indices, axis = op.operands[0], b.cast(op.operands[1], I32), b.cast(op.operands[2], I32)
    axis, shape = b.node("FloorMod", axis, b.node("Rank", x)), b.node("Shape", x)
    after_axis, picks = b.node("Add", axis, b.const(1)), _part(b, b.node("Shape", indices), count, None)
    first = b.node("FloorMod", b.const(count), b.node("Rank", indices)) if count < 0 else count
    spans = (None, first), (first, axis), (axis, after_axis), (after_axis, None)
    batch, before, extent, after, picked = (
        b.node("Prod", v, b.const(0)) for v in (*(_part(b, shape, *span) for span in spans), picks)
    )

    def reshaped(value: Value, *sizes: Value) -> Value:
        return b.node("Reshape", value, b.node("Pack", sizes))

    swap, rows = b.const([0, 2, 1, 3]), b.node("Mul", batch, extent)
    table = reshaped(b.node("Transpose", reshaped(x, batch, before, extent, after), swap), rows, before, after)
    starts = reshaped(b.node("Mul", b.node("Range", b.const(0), batch, b.const(1)), extent), batch, b.const(1))
    places = reshaped(indices, batch, picked)
    # An index out of range must stay so, rather than reach into the next batch.
    inside = b.node("Equal", places, b.node("FloorMod", places, b.node("Maximum", extent, b.const(1))))
    places = b.node(
        "Select", inside, b.node("Add", places, starts), b.node("Fill", b.node("Shape", places), b.const(-1))
    )
    found = b.node("Transpose", b.node("GatherV2", table, places, b.const(0)), swap)
    return b.results(
        "Reshape", found, _joined(b, _part(b, shape, None, axis), picks, _part(b, shape, after_axis, None))
    )


_OLDER: dict[str, tuple[tuple[int, int, int], Callable[[Assembler, Operation], list[Value] | None]]] = {
    "StaticRegexReplace": ((2018, 10, 10), _regex_replace),
    "BatchMatMulV2": ((2019, 4, 25), _batch_mat_mul),
    "FusedBatchNormV3": ((2019, 6, 6), _batch_norm),
    "GatherV2": ((2019, 9, 10), _batch_gather),
}
"""The date after which TensorFlow began to emit each op, and how to do without it."""


@register_pass("use-older-ops")
def use_older_ops(module: Module, *, horizon: str = "2018-01-01") -> None:
    """Replace the ops that TensorFlow did not yet emit on the date `horizon` by those that it did.

    They are `StaticRegexReplace`, `BatchMatMulV2`, `FusedBatchNormV3`, and `GatherV2` with `batch_dims`.
    """
    if not re.fullmatch(r"\d+-\d+-\d+", horizon):
        raise InvalidArgumentError(f"horizon must be a date such as 2019-04-25, got '{horizon}'")
    today = tuple(map(int, horizon.split("-")))
    for op in list(module.walk()):
        if op_type_of(op) in _OLDER and op.parent is not None:
            introduced, rewrite = _OLDER[op_type_of(op)]
            if today <= introduced and (results := rewrite(Assembler(op.parent, op, op.location), op)):
                for old, new in zip(op.results, results):
                    new.type = old.type
                op.replace_with(results)
