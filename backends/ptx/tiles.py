"""Tiles of a product's operands in shared memory, and the code that fills them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.accesses import Access, Run, address, is_multiple, runs_of, write
from graphkiln.backends.ptx.evaluator import Evaluator
from graphkiln.backends.ptx.points import Point, is_contiguous, loads_in, runs_along, steps_from
from graphkiln.backends.ptx.threads import WIDEST_ACCESS, Kernel
from graphkiln.dialects.loop.formulas import Apply, Formula, Literal, Load
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.prim import scalars
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import DType

NARROWEST_LINE = 64
"""In bytes: two sectors of global memory."""


@dataclass(frozen=True)
class Operand:
    """One side of a product. Its elements change with `free` (the rows or the columns) and `summed`."""

    element: Formula
    free: Loop
    summed: Loop

    @property
    def lies_along_sum(self) -> bool:
        """Whether neighbours in memory are neighbours in the sum. A tile keeps the same order, so copies are wide."""
        loads = loads_in([self.element])
        return any(runs_along(x.dim, self.summed) for x in loads) or not any(
            runs_along(x.dim, self.free) for x in loads
        )

    @property
    def is_aligned(self) -> bool:
        """Whether it can be fetched 16 bytes at a time, which takes few registers."""
        loop, x = self.summed if self.lies_along_sum else self.free, _plain_load(self.element)
        width = WIDEST_ACCESS // self.element.dtype.size
        return x is not None and is_multiple(loop.count, width) and is_contiguous(x.dim, loop, width)


@dataclass(frozen=True)
class Layout:
    """`free` x `depth` elements, as lines that run along the sum or across it.

    A line is padded to an odd number of 16-byte chunks. The same chunk of any 8 consecutive lines is then in 8
    different groups of banks.
    """

    dtype: DType
    free: int
    depth: int
    along_sum: bool
    padding: int = WIDEST_ACCESS

    @property
    def lines(self) -> int:
        return self.free if self.along_sum else self.depth

    @property
    def length(self) -> int:
        return self.depth if self.along_sum else self.free

    @property
    def pitch(self) -> int:
        return self.length + self.padding // self.dtype.size

    @property
    def size(self) -> int:
        return self.lines * self.pitch * self.dtype.size

    def offset(self, free: Dim, k: Dim) -> Dim:
        return free * self.pitch + k if self.along_sum else k * self.pitch + free


@dataclass(frozen=True)
class Tile:
    layout: Layout
    pointer: Val

    @property
    def element(self) -> str:
        return formats.memory_type(self.layout.dtype)

    def stage(self, number: Val) -> Tile:
        """Another tile of a row of them."""
        return replace(self, pointer=self.pointer.at(number * self.layout.size))


def fetch(f: Kernel, operand: Operand, tile: Tile, outer: Point, free: Dim, k: Dim) -> Callable[[], None]:
    """Begin to fill the tile with the elements from (`free`, `k`) on; those past an end are zeros.

    Call the result after some other work, to finish. Copies that go around the registers need only be awaited.
    """
    layout, evaluator = tile.layout, Evaluator(f)
    width, load = WIDEST_ACCESS // layout.dtype.size, _plain_load(operand.element)
    sides = ((operand.free, free), (operand.summed, k))
    (line_loop, first_line), (chunk_loop, first_element) = sides if layout.along_sum else sides[::-1]
    places: list[Access] = []
    values: list[Val] = []
    for line, chunk, exists in _chunks(f, layout):
        (line_step,) = steps_from(f, line_loop, first_line + line)
        steps = steps_from(f, chunk_loop, first_element + chunk * width, width)
        points = [{**outer, line_loop: line_step, chunk_loop: step} for step in steps]
        offset = line * layout.pitch + chunk * width
        if load is not None and f.target.is_ampere_or_later and (run := _as_one_run(evaluator, load, points)):
            source, (start, guard) = f.inputs[load.argument], run.first
            with f.only_if(exists):
                f.start_copy(
                    address(f, tile.pointer, offset, tile.element), address(f, source, start, tile.element), guard
                )
            continue
        places += [Access(offset + lane, exists) for lane in range(width)]
        for point, value in zip(points, evaluator.values(operand.element, points)):
            valid = evaluator.validity(point)
            values.append(formats.to_memory(value if valid is None else valid.select(value, 0.0), layout.dtype))
    return lambda: write(f, tile.pointer, places, values) if places else None


def _chunks(f: Kernel, layout: Layout) -> Iterator[tuple[Dim, Dim, Val | None]]:
    """This thread's 16-byte chunks of a tile: the line, the chunk in it, and whether the tile has such a line."""
    in_a_line = layout.length * layout.dtype.size // WIDEST_ACCESS
    at_once = f.threads // in_a_line
    if in_a_line == 4:
        # Shared memory serves 8 threads at a time. Lines 4 apart, of 5 chunks each, do not share banks.
        eighth, low, high, chunk = f.split(f.thread, (at_once // 8, 4, 2, in_a_line))
        line = eighth * 8 + high * 4 + low
    else:
        line, chunk = f.split(f.thread, (at_once, in_a_line))
    for first in range(0, layout.lines, at_once):
        yield first + line, chunk, f.below(first + line, layout.lines)


def _plain_load(element: Formula) -> Load | None:
    """The load that gives the element, if all that padding does is to turn it into a zero."""
    while isinstance(element, Apply) and element.scalar is scalars.SELECT:
        _, element, fill = element.operands  # an operand has only views and pads, and a pad guards what it reads
        if not isinstance(fill, Literal) or any(fill.value.tobytes()):
            return None
    return element if isinstance(element, Load) else None


def _as_one_run(evaluator: Evaluator, load: Load, points: Sequence[Point]) -> Run | None:
    accesses = [
        Access(offset, evaluator.f.all_of(guard, evaluator.validity(point)))
        for (offset, guard), point in zip(evaluator.accesses(load, points), points)
    ]
    in_order = all(access.offset == accesses[0].offset + lane for lane, access in enumerate(accesses))
    run = next(runs_of(accesses, load.dtype.size))
    return run if in_order and run.width == len(points) else None
