"""Rounds constant weights, with a scale for each column."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from graphkiln.dialects.prim.folding import constant_value
from graphkiln.dialects.prim.movement import GATHER
from graphkiln.dialects.prim.precisions import GREATEST_PAIR, Precision, pair_sums
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Operation
from graphkiln.ir.types import F32, DType

_GREATEST_SUM = 2**31 - 1
_DEEPEST_SUM = 1 << 22
"""Beyond this many terms, 32 bits would leave the weights next to nothing."""
_NARROWEST_TABLE = 8
"""A shorter row saves no more than its scale takes."""


class Rounded(NamedTuple):
    """It stands for `values * scales`."""

    values: Array
    scales: Array


def weights_of(op: Operation) -> Array | None:
    """Those of a product, or a gather's table, if they are constant."""
    return constant_value(op.operands[0 if op.kind is GATHER else 1])


def obstacle(op: Operation) -> str | None:
    """Why a product or a gather can have no `Precision` but float32."""
    if op.result.dtype != F32 or "accumulate" in op.attrs:
        return "it is not float32"
    if (weights := weights_of(op)) is None:
        return "its weights are not constant"
    if not weights.size or not np.isfinite([weights.min(), weights.max()]).all():
        return "its weights are not finite" if weights.size else "it has no weights"
    if op.kind is GATHER:
        is_table = op.attrs["axis"] == 0 and weights[0].size >= _NARROWEST_TABLE
        return None if is_table else "it does not look up long rows"
    if "groups" not in op.attrs and weights.ndim > 2:
        return "it has a batch of weights"
    return "its sums are too long" if math.prod(weights.shape[:-1]) > _DEEPEST_SUM else None


def by_group(op: Operation, weights: Array) -> Array:
    """As `[taps, channels of a group, groups, filters of a group]`."""
    groups = op.attrs.get("groups", 1)
    return weights.reshape(-1, weights.shape[-2], groups, weights.shape[-1] // groups)


def rounded_alone(matrix: Array, dtype: DType) -> Rounded:
    """For a product that stays in float32. The scale of a 16-bit float is a power of two, which changes no digit."""
    greatest = _greatest(matrix)
    if dtype.is_integer:
        return _on_grid(matrix, greatest / np.iinfo(dtype.numpy).max, dtype)
    scales = np.ldexp(np.float32(1), np.clip(np.frexp(greatest)[1], -126, 127))
    return Rounded((matrix / scales).astype(dtype.numpy), scales)


def rounded_for_integers(filters: Array, precision: Precision, greatest_left: int, *, was_trained: bool) -> Rounded:
    """For `[taps, channels, columns]`. No sum can leave 32 bits while the left side is within `greatest_left`.

    Weights that `was_trained` on a grid keep it where it fits the type.
    """
    matrix, levels = filters.reshape(-1, filters.shape[-1]), np.iinfo(precision.weights.numpy).max
    steps = _greatest(matrix) / levels
    if was_trained:
        steps = np.where((own := _own_steps(matrix)) >= steps, own, steps)
    if precision.is_paired:  # rounding both may add one more
        steps = np.maximum(steps, np.abs(pair_sums(filters)).max((0, 1), initial=0) / (GREATEST_PAIR - 1.01))
    # Rounding adds up to half a step to each weight.
    room = _GREATEST_SUM // greatest_left - len(matrix) * 0.51
    if levels * len(matrix) > room:
        steps = np.maximum(steps, np.abs(matrix).sum(0, dtype=np.float64) / room)
    return _on_grid(matrix, steps, precision.weights)


def _greatest(matrix: Array) -> Array:
    return np.asarray(np.maximum(matrix.max(0), -matrix.min(0)))


def _on_grid(matrix: Array, steps: Array, dtype: DType) -> Rounded:
    steps = np.maximum(steps, np.finfo(np.float32).smallest_normal).astype(np.float32)
    counts = matrix / steps
    return Rounded(np.rint(counts, out=counts).astype(dtype.numpy), steps)


def _own_steps(matrix: Array) -> Array:
    """For each column, the step that all its weights are multiples of, or 0."""
    greatest = _greatest(matrix)
    gaps = np.diff(np.sort(np.vstack([np.abs(matrix), np.zeros_like(greatest)]), 0), axis=0)
    with np.errstate(all="ignore"):
        least = np.where(gaps > greatest / 1024, gaps, np.inf).min(0)
        steps = greatest / np.rint(greatest / least)
        counts = matrix / steps
        return np.where(np.abs(counts - np.rint(counts)).max(0) < 0.01, steps, 0)
