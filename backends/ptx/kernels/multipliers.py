"""Multiplies two tiles in shared memory into sums in registers: on tensor cores, or with plain multiply-adds."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

from graphkiln.backends.llvm import formats
from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.values import Val
from graphkiln.backends.ptx.kernels.accesses import Access, address, read
from graphkiln.backends.ptx.kernels.threads import Kernel
from graphkiln.backends.ptx.kernels.tiles import Tile
from graphkiln.dialects.loop.staging import NARROWEST_LINE, WARP, WIDEST_ACCESS, Layout
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import BF16, I8, I32, DType


class Multiplier(ABC):
    """The warps form a grid over the product. This thread has `sums[i][j]` at (`rows[i]`, `columns[j]`)."""

    lanes_in_a_row: int
    """So many neighbouring lanes have the same rows."""

    def __init__(self, f: Kernel, left: Layout, right: Layout, warps_across: int) -> None:
        warps_down = f.threads // WARP // warps_across
        f.prefer_registers()
        self.f = f
        self.height, self.width = left.free // warps_down, right.free // warps_across
        down, across, self.lane_row, self.lane_column = f.split(
            f.thread, (warps_down, warps_across, WARP // self.lanes_in_a_row, self.lanes_in_a_row)
        )
        self.top, self.side = down * self.height, across * self.width
        self.rows, self.columns = self._positions(left, right)
        self.row_run = next(count for count, row in enumerate([*self.rows, None]) if row != self.rows[0] + count)
        """How many of its rows are consecutive."""
        zero = formats.literal(f, 0, I32 if left.dtype.is_integer else compute_dtype(left.dtype))
        self.sums = [[Variable(zero) for _ in self.columns] for _ in self.rows]

    @abstractmethod
    def add_product(self, left: Tile, right: Tile) -> None: ...

    def begin_product(self, left: Tile, right: Tile) -> None:
        """As `add_product`, but it may hold some operands back in registers, for the next call or for `finish`."""
        self.add_product(left, right)

    def finish(self) -> list[list[Val]]:
        return [[total.get() for total in row] for row in self.sums]

    @abstractmethod
    def _positions(self, left: Layout, right: Layout) -> tuple[list[Dim], list[Dim]]: ...


class _Fma(Multiplier):
    """A warp is 4 x 8 lanes, and each read of shared memory is 16 bytes wide."""

    lanes_in_a_row = 8

    def _positions(self, left: Layout, right: Layout) -> tuple[list[Dim], list[Dim]]:
        def spread(layout: Layout, first: Dim, extent: int, lane: Dim, lanes: int) -> list[Dim]:
            run = 1 if layout.along_sum else min(WIDEST_ACCESS // layout.dtype.size, extent // lanes)
            return [first + start + lane * run + i for start in range(0, extent, lanes * run) for i in range(run)]

        rows = spread(left, self.top, self.height, self.lane_row, 4)
        return rows, spread(right, self.side, self.width, self.lane_column, 8)

    def add_product(self, left: Tile, right: Tile) -> None:
        f, layout = self.f, left.layout
        step = WIDEST_ACCESS // layout.dtype.size
        unrolled = NARROWEST_LINE // layout.dtype.size
        with f.loop(0, layout.depth // unrolled) as stretch:
            first = f.index(stretch) * unrolled
            sums = [[total.get() for total in row] for row in self.sums]
            for k in range(0, unrolled, step):
                ks = [first + k + i for i in range(step)]
                for a, b in zip(self._read(left, self.rows, ks), self._read(right, self.columns, ks)):
                    sums = [[f.multiply_add(x, y, total) for y, total in zip(b, row)] for x, row in zip(a, sums)]
            for totals, values in zip(self.sums, sums):
                for total, value in zip(totals, values):
                    total.set(value)

    def _read(self, tile: Tile, positions: Sequence[Dim], ks: Sequence[Dim]) -> list[list[Val]]:
        places = [Access(tile.layout.offset(position, k)) for k in ks for position in positions]
        values = [formats.from_memory(x, tile.layout.dtype) for x in read(self.f, tile.pointer, tile.element, places)]
        values = [x if x.is_float else x.resize("i32", signed=True) for x in values]
        return [values[start : start + len(positions)] for start in range(0, len(values), len(positions))]


class _TensorCores(Multiplier):
    """`mma.sync` on 16 x 8 blocks. Lane `4g + t` has rows `g` and `g + 8`, and columns `2t` and `2t + 1`, of each.

    Both operands come as squares of 8 positions by 16 bytes of the sum, of which each lane has 4 bytes.
    """

    lanes_in_a_row = 4

    def __init__(self, f: Kernel, left: Layout, right: Layout, warps_across: int) -> None:
        super().__init__(f, left, right, warps_across)
        self._dtype = left.dtype
        self._held = [Variable(f.const(0, "i32")) for _ in range((self.height + self.width) // 4)]

    def _positions(self, left: Layout, right: Layout) -> tuple[list[Dim], list[Dim]]:
        rows = [self.top + start + self.lane_row for start in range(0, self.height, 8)]
        return rows, [self.side + start + 2 * self.lane_column + i for start in range(0, self.width, 8) for i in (0, 1)]

    def add_product(self, left: Tile, right: Tile) -> None:
        for fragments in self._slices(left, right):
            self._multiply(fragments)

    def begin_product(self, left: Tile, right: Tile) -> None:
        """Each slice is read while the one before is multiplied, so the last one covers the wait after a barrier."""
        before = [cell.get() for cell in self._held]
        for fragments in self._slices(left, right):
            self._multiply(before)
            before = fragments
        for cell, square in zip(self._held, before):
            cell.set(square)

    def finish(self) -> list[list[Val]]:
        self._multiply([cell.get() for cell in self._held])
        return super().finish()

    def _slices(self, left: Tile, right: Tile) -> Iterator[list[Val]]:
        """For each 32 bytes of the sum, the four squares of each 16 rows, and then those of each 16 columns."""
        corners = [(left, self.top + start, False) for start in range(0, self.height, 16)]
        corners += [(right, self.side + start, True) for start in range(0, self.width, 16)]
        for k in range(0, left.layout.depth, 2 * WIDEST_ACCESS // self._dtype.size):
            yield [
                square for tile, free, is_right in corners for square in self._squares(tile, free, k, is_right=is_right)
            ]

    def _multiply(self, fragments: list[Val]) -> None:
        lefts, rights = fragments[: self.height // 4], fragments[self.height // 4 :]
        for column in range(0, len(rights), 2):
            for row in range(0, len(self.rows), 2):
                a, b = lefts[2 * row : 2 * row + 4], rights[column : column + 2]
                totals = [self.sums[row + i][column + j] for i in (0, 1) for j in (0, 1)]
                for total, value in zip(totals, self._mma(self._dtype, a, b, [total.get() for total in totals])):
                    total.set(value)

    @abstractmethod
    def _squares(self, tile: Tile, free: Dim, k: int, *, is_right: bool) -> list[Val]:
        """Two by two squares, in the order in which `mma.sync` takes them from adjacent registers.

        The left side's go first along `free`, and the right side's first along the sum.
        """

    @abstractmethod
    def _mma(self, dtype: DType, a: list[Val], b: list[Val], sums: list[Val]) -> list[Val]: ...


class _NarrowTensorCores(_TensorCores):
    """For 16-bit floats, and for bytes. `ldmatrix` takes those as pairs, and so cannot transpose them."""

    def _squares(self, tile: Tile, free: Dim, k: int, *, is_right: bool) -> list[Val]:
        f, layout = self.f, tile.layout
        # Lanes 8i to 8i + 7 point to the lines of square i.
        _, high, low, line = f.split(f.thread, (f.threads // WARP, 2, 2, 8))
        further, later = (high, low) if is_right else (low, high)
        corner = layout.offset(free + further * 8, k + later * (WIDEST_ACCESS // layout.dtype.size))
        pointer = f.in_space(address(f, tile.pointer, corner + line * layout.pitch, tile.element), 3)
        name = f"llvm.nvvm.ldmatrix.sync.aligned.m8n8.x4{'' if layout.along_sum else '.trans'}.b16.p3"
        return f.call_for_many(name, "i32", 4, pointer)

    def _mma(self, dtype: DType, a: list[Val], b: list[Val], sums: list[Val]) -> list[Val]:
        f = self.f
        if dtype.is_integer:
            return self._mma_of_bytes("s8" if dtype == I8 else "u8.s8", a, b, sums)
        if dtype == BF16:
            return f.call_for_many("llvm.nvvm.mma.m16n8k16.row.col.bf16", "float", 4, *a, *b, *sums)
        a, b = ([f.emit(f"bitcast {x} to <2 x half>", "half", 2) for x in side] for side in (a, b))
        if f.target.is_ampere_or_later:
            return f.call_for_many("llvm.nvvm.mma.m16n8k16.row.col.f32.f32", "float", 4, *a, *b, *sums)
        for half in (0, 1):
            operands = (*a[2 * half : 2 * half + 2], b[half], *sums)
            sums = f.call_for_many("llvm.nvvm.mma.m16n8k8.row.col.f32.f32", "float", 4, *operands)
        return sums

    def _mma_of_bytes(self, types: str, a: list[Val], b: list[Val], sums: list[Val]) -> list[Val]:
        f = self.f
        if f.target.is_ampere_or_later:
            return f.call_for_many(f"llvm.nvvm.mma.m16n8k32.row.col.{types}", "i32", 4, *a, *b, *sums)
        halves = [sums[:2], sums[2:]]
        for number, square in enumerate(a):
            later, lower = divmod(number, 2)
            operands = (square, b[later], *halves[lower])
            halves[lower] = f.call_for_many(f"llvm.nvvm.mma.m8n8k16.row.col.{types}", "i32", 2, *operands)
        return [*halves[0], *halves[1]]


class _Tf32TensorCores(_TensorCores):
    def _squares(self, tile: Tile, free: Dim, k: int, *, is_right: bool) -> list[Val]:
        steps = [(high, low) if is_right else (low, high) for high in (0, 1) for low in (0, 1)]
        corners = [(free + 8 * further, k + 4 * later) for further, later in steps]
        places = [Access(tile.layout.offset(i + self.lane_row, j + self.lane_column)) for i, j in corners]
        return [self.f.call("llvm.nvvm.f2tf32.rna", "i32", x) for x in read(self.f, tile.pointer, "float", places)]

    def _mma(self, dtype: DType, a: list[Val], b: list[Val], sums: list[Val]) -> list[Val]:
        return self.f.call_for_many("llvm.nvvm.mma.m16n8k8.row.col.tf32", "float", 4, *a, *b, *sums)


MULTIPLIERS: dict[str, type[Multiplier]] = {"fma": _Fma, "mma": _NarrowTensorCores, "tf32": _Tf32TensorCores}
