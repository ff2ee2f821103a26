"""Puts a tensor list, or several tensors, into a scalar and takes them out again, so that a list can hold them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.runtime.executable import Handler


def _wrap(items: Sequence[Any]) -> list[Array]:
    scalar = np.empty((), object)
    scalar[()] = tuple(items)
    return [scalar]


def _unwrap(scalar: Array) -> tuple[Any, ...]:
    """An element that was never set reads as 0, which stands for nothing."""
    return tuple(scalar.item() or ())


HANDLERS: dict[str, Handler] = {
    "box": _wrap,
    "unbox": lambda scalar: [_unwrap(scalar)],
    "bundle": lambda *tensors: _wrap(tensors),
    "unbundle": _unwrap,
}
