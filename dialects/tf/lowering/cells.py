"""Mutable lists (TensorArrays and stacks) as SSA values.

Ops are lowered in program order, so it is enough to remember each cell's latest list. Loops and branches carry the
cells that they change, which are found by lowering them and starting over when one turns up.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from graphkiln.dialects.prim import lists
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.sources import CONSTANT
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import BOOL, TensorType

CHOSEN_AT_RUN_TIME = "a TensorArray or stack whose handle is chosen at run time is not supported"


@dataclass(eq=False)
class Cell:
    """`attrs` are those of the op that made it. A gradient array belongs to a `forward` one, and lives as long."""

    attrs: Mapping[str, Any]
    forward: Cell | None = None
    gradients: dict[str, Cell] = field(default_factory=dict)
    depth: int = 0
    """How many loops and branches it was made in."""
    maker: Operation | None = None
    """Of a TensorArray."""
    at_end: Callable[[], None] | None = None
    """Is called at the end of the region that it was made in."""
    initial: TensorType | None = None
    """Of a cell that no op makes: the element type of the empty list that it starts as."""
    directory: Cell | None = None
    """Of an archive; see `ops/archives.py`."""
    pushed: tuple[Cell, Cell] | None = None
    """Of a stack of handles: the cell that they name, and the stack of their numbers."""
    parts: Dim | None = None
    """Of a TensorArray: how many elements a split gave it. Its gradient joins just those."""

    @property
    def root(self) -> Cell:
        return self if self.forward is None else self.forward.root

    def gradient(self, source: str) -> Cell:
        return self.gradients.setdefault(source, Cell({"source": source}, self))


class _NotCarried(Exception):
    def __init__(self, missing: list[Cell]) -> None:
        self.missing = missing


class Cells:
    def __init__(self, b: PrimBuilder) -> None:
        self._b = b
        self._by_handle: dict[Value, tuple[Cell, Value | None]] = {}
        self._contents: dict[Cell, Value] = {}
        self.depth = 0
        self.archives: dict[Operation, Cell] = {}

    def make_handle(self, cell: Cell, number: Value | None = None) -> Value:
        """A value that stands for the cell, or an array in it, by its identity. Nothing reads it at run time."""
        handle = self._b.create(CONSTANT, (), [TensorType((2,), BOOL)], {"value": np.zeros(2, bool)}).result
        self._by_handle[handle] = cell, number
        return handle

    def is_handle(self, value: Value) -> bool:
        return value in self._by_handle

    def named_by(self, handle: Value) -> Cell:
        if handle not in self._by_handle:
            raise UnimplementedError(CHOSEN_AT_RUN_TIME)
        return self._by_handle[handle][0]

    def number_of(self, handle: Value) -> Value:
        return self._by_handle[handle][1] or self._b.dims(0)

    def read(self, cell: Cell) -> Value:
        if cell in self._contents:
            return self._contents[cell]
        if cell.initial is not None:
            return self._b.emit(lists.LIST_NEW, element=cell.initial, length=0)
        if cell.forward is None:
            raise UnimplementedError(CHOSEN_AT_RUN_TIME)
        like = lists.list_type(self.read(cell.forward))
        return self._b.emit(lists.LIST_NEW, element=like.element, length=like.length)

    def write(self, cell: Cell, items: Value) -> None:
        self._contents[cell] = items

    def while_loop(
        self,
        initial: Sequence[Value],
        condition: Callable[[list[Value]], Value],
        body: Callable[[list[Value]], list[Value]],
    ) -> list[Value]:
        """As the builder's, for a body that may write cells."""
        count = len(initial)

        def build(carried: list[Cell]) -> list[Value]:
            def test(values: list[Value]) -> Value:
                holds, *after = self._nested(carried, values[count:], lambda: [condition(values[:count])])
                if after != values[count:]:
                    raise UnimplementedError("a loop whose condition changes a TensorArray or stack is not supported")
                return holds

            def step(values: list[Value]) -> list[Value]:
                return self._nested(carried, values[count:], lambda: body(values[:count]))

            return self._b.while_loop([*initial, *map(self.read, carried)], test, step)

        return self._carrying(build)

    def case(self, index: Value, branches: Sequence[Callable[[], list[Value]]]) -> list[Value]:
        """As the builder's, for branches that may write cells."""

        def build(carried: list[Cell]) -> list[Value]:
            before = list(map(self.read, carried))
            return self._b.case(index, [partial(self._nested, carried, before, branch) for branch in branches])

        return self._carrying(build)

    def _carrying(self, build: Callable[[list[Cell]], list[Value]]) -> list[Value]:
        carried: list[Cell] = []
        while True:
            try:
                results = build(carried)
            except _NotCarried as found:
                carried += found.missing
            else:
                count = len(results) - len(carried)
                self._contents.update(zip(carried, results[count:]))
                return results[:count]

    def _nested(self, carried: list[Cell], contents: Sequence[Value], build: Callable[[], list[Value]]) -> list[Value]:
        """What `build` gives, then what the carried cells hold after it."""
        outer = self._contents
        self._contents = outer | dict(zip(carried, contents))
        self.depth += 1
        try:
            results = build()
            self._end_region()
            changed = [cell for cell, items in self._contents.items() if items is not outer.get(cell)]
            outliving = [cell for cell in changed if cell.root in outer or cell.root.initial is not None]
            if missing := [cell for cell in outliving if cell not in carried]:
                raise _NotCarried(missing)
            return [*results, *map(self.read, carried)]
        finally:
            self._contents = outer
            self.depth -= 1

    def _end_region(self) -> None:
        ending = [(cell.maker, cell.at_end) for cell in self._contents if cell.at_end and cell.depth == self.depth]
        if len(dict(ending)) < len(ending):  # their numbers in the archive would be the same
            raise UnimplementedError(CHOSEN_AT_RUN_TIME)
        for _, at_end in ending:
            at_end()
