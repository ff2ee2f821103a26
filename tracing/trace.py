"""A function that is being traced, and the tensors that stand for its values."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from graphkiln._spec import Shape, UsageError, shape_of
from graphkiln._tracing.callees.traced import HANDLE, Traced, unique_name
from graphkiln._tracing.errors import misuse, user_location
from graphkiln._tracing.operands.basic_ops import ensure_shape
from graphkiln._tracing.operands.operators import Overloaded
from graphkiln._tracing.scopes import setting, state
from graphkiln.dialects.gk import WATCH
from graphkiln.dialects.prim import folding
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.dialects.tf.lowering.shape_inference import Inferrer
from graphkiln.dialects.tf.specialization import constant_op
from graphkiln.ir.attributes import Array, FunctionRef
from graphkiln.ir.core import Function, Module, Operation, Region, Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.kinds import RETURN
from graphkiln.ir.location import Location
from graphkiln.ir.types import ListType, TensorType, Type
from graphkiln.runtime.locks import COMPILING

if TYPE_CHECKING:
    from graphkiln._tracing.variable import Variable


class Tensor(Overloaded):
    """A value inside a traced function. It has a shape and a dtype, but no elements until the function is called."""

    __slots__ = ("_trace", "_value")
    is_traced = True

    def __init__(self, trace: Trace, value: Value) -> None:
        self._trace, self._value = trace, value

    @property
    def shape(self) -> Shape | None:
        return shape_of(self._value.tensor_type)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._value.dtype.numpy

    def set_shape(self, shape: Sequence[int | None] | None) -> None:
        """Say more about the shape. A call fails if it turns out otherwise."""
        with setting(trace=self._trace.require_open(self)):
            self._value = ensure_shape(self, shape)._value

    def _concrete(self, use: str, advice: str) -> Array:
        self._trace.require_open(self)
        raise misuse(f"a traced tensor cannot be used {use}: it has no value until the function runs. {advice}")

    def __repr__(self) -> str:
        return f"<graphkiln.Tensor shape={self.shape} dtype={dtypes.python_name(self._value.dtype)}>"


class Trace:
    """Builds one function of the tf dialect. Types come from lowering each op into a scratch region as it is added.

    The trace of a branch, a loop's body or the like has the `owner` of the function that it is part of.
    """

    def __init__(self, name: str, *, is_part: bool = False, may_create: bool = False) -> None:
        self.name, self.parent = name, state.trace
        self._owner = self.parent.owner if is_part and self.parent else None
        self.may_create, self.has_created = may_create, False
        self.region, self.is_open = Region(), True
        self.callbacks: dict[str, Callable[..., Any]] = {}
        self.captured: dict[Value, Tensor | Variable] = {}
        self.given: dict[Value, Any] = {}
        """What the call that caused the trace passes for each argument."""
        self.random_ops = 0
        self._module = Module()
        self._inferrer = Inferrer(self._module)
        self._lowered: dict[Value, Value] = {}
        self._stand_ins: dict[int, Value] = {}
        self._names: dict[str, int] = {}

    @property
    def owner(self) -> Trace:
        return self._owner or self

    @contextlib.contextmanager
    def active(self) -> Iterator[None]:
        try:
            with setting(trace=self, scope="", allows_half=state.allows_half or self._owner is None):
                yield
        finally:
            self.is_open = False
            self._inferrer.region.clear()
            self._lowered, self.given, self.captured, self.callbacks = {}, {}, {}, {}
            self.parent = self._owner = None

    def require_open(self, tensor: Tensor) -> Trace:
        if not self.is_open:
            raise _leaked(tensor)
        return self

    def argument(self, type_: TensorType, like: Tensor | None = None) -> Tensor:
        """`like` is a tensor of an enclosing trace, which tells what a list holds."""
        value = self.region.add_argument(type_)
        known: Type = type_
        if like is not None and isinstance(items := like._trace._lowered[like._value].type, ListType):
            known = ListType(items.element.erased(), DYNAMIC, items.vacant and items.element.shape is None)
        with COMPILING:
            (self._lowered[value],) = self._inferrer.unknown([known])
        return Tensor(self, value)

    def value_of(self, item: Tensor | Variable) -> Value:
        """A tensor of an enclosing trace, or a variable's handle, becomes one more argument."""
        if isinstance(item, Tensor) and item._trace is self:
            return item._value
        if id(item) not in self._stand_ins:
            if isinstance(item, Tensor):
                outer = self.parent
                while outer is not None and outer is not item._trace:
                    outer = outer.parent
                if outer is None:
                    raise _leaked(item)
                value = self.argument(item._value.tensor_type, item)._value
                known = outer.constant_value(item)
                source = None if known is None else constant_op(known)
            else:
                value, source = self.region.add_argument(HANDLE), item._handle_op()
            if source is not None:
                with COMPILING:
                    self._inferrer.visit(source, self._lowered)
                self._lowered[value] = self._lowered[source.result]
            self._stand_ins[id(item)], self.captured[value] = value, item
        return self._stand_ins[id(item)]

    def constant_value(self, tensor: Tensor) -> Array | None:
        """Its elements, if they follow from constants and static shapes."""
        return folding.constant_value(self.require_open(tensor)._lowered[tensor._value])

    def location(self, op_type: str) -> Location:
        return user_location()._replace(node=self.claim(state.scope + op_type), op_type=op_type)

    def claim(self, wanted: str) -> str:
        name = wanted
        while name in self._names:
            self._names[wanted] += 1
            name = f"{wanted}_{self._names[wanted]}"
        self._names[name] = 0
        return name

    def add(self, op: Operation) -> list[Tensor]:
        op.location = self.location(op.name.partition(".")[2])
        if not state.allows_half and op_type_of(op):
            op.attrs["_AutoMixedPrecisionScopeInclude"] = False
        try:
            with COMPILING:
                self._inferrer.visit(op, self._lowered)
        except InvalidArgumentError as error:
            op.set_operands(())
            raise UsageError(error.reason, op.location) from None
        for result in op.results:
            if result.tensor_type.shape is None or not result.tensor_type.is_static:
                found = self._inferrer.types[result]
                result.type = result.type if found.shape is None else found
        return [Tensor(self, result) for result in self.region.insert(op).results]

    def constant(self, array: Array) -> Tensor:
        return self.add(constant_op(array))[0]

    def refer_to(self, traced: Traced) -> FunctionRef:
        self._module.functions |= traced.callees | {traced.function.name: traced.function}
        self.callbacks |= traced.callbacks
        return FunctionRef(traced.function.name)

    def watch(self, tensor: Tensor) -> None:
        """Give the tensor an identity that lowering keeps, so that a gradient can be asked about it."""
        old = tensor._value
        if not old.defined_by(WATCH):
            watch = Operation(WATCH, (), [old.type], location=old.op.location if old.op else user_location())
            self.region.insert(watch, old.op.next if old.op else self.region.first)
            old.replace_uses(watch.result)
            watch.set_operands([old])
            tensor._value, self._lowered[watch.result] = watch.result, self._lowered[old]

    def mark(self) -> Tensor:
        """A tensor that stands for this moment: a gradient counts only the reads of variables that come after it."""
        mark = self.constant(np.zeros((), np.float32))
        self.watch(mark)
        return mark

    def start(self) -> Tensor:
        """A mark that comes before every op."""
        mark = self.mark()
        for op in list(reversed(self.region))[:2]:
            if op is not self.region.first:
                self.region.insert(op, self.region.first)
        return mark

    def callees(self) -> dict[str, Function]:
        return dict(self._module.functions)

    def finish(self, results: Sequence[Tensor]) -> Traced:
        """Ops that nothing needs are dropped, as TensorFlow drops them, so that they cannot fail."""
        self.region.insert(Operation(RETURN, list(map(self.value_of, results))))
        for op in reversed(self.region):
            if (op.kind.is_pure or op_type_of(op) == "ReadVariableOp") and not any(y.users for y in op.results):
                op.erase()
        function = Function(unique_name(self.name), self.region, private=True)
        return Traced(function, list(self.captured.values()), self.callees(), self.callbacks)

    def part(self, tensor: Tensor) -> Traced:
        """A function of no arguments that computes just `tensor`. What it needs of this trace's become its captures."""
        needed, pending = set(), [tensor._value]
        for value in pending:
            if value not in needed:
                needed.add(value)
                pending += value.op.operands if value.op else ()
        taken = [argument for argument in self.region.arguments if argument in needed]
        body = Region(argument.type for argument in taken)
        copies = dict(zip(taken, body.arguments))
        for op in self.region:
            if not needed.isdisjoint(op.results):
                body.insert(op.clone(copies))
        body.insert(Operation(RETURN, [copies[tensor._value]]))
        captures: list[Any] = [self.captured.get(argument, self.given.get(argument)) for argument in taken]
        return replace(
            Traced(Function(unique_name(self.name), body, private=True), captures),
            callees=self.callees(),
            callbacks=self.callbacks,
        )


def _leaked(tensor: Tensor) -> UsageError:
    op = tensor._value.op
    origin = f"made at {op.location.file}:{op.location.line} in" if op else "an argument of"
    return misuse(
        f"this tensor is out of scope: it was {origin} the trace of '{tensor._trace.name}', and has leaked from it. "
        "Return it from that function, or keep its value in a gk.Variable"
    )
