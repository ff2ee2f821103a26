"""Which functions of a module refer to which."""

from __future__ import annotations

from collections.abc import Iterable

from graphkiln.ir.attributes import Attributes, FunctionRef
from graphkiln.ir.core import Module, Operation


def function_references(op: Operation) -> list[FunctionRef]:
    """The module's functions that the attributes of `op` name."""
    return references_in(op.attrs)


def references_in(attrs: Attributes) -> list[FunctionRef]:
    items = (item for value in attrs.values() for item in (value if isinstance(value, tuple) else (value,)))
    return [item for item in items if isinstance(item, FunctionRef) and item.is_defined]


def reachable_functions(module: Module, roots: Iterable[str] | None = None) -> list[str]:
    """The names of `roots`, by default the entry points, and of all that they refer to however indirectly."""
    found = list(dict.fromkeys([f.name for f in module.entry_points()] if roots is None else roots))
    seen = set(found)
    for function in map(module.function, found):
        inner = (reference for op in function.body.walk() if op.attrs for reference in function_references(op))
        for reference in (*references_in(function.attrs), *inner):
            if reference.name not in seen:
                seen.add(reference.name)
                found.append(reference.name)
    return found


def remove_unused_functions(module: Module, roots: Iterable[str] | None = None) -> None:
    """Delete the functions that `roots`, by default the entry points, cannot reach."""
    for name in module.functions.keys() - reachable_functions(module, roots):
        module.functions.pop(name).body.clear()
