"""Regions of images: glimpses, bounding boxes, random crops and connected components."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import expanded, fixed_point, flattened, size_of, stack, take, within
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arrays.gathers import merged_rows
from graphkiln.dialects.tf.ops.arrays.scatters import scatter_rows
from graphkiln.dialects.tf.ops.arrays.searching import sortable
from graphkiln.dialects.tf.ops.common import zeros_like
from graphkiln.dialects.tf.ops.media.resizing import image_size, lerp
from graphkiln.dialects.tf.ops.random.generators import full_ints, given, normals_of, reserve, uniform, units_of
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Shape
from graphkiln.ir.types import F32, F64, I32, I64, U32

_HALVES = [(2, 2, 0), (0, 0, 2), (2, 0, 0), (0, 2, 0), (1, 0, 1), (1, 1, 0), (1, 0, 0), (0, 0, 1), (0, 2, 2), (2, 0, 2)]
_COLORS = np.array([(*color, 2) for color in _HALVES]) / 2
"""Yellow, blue, red, lime, purple, olive, maroon, navy, aqua and fuchsia."""


def _noise(b: TfBuilder, image: Value, shape: Shape, kind: str) -> Value:
    """Uniform over the range of each image, or normal like each channel and within its range."""
    if kind == "zero":
        return b.constant(0, F32)
    stream, axes = reserve(b, dims.product(shape)), (1, 2, 3) if kind == "uniform" else (1, 2)
    low, high = (b.reduce(image, axes, extreme, keep_dims=True) for extreme in ("min", "max"))
    if kind == "uniform":
        return lerp(b, low, high, uniform(b, stream, shape, F32))
    area = image.shape[1] * image.shape[2]
    mean = b.div(b.reduce(image, axes, keep_dims=True), area)
    spread = b.sqrt(b.div(b.reduce(b.mul(b.sub(image, mean), b.sub(image, mean)), axes, keep_dims=True), area))
    normals = b.reshape(normals_of(b, stream.words(b, b.iota((dims.product(shape),))), F32)[0], shape)
    return b.clamp(b.add(mean, b.mul(normals, spread)), low, high)


@lowers("ExtractGlimpse", always_centres=True)
@lowers("ExtractGlimpseV2", always_centres=False)
def glimpse(
    b: TfBuilder, image: Value, size: Value, offsets: Value,
    *, always_centres: bool, centered: bool, normalized: bool, uniform_noise: bool, noise: str,
) -> Value:  # fmt: skip
    require(not uniform_noise or noise in ("", "uniform"), "uniform_noise and noise cannot both be specified")
    require(noise in ("", "uniform", "gaussian", "zero"), f"noise must be uniform, gaussian or zero, got {noise}")
    image = b.require_rank(image, 4)
    offsets, seen, is_inside = b.require_shape(offsets, (image.shape[0], 2)), image, b.constant(True)
    for axis, (extent, count) in enumerate(zip(image.shape[1:3], image_size(b, size)), 1):
        b.require_le(1, extent, "input image must be of non-zero size")
        at = b.mul(b.slice_axis(offsets, 1, axis - 1, 1), extent if normalized else 1)
        if centered:
            at = b.add(b.mul(at, 0.5 if always_centres or normalized else 1), b.mul(b.tensor(extent, F32), 0.5))
        if always_centres or (normalized and centered):
            at = b.sub(at, b.mul(b.tensor(count, F32), 0.5))
        cells = b.add(b.cast(at, I64), b.iota((count,)))
        seen = b.gather(seen, cells, axis, 1)
        fits = b.reshape(within(b, cells, extent), [n if i in (0, axis) else 1 for i, n in enumerate(seen.shape)])
        is_inside = b.and_(is_inside, fits)
    noise = noise or ("uniform" if uniform_noise else "gaussian")
    return b.select(is_inside, seen, _noise(b, image, seen.shape, noise))


@lowers("DrawBoundingBoxes", "DrawBoundingBoxesV2")
def draw_boxes(b: TfBuilder, image: Value, boxes: Value, colors: Value | None = None) -> Value:
    """A pixel gets the colour of the last box whose outline it is on."""
    batch, height, width, depth = (image := b.require_rank(image, 4)).shape
    b.require_zero((depth - 1) * (depth - 3) * (depth - 4), "Channel depth should be either 1, 3 or 4, got ", depth)
    boxes = b.require_shape(boxes, (batch, DYNAMIC, 4))
    palette = b.select(b.eq(b.dims(depth), 1), 1, b.slice_axis(b.constant(_COLORS, F32), 1, 0, depth))
    count = b.dims(len(_COLORS))
    if colors is not None:
        offered, channels = (colors := b.require_rank(colors, 2, what="colors")).shape
        b.require_le(depth, channels, "colors must have equal or more channels than the image provided")
        palette = b.concat([b.slice_axis(colors, 1, 0, depth), palette], 0)
        count = b.select(b.eq(b.dims(offered), 0), count, offered)
    sides, number = (height, width), boxes.shape[1]
    corners = b.cast(b.reshape(boxes, (batch, number, 2, 2, 1)), F32)
    scaled = b.mul(corners, b.cast(b.dims([[height - 1], [width - 1]]), F32))
    ends = [take(b, b.cast(scaled, I64), 3, axis) for axis in range(2)]
    lows, highs = ([b.slice_axis(pair, 2, side, 1) for pair in ends] for side in range(2))
    is_upright, last = b.and_(*map(b.le, lows, highs)), b.full((batch * height * width,), -1, I64)
    for axis, other in ((0, 1), (1, 0)):  # the two edges that run along `axis`
        at = b.iota((batch, number, 2, sides[axis]), 3)
        y, x = (ends[0], at) if axis else (at, ends[1])
        is_drawn = b.and_(b.and_(b.le(lows[axis], at), b.le(at, highs[axis])), within(b, ends[other], sides[other]))
        pixels = b.add(b.mul(b.add(b.mul(b.iota(at.shape), height), y), width), x)
        last = scatter_rows(b, last, b.select(b.and_(is_drawn, is_upright), pixels, -1), b.iota(at.shape, 1), "max")
    inks = b.cast(b.gather(palette, b.apply(scalars.REM, b.iota((number + 1,)), count)), image.dtype)
    last = b.reshape(last, image.shape[:3])
    return b.select(expanded(b, b.ge(last, 0), 3), b.gather(inks, last), image)


def _try_crop(b: TfBuilder, words: Value, cursor: Value, sides: Value) -> list[Value]:
    """The cursor after the random words that a try takes, whether that gave a crop, and its corner and size."""
    attrs, height, width = resolved_attrs(b.op), take(b, sides, 0, 0), take(b, sides, 0, 1)
    (narrowest, widest), fractions = attrs["aspect_ratio_range"], attrs["area_range"]
    least, most = (b.mul(b.mul(width, fraction), height) for fraction in fractions)
    ratio = b.add(b.mul(units_of(b, [b.gather(words, cursor)], F32)[0], widest - narrowest), narrowest)
    cursor = b.add(cursor, 1)

    def below(limit: Value, is_drawn: Value) -> Value:
        nonlocal cursor
        number = b.cast(b.apply(scalars.REM, b.gather(words, cursor), b.cast(limit, U32)), F32)
        cursor = b.add(cursor, b.cast(is_drawn, I64))
        return b.select(is_drawn, number, 0)

    def across(rows: Value) -> Value:
        return b.apply(scalars.ROUND, b.mul(rows, ratio))

    low, high = (b.apply(scalars.ROUND, b.sqrt(b.div(area, ratio))) for area in (least, most))
    fitting = b.cast(b.floor(b.div(b.add(b.cast(width, F64), 0.5 - 1e-7), b.cast(ratio, F64))), F32)
    fitting = b.sub(fitting, b.cast(b.gt(across(fitting), width), F32))
    high = b.min(b.select(b.gt(across(high), width), fitting, high), height)
    rows = b.add(b.min(low, high), below(b.add(b.sub(high, low), 1), b.lt(low, high)))
    rows = b.add(rows, b.cast(b.lt(b.mul(rows, across(rows)), least), F32))
    rows = b.sub(rows, b.cast(b.gt(b.mul(rows, across(rows)), most), F32))
    size, area = stack(b, [rows, across(rows)], 0), b.mul(rows, across(rows))
    fits = b.reduce(b.and_(b.gt(size, 0), b.le(size, sides)), [0], "and")
    fits = b.and_(fits, b.and_(b.le(least, area), b.le(area, most)))
    spares = [take(b, b.sub(sides, size), 0, axis) for axis in range(2)]
    corner = stack(b, [below(spare, b.and_(fits, b.gt(spare, 0))) for spare in spares], 0)
    return [cursor, fits, corner, size]


@lowers("SampleDistortedBoundingBox", "SampleDistortedBoundingBoxV2", "StatelessSampleDistortedBoundingBox")
def sample_crop(
    b: TfBuilder, sizes: Value, boxes: Value, share: Value | None = None, seed: Value | None = None,
    *, aspect_ratio_range: Sequence[float], area_range: Sequence[float], max_attempts: int,
    use_image_if_no_bounding_boxes: bool, min_object_covered: float = 0,
) -> list[Value]:  # fmt: skip
    """The first random crop that covers enough of some box, or else the whole image."""
    require(len(aspect_ratio_range) == len(area_range) == 2, "aspect_ratio_range and area_range must have 2 numbers")
    require(min(aspect_ratio_range) > 0, "Aspect ratio range must be positive")
    require(0 < min(area_range) <= max(area_range) <= 1, "Area range must be within (0, 1]")
    require(max_attempts > 0, f"Max attempts must be positive: {max_attempts}")
    share = b.require_rank(share, 0, what="min_object_covered") if share else b.constant(min_object_covered, F32)
    b.check(b.ge(share, 0), "Min object covered must be non-negative: ", share)
    sides = b.slice_axis(b.require_shape(sizes, (3,), "image_size must contain 3 elements"), 0, 0, 2)
    b.check(within(b, sides, 2**31 - 1), "image sides must be in [0, int32 max), got ", sides)
    sides, boxes = b.cast(sides, F32), merged_rows(b, b.require_shape(boxes, (DYNAMIC, DYNAMIC, 4)), 2)
    b.check(b.and_(b.ge(boxes, 0), b.le(boxes, 1)), "All bounding box coordinates must be in [0.0, 1.0]: ", boxes)
    if not use_image_if_no_bounding_boxes:
        b.require_le(1, boxes.shape[0], "No bounding boxes provided as input; see use_image_if_no_bounding_boxes")
    shape = (dims.maximum(boxes.shape[0], 1), 2)
    lows, highs = (b.floor(b.mul(b.pad(b.slice_axis(boxes, 1, 2 * i, 2), (0, 0), shape, i), sides)) for i in range(2))
    areas = b.reduce(b.sub(highs, lows), [1], "mul")
    words = full_ints(b, given(b, [seed]) if seed else reserve(b, max_attempts), (4 * max_attempts,), U32)

    def attempt(carried: list[Value]) -> list[Value]:
        cursor, fits, corner, size = _try_crop(b, words, carried[1], sides)
        common = b.reduce(b.max(b.sub(b.min(highs, b.add(corner, size)), b.max(lows, corner)), 0), [1], "mul")
        is_found = b.and_(fits, b.reduce(b.and_(b.ge(areas, 1), b.ge(b.div(common, areas), share)), [0], "or"))
        left = b.select(is_found, 0, b.sub(carried[0], 1))
        return [left, cursor, b.select(is_found, corner, 0), b.select(is_found, size, sides)]

    start = [b.dims(max_attempts), b.dims(0), b.full((2,), 0, F32), sides]
    corner, size = b.while_loop(start, lambda carried: b.gt(carried[0], 0), attempt)[2:]
    box = b.reshape(b.div(stack(b, [corner, b.add(corner, size)], 0), sides), (1, 1, 4))
    corner, size = (b.pad(b.cast(x, I32), (0,), (3,), last) for x, last in ((corner, 0), (size, -1)))
    return [b.cast(corner, sizes.dtype), b.cast(size, sizes.dtype), box]


@lowers("ImageConnectedComponents", "Addons>ImageConnectedComponents")
def connected_components(b: TfBuilder, image: Value) -> Value:
    """Equal neighbours get one more than the least position among them, and zeros get 0.

    Each round hangs every tree under the least root that touches it, and then makes the trees flat.
    """
    image = b.require_rank(image, 3)
    is_set, values = b.ne(image, zeros_like(b, image)), b.reshape(sortable(b, flattened(b, image)), image.shape)

    def join(roots: Value) -> Value:
        least = grid = b.reshape(roots, image.shape)
        for shift in ((0, 1, 0), (0, -1, 0), (0, 0, 1), (0, 0, -1)):
            is_joined = b.and_(is_set, b.eq(values, b.pad(values, shift, image.shape)))
            least = b.min(least, b.select(is_joined, b.pad(grid, shift, image.shape, size_of(image)), grid))
        return fixed_point(b, b.scatter(roots, roots, flattened(b, least), "min"), lambda above: b.gather(above, above))

    return b.select(is_set, b.add(b.reshape(fixed_point(b, b.iota((size_of(image),)), join), image.shape), 1), 0)
