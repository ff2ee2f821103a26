"""XLA's sorts, whose order a function gives."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import as_int, normal_axis
from graphkiln.dialects.tf.ops.xla.combining import ScalarFunction, traced
from graphkiln.dialects.tf.ops.xla.elementwise import total_order
from graphkiln.dialects.tf.ops.xla.rules import Computation, stablehlo
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import I32


def _twice(values: Sequence[Value]) -> list[Value]:
    return [x for x in values for _ in range(2)]


def _keys(f: ScalarFunction, verdict: Value) -> list[tuple[Value, bool]]:
    """The keys of a comparator `k(a) < k(b) or (k(a) == k(b) and ...)`, each with whether it descends."""
    if either := verdict.defined_by(scalars.OR):
        first, both = either.operands[0], either.operands[1].defined_by(scalars.AND)
        tie = both.operands[0].defined_by(scalars.EQ) if both else None
        if both and tie and (less := first.defined_by(scalars.LT)) and set(tie.operands) == set(less.operands):
            return _keys(f, first) + _keys(f, both.operands[1])
    elif less := verdict.defined_by(scalars.LT) or verdict.defined_by(scalars.LE):
        low, high = less.operands

        def is_key(side: int, *arguments: Value) -> bool:
            """Whether `low` is a function of that side alone, and `high` the same function of the other."""
            mixed, alike = f.values(*arguments), [f.values(*_twice(arguments[own::2])) for own in (side, 1 - side)]
            return mixed(low) is alike[0](low) is alike[0](high) and mixed(high) is alike[1](high)

        for side in (0, 1):
            if f.holds(partial(is_key, side)):
                return [(low, side == 1)]
    raise UnimplementedError("a sort's comparator must compare keys by < or >, one after another")


def _in_order(b: TfBuilder, inputs: Sequence[Value], keys: Sequence[tuple[Value, bool]], count: Dim) -> list[Value]:
    """The first `count` along the last axis. Stable sorts by each key, from the last, leave them ordered by all."""
    last, order = inputs[0].rank - 1, None
    b.require_le(count := b.require_extent(count), inputs[0].shape[last], "there are fewer than ", count, " elements")
    for key, descends in reversed(keys):
        places = b.argsort(b.gather(key, order, last, last) if order else key, descending=descends)
        order = b.gather(order, places, last, last) if order else places
    return [b.gather(x, b.slice_axis(order or places, last, 0, count), last, last) for x in inputs]


@stablehlo("sort")
def sort(
    b: TfBuilder, *operands: Value, regions: Sequence[Computation], dimension: int = -1, count: Dim | None = None
) -> list[Value]:
    axis = normal_axis(dimension, operands[0].rank)
    inputs = [b.move_axis(x, axis, -1) for x in b.require_same_shape(operands)]
    with traced(b, regions[0], _twice(inputs), 1) as f:
        keys, value_of = _keys(f, f.results[0]), f.values(*_twice(inputs))
        keys = [(b.broadcast(value_of(key), inputs[0].shape), descends) for key, descends in keys]
    results = _in_order(b, inputs, keys, inputs[0].shape[-1] if count is None else count)
    return [b.move_axis(x, -1, axis) for x in results]


@lowers("XlaVariadicSort")
def xla_variadic_sort(b: TfBuilder, inputs: list[Value], axis: Value, *, comparator: FunctionRef) -> list[Value]:
    return sort(b, *inputs, regions=[partial(b.call, comparator)], dimension=as_int(b, axis))


@lowers("XlaSort", "XlaKeyValueSort")
def xla_sort(b: TfBuilder, *operands: Value) -> list[Value]:
    return sort(b, *operands, regions=[lambda pairs: [b.lt(total_order(b, pairs[0]), total_order(b, pairs[1]))]])


@stablehlo("top_k", "topk")
@stablehlo("dynamic_top_k", fed="k")
def top_k(b: TfBuilder, x: Value, *, k: int | list[Dim], largest: bool = True) -> list[Value]:
    places = b.iota(x.shape, x.rank - 1, I32)
    return _in_order(b, [x, places], [(total_order(b, x), largest)], k[0] if isinstance(k, list) else k)


@stablehlo("@ApproxTopK")
@stablehlo("dynamic_approx_top_k", fed="top_k")
def approximate_top_k(
    b: TfBuilder, x: Value, places: Value, *starts: Value,
    regions: Sequence[Computation], reduction_dim: int, top_k: int | list[Dim], shape: Sequence[int | None],
) -> list[Value]:  # fmt: skip
    """It is exact, as on XLA's CPU. Without `aggregate_to_topk` the result may be declared longer than `top_k`."""
    count = shape[reduction_dim] or (top_k[0] if isinstance(top_k, list) else top_k)
    return sort(b, x, places, regions=regions, dimension=reduction_dim, count=count)
