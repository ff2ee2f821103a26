"""What the lowerings of several op families share."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

from graphkiln.dialects.prim.idioms import widened
from graphkiln.dialects.prim.numerics import HIGHEST_RANK, float_limits, highest, lowest
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.dtypes import VARIANT
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.ir import dims
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import DType


def normal_axis(axis: int, rank: int, what: str = "axis") -> int:
    """`axis` counted from the front."""
    require(-rank <= axis < rank, f"Expected {what} in the range [{-rank}, {rank}), but got {axis}")
    return axis % rank


def as_int(b: TfBuilder, x: Value, what: str = "axis") -> int:
    """The one element of `x`, which must be known at compile time."""
    items = b.as_ints(x)
    require(len(items) == 1, f"{what} must have one element, but has {len(items)}")
    return items[0]


def as_axis(b: TfBuilder, x: Value, rank: int) -> int:
    return normal_axis(as_int(b, x), rank)


def as_shape(b: TfBuilder, x: Value) -> Shape:
    """The extents in a shape tensor, none of which may be negative."""
    require(x.tensor_type.shape is None or x.rank <= 1, "a shape must be a vector")
    return tuple(b.require_extent(size) for size in sizes_in(b, x))


def sizes_in(b: TfBuilder, x: Value) -> Shape:
    """The elements of a tensor that has one for each axis of another."""
    _require_possible_rank(math.prod(b.static_shape(x)))
    return tuple(b.as_dims(x))


def _require_possible_rank(rank: int) -> None:
    if rank > HIGHEST_RANK:
        raise UnimplementedError(f"a tensor can have at most {HIGHEST_RANK} axes, not {rank}")


def as_scalar(b: TfBuilder, x: Value, what: str = "Shape") -> Value:
    """`x` with rank 0. Like TensorFlow's kernels, this takes a vector of one element too."""
    if x.tensor_type.shape is None:
        return b.only_element(x)
    if x.rank == 1:
        return b.reshape(b.require_shape(x, (1,), what, " must be a scalar, but has shape ", x.shape), ())
    return b.require_rank(x, 0, what=what)


def unknown_extents(rank: int) -> Shape:
    """For a rank that the extent of some tensor gives."""
    _require_possible_rank(rank)
    return (dims.DYNAMIC,) * rank


def with_partial_shape(b: TfBuilder, x: Value, shape: PartialShape) -> Value:
    return x if shape.dims is None else b.require_shape(x, shape.dims)


def zeros_like(b: TfBuilder, x: Value, shape: Iterable[Dim] | None = None) -> Value:
    """Zeros, false or empty strings, of the type of `x`."""
    if x.dtype == VARIANT and shape is None:  # the elements hold ragged tensors, as a gradient's do
        return b.host("variants.zeros_like", [x], [x.type])[0]
    return b.broadcast(b.constant(0 if x.dtype.is_numeric else b"", x.dtype), x.shape if shape is None else shape)


def sum_of(b: TfBuilder, terms: Sequence[Value]) -> Value:
    terms = b.require_same_shape(terms)
    if terms[0].dtype == VARIANT:
        return b.host("variants.add", terms, [terms[0].type])[0]
    return b.cast(functools.reduce(b.add, (widened(b, term) for term in terms)), terms[0].dtype)


def least_finite(dtype: DType) -> Any:
    """What TensorFlow's maxima start from."""
    return float(float_limits(dtype).min) if dtype.is_float else lowest(dtype)


def greatest_finite(dtype: DType) -> Any:
    return float(float_limits(dtype).max) if dtype.is_float else highest(dtype)
