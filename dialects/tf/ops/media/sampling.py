"""Ops that sample images at positions which data decides: crops, projective transforms and warps."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import NamedTuple

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.builder import Operand
from graphkiln.dialects.prim.idioms import along, expanded, round_half_away, stack, take, widened, within
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.gradients import Gradient, GradientBuilder, Gradients, gradient_of
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.arrays.gathers import merged_rows
from graphkiln.dialects.tf.ops.arrays.scatters import scatter_rows
from graphkiln.dialects.tf.ops.common import as_shape
from graphkiln.dialects.tf.ops.media.resizing import Taps, image_size, lerp
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim, Shape
from graphkiln.ir.errors import OutOfRangeError
from graphkiln.ir.types import F32, I32, I64, DType


class _Crops(NamedTuple):
    """Where the cells of each crop fall in the images. All broadcast to `[box, row, column]`."""

    image: Shape
    numbers: Value
    ys: Value
    xs: Value

    @staticmethod
    def locate(b: TfBuilder, image: Shape, boxes: Value, numbers: Value, size: Shape) -> _Crops:
        boxes = b.require_shape(boxes, (DYNAMIC, 4), "boxes must have 4 columns")
        numbers = b.require_shape(numbers, boxes.shape[:1], "box_index has incompatible shape")
        b.check(within(b, numbers, image[0]), "box_index has values outside [0, batch_size)", error=OutOfRangeError)
        b.check(b.lt(b.abs(boxes), float("inf")), "Boxes contains at least one element that is not finite")
        positions = []
        for axis, (extent, count) in enumerate(zip(image[1:3], size)):
            b.require_le(1, extent, "image dimensions must be positive")
            b.require_le(1, count, "crop dimensions must be positive")
            first, last = (along(b, take(b, boxes, 1, axis + side), 0, 3) for side in (0, 2))
            steps = along(b, b.cast(b.iota((count,), 0, I32), F32), axis + 1, 3)
            step = b.div(b.mul(b.sub(last, first), extent - 1), count - 1)
            middle = b.mul(b.mul(b.add(first, last), 0.5), extent - 1)
            positions.append(
                b.select(b.gt(b.dims(count), 1), b.add(b.mul(first, extent - 1), b.mul(steps, step)), middle)
            )
        return _Crops(image, along(b, b.cast(numbers, I64), 0, 3), *positions)

    def inside(self, b: TfBuilder) -> Value:
        fits = (b.and_(b.le(0, at), b.le(at, n - 1)) for at, n in zip((self.ys, self.xs), self.image[1:]))
        return expanded(b, b.and_(*fits), 3)

    def rows(self, b: TfBuilder, y: Value, x: Value) -> Value:
        """The numbers of these pixels among all of the batch."""
        return b.add(b.mul(b.add(b.mul(self.numbers, self.image[1]), b.cast(y, I64)), self.image[2]), b.cast(x, I64))


def _neighbours(b: TfBuilder, position: Value) -> tuple[Value, Value, Value]:
    """The cells on both sides of a position, and its distance from the first with an axis for the channels."""
    return b.floor(position), b.apply(scalars.CEIL, position), expanded(b, b.sub(position, b.floor(position)), 3)


@lowers("CropAndResize")
def crop_and_resize(
    b: TfBuilder, image: Value, boxes: Value, numbers: Value, size: Value, *, method: str, extrapolation_value: float
) -> Value:
    image = b.require_rank(image, 4)
    crops = _Crops.locate(b, image.shape, boxes, numbers, image_size(b, size))

    def read(y: Value, x: Value) -> Value:
        return b.cast(b.gather(merged_rows(b, image, 3), crops.rows(b, y, x)), F32)

    if method == "nearest":
        cropped = read(round_half_away(b, crops.ys), round_half_away(b, crops.xs))
    else:
        (top, bottom, down), (left, right, across) = _neighbours(b, crops.ys), _neighbours(b, crops.xs)
        upper, lower = (lerp(b, read(y, left), read(y, right), across) for y in (top, bottom))
        cropped = lerp(b, upper, lower, down)
    return b.select(crops.inside(b), cropped, extrapolation_value)


@gradient_of("CropAndResize")
def _crop_gradient(b: GradientBuilder, g: Gradient) -> Gradients:
    """Boxes get the gradient of bilinear sampling whatever the method, as in TensorFlow."""
    image, boxes, indices, _ = g.inputs
    options = {"T": image.dtype, "method": g.options["method"]}
    sizes = b.node("Shape", image)
    d_image = b.node("CropAndResizeGradImage", g.dy, boxes, indices, sizes, **options) if image.dtype.is_float else None
    d_boxes = b.node("CropAndResizeGradBoxes", g.dy, image, boxes, indices)
    return [d_image and b.require_shape(d_image, image.shape), b.require_shape(d_boxes, boxes.shape)]


@lowers("CropAndResizeGradImage")
def crop_and_resize_grad(
    b: TfBuilder, dy: Value, boxes: Value, numbers: Value, sizes: Value, *, method: str, T: DType
) -> Value:
    image, dy = as_shape(b, b.require_shape(sizes, (4,))), b.require_rank(dy, 4)
    crops = _Crops.locate(b, image, boxes, numbers, dy.shape[1:3])
    dy = b.select(crops.inside(b), b.require_shape(dy, (crops.numbers.shape[0], *dy.shape[1:3], image[3])), 0)

    def shares(position: Value) -> Taps:
        if method == "nearest":
            return [(round_half_away(b, position), b.constant(1, F32))]
        low, high, fraction = _neighbours(b, position)
        return [(low, b.sub(1, fraction)), (high, fraction)]

    total = b.full((dims.product(image[:3]), image[3]), 0, F32)
    for y, y_share in shares(crops.ys):
        for x, x_share in shares(crops.xs):
            total = scatter_rows(b, total, crops.rows(b, y, x), b.mul(b.mul(dy, y_share), x_share), "add")
    return b.cast(b.reshape(total, image), T)


@lowers("CropAndResizeGradBoxes")
def crop_and_resize_box_grad(b: TfBuilder, dy: Value, image: Value, boxes: Value, numbers: Value) -> Value:
    """The image's slope at each cell, shared between the box's two edges by where the cell lies between them."""
    image, dy = b.require_rank(image, 4), b.require_rank(dy, 4)
    crops = _Crops.locate(b, image.shape, boxes, numbers, dy.shape[1:3])
    dy = b.require_shape(dy, (crops.numbers.shape[0], *dy.shape[1:3], image.shape[3]))
    (top, bottom, down), (left, right, across) = _neighbours(b, crops.ys), _neighbours(b, crops.xs)
    nw, ne, sw, se = (
        b.cast(b.gather(merged_rows(b, image, 3), crops.rows(b, y, x)), F32)
        for y in (top, bottom)
        for x in (left, right)
    )
    slopes = lerp(b, b.sub(sw, nw), b.sub(se, ne), across), lerp(b, b.sub(ne, nw), b.sub(se, sw), down)
    firsts, lasts = [], []
    for axis, slope in enumerate(slopes, 1):
        pull, count = b.select(crops.inside(b), b.mul(b.mul(slope, dy), image.shape[axis] - 1), 0), dy.shape[axis]
        way = b.select(b.gt(b.dims(count), 1), b.div(b.cast(b.iota(dy.shape, axis, I32), F32), count - 1), 0.5)
        firsts.append(b.reduce(b.mul(pull, b.sub(1, way)), (1, 2, 3)))
        lasts.append(b.reduce(b.mul(pull, way), (1, 2, 3)))
    return stack(b, firsts + lasts, 1)


def _brought_inside(b: TfBuilder, at: Value, extent: Dim, fill_mode: str) -> Value:
    if fill_mode == "CONSTANT":
        return at
    if fill_mode == "REFLECT":
        turn = b.apply(scalars.REM, at, 2 * extent)
        before = b.select(b.lt(turn, -extent), b.add(turn, 2 * extent), b.sub(-1, turn))
        at = b.select(b.lt(at, 0), before, b.select(b.ge(turn, extent), b.sub(2 * extent - 1, turn), turn))
    elif fill_mode == "WRAP":
        turns = b.floor(b.div(b.abs(at), dims.maximum(extent - 1, 1)))
        after = b.select(b.gt(at, extent - 1), b.sub(at, b.mul(turns, extent)), at)
        at = b.select(b.lt(at, 0), b.add(at, b.mul(b.add(turns, 1), extent)), after)
    return b.clamp(at, 0, extent - 1)


def _pixel_rows(b: TfBuilder, image: Shape, y: Value, x: Value) -> Value:
    """The numbers of pixels among all of the batch, which is the first axis; one past the last for those outside."""
    y, x = b.cast(y, I64), b.cast(x, I64)
    rows = b.add(b.mul(b.add(b.mul(b.iota(y.shape), image[1]), y), image[2]), x)
    return b.select(b.and_(within(b, y, image[1]), within(b, x, image[2])), rows, dims.product(image[:3]))


def _reader(b: TfBuilder, image: Value, background: Operand) -> Callable[[Value, Value], Value]:
    pixels = merged_rows(b, image, 3)
    pixels = b.pad(pixels, (0, 0), (pixels.shape[0] + 1, pixels.shape[1]), background)
    return lambda y, x: b.gather(pixels, _pixel_rows(b, image.shape, y, x))


def _shares(b: TfBuilder, at: Value) -> Taps:
    low = b.floor(at)
    high = b.add(low, 1)
    return [(low, expanded(b, b.sub(high, at), -1)), (high, expanded(b, b.sub(at, low), -1))]


def _blend(b: TfBuilder, at: Value, read: Callable[[Value], Value]) -> Value:
    return b.add(*(b.mul(share, b.cast(read(cell), at.dtype)) for cell, share in _shares(b, at)))


@lowers("ImageProjectiveTransform", "ImageProjectiveTransformV2", "ImageProjectiveTransformV3")
def projective_transform(
    b: TfBuilder, image: Value, transforms: Value, size: Value | None = None, fill: Value | None = None,
    *, interpolation: str, fill_mode: str = "CONSTANT",
) -> Value:  # fmt: skip
    """Each row of `transforms` is a 3x3 matrix, less its last 1, that takes an output pixel to its source."""
    require(interpolation in ("NEAREST", "BILINEAR"), f"Invalid interpolation {interpolation}")
    require(fill_mode in ("CONSTANT", "NEAREST", "REFLECT", "WRAP"), f"Invalid mode {fill_mode}")
    batch, height, width, channels = (image := b.require_rank(image, 4)).shape
    transforms, grid = (
        b.require_shape(transforms, (DYNAMIC, 8)),
        (batch, *(image_size(b, size) if size else (height, width))),
    )
    b.require_zero(
        (transforms.shape[0] - 1) * (transforms.shape[0] - batch), "transforms must be num_images x 8 or 1 x 8"
    )
    b.require_le(1, grid[1] * grid[2], "output dimensions must be positive")
    entries = [*(along(b, take(b, transforms, 1, i), 0, 3) for i in range(8)), b.constant(1, F32)]
    row, column = (b.cast(b.iota(grid, axis, I32), F32) for axis in (1, 2))
    x, y, scale = (
        b.add(b.add(b.mul(p, column), b.mul(q, row)), r) for p, q, r in zip(*(entries[i::3] for i in range(3)))
    )
    x, y = (_brought_inside(b, b.div(at, scale), extent, fill_mode) for at, extent in ((x, width), (y, height)))
    background = b.cast(b.constant(0, F32) if fill is None else b.require_rank(fill, 0), image.dtype)
    read = _reader(b, image, background)
    if interpolation == "NEAREST":
        sampled = read(round_half_away(b, y), round_half_away(b, x))
    else:
        sampled = b.cast(_blend(b, y, lambda line: _blend(b, x, functools.partial(read, line))), image.dtype)
    return b.select(expanded(b, b.eq(scale, 0), 3), background, b.require_shape(sampled, (*grid, channels)))


def _warped(b: TfBuilder, image: Value, warp: Value) -> tuple[Value, Value, Value]:
    """The image, and the `y` and `x` of each point. One that touches no pixel, or is not a number, goes to -2."""
    image, points = b.require_rank(image, 4, what="data"), b.require_rank(warp, at_least=2, what="warp").shape[1:-1]
    warp = widened(b, b.require_shape(warp, (image.shape[0], *points, 2)))
    warp = b.select(b.and_(b.gt(warp, -1), b.lt(warp, b.cast(b.dims(image.shape[2:0:-1]), warp.dtype))), warp, -2)
    return image, take(b, warp, -1, 1), take(b, warp, -1, 0)


@lowers("Resampler", "Addons>Resampler")
def resample(b: TfBuilder, image: Value, warp: Value) -> Value:
    image, y, x = _warped(b, image, warp)
    read = _reader(b, image, 0)
    return b.cast(_blend(b, y, lambda line: _blend(b, x, functools.partial(read, line))), image.dtype)


@lowers("ResamplerGrad", "Addons>ResamplerGrad")
def resample_grad(b: TfBuilder, image: Value, warp: Value, dy: Value) -> list[Value]:
    image, y, x = _warped(b, widened(b, image), warp)
    read, dy = _reader(b, image, 0), widened(b, b.require_shape(dy, (*y.shape, image.shape[3])))
    total, rows, columns = b.full(merged_rows(b, image, 3).shape, 0, dy.dtype), _shares(b, y), _shares(b, x)
    for (row, down), (column, across) in itertools.product(rows, columns):
        total = scatter_rows(b, total, _pixel_rows(b, image.shape, row, column), b.mul(b.mul(dy, down), across), "add")
    along_x = _blend(b, y, lambda row: b.sub(*(read(row, column) for column, _ in columns[::-1])))
    along_y = _blend(b, x, lambda column: b.sub(*(read(row, column) for row, _ in rows[::-1])))
    d_warp = stack(b, (b.reduce(b.mul(dy, slope), [y.rank]) for slope in (along_x, along_y)), -1)
    return [b.cast(item, warp.dtype) for item in (b.reshape(total, image.shape), d_warp)]
