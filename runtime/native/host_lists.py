"""Lists of strings and other host values, as native code changes them: in place, if it `consumes` the old list."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from graphkiln.dialects.prim.lists import LIST_RESIZE, LIST_SET
from graphkiln.ir.attributes import Array


class _OwnItems(list[Array | None]):
    """A list that only one slot holds. Whatever else is to keep it gets a tuple."""


def immutable(value: Any) -> Any:
    return tuple(value) if isinstance(value, _OwnItems) else value


def _own(items: Sequence[Array | None], consumes: bool) -> _OwnItems:
    return items if consumes and isinstance(items, _OwnItems) else _OwnItems(items)


def _set(items: Sequence[Array | None], x: Array, *, index: int, consumes: bool) -> _OwnItems:
    items = _own(items, consumes)
    items[index] = x
    return items


def _resize(items: Sequence[Array | None], *, length: int, consumes: bool) -> _OwnItems:
    items = _own(items, consumes)
    items[length:] = ()
    items += [None] * (length - len(items))
    return items


UPDATES: dict[str, Callable[..., _OwnItems]] = {LIST_SET.name: _set, LIST_RESIZE.name: _resize}
