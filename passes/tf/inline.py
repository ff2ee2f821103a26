"""The pass `inline`."""

from __future__ import annotations

from collections.abc import Iterator

from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.graph import CALLS
from graphkiln.dialects.tf.kinds import GRAPH, op_type_of
from graphkiln.dialects.tf.size import check_size
from graphkiln.ir.core import Function, Module, Operation, Region, Value
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.references import remove_unused_functions


@register_pass("inline")
def inline(module: Module) -> None:
    """Replace plain calls by the bodies of their functions, and delete the functions that are left unused.

    A call stays if it is recursive, or if it or its function is still in a `tf.graph`. The names of inlined
    nodes get the call's name as their scope.
    """
    check_size(module)
    order, recursive = _callees_first(module)
    kept = recursive | {f.name for f in order if any(op.kind is GRAPH for op in f.body)}
    for function in order:
        for call in _calls(function):
            if call.attrs["f"].name not in kept:
                _inline_call(call, function.body, module.function(call.attrs["f"].name))
    remove_unused_functions(module)


def _calls(function: Function) -> list[Operation]:
    return [op for op in function.body if op_type_of(op) in CALLS and op.attrs["f"].is_defined]


def _callees_first(module: Module) -> tuple[list[Function], set[str]]:
    """The functions, each after those that it calls, and the names of those on a cycle of calls."""

    def callees(name: str) -> Iterator[str]:
        return (call.attrs["f"].name for call in _calls(module.function(name)))

    done: dict[str, Function] = {}
    recursive: set[str] = set()
    for root in module.functions:
        path = {} if root in done else {root: callees(root)}
        while path:
            name = next(reversed(path))
            callee = next(path[name], None)
            if callee is None:
                del path[name]
                done[name] = module.functions[name]
            elif callee in path:
                recursive.update(list(path)[list(path).index(callee) :])
            elif callee not in done:
                path[callee] = callees(callee)
    return list(done.values()), recursive


def _inline_call(call: Operation, region: Region, callee: Function) -> None:
    for what, given, declared in (("takes", call.operands, callee.arguments), ("gives", call.results, callee.results)):
        found, expected = ([dtypes.element_of(value.type) for value in side] for side in (given, declared))
        if found != expected:
            spelled = [", ".join(map(dtypes.tf_name, side)) for side in (expected, found)]
            message = f"the function {callee.name} {what} ({spelled[0]}), but its call has ({spelled[1]})"
            raise InvalidArgumentError(message, call.location)
    values: dict[Value, Value] = dict(zip(callee.arguments, call.operands))
    scope = call.location.node
    for op in callee.body:
        if op is not callee.body.last:
            copy = region.insert(op.clone(values), call)
            if scope and op.location.node:
                copy.location = op.location._replace(node=f"{scope}/{op.location.node}")
    call.replace_with([values[result] for result in callee.results])
