"""The tiles of the GPU's contractions in shared memory."""

from __future__ import annotations

from dataclasses import dataclass

from graphkiln.dialects.loop.strides import power_of_two_above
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
