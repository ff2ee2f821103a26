"""Function calls, branches and loops. All are lowered in place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from itertools import starmap

from graphkiln.dialects.gk import GRADIENTS, WATCH, is_differentiable
from graphkiln.dialects.prim import folding
from graphkiln.dialects.prim.idioms import for_each, replaced, size_of, take
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.graph import CALLS
from graphkiln.dialects.tf.kinds import data_operands, op_type_of
from graphkiln.dialects.tf.lowering.cells import CHOSEN_AT_RUN_TIME, Cell
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import of_ranks, shaped_by, shapes_of
from graphkiln.dialects.tf.ops.common import as_scalar, zeros_like
from graphkiln.dialects.tf.ops.containers import lists
from graphkiln.dialects.tf.ops.containers.archives import outliving
from graphkiln.dialects.tf.ops.host_calls import pure_call
from graphkiln.ir.attributes import FunctionRef, PartialShape
from graphkiln.ir.core import Module, Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import BOOL, I32, I64, DType, TensorType

_LOOPS = ("While", "StatelessWhile", "XlaWhile")


@lowers(*CALLS)
def call(b: TfBuilder, arguments: list[Value], *, f: FunctionRef) -> list[Value]:
    return b.call(f, arguments)


@lowers("SymbolicGradient")
def symbolic_gradient(b: TfBuilder, arguments: list[Value], *, f: FunctionRef) -> list[Value]:
    """The function's arguments, then a gradient for each of its results. The library may define the answer."""
    gradient = b.module.function(f.name).attrs.get("tf.gradient") if f.name in b.module.functions else None
    if gradient is not None:
        return b.call(gradient, arguments)
    if f.name not in b.module.functions:
        raise UnimplementedError(f"'{f.name}' is not a function of the graph, so it has no SymbolicGradient")
    count = len(b.op.results)
    xs = [b.create(WATCH, [x], [x.type]).result if is_differentiable(x.type) else x for x in arguments[:count]]
    seeded = [pair for pair in zip(b.call(f, xs), arguments[count:]) if is_differentiable(pair[0].type)]
    sources = [x for x in xs if is_differentiable(x.type)] if seeded else []
    if not sources:
        return [zeros_like(b, x) for x in xs]
    operands = [*(y for y, _ in seeded), *(b.require_shape(dy, y.shape) for y, dy in seeded), *sources, sources[0]]
    attrs = {"ys": len(seeded), "variables": ("",) * len(sources)}
    found = dict(zip(sources, b.create(GRADIENTS, operands, [x.type for x in sources], attrs).results))
    return [found.get(x) or zeros_like(b, x) for x in xs]


@lowers("ToBool")
@shaped_by(of_ranks(0))
def to_bool(b: TfBuilder, x: Value) -> Value:
    """A scalar is true unless it is zero or the empty string; any other tensor unless it is empty."""
    if x.tensor_type.shape is None:  # which must not take a branch that changes cells out of its function
        return pure_call(b, "numbers.truth", [x], [TensorType((), BOOL)])[0]
    if x.rank:
        return b.ne(b.dims(size_of(x)), 0)
    return x if x.dtype == BOOL else b.ne(x, zeros_like(b, x))


shapes_of("LoopCond")(of_ranks(0))


@lowers("If", "StatelessIf", "XlaIf")
def if_(
    b: TfBuilder, condition: Value, arguments: list[Value], *, then_branch: FunctionRef, else_branch: FunctionRef
) -> list[Value]:
    return case(b, b.cast(to_bool(b, condition), I32), arguments, branches=(else_branch, then_branch))


@lowers("Case", "StatelessCase")
def case(b: TfBuilder, index: Value, arguments: list[Value], *, branches: Sequence[FunctionRef]) -> list[Value]:
    index = as_scalar(b, index, "branch_index")
    if (known := folding.constant_value(index)) is not None:
        return _call_branch(b, branches, int(known) if 0 <= known < len(branches) else len(branches) - 1, arguments)
    depth = b.cells.depth
    named: dict[int, Cell] = {}

    def give(position: int, result: Value) -> Value:
        """A handle leaves the branch as its number."""
        if not b.cells.is_handle(result):
            return result
        cell, number = outliving(b, result, depth)
        if named.setdefault(position, cell) is not cell:
            raise UnimplementedError(CHOSEN_AT_RUN_TIME)
        return number

    def run(number: int) -> list[Value]:
        return list(starmap(give, enumerate(_call_branch(b, branches, number, arguments))))

    results = b.cells.case(index, [partial(run, number) for number in range(len(branches))])
    return [b.cells.make_handle(named[i], x) if i in named else x for i, x in enumerate(results)]


def _call_branch(b: TfBuilder, branches: Sequence[FunctionRef], number: int, arguments: list[Value]) -> list[Value]:
    outer, b.branch = b.branch, number
    try:
        return b.call(branches[number], arguments)
    finally:
        b.branch = outer


@lowers("FakeParam")
def fake_param(b: TfBuilder, *, dtype: DType, shape: PartialShape) -> Value:
    return b.stand_in(TensorType(shape.dims, dtype))


@lowers(*_LOOPS)
def while_(b: TfBuilder, initial: list[Value], *, cond: FunctionRef, body: FunctionRef) -> list[Value]:
    count = len(b.module.function(body.name).results)
    require(count == len(initial), f"a loop over {len(initial)} values has a body that gives {count}")
    carried = [i for i in range(count) if _forwarded_argument(b.module, body, i) != i]
    return loop_over(b, initial, carried, partial(b.call, cond), partial(b.call, body))


def loop_over(
    b: TfBuilder, initial: Sequence[Value], carried: Sequence[int],
    cond: Callable[[list[Value]], list[Value]], body: Callable[[list[Value]], list[Value]],
) -> list[Value]:  # fmt: skip
    """The values that are not `carried` are captured, so that constants stay constants inside the loop."""

    def with_captured(values: Sequence[Value]) -> list[Value]:
        changed = dict(zip(carried, values))
        return [changed.get(i, value) for i, value in enumerate(initial)]

    def test(values: list[Value]) -> Value:
        results = cond(with_captured(values))
        require(len(results) == 1, f"the condition of a loop must give one value, not {len(results)}")
        return to_bool(b, results[0])

    def step(values: list[Value]) -> list[Value]:
        results = body(with_captured(values))
        return [results[i] for i in carried]

    return with_captured(b.cells.while_loop([initial[i] for i in carried], test, step))


@lowers("For")
def for_(
    b: TfBuilder, start: Value, limit: Value, delta: Value, initial: list[Value], *, body: FunctionRef
) -> list[Value]:
    start, limit, delta = (b.cast(as_scalar(b, bound), I64) for bound in (start, limit, delta))
    ends = b.or_(b.eq(start, limit), b.gt(b.mul(b.sub(limit, start), b.clamp(delta, -1, 1)), 0))
    b.check(ends, "Invalid start/limit/delta: ", start, " ", limit, " ", delta)

    def step(values: list[Value]) -> list[Value]:
        return [b.add(values[0], delta), *b.call(body, [b.cast(values[0], I32), *values[1:]])]

    return b.cells.while_loop(
        [start, *initial], lambda values: b.select(b.gt(delta, 0), b.lt(values[0], limit), b.gt(values[0], limit)), step
    )[1:]


@lowers("MapDefun")
def map_rows(
    b: TfBuilder, tensors: list[Value], captured: list[Value], *,
    f: FunctionRef, output_types: Sequence[DType], output_shapes: Sequence[PartialShape],
) -> list[Value]:  # fmt: skip
    count = b.require_rank(tensors[0], at_least=1).shape[0]
    tensors = [
        b.require_shape(x, replaced(x.shape, 0, count)) for x in (b.require_rank(x, at_least=1) for x in tensors)
    ]
    shapes = [lists.shape_operand(b, shape) for shape in output_shapes]

    def step(position: Dim, *columns: Value) -> list[Value]:
        results = b.call(f, [*(take(b, x, 0, position) for x in tensors), *captured])
        require(len(results) == len(columns), f"the function gives {len(results)} values, not {len(columns)}")
        return [lists.set_item(b, items, b.dims(position), x) for items, x in zip(columns, results)]

    empty = [lists.reserve(b, shape, b.dims(count), element_dtype=t) for shape, t in zip(shapes, output_types)]
    filled = zip(for_each(b, count, empty, step), shapes, output_types)
    return [lists.stack(b, items, shape, element_dtype=dtype) for items, shape, dtype in filled]


def _forwarded_argument(module: Module, callee: FunctionRef, result: int, callers: tuple[str, ...] = ()) -> int | None:
    """Which argument of the function is always its result number `result`, if any is."""
    if callee.name in callers:
        return None
    callers = (*callers, callee.name)
    value = module.function(callee.name).results[result]
    while (op := value.op) is not None:
        op_type, source = op_type_of(op), None
        if op_type in ("Identity", "IdentityN", "RefIdentity") or op.name == "tf.graph":
            source = value.index
        elif op_type in CALLS:
            source = _forwarded_argument(module, op.attrs["f"], value.index, callers)
        elif op_type in _LOOPS and _forwarded_argument(module, op.attrs["body"], value.index, callers) == value.index:
            source = value.index
        if source is None:
            return None
        value = data_operands(op.regions[0].terminator if op.regions else op)[source]
    return value.index
