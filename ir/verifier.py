"""Checks the invariants that every pass may rely on."""

from __future__ import annotations

from collections.abc import Callable

from graphkiln.ir.attributes import exprs_in
from graphkiln.ir.core import Module, Operation, Region, UnknownRank, Value
from graphkiln.ir.dims import DYNAMIC, Symbol
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.kinds import RETURN, Trait
from graphkiln.ir.references import function_references

_module_checks: list[Callable[[Module], None]] = []


def register_module_check(check: Callable[[Module], None]) -> Callable[[Module], None]:
    """Decorator for a dialect's rules that span operations. They run once each operation is known to be well formed."""
    _module_checks.append(check)
    return check


def verify(module: Module) -> None:
    """Raise `InvalidArgumentError`, located at the first operation that is malformed."""
    for function in module.functions.values():
        if function.body.terminator.kind is not RETURN:
            raise InvalidArgumentError("a function must end with return", function.body.terminator.location)
        types = tuple(argument.type for argument in function.arguments)
        symbols = {DYNAMIC, *(expr for expr in exprs_in(types) if isinstance(expr, Symbol))}
        _verify_region(module, function.body, set(), symbols)
    for check in _module_checks:
        check(module)


def _verify_region(module: Module, region: Region, visible: set[Value], symbols: set[Symbol]) -> None:
    defined = list(region.arguments)
    if region.parent is not None and Trait.GRAPH in region.parent.kind.traits:
        defined += [result for op in region for result in op.results]
    visible.update(defined)
    bound: list[Symbol] = []
    for op in region:
        try:
            _verify_operation(module, op, visible, symbols)
        except UnknownRank:
            raise InvalidArgumentError(f"{op.name} needs operands of known rank", op.location) from None
        except OpError as error:
            error.location = error.location or op.location
            raise
        visible.update(op.results)
        defined += op.results
        bound += op.binds
    visible.difference_update(defined)
    symbols.difference_update(bound)


def _verify_operation(module: Module, op: Operation, visible: set[Value], symbols: set[Symbol]) -> None:
    for position, operand in enumerate(op.operands):
        if operand not in visible:
            raise InvalidArgumentError(f"operand {position} of {op.name} is not defined before this use")
        if op not in operand.users:
            raise InvalidArgumentError(f"operand {position} of {op.name} does not list it as a user")
    if Trait.TERMINATOR in op.kind.traits and op.next is not None:
        raise InvalidArgumentError(f"{op.name} must be the last operation of its region")
    if not isinstance(op.binds, tuple) or not all(isinstance(s, Symbol) and s not in symbols for s in op.binds):
        raise InvalidArgumentError(f"'binds' of {op.name} must list symbols that have no value yet")
    symbols.update(op.binds)
    if unbound := op.symbols() - symbols:
        raise InvalidArgumentError(f"{op.name} uses the unbound symbol {min(symbol.name for symbol in unbound)}")
    for reference in function_references(op):
        module.function(reference.name)
    for region in op.regions:
        _verify_region(module, region, set() if Trait.ISOLATED in op.kind.traits else visible, symbols)
    op.kind.verify(op)
