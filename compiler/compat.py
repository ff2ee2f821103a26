"""Decides whether an export may use newer versions of ops, as `tf.compat` does, so that older runtimes can read it."""

from __future__ import annotations

import contextlib
import datetime
import os
from collections.abc import Iterator

from graphkiln.ir.errors import InvalidArgumentError

__all__ = ["forward_compatibility_horizon", "forward_compatible"]

_DELTA_DAYS = "TF_FORWARD_COMPATIBILITY_DELTA_DAYS"
_BUILT_IN = datetime.date(2026, 1, 16)
"""The horizon of the TensorFlow whose table of ops graphkiln has."""

_chosen: list[tuple[int, int, int]] = []


def _horizon() -> tuple[int, int, int]:
    if _chosen:
        return _chosen[-1]
    text = os.environ.get(_DELTA_DAYS, "").strip()
    try:
        date = _BUILT_IN + datetime.timedelta(days=int(text or 0))
    except (ValueError, OverflowError):
        raise InvalidArgumentError(f"{_DELTA_DAYS} must be a whole number of days, got {text!r}") from None
    return date.year, date.month, date.day


def forward_compatible(year: int, month: int, day: int) -> bool:
    """Whether the horizon is past this date, so that runtimes of before it need no longer be served."""
    return _horizon() > (year, month, day)


@contextlib.contextmanager
def forward_compatibility_horizon(year: int, month: int, day: int) -> Iterator[None]:
    """Move the horizon for a while, in all threads. It holds for functions that are traced or exported meanwhile."""
    _chosen.append(horizon := (year, month, day))
    try:
        yield
    finally:
        del _chosen[len(_chosen) - 1 - _chosen[::-1].index(horizon)]
