"""Values, operations, regions, functions and modules."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

from graphkiln.ir.attributes import Attributes, exprs_in, map_exprs
from graphkiln.ir.dims import Dim, Shape, Symbol
from graphkiln.ir.errors import InternalError, InvalidArgumentError
from graphkiln.ir.kinds import OpKind, Trait
from graphkiln.ir.location import UNKNOWN_LOCATION, Location
from graphkiln.ir.types import DType, TensorType, Type


class UnknownRank(Exception):
    """Raised on asking for the shape of a tensor whose rank is not known."""

    def __init__(self, value: Value) -> None:
        super().__init__("the rank of a tensor is unknown")
        self.value = value


class Value:
    """An operation's result or a region's argument. Compared by identity."""

    __slots__ = ("index", "op", "type", "users")

    def __init__(self, type_: Type, op: Operation | None = None, index: int = 0) -> None:
        self.type = type_
        self.op = op
        self.index = index
        self.users: dict[Operation, None] = {}

    @property
    def tensor_type(self) -> TensorType:
        if not isinstance(self.type, TensorType):
            raise InvalidArgumentError("expected a tensor, got a list, a handle or a token")
        return self.type

    @property
    def dtype(self) -> DType:
        return self.tensor_type.dtype

    @property
    def shape(self) -> Shape:
        shape = self.tensor_type.shape
        if shape is None:
            raise UnknownRank(self)
        return shape

    @property
    def rank(self) -> int:
        return len(self.shape)

    def defined_by(self, kind: OpKind) -> Operation | None:
        """The defining operation, if it is of this kind."""
        return self.op if self.op is not None and self.op.kind is kind else None

    def replace_uses(self, new: Value) -> None:
        users, self.users = self.users, {}
        for user in users:
            operands, position = list(user.operands), -1
            for _ in range(operands.count(self)):  # no loop in Python over the operands, which may be thousands
                operands[position := operands.index(self, position + 1)] = new
            user.operands = tuple(operands)
        new.users.update(users)


class Operation:
    """One instruction of any dialect. It sits in at most one region, in a doubly linked list."""

    __slots__ = ("attrs", "kind", "location", "next", "operands", "parent", "previous", "regions", "results")

    def __init__(
        self,
        kind: OpKind,
        operands: Sequence[Value] = (),
        result_types: Iterable[Type] = (),
        attrs: Attributes | None = None,
        regions: Sequence[Region] = (),
        location: Location = UNKNOWN_LOCATION,
    ) -> None:
        self.kind = kind
        self.operands = tuple(operands)
        self.results = [Value(type_, self, index) for index, type_ in enumerate(result_types)]
        self.attrs: Attributes = {} if attrs is None else attrs
        self.regions = tuple(regions)
        self.location = location
        self.parent: Region | None = None
        self.previous: Operation | None = None
        self.next: Operation | None = None
        for operand in operands:
            operand.users[self] = None
        for region in regions:
            region.parent = self

    @property
    def name(self) -> str:
        return self.kind.name

    @property
    def result(self) -> Value:
        """The first result."""
        return self.results[0]

    @property
    def binds(self) -> tuple[Symbol, ...]:
        """The symbols that get their values here, from the extents of its results and region arguments."""
        symbols: tuple[Symbol, ...] = self.attrs.get("binds", ()) if self.kind.may_bind else ()
        return symbols

    @property
    def has_effects(self) -> bool:
        """Whether it must run even when nothing uses its results."""
        if not self.regions:
            return not self.kind.is_pure
        return any(not op.kind.is_pure and Trait.TERMINATOR not in op.kind.traits for op in self.walk())

    def symbols(self) -> set[Symbol]:
        """The symbols in its attributes and result types."""
        mentions = (self.attrs, *(result.type for result in self.results))
        return {symbol for expr in exprs_in(mentions) for symbol in expr.symbols}

    def add_result(self, type_: Type) -> Value:
        self.results.append(Value(type_, self, len(self.results)))
        return self.results[-1]

    def set_operands(self, operands: Sequence[Value]) -> None:
        for operand in self.operands:
            operand.users.pop(self, None)
        self.operands = tuple(operands)
        for operand in operands:
            operand.users[self] = None

    def add_operand(self, operand: Value) -> None:
        self.operands += (operand,)
        operand.users[self] = None

    def walk(self) -> Iterator[Operation]:
        """This operation, then those nested in it."""
        yield self
        for region in self.regions:
            yield from region.walk()

    def detach(self) -> None:
        """Take it out of its region, keeping its operands."""
        if self.parent is None:
            return
        if self.previous is None:
            self.parent.first = self.next
        else:
            self.previous.next = self.next
        if self.next is None:
            self.parent.last = self.previous
        else:
            self.next.previous = self.previous
        self.parent = self.previous = self.next = None

    def erase(self) -> None:
        """Remove it for good. Its results must be unused."""
        if any(result.users for result in self.results):
            raise InternalError(f"cannot erase {self.name}: its results are in use", self.location)
        self.detach()
        for op in list(self.walk()):
            op.parent = None  # by which a worklist knows that a nested op is gone too
            op.set_operands(())
            op.attrs = {}  # an op and its results form a cycle, which would keep large constants until the next GC

    def replace_with(self, values: Sequence[Value]) -> None:
        """Redirect the uses of its results to `values`, and erase it."""
        for result, value in zip(self.results, values, strict=True):
            result.replace_uses(value)
        self.erase()

    def clone(self, values: dict[Value, Value], change_dim: Callable[[Dim], Dim] | None = None) -> Operation:
        """A detached copy whose operands are looked up in `values`, to which its results are added."""
        types = [result.type.map_dims(change_dim) if change_dim else result.type for result in self.results]
        attrs = map_exprs(self.attrs, change_dim) if change_dim else dict(self.attrs)
        regions = [region.clone(values, change_dim) for region in self.regions]
        copy = Operation(self.kind, [values.get(v, v) for v in self.operands], types, attrs, regions, self.location)
        values.update(zip(self.results, copy.results))
        return copy

    def __repr__(self) -> str:
        return f"<{self.name} {self.location.describe()}>"


class Region:
    """A list of operations with arguments; the last operation is its terminator."""

    __slots__ = ("arguments", "first", "last", "parent")

    def __init__(self, argument_types: Iterable[Type] = ()) -> None:
        self.arguments = [Value(type_, None, index) for index, type_ in enumerate(argument_types)]
        self.first: Operation | None = None
        self.last: Operation | None = None
        self.parent: Operation | None = None

    def __iter__(self) -> Iterator[Operation]:
        """The operations in order. The current one may be erased or moved."""
        op = self.first
        while op is not None:
            following = op.next
            yield op
            op = following

    def __reversed__(self) -> Iterator[Operation]:
        op = self.last
        while op is not None:
            preceding = op.previous
            yield op
            op = preceding

    @property
    def terminator(self) -> Operation:
        if self.last is None or Trait.TERMINATOR not in self.last.kind.traits:
            raise InvalidArgumentError("a region must end with a terminator", self.last.location if self.last else None)
        return self.last

    def add_argument(self, type_: Type) -> Value:
        self.arguments.append(Value(type_, None, len(self.arguments)))
        return self.arguments[-1]

    def insert(self, op: Operation, before: Operation | None = None) -> Operation:
        """Move `op` in front of `before`, or to the end."""
        op.detach()
        op.parent, op.next = self, before
        op.previous = self.last if before is None else before.previous
        if op.previous is None:
            self.first = op
        else:
            op.previous.next = op
        if before is None:
            self.last = op
        else:
            before.previous = op
        return op

    def walk(self) -> Iterator[Operation]:
        """Every operation here and in nested regions, each before those inside it."""
        for op in self:
            yield op
            for region in op.regions:
                yield from region.walk()

    def clear(self) -> None:
        """Erase every operation."""
        for op in self.walk():
            op.set_operands(())
        for op in self:
            op.erase()

    def clone(self, values: dict[Value, Value], change_dim: Callable[[Dim], Dim] | None = None) -> Region:
        copy = Region(a.type.map_dims(change_dim) if change_dim else a.type for a in self.arguments)
        values.update(zip(self.arguments, copy.arguments))
        for op in self:
            copy.insert(op.clone(values, change_dim))
        if self.parent is not None and Trait.GRAPH in self.parent.kind.traits:
            for op in copy:  # uses that came before their definitions
                op.set_operands([values.get(operand, operand) for operand in op.operands])
        return copy


@dataclass(eq=False, slots=True)
class Function:
    """A named region that ends in `func.return`."""

    name: str
    body: Region
    attrs: Attributes = field(default_factory=dict)
    private: bool = False

    @property
    def arguments(self) -> list[Value]:
        return self.body.arguments

    @property
    def results(self) -> tuple[Value, ...]:
        return self.body.terminator.operands

    def clone(self) -> Function:
        return Function(self.name, self.body.clone({}), dict(self.attrs), self.private)


@dataclass(eq=False, slots=True)
class Module:
    """Functions by name. The public ones are entry points; a model's is `main`."""

    functions: dict[str, Function] = field(default_factory=dict)
    attrs: Attributes = field(default_factory=dict)

    @property
    def main(self) -> Function:
        return self.function("main")

    def function(self, name: str) -> Function:
        if name not in self.functions:
            raise InvalidArgumentError(f"the module has no function named '{name}'")
        return self.functions[name]

    def entry_points(self) -> list[Function]:
        return [function for function in self.functions.values() if not function.private]

    def add(self, function: Function) -> Function:
        """Add `function`, with a number after its name if that is taken."""
        stem, number = function.name, 0
        while function.name in self.functions:
            number += 1
            function.name = f"{stem}_{number}"
        self.functions[function.name] = function
        return function

    def walk(self) -> Iterator[Operation]:
        for function in list(self.functions.values()):
            yield from function.body.walk()

    def clone(self) -> Module:
        """A copy that shares only attribute values with this one."""
        return Module({name: function.clone() for name, function in self.functions.items()}, dict(self.attrs))
