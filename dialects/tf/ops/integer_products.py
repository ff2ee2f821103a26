"""Matrix products and convolutions of 8-bit codes that have zero points."""

from __future__ import annotations

from collections.abc import Sequence

from graphkiln.dialects.prim.convolving import Sweep, convolve
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import I32


def integer_product(
    b: TfBuilder, x: Value, x_zero: Value, w: Value, w_zero: Value, path: Sweep | None = None, groups: int = 1
) -> Value:
    """The sums of `(x - x_zero) * (w - w_zero)` in i32: a convolution along `path`, or else a matrix product.

    `x` may have a zero point for each item of its batch, and `w` for each filter. Padding counts as the zero point.
    """
    x, w = b.sub(b.cast(x, I32), x_zero), b.sub(b.cast(w, I32), w_zero)
    return b.matmul(x, w) if path is None else convolve(b, x, w, path, groups)


def padded_with(
    b: TfBuilder, image: Value, fill: Value, low: Sequence[Dim], extents: Sequence[Dim], steps: Sequence[int]
) -> Value:
    """`b.pad` along the spatial axes, with a `fill` that may differ between the items of the batch."""
    places = (0, *low, 0), (image.shape[0], *extents, image.shape[-1])
    fill, steps = b.cast(fill, image.dtype), (1, *steps, 1)
    if not fill.rank:
        return b.pad(image, *places, fill, steps)
    return b.add(b.pad(b.sub(image, fill), *places, 0, steps), fill)  # what wraps on the way wraps back
