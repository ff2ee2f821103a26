"""The steps of a loop nest that one thread takes, and how a team of threads shares them out."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.kernels.accesses import Access, read, write
from graphkiln.backends.ptx.kernels.threads import Kernel
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.staging import WARP, WIDEST_ACCESS
from graphkiln.dialects.loop.strides import dividing, is_multiple
from graphkiln.dialects.prim.views import unflatten_index
from graphkiln.ir import dims
from graphkiln.ir.dims import Dim


class Step(NamedTuple):
    """A value of a loop's variable. Where `valid` fails it is past the end, and no memory is touched for it."""

    position: Dim
    valid: Val | None = None


Point: TypeAlias = Mapping[Loop, Step]
Merge: TypeAlias = Callable[[Val, Val], Val]


def steps_from(f: Kernel, loop: Loop, first: Dim, width: int = 1) -> list[Step]:
    """`width` steps from `first`, a multiple of it. Those that can only be past the end together share one test."""
    together = dividing(width, loop.count)
    return [Step(first + lane, f.below(first + lane - lane % together, loop.count)) for lane in range(width)]


@dataclass(frozen=True)
class Team:
    """`size` neighbouring threads that work on one row: part of a warp, or the whole block."""

    f: Kernel
    size: int = 1
    member: Dim = 0

    def groups(self, loops: Sequence[Loop], width: int) -> Dim:
        return dims.product(loop.count for loop in loops) // width

    def rounds(self, loops: Sequence[Loop], width: int) -> Dim:
        return dims.ceildiv(self.groups(loops, width), self.size)

    def points(self, loops: Sequence[Loop], width: int, round_: Dim) -> list[Point]:
        """This thread's share in one round: `width` neighbours along the last loop, whose count that divides."""
        if not loops:
            return [{}]
        group = round_ * self.size + self.member
        exact = is_multiple(self.groups(loops, width), self.size)
        valid = None if exact else self.f.below(group, self.groups(loops, width))
        *outer, last = unflatten_index(group, (*(loop.count for loop in loops[:-1]), loops[-1].count // width))
        positions = ((*outer, last * width + lane) for lane in range(width))
        return [{loop: Step(position, valid) for loop, position in zip(loops, index)} for index in positions]

    def unrolled(self, loops: Sequence[Loop], width: int, most: int) -> list[Point] | None:
        """All of this thread's points, if there are few enough to keep their values in registers."""
        rounds = self.rounds(loops, width)
        if not isinstance(rounds, int) or (rounds > 1 and rounds * width > most):
            return None
        return [point for round_ in range(rounds) for point in self.points(loops, width, round_)]

    def sweep(self, loops: Sequence[Loop], width: int, most: int) -> Iterator[list[Point]]:
        """Emit the block for this thread's points: once for them all, or in a loop."""
        if (points := self.unrolled(loops, width, most)) is not None:
            yield points
            return
        rounds = self.rounds(loops, width)
        with self.f.loop(0, self.f.dim(rounds)) as round_:
            yield self.points(loops, width, self.f.index(round_, rounds))

    def total(self, value: Val, merge: Merge) -> Val:
        """Everyone's values merged. Each member gets the total."""
        f = self.f
        value = _butterfly(f, value, min(self.size, WARP), merge)
        if self.size <= WARP:
            return value
        warps = self.size // WARP
        warp, lane = f.split(f.thread, (warps, WARP))
        cell = value.convert("zext", "i8") if value.element == "i1" else value
        cells = f.shared(warps * WIDEST_ACCESS)
        write(f, cells, [Access(warp, f.below(lane, 1))], [cell])
        f.barrier()
        (cell,) = read(f, cells, cell.element, [Access(lane % warps)])
        return _butterfly(f, cell.convert("trunc", value.element), warps, merge)


def _butterfly(f: Kernel, value: Val, lanes: int, merge: Merge) -> Val:
    for bit in range(lanes.bit_length() - 1):
        value = merge(value, f.shuffle("bfly", value, 1 << bit))
    return value
