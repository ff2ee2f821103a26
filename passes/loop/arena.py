"""Places blocks in one arena, so that those which are live at the same time do not overlap."""

from __future__ import annotations

import bisect
import heapq
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from graphkiln.passes.loop import tuning


class Block(NamedTuple):
    """It is live from the time `first` to the time `last`, both included."""

    size: int
    first: int
    last: int


def place(blocks: Sequence[Block]) -> tuple[list[int], int]:
    """The offset of each block, given in order of `first`, and the size of the arena."""

    def with_size(offsets: list[int]) -> tuple[list[int], int]:
        return offsets, max((offset + block.size for offset, block in zip(offsets, blocks)), default=0)

    in_order = with_size(_in_order_of_time(blocks))
    if in_order[1] <= tuning.LARGEST_ARENA_IN_CACHE or len(blocks) > tuning.MOST_PLACED_BY_SIZE:
        return in_order
    by_size = with_size(_largest_first(blocks))
    return by_size if by_size[1] < tuning.ARENA_SHARE_WORTH_REORDERING * in_order[1] else in_order


def _lowest_gap(taken: Iterable[tuple[int, int]], size: int) -> int:
    start = 0
    for begin, end in taken:
        if begin - start >= size:
            break
        start = max(start, end)
    return start


def _in_order_of_time(blocks: Sequence[Block]) -> list[int]:
    """This hands out the memory that was freed lowest, which keeps the working set small."""
    offsets: list[int] = []
    taken: list[tuple[int, int]] = []
    live: list[tuple[int, int]] = []
    for block in blocks:
        while live and live[0][0] < block.first:
            del taken[bisect.bisect_left(taken, (heapq.heappop(live)[1], 0))]
        offsets.append(start := _lowest_gap(taken, block.size))
        bisect.insort(taken, (start, start + block.size))
        heapq.heappush(live, (block.last, start))
    return offsets


def _largest_first(blocks: Sequence[Block]) -> list[int]:
    """This keeps small, long-lived blocks from splitting the room that large ones need."""
    offsets = [0] * len(blocks)
    placed: list[tuple[int, int, Block]] = []
    for number, block in sorted(enumerate(blocks), key=lambda pair: -pair[1].size):
        beside = ((at, end) for at, end, other in placed if other.first <= block.last and block.first <= other.last)
        offsets[number] = start = _lowest_gap(beside, block.size)
        bisect.insort(placed, (start, start + block.size, block))
    return offsets
