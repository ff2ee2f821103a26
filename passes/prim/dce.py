"""The `dce` pass: marks what the results and effects depend on, and sweeps the rest."""

from __future__ import annotations

from graphkiln.dialects.host.calls import effects_of_call
from graphkiln.dialects.prim.control import CASE, HOST_CALL, WHILE
from graphkiln.ir.attributes import exprs_in
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.dims import Symbol
from graphkiln.ir.kinds import Trait
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.references import remove_unused_functions


@register_pass("dce")
def eliminate_dead_code(module: Module) -> None:
    """Remove unused operations, values that a loop or branch hands on for nothing, and unused private functions."""
    for function in module.functions.values():
        liveness = _Liveness(function.body)
        liveness.sweep(function.body)
    remove_unused_functions(module)


def _must_run(op: Operation) -> bool:
    if op.kind is HOST_CALL:
        return bool(effects_of_call(op))
    return not op.kind.is_pure and Trait.TERMINATOR not in op.kind.traits


def _slot(op: Operation, position: int) -> list[Value]:
    """The values that are one carried value of a loop, or one result of a branch."""
    if op.kind is CASE:
        return [op.results[position], *(region.terminator.operands[position] for region in op.regions)]
    arguments = (region.arguments[position] for region in op.regions)
    return [op.results[position], *arguments, op.operands[position], op.regions[1].terminator.operands[position]]


class _Liveness:
    def __init__(self, body: Region) -> None:
        self._owners: dict[Value, Operation] = {}
        self._binders: dict[Symbol, Operation] = {}
        self._carriers: dict[tuple[Operation, Symbol], list[Value]] = {}
        self._live: set[Operation | Value | Symbol] = set()
        pending: list[Operation | Value | Symbol] = [body.terminator]
        for op in body.walk():
            if _must_run(op):
                pending.append(op)
            self._binders.update(dict.fromkeys(op.binds, op))
            arguments = (argument for region in op.regions for argument in region.arguments)
            for value in (*op.results, *arguments) if op.binds else ():
                for symbol in _symbols_in(value):
                    self._carriers.setdefault((op, symbol), []).append(value)
            if op.kind is WHILE:
                self._owners.update((argument, op) for region in op.regions for argument in region.arguments)
        while pending:
            if (item := pending.pop()) not in self._live:
                self._live.add(item)
                pending += self._needs(item)

    def _needs(self, item: Operation | Value | Symbol) -> list[Operation | Value | Symbol]:
        if isinstance(item, Value):
            owner = item.op or self._owners.get(item)
            if owner is None:
                return []
            if owner.kind not in (WHILE, CASE):
                return [owner]
            return [owner, *_slot(owner, item.index), *_symbols_in(item)]
        if isinstance(item, Symbol):
            binder = self._binders.get(item)
            if binder is None:
                return []
            return [binder, *self._carriers.get((binder, item), ())]
        needs: list[Operation | Value | Symbol] = []
        if item.parent is not None and item.parent.parent is not None:
            needs.append(item.parent.parent)
        if item.kind is WHILE:
            return [*needs, item.regions[0].terminator]
        needs += item.operands
        if item.kind is not CASE:
            needs += (region.last for region in item.regions if region.last is not None)
            needs += item.symbols() if self._binders else ()
        return needs

    def sweep(self, body: Region) -> None:
        dead = [op for op in body.walk() if op not in self._live and Trait.TERMINATOR not in op.kind.traits]
        for op in body.walk():
            if op.kind in (WHILE, CASE) and op in self._live:
                self._drop_dead_slots(op)
        for op in dead:
            for inner in op.walk():
                inner.set_operands(())
        for op in dead:
            op.erase()

    def _drop_dead_slots(self, op: Operation) -> None:
        kept = [result.index for result in op.results if result in self._live]
        if len(kept) == len(op.results):
            return
        for region in op.regions[1:] if op.kind is WHILE else op.regions:
            region.terminator.set_operands([region.terminator.operands[position] for position in kept])
        op.results = _select(op.results, kept)
        if op.kind is WHILE:
            op.set_operands([op.operands[position] for position in kept])
            for region in op.regions:
                region.arguments = _select(region.arguments, kept)
        if op.binds:
            op.attrs["binds"] = tuple(symbol for symbol in op.binds if symbol in self._live)


def _symbols_in(value: Value) -> set[Symbol]:
    return {symbol for expr in exprs_in(value.type) for symbol in expr.symbols}


def _select(values: list[Value], positions: list[int]) -> list[Value]:
    kept = [values[position] for position in positions]
    for index, value in enumerate(kept):
        value.index = index
    return kept
