"""Rewrites dots and convolutions into the forms that the CPU's register-tiled code takes."""

from __future__ import annotations

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from graphkiln.dialects.loop import winograd
from graphkiln.dialects.loop.contractions import (
    DEPTHWISE,
    MATMUL,
    MOST_TAPS,
    PACKED_CONV,
    WINOGRAD_CONV,
    WINOGRAD_OUTPUT,
    lane_bytes,
)
from graphkiln.dialects.loop.kernels import is_mixed_precision
from graphkiln.dialects.loop.target import CPU_ARCHS, CpuTarget, record_target, required_target, target_of
from graphkiln.dialects.loop.verifier.kernels import require_all_for_target
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.contractions import CONV, DOT
from graphkiln.dialects.prim.control import WHILE
from graphkiln.dialects.prim.convolving import padded_out, unpadded_axes
from graphkiln.dialects.prim.folding import constant_value
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.dialects.prim.primitive import own_attrs, require
from graphkiln.dialects.prim.scalars import CAST
from graphkiln.ir import dims
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.dims import Atom, Dim, Shape
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.rewriter import PatternSet
from graphkiln.ir.types import BF16, F32, I16, I32, DType
from graphkiln.passes.analysis.rounding import Rounding, sums_exactly
from graphkiln.passes.loop.cpu import tuning
from graphkiln.passes.loop.cpu.operands import (
    converted,
    grouped_rows,
    left_dtype,
    narrowest_exact,
    offset_in,
    packing_of,
    rows_in_an_element,
    sum_dtype,
    with_whole_elements,
    without_padding,
)
from graphkiln.passes.loop.cpu.tiles import best_panel_vectors, step_cost, tile_rows, widest_panel
from graphkiln.passes.loop.reducing import dot_as_reduction, empty_contraction, sum_of_products


@register_pass("pack-weights")
def pack_weights(module: Module, *, vector_bytes: int = 0, panel_vectors: int = 0, cache_bytes: int = 0) -> None:
    """Cut the right side of each dot and convolution into panels of at most `panel-vectors` vectors.

    Constant weights are packed at once; others are packed at each call. Contractions of complex numbers or of
    plain integers, and long products with one or two columns, become reductions. A 3x3 convolution uses Winograd's
    method if that pays and the numerics policy allows. Weights for a few rows are stored in 16 bits if that changes
    none of them. An option of 0 is the target's own figure. A module with no target gets the one that the options
    describe, by default `avx2`.
    """
    if target_of(module) is None:
        record_target(module, described := _described_target(vector_bytes or 32, panel_vectors))
        require_all_for_target(module, described)
    target = required_target(module, CpuTarget)
    vector_bytes, panel_vectors = vector_bytes or target.vector_bytes, panel_vectors or widest_panel(target)
    require(vector_bytes == target.vector_bytes, f"vector-bytes must be {target.vector_bytes} for {target.arch}")
    most = target.most_tile_vectors
    require(1 <= panel_vectors <= most, f"panel-vectors must be from 1 to {most} for {target.arch}")
    target = replace(target, l2_bytes=cache_bytes or target.l2_bytes)
    for function in module.functions.values():
        packer = _Packer(target, panel_vectors, is_mixed_precision(function.body), Rounding(function))
        patterns = PatternSet(PrimBuilder)
        patterns.on(DOT, CONV)(packer.contraction)
        patterns.apply(function.body)


def _described_target(vector_bytes: int, panel_vectors: int) -> CpuTarget:
    fitting = [target for target in map(CpuTarget, CPU_ARCHS) if target.vector_bytes == vector_bytes]
    require(bool(fitting), f"no target has vectors of {vector_bytes} bytes")
    return next((target for target in fitting if panel_vectors <= widest_panel(target)), fitting[-1])


@dataclass(frozen=True)
class _Packer:
    target: CpuTarget
    panel_vectors: int
    mixed_precision: bool
    rounding: Rounding
    lefts: dict[Hashable, Value] = field(default_factory=dict)
    """Each is converted once for all its products, so that it joins the kernel that makes it."""

    def contraction(self, b: PrimBuilder, op: Operation) -> Value:
        dtype, attrs = op.result.dtype, own_attrs(op)
        if zeros := empty_contraction(b, op):
            return zeros
        is_narrow = bool(attrs.pop("accumulate", None))
        x, w = op.operands if dtype == BF16 or is_narrow else (_widened(b, operand) for operand in op.operands)
        if not (dtype.is_float or is_narrow):
            return dot_as_reduction(b, x, w) if op.kind is DOT else _conv_as_reduction(b, x, w, **attrs)
        if op.kind is CONV and _is_depthwise(w, attrs["groups"]):
            y = _depthwise(b, x, b.cast(w, I16 if dtype == I32 else sum_dtype(x)), **attrs)
        else:
            y = self._dense(b, x, w, self.rounding.may_change(op.result), attrs)
        return (
            b.emit(CAST, y, dtype=dtype, inserted=True)
            if self.mixed_precision and y.dtype != dtype
            else b.cast(y, dtype)
        )

    def _dense(self, b: PrimBuilder, x: Value, w: Value, may_round: bool, attrs: dict[str, Any]) -> Value:
        """A dot has no `attrs`."""
        dtype = left_dtype(x, w, self.target)
        if (offset := offset_in(x, dtype)) and attrs:
            x, attrs = without_padding(b, x, w, attrs)
        if (key := (x, dtype, b.region)) not in self.lefts:
            self.lefts[key] = converted(b, x, dtype)
        x = self.lefts[key]
        y = self._conv(b, x, w, may_round, **attrs) if attrs else self._dot(b, x, w)
        if not offset:
            return y
        summed = range(w.rank - 1) if attrs else [w.rank - 2]
        return b.sub(y, b.mul(b.reduce(b.cast(w, I32), summed, keep_dims=True), offset))

    def _dot(self, b: PrimBuilder, x: Value, w: Value) -> Value:
        columns = w.shape[-1]
        if dims.known_le(columns + 1, tuning.NARROWEST_PACKED) and not dims.known_le(w.shape[-2], tuning.SHORT_ROW):
            return dot_as_reduction(b, x, w, sum_dtype(x))
        x, w = with_whole_elements(b, x, w)
        few_rows = _few_rows(dims.product(x.shape[w.rank - 2 : -1]), b.region)
        if few_rows is not None and x.dtype == F32:
            w = narrowest_exact(b, w, self.target)
        packed = self._pack(b, x, w, few_rows=few_rows, may_pair=True)
        return b.emit(MATMUL, x, packed, columns=columns, **packing_of(x, packed, self.target))

    def _conv(self, b: PrimBuilder, x: Value, w: Value, may_round: bool, *, groups: int, **attrs: Any) -> Value:
        *window, channels, filters = w.shape
        taps = dims.product(window)
        if groups == 1 and not isinstance(taps, int):
            rows = b.reshape(
                _patches(b, x, window, x.shape[-1], **attrs), (x.shape[0], *attrs["size"], taps * channels)
            )
            return self._dot(b, rows, b.reshape(w, (taps * channels, filters)))
        if not isinstance(taps, int) or taps > MOST_TAPS:
            return _conv_as_reduction(b, x, w, groups, sum_dtype(x), **attrs)
        if groups == 1 and {*window, *attrs["strides"]} == {1} and not any(attrs["low"]):
            return self._dot(b, padded_out(b, x, window, **attrs), b.reshape(w, (channels, filters)))
        may_round &= x.dtype.is_float and x.dtype == w.dtype
        if len(window) == 3 and groups == 1 and may_round and self._suits_winograd_by_frames(x, w, **attrs):
            return self._conv_by_frames(b, x, w, **attrs)
        if x.dtype.is_integer and groups == 1 and (width := _whole_width(x, w, attrs["dilations"])):
            w = b.pad(w, (0,) * w.rank, (*window[:-1], width, channels, filters))
        elif x.dtype == BF16 and groups > 1 and channels % 2 != 0:
            x, w = _widened(b, x), _widened(b, w)
        else:
            x, w = with_whole_elements(b, x, w, groups)
        (*window, channels, _), columns = w.shape, filters // groups
        suits = (groups, window, attrs["strides"], attrs["dilations"]) == (1, [3, 3], (1, 1), (1, 1))
        tile = self._winograd_tile(x.shape[0], channels, w, attrs["size"]) if suits and may_round else None
        if not isinstance(channels, int) or (channels < tuning.FEW_CHANNELS and groups == 1 and not tile):
            # With no padding left, a whole row of the window is one run of memory.
            x, attrs = padded_out(b, x, window, **attrs), {**attrs, "low": (0,) * len(window)}
        matrices = b.move_axis(b.reshape(w, (dims.product(window) * channels, groups, columns)), 1, 0)
        packed = self._pack(b, x, matrices, may_pair=channels % 2 == 0 and not tile)
        attrs |= {"window": tuple(window), "columns": columns, **packing_of(x, packed, self.target)}
        if not all(isinstance(extent, int) for extent in x.shape[1:]) and (inside := unpadded_axes(x, **attrs)):
            attrs["unpadded"] = inside
        if tile:
            return self._winograd(b, x, w, packed, tile=tile, **attrs)
        if _padding_share(x, **attrs) > tuning.LEAST_PADDING_WORTH_SKIPPING and _is_known_finite(w):
            attrs["skips_padding"] = True
        return b.emit(PACKED_CONV, x, packed, **attrs)

    def _suits_winograd_by_frames(self, x: Value, w: Value, *, size: Shape, **attrs: Any) -> bool:
        is_3x3 = (w.shape[1:3], attrs["strides"][1:], attrs["dilations"][1:]) == ((3, 3), (1, 1), (1, 1))
        return is_3x3 and bool(self._winograd_tile(x.shape[0] * size[0], w.shape[0] * x.shape[-1], w, size[1:]))

    def _conv_by_frames(self, b: PrimBuilder, x: Value, w: Value, **attrs: Any) -> Value:
        """A 3-D convolution as a 2-D one, whose channels are those of all the frames in its window."""
        (batch, _, *image, channels), (taps, *window, _, filters) = x.shape, w.shape
        stride, dilation, low, frames = (attrs[name][0] for name in ("strides", "dilations", "low", "size"))
        lines = b.reshape(x, (*x.shape[:2], dims.product(image), channels))
        steps = (1, stride, 1, 1), (1, dilation, 1, 1)
        stacked = b.windows(lines, (1, taps, 1, channels), *steps, (0, low, 0, 0), (batch, frames, lines.shape[2], 1))
        x = b.reshape(stacked, (batch * frames, *image, taps * channels))
        w = b.reshape(b.move_axis(w, 0, 2), (*window, taps * channels, filters))
        y = self._conv(b, x, w, may_round=True, groups=1, **{name: value[1:] for name, value in attrs.items()})
        return b.reshape(y, (batch, frames, *y.shape[1:]))

    def _winograd_tile(self, batch: Dim, channels: Dim, w: Value, size: Shape) -> int | None:
        """The tile that is clearly quickest, if one is. Larger tiles multiply less but stream more weights."""
        filters = w.shape[-1]
        if not (isinstance(channels, int) and isinstance(filters, int)) or channels < tuning.FEWEST_WINOGRAD_CHANNELS:
            return None
        # Only the small tile's transforms bear rounding to bf16, and only where bf16 was chosen for speed.
        in_pairs = w.dtype == BF16 and self.mixed_precision and filters >= tuning.NARROWEST_PACKED
        if w.dtype != F32 and not in_pairs:
            return None
        # Weights that change are being trained, which is done in batches.
        images = batch if isinstance(batch, int) else tuning.USUAL_BATCH if constant_value(w) is None else 1
        lanes = self.target.vector_bytes // 4
        extents = [
            extent if isinstance(extent, int) else -(-tuning.USUAL_VALUES_IN_AN_IMAGE_ROW // channels)
            for extent in size
        ]

        def cycles(tile: int, points: int, transformed: int) -> float:
            tiles = images * math.prod(-(-extent // tile) for extent in extents)
            weights = channels * math.ceil(filters / lanes) * lanes / (2 if in_pairs else 1)
            return points * (
                tiles * (weights / 2 + tuning.TRANSFORM_CYCLES * transformed) / lanes + weights * tuning.WEIGHT_CYCLES
            )

        cost, tile = min(
            (cycles(tile, (tile + 2) ** 2, sum(n + -n % lanes for n in (channels, filters))), tile)
            for tile in winograd.TILE_SIZES[: 1 if in_pairs else None]
        )
        pays = cost < tuning.WINOGRAD_COST_WORTH_TAKING * cycles(1, 9, 0)
        return tile if pays and not _keeps_exact_values(w) else None

    def _winograd(self, b: PrimBuilder, x: Value, w: Value, packed: Value, **attrs: Any) -> Value:
        tile, (*_, channels, filters) = attrs["tile"], w.shape
        matrix = winograd.transforms(tile).filter
        spread = b.matmul(b.constant(np.kron(matrix, matrix), F32), b.reshape(_widened(b, w), (9, channels * filters)))
        weights = b.reshape(b.cast(spread, w.dtype), ((tile + 2) ** 2, channels, filters))
        room = int(self.target.l2_bytes * tuning.WINOGRAD_FILTER_SHARE_OF_L2)
        stays_in_cache = dims.known_le(w.dtype.size * dims.product(weights.shape), room)
        if stays_in_cache and dims.known_le(channels, tuning.MOST_WINOGRAD_CHANNELS_ON_THE_STACK):
            return b.emit(WINOGRAD_CONV, x, packed, self._pack(b, x, weights), **attrs)
        patches = b.emit(winograd.WINOGRAD_INPUT, x, tile=tile, low=attrs["low"], size=attrs["size"])
        products = b.move_axis(self._dot(b, b.move_axis(patches, 1, 0), weights), 0, 1)
        return b.emit(WINOGRAD_OUTPUT, x, packed, products, **attrs)

    def _pack(
        self, b: PrimBuilder, x: Value, w: Value, *, few_rows: int | None = None, may_pair: bool = False
    ) -> Value:
        """`few_rows` are those of the left side, `x`, if one tile can hold them."""
        most = self.panel_vectors
        if few_rows is not None and _bytes_exceed(w, self.target.l2_bytes):
            # Memory bounds it, and a second tile would leave the memory idle.
            most = next((n for n in range(most, 1, -1) if tile_rows(n, self.target) >= few_rows), most)
        if (together := 2 if may_pair and self._pays_in_pairs(w, most) else rows_in_an_element(x)) > 1:
            w = grouped_rows(b, w, together)
        *outer, columns = w.shape
        lanes = self.target.vector_bytes // lane_bytes(w)
        width = lanes * best_panel_vectors(columns, lanes, most)
        panels = dims.ceildiv(columns, width)
        padded = b.pad(w, (0,) * w.rank, (*outer, panels * width))
        return b.move_axis(b.reshape(padded, (*outer, panels, width)), -2, -3)

    def _pays_in_pairs(self, w: Value, most: int) -> bool:
        """With two rows in a vector, few columns fill it better. The sums must then be folded."""
        *_, depth, columns = w.shape
        if w.dtype != F32 or constant_value(w) is None or depth % 2 != 0:
            return False
        assert isinstance(depth, int) and isinstance(columns, int)
        lanes = self.target.vector_bytes // F32.size
        plain, paired = (best_panel_vectors(columns, n, most) for n in (lanes, lanes // 2))
        fills_epilogue = paired % 2 == 0 or columns <= paired * lanes // 2
        cost = step_cost(columns, lanes // 2, paired) * (depth / 2 + tuning.FOLDING_STEPS)
        return fills_epilogue and cost < step_cost(columns, lanes, plain) * depth


def _few_rows(rows: Dim, region: Region) -> int | None:
    """How many rows to plan for, if one tile holds them. A batch of single rows, as in a loop, is often small."""
    if isinstance(rows, int):
        return rows if rows <= tuning.MOST_TILE_ROWS else None
    is_step = region.parent is not None and region.parent.kind is WHILE
    is_single = isinstance(rows, Atom) or (is_step and set(dims.terms_of(rows).values()) == {1})
    return tuning.MOST_TILE_ROWS if is_single else None


def _bytes_exceed(w: Value, size: int) -> bool:
    return not dims.known_le(dims.product(w.shape[-2:]) * w.dtype.size, size)


def _widened(b: PrimBuilder, x: Value) -> Value:
    return b.cast(x, compute_dtype(x.dtype))


def _is_depthwise(w: Value, groups: int) -> bool:
    *window, channels, _ = w.shape
    is_small = isinstance(taps := dims.product(window), int) and taps <= MOST_TAPS and len(window) <= 2
    return channels == 1 and groups > 1 and is_small and dims.known_le(window[-1], tuning.WIDEST_DEPTHWISE_WINDOW)


def _whole_width(x: Value, w: Value, dilations: Shape) -> int | None:
    """With few channels a row of the window is one run, so more taps can fill its last element, if that is less."""
    *window, channels, _ = w.shape
    taps, rows = window[-1], rows_in_an_element(x)
    if not isinstance(channels, int) or not isinstance(taps, int) or channels >= tuning.FEW_CHANNELS:
        return None
    width = taps + -taps % (rows // math.gcd(rows, channels))
    fits = dilations[-1] == 1 and dims.known_le(dims.product(window[:-1]) * width, MOST_TAPS)
    return width if fits and width * channels <= taps * (channels + -channels % rows) else None


def _padding_share(x: Value, **attrs: Any) -> float:
    """The part of a convolution's products that are with padding, as far as the extents are known."""
    inside = 1.0
    for axis in zip(x.shape[1:], *(attrs[name] for name in ("window", "strides", "dilations", "low", "size"))):
        if all(isinstance(number, int) for number in axis):
            extent, taps, stride, dilation, low, size = axis
            firsts = (min(max(-((tap * dilation - low) // stride), 0), size) for tap in range(taps))
            ends = (min(max(-((tap * dilation - low - extent) // stride), 0), size) for tap in range(taps))
            inside *= (sum(ends) - sum(firsts)) / (taps * size)
    return 1 - inside


def _keeps_exact_values(w: Value) -> bool:
    """Whether the direct sum keeps whole numbers, or the sign as a blur does. Winograd's differences keep neither."""
    array = constant_value(w)
    return array is not None and (sums_exactly(array) or bool(array.min() >= 0))


def _is_known_finite(w: Value) -> bool:
    array = constant_value(w)
    return array is not None and bool(np.isfinite(array).all())


def _depthwise(b: PrimBuilder, x: Value, w: Value, *, groups: int, **attrs: Any) -> Value:
    outer, filters = x.shape[:-1], w.shape[-1]
    if filters != groups:
        repeated = b.broadcast(b.reshape(x, (*x.shape, 1)), (*x.shape, filters // groups))
        x = b.reshape(repeated, (*outer, filters))
    shape = (x.shape[0], *attrs["size"], filters)
    if x.rank == 3:
        x, w = b.reshape(x, (x.shape[0], 1, *x.shape[1:])), b.reshape(w, (1, *w.shape))
        attrs = {name: (int(name != "low"), *value) for name, value in attrs.items()}
    w = b.reshape(w, (*w.shape[:2], filters))
    return b.reshape(b.emit(DEPTHWISE, x, w, accumulate=sum_dtype(x), **attrs), shape)


def _patches(b: PrimBuilder, x: Value, window: list[Dim], depth: Dim, **attrs: Any) -> Value:
    """The windows, each over one channel or over all of them."""
    strides, dilations = ((1, *attrs[name], 1) for name in ("strides", "dilations"))
    counts = (x.shape[0], *attrs["size"], x.shape[-1] if depth == 1 else 1)
    return b.windows(x, (1, *window, depth), strides, dilations, (0, *attrs["low"], 0), counts)


def _conv_as_reduction(
    b: PrimBuilder, x: Value, w: Value, groups: int, accumulate: DType | None = None, **attrs: Any
) -> Value:
    *window, channels, filters = w.shape
    outer = (x.shape[0], *attrs["size"])
    patches = b.reshape(_patches(b, x, window, 1, **attrs), (*outer, groups, 1, channels, *window))
    weights = b.transpose(w, (w.rank - 1, w.rank - 2, *range(w.rank - 2)))
    sums = sum_of_products(
        b, patches, b.reshape(weights, (groups, filters // groups, channels, *window)), len(outer) + 2, accumulate
    )
    return b.reshape(sums, (*outer, filters))
