"""Gets the values of a loop's body or a branch to its backward code, which runs after that region has ended.

The backward code is first built as though it could see into the region. What it took from there is then saved by the
forward operation: as more results of a branch, or as one row for each iteration of a loop.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

from graphkiln.dialects.gk import CUSTOM_GRADIENT, WATCH
from graphkiln.dialects.prim import lists, sources, views
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.idioms import for_each, size_of, take
from graphkiln.dialects.prim.primitive import Primitive, View
from graphkiln.dialects.prim.rules.lists import unset_like
from graphkiln.dialects.prim.shape_builder import with_symbols
from graphkiln.dialects.tf.lowering.gradients import GradientBuilder
from graphkiln.ir import dims
from graphkiln.ir.attributes import exprs_in
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.dims import DYNAMIC, Dim, symbols_of
from graphkiln.ir.types import I64, ListType, TensorType, Type
from graphkiln.passes.autodiff.replay import Replayer, captured_by, symbols_used_by

_Load: TypeAlias = Callable[[Replayer, Dim], Value]
"""Gives a saved value, for the iteration of that number."""


class Residuals:
    """What `backward` and its `outputs` need of `region`. Making one changes the operation that owns the region."""

    def __init__(
        self, module: Module, op: Operation, region: Region, backward: Region, outputs: Sequence[Value]
    ) -> None:
        self._module = module
        self._op, self._region, self._backward = op, region, backward
        self._inner = {*op.binds, *(symbol for inner in region for symbol in inner.binds)}
        if not region.arguments:  # the symbols of a branch's results are those that its backward code starts from
            self._inner.difference_update(op.binds)
        self._invariants: set[Operation] = set()
        for inner in region:
            if self._is_invariant(inner):
                self._invariants.add(inner)
        kept, copied = self._sort([*captured_by(backward), *outputs])
        self._copied = [inner for inner in region if inner in copied]
        mentioned = symbols_used_by([*backward, *self._copied])
        for expr in exprs_in(tuple(value.type for value in (*kept, *outputs, *backward.arguments))):
            mentioned |= expr.symbols
        self._symbols = sorted(mentioned & self._inner, key=lambda symbol: symbol.serial)
        save = self._save_rows if region.arguments else self._save_result
        self._loads = {value: save(value) for value in kept}
        self._load_symbols = save(self._inside().dims(self._symbols)) if self._symbols else None

    def replay(self, b: GradientBuilder, arguments: Sequence[Value] = (), iteration: Dim = 0) -> Replayer:
        """Build the backward code where `b` is."""
        replayer = Replayer(b)
        if self._load_symbols is not None:
            saved = self._load_symbols(replayer, iteration)
            for position, symbol in enumerate(self._symbols):
                replayer.read_symbol(symbol, take(b, saved, 0, position))
        replayer.define(list(self._loads), [load(replayer, iteration) for load in self._loads.values()])
        replayer.define(self._backward.arguments, arguments)
        replayer.run([*self._copied, *self._backward])
        return replayer

    def _is_inside(self, value: Value) -> bool:
        return value.op.parent is self._region if value.op else value in self._region.arguments

    def _is_invariant(self, op: Operation) -> bool:
        """Whether it gives the same in every iteration, as a read of a variable that the loop does not assign does."""
        is_plain = isinstance(op.kind, Primitive) or op.kind is CUSTOM_GRADIENT
        if op.binds or not (op.kind is WATCH or (is_plain and self._region.arguments)):
            return False
        if any(isinstance(x.type, ListType) for x in (*op.operands, *op.results)) or op.symbols() & self._inner:
            return False
        return all(x.op in self._invariants or not self._is_inside(x) for x in op.operands)

    def _is_free_to_redo(self, op: Operation) -> bool:
        """Whether building it again is better than saving its result."""
        if op in self._invariants:
            return True
        if op.kind is views.SLICE:  # a part is smaller than its whole, unless that outlives the region anyway
            return not self._is_inside(op.operands[0])
        return isinstance(op.kind, View) or op.kind in (sources.CONSTANT, sources.DIMS, sources.IOTA)

    def _sort(self, pending: list[Value]) -> tuple[list[Value], set[Operation]]:
        kept: dict[Value, None] = {}
        copied: set[Operation] = set()
        for value in pending:
            if not self._is_inside(value) or value.op in copied:
                continue
            if value.op is not None and self._is_free_to_redo(value.op):
                copied.add(value.op)
                pending += value.op.operands
            else:
                kept[value] = None
        return list(kept), copied

    def _inside(self) -> GradientBuilder:
        b = GradientBuilder(self._region, self._region.terminator, self._op.location)
        b.module = self._module
        return b

    def _from_outside(self, type_: Type) -> Type:
        return type_.map_dims(lambda dim: dim if self._inner.isdisjoint(symbols_of(dim)) else DYNAMIC)

    def _save_result(self, value: Value) -> _Load:
        type_ = self._from_outside(value.type)
        for region in self._op.regions:
            end = region.terminator
            given = value if region is self._region else PrimBuilder(region, end, self._op.location).any_value(type_)
            end.add_operand(given)
        result = self._op.add_result(_bound_by(self._op, type_))
        return lambda replayer, _: result

    def _save_rows(self, value: Value, *, any_size: bool = False) -> _Load:
        """A tensor, so that an enclosing loop can save it in turn. Rows of different sizes are flattened and padded."""
        if value.tensor_type.shape is None:
            inside = self._inside()
            parts = inside.node("Reshape", value, inside.constant([-1])), inside.node("Shape", value)
            self._inner.update(symbol for op in self._region for symbol in op.binds)
            loads = [self._save_rows(part, any_size=True) for part in parts]
            return lambda replayer, iteration: replayer.b.node(
                "Reshape", *(load(replayer, iteration) for load in loads)
            )
        after = _beside(self._op, self._op.next)
        if self._from_outside(value.type) == value.type:
            items = self._collect(value)
            table = after.emit(lists.LIST_STACK, items, shape=value.shape, dtype=value.dtype)
            return lambda replayer, iteration: take(replayer.b, table, 0, iteration)
        inside = self._inside()
        sizes = after.emit(lists.LIST_STACK, self._collect(inside.dims(size_of(value))), shape=(), dtype=I64)
        items = self._collect(inside.reshape(value, (size_of(value),)))
        widest = after.name_extent(after.as_dim(after.max(after.reduce(sizes, [0], "max"), 0)))

        def widen(row: Dim, done: Value) -> list[Value]:
            size = after.name_extent(after.as_dim(take(after, sizes, 0, row)))
            item = after.emit(lists.LIST_GET, items, index=row, shape=(size,), dtype=value.dtype)
            return [after.emit(lists.LIST_SET, done, after.pad(item, (0,), (widest,)), index=row)]

        empty = unset_like(after, ListType(TensorType((widest,), value.dtype), sizes.shape[0]))
        (done,) = for_each(after, sizes.shape[0], [empty], widen)
        padded = after.emit(lists.LIST_STACK, done, shape=(widest,), dtype=value.dtype)

        def load(replayer: Replayer, iteration: Dim) -> Value:
            b = replayer.b
            shape = (
                (b.name_extent(b.as_dim(take(b, sizes, 0, iteration))),)
                if any_size
                else tuple(map(replayer.dim, value.shape))
            )
            return b.reshape(b.slice(padded, (iteration, 0), (1, dims.product(shape))), shape)

        return load

    def _collect(self, value: Value) -> Value:
        """The list of what `value` was in each iteration."""
        element = self._from_outside(value.type)
        assert isinstance(element, TensorType)

        def append(b: PrimBuilder, items: Value) -> Value:
            count = lists.list_type(items).length
            return b.emit(lists.LIST_SET, b.emit(lists.LIST_RESIZE, items, length=count + 1), value, index=count)

        initial = unset_like(_beside(self._op, self._op), ListType(element, 0))
        return carry(self._op, initial, ListType(element, DYNAMIC), append)


def _beside(op: Operation, before: Operation | None) -> GradientBuilder:
    assert op.parent is not None
    return GradientBuilder(op.parent, before, op.location)


def _bound_by(op: Operation, type_: Type) -> Type:
    binds = list(op.binds)
    (bound,) = with_symbols([type_], binds)
    op.attrs["binds"] = tuple(binds)
    return bound


def carry(loop: Operation, initial: Value, type_: Type, advance: Callable[[PrimBuilder, Value], Value]) -> Value:
    """Have a loop carry one more value, and give its last."""
    condition, body = loop.regions
    loop.add_operand(initial)
    condition.add_argument(_bound_by(loop, type_))
    following = advance(PrimBuilder(body, body.terminator, loop.location), body.add_argument(_bound_by(loop, type_)))
    body.terminator.add_operand(following)
    return loop.add_result(_bound_by(loop, type_))


def count_iterations(loop: Operation) -> Value:
    return carry(loop, _beside(loop, loop).dims(0), TensorType((), I64), lambda b, count: b.add(count, 1))
