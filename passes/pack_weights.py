"""Rewrites dots and convolutions into the forms that the CPU's register-tiled code takes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from graphkiln.dialects.loop.contractions import DEPTHWISE, MATMUL, PACKED_CONV
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.contractions import CONV, DOT
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.ir import dims
from graphkiln.ir.core import Module, Operation, Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.rewriter import PatternSet
from graphkiln.ir.types import DType

_LOAD_PENALTY = {1: 1.3, 2: 1.08, 3: 1.02}
"""The cost of a multiplication in a panel of so many vectors; a narrow tile loads more for each one."""
_NARROWEST_PACKED = 3
_FEW_CHANNELS = 8
_MOST_TAPS = 2048
"""A convolution keeps a pointer for each tap on the stack."""
_WIDEST_DEPTHWISE_WINDOW = 32


@register_pass("pack-weights")
def pack_weights(module: Module, *, vector_bytes: int = 32, panel_vectors: int = 2) -> None:
    """Cut the right side of each dot and convolution into panels of at most `panel-vectors` vectors.

    Constant weights are packed at once; others get a kernel that packs them. Integer and complex contractions, and
    products with a single column or two, become reductions.
    """
    packer = _Packer(vector_bytes, panel_vectors)
    patterns = PatternSet(PrimBuilder)
    patterns.on(DOT, CONV)(packer.contraction)
    for function in module.functions.values():
        patterns.apply(function.body)


@dataclass(frozen=True)
class _Packer:
    vector_bytes: int
    panel_vectors: int

    def contraction(self, b: PrimBuilder, op: Operation) -> Value:
        dtype = op.result.dtype
        if any(0 in value.shape for value in (*op.operands, op.result)):
            return b.full(op.result.shape, 0, dtype)
        x, w = (b.cast(operand, compute_dtype(dtype)) for operand in op.operands)
        return b.cast(self._dot(b, x, w) if op.kind is DOT else self._conv(b, x, w, **op.attrs), dtype)

    def _dot(self, b: PrimBuilder, x: Value, w: Value) -> Value:
        columns = w.shape[-1]
        if x.dtype.is_float and not dims.known_le(columns + 1, _NARROWEST_PACKED):
            return b.emit(MATMUL, x, self._pack(b, w), columns=columns)
        rows = b.reshape(x, (*x.shape[:-1], 1, x.shape[-1]))
        others = b.reshape(b.move_axis(w, -1, -2), (*w.shape[:-2], 1, columns, w.shape[-2]))
        return b.reduce(b.mul(rows, others), [x.rank])

    def _conv(self, b: PrimBuilder, x: Value, w: Value, *, groups: int, **attrs: Any) -> Value:
        *window, channels, filters = w.shape
        taps = dims.product(window)
        if not x.dtype.is_float or not isinstance(taps, int) or taps > _MOST_TAPS:
            return _conv_as_reduction(b, x, w, groups, **attrs)
        if channels == 1 and groups > 1 and len(window) <= 2 and dims.known_le(window[-1], _WIDEST_DEPTHWISE_WINDOW):
            return _depthwise(b, x, w, **attrs)
        if groups == 1 and {*window, *attrs["strides"]} == {1} and not any(attrs["low"]):
            return self._dot(b, _pad_out(b, x, window, **attrs), b.reshape(w, (channels, filters)))
        if not isinstance(channels, int) or (channels < _FEW_CHANNELS and groups == 1):
            # With no padding left, a whole row of the window is one run of memory.
            x, attrs = _pad_out(b, x, window, **attrs), {**attrs, "low": (0,) * len(window)}
        columns = filters // groups
        matrices = b.move_axis(b.reshape(w, (taps * channels, groups, columns)), 1, 0)
        return b.emit(PACKED_CONV, x, self._pack(b, matrices), window=tuple(window), columns=columns, **attrs)

    def _pack(self, b: PrimBuilder, w: Value) -> Value:
        *outer, columns = w.shape
        width = self._panel_width(columns, w.dtype)
        panels = dims.ceildiv(columns, width)
        padded = b.pad(w, (0,) * w.rank, (*outer, panels * width))
        return b.move_axis(b.reshape(padded, (*outer, panels, width)), -2, -3)

    def _panel_width(self, columns: Dim, dtype: DType) -> int:
        lanes = self.vector_bytes // dtype.size
        if not isinstance(columns, int):
            return lanes * min(2, self.panel_vectors)
        return lanes * min(
            range(1, self.panel_vectors + 1),
            key=lambda vectors: -(-columns // (vectors * lanes)) * vectors * _LOAD_PENALTY.get(vectors, 1.0),
        )


def _pad_out(b: PrimBuilder, x: Value, window: list[Dim], **attrs: Any) -> Value:
    """Exactly the part of the input, and of its padding, that the windows cover."""
    axes = zip(attrs["size"], attrs["strides"], window, attrs["dilations"])
    reach = [dims.maximum((n - 1) * stride + (k - 1) * dilation + 1, 0) for n, stride, k, dilation in axes]
    return b.pad(x, (0, *attrs["low"], 0), (x.shape[0], *reach, x.shape[-1]))


def _depthwise(b: PrimBuilder, x: Value, w: Value, **attrs: Any) -> Value:
    *outer, channels = x.shape
    filters = w.shape[-1]
    if filters != channels:
        repeated = b.broadcast(b.reshape(x, (*x.shape, 1)), (*x.shape, filters // channels))
        x = b.reshape(repeated, (*outer, filters))
    shape = (x.shape[0], *attrs["size"], filters)
    if x.rank == 3:
        x, w = b.reshape(x, (x.shape[0], 1, *x.shape[1:])), b.reshape(w, (1, *w.shape))
        attrs = {name: (int(name != "low"), *value) for name, value in attrs.items()}
    return b.reshape(b.emit(DEPTHWISE, x, b.reshape(w, (*w.shape[:2], filters)), **attrs), shape)


def _conv_as_reduction(b: PrimBuilder, x: Value, w: Value, groups: int, **attrs: Any) -> Value:
    *window, channels, filters = w.shape
    outer = (x.shape[0], *attrs["size"])
    steps = ((1, *attrs[name], 1) for name in ("strides", "dilations"))
    patches = b.windows(x, (1, *window, 1), next(steps), next(steps), (0, *attrs["low"], 0), (*outer, x.shape[-1]))
    patches = b.reshape(patches, (*outer, groups, 1, channels, *window))
    weights = b.transpose(w, (w.rank - 1, w.rank - 2, *range(w.rank - 2)))
    products = b.mul(patches, b.reshape(weights, (groups, filters // groups, channels, *window)))
    return b.reshape(b.reduce(products, range(len(outer) + 2, products.rank)), (*outer, filters))
