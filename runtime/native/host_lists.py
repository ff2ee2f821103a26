"""Lists of strings and other host values, as native code changes them: in place, if it `consumes` the old list."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphkiln.dialects.prim.lists import LIST_RESIZE, LIST_SET
from graphkiln.ir.attributes import Array
from graphkiln.runtime.native.host_values import OwnItems


def _own(items: Sequence[Array | None], consumes: bool) -> OwnItems:
    return items if consumes and isinstance(items, OwnItems) else OwnItems(items)


def _set(items: Sequence[Array | None], x: Array, *, index: int, consumes: bool) -> OwnItems:
    items = _own(items, consumes)
    items[index] = x
    return items


def _resize(items: Sequence[Array | None], *, length: int, consumes: bool) -> OwnItems:
    items = _own(items, consumes)
    items[length:] = ()
    items += [None] * (length - len(items))
    return items


UPDATES: dict[str, Callable[..., OwnItems]] = {LIST_SET.name: _set, LIST_RESIZE.name: _resize}
