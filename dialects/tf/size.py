"""Refuses a module that would be too large or too deep once each call is replaced by its function."""

from __future__ import annotations

from collections.abc import Iterator

from graphkiln.dialects.tf.callers import caller_of
from graphkiln.ir import limits
from graphkiln.ir.core import Function, Module
from graphkiln.ir.references import references_in


def check_size(module: Module) -> None:
    """It takes time in proportion to the module as it stands. A recursive call counts as one node."""
    measured: dict[str, tuple[int, int]] = {}
    for root in module.functions:
        path = {} if root in measured else {root: _calls(module.functions[root])}
        while path:
            limits.check("nesting", len(path), "calls, loops and branches are {} deep")
            name = next(reversed(path))
            callee, _ = next(path[name], (None, 0))
            if callee is None:
                del path[name]
                measured[name] = _measure(module.functions[name], measured)
            elif callee in module.functions and callee not in measured and callee not in path:
                path[callee] = _calls(module.functions[callee])


def _calls(function: Function) -> Iterator[tuple[str, int]]:
    """Each callee and how often it is lowered. A loop's body is lowered again until its types settle."""
    for op in function.body.walk():
        for reference in references_in(op.attrs):
            yield reference.name, 2 if (caller := caller_of(op)) and caller.is_loop else 1


def _measure(function: Function, measured: dict[str, tuple[int, int]]) -> tuple[int, int]:
    nodes, depth = sum(1 for _ in function.body.walk()), 1
    for callee, times in _calls(function):
        inner_nodes, inner_depth = measured.get(callee, (0, 0))
        nodes, depth = nodes + times * inner_nodes, max(depth, inner_depth + 1)
    limits.check("nesting", depth, "calls, loops and branches are {} deep")
    limits.check("nodes", nodes, f"with its calls expanded, the function '{function.name}' has {{}} nodes")
    return nodes, depth
