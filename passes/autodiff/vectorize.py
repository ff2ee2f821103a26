"""Rewrites code for one row into code for all rows at once. What has no such form runs in a loop over the rows."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Sequence
from functools import partial

from graphkiln.dialects.effects import Effect
from graphkiln.dialects.gk import CUSTOM_GRADIENT, WATCH
from graphkiln.dialects.host.calls import IDENTITY, calls, effects_of_call
from graphkiln.dialects.prim import checks, lists, movement, scalars, sources, views
from graphkiln.dialects.prim.control import CASE, HOST_CALL, WHILE, YIELD
from graphkiln.dialects.prim.idioms import along, for_each, replaced, stack, take, within
from graphkiln.dialects.prim.rules.lists import spread_list, unset_like
from graphkiln.dialects.prim.rules.registry import VECTORIZATIONS, CannotVectorize, MapValue
from graphkiln.dialects.tf.effects import effects_of
from graphkiln.dialects.tf.lowering.gradients import GradientBuilder
from graphkiln.dialects.tf.ops.containers import lists as tensor_lists
from graphkiln.ir import dims
from graphkiln.ir.attributes import exprs_in, map_exprs
from graphkiln.ir.core import Operation, Region, Value
from graphkiln.ir.dims import DYNAMIC, Call, Dim, Symbol
from graphkiln.ir.errors import ERRORS_BY_NAME
from graphkiln.ir.types import I32, I64, ListType, TensorType, Type
from graphkiln.passes.autodiff.replay import Replayer, body_of, captured_by, symbols_used_by

_SAME_FOR_EVERY_ROW = Effect.READS_VARIABLE
_IN_ANY_ORDER = _SAME_FOR_EVERY_ROW | Effect.RANDOM


def vectorize(b: GradientBuilder, body: Region, tensors: Sequence[Value]) -> list[Value]:
    """What `body` yields for each row of `tensors`, stacked."""
    ops, results = body_of(body), body.terminator.operands

    def start() -> _Vectorizer:
        vectorizer = _Vectorizer(b, tensors[0].shape[0])
        vectorizer.mapped.update(body.arguments)
        vectorizer.values.update(zip(body.arguments, tensors))
        return vectorizer

    attempt, vectorizer = Region(), start()
    try:
        if any(_has_effect(op, _IN_ANY_ORDER) for op in body.walk()):
            raise CannotVectorize
        with b.inside(attempt):
            vectorizer.run(ops)
            stacked = list(map(vectorizer.spread, results))
    except CannotVectorize:
        attempt.clear()
        return start().row_by_row(ops, results)
    for op in attempt:
        b.region.insert(op, b.before)
    return stacked


def map_rows(
    b: GradientBuilder, operands: Sequence[MapValue], build: Callable[[list[Value]], Sequence[Value]]
) -> list[Value]:
    """`vectorize` for the code that `build` makes of one row of each mapped value, and of the others as they are."""
    tensors = [x for x, is_mapped in operands if is_mapped]
    body = Region(TensorType(x.shape[1:], x.dtype) for x in tensors)
    rows = iter(body.arguments)
    with b.inside(body):
        b.create(YIELD, build([next(rows) if is_mapped else x for x, is_mapped in operands]))
    results = vectorize(b, body, tensors)
    body.clear()
    return results


def _has_effect(op: Operation, harmless: Effect) -> bool:
    if op.kind is not HOST_CALL or calls(op, IDENTITY) or not (effects := effects_of_call(op)):
        return False
    return (effects_of(op.attrs["op"]) if calls(op, "opaque") else effects) not in harmless


class _MoreAreMapped(Exception):
    """A loop or a branch has turned out to give rows of their own to values that were taken to be shared."""


class _Vectorizer(Replayer):
    def __init__(self, b: GradientBuilder, rows: Dim) -> None:
        super().__init__(b)
        self._rows = rows
        self.mapped: set[Value] = set()
        self._row_symbols: dict[Symbol, Value] = {}
        """The symbols whose value differs between rows, each with the vector of them."""

    def type_for(self, old: Value) -> Type:
        type_ = super().type_for(old)
        if old in self.mapped and isinstance(type_, TensorType):
            return TensorType((self._rows, *type_.dims()), type_.dtype)
        return type_

    def _in_map(self, old: Value) -> MapValue:
        return MapValue(self.value(old), old in self.mapped)

    def spread(self, old: Value) -> Value:
        if isinstance(old.type, ListType):
            return spread_list(self.b, self._in_map(old), self._rows)
        if not isinstance(old.type, TensorType) or old.type.shape is None:
            raise CannotVectorize
        return self._in_map(old).spread(self.b, self._rows)

    def _mark(self, olds: Sequence[Value], flags: Iterable[bool]) -> None:
        self.mapped.difference_update(olds)
        self.mapped.update(old for old, flag in zip(olds, flags) if flag)

    def _varies(self, item: object) -> bool:
        return any(not expr.symbols.isdisjoint(self._row_symbols) for expr in exprs_in(item))

    def step(self, op: Operation) -> None:
        if self._varies(tuple(result.type for result in op.results)):
            raise CannotVectorize
        has_mapped = not self.mapped.isdisjoint(op.operands) or _has_effect(op, _SAME_FOR_EVERY_ROW)
        if not (has_mapped or op.regions or (self._varies(op.attrs) and not op.binds)):
            self._mark(op.results, ())
            return super().step(op)
        if op.kind is lists.LIST_SHAPE and not self._varies(op.attrs):  # which is the same for every row
            attrs = self.attrs(op) | {"rank": op.attrs["rank"] + 1}
            whole = self.b.emit(lists.LIST_SHAPE, self.value(op.operands[0]), **attrs)
            return self.define(op.results, [self.b.slice_axis(whole, 0, 1, op.attrs["rank"])])
        try:
            if op.regions:
                return self._control(op)
            results = self._at_own_places(op) if self._varies(op.attrs) and not op.binds else self._by_rule(op)
        except CannotVectorize:
            if op.binds or any(isinstance(y.type, ListType) or y.tensor_type.shape is None for y in op.results):
                raise
            results = self.row_by_row([op], op.results)
        self.mapped.update(op.results)
        return self.define(op.results, results)

    def _by_rule(self, op: Operation) -> list[Value]:
        b = self.b
        if op.kind is sources.READ_DIM:
            self._row_symbols[op.binds[0]] = b.cast(self.value(op.operands[0]), I64)
            return []
        attrs = self.attrs(op)
        if op.kind is checks.CHECK:
            return b.create(op.kind, list(map(self.spread, op.operands)), (), attrs).results
        if op.kind in (WATCH, CUSTOM_GRADIENT):
            outputs, others = list(map(self.spread, op.operands[: len(op.results)])), op.operands[len(op.results) :]
            if op.kind is CUSTOM_GRADIENT:
                flags = (*(True for _ in outputs), *(x in self.mapped for x in others))
                attrs["mapped"] = (flags, *attrs.get("mapped", ()))
            return b.create(op.kind, [*outputs, *map(self.value, others)], [x.type for x in outputs], attrs).results
        if op.kind not in VECTORIZATIONS:
            raise CannotVectorize
        return [VECTORIZATIONS[op.kind](b, self._rows, *map(self._in_map, op.operands), **attrs)]

    def _vector(self, dim: Dim) -> Value:
        """The value of a dim in each row."""
        b = self.b
        if not self._varies(dim):
            return b.broadcast(b.dims(self.dim(dim)), (self._rows,))
        if isinstance(dim, Symbol):
            return self._row_symbols[dim]
        if isinstance(dim, Call):
            arguments = list(map(self._vector, dim.arguments))
            if dim.function == "nonzero":
                return b.cast(b.ne(arguments[0], 0), I64)
            if dim.function == "wrap":
                return b.cast(b.cast(arguments[0], I32 if dim.arguments[1] == 32 else I64), I64)
            if dim.function == "broadcast":
                raise CannotVectorize
            scalar = {"floordiv": scalars.FLOOR_DIV, "min": scalars.MIN, "max": scalars.MAX}[dim.function]
            return b.apply(scalar, *arguments)
        terms: list[list[Dim]] = [[n, *term] for term, n in dims.terms_of(dim).items()]
        return functools.reduce(b.add, (functools.reduce(b.mul, map(self._vector, term)) for term in terms))

    def _at_own_places(self, op: Operation) -> list[Value]:
        """An operation whose attributes differ between rows, such as a slice at a mapped index."""
        b, attrs = self.b, op.attrs
        if op.kind is sources.DIMS:
            elements = stack(b, map(self._vector, attrs["values"]), 1)
            return [b.cast(b.reshape(elements, (self._rows, *attrs["shape"])), attrs["dtype"])]
        if op.kind is checks.CHECK_DIMS:
            parts = [
                self._vector(part) if isinstance(part, dims.Expr) and self._varies(part) else map_exprs(part, self.dim)
                for part in attrs["message"]
                if not (isinstance(part, tuple) and self._varies(part))
            ]
            b.check(b.eq(self._vector(attrs["fault"]), 0), *parts, error=ERRORS_BY_NAME[attrs["error"]])
            return []
        is_pad = op.kind is movement.PAD and op.operands[1] not in self.mapped and set(attrs["step"]) == {1}
        if not (is_pad or op.kind is views.SLICE):
            raise CannotVectorize
        x = self.spread(op.operands[0])
        for axis, extent in enumerate(map(self.dim, attrs["shape"]), 1):
            start, step = (-attrs["low"][axis - 1], 1) if is_pad else (attrs[n][axis - 1] for n in ("start", "step"))
            if (start, step, extent) == (0, 1, x.shape[axis]):
                continue
            first, stride = (along(b, self._vector(dim), 0, 2) for dim in (start, step))
            places = b.add(first, b.mul(stride, b.iota((extent,))))
            if is_pad:
                inside = b.reshape(
                    within(b, places, x.shape[axis]), replaced((self._rows, *(1,) * (x.rank - 1)), axis, extent)
                )
                x = b.pad(x, (0,) * x.rank, replaced(x.shape, axis, dims.maximum(x.shape[axis], 1)))
                x = b.select(inside, b.gather(x, places, axis, 1), self.value(op.operands[1]))
            else:
                x = b.gather(x, places, axis, 1)
        return [x]

    def _control(self, op: Operation) -> None:
        """Rows that would take different ways through a loop or a branch cannot go together."""
        is_loop = op.kind is WHILE
        if op.kind is CASE and op.operands[0] in self.mapped:
            raise CannotVectorize
        flags = [is_loop and op.operands[result.index] in self.mapped for result in op.results]

        def fitted(olds: Sequence[Value]) -> list[Value]:
            if any(old in self.mapped and not flag for old, flag in zip(olds, flags)):
                flags[:] = [flag or old in self.mapped for old, flag in zip(olds, flags)]
                raise _MoreAreMapped
            return [self.spread(old) if flag else self.value(old) for old, flag in zip(olds, flags)]

        def run(region: Region, arguments: Sequence[Value] = ()) -> list[Value]:
            self._mark(region.arguments, flags)
            self.region(op, region, arguments)
            return fitted(region.terminator.operands)

        def test(arguments: list[Value]) -> Value:
            self._mark(op.regions[0].arguments, flags)
            (holds,) = self.region(op, op.regions[0], arguments)
            if op.regions[0].terminator.operands[0] in self.mapped:
                raise CannotVectorize
            return holds

        while True:
            try:
                if is_loop:
                    results = self.b.while_loop(fitted(op.operands), test, partial(run, op.regions[1]))
                else:
                    results = self.b.case(self.value(op.operands[0]), [partial(run, region) for region in op.regions])
            except _MoreAreMapped:
                continue
            self._mark(op.results, flags)
            return self.define(op.results, results, op.binds)

    def row_by_row(self, ops: Sequence[Operation], results: Sequence[Value]) -> list[Value]:
        """`results` stacked, from a loop that runs `ops` as they are."""
        b, own = self.b, {value for op in ops for value in op.results}
        captured = [x for x in (*captured_by(ops), *results) if x not in own]
        if any(isinstance(x.type, ListType) and x in self.mapped for x in captured):
            raise CannotVectorize
        bound = {symbol for op in ops for inner in op.walk() for symbol in inner.binds}
        used = symbols_used_by(ops) - bound

        def step(row: Dim, *collected: Value) -> list[Value]:
            inner = Replayer(b)
            inner.symbols.update((old, new) for old, new in self.symbols.items() if old not in bound)
            inner.values.update(
                (x, take(b, self.value(x), 0, row) if x in self.mapped else self.value(x)) for x in captured
            )
            for symbol, vector in self._row_symbols.items():
                if symbol in used:
                    inner.read_symbol(symbol, take(b, vector, 0, row))
            inner.run(ops)
            return [b.emit(lists.LIST_SET, items, inner.value(y), index=row) for items, y in zip(collected, results)]

        def outside(dim: Dim) -> Dim:
            return self.dim(dim) if bound.isdisjoint(dims.symbols_of(dim)) else DYNAMIC

        empty = [unset_like(b, ListType(y.tensor_type.map_dims(outside), self._rows)) for y in results]
        return [
            tensor_lists.stack(b, items, b.dims(-1), element_dtype=y.dtype, num_elements=-1)
            for items, y in zip(for_each(b, self._rows, empty, step), results)
        ]
