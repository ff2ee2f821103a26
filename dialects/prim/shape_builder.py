"""The part of the prim builder that reasons about ranks and extents, and checks them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

from graphkiln.dialects.prim import checks, folding, scalars, views
from graphkiln.dialects.prim.control import HOST_CALL
from graphkiln.dialects.prim.emitter import Emitter
from graphkiln.dialects.prim.movement import CONCAT
from graphkiln.dialects.prim.sources import READ_DIM
from graphkiln.ir import dims, limits
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import UnknownRank, Value
from graphkiln.ir.dims import DYNAMIC, Atom, Call, Dim, Shape, Symbol
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.types import ListType, TensorType, Type, format_shape

MessagePart: TypeAlias = "str | Dim | Shape"

_LARGEST_USUAL_FACTOR = 1 << 24


class NotStatic(Exception):
    """A lowering needs the `shape` or `value` of a tensor at compile time. The caller may specialise on it."""

    def __init__(self, value: Value, need: Literal["shape", "value"]) -> None:
        super().__init__(f"the {need} of a tensor is not known at compile time")
        self.value = value
        self.need = need


def with_symbols(types: Sequence[Type], binds: list[Symbol]) -> list[Type]:
    """`types` with a new symbol, also added to `binds`, for each unknown extent or list length."""

    def bind(dim: Dim) -> Dim:
        if dim is DYNAMIC:
            binds.append(dim := Symbol())
        return dim

    return [
        ListType(t.element, bind(t.length), t.vacant) if isinstance(t, ListType) else t.map_dims(bind) for t in types
    ]


class ShapeBuilder(Emitter):
    """Each `require` folds away, fails now if it never holds, or becomes a check at run time.

    A message is given in parts: text, dims and shapes, which are joined when their values are known.
    """

    def require_zero(self, fault: Dim, *message: MessagePart, error: type[OpError] = InvalidArgumentError) -> None:
        if fault == 0 or self.recall(("zero", fault)):
            return
        if dims.nonzero(fault) == 1:
            raise error(checks.join_message(message), self.location)
        self.create(checks.CHECK_DIMS, attrs={"fault": fault, "message": message, "error": error.__name__})
        self.remember(("zero", fault), True)
        self.remember(("zero", -fault), True)

    def require_le(self, a: Dim, b: Dim, *message: MessagePart, error: type[OpError] = InvalidArgumentError) -> None:
        self.require_zero(dims.maximum(a - b, 0), *message, error=error)

    def require_equal(self, a: Dim, b: Dim, *message: MessagePart) -> Dim:
        """Returns the simpler of the two."""
        self.require_zero(a - b, *(message or ("Dimensions must be equal, but are ", a, " and ", b)))
        return b if isinstance(b, int) or (isinstance(b, Symbol) and not isinstance(a, int | Symbol)) else a

    def require_extent(self, size: Dim, *message: MessagePart) -> Dim:
        """Checks that `size` is not negative, and returns it in a form that is known not to be."""
        self.require_le(0, size, *(message or ("Dimension ", size, " must be >= 0")))
        return self.name_extent(size)

    def name_extent(self, extent: Dim) -> Dim:
        """A symbol for an extent that data decides or that is intricate, so that it does not grow in later shapes."""
        if dims.is_intricate(extent) or any(symbol.signed for symbol in dims.symbols_of(extent)):
            return self._symbol_for(dims.maximum(extent, 0))
        return dims.maximum(extent, 0)

    def abbreviate(self, dim: Dim) -> Dim:
        """`dim`, or a symbol for it if it is intricate."""
        return self._symbol_for(dim) if dims.is_intricate(dim) else dim

    def with_plain_shape(self, x: Value) -> Value:
        """`x` with a symbol for each intricate extent."""
        if not isinstance(x.type, TensorType) or not any(map(dims.is_intricate, x.type.dims())):
            return x
        shape = tuple(self.name_extent(extent) if dims.is_intricate(extent) else extent for extent in x.shape)
        return self.emit(views.ASSUME_SHAPE, x, shape=shape)

    def offsets(self, sizes: Sequence[Dim]) -> list[Dim]:
        """Where each of consecutive parts starts."""
        starts: list[Dim] = [0]
        for size in sizes[:-1]:
            starts.append(self.abbreviate(starts[-1] + size))
        return starts[: len(sizes)]

    def _symbol_for(self, dim: Dim) -> Dim:
        if isinstance(dim, int):
            return dim
        return self._read_dim(self.dims(dim), signed=not dims.known_le(0, dim))

    def require_rank(self, x: Value, rank: int | None = None, *, at_least: int = 0, what: str = "Shape") -> Value:
        """`x` with a known rank. Without `rank`, an unranked `x` raises `UnknownRank`."""
        if x.tensor_type.shape is None and rank is not None:
            return self.convert(x, TensorType((DYNAMIC,) * rank, x.dtype))
        if x.rank < at_least or rank not in (None, x.rank):
            wanted = f"at least rank {at_least}" if rank is None else f"rank {rank}"
            message = f"{what} must be {wanted} but is rank {x.rank}, with shape {format_shape(x.shape)}"
            raise InvalidArgumentError(message, self.location)
        return x

    def require_shape(self, x: Value, shape: Sequence[Dim], *message: MessagePart) -> Value:
        """`x` with exactly these dims in its type. `DYNAMIC` keeps the extent that `x` has."""
        x = self.require_rank(x, len(shape))
        wanted = tuple(old if new is DYNAMIC else new for old, new in zip(x.shape, shape))
        for old, new in zip(x.shape, wanted):
            self.require_equal(old, new, *(message or ("Shapes must be equal, but are ", x.shape, " and ", wanted)))
        return x if wanted == x.shape else self.emit(views.ASSUME_SHAPE, x, shape=wanted)

    def require_same_shape(self, values: Sequence[Value], *message: MessagePart) -> list[Value]:
        """The values with one shape, spelled as simply as any of them spells it."""
        first = next((value for value in values if value.tensor_type.shape is not None), values[0])
        shape = first.shape
        values = [self.require_rank(value, len(shape)) for value in values]
        for value in values:
            text = message or ("Shapes must be equal, but are ", first.shape, " and ", value.shape)
            shape = tuple(self.require_equal(a, b, *text) for a, b in zip(shape, value.shape))
        return [self.require_shape(value, shape, *message) for value in values]

    def broadcast_shapes(self, *shapes: Shape) -> Shape:
        """The shape that NumPy's broadcasting gives."""
        result: Shape = ()
        for shape in shapes:
            rank = max(len(result), len(shape))
            pairs = list(zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape))
            for a, b in pairs:
                if a == b or 1 in (a, b) or any(isinstance(c, Call) and dims.broadcast(a, b) is c for c in (a, b)):
                    continue
                clash = dims.nonzero(a - b) * dims.nonzero(a - 1) * dims.nonzero(b - 1)
                both = ("Dimensions must be equal, but are ", a, " and ", b)
                self.require_zero(clash, *both, ". Incompatible shapes: ", result, " vs. ", shape)
            result = tuple([b if a in (1, b) else dims.broadcast(a, b) for a, b in pairs])
        return result

    def host(self, handler: str, operands: Sequence[Value], types: Sequence[Type], **attrs: Any) -> list[Value]:
        """Call Python. Each `DYNAMIC` extent in `types` becomes a new symbol."""
        binds: list[Symbol] = []
        types = with_symbols(types, binds)
        return self.create(HOST_CALL, operands, types, {"handler": handler, "binds": tuple(binds), **attrs}).results

    def convert(self, x: Value, type_: TensorType) -> Value:
        """Move a tensor between a known and an unknown rank."""
        return self.host("identity", [x], [type_])[0]

    def as_array(self, x: Value) -> Array:
        """The value of `x`, which must be known at compile time."""
        array = folding.constant_value(x)
        if array is None:
            raise NotStatic(x, "value")
        return array

    def as_ints(self, x: Value) -> list[int]:
        """The elements of `x` in order, for axes and the like, which must be known at compile time."""
        array = self.as_array(x)
        _require_short(array.size)
        return [int(item) for item in array.flat]

    def static_shape(self, x: Value) -> tuple[int, ...]:
        if x.tensor_type.shape is None:
            raise UnknownRank(x)
        if not x.tensor_type.is_static:
            raise NotStatic(x, "shape")
        return tuple(extent for extent in x.shape if isinstance(extent, int))

    def as_dims(self, x: Value) -> list[Dim]:
        """The elements of an integer tensor in order. Those that only data decides are read at run time."""
        _require_short(count := math.prod(self.static_shape(x)))
        if (array := folding.constant_value(x)) is not None:
            return [int(item) for item in array.flat]
        if (elements := folding.symbolic_value(x)) is not None:
            return [self._without_wrapping(element) for element in elements.flat]
        if x.op is not None and count > 1:  # look inside a shape that was packed from constants and data
            is_cast = (
                x.op.kind is scalars.CAST and x.op.operands[0].dtype.kind == x.dtype.kind == "i" and x.dtype.size >= 4
            )
            in_order = is_cast or x.op.kind is views.RESHAPE or (x.op.kind is CONCAT and x.op.attrs["axis"] == 0)
            if in_order and all(part.tensor_type.is_static for part in x.op.operands):
                found = [dim for part in x.op.operands for dim in self.as_dims(part)]
                narrows = x.dtype.size < x.op.operands[0].dtype.size
                return [folding.wrapped(dim, x.dtype) for dim in found] if narrows else found
        flat = self.emit(views.RESHAPE, x, shape=(count,)) if count > 1 else x
        cells = (self.emit(views.SLICE, flat, start=(i,), step=(1,), shape=(1,)) for i in range(count))
        return [self._read_dim(cell, signed=x.dtype.kind != "b") for cell in (cells if count != 1 else [x])]

    def as_dim(self, x: Value) -> Dim:
        """The one element of an integer tensor."""
        return self.as_dims(self.only_element(x))[0]

    def only_element(self, x: Value) -> Value:
        """A tensor of one element and any rank, as a scalar."""
        if x.tensor_type.shape is None:
            return self.host("identity", [x], [TensorType((), x.dtype)], squeezes=True)[0]
        self.require_equal(dims.product(x.shape), 1, "Expected a scalar, got shape ", x.shape)
        return self.emit(views.RESHAPE, self.require_shape(x, (1,) * x.rank), shape=()) if x.rank else x

    def _without_wrapping(self, dim: Dim) -> Dim:
        """Shapes stay simple if their arithmetic does not overflow, so that is checked where it is likely."""
        values: dict[Atom, Dim] = {}
        for call in (atom for atom in dims.atoms_of(dim) if isinstance(atom, Call)):
            exact, *others = arguments = tuple(map(self._without_wrapping, call.arguments))
            if call.function == "wrap" and max(map(abs, dims.terms_of(exact).values())) < _LARGEST_USUAL_FACTOR:
                fault = dims.FUNCTIONS["wrap"](*arguments) - exact
                self.require_zero(fault, "the size ", exact, f" does not fit in an int{others[0]}")
                values[call] = exact
            else:
                values[call] = call if arguments == call.arguments else dims.FUNCTIONS[call.function](*arguments)
        return dims.substitute(dim, values)

    def _read_dim(self, x: Value, *, signed: bool) -> Dim:
        while x.op is not None and x.op.kind is views.RESHAPE and x.op.operands[0].rank == 0:
            x = x.op.operands[0]
        x = self.emit(views.RESHAPE, x, shape=()) if x.rank else x
        symbol: Symbol | None = self.recall(("dim", x))
        if symbol is None:
            symbol = Symbol(signed=signed)
            self.create(READ_DIM, [x], attrs={"binds": (symbol,)})
            self.remember(("dim", x), symbol)
        return symbol


def _require_short(count: int) -> None:
    limits.check("nodes", count, "a tensor of axes or sizes has {} elements")
