"""The schedules of the GPU's kernels."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Annotated, TypeAlias

from graphkiln.dialects.loop import staging
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules.records import (
    Axis,
    Count,
    Nested,
    Record,
    Schedule,
    read_schedule,
    require_one_for_each_reduction,
)
from graphkiln.dialects.loop.staging import WARP, WIDEST_ACCESS, Layout
from graphkiln.dialects.loop.target import GpuTarget
from graphkiln.dialects.loop.tiled import ATTENTION, TILED_DOT
from graphkiln.dialects.prim.movement import SCATTER
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.prim.reductions import ARGSORT, SCAN
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import BF16, F16, F32, DType

_MOST_BYTES_OF_SUMS = 512
"""Half of the registers that a thread can have."""
_NARROWEST_WARP_TILE = 16

Threads: TypeAlias = Annotated[int, (32, 64, 128, 256, 512, 1024)]
Width: TypeAlias = Annotated[int, (1, 2, 4, 8)]
Points: TypeAlias = Annotated[int, range(65)]
Side: TypeAlias = Annotated[int, (32, 64, 128, 256)]
Warps: TypeAlias = Annotated[int, (1, 2, 4, 8)]
MultiplierName: TypeAlias = Annotated[str, ("fma", "mma", "tf32")]


class Elements(Schedule):
    """Each thread computes a few neighbouring elements by itself."""

    kind = "elements"
    heads = (None,)

    threads: Threads
    """In a block."""
    width: Width
    """The neighbours that a thread takes at once; fewer, if this many may not divide a row."""
    reduction_width: tuple[Width, ...]
    """The same for the terms of each reduction."""
    reduction_unroll: tuple[Points, ...]
    """For each reduction, the most terms of a thread that are written out, not looped over."""

    def check(self, nest: Nest, target: GpuTarget) -> None:
        require_one_for_each_reduction(
            nest, reduction_width=self.reduction_width, reduction_unroll=self.reduction_unroll
        )


class Rows(Elements):
    """A team takes each row: its reductions, and then the elements that use them, as in a softmax or a layer norm."""

    kind = "rows"

    team: Annotated[int, tuple(1 << bit for bit in range(11))]
    """Its threads: part of a warp, or the whole block."""
    unroll: Points
    """The most elements of a thread that are written out, not looped over."""

    def check(self, nest: Nest, target: GpuTarget) -> None:
        super().check(nest, target)
        require(self.team <= WARP or self.team == self.threads, "a team of more than a warp must be the whole block")


class Transpose(Schedule):
    """A block takes a square across `axis` and the last axis, and a thread 4 x 4 elements of it."""

    kind = "transpose"
    heads = (None,)

    axis: Axis
    tile: Annotated[int, (32, 64, 128)]

    def check(self, nest: Nest, target: GpuTarget) -> None:
        nest.require_transposable(self.axis)


class Split(Record):
    """Too few blocks share out the sum or the line that each would take alone. The launch knows how many they are."""

    blocks: Count
    """The most that there are afterwards."""
    shortest: Count
    """The fewest elements in a part."""

    def parts(self, blocks: Dim, length: Dim) -> Dim:
        return dims.maximum(dims.minimum(self.blocks // dims.maximum(blocks, 1), length // self.shortest), 1)


class SmallTile(Record):
    """It is launched instead where the rows fit in it, or where large tiles would be at most `most_blocks`."""

    tile: tuple[Side, Side]
    warps: tuple[Warps, Warps]
    most_blocks: Count

    def is_used(self, batch: Dim, rows: Dim, columns: Dim, large: tuple[int, int]) -> Dim:
        """1 or 0."""
        blocks = dims.product(grid_of(large, batch, rows, columns))
        return 1 - dims.is_negative(self.tile[0] - rows) * dims.is_negative(self.most_blocks - blocks)


class Gemm(Schedule):
    """A block computes one tile of the result."""

    kind = "gemm"
    heads = (TILED_DOT,)

    tile: tuple[Side, Side]
    """Its rows and columns."""
    warps: tuple[Warps, Warps]
    """Down and across the tile."""
    stages: Annotated[int, range(2, 9)]
    """The tiles of each operand in shared memory. While one is multiplied, the others are being filled."""
    multiplier: MultiplierName
    along_sum: tuple[bool, bool]
    """For each operand, whether the lines of its tiles run along the sum."""
    epilogue_width: Width
    """The neighbouring results that a thread takes through the epilogue at once."""
    small: SmallTile | None
    """A second kernel, for sizes that only the launch knows."""
    split: Split | None
    """Split-K, for the smallest tile. One more kernel then adds the parts and applies the epilogue."""

    def layouts(self, op: Operation, tile: tuple[int, int]) -> list[Layout]:
        """Narrow weights are widened on their way into the tile, so that it is done once and not by each reader."""
        left, right = (operand.dtype for operand in op.operands)
        depth, dtypes = staging.NARROWEST_LINE // left.size, (left, right if right.size == left.size else left)
        return [
            staging.operand_layout(self.multiplier, dtype, free, depth, along)
            for dtype, free, along in zip(dtypes, tile, self.along_sum)
        ]

    def shared_bytes(self, op: Operation, tile: tuple[int, int]) -> int:
        staged = self.stages * sum(layout.size for layout in self.layouts(op, tile))
        return max(staged, tile[0] * (tile[1] * op.attrs["accumulate"].size + staging.RESULT_PADDING))

    def check(self, nest: Nest, target: GpuTarget) -> None:
        dtype, sum_size = nest.main.operands[0].dtype, nest.main.attrs["accumulate"].size
        _check_multiplier(self.multiplier, dtype, target)
        require(dtype.size > 1 or all(self.along_sum), "tiles of bytes must run along the sum")
        for tiling in (self, self.small or self):
            (rows, columns), (down, across) = tiling.tile, tiling.warps
            threads, layouts = down * across * WARP, self.layouts(nest.main, tiling.tile)
            require(threads <= 512, "a block has at most 16 warps, or there are too few registers for each")
            is_wide = min(rows // down, columns // across) >= _NARROWEST_WARP_TILE
            require(is_wide, f"each warp needs at least {_NARROWEST_WARP_TILE} rows and columns of the tile")
            fits = rows * columns * sum_size <= threads * _MOST_BYTES_OF_SUMS
            require(fits, f"the sums of a {rows}x{columns} tile do not fit in the registers of {threads} threads")
            _check_lines(layouts, threads)
            _check_shared(self.shared_bytes(nest.main, tiling.tile), target)


class Attention(Schedule):
    """Flash attention: a block takes 16 queries for each warp past all the keys, a tile at a time."""

    kind = "attention"
    heads = (ATTENTION,)

    warps: Warps
    keys: Annotated[int, (32, 64, 128)]
    """In a tile."""
    multiplier: MultiplierName
    along_sum: tuple[bool, bool]
    """For the keys and the values, whether the lines of their tiles run along the sum."""
    epilogue_width: Width

    def layouts(self, op: Operation) -> list[Layout]:
        """Of the queries, the keys, the weights and the values."""
        (q, _, v), height = op.operands[:3], self.warps * staging.QUERIES_OF_A_WARP
        head, width = (staging.padded_head(x.shape[-1]) for x in (q, v))
        # The weights are written from the first product's sums. With this padding, that and reading them are quick.
        padding = 2 * WIDEST_ACCESS if self.multiplier == "fma" else WIDEST_ACCESS
        return [
            # The queries lie as the weights do, so that both products give a thread the same rows.
            staging.operand_layout(self.multiplier, q.dtype, height, head, True),
            staging.operand_layout(self.multiplier, q.dtype, self.keys, head, self.along_sum[0]),
            Layout(q.dtype, height, self.keys, True, padding),
            staging.operand_layout(self.multiplier, q.dtype, width, self.keys, self.along_sum[1]),
        ]

    def shared_bytes(self, op: Operation) -> int:
        *_, weights, values = layouts = self.layouts(op)
        return max(sum(layout.size for layout in layouts), weights.free * (4 * values.free + staging.RESULT_PADDING))

    def check(self, nest: Nest, target: GpuTarget) -> None:
        _check_multiplier(self.multiplier, nest.main.operands[0].dtype, target)
        _check_shared(self.shared_bytes(nest.main), target)


class Scan(Schedule):
    kind = "scan"
    heads = (SCAN,)

    threads: Threads
    line_for: Annotated[str, ("thread", "block")]
    """Who takes each line. A block scans by shuffles."""
    split: Split | None
    """A first kernel then finds the total of each part of a line."""

    def check(self, nest: Nest, target: GpuTarget) -> None:
        is_last = dims.product(nest.value.shape[nest.main.attrs["axis"] + 1 :]) == 1
        require(is_last or self.line_for == "thread", "a block can scan only the last axis")


class Sort(Schedule):
    """A block sorts each run of a row by a bitonic network, and further launches merge the runs."""

    kind = "sort"
    heads = (ARGSORT,)

    threads: Threads
    run: Annotated[int, tuple(1 << bit for bit in range(1, 21))]
    ways: Annotated[int, (2, 4, 8)]
    """The runs that one launch merges into one."""


class Scatter(Schedule):
    """After a copy, one thread applies all the updates of an element, in order."""

    kind = "scatter"
    heads = (SCATTER,)

    copy_threads: Threads
    threads: Threads
    sort: Sort | None
    """It brings each row's updates together. With none, a thread goes through all of them for its column."""


class Aligned(Schedule):
    """Two kernels, of which the launch takes `wide` if the unknown lengths of rows are multiples of `multiple`."""

    kind = "aligned"
    heads = (None, TILED_DOT)

    multiple: Annotated[int, (2, 4, 8, 16)]
    wide: Nested
    narrow: Nested

    def check(self, nest: Nest, target: GpuTarget) -> None:
        for attribute in (self.wide, self.narrow):
            read_schedule(attribute, nest, PLAIN_KINDS, target)


PLAIN_KINDS = (Elements, Rows, Transpose, Gemm, Attention, Scan, Sort, Scatter)
KINDS = (*PLAIN_KINDS, Aligned)


def grid_of(tile: tuple[int, int], batch: Dim, rows: Dim, columns: Dim) -> tuple[Dim, Dim, Dim]:
    """The blocks that cover a product: for its matrices, down each, and across."""
    return batch, dims.ceildiv(rows, tile[0]), dims.ceildiv(columns, tile[1])


def multipliers_for(dtype: DType, target: GpuTarget) -> list[str]:
    """Those that the target has, and may use, for a left side of this type. The quickest comes first."""
    if dtype.size == 1:
        return ["mma"]
    if dtype == F16 or (dtype == BF16 and target.is_ampere_or_later):
        return ["mma", "fma"]
    return ["tf32", "fma"] if dtype == F32 and target.tf32 and target.is_ampere_or_later else ["fma"]


def _check_multiplier(name: str, dtype: DType, target: GpuTarget) -> None:
    usable = multipliers_for(dtype, target)
    require(name in usable, f"this {target.arch} target multiplies {dtype} by {' or '.join(usable)}, not by {name}")


def _check_lines(layouts: Sequence[Layout], threads: int) -> None:
    longest = max(layout.length * layout.dtype.size for layout in layouts)
    require(longest <= threads * WIDEST_ACCESS, f"{threads} threads cannot fetch a line of {longest} bytes at once")


def _check_shared(size: int, target: GpuTarget) -> None:
    fits = size <= target.shared_bytes
    require(fits, f"the schedule needs {size} bytes of shared memory, but {target.arch} has {target.shared_bytes}")
