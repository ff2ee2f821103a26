"""XLA's reductions, over axes and over windows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.folding import constant_value
from graphkiln.dialects.prim.idioms import flipped, for_each, take
from graphkiln.dialects.prim.numerics import highest
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.prim.reductions import COMBINERS
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.networks.pooling import routed, winners
from graphkiln.dialects.tf.ops.xla.combining import ScalarFunction, traced
from graphkiln.dialects.tf.ops.xla.layouts import before_unit_axes, spread_extent
from graphkiln.dialects.tf.ops.xla.products import sweep
from graphkiln.dialects.tf.ops.xla.rules import Computation, stablehlo
from graphkiln.ir import dims
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.errors import UnimplementedError


def _halves(b: TfBuilder, operands: Sequence[Value]) -> tuple[list[Value], list[Value]]:
    """The tensors, and the scalar that each one's totals start from."""
    count = len(operands) // 2
    return b.require_same_shape(operands[:count]), [b.require_rank(x, 0, what="init_value") for x in operands[count:]]


def _is_identity(start: Value, combine: str) -> bool:
    return bool(constant_value(start) == COMBINERS[combine].identity(start.dtype))


@stablehlo("reduce")
def reduce(b: TfBuilder, *operands: Value, dimensions: Sequence[int], regions: Sequence[Computation]) -> list[Value]:
    inputs, starts = _halves(b, operands)
    x, axes = inputs[0], sorted(dimensions)
    require(axes == sorted({*axes} & {*range(x.rank)}), f"cannot reduce the axes {axes} of a tensor of rank {x.rank}")
    kept = [axis for axis in range(x.rank) if axis not in axes]
    shape = [x.shape[axis] for axis in kept]
    with traced(b, regions[0], operands, len(inputs)) as f:
        if combine := f.combiner():
            if lean := before_unit_axes(x):
                pairs = zip(*([axis for axis, n in enumerate(y.shape) if n != 1] for y in (x, lean)))
                x, axes = lean, [new for old, new in pairs if old in axes]
            total = b.reshape(b.reduce(x, axes, combine), shape)
            return [total] if _is_identity(starts[0], combine) else f(starts[0], total)
        if combine := _extreme_sought_by(b, f):
            is_best = b.or_(b.eq(x, b.reduce(x, axes, combine, keep_dims=True)), b.ne(x, x))
            first = b.reduce(b.select(is_best, inputs[1], highest(inputs[1].dtype)), axes, "min")
            return f(*starts, b.reduce(x, axes, combine), first)
        count = dims.product(x.shape[axis] for axis in axes)
        rows = [b.reshape(b.transpose(y, axes + kept), (count, *shape)) for y in inputs]
        totals = [b.broadcast(start, shape) for start in starts]
        return for_each(b, count, totals, lambda i, *totals: f(*totals, *(take(b, y, 0, i) for y in rows)))


def _extreme_sought_by(b: TfBuilder, f: ScalarFunction) -> str | None:
    """Whether it is JAX's `argmax` or `argmin`, in which a NaN wins, and of equals the lower index."""

    def seeks(combine: str, x: Value, i: Value, y: Value, j: Value) -> bool:
        wins = b.or_(b.gt(x, y) if combine == "max" else b.lt(x, y), b.ne(x, x))
        return f(x, i, y, j) == [b.select(wins, x, y), b.select(b.or_(wins, b.and_(b.eq(x, y), b.lt(i, j))), i, j)]

    if len(f.results) != 2 or f.results[0].dtype.kind not in "iuf" or not f.results[1].dtype.is_integer:
        return None
    return next((combine for combine in ("max", "min") if f.holds(partial(seeks, combine))), None)


@lowers("XlaReduce", "XlaVariadicReduce", "XlaVariadicReduceV2")
def xla_reduce(
    b: TfBuilder, *operands: Value | list[Value], dimensions_to_reduce: Sequence[int], reducer: FunctionRef
) -> list[Value]:
    flat = [x for group in operands for x in (group if isinstance(group, list) else [group])]
    return reduce(b, *flat, dimensions=dimensions_to_reduce, regions=[partial(b.call, reducer)])


@stablehlo("reduce_window")
@stablehlo("dynamic_reduce_window", fed="window_dimensions window_strides base_dilations window_dilations padding")
def reduce_window(
    b: TfBuilder, *operands: Value,
    regions: Sequence[Computation], window_dimensions: Sequence[Dim], window_strides: Sequence[int] = (),
    base_dilations: Sequence[int] = (), window_dilations: Sequence[int] = (), padding: Sequence[Dim] = (),
) -> list[Value]:  # fmt: skip
    inputs, starts = _halves(b, operands)
    x, window = inputs[0], [b.require_extent(taps) for taps in window_dimensions]
    path, spread = sweep(x.shape, window, window_strides, padding, base_dilations, window_dilations)
    long = [axis for axis in range(x.rank) if (window[axis], path.low[axis]) != (1, 0)]
    if len(long) == 1 and {*path.strides, *path.dilations, *spread} == {1} and window[long[0]] == x.shape[long[0]]:
        # A window as long as its axis, with padding on one side only, is how JAX spells running totals.
        axis, gap = long[0], window[long[0]] - 1
        sides = [[0, 0] * axis + pair + [0, 0] * (x.rank - axis - 1) for pair in ([gap, 0], [0, gap])]
        with traced(b, regions[0], operands, len(inputs)) as f:
            if list(padding) in sides and (combine := f.combiner()) and _is_identity(starts[0], combine):
                turned = [] if list(padding) == sides[0] else long
                return [flipped(b, b.scan(flipped(b, x, turned), axis, combine), turned)]
    spaced = (b.pad(y, (0,) * y.rank, map(spread_extent, y.shape, spread), z, spread) for y, z in zip(inputs, starts))
    cells = [b.windows(y, *path, fill) for y, fill in zip(spaced, starts)]
    return reduce(b, *cells, *starts, dimensions=range(x.rank, 2 * x.rank), regions=regions)


@lowers("XlaReduceWindow")
def xla_reduce_window(
    b: TfBuilder, x: Value, start: Value, window: Value, strides: Value, spread: Value, dilations: Value,
    padding: Value, *, computation: FunctionRef,
) -> list[Value]:  # fmt: skip
    return reduce_window(
        b, x, start, regions=[partial(b.call, computation)], window_dimensions=b.as_dims(window),
        window_strides=b.as_ints(strides), base_dilations=b.as_ints(spread), window_dilations=b.as_ints(dilations),
        padding=b.as_dims(padding),
    )  # fmt: skip


@stablehlo("select_and_scatter")
def select_and_scatter(
    b: TfBuilder, x: Value, source: Value, start: Value,
    *, regions: Sequence[Computation], window_dimensions: Sequence[Dim], window_strides: Sequence[int] = (),
    padding: Sequence[Dim] = (),
) -> Value:  # fmt: skip
    """The gradient of pooling by the greatest or the least."""
    path, _ = sweep(x.shape, window_dimensions, window_strides, padding, (), ())
    with traced(b, regions[0], [x, x], 1) as select, traced(b, regions[1], [source, start], 1) as scatter:
        test = select.results[0].defined_by(scalars.LE)
        if test is None or set(test.operands) != set(select.arguments) or scatter.combiner() != "add":
            raise UnimplementedError("select_and_scatter must select by >= or <=, and scatter by adding")
        if test.operands[0] is select.arguments[0]:
            x = b.neg(x) if x.dtype.is_float else b.not_(x)
    return b.add(routed(b, x.shape, winners(b, x, path), b.require_shape(source, path.size)), start)


@lowers("XlaSelectAndScatter")
def xla_select_and_scatter(
    b: TfBuilder, x: Value, window: Value, strides: Value, padding: Value, source: Value, start: Value,
    *, select: FunctionRef, scatter: FunctionRef,
) -> Value:  # fmt: skip
    return select_and_scatter(
        b, x, source, start, regions=[partial(b.call, select), partial(b.call, scatter)],
        window_dimensions=b.as_ints(window), window_strides=b.as_ints(strides), padding=b.as_dims(padding),
    )  # fmt: skip
