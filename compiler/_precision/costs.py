"""A model of how long a layer takes in each precision, in cycles of one core. Only its ratios are used."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphkiln._precision.calibration import Observed
from graphkiln._precision.layers import Layer
from graphkiln.dialects.loop.target import CpuTarget, Target
from graphkiln.dialects.prim.contractions import CONV, DOT
from graphkiln.dialects.prim.movement import CONCAT, GATHER
from graphkiln.dialects.prim.precisions import PRECISION, Precision
from graphkiln.dialects.prim.reductions import REDUCE
from graphkiln.dialects.prim.scalars import Scalar
from graphkiln.dialects.prim.views import RESHAPE, TRANSPOSE
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.types import BF16, F32, I8, I16
from graphkiln.passes.loop.cpu.tuning import FEW_CHANNELS, FEWEST_WINOGRAD_CHANNELS

_GPU_LANES = 1024
_TILE_ROWS = 6
_MEMORY_BYTES, _CACHE_BYTES = 5, 24
"""What a core reads in a cycle, from memory and from L2."""
_KERNEL_CYCLES = 1500
"""To start one more kernel, and to bring its data from another core."""
_ROUNDING_CYCLES = {I8: 2.5, I16: 4.5, BF16: 1}
"""For a vector. 16-bit integers use only part of their range, so they are clamped apart."""
_SHUFFLE_CYCLES = 2.5
"""Only AVX-512 can store a vector's lanes narrowed."""
_SETUP_CYCLES = 30
"""To load a kernel's scales, which a tiny layer would not repay."""
_FEW_PIXELS = 400
"""With fewer, Winograd waits on its larger weights, and many of its tiles are part empty."""


class Costs:
    def __init__(self, target: Target, layers: Sequence[Layer], samples: int) -> None:
        self._target, self._samples = target, samples
        self._lanes = target.vector_bytes // 4 if isinstance(target, CpuTarget) else _GPU_LANES
        weights = sum(math.prod(_extents(op)) for layer in layers for op in layer.products if op.kind is not GATHER)
        stay_in_cache = isinstance(target, CpuTarget) and weights * F32.size <= target.l2_bytes
        self._weight_bytes = (_CACHE_BYTES if stay_in_cache else _MEMORY_BYTES) * max(self._lanes // 128, 1)

    def has_use_for(self, precision: Precision) -> bool:
        """Whether it can be better here than every other, in speed or in error."""
        target = self._target
        if not isinstance(target, CpuTarget):
            return not precision.is_paired
        if precision.activations != I8:
            return target.has_bf16 or precision.activations != BF16
        return target.multiplies_byte_pairs if precision.is_paired else target.has_int8_dot

    def cycles(self, layer: Layer, precision: Precision) -> float:
        """For an average sample."""
        products = sum(self._product(op, observed, precision) for op, observed in layer.products.items())
        readers = {op.operands[0]: (op, observed) for op, observed in layer.products.items()}
        return (products + sum(self._rounding(*reader, precision) for reader in readers.values())) / self._samples

    def _product(self, op: Operation, observed: Observed, precision: Precision) -> float:
        if op.kind is GATHER:
            return observed.results * precision.weights.size / _MEMORY_BYTES
        *window, channels, filters = extents = _extents(op)
        depth, columns = math.prod(window) * channels, filters // op.attrs.get("groups", 1)
        # Two rows of float32 weights can share a vector.
        lanes = self._lanes // 2 if precision.weights == F32 else self._lanes
        vectors = observed.results / self._lanes * _padding(filters if _is_depthwise(op) else columns, lanes)
        if _is_depthwise(op):  # it widens what it loads
            multiplying = vectors * depth * (0.75 if precision.activations == F32 else 0.9)
        else:
            speed = self._speed(precision) * _winograd_gain(op, observed, precision)
            if precision.is_paired and channels % 2 and channels < FEW_CHANNELS:
                speed = self._speed(precision._replace(is_paired=False))
            steps = math.ceil(depth / (4 // precision.activations.size)) * (4 // precision.activations.size)
            multiplying = vectors * steps / (2 * speed)
        weights = observed.calls * math.prod(extents)
        if precision.weights != precision.activations:  # each tile widens the weights again
            multiplying += max(weights / self._lanes, vectors * depth / _TILE_ROWS)
        streaming = weights * precision.weights.size / self._weight_bytes
        finishing = vectors * (2 if precision.weights == F32 else 3)
        # Prefetching hides most of the lesser one.
        return max(multiplying, streaming) + min(multiplying, streaming) / 4 + finishing

    def _rounding(self, op: Operation, observed: Observed, precision: Precision) -> float:
        """Getting the activations from the kernel that makes them."""
        x, vectors = op.operands[0], observed.inputs / self._lanes
        passing = 2 * observed.inputs * precision.activations.size / _CACHE_BYTES / max(self._lanes // 16, 1)
        if precision.activations == F32:
            return passing
        shuffling = _SHUFFLE_CYCLES if isinstance(self._target, CpuTarget) and not self._target.has_masks else 0
        rounding = passing + vectors * (_ROUNDING_CYCLES[precision.activations] + shuffling)
        own_kernel = passing + vectors * 5 + observed.calls * _KERNEL_CYCLES
        if _extents(op)[-2] * precision.activations.size % 4 and not x.defined_by(CONCAT) and not _is_depthwise(op):
            rounding += own_kernel  # to pad the rows
        if precision.activations.is_integer and not precision.is_calibrated:
            return rounding + 2 * own_kernel
        is_alone = precision.is_stored or all(PRECISION in user.attrs for user in x.users)
        return rounding + (observed.calls * _SETUP_CYCLES if is_alone and _is_computed(x) else own_kernel)

    def _speed(self, precision: Precision) -> float:
        """Of multiplying, as a multiple of float32's."""
        target, dtype = self._target, precision.activations
        if not isinstance(target, CpuTarget):
            return {I8: 8, BF16: 6 if target.is_ampere_or_later else 1, I16: 0.4}.get(dtype, 1)
        if dtype.is_float:
            return 1 if dtype == F32 else 1.8
        if target.has_int8_dot and (dtype == I8 or target.arch != "neon"):
            return 4 / dtype.size
        if precision.is_paired:
            return 1.8 if target.arch == "avx2" else 1.3
        # `vpmaddwd` needs an addition beside it, for which only AVX2 has a port to spare.
        return {"avx2": 1.45, "baseline": 1.8, "avx512": 1, "neon": 0.5}[target.arch] * (0.93 if dtype == I8 else 1)


def _is_depthwise(op: Operation) -> bool:
    return op.operands[1].shape[-2] == 1 and op.attrs.get("groups", 1) > 1


def _padding(count: int, lanes: int) -> float:
    return math.ceil(count / lanes) * lanes / count


def _is_computed(x: Value) -> bool:
    """Whether it comes from a kernel that can round it too."""
    while reshape := x.defined_by(RESHAPE):
        x = reshape.operands[0]
    kind = x.op and x.op.kind
    return isinstance(kind, Scalar) or kind in (DOT, CONV, REDUCE, GATHER, CONCAT, TRANSPOSE)


def _extents(op: Operation) -> list[int]:
    return [extent for extent in op.operands[1].shape if isinstance(extent, int)]


def _winograd_gain(op: Operation, observed: Observed, precision: Precision) -> float:
    *window, channels, filters = _extents(op)
    is_dense = op.kind is CONV and {*op.attrs["strides"], *op.attrs["dilations"], op.attrs["groups"]} == {1}
    if not is_dense or precision.weights != F32 or window[-2:] != [3, 3] or channels < FEWEST_WINOGRAD_CHANNELS:
        return 1
    return 1.5 if observed.results < _FEW_PIXELS * filters * observed.calls else 2.3
