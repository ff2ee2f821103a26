"""Rewrites dots and convolutions into the forms that the GPU's kernels take."""

from __future__ import annotations

from typing import Any

from graphkiln.dialects.loop.target import GpuTarget, refuse_other_targets
from graphkiln.dialects.loop.tiled import TILED_DOT
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.contractions import CONV, DOT
from graphkiln.dialects.prim.folding import constant_value
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.dialects.prim.primitive import own_attrs
from graphkiln.dialects.prim.views import TRANSPOSE
from graphkiln.ir import dims
from graphkiln.ir.core import Module, Operation, Value
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.rewriter import PatternSet
from graphkiln.ir.types import F64, DType
from graphkiln.passes.loop.gpu import tuning
from graphkiln.passes.loop.reducing import dot_as_reduction, empty_contraction, sum_of_products

_LONGEST_CHAIN = 1 << 15
"""A thread adds a tile's terms one by one, and past this many they are lost against the total."""
_BLOCK_OF_A_LONG_SUM = 1 << 12
_TERMS_IN_A_STEP = 32


@register_pass("tile-contractions")
def tile_contractions(module: Module) -> None:
    """Make each dot and convolution a `loop.tiled_dot` of views, for the GPU.

    A convolution's left side is the windows of its input, which are never stored. A sum of floats that may be very
    long is cut into blocks, for accuracy. Thin products, depthwise convolutions and those of integers with no
    `accumulate` become reductions. Narrow weights stay narrow in memory.
    """
    refuse_other_targets(module, GpuTarget)
    patterns = PatternSet(PrimBuilder)
    patterns.on(DOT, CONV)(_contraction)
    for function in module.functions.values():
        patterns.apply(function.body)


def _contraction(b: PrimBuilder, op: Operation) -> Value:
    if zeros := empty_contraction(b, op):
        return zeros
    x, w = op.operands
    return _dot(b, x, w, op.attrs.get("accumulate")) if op.kind is DOT else _conv(b, x, w, **own_attrs(op))


def _is_thin(*extents: dims.Dim) -> bool:
    return any(dims.known_le(extent + 1, tuning.THINNEST_TILED) for extent in extents)


def _dot(b: PrimBuilder, x: Value, w: Value, accumulate: DType | None) -> Value:
    *batch, depth, columns = w.shape
    rows, dtype = dims.product(x.shape[len(batch) : -1]), accumulate or x.dtype
    if not (dtype.is_float or accumulate) or _is_thin(rows, columns, depth):
        return b.cast(dot_as_reduction(b, x, w, accumulate), dtype)
    wide = compute_dtype(dtype)
    if not dtype.is_float or dtype == F64 or not _may_be_too_long(depth, rows):
        return _tiled(b, x, w, wide, dtype)
    parts = dims.ceildiv(depth, _BLOCK_OF_A_LONG_SUM)
    length = dims.minimum(dims.ceildiv(depth, _TERMS_IN_A_STEP), _BLOCK_OF_A_LONG_SUM // _TERMS_IN_A_STEP)
    length *= _TERMS_IN_A_STEP
    x = b.pad(x, (0,) * x.rank, (*x.shape[:-1], parts * length))
    w = b.pad(w, (0,) * w.rank, (*batch, parts * length, columns))
    left = b.move_axis(b.reshape(x, (*batch, rows, parts, length)), -2, -3)
    sums = _tiled(b, left, b.reshape(w, (*batch, parts, length, columns)), wide, wide)
    return b.reshape(b.cast(b.reduce(sums, [len(batch)]), dtype), (*x.shape[:-1], columns))


def _tiled(b: PrimBuilder, x: Value, w: Value, accumulate: DType, dtype: DType) -> Value:
    if x.dtype.size == 1 and constant_value(w) is not None:
        # Tensor cores take bytes only along the sum. So they are stored that way, under a view that is not folded.
        perm = (*range(w.rank - 2), w.rank - 1, w.rank - 2)
        w = b.create(TRANSPOSE, [b.transpose(w, perm)], [w.type], {"perm": perm}).result
    return b.emit(TILED_DOT, x, w, accumulate=accumulate, dtype=dtype)


def _may_be_too_long(depth: dims.Dim, rows: dims.Dim) -> bool:
    """Not if the rows grow with it, as in attention: memory would run out first."""
    return not dims.known_le(depth, _LONGEST_CHAIN) and dims.symbols_of(depth).isdisjoint(dims.symbols_of(rows))


def _conv(b: PrimBuilder, x: Value, w: Value, *, groups: int, accumulate: DType | None = None, **attrs: Any) -> Value:
    *window, channels, filters = w.shape
    outer, columns, depth = (x.shape[0], *attrs["size"]), filters // groups, dims.product(window) * channels
    # The groups are windows too: along the channels, each as wide as its stride.
    strides, dilations = (1, *attrs["strides"], channels), (1, *attrs["dilations"], 1)
    patches = b.windows(x, (1, *window, channels), strides, dilations, (0, *attrs["low"], 0), (*outer, groups))
    if groups == 1:
        return _dot(b, b.reshape(patches, (*outer, depth)), b.reshape(w, (depth, filters)), accumulate)
    weights = b.reshape(w, (*window, channels, groups, columns))
    if not (x.dtype.is_float or accumulate) or _is_thin(channels, columns):
        patches = b.reshape(patches, (*outer, groups, 1, *window, channels))
        weights = b.transpose(weights, (w.rank - 1, w.rank, *range(w.rank - 1)))
        sums = b.cast(sum_of_products(b, patches, weights, len(outer) + 2, accumulate), accumulate or x.dtype)
    else:
        left = b.move_axis(b.reshape(patches, (dims.product(outer), groups, depth)), 1, 0)
        right = b.move_axis(b.reshape(w, (depth, groups, columns)), 1, 0)
        sums = b.move_axis(_dot(b, left, right, accumulate), 0, 1)
    return b.reshape(sums, (*outer, filters))
