"""The `cse` pass."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Hashable

from graphkiln.dialects.prim import checks, lists
from graphkiln.dialects.prim.primitive import Primitive
from graphkiln.ir.attributes import attribute_key
from graphkiln.ir.core import Module, Operation, Region
from graphkiln.ir.kinds import Trait
from graphkiln.ir.pass_manager import register_pass


@register_pass("cse")
def eliminate_common_subexpressions(module: Module) -> None:
    """Reuse an earlier primitive in place of an identical later one, and drop checks that repeat."""
    for function in module.functions.values():
        _merge(function.body, ChainMap())


def _merge(region: Region, seen: ChainMap[Hashable, Operation]) -> None:
    for op in region:
        for inner in op.regions:
            _merge(inner, ChainMap() if Trait.ISOLATED in op.kind.traits else seen.new_child())
        if (key := _key(op)) is not None and (earlier := seen.setdefault(key, op)) is not op:
            op.replace_with(earlier.results)


def _key(op: Operation) -> Hashable | None:
    # A check that has passed once passes again, whatever its message.
    if op.kind is checks.CHECK_DIMS:
        return op.kind, op.attrs["fault"]
    if op.kind is checks.CHECK:
        return op.kind, op.operands[0]
    # Two new lists stay apart so that each can be filled in place.
    if not isinstance(op.kind, Primitive) or not op.kind.is_pure or op.binds or op.kind is lists.LIST_NEW:
        return None
    return op.kind, op.operands, attribute_key(op.attrs)
