"""Data formats, and the geometry of windows that slide over spatial axes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from graphkiln.dialects.prim.convolving import Sweep
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.errors import UnimplementedError

T = TypeVar("T")


class Layout(NamedTuple):
    """Where a `data_format` keeps the channels. Primitives want them last."""

    rank: int
    channels_first: bool

    @staticmethod
    def of(data_format: str) -> Layout:
        if data_format.endswith("VECT_C"):
            raise UnimplementedError(f"the data format {data_format} is not supported")
        return Layout(len(data_format), data_format.startswith("NC"))

    def enter(self, b: TfBuilder, x: Value, what: str = "input") -> Value:
        """`x` with its channels last."""
        x = b.require_rank(x, self.rank, what=what)
        return b.move_axis(x, 1, -1) if self.channels_first else x

    def leave(self, b: TfBuilder, x: Value) -> Value:
        return b.move_axis(x, -1, 1) if self.channels_first else x

    def reorder(self, items: Sequence[T], what: str) -> tuple[T, ...]:
        """One item for each axis, with that of the channels last."""
        require(len(items) == self.rank, f"{what} must specify {self.rank} dimensions, got {len(items)}")
        return (items[0], *items[2:], items[1]) if self.channels_first else tuple(items)

    def spatial(self, items: Sequence[int], what: str) -> tuple[int, ...]:
        """The spatial entries of strides or dilations."""
        batch, *middle, channels = self.reorder(items, what)
        require(batch == channels == 1, f"{what} in the batch and depth dimensions must be 1, got {list(items)}")
        require(min(middle) > 0, f"{what} must be positive, got {list(items)}")
        return tuple(middle)

    def explicit(self, paddings: Sequence[int]) -> tuple[tuple[int, int], ...]:
        """The spatial pairs of an `explicit_paddings` attribute."""
        if not paddings:
            return ()
        batch, *middle, channels = self.reorder(list(zip(paddings[::2], paddings[1::2])), "explicit_paddings")
        require(batch == channels == (0, 0), "explicit padding in the batch or depth dimensions is not supported")
        require(min(paddings) >= 0, "All elements of explicit_paddings must be nonnegative")
        return tuple(middle)


def sweep(
    b: TfBuilder,
    extents: Sequence[Dim],
    window: Sequence[Dim],
    strides: Sequence[int],
    padding: str,
    dilations: Sequence[int] | None = None,
    explicit: Sequence[tuple[int, int]] = (),
) -> Sweep:
    dilations = dilations or (1,) * len(extents)
    require(bool(explicit) == (padding == "EXPLICIT"), "explicit_paddings must be given for EXPLICIT padding only")
    low, size = [], []
    for axis, (extent, taps, stride, dilation) in enumerate(zip(extents, window, strides, dilations, strict=True)):
        reach = (taps - 1) * dilation + 1
        if padding == "SAME":
            size.append(dims.ceildiv(extent, stride))
            low.append(dims.maximum((size[-1] - 1) * stride + reach - extent, 0) // 2)  # an odd cell goes after
        else:
            before, after = explicit[axis] if explicit else (0, 0)
            room = extent + before + after - reach + stride
            # TensorFlow's division truncates, so a little less than no room still gives an empty result.
            sizes = (" [input_size: ", extent, ", effective_filter_size: ", reach, f", stride: {stride}]")
            b.require_le(1 - stride, room, "Computed output size would be negative", *sizes)
            size.append(dims.maximum(room, 0) // stride)
            low.append(before)
    return Sweep(tuple(window), tuple(strides), tuple(dilations), tuple(low), tuple(size))
