"""The operands of the GPU's contractions, and their tiles in shared memory."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from graphkiln.dialects.loop.formulas import Apply, Formula, Formulas, Literal, Load
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.strides import power_of_two_above
from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.primitive import Index
from graphkiln.dialects.prim.views import unflatten_index
from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Dim
from graphkiln.ir.types import DType

WARP = 32
WIDEST_ACCESS = 16
"""The bytes that a thread can move with one instruction. Every tensor is aligned to this."""
NARROWEST_LINE = 64
"""In bytes: two sectors of global memory."""
RESULT_PADDING = 32
"""Bytes after each lane's run of rows of a result in shared memory. A warp writes 8 words to each of 4 at a time."""
QUERIES_OF_A_WARP = 16
"""The rows of one `mma.sync`."""
_NARROWEST_HEAD = 32


@dataclass(frozen=True)
class Operand:
    """One side of a product. Its elements change with `free` (the rows or the columns) and `summed`."""

    element: Formula
    free: Loop
    summed: Loop

    @property
    def plain_load(self) -> Load | None:
        """The load that gives the element, if all that padding does is to turn it into a zero."""
        element = self.element
        while isinstance(element, Apply) and element.scalar is scalars.SELECT:
            _, element, fill = element.operands  # an operand has only views and pads, and a pad guards what it reads
            if not isinstance(fill, Literal) or any(fill.value.tobytes()):
                return None
        return element if isinstance(element, Load) else None


class Sides(NamedTuple):
    """The operands of a contraction, which is one product for each step of `batch`."""

    batch: Loop
    operands: tuple[Operand, ...]
    element: Index
    """The result's element at `loops`."""

    @property
    def loops(self) -> tuple[Loop, Loop, Loop]:
        """Over the result's matrices, rows and columns."""
        return self.batch, self.operands[0].free, self.operands[-1].free


def sides_of_dot(op: Operation) -> Sides:
    a, b = op.operands
    batch_shape = b.shape[:-2]
    row_shape = a.shape[len(batch_shape) : -1]
    batch, row = Loop(0, dims.product(batch_shape)), Loop(1, dims.product(row_shape))
    column, k = Loop(2, b.shape[-1]), Loop(3, b.shape[-2])
    matrix, line, formulas = unflatten_index(batch, batch_shape), unflatten_index(row, row_shape), Formulas()
    left = Operand(formulas.element(a, (*matrix, *line, k)), row, k)
    right = Operand(formulas.element(b, (*matrix, k, column)), column, k)
    return Sides(batch, (left, right), (*matrix, *line, column))


def sides_of_attention(op: Operation) -> Sides:
    """The queries, the keys and the values."""
    q, k, v, *_ = op.operands
    batch, query, key = Loop(0, dims.product(q.shape[:-2])), Loop(1, q.shape[-2]), Loop(2, k.shape[-1])
    feature, column = Loop(3, q.shape[-1]), Loop(4, v.shape[-1])
    matrix, formulas = unflatten_index(batch, q.shape[:-2]), Formulas()
    queries = Operand(formulas.element(q, (*matrix, query, feature)), query, feature)
    keys = Operand(formulas.element(k, (*matrix, feature, key)), key, feature)
    values = Operand(formulas.element(v, (*matrix, key, column)), column, key)
    return Sides(batch, (queries, keys, values), (*matrix, query, column))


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


def operand_layout(multiplier: str, dtype: DType, free: int, depth: int, along_sum: bool) -> Layout:
    # Across the sum, a warp reads 8 words from each of 4 lines for TF32.
    padding = 2 * WIDEST_ACCESS if multiplier == "tf32" and not along_sum else WIDEST_ACCESS
    return Layout(dtype, free, depth, along_sum, padding)


def padded_head(features: Dim) -> int:
    assert isinstance(features, int)
    return max(power_of_two_above(features), _NARROWEST_HEAD)
