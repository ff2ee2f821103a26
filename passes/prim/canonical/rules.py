"""The set that the canonical rewrites are filed in, and the questions that several of them ask."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import numpy as np

from graphkiln.dialects.prim import folding, scalars
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.primitive import Primitive
from graphkiln.ir.core import Value
from graphkiln.ir.rewriter import PatternSet

canonical: PatternSet[PrimBuilder] = PatternSet(PrimBuilder)


def primitives_of(*families: ModuleType) -> list[Primitive]:
    found = (kind for family in families for kind in vars(family).values() if isinstance(kind, Primitive))
    return list(dict.fromkeys(found))


ELEMENTWISE = primitives_of(scalars)


def splat(value: Value) -> Any:
    """The number in every element of `value`, or None. Only real and boolean constants are looked at."""
    array = folding.unbroadcast_constant(value)
    if array is None or not array.size or value.dtype.kind not in "biuf":
        return None
    first = array.flat[0]
    if array.size > 1 and (array.flat[-1] != first or array.tobytes() != first.tobytes() * array.size):
        return None
    return float(first) if value.dtype.is_float else first.item()


def is_positive_zero(value: Value) -> bool:
    number = splat(value)
    return number is not None and number == 0 and not np.signbit(number)
