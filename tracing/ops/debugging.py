"""Checks of values and shapes, as in `tf.debugging`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from graphkiln._tracing.operands.common import Tensor, alike, op
from graphkiln.ops import math
from graphkiln.ops._control import Assert, check_numerics
from graphkiln.ops._making import rank as rank_of

__all__ = [
    "Assert", "assert_all_finite", "assert_equal", "assert_greater", "assert_greater_equal", "assert_less",
    "assert_less_equal", "assert_negative", "assert_non_negative", "assert_non_positive", "assert_none_equal",
    "assert_positive", "assert_rank", "check_numerics",
]  # fmt: skip


def _require(holds: Tensor, condition: str, message: str | None, summarize: int | None, *shown: Any) -> None:
    words = [*([message] if message else []), f"Condition {condition} did not hold element-wise:", *shown]
    Assert(math.reduce_all(holds), words, summarize)


def _of_two(compare: Callable[..., Any], symbol: str) -> Callable[..., Any]:
    def check(x: Tensor, y: Tensor, message: str | None = None, summarize: int | None = None) -> None:
        x, y = alike(x, y)
        _require(compare(x, y), f"x {symbol} y", message, summarize, "x =", x, "y =", y)

    return op(check)


def _of_sign(compare: Callable[..., Any], symbol: str) -> Callable[..., Any]:
    def check(x: Tensor, message: str | None = None, summarize: int | None = None) -> None:
        _require(compare(x, 0), f"x {symbol} 0", message, summarize, "x =", x)

    return op(check)


assert_equal, assert_none_equal = _of_two(math.equal, "=="), _of_two(math.not_equal, "!=")
assert_less, assert_less_equal = _of_two(math.less, "<"), _of_two(math.less_equal, "<=")
assert_greater, assert_greater_equal = _of_two(math.greater, ">"), _of_two(math.greater_equal, ">=")
assert_negative, assert_non_positive = _of_sign(math.less, "<"), _of_sign(math.less_equal, "<=")
assert_positive, assert_non_negative = _of_sign(math.greater, ">"), _of_sign(math.greater_equal, ">=")
assert_all_finite = op(lambda x, message: check_numerics(x, message))


@op
def assert_rank(x: Tensor, rank: Tensor, message: str | None = None) -> None:
    words = [*([message] if message else []), "Tensor must have rank", rank, "but has rank", rank_of(x)]
    Assert(math.equal(rank_of(x), rank), words)
