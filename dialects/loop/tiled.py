"""Contractions whose kernels copy their operands a tile at a time, and so read them through any views and pads."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.contractions import DOT, NARROW_OPERANDS
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.dialects.prim.primitive import Primitive, require, require_same
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.kinds import kind_named
from graphkiln.ir.types import BF16, F16, F32, DType, TensorType

T = TypeVar("T")

WIDEST_HEAD = 128
_MONOTONIC = ("add", "sub", "mul", "select", "tanh", "cast")

ScoreStep: TypeAlias = tuple[str, int, int, DType]
"""A scalar primitive's name, how many operands it has, which of them is the score so far, and its result's type."""


def _dot_type(a: Value, b: Value, *, accumulate: DType, dtype: DType) -> TensorType:
    is_narrow = (a.dtype, b.dtype) in NARROW_OPERANDS.get(accumulate, ())
    product = DOT.infer(a, b, accumulate=accumulate if is_narrow else None)
    assert isinstance(product, TensorType)
    is_float = a.dtype.is_float and accumulate == compute_dtype(a.dtype)
    require(is_narrow or is_float, f"{a.dtype} cannot be summed in {accumulate}")
    require(dtype in (product.dtype, accumulate), f"sums of {a.dtype} cannot be given as {dtype}")
    return TensorType(product.shape, dtype)


def _dot(a: Array, b: Array, *, accumulate: DType, dtype: DType) -> Any:
    return DOT.evaluate(a.astype(dtype.numpy), b.astype(dtype.numpy))


TILED_DOT = Primitive("loop.tiled_dot", _dot_type, _dot)
"""`prim.dot` of floats or of `NARROW_OPERANDS`, summed in the type `accumulate` and then rounded to `dtype`."""


def score_steps(
    steps: Sequence[ScoreStep], others: Sequence[T]
) -> Iterator[tuple[scalars.Scalar, int, DType, list[T]]]:
    """Each step's primitive, the score's position, the result's type, and its share of the other operands."""
    left = list(others)
    for name, arity, position, dtype in steps:
        scalar = kind_named(f"prim.{name}")
        require(isinstance(scalar, scalars.Scalar) and 0 <= position < arity, f"'{name}' is not a step for scores")
        assert isinstance(scalar, scalars.Scalar)
        yield scalar, position, dtype, left[: arity - 1]
        del left[: arity - 1]


def is_monotonic(attention: Operation) -> bool:
    """Whether each score lies between those that the least and the greatest product would give."""
    return all(
        name in _MONOTONIC or (name, position) == ("div", 0) for name, _, position, _ in attention.attrs["steps"]
    )


def _attention_type(
    q: Value, k: Value, v: Value, *others: Value, steps: tuple[ScoreStep, ...], accumulate: DType
) -> TensorType:
    require_same("the ranks", (q.rank, k.rank, v.rank))
    require(q.dtype == k.dtype == v.dtype, "the queries, the keys and the values must have one type")
    require(q.dtype in (F16, BF16, F32), f"attention does not take elements of type {q.dtype}")
    for head in (q.shape[-1], v.shape[-1]):
        require(isinstance(head, int) and 0 < head <= WIDEST_HEAD, f"a head has 1 to {WIDEST_HEAD} features")
    scores = Value(_dot_type(q, k, accumulate=accumulate, dtype=q.dtype))
    require_same("the shapes of the scores", [scores.shape, *(other.shape for other in others)])
    require(sum(arity - 1 for _, arity, _, _ in steps) == len(others), "the steps must use each other operand once")
    score = q.dtype
    for scalar, position, dtype, operands in score_steps(steps, others):
        types = [operand.dtype for operand in operands]
        types.insert(position, score)
        score = scalar.result_dtype(*types, **({"dtype": dtype} if scalar is scalars.CAST else {}))
        require(score == dtype and dtype in (F16, BF16, F32), f"the step '{scalar.mnemonic}' cannot give {dtype}")
    return _dot_type(scores, v, accumulate=accumulate, dtype=q.dtype)


def _attention(q: Array, k: Array, v: Array, *others: Array, steps: tuple[ScoreStep, ...], accumulate: DType) -> Any:
    scores = DOT.evaluate(q, k)
    for scalar, position, dtype, operands in score_steps(steps, others):
        operands.insert(position, scores)
        scores = scalar.evaluate(*operands, **({"dtype": dtype} if scalar is scalars.CAST else {}))
    with np.errstate(all="ignore"):
        weights = np.exp(scores - np.fmax.reduce(scores, -1, keepdims=True, initial=-np.inf))
        return DOT.evaluate((weights / weights.sum(-1, keepdims=True)).astype(v.dtype), v)


ATTENTION = Primitive("loop.attention", _attention_type, _attention)
"""`softmax(steps(q . k)) . v`. The steps scale and mask the scores, with the operands that follow `v`."""

TILED = (TILED_DOT, ATTENTION)
