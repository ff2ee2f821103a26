"""Brings the two sides of a product into the types, and the groups of rows, that the multipliers take."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.dialects.loop.contractions import I8_PAIRED_QUADS, I8_QUADS, PACKINGS
from graphkiln.dialects.loop.target import CpuTarget
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.convolving import padded_out, reads_padding
from graphkiln.dialects.prim.folding import constant_value
from graphkiln.dialects.prim.movement import CONCAT
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.dialects.prim.precisions import GREATEST_PAIR, pair_sums
from graphkiln.dialects.prim.scalars import BITCAST, OR, SHIFT_LEFT, XOR
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.types import BF16, F16, F32, I8, I16, I32, U8, DType, dtype_of
from graphkiln.passes.loop.cpu import tuning


def sum_dtype(x: Value) -> DType:
    """Given the left side."""
    return I32 if x.dtype.is_integer else compute_dtype(x.dtype)


def rows_in_an_element(x: Value) -> int:
    """As many as fill 32 bits of the left side."""
    return max(4 // x.dtype.size, 1)


def packing_of(x: Value, packed: Value, target: CpuTarget) -> dict[str, Any]:
    """The attributes that say how a product is packed and summed."""
    types = (x.dtype, packed.dtype, sum_dtype(x))
    packing = next(name for name, packing in PACKINGS.items() if types in packing.types)
    is_paired = packing == I8_QUADS and not target.has_int8_dot
    return {"packing": I8_PAIRED_QUADS if is_paired else packing, "accumulate": types[-1]}


def narrowest_exact(b: PrimBuilder, w: Value, target: CpuTarget) -> Value:
    """Weights that were trained in 16 bits often come as float32. In 16 bits again, they take half as long to read."""
    array = constant_value(w)
    if array is None or w.dtype != F32 or array.size < tuning.FEWEST_WEIGHTS_WORTH_NARROWING:
        return w
    for dtype in (BF16,) if target.arch == "baseline" else (BF16, F16):  # which has no instruction to widen a half
        with np.errstate(over="ignore"):
            # A first look at a few spares the usual weights a pass over them all.
            if all(np.array_equal(part.astype(dtype.numpy), part) for part in (array.flat[:256], array)):
                return b.cast(w, dtype)
    return w


def left_dtype(x: Value, w: Value, target: CpuTarget) -> DType:
    """The type in which the target multiplies `x` with these weights. It differs only for bytes."""
    if x.dtype.size > 1:
        return x.dtype
    if target.has_int8_dot:
        return I8 if target.arch == "neon" else U8
    # An odd number of few channels is paired across the taps of a window.
    keeps_pairs = w.shape[-2] % 2 == 0 or dims.known_le(tuning.FEW_CHANNELS, w.shape[-2])
    array = constant_value(w) if target.multiplies_byte_pairs and keeps_pairs else None
    return U8 if array is not None and np.abs(pair_sums(array)).max() <= GREATEST_PAIR else I16


def offset_in(x: Value, dtype: DType) -> int:
    """What `converted` adds to each element."""
    return {(I8, U8): 128, (U8, I8): -128}.get((x.dtype, dtype), 0)


def converted(b: PrimBuilder, x: Value, dtype: DType) -> Value:
    return b.cast(b.apply(XOR, x, b.cast(b.constant(128, U8), x.dtype)) if offset_in(x, dtype) else x, dtype)


def without_padding(b: PrimBuilder, x: Value, w: Value, attrs: dict[str, Any]) -> tuple[Value, dict[str, Any]]:
    """A convolution's input with its padding in place, and the attributes to go with it."""
    if not reads_padding(x, w.shape[:-2], **attrs):
        return x, attrs
    return padded_out(b, x, w.shape[:-2], **attrs), attrs | {"low": (0,) * (x.rank - 2)}


def with_whole_elements(b: PrimBuilder, x: Value, w: Value, groups: int = 1) -> tuple[Value, Value]:
    """Both sides with zeros after each group's channels, until those fill the elements of a panel."""
    rows, depth = rows_in_an_element(x), w.shape[-2]
    if depth % rows == 0:
        return x, w
    whole, outer = rows * dims.ceildiv(depth, rows), x.shape[:-1]
    w = b.pad(w, (0,) * w.rank, (*w.shape[:-2], whole, w.shape[-1]))
    if groups == 1:
        return _lengthened(b, x, whole), w
    return b.reshape(_lengthened(b, b.reshape(x, (*outer, groups, depth)), whole), (*outer, groups * whole)), w


def _lengthened(b: PrimBuilder, x: Value, length: dims.Dim) -> Value:
    concat = x.defined_by(CONCAT)
    if concat and concat.attrs["axis"] == x.rank - 1 and len(x.users) == 1:  # one more part spares a copy
        return b.concat([*concat.operands, b.full((*x.shape[:-1], length - x.shape[-1]), 0, x.dtype)], x.rank - 1)
    return b.pad(x, (0,) * x.rank, (*x.shape[:-1], length))


def grouped_rows(b: PrimBuilder, w: Value, rows: int) -> Value:
    """Each element has so many neighbouring rows, the first in its lowest bits."""
    bits, words = (np.dtype(f"u{count * w.dtype.size}") for count in (1, rows))
    if (array := constant_value(w)) is not None:  # folding the general form would keep several wide copies
        *outer, depth, columns = array.shape
        stacked = array.reshape(*outer, depth // rows, rows, columns).view(bits)
        return b.constant(np.stack([stacked[..., row, :] for row in range(rows)], -1).view(words)[..., 0])
    parts = (b.slice_axis(w, -2, start, w.shape[-2] // rows, rows) for start in range(rows))
    grouped, *others = (b.cast(b.emit(BITCAST, part, dtype=dtype_of(bits)), dtype_of(words)) for part in parts)
    for row, other in enumerate(others, 1):
        grouped = b.apply(OR, grouped, b.apply(SHIFT_LEFT, other, 8 * w.dtype.size * row))
    return grouped
