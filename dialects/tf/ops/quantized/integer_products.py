"""Matrix products and convolutions of 8-bit codes that have zero points.

The codes are multiplied as they are, and the zero points are taken out afterwards, in sums that may wrap on the way:

    sum((x - a) * (w - b)) = sum(x * w) - b * sum(x) - a * sum(w - b)
"""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim import folding, scalars
from graphkiln.dialects.prim.contractions import CONV, DOT
from graphkiln.dialects.prim.convolving import Sweep, convolve, image_patches
from graphkiln.dialects.prim.idioms import expanded, replaced
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import I8, I32


def integer_product(
    b: TfBuilder, x: Value, x_zero: Value, w: Value, w_zero: Value, path: Sweep | None = None, groups: int = 1
) -> Value:
    """The sums of `(x - x_zero) * (w - w_zero)` in i32: a convolution along `path`, or else a matrix product.

    `x` may have a zero point for each item of its batch, and `w` for each filter. Padding counts as the zero point.
    """
    if w.dtype != I8:  # the multipliers take signed weights
        w, w_zero = b.cast(b.apply(scalars.XOR, w, 128), I8), b.sub(w_zero, 128)
    clash = ("Dimensions must be equal, but are ", x.shape[-1], " and ", w.shape[-2] * groups)
    x = b.require_shape(x, replaced(x.shape, -1, w.shape[-2] * groups), *clash)
    wide_zero = b.cast(x_zero, I32)

    def corrected(products: Value, x_sums: Value) -> Value:
        by_filter = b.sub(b.reduce(b.cast(w, I32), range(w.rank - 1)), b.mul(w_zero, dims.product(w.shape[:-1])))
        return b.sub(b.sub(products, b.mul(x_sums, w_zero)), b.mul(wide_zero, by_filter))

    if path is None:
        return corrected(b.emit(DOT, x, w, accumulate=I32), b.reduce(b.cast(x, I32), [1], keep_dims=True))
    reach = [dims.maximum((n - 1) * s + (k - 1) * d + 1, 0) for k, s, d, _, n in zip(*path)]
    is_padded = not all(low == 0 and dims.known_le(r, n) for low, r, n in zip(path.low, reach, x.shape[1:]))

    def narrow() -> list[Value]:
        image = padded_with(b, x, x_zero, path.low, reach, (1,) * len(reach)) if is_padded else x
        inside = path._replace(low=(0,) * len(reach))
        geometry = {name: getattr(inside, name) for name in ("strides", "dilations", "low", "size")}
        products = b.emit(CONV, image, w, groups=groups, accumulate=I32, **geometry)
        return [corrected(products, _window_sums(b, image, inside, groups, w.shape[-1]))]

    def wide() -> list[Value]:
        return [convolve(b, b.sub(b.cast(x, I32), wide_zero), b.sub(b.cast(w, I32), w_zero), path, groups)]

    has_code = b.eq(b.cast(b.cast(x_zero, x.dtype), I32), wide_zero)  # else there is nothing to pad with
    if not is_padded or x_zero.dtype == x.dtype or folding.constant_value(has_code):
        return narrow()[0]
    return b.case(b.cast(has_code, I32), [wide, narrow])[0]


def _window_sums(b: TfBuilder, image: Value, path: Sweep, groups: int, filters: Dim) -> Value:
    """Of what each filter reads, shaped to broadcast against the convolution."""
    by_group = b.reshape(image, (*image.shape[:-1], groups, image.shape[-1] // groups))
    windows = image_patches(b, b.reduce(b.cast(by_group, I32), [image.rank]), path)
    sums = b.reduce(windows, range(image.rank - 1, windows.rank - 1))
    if groups == 1:
        return sums
    return b.reshape(b.broadcast(expanded(b, sums, -1), (*sums.shape, filters // groups)), (*sums.shape[:-1], filters))


def padded_with(
    b: TfBuilder, image: Value, fill: Value, low: Sequence[Dim], extents: Sequence[Dim], steps: Sequence[int]
) -> Value:
    """`b.pad` along the spatial axes, with a `fill` that may differ between the items of the batch."""
    places = (0, *low, 0), (image.shape[0], *extents, image.shape[-1])
    fill, steps = b.cast(fill, image.dtype), (1, *steps, 1)
    if not fill.rank:
        return b.pad(image, *places, fill, steps)
    return b.add(b.pad(b.sub(image, fill), *places, 0, steps), fill)  # what wraps on the way wraps back
