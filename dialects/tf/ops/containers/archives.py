"""TensorArrays whose handles outlive the loop or the branch that made them, as they do for a gradient.

When that region ends, the array's elements are appended to an archive, one list for all the arrays that the node ever
makes. Outside, a handle is the number of a row in the archive's directory, which has each array's start and length.
"""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

from graphkiln.dialects.prim.lists import LIST_NEW, list_type
from graphkiln.dialects.tf.lowering.cells import Cell
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.dialects.tf.ops.containers import lists
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import I64, TensorType


class Span(NamedTuple):
    """The `length` elements from `start` on, of the list `items` that `cell` holds."""

    cell: Cell
    items: Value
    start: Dim
    length: Dim

    @property
    def is_archived(self) -> bool:
        return self.cell.root.directory is not None

    def own_items(self, b: TfBuilder) -> Value:
        if not self.is_archived:
            return self.items
        unset = b.emit(LIST_NEW, element=list_type(self.items).element, length=self.length)
        return lists.copy_elements(b, self.items, self.start, self.length, unset, 0)


def span_of(b: TfBuilder, handle: Value) -> Span:
    cell = b.cells.named_by(handle)
    if (directory := cell.root.directory) is None:
        return Span(cell, items := b.cells.read(cell), 0, list_type(items).length)
    row = lists.get_item(b, b.cells.read(directory), b.cells.number_of(handle), b.dims([2]), element_dtype=I64)
    start, length = map(b.name_extent, b.as_dims(row))
    return Span(cell, lists.resized(b, b.cells.read(cell), _length(b, cell.root)), start, length)


def outliving(b: TfBuilder, handle: Value, depth: int) -> tuple[Cell, Value]:
    """The cell and the number that stand for `handle` outside, where `depth` regions are open."""
    cell = b.cells.named_by(handle)
    if (made := cell.root).depth <= depth:
        return cell, b.cells.number_of(handle)
    if made.maker is None:
        raise UnimplementedError("a stack cannot be used outside the loop or the branch that makes it")
    if made.maker not in b.cells.archives:
        directory = Cell({}, initial=TensorType((2,), I64))
        elements = TensorType(None, list_type(b.cells.read(made)).element.dtype)
        b.cells.archives[made.maker] = Cell({}, initial=elements, directory=directory)
    archive = b.cells.archives[made.maker]
    made.at_end = partial(_file, b, made, archive)
    return _counterpart(cell, archive), b.dims(_length(b, _directory(archive)))


def _directory(archive: Cell) -> Cell:
    assert archive.directory is not None
    return archive.directory


def _length(b: TfBuilder, cell: Cell) -> Dim:
    return list_type(b.cells.read(cell)).length


def _counterpart(cell: Cell, archive: Cell) -> Cell:
    return archive if cell.forward is None else _counterpart(cell.forward, archive).gradient(cell.attrs["source"])


def _file(b: TfBuilder, made: Cell, archive: Cell) -> None:
    start, length, directory = _length(b, archive), _length(b, made), _directory(archive)
    b.cells.write(directory, lists.push_back(b, b.cells.read(directory), b.dims([start, length])))
    pending = [made]
    for cell in pending:
        kept = _counterpart(cell, archive)
        grown = lists.resized(b, b.cells.read(kept), start + length)
        b.cells.write(kept, lists.copy_elements(b, b.cells.read(cell), 0, _length(b, cell), grown, start))
        pending += cell.gradients.values()
