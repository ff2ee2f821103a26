"""What the families share: arrays of strings, rows of uneven length, and text in messages."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.limits import check_allocation

_LONGEST_QUOTED = 80
NEVER_PAST_A_LIMIT = 1 << 16
NOT_STRINGS = "expected strings, got a tensor that holds a handle or a variant"


def items_of(array: Array) -> list[Any]:
    items: list[Any] = array.ravel().tolist()
    return items


def objects(items: Iterable[Any], shape: tuple[int, ...] | int = -1) -> Array:
    """An array of these very objects. `np.array` would look inside sequences."""
    return np.fromiter(items, object).reshape(shape)


def mapped(function: Callable[[Any], Any], array: Array, dtype: DTypeLike = object) -> Array:
    return np.fromiter(map(function, items_of(array)), dtype, array.size).reshape(array.shape)


def text_bytes(strings: Array) -> int:
    try:
        return sum(map(len, strings.ravel().tolist()))
    except TypeError:
        raise InvalidArgumentError(NOT_STRINGS) from None


def check_text(size: int) -> None:
    if size > NEVER_PAST_A_LIMIT:
        check_allocation(size, "the strings of this op")


def only_item(array: Array, what: str) -> Any:
    if array.size != 1 or array.ndim > 1:
        raise InvalidArgumentError(f"{what} must be a scalar, got shape {list(array.shape)}")
    return array.item()


def splits_of(lengths: Array, dtype: DTypeLike = np.int64) -> Array:
    """Where each row begins, and where the last one ends."""
    splits = np.zeros(len(lengths) + 1, dtype)
    lengths.cumsum(out=splits[1:])
    return splits


def positions_in_rows(lengths: Array) -> tuple[Array, Array]:
    """The row and the column of each value, for rows of these lengths."""
    rows = np.arange(len(lengths)).repeat(lengths)
    return rows, np.arange(len(rows)) - splits_of(lengths)[rows]


def checked_splits(splits: Array, count: int, what: str) -> Array:
    """Row splits as int64, if they divide `count` values."""
    if splits.ndim != 1 or not splits.size:
        raise InvalidArgumentError(f"{what} must be a vector with at least one element, got shape {list(splits.shape)}")
    if splits[0] != 0 or splits[-1] != count or (splits[1:] < splits[:-1]).any():
        raise InvalidArgumentError(f"{what} must rise from 0 to the number of values, {count}; got {splits}")
    return splits.astype(np.int64)


def quoted(raw: bytes) -> str:
    """Any bytes as one short line for a message."""
    text = raw[:_LONGEST_QUOTED].decode("utf-8", "backslashreplace")
    shown = "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)
    return shown + "..." * (len(raw) > _LONGEST_QUOTED)
