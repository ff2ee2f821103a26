"""The schedules of the CPU's kernels."""

from __future__ import annotations

from typing import Annotated, ClassVar, TypeAlias

from graphkiln.dialects.loop.contractions import (
    DEPTHWISE,
    MATMUL,
    PACKED_CONV,
    WINOGRAD_CONV,
    WINOGRAD_OUTPUT,
    lane_bytes,
)
from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.products import Product, product_of
from graphkiln.dialects.loop.schedules.records import Axis, Count, Heads, Schedule, require_one_for_each_reduction
from graphkiln.dialects.loop.selecting import TOP
from graphkiln.dialects.loop.strides import natural_width
from graphkiln.dialects.loop.target import CpuTarget
from graphkiln.dialects.loop.tiled import ATTENTION, is_monotonic
from graphkiln.dialects.loop.winograd import WINOGRAD_INPUT
from graphkiln.dialects.prim.fourier import RFFT
from graphkiln.dialects.prim.movement import SCATTER
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.prim.reductions import ARGSORT, SCAN
from graphkiln.dialects.prim.suppression import SUPPRESS
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.types import F32

_MOST_STACK_BYTES = 384 << 10
"""A task's tables and tiles are on its thread's stack, which has 512 KiB on macOS."""
_MOST_UNROLLED_TAPS = 64
_POINTER_BYTES = 8

Unroll: TypeAlias = Annotated[int, (1, 2, 4)]
UpTo16: TypeAlias = Annotated[int, range(1, 17)]


class Serial(Schedule):
    """One thread does it all."""

    kind = "serial"
    heads = (SCATTER,)


class Parallel(Schedule):
    """Threads share its items of work: rows, blocks or tiles."""

    kind = "parallel"
    heads: ClassVar[Heads] = (SCAN, ARGSORT, RFFT, WINOGRAD_INPUT)

    grain: Count
    """The fewest cycles of work that a thread takes. With less than twice that in all, the caller works alone."""


class Bands(Parallel):
    """An item of work is a band of a scatter's result, with all the updates that fall in it."""

    kind = "bands"
    heads = (SCATTER,)

    band_bytes: Count
    """A result with long rows is cut into bands of about this size, if that makes more than there are threads."""
    unroll: Unroll
    """The vectors in a step along a row."""


class Tournament(Parallel):
    """An item of work is a row, whose elements are taken best first from a tree of maxima with three levels."""

    kind = "tournament"
    heads = (TOP, SUPPRESS)

    fan: Annotated[int, (4, 8, 16, 32, 64)]
    """The entries under a node of the tree. A leaf has a multiple of this many elements."""


class Vectorized(Parallel):
    heads = (None,)

    lanes: Annotated[str, ("result", "reduction")]
    """The vector axis: the result's last, or that of each reduction."""
    unroll: Unroll
    """The vectors in a step along the result."""
    reduction_unroll: tuple[Unroll, ...]
    """For each reduction, the vectors in a step, if it has the lanes."""

    def check(self, nest: Nest, target: CpuTarget) -> None:
        require_one_for_each_reduction(nest, reduction_unroll=self.reduction_unroll)


class Map(Vectorized):
    """An item of work is a chunk of one loop, with all of the loops inside it."""

    kind = "map"

    parallel_axis: Axis
    """An axis of that loop."""
    chunk: Count
    """In steps of that loop."""

    def check(self, nest: Nest, target: CpuTarget) -> None:
        super().check(nest, target)
        require(self.parallel_axis < nest.value.rank, f"'parallel_axis' is not one of {nest.value.rank} axes")
        plain = nest.plain
        is_map = 0 < plain.around_reductions == len(plain.loops)
        require(is_map, "a map needs a loop, and no reduction that serves several elements; use the kind 'rows'")


class Rows(Vectorized):
    """An item of work is one step of the loops that enclose every reduction, as a row of a softmax is."""

    kind = "rows"

    keeps: tuple[bool, ...]
    """For each reduction along the row, whether it leaves there the costliest value that is needed again."""

    def check(self, nest: Nest, target: CpuTarget) -> None:
        require_one_for_each_reduction(nest, reduction_unroll=self.reduction_unroll, keeps=self.keeps)


class ByLines(Schedule):
    """A stage with no contraction. The lanes go along the result."""

    kind = "lines"
    heads = (None,)
    for_stage = (True,)

    unroll: Unroll
    """The vectors in a step."""


class Transpose(Parallel):
    """It goes in square tiles, and turns over in registers those of operands that are contiguous along `axis`."""

    kind = "transpose"
    heads = (None,)

    axis: Axis

    def check(self, nest: Nest, target: CpuTarget) -> None:
        nest.require_transposable(self.axis)


class RegisterTiled(Parallel):
    tile: tuple[UpTo16, UpTo16]
    """The rows and the vectors of sums in registers. The vectors are those of a panel."""
    unroll: Annotated[int, (1, 2, 4, 8)]
    """The steps of the sum in one trip of the innermost loop."""
    sums_in_flight: UpTo16
    """A tile with fewer sums than this keeps several copies of them, to hide the multipliers' latency."""

    def check_tile(self, packed: Value, target: CpuTarget) -> None:
        (rows, vectors), panel = self.tile, panel_vectors(packed, target)
        require(vectors == panel, f"the tile has {vectors} vectors, but the weights are packed in panels of {panel}")
        _require_registers(rows, vectors, target)


class Gemm(RegisterTiled):
    """An item of work is a block of rows against one panel, which it takes a stretch at a time."""

    kind = "gemm"
    heads = (MATMUL, PACKED_CONV)
    for_stage = (False, True)

    block_tiles: Count
    """The most tiles in a block of rows."""
    depth_step: Count
    """K blocking: the rows of the panel, within one tap, in a stretch."""
    tap_step: Count
    """The taps in a stretch, if it has the whole depth of each."""
    prefetch: Annotated[int, range(33)]
    """The most cache lines of the next stretch that a tile fetches in one trip, while it uses this one."""
    streams: Annotated[int, (1, 2, 4, 8)]
    """A tile of one or two rows reads this many parts of a stretch side by side, and then prefetches nothing."""
    items_per_thread: Annotated[int, range(1 << 10)]
    """Where the items would not divide among the threads, blocks are cut until each has this many; 0 until they do."""
    epilogue: Annotated[str, ("stack", "registers")]
    """Where the sums of a full tile are when the epilogue takes them."""
    epilogue_unroll: Annotated[int, range(1, 5)]
    """The vectors in a step of an epilogue on the stack."""
    unroll_taps: bool
    """Whether the code that points a row at its taps is written out, not a loop."""
    transpose_panels: bool
    """Whether a kernel that packs its own right side reads it by columns, in squares that it turns over."""

    def is_one_stretch(self, product: Product) -> bool:
        return self.tap_step >= product.taps and self._has_whole_depth(product)

    def _has_whole_depth(self, product: Product) -> bool:
        return isinstance(product.depth, int) and self.depth_step >= product.depth

    def check(self, nest: Nest, target: CpuTarget) -> None:
        product, packed, (rows, vectors) = product_of(nest.main), nest.main.operands[1], self.tile
        self.check_tile(packed, target)
        lanes, is_whole = target.vector_bytes // lane_bytes(packed), self.is_one_stretch(product)
        if not self._has_whole_depth(product):
            require(
                min(self.tap_step, product.taps) == 1, "a 'tap_step' above 1 needs a 'depth_step' of the whole depth"
            )
            is_aligned = packed.op is None or self.depth_step % lanes == 0
            require(is_aligned, f"where a kernel packs its own panels, 'depth_step' must be a multiple of {lanes}")
        require(is_whole or self.epilogue == "stack", "an epilogue on the registers needs the whole sum in one stretch")
        _, store = nest.epilogue(product.index, (product.batch, product.row, product.column))
        step = self.epilogue_unroll * natural_width(store.roots, target.vector_bytes)
        divides = vectors * lanes % step == 0 or (self.epilogue_unroll, packed.shape[-3]) == (1, 1)
        require(divides, f"'epilogue_unroll' makes steps of {step} columns, which must divide the tile's")
        is_even = self.epilogue_unroll != 3 or product.column.count % step == 0
        require(is_even, "an 'epilogue_unroll' of 3 must divide the columns too")
        is_short = product.taps <= _MOST_UNROLLED_TAPS
        require(is_short or not self.unroll_taps, f"at most {_MOST_UNROLLED_TAPS} taps can be unrolled")
        require(packed.op is not None or not self.transpose_panels, "panels that are packed already are not transposed")
        block = rows * self.block_tiles
        panel_rows = (rows if is_whole else block) + (0 if packed.op is None else self.depth_step + lanes)
        _require_stack(
            (block * _POINTER_BYTES + target.vector_bytes) * product.taps + panel_rows * vectors * target.vector_bytes
        )


class Depthwise(Parallel):
    """An item of work is a row of the image. Channels go across the lanes."""

    kind = "depthwise"
    heads = (DEPTHWISE,)
    for_stage = (False, True)

    run: UpTo16
    """The neighbouring pixels whose sums are in registers."""
    unroll: Unroll
    """The vectors of channels in a step."""


class WinogradOutput(Parallel):
    """An item of work is one of Winograd's tiles."""

    kind = "winograd_output"
    heads = (WINOGRAD_OUTPUT,)

    direct: Gemm
    """For the direct convolution, which runs instead if a result is not finite."""

    def check(self, nest: Nest, target: CpuTarget) -> None:
        self.direct.check(nest, target)


class WinogradConv(RegisterTiled):
    """An item of work takes as many of Winograd's tiles as the register tile has rows through all three stages."""

    kind = "winograd_conv"
    heads = (WINOGRAD_CONV,)

    direct: Gemm
    """For the direct convolution, which runs instead if a result is not finite."""

    def check(self, nest: Nest, target: CpuTarget) -> None:
        spread = nest.main.operands[2]
        self.check_tile(spread, target)
        self.direct.check(nest, target)
        points, _, depth, width = (extent for extent in spread.shape if isinstance(extent, int))
        _require_stack(self.tile[0] * points * (depth + width) * spread.dtype.size)


class Attention(RegisterTiled):
    """An item of work takes a block of queries past all the keys, a stretch at a time. `tile` is that of the scores."""

    kind = "attention"
    heads = (ATTENTION,)

    value_vectors: UpTo16
    """The vectors in a tile of the second product."""
    key_panels: Count
    """The panels of keys in a stretch."""
    block_tiles: Count
    """The most tiles in a block of queries."""
    transpose_keys: bool
    """Whether they are read a key at a time, in squares that are turned over."""
    transpose_values: bool
    """Whether they are read a feature at a time, in the same way."""
    skips: bool
    """Whether a tile first looks if its masks leave no weight in a stretch, whatever the products are."""

    def check(self, nest: Nest, target: CpuTarget) -> None:
        op, (rows, vectors), lanes = nest.main, self.tile, target.vector_bytes // 4
        require(op.result.dtype == F32, f"attention on a CPU takes f32, not {op.result.dtype}")
        _require_registers(rows, max(vectors, self.value_vectors), target)
        require(is_monotonic(op) or not self.skips, "'skips' needs steps that are monotonic in the score")
        features, keys = padded_features(op, lanes, self.value_vectors), self.key_panels * vectors * lanes
        _require_stack(4 * (rows * self.block_tiles * (features + lanes + 1) + keys * (features + rows)))


KINDS = (
    Serial,
    Parallel,
    Bands,
    Tournament,
    Map,
    Rows,
    ByLines,
    Transpose,
    Gemm,
    Depthwise,
    WinogradOutput,
    WinogradConv,
    Attention,
)


def panel_vectors(packed: Value, target: CpuTarget) -> int:
    """How many of the target's vectors make a row of a panel."""
    width, lanes = packed.shape[-1], target.vector_bytes // lane_bytes(packed)
    assert isinstance(width, int)
    require(
        width % lanes == 0 and width // lanes <= target.most_tile_vectors,
        f"the weights are packed for another processor: panels {width} wide do not suit {target.arch},"
        f" which has {target.registers} registers of {lanes} lanes",
    )
    return width // lanes


def padded_features(attention: Operation, lanes: int, value_vectors: int) -> int:
    """What a key and a value take on the stack, as do a query and its sums."""
    key, value = attention.operands[0].shape[-1], attention.result.shape[-1]
    assert isinstance(key, int) and isinstance(value, int)
    return key + -key % lanes + value + -value % (value_vectors * lanes)


def _require_registers(rows: int, vectors: int, target: CpuTarget) -> None:
    needed = (rows + 1) * vectors + 1
    fits = needed <= target.registers
    require(fits, f"a {rows}x{vectors} tile needs {needed} registers, but {target.arch} has {target.registers}")


def _require_stack(size: int) -> None:
    require(size <= _MOST_STACK_BYTES, f"the schedule needs {size} bytes of stack; the most is {_MOST_STACK_BYTES}")
