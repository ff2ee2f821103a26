"""Pooling over cells whose bounds are drawn at random, so that an image can shrink by any ratio."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import along, expanded, first_extreme, within
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.gradients import Gradient, GradientBuilder, Gradients, gradient_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arrays.scatters import scatter_rows
from graphkiln.dialects.tf.ops.common import as_shape
from graphkiln.dialects.tf.ops.networks.pooling import routed
from graphkiln.dialects.tf.ops.random.generators import Stream, permutation, reserve, uniform
from graphkiln.dialects.tf.ops.sparse.coordinates import longest, splits_of
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import F32, F64, I64, U64


def _bounds(b: TfBuilder, stream: Stream, old: Dim, new: Dim, *, pseudo_random: bool) -> Value:
    """Where each cell starts, and where the last ends. Their sizes are the two whole numbers around the ratio."""
    size = old // new
    if not pseudo_random:
        return splits_of(b, b.add(b.cast(b.lt(permutation(b, stream, new), old % new), I64), size))
    ratio, places = b.div(b.tensor(old, F64), new), b.iota((new + 1,))
    limit = b.min(b.sub(b.div(size + 2, ratio), 1), b.sub(b.div(old + 1 - size, ratio), new - 1))
    shifted = b.add(b.cast(places, F64), b.mul(uniform(b, stream, (), F64), limit))
    bounds = b.sub(b.cast(b.apply(scalars.CEIL, b.mul(ratio, shifted)), I64), 1)
    return b.select(b.eq(places, 0), 0, b.select(b.eq(places, new), old, bounds))


def _members(b: TfBuilder, bounds: Value, old: Dim, new: Dim, most: Dim | None = None) -> tuple[Value, Value]:
    """The positions in each cell as `[new, most]`, with its last repeated, and which of them are not repeats."""
    bounds = b.require_shape(bounds, (new + 1,), "a pooling sequence must have one more element than there are cells")
    first, after = (b.slice_axis(bounds, 0, start, new) for start in (0, 1))
    last = b.min(b.sub(after, int(not b.op.attrs.get("overlapping"))), old - 1)
    if most is None:
        b.check(within(b, first, b.add(last, 1)), "the pooling sequence is out of order or of range at ", first)
        most = longest(b, b.add(b.sub(last, first), 1))
    positions, last = b.add(expanded(b, first, 1), b.iota((new, most), 1)), expanded(b, last, 1)
    return b.min(positions, last), b.le(positions, last)


@lowers("FractionalMaxPool", averages=False)
@lowers("FractionalAvgPool", averages=True)
def fractional_pool(
    b: TfBuilder, x: Value, *, averages: bool, pooling_ratio: Sequence[float], pseudo_random: bool, overlapping: bool,
    deterministic: bool, seed: int, seed2: int,
) -> list[Value]:  # fmt: skip
    require(len(pooling_ratio) == 4, "pooling_ratio field must specify 4 dimensions")
    require(min(pooling_ratio) >= 1, f"pooling_ratio cannot be smaller than 1, got: {min(pooling_ratio)}")
    if max(pooling_ratio[::3]) != 1:
        raise UnimplementedError("Fractional pooling is not yet supported on the batch nor channel dimension.")
    require(deterministic or not (seed or seed2), "Both seed and seed2 should be 0 if deterministic is false.")
    x, sequences, counts = b.require_rank(x, 4), [], b.constant(1, x.dtype)
    for extent, ratio in zip(x.shape, pooling_ratio):
        b.check(b.ge(b.tensor(extent, F32), ratio), "Pooling ratio is higher than input dimension size ", extent)
    if deterministic:
        stream = Stream(*(b.constant(word % 2**64, U64) for word in (seed, 0, seed2)))
    else:
        stream = reserve(b, x.shape[1] + x.shape[2])
    for axis, old in enumerate(x.shape[1:3], 1):
        new = b.as_extent(b.cast(b.div(b.tensor(old, F32), pooling_ratio[axis]), I64))
        sequences.append(_bounds(b, stream, old, new, pseudo_random=pseudo_random))
        stream = stream.skipped(b, b.dims(1 if pseudo_random else dims.ceildiv(new, 4)))
        positions, is_own = _members(b, sequences[-1], old, new, old // new + 1 + overlapping)
        cells = b.gather(x, positions, axis)
        if averages:
            x = b.reduce(b.select(along(b, is_own, axis, 5), cells, 0), [axis + 1])
            counts = b.mul(counts, along(b, b.reduce(b.cast(is_own, x.dtype), [1]), axis, 4))
        else:
            x = b.reduce(cells, [axis + 1], "max")
    return [b.div(x, counts) if averages else x, *sequences]


@lowers("FractionalAvgPoolGrad")
def average_grad(b: TfBuilder, sizes: Value, dy: Value, *sequences: Value) -> Value:
    image, dy = as_shape(b, b.require_shape(sizes, (4,))), b.require_rank(dy, 4)
    b.require_le(1, dims.product(image), "the dimensions of the input must not be 0")
    total = b.cast(b.require_shape(dy, (image[0], *dy.shape[1:3], image[3])), F64)
    for axis, bounds in enumerate(sequences, 1):
        rows = b.move_axis(total, axis, 0)
        positions, is_own = _members(b, bounds, image[axis], rows.shape[0])
        shares = expanded(b, b.div(rows, along(b, b.reduce(b.cast(is_own, F64), [1]), 0, 4)), 1)
        zeros, shares = b.full((image[axis], *rows.shape[1:]), 0, F64), b.select(along(b, is_own, 0, 5), shares, 0)
        total = b.move_axis(scatter_rows(b, zeros, positions, shares, "add"), 0, axis)
    return b.cast(total, dy.dtype)


@lowers("FractionalMaxPoolGrad")
def max_grad(b: TfBuilder, x: Value, y: Value, dy: Value, *sequences: Value) -> Value:
    """The first greatest of each cell gets its gradient."""
    x, y = b.require_rank(x, 4), b.require_rank(y, 4)
    b.require_le(1, dims.product(x.shape + y.shape), "orig_input and orig_output must not be empty")
    y, dy = (b.require_shape(item, (x.shape[0], *y.shape[1:3], x.shape[3])) for item in (y, dy))
    rows, columns = (_members(b, bounds, x.shape[axis], y.shape[axis])[0] for axis, bounds in enumerate(sequences, 1))
    pixels = b.add(expanded(b, b.mul(along(b, rows, 0, 3), x.shape[2]), 1), expanded(b, columns, 1))
    pixels = b.reshape(pixels, (*y.shape[1:3], rows.shape[1] * columns.shape[1]))
    cells = b.gather(b.reshape(x, (x.shape[0], x.shape[1] * x.shape[2], x.shape[3])), pixels, 1)
    b.check(b.eq(b.reduce(cells, [3], "max"), y), "tensor_out_dup is not the same as tensor_out")
    winners = b.gather(pixels, b.move_axis(first_extreme(b, cells, 3, "max_number", I64), 0, 2), 2, 2)
    winners = b.add(b.mul(b.iota(y.shape), x.shape[1] * x.shape[2]), b.move_axis(winners, 2, 0))
    return routed(b, x.shape, b.add(b.mul(winners, x.shape[3]), b.iota(y.shape, 3)), dy)


@gradient_of("FractionalMaxPool")
def _max_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    x, (y, *sequences) = g.inputs[0], g.outputs
    return [b.node("FractionalMaxPoolGrad", x, y, g.dy, *sequences, overlapping=g.options["overlapping"])]
