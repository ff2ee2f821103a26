"""Tiles of a product's operands in shared memory, and the code that fills them."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.arithmetic import cast
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.kernels.accesses import Access, Run, address, read, runs_of, write
from graphkiln.backends.ptx.kernels.evaluator import Evaluator
from graphkiln.backends.ptx.kernels.points import Point, steps_from
from graphkiln.backends.ptx.kernels.threads import Kernel
from graphkiln.dialects.loop.formulas import Load
from graphkiln.dialects.loop.sides import Operand
from graphkiln.dialects.loop.staging import WIDEST_ACCESS, Layout
from graphkiln.ir import dims
from graphkiln.ir.dims import Dim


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

    Call the result after some other work, to finish. Copies that go around the registers start only then, since
    reads of shared memory cannot pass them, and must be awaited.
    """
    counter = next(iter(dims.symbols_of(k)), None)
    layout, evaluator, dtype = tile.layout, Evaluator(f, counter=counter), operand.element.dtype
    width, load = WIDEST_ACCESS // layout.dtype.size, operand.plain_load
    may_copy = f.target.is_ampere_or_later and dtype == layout.dtype
    sides = ((operand.free, free), (operand.summed, k))
    (line_loop, first_line), (chunk_loop, first_element) = sides if layout.along_sum else sides[::-1]
    places: list[Access] = []
    values: list[Val] = []
    copies: list[tuple[Access, Val, Val | None]] = []
    for line, chunk, exists in _chunks(f, layout):
        (line_step,) = steps_from(f, line_loop, first_line + line)
        steps = steps_from(f, chunk_loop, first_element + chunk * width, width)
        points = [{**outer, line_loop: line_step, chunk_loop: step} for step in steps]
        offset = line * layout.pitch + chunk * width
        accesses = _accesses(evaluator, load, points) if load else []
        if load and may_copy and (run := _as_one_run(accesses, dtype.size)):
            source = address(f, f.inputs[load.argument], run.first.offset, tile.element)
            copies.append((Access(offset, exists), source, run.first.guard))
            continue
        places += [Access(offset + lane, exists) for lane in range(width)]
        if load:  # its guards give the zeros, so a vector need not be taken apart
            values += read(f, f.inputs[load.argument], formats.memory_type(dtype), accesses)
            continue
        for point, value in zip(points, evaluator.values(operand.element, points)):
            valid = evaluator.validity(point)
            values.append(formats.to_memory(value if valid is None else valid.select(value, 0.0), dtype))

    def widened(x: Val) -> Val:
        return x if dtype == layout.dtype else cast(formats.from_memory(x, dtype), dtype, layout.dtype)

    def finish() -> None:
        for (offset, exists), source, guard in copies:
            with f.only_if(exists):
                f.start_copy(address(f, tile.pointer, offset, tile.element), source, guard)
        if places:
            write(f, tile.pointer, places, [widened(x) for x in values])

    return finish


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


def _accesses(evaluator: Evaluator, load: Load, points: Sequence[Point]) -> list[Access]:
    return [
        Access(offset, evaluator.f.all_of(guard, evaluator.validity(point)))
        for (offset, guard), point in zip(evaluator.accesses(load, points), points)
    ]


def _as_one_run(accesses: Sequence[Access], size: int) -> Run | None:
    in_order = all(access.offset == accesses[0].offset + lane for lane, access in enumerate(accesses))
    run = next(runs_of(accesses, size))
    return run if in_order and run.width == len(accesses) else None
