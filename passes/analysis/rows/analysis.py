"""Follows the rows through a lowered function.

The claim that it proves: if a batch runs without error, each request in it would too, and would get the same rows of
the results. The number of rows is a symbol, so the proof holds for every batch.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphkiln.dialects.host.calls import calls
from graphkiln.dialects.prim import checks, control, folding, lists, movement, reductions, scalars, sources, views
from graphkiln.dialects.prim.rules.lists import vacant_list_as_rows
from graphkiln.dialects.prim.rules.registry import ROW_RULES
from graphkiln.dialects.prim.rules.rows import (
    COUNTS_ROWS,
    MOVES_ROWS,
    SHARED,
    VACANT,
    Fact,
    Mixed,
    Mixes,
    Rows,
    aligned,
    require_apart,
)
from graphkiln.ir import dims
from graphkiln.ir.core import Function, Operation, Region, Value
from graphkiln.ir.dims import DYNAMIC, Dim, Shape, Symbol
from graphkiln.ir.types import ListType, TensorType
from graphkiln.passes.analysis.rows import entries, host_calls, maps


class RowsMix(Exception):
    """The proof failed. The message names the operation that is the cause."""


def assume_one_batch(function: Function, shapes: Sequence[Shape]) -> Symbol:
    """Before lowering: give the arguments these shapes, with the number of rows first and no unknown extent zero."""

    def extent(dim: Dim) -> Dim:
        if isinstance(dim, int):
            return dim
        symbol = Symbol()
        symbol.bounds = (1, math.inf)
        return symbol

    count = Symbol("rows")
    count.bounds = (1, math.inf)
    for argument, shape in zip(function.arguments, shapes, strict=True):
        first = [dim if isinstance(dim, int) else count for dim in shape[:1]]
        argument.type = TensorType((*first, *map(extent, shape[1:])), argument.dtype)
    return count


def result_row_axes(function: Function, count: Symbol) -> list[int | None]:
    """For each result, the axis that has one stretch for each row in order, or None if it is the same for all."""
    analysis = _Analysis(count)
    for argument in function.arguments:
        analysis.facts[argument] = Rows(0, 1) if count in argument.type.dims() else SHARED
    axes: list[int | None] = []
    for result, fact in zip(function.results, analysis.region(function.body)):
        maker = result.op or function.body.terminator
        if isinstance(fact, Rows) and count not in dims.symbols_of(result.shape[fact.axis]):
            fact = Mixed(maker, "gives a different number of entries for each row")
        elif isinstance(fact, Rows) and fact.run is not None and fact.run * count != result.shape[fact.axis]:
            fact = Mixed(maker, "interleaves the rows")
        _refuse(fact)
        axes.append(fact.axis if isinstance(fact, Rows) else None)
    return axes


def _refuse(fact: Fact | None) -> None:
    if isinstance(fact, Mixed):
        raise RowsMix(fact.describe())


def _first_mixed(facts: Sequence[Fact | None]) -> Mixed | None:
    """As an operation that does not keep conjunctions passes it on."""
    mixed = next((fact for fact in facts if isinstance(fact, Mixed)), None)
    return mixed and Mixed(mixed.culprit, mixed.reason)


class _Analysis:
    def __init__(self, count: Symbol) -> None:
        self.count = count
        self.counts = {count}
        """With the numbers of entries in sparse tensors. The rules take any one of them for the number of rows."""
        self.facts: dict[Value, Fact] = {}
        self.mixed_symbols: dict[Symbol, Mixed] = {}
        """Those whose value may differ between a batch and a request alone, other than `counts`."""
        self.counters: Sequence[Value] = ()
        self.places: set[Symbol] = set()
        """In a map over the rows, the values and symbols that stand for the row at hand."""
        self.mapped: set[Value] = set()
        """The lists that have an element from each row."""

    def region(self, region: Region) -> list[Fact]:
        terminator = region.terminator
        for op in region:
            if op is not terminator:
                self.facts.update(zip(op.results, self._operation(op)))
        return [self.facts[value] for value in terminator.operands]

    def _operation(self, op: Operation) -> Sequence[Fact]:
        operands = [self.facts[value] for value in op.operands]
        if op.kind is control.WHILE:
            counters = None if self.counters else maps.counters_of_map(op, self.count)
            return self._map(op, counters) if counters else self._while(op, operands)
        if any(maps.takes_own_row(op, next(iter(operands), SHARED), place, self.count) for place in self.places):
            return [SHARED] * len(op.results)
        if op.kind is lists.LIST_STACK and op.operands[0] in self.mapped:
            return [self._checked(op, op.result, Rows(0, 1))]
        if calls(op, entries.APART):
            return [self._stand_in(op, operands)]
        if calls(op, entries.PLACES):
            return [Mixed(op, "gives positions in the batch, which are put to a use that may mix the rows")]
        if op.kind is control.CASE:
            return self._case(op, operands[0])
        if op.kind is checks.CHECK:  # its other operands only fill in the message
            is_conjunction = isinstance(operands[0], Mixed) and operands[0].is_conjunction
            if not is_conjunction and not maps.is_in_range(op.operands[0], self.counters, self.count):
                _refuse(operands[0])
            return []
        if op.kind is checks.CHECK_DIMS:
            fault = op.attrs["fault"]  # it is harmless if it says only that sizes fit in their types
            if dims.substitute(fault, {c: c.arguments[0] for c in dims.atoms_of(fault) if dims.is_wrap(c)}) != 0:
                counted = "rows" if self.count in dims.symbols_of(fault) else "entries"
                _refuse(self._dependence(op, [fault], f"accepts only some numbers of {counted}"))
            return []
        if op.kind is sources.READ_DIM:
            if isinstance(operands[0], Mixed):
                self.mixed_symbols[op.binds[0]] = operands[0]
            return []
        if op.kind is lists.LIST_NEW or (op.kind is lists.LIST_RESIZE and operands[0] is VACANT):
            return [self._dependence(op, [op.attrs["length"]], "makes a list of the rows") or VACANT]
        fact = self._apply(op, operands)
        if op.kind is control.HOST_CALL:
            _refuse(fact)  # it could fail for one request and not for the batch
            if isinstance(fact, Rows):
                self.mixed_symbols.update(dict.fromkeys(op.binds, Mixed(op, "gives a size that all the rows decide")))
        return [self._checked(op, result, fact) for result in op.results]

    def _stand_in(self, op: Operation, operands: Sequence[Fact]) -> Fact:
        for position, (value, fact) in enumerate(zip(op.operands, operands)):
            _refuse(fact)
            is_own = isinstance(fact, Rows) and fact.axis == 0 and value.shape[0] in self.counts
            if not (is_own if position < op.attrs["own"] else fact is SHARED):
                _refuse(Mixed(op, "is not known to treat each row by itself"))
        for symbol in op.binds:
            if symbol is op.result.shape[0]:
                self.counts.add(symbol)
            else:
                self.mixed_symbols[symbol] = Mixed(op, "gives a size that all the rows decide")
        return self._checked(op, op.result, Rows(0, 1))

    def _count_in(self, op: Operation) -> Symbol:
        """The one count that `op` deals with. Lists hide their elements' extents, so they may hold only rows."""
        found = op.symbols().union(*(dims.symbols_of(dim) for x in op.operands for dim in x.type.dims())) & self.counts
        if any(isinstance(value.type, ListType) for value in (*op.operands, *op.results)):
            found.add(self.count)
        require_apart(len(found) < 2, "pairs entries that may belong to different rows")
        return found.pop() if found else self.count

    def _bounds_an_extreme(self, op: Operation) -> bool:
        """Whether it is `max(x) < limit` or `limit < min(x)`, which says something of every row."""
        if op.kind not in (scalars.LT, scalars.LE) or not op.operands[0].dtype.is_integer:
            return False
        for extreme, limit, combine in zip(op.operands, op.operands[::-1], ("max", "min")):
            if (reduce := extreme.defined_by(reductions.REDUCE)) and reduce.attrs["combine"] == combine:
                x = self.facts[reduce.operands[0]]
                return isinstance(x, Rows) and x.axis in reduce.attrs["axes"] and self.facts[limit] is SHARED
        return False

    def _apply(self, op: Operation, operands: Sequence[Fact]) -> Fact:
        symbols = op.symbols()
        unknown = [self.mixed_symbols.get(symbol) for symbol in sorted(symbols, key=lambda symbol: symbol.serial)]
        if mixed := _first_mixed([*operands, *unknown]):
            keeps = _keeps_conjunctions(op, operands) or self._bounds_an_extreme(op)
            return Mixed(mixed.culprit, mixed.reason, keeps and not symbols & self.counts and not any(unknown))
        rows = [fact if isinstance(fact, Rows) else None for fact in operands]
        try:
            count = self._count_in(op)
            if op.kind is control.HOST_CALL:
                return host_calls.rule(op, rows, count)
            if operands and operands[0] is VACANT:
                rows[0] = vacant_list_as_rows(op, count)
            if count not in symbols and not any(rows):
                return SHARED
            return ROW_RULES[op.kind](op, rows, count) if op.kind in ROW_RULES else Mixed(op, COUNTS_ROWS)
        except Mixes as reason:
            return Mixed(op, str(reason))

    def _checked(self, op: Operation, value: Value, fact: Fact) -> Fact:
        """`fact`, if the value's shape has the number of rows just where `fact` says."""
        if isinstance(fact, Mixed):
            return fact
        is_list = isinstance(value.type, ListType)
        extents = list(value.type.dims())
        if isinstance(fact, Rows):
            if fact.axis + is_list >= len(extents):
                return Mixed(op, MOVES_ROWS)
            extent = extents.pop(fact.axis + is_list)
            if not (is_list and extent is DYNAMIC):  # a list's elements are measured when they are read
                count = next(iter(self.counts & dims.symbols_of(extent)), self.count)
                each = dims.linear_coefficient(extent, count)
                if each is None or each == 0 or each * count != extent:
                    return Mixed(op, COUNTS_ROWS)
                extents.append(each)
        return self._dependence(op, extents, COUNTS_ROWS) or fact

    def _dependence(self, op: Operation, values: Sequence[Dim], reason: str) -> Mixed | None:
        """Why one of these numbers may differ between a batch and a request alone."""
        symbols = sorted({symbol for value in values for symbol in dims.symbols_of(value)}, key=lambda s: s.serial)
        inherited = _first_mixed([self.mixed_symbols.get(symbol) for symbol in symbols])
        return inherited or (Mixed(op, reason) if self.counts.intersection(symbols) else None)

    def _merge(self, op: Operation, target: Value, flows: Sequence[tuple[Value, Fact]]) -> Fact:
        """The fact of `target`, which takes its value, and perhaps some extents, from one of `flows`."""
        for source, fact in flows:
            for declared, found in zip(target.type.dims(), source.type.dims()):
                if isinstance(declared, Symbol) and declared in op.binds:
                    cause = _first_mixed([fact]) or self._dependence(op, [found], "changes the number of rows")
                    if cause:
                        self.mixed_symbols.setdefault(declared, cause)
        facts = [fact for _, fact in flows]
        if mixed := _first_mixed(facts):
            return mixed
        rows = [fact for fact in facts if isinstance(fact, Rows)]
        if all(fact is VACANT for fact in facts):
            return VACANT
        if rows and SHARED in facts:
            return Mixed(op, COUNTS_ROWS)
        try:
            return self._checked(op, target, aligned(rows) if rows else SHARED)
        except Mixes as reason:
            return Mixed(op, str(reason))

    def _while(self, op: Operation, initial: Sequence[Fact]) -> Sequence[Fact]:
        """Facts only get weaker from round to round, so they settle."""
        condition, body = op.regions
        flows = [[flow] for flow in zip(op.operands, initial)]
        settled: object = None
        while True:
            for targets in (condition.arguments, body.arguments, op.results):
                self.facts.update({target: self._merge(op, target, flow) for target, flow in zip(targets, flows)})
            state = [self.facts[value] for value in body.arguments], len(self.mixed_symbols)
            if state == settled:
                return [self.facts[result] for result in op.results]
            settled = state
            _refuse(self.region(condition)[0])
            for flow, value, fact in zip(flows, body.terminator.operands, self.region(body)):
                flow.append((value, fact))

    def _map(self, op: Operation, counters: list[Value]) -> Sequence[Fact]:
        """Within a round, what comes from its own row alone is the same in any batch, and so counts as shared."""
        body, unknown = op.regions[1], Mixed(op, "uses a row's place in the batch")
        self.facts.update(dict.fromkeys(body.arguments, unknown))
        self.counters, self.places = counters, maps.places_of(op, counters)
        self.region(body)
        self.counters, self.places = (), set()
        self.mixed_symbols.update(dict.fromkeys(op.binds, unknown))
        facts: list[Fact] = []
        for result, last in zip(op.results, body.terminator.operands):
            stored = self.facts[store.operands[1]] if (store := last.defined_by(lists.LIST_SET)) else unknown
            (self.mapped.add if stored is SHARED else self.mapped.discard)(result)
            facts.append(stored if isinstance(stored, Mixed) else Mixed(op, "makes a list of the rows"))
        return facts

    def _case(self, op: Operation, index: Fact) -> Sequence[Fact]:
        regions = op.regions
        if self._guards_an_assertion(op):
            regions = regions[1:]
        else:
            _refuse(index)
        yielded = [list(zip(region.terminator.operands, self.region(region))) for region in regions]
        return [self._merge(op, result, flows) for result, flows in zip(op.results, zip(*yielded))]

    def _guards_an_assertion(self, op: Operation) -> bool:
        """Whether it is `if not every_row_is_fine: fail`, which is how TensorFlow writes its assertions."""
        cast = op.operands[0].defined_by(scalars.CAST)
        if cast is None or len(op.regions) != 2:
            return False
        holds = cast.operands[0]
        fact = self.facts[holds]
        asserted = [inner.operands[0] for inner in op.regions[0] if inner.kind is checks.CHECK]
        fails = any(
            v is holds or ((known := folding.constant_value(v)) is not None and not known.all()) for v in asserted
        )
        return isinstance(fact, Mixed) and fact.is_conjunction and fails


def _keeps_conjunctions(op: Operation, operands: Sequence[Fact]) -> bool:
    keeps = op.kind in (scalars.AND, views.RESHAPE, movement.CONCAT)
    keeps = keeps or (op.kind is reductions.REDUCE and op.attrs["combine"] == "and")
    return keeps and all(fact is SHARED or (isinstance(fact, Mixed) and fact.is_conjunction) for fact in operands)
