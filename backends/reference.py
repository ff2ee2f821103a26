"""Runs the prim and loop dialects in NumPy, one operation at a time. Compiled code is judged against it.

It goes through a kernel's body as through any region, and ignores schedules and buffers. So if fused IR gives a wrong
answer here, the fault is in a pass; if it does so only when compiled, the fault is in an emitter or the buffer plan.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from graphkiln.backends.backend import BackendOptions
from graphkiln.dialects.loop.kernels import ITERATION, KERNEL, STAGE
from graphkiln.dialects.loop.target import Target
from graphkiln.dialects.prim import control
from graphkiln.dialects.prim.numerics import MOST_ELEMENTS, nonzero_size
from graphkiln.dialects.prim.primitive import Primitive, own_attrs
from graphkiln.dialects.prim.sources import READ_DIM
from graphkiln.ir import dims, limits
from graphkiln.ir.attributes import Attributes, exprs_in, map_exprs
from graphkiln.ir.core import Function, Module, Operation, Region, Value
from graphkiln.ir.dims import DYNAMIC, Atom, Dim, Symbol
from graphkiln.ir.errors import SLIPS, InternalError, InvalidArgumentError, OpError, as_op_error
from graphkiln.ir.types import ListType, TensorType, Type, erased, format_shape
from graphkiln.runtime.deadlines import check_deadline
from graphkiln.runtime.executable import ArgumentMismatch, Handler, HostBinder, HostCall, conforms

_NEVER_PAST_A_LIMIT = 1 << 16
_NO_STAGES = "the reference has no stage below prim"


class _Step(NamedTuple):
    op: Operation
    attrs: Attributes
    is_symbolic: bool
    """Whether its attributes hold dims, which each run turns into integers."""
    last_uses: list[Value]


class _Frame:
    """The values and symbols of one call."""

    def __init__(self, weight_bytes: int) -> None:
        self._given_bytes = weight_bytes
        self.values: dict[Value, Any] = {}
        self.symbols: dict[Atom, Dim] = {}
        self._with_calls: dict[Atom, Dim] = {}

    def bind(self, symbol: Symbol, extent: int) -> None:
        if self.symbols.get(symbol, extent) != extent:  # a loop has moved on, so what was derived is stale
            self._with_calls = dict(self.symbols)
        self.symbols[symbol] = self._with_calls[symbol] = extent

    def resolve(self, dim: Dim) -> Dim:
        return dims.substitute(dim, self._with_calls)

    def count_as_given(self, items: Sequence[Any]) -> None:
        self._given_bytes += sum(item.nbytes for item in items if isinstance(item, np.ndarray))

    def check_size(self, type_: Type) -> None:
        shape = tuple(map(self.resolve, (type_.length,) if isinstance(type_, ListType) else type_.dims()))
        count = dims.product(shape)
        if count == 0 and nonzero_size(shape) > MOST_ELEMENTS:
            raise limits.refusal("allocation_bytes", f"a tensor would have the shape {format_shape(shape)}")
        if isinstance(count, int) and count > _NEVER_PAST_A_LIMIT:
            size = type_.dtype.numpy.itemsize if isinstance(type_, TensorType) else 8
            limits.check_allocation(count * size, "a tensor", given=self._given_bytes)

    def define(self, targets: Sequence[Value], items: Sequence[Any], binds: Sequence[Symbol] = ()) -> None:
        """Set `targets`, and take each of `binds` from the extents of the item whose type has it."""
        for target, item in zip(targets, items, strict=True):
            self.values[target] = item
            if binds and target.type.dims():
                extents = (len(item),) if isinstance(target.type, ListType) else item.shape
                for dim, extent in zip(target.type.dims(), extents):
                    if isinstance(dim, Symbol) and dim in binds:
                        self.bind(dim, extent)


class ReferenceBackend:
    pipeline = "quantize"
    stages: tuple[str, ...] = ()
    target = None

    def __init__(self, options: BackendOptions, elsewhere: Target | None = None) -> None:
        if options.arch is not None:
            raise InvalidArgumentError("the target 'reference' has no machine code, and so takes no arch")

    def compile(self, module: Module, bind_host: HostBinder) -> ReferenceExecutable:
        return ReferenceExecutable(module.main, bind_host)

    def listing(self, module: Module, stage: str) -> str:
        raise InternalError(_NO_STAGES)


class ReferenceExecutable:
    """An `Executable` for a function of primitives or of kernels. It lets go of each value after its last use."""

    def __init__(self, function: Function, bind_host: HostBinder) -> None:
        self._body = function.body
        self._bind_host = bind_host
        self._weight_bytes = function.attrs.get(limits.WEIGHT_BYTES, 0)
        self._handlers: dict[Operation, Handler] = {}
        self._steps: dict[Region, list[_Step]] = {}
        self._plan(function.body)
        types = tuple(argument.type for argument in function.arguments)
        self._argument_symbols = [e for e in exprs_in(types) if isinstance(e, Symbol) and e is not DYNAMIC]

    def takes_as_it_is(self, value: object) -> bool:
        return False

    def text(self, stage: str) -> str:
        raise InternalError(_NO_STAGES)

    def _plan(self, region: Region) -> set[Value]:
        """Record the steps of `region`, and give the values that it takes from outside."""
        live = set(region.terminator.operands)
        steps: list[_Step] = []
        for op in list(reversed(region))[1:]:
            if op.kind is control.HOST_CALL:
                self._handlers[op] = self._bind_host(_host_call(op))
            elif not isinstance(op.kind, Primitive) and op.kind not in (control.WHILE, control.CASE, KERNEL, STAGE):
                raise InvalidArgumentError(f"{op.name} is not a primitive", op.location)
            used = set(op.operands).union(*map(self._plan, op.regions))
            dying = [v for v in (*used, *op.results) if v not in live and v.op is not None and v.op.parent is region]
            attrs = own_attrs(op)
            steps.append(_Step(op, attrs, op.kind is not READ_DIM and any(exprs_in(attrs)), dying))
            live.difference_update(op.results)
            live |= used
        self._steps[region] = steps[::-1]
        return live.difference(region.arguments)

    def run(self, *arguments: Any) -> list[Any]:
        declared = self._body.arguments
        if len(arguments) != len(declared) or not all(conforms(a, d.type) for a, d in zip(arguments, declared)):
            raise ArgumentMismatch
        frame = _Frame(self._weight_bytes)
        frame.count_as_given(arguments)
        frame.define(declared, arguments, self._argument_symbols)
        try:
            results = self._run_region(self._body, frame)
        finally:
            frame.values.clear()  # an error's traceback would keep them, and with them any lock
        return [item.copy() if isinstance(item, np.ndarray) else item for item in results]

    def _run_region(self, region: Region, frame: _Frame) -> list[Any]:
        values = frame.values
        for op, attrs, is_symbolic, last_uses in self._steps[region]:
            try:
                self._run_op(op, attrs, is_symbolic, frame)
            except OpError as error:
                error.location = error.location or op.location
                raise
            except SLIPS as slip:
                raise as_op_error(slip, op.location) from slip
            for value in last_uses:
                del values[value]
        return [values[value] for value in region.terminator.operands]

    def _run_op(self, op: Operation, attrs: Attributes, is_symbolic: bool, frame: _Frame) -> None:
        operands = [frame.values[operand] for operand in op.operands]
        if op.kind is READ_DIM:
            frame.bind(op.binds[0], int(operands[0]))
        elif isinstance(op.kind, Primitive):
            if op.results:
                frame.check_size(op.result.type)
            item = op.kind.evaluate(*operands, **(map_exprs(attrs, frame.resolve) if is_symbolic else attrs))
            for result in op.results:
                is_tensor = isinstance(result.type, TensorType)
                frame.values[result] = np.asarray(item, result.dtype.numpy) if is_tensor else item
        elif op.kind in (KERNEL, STAGE):
            frame.define(op.regions[0].arguments, operands)
            frame.define(op.results, self._run_region(op.regions[0], frame))
            for argument in op.regions[0].arguments:
                del frame.values[argument]
        elif op.kind is control.WHILE:
            frame.define(op.results, self._run_loop(op, operands, frame), op.binds)
        elif op.kind is control.CASE:
            chosen = op.regions[int(operands[0]) if 0 <= operands[0] < len(op.regions) else -1]
            frame.define(op.results, self._run_region(chosen, frame), op.binds)
        else:
            self._run_host(op, operands, frame)
            if op.parent is self._body:  # a loop would add up
                frame.count_as_given([frame.values[result] for result in op.results])

    def _run_loop(self, op: Operation, carried: list[Any], frame: _Frame) -> list[Any]:
        condition, body = op.regions
        iteration, trips = op.attrs.get(ITERATION), itertools.count()
        while True:
            check_deadline()
            if iteration is not None:
                frame.bind(iteration, next(trips))
            frame.define(condition.arguments, carried, op.binds)
            if not self._run_region(condition, frame)[0]:
                return carried
            frame.define(body.arguments, carried, op.binds)
            carried = self._run_region(body, frame)

    def _run_host(self, op: Operation, operands: list[Any], frame: _Frame) -> None:
        for empty in (x for x in operands if isinstance(x, np.ndarray) and not x.size):
            limits.check_allocation(nonzero_size(empty.shape), "going through the other axes of an empty tensor")
        # A handler may keep or change its operands, so it gets arrays of its own.
        items = list(self._handlers[op](*(a.copy() if isinstance(a, np.ndarray) else a for a in operands)))
        if len(items) != len(op.results):
            raise InvalidArgumentError(f"the host gave {len(items)} results, expected {len(op.results)}")
        for position, result in enumerate(op.results):
            expected = result.type.map_dims(lambda dim: DYNAMIC if dim in op.binds else frame.resolve(dim))
            items[position] = _checked(items[position], expected)
        frame.define(op.results, items, op.binds)


def _host_call(op: Operation) -> HostCall:
    attrs = {name: value for name, value in own_attrs(op).items() if name not in ("handler", "binds")}
    return HostCall(
        op.attrs["handler"],
        attrs,
        tuple(erased(x.type) for x in op.operands),
        tuple(erased(x.type) for x in op.results),
        op.location,
    )


def _checked(item: Any, expected: Type) -> Any:
    """A host call's result as the evaluators hold it."""
    if not isinstance(expected, TensorType) or not (expected.dtype.is_numeric or isinstance(item, np.ndarray)):
        return item
    array = np.asarray(item)
    shape = expected.shape
    fits = shape is None or (len(shape) == array.ndim and all(a in (DYNAMIC, b) for a, b in zip(shape, array.shape)))
    if not fits or array.dtype != expected.dtype.numpy:
        raise InvalidArgumentError(
            f"expected a {expected.dtype.numpy.name} tensor of shape {format_shape(shape)},"
            f" got {array.dtype.name} of shape {format_shape(array.shape)}"
        )
    return array
