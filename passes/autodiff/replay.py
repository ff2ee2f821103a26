"""Builds primitives again, for other operands and other values of their symbols."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import partial

from graphkiln.dialects.prim.control import CASE, HOST_CALL, WHILE
from graphkiln.dialects.prim.primitive import Primitive
from graphkiln.dialects.prim.rules.lists import with_length
from graphkiln.dialects.prim.rules.views import assumed
from graphkiln.dialects.prim.sources import READ_DIM
from graphkiln.dialects.tf.lowering.gradients import GradientBuilder
from graphkiln.ir import dims
from graphkiln.ir.attributes import Attributes, map_exprs
from graphkiln.ir.core import Operation, Region, Value
from graphkiln.ir.dims import DYNAMIC, Atom, Dim, Symbol
from graphkiln.ir.types import ListType, TensorType, Type


def conformed(b: GradientBuilder, x: Value, type_: Type) -> Value:
    """`x` with this spelling of its type, which it is known to have at run time."""
    if isinstance(type_, ListType):
        return with_length(b, x, type_.length)
    if not isinstance(type_, TensorType) or x.type == type_:
        return x
    if type_.shape is None or x.tensor_type.shape is None:
        return b.convert(x, type_)
    return assumed(b, x, type_.shape)


def body_of(region: Region) -> list[Operation]:
    """Its operations without the terminator."""
    return list(region)[:-1]


def captured_by(ops: Iterable[Operation]) -> list[Value]:
    """The values that these operations, and those nested in them, take from elsewhere."""
    every = [inner for op in ops for inner in op.walk()]
    defined = {value for op in every for value in op.results}
    defined.update(argument for op in every for region in op.regions for argument in region.arguments)
    return list(dict.fromkeys(value for op in every for value in op.operands if value not in defined))


def symbols_used_by(ops: Iterable[Operation]) -> set[Symbol]:
    return {symbol for op in ops for inner in op.walk() for symbol in inner.symbols()}


class Replayer:
    """Types are inferred afresh, so a list may have a more or less precise element type than it had."""

    def __init__(self, b: GradientBuilder) -> None:
        self.b = b
        self.values: dict[Value, Value] = {}
        self.symbols: dict[Atom, Dim] = {}

    def value(self, old: Value) -> Value:
        return self.values.get(old, old)

    def dim(self, old: Dim) -> Dim:
        return dims.substitute(old, dict(self.symbols)) if self.symbols else old

    def attrs(self, op: Operation) -> Attributes:
        attrs: Attributes = map_exprs({name: item for name, item in op.attrs.items() if name != "binds"}, self.dim)
        return attrs

    def type_for(self, old: Value) -> Type:
        return old.type.map_dims(self.dim)

    def read_symbol(self, old: Symbol, scalar: Value) -> None:
        self.symbols[old] = new = Symbol(signed=old.signed)
        self.b.create(READ_DIM, [scalar], attrs={"binds": (new,)})

    def define(self, olds: Sequence[Value], news: Sequence[Value], binds: Sequence[Symbol] = ()) -> None:
        """Let `news` stand for `olds`, and take each of `binds` from their extents."""
        for old, new in zip(olds, news, strict=True):
            pairs = zip(reversed(old.type.dims()), reversed(new.type.dims()))
            for before, after in [(old.type.length, new.type.dims()[0])] if isinstance(old.type, ListType) else pairs:
                if isinstance(before, Symbol) and before in binds:
                    self.symbols[before] = after
        self.values.update((old, conformed(self.b, new, self.type_for(old))) for old, new in zip(olds, news))

    def run(self, ops: Iterable[Operation]) -> None:
        location = self.b.location
        for op in ops:
            self.b.location = op.location
            self.step(op)
        self.b.location = location

    def step(self, op: Operation) -> None:
        b, operands = self.b, list(map(self.value, op.operands))
        if op.kind is READ_DIM:
            return self.read_symbol(op.binds[0], operands[0])
        if op.kind is WHILE:
            condition, body = (partial(self.region, op, region) for region in op.regions)
            results = b.while_loop(operands, lambda carried: condition(carried)[0], body)
        elif op.kind is CASE:
            results = b.case(operands[0], [partial(self.region, op, region, []) for region in op.regions])
        elif op.kind is HOST_CALL:
            attrs = self.attrs(op)
            types = [y.type.map_dims(lambda dim: DYNAMIC if dim in op.binds else self.dim(dim)) for y in op.results]
            results = b.host(attrs.pop("handler"), operands, types, **attrs)
        elif isinstance(op.kind, Primitive) and op.results:
            results = [b.emit(op.kind, *operands, **self.attrs(op))]
        else:  # a check, or a marker that hands on its first operands
            types = [x.type for x in operands[: len(op.results)]]
            results = b.create(op.kind, operands, types, self.attrs(op)).results
        return self.define(op.results, results, op.binds)

    def region(self, op: Operation, region: Region, arguments: Sequence[Value]) -> list[Value]:
        self.define(region.arguments, arguments, op.binds)
        self.run(body_of(region))
        return list(map(self.value, region.terminator.operands))
