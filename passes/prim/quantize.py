"""The pass `quantize`."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.contractions import CONV, DOT
from graphkiln.dialects.prim.convolving import padded_out, reads_padding
from graphkiln.dialects.prim.movement import GATHER
from graphkiln.dialects.prim.precisions import FLOAT32, PRECISION, PRECISIONS, Precision, Ranges, requested
from graphkiln.dialects.prim.rescaling import FMA
from graphkiln.dialects.prim.scalars import CAST, Scalar
from graphkiln.dialects.prim.views import SLICE
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.errors import OpError
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.types import BF16, F32, I8, I16, I32, U8
from graphkiln.passes.analysis.smoothness import LowerBounds
from graphkiln.passes.prim.quantization import activations, weights
from graphkiln.passes.prim.quantization.activations import Levels, Quantized, by_channel
from graphkiln.passes.prim.quantization.error_function import shorten_error_functions
from graphkiln.passes.prim.quantization.rescales import rescales
from graphkiln.passes.prim.quantization.trained import trained_grid


@register_pass("quantize")
def quantize(module: Module) -> None:
    """Give each dot, convolution and gather the arithmetic that its `precision` names, if its weights are constant.

    An integer product takes rounded activations and weights, and its exact sums are scaled back to float32. The
    scales, biases and ReLUs between two products are then merged. [Mixed precision](amp.md) has the precisions.
    """
    for function in module.functions.values():
        if marked := [op for op in function.body.walk() if op.kind in (DOT, CONV, GATHER) and PRECISION in op.attrs]:
            quantizer = _Quantizer(marked)
            for x in dict.fromkeys(op.operands[0] for op in marked):
                if all(map(_rounds_to_integers, x.users)):
                    shorten_error_functions(x)
            for op in marked:
                try:
                    quantizer.rewrite(op)
                except OpError as error:
                    error.location = error.location or op.location
                    raise
            rescales.apply(function.body)


def other_readers(x: Value) -> list[Operation]:
    """Those that a stored precision gives the rounded `x`. There are none unless that keeps `x` out of memory."""
    others = [user for user in x.users if PRECISION not in user.attrs]
    can_fuse = all(isinstance(user.kind, Scalar) or user.kind is SLICE for user in others)
    return others if x.op is not None and can_fuse else []


def levels_of(op: Operation, precision: Precision, *, has_sign: bool) -> Levels:
    """8 bits are unsigned, as x86 wants them, unless padding needs the integer 0 to lie between two signs.

    16-bit activations share the 31 bits of a sum evenly with weights whose mean size is a quarter of their greatest.
    """
    keeps_zero = not has_sign or _is_padded(op)
    if precision.activations == I8:
        return Levels(I8, -128, 127, keeps_zero) if has_sign and keeps_zero else Levels(U8, 0, 255, keeps_zero)
    depth = math.prod(extent for extent in op.operands[1].shape[:-1] if isinstance(extent, int))
    greatest = min(math.isqrt(2**33 // depth), 2**15 - 1)
    return Levels(I16, -greatest * has_sign, greatest, keeps_zero)


def _rounds_to_integers(op: Operation) -> bool:
    name, *_ = op.attrs.get(PRECISION) or [""]
    return name in PRECISIONS and PRECISIONS[name].activations.is_integer and not weights.obstacle(op)


def _is_padded(op: Operation) -> bool:
    x, w = op.operands
    return op.kind is CONV and reads_padding(x, w.shape[:-2], **op.attrs)


class _Quantizer:
    def __init__(self, marked: list[Operation]) -> None:
        least = LowerBounds()  # asked now, since it cannot see through what is made here
        self._unsigned = {op for op in marked if least(op.operands[0]) >= 0}
        self._grids = {op: trained_grid(op.operands[0]) for op in marked}
        self._made: dict[Hashable, Quantized] = {}

    def rewrite(self, op: Operation) -> None:
        precision, ranges = requested(op)
        if precision == FLOAT32 or weights.obstacle(op):
            del op.attrs[PRECISION]
            return
        assert op.parent is not None
        b, given, w = PrimBuilder(op.parent, op, op.location), op.operands, weights.weights_of(op)
        assert w is not None
        if op.kind is GATHER:
            y = _narrow_table(b, op, w, precision)
        elif precision.activations.is_integer:
            y = _integer_product(b, op, self._activations(op, precision, ranges), w, precision, bool(self._grids[op]))
        elif precision.activations == BF16:
            x = b.emit(CAST, given[0], dtype=BF16, inserted=True)
            y = b.emit(CAST, _product(b, op, x, b.constant(w.astype(BF16.numpy))), dtype=F32, inserted=True)
        else:
            values, scales = weights.rounded_alone(w.reshape(-1, w.shape[-1]), precision.weights)
            sums = _product(b, op, given[0], b.constant(values.reshape(w.shape)), accumulate=F32)
            y = b.apply(FMA, sums, by_channel(b, scales), 0)
        op.replace_with([y])
        for source in (operand.op for operand in given if operand.op and not operand.op.operands):
            if source.parent is not None and not source.has_effects and not any(r.users for r in source.results):
                source.erase()  # at once, so that the weights are never all held in both types

    def _activations(self, op: Operation, precision: Precision, ranges: Ranges | None) -> Quantized:
        """Products that read one tensor alike share its rounded form."""
        x, grid = op.operands[0], self._grids[op] if precision.activations == I8 else None
        has_sign = op not in self._unsigned and not (precision.is_calibrated and ranges and ranges.low.min() >= 0)
        levels = levels_of(op, precision, has_sign=has_sign)
        axes = range(x.rank - 1 if precision.is_calibrated or _multiplies_rows(op) else 1, x.rank)
        key = (x, op.parent, precision, ranges and np.stack(ranges).tobytes(), levels, axes)
        if key in self._made:
            return self._made[key]
        b, readers = _builder_for(x, op), other_readers(x) if precision.is_stored else []
        if grid:
            made = activations.on_trained_grid(b, x, grid)
        elif ranges and precision.is_calibrated:
            made = activations.calibrated(b, x, ranges, levels)
        else:
            made = activations.scaled_at_run_time(b, x, ranges, levels, axes)
        for reader in (reader for reader in readers if reader.parent is b.region):
            own = activations.restored(PrimBuilder(b.region, reader, reader.location), made)
            reader.set_operands([own if operand is x else operand for operand in reader.operands])
        self._made[key] = made
        return made


def _multiplies_rows(op: Operation) -> bool:
    """Whether each row of the result comes from the same row of the activations alone."""
    x, w = op.operands
    is_dense = op.kind is DOT or ({*w.shape[:-2], *op.attrs["strides"]} == {1} and not any(op.attrs["low"]))
    return is_dense and op.result.shape[:-1] == x.shape[:-1]


def _builder_for(x: Value, op: Operation) -> PrimBuilder:
    """Ahead of all the readers of `x` beside `op`."""
    region: Region | None = op.parent
    assert region is not None
    before = x.op.next if x.op is not None and x.op.parent is region else region.first
    return PrimBuilder(region, before, op.location)


def _product(b: PrimBuilder, op: Operation, x: Value, w: Value, **changes: Any) -> Value:
    attrs = {name: value for name, value in op.attrs.items() if name != PRECISION}
    return b.emit(DOT if op.kind is DOT else CONV, x, w, **attrs | changes)


def _integer_product(
    b: PrimBuilder, op: Operation, x: Quantized, w: Array, precision: Precision, was_trained: bool
) -> Value:
    """With `x = (q - zero) * step + centre`, the steps join the weights, and the zeros and the centres give biases."""

    def against(by_input: Array, filters: Array) -> Array:
        """The product of activations that are the same at every tap."""
        return np.ravel(np.einsum("tcgf,gc->gf", filters, by_input.reshape(filters.shape[2], -1), dtype=np.float64))

    filters = weights.by_group(op, w)
    stepped = filters * x.step.reshape(filters.shape[2], -1).T[..., None].astype(np.float32)
    by_tap, greatest = stepped.reshape(-1, *w.shape[-2:]), x.levels.greatest
    values, scales = weights.rounded_for_integers(by_tap, precision, greatest, was_trained=was_trained)
    left, changes = x.values, dict[str, Any]()
    if was_trained and x.scales is None and precision.activations == I8 and x.zero[0] and _is_padded(op):
        left = padded_out(b, left, w.shape[:-2], fill=int(x.zero[0]), **op.attrs)
        changes["low"] = (0,) * (left.rank - 2)
    sums = _product(b, op, left, b.constant(values.reshape(w.shape)), accumulate=I32, **changes)
    offset, bias = against(x.zero, values.reshape(filters.shape)), against(x.centre, filters)
    if x.scales is None:
        return b.apply(FMA, b.cast(sums, F32), by_channel(b, scales), by_channel(b, bias - offset * scales))
    centred = b.sub(sums, b.constant(offset, I32)) if offset.any() else sums
    return b.apply(FMA, b.mul(b.cast(centred, F32), x.scales), by_channel(b, scales), by_channel(b, bias))


def _narrow_table(b: PrimBuilder, op: Operation, table: Array, precision: Precision) -> Value:
    """Each row has a scale."""
    values, scales = weights.rounded_alone(table.reshape(len(table), -1).T, precision.weights)
    parts = (np.ascontiguousarray(values.T).reshape(table.shape), scales.reshape(-1, *(1,) * (table.ndim - 1)))
    return b.mul(*(b.cast(b.gather(b.constant(part), op.operands[1]), F32) for part in parts))
