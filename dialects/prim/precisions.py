"""The kinds of arithmetic that one float32 product can be given, while its operands and its result stay float32."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from graphkiln.dialects.prim.primitive import require
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Operation
from graphkiln.ir.kinds import hint_for
from graphkiln.ir.types import BF16, F16, F32, I8, I16, DType

PRECISION = "precision"
"""An attribute of a dot, a convolution or a gather: the name of a `Precision`, and then perhaps its `Ranges`."""
GREATEST_PAIR = 128
"""Two weights whose sum is no greater in size, times two unsigned bytes, stay within 16 bits."""


def pair_sums(weights: Array) -> Array:
    """Of each two neighbouring channels. An odd last one is left out, since it will be paired with a zero."""
    return np.asarray(weights[..., :-1:2, :].astype(np.float32, copy=False) + weights[..., 1::2, :])


class Precision(NamedTuple):
    name: str
    activations: DType
    weights: DType
    is_calibrated: bool = False
    """Whether the activations have fixed scales. Otherwise each row or image gets its own, at run time."""
    is_stored: bool = False
    """Whether their other readers get them in this type too, so that they are never in memory as float32."""
    is_paired: bool = False
    """Whether the weights give up half a bit, so that two neighbouring products always add up within 16 bits."""


FLOAT32 = Precision("float32", F32, F32)
_SCALED_AT_RUN_TIME = (
    Precision("int16", I16, I16),
    Precision("int8", I8, I8),
    Precision("int8-paired", I8, I8, is_paired=True),
)
PRECISIONS = {
    precision.name: precision
    for precision in (
        FLOAT32,
        Precision("bfloat16", BF16, BF16),
        *_SCALED_AT_RUN_TIME,
        *(p._replace(name=f"{p.name}-calibrated", is_calibrated=True) for p in _SCALED_AT_RUN_TIME),
        *(p._replace(name=f"{p.name}-stored", is_calibrated=True, is_stored=True) for p in _SCALED_AT_RUN_TIME),
        Precision("float16-weights", F32, F16),
        Precision("bfloat16-weights", F32, BF16),
        Precision("int8-weights", F32, I8),
    )
}


class Ranges(NamedTuple):
    """For each channel of the activations. With scales at run time, only the ranges' proportions count."""

    low: Array
    high: Array
    mean: Array


def requested(op: Operation) -> tuple[Precision, Ranges | None]:
    """What the attribute says. A node may have a product of another depth than its ranges, which does without them."""
    given = op.attrs[PRECISION]
    is_well_formed = isinstance(given, tuple) and len(given) in (1, 2) and isinstance(given[0], str)
    require(is_well_formed, "a precision is a name, and perhaps ranges")
    require(given[0] in PRECISIONS, f"there is no precision '{given[0]}'{hint_for(given[0], PRECISIONS)}")
    precision = PRECISIONS[given[0]]
    if len(given) == 1:
        require(not precision.is_calibrated, f"the precision '{precision.name}' needs ranges")
        return precision, None
    ranges = given[1]
    fits = isinstance(ranges, np.ndarray) and ranges.shape[:-1] == (3,) and ranges.dtype == np.float32
    require(fits, "the ranges of a precision must be three rows of f32: the lows, the highs and the means")
    require(bool(np.isfinite(ranges).all() and (ranges[0] < ranges[1]).all()), "a range must be finite and not empty")
    if ranges.shape[-1] != op.operands[0].shape[-1]:
        return precision._replace(is_calibrated=False, is_stored=False), None
    return precision, Ranges(*ranges.astype(np.float64))
