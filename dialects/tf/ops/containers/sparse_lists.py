"""Adds lists of which only a few elements are set.

The gradient of reading one element is such a list, and a loop adds one to its total on each trip. Visiting every
element for that would take quadratic time.
"""

from __future__ import annotations

from graphkiln.dialects.prim.lists import LIST_GET, LIST_SET, list_type
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim

_MOST_ENTRIES = 16


def add_if_sparse(b: TfBuilder, first: Value, second: Value) -> Value | None:
    """The sum of two lists of one length, or None unless they hold numbers and one is known to be nearly unset."""
    if not list_type(first).element.dtype.is_numeric:
        return None
    for total, term in ((first, second), (second, first)):
        if (entries := _entries(term)) is not None:
            # All are read first: where an index comes twice, the later entry replaced the earlier.
            for index, x in [(index, b.add(_element(b, total, index, x), x)) for index, x in entries]:
                total = b.emit(LIST_SET, total, x, index=index)
            return total
    return None


def _entries(items: Value) -> list[tuple[Dim, Value]] | None:
    """Each index and element that has been set since the list was vacant, earliest first."""
    entries: list[tuple[Dim, Value]] = []
    while len(entries) < _MOST_ENTRIES and (setting := items.defined_by(LIST_SET)):
        items, x = setting.operands
        entries.insert(0, (setting.attrs["index"], x))
    return entries if list_type(items).vacant else None


def _element(b: TfBuilder, items: Value, index: Dim, like: Value) -> Value:
    """Of a sparse list it is chosen among the entries, so that the list itself need never be made."""
    entries = _entries(items)
    if entries is None or any(x.type != like.type for _, x in entries):
        return b.emit(LIST_GET, items, index=index, shape=like.shape, dtype=like.dtype)
    element = b.full(like.shape, 0, like.dtype)
    for place, x in entries:
        element = b.select(b.eq(b.dims(place), b.dims(index)), x, element)
    return element
