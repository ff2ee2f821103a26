"""Simplifies loops, branches and checks whose outcome is known."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim import checks, control
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.ir.core import Operation, Value
from graphkiln.passes.prim.canonical.rules import canonical, splat


@canonical.on(control.WHILE)
def forward_unchanged_loop_values(b: PrimBuilder, op: Operation) -> Sequence[Value] | None:
    """A value that the body hands back as it came is used directly, which shows that it is loop-invariant."""
    condition, body = op.regions
    yielded = body.terminator.operands
    kept = []
    for position, initial in enumerate(op.operands):
        aliases = (condition.arguments[position], body.arguments[position], op.results[position])
        unchanged = yielded[position] in (body.arguments[position], initial)
        if not unchanged or any(alias.type != initial.type for alias in aliases):
            kept.append(position)
    if len(kept) == len(op.operands):
        return None
    results = list(op.operands)
    for region in op.regions:
        for position, argument in enumerate(region.arguments):
            if position not in kept:
                argument.replace_uses(op.operands[position])
        region.arguments = [region.arguments[position] for position in kept]
        for index, argument in enumerate(region.arguments):
            argument.index = index
    body.terminator.set_operands([body.terminator.operands[position] for position in kept])
    regions, op.regions = op.regions, ()
    loop = b.create(op.kind, [op.operands[i] for i in kept], [op.results[i].type for i in kept], op.attrs, regions)
    for position, result in zip(kept, loop.results):
        results[position] = result
    return results


@canonical.on(control.CASE)
def inline_known_branch(b: PrimBuilder, op: Operation) -> Sequence[Value] | None:
    index = splat(op.operands[0])
    if index is None or op.binds:
        return None
    branch = op.regions[index if 0 <= index < len(op.regions) else -1]
    results = branch.terminator.operands
    if any(value.type != result.type for value, result in zip(results, op.results)):
        return None
    for inner in branch:
        if inner is not branch.last:
            b.region.insert(inner, op)
    return results


@canonical.on(checks.CHECK)
def drop_passing_check(b: PrimBuilder, op: Operation) -> Sequence[Value] | None:
    return [] if splat(op.operands[0]) else None


@canonical.on(checks.CHECK_DIMS)
def drop_passing_dims_check(b: PrimBuilder, op: Operation) -> Sequence[Value] | None:
    return [] if op.attrs["fault"] == 0 else None
