"""Ops that read and write the diagonals of matrices. Diagonal `k` is where `column - row == k`."""

from __future__ import annotations

from typing import NamedTuple

from graphkiln.dialects.prim.idioms import flattened, gather_or_fill, size_of, within
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.lowering.shapes import like_first, shaped_by
from graphkiln.dialects.tf.ops.common import as_int, zeros_like
from graphkiln.ir import dims
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.types import I64


class _Band(NamedTuple):
    """Diagonals `lower` to `upper` of a matrix. Packed, they are rows of equal length, the uppermost first."""

    rows: Dim
    columns: Dim
    lower: int
    upper: int
    align: str
    """Which end the short diagonals keep to: for those above the main one, then for those below."""

    @property
    def longest(self) -> Dim:
        return dims.maximum(dims.minimum(self.rows + min(self.upper, 0), self.columns - max(self.lower, 0)), 0)

    @property
    def packed_shape(self) -> Shape:
        return (self.longest,) if self.lower == self.upper else (self.upper - self.lower + 1, self.longest)

    def check(self, b: TfBuilder) -> None:
        for k in {self.lower, self.upper} - {0}:
            limit = self.columns if k > 0 else self.rows
            b.require_le(
                abs(k) + 1, limit, f"diagonal {k} is out of bound for a matrix of shape ", (self.rows, self.columns)
            )

    def lengths_and_offsets(self, b: TfBuilder, k: Value) -> tuple[Value, Value]:
        """How long these diagonals are, and where each starts in its packed row."""
        lengths = b.min(b.add(b.min(k, 0), self.rows), b.sub(self.columns, b.max(k, 0)))
        above, below = (
            b.sub(self.longest, lengths) if end == "RIGHT" else b.full(k.shape, 0, I64) for end in self.align.split("_")
        )
        return lengths, b.select(b.gt(k, 0), above, below)


def _range(b: TfBuilder, k: Value | None) -> tuple[int, int]:
    limits = [0] if k is None else b.as_ints(k)
    require(len(limits) in (1, 2), f"diag_index must have only one or two elements, received {len(limits)} elements.")
    require(limits[0] <= limits[-1], f"lower_diag_index must not be larger than upper_diag_index: {limits}")
    return limits[0], limits[-1]


def _unpacked(b: TfBuilder, packed: Value, band: _Band, elsewhere: Value) -> Value:
    shape = (band.rows, band.columns)
    k = b.sub(b.iota(shape, 1), b.iota(shape, 0))
    _, offsets = band.lengths_and_offsets(b, k)
    places = b.add(b.mul(b.sub(band.upper, k), band.longest), b.add(b.min(b.iota(shape, 0), b.iota(shape, 1)), offsets))
    packed = b.reshape(packed, (*packed.shape[: -len(band.packed_shape)], dims.product(band.packed_shape)))
    inside = b.and_(b.le(band.lower, k), b.le(k, band.upper))
    return b.select(inside, gather_or_fill(b, packed, places, b.constant(True)), elsewhere)


@lowers("MatrixDiag", "MatrixDiagV2", "MatrixDiagV3", "BatchMatrixDiag")
def matrix_diag(b: TfBuilder, packed: Value, k: Value | None = None, *rest: Value, align: str = "LEFT_LEFT") -> Value:
    lower, upper = _range(b, k)
    longest = b.require_rank(packed, at_least=1 + (lower != upper), what="diagonal").shape[-1]
    if lower != upper:
        b.require_equal(packed.shape[-2], upper - lower + 1, "The number of diagonals does not match the range of k")
    least = longest - min(upper, 0), longest + max(lower, 0)
    asked = [as_int(b, size, "num_rows and num_cols each") for size in rest[:2]] or [-1, -1]
    rows, columns = (
        dims.maximum(*least) if asked == [-1, -1] else n if size == -1 else size for size, n in zip(asked, least)
    )
    b.require_le(least[0], rows, "The number of rows is too small.")
    b.require_le(least[1], columns, "The number of columns is too small.")
    inconsistent = "The number of rows or columns is not consistent with the specified d_lower, d_upper, and diagonal."
    b.require_zero((rows - least[0]) * (columns - least[1]), inconsistent)
    fill = b.require_rank(rest[2], 0) if rest else zeros_like(b, packed, ())
    return _unpacked(b, packed, _Band(rows, columns, lower, upper, align), fill)


@lowers("MatrixSetDiag", "MatrixSetDiagV2", "MatrixSetDiagV3", "BatchMatrixSetDiag")
@shaped_by(like_first)
def matrix_set_diag(
    b: TfBuilder, x: Value, packed: Value, k: Value | None = None, *, align: str = "LEFT_LEFT"
) -> Value:
    *batch, rows, columns = b.require_rank(x, at_least=2).shape
    band = _Band(rows, columns, *_range(b, k), align)
    band.check(b)
    return _unpacked(b, b.require_shape(packed, (*batch, *band.packed_shape)), band, x)


@lowers("MatrixDiagPart", "MatrixDiagPartV2", "MatrixDiagPartV3", "BatchMatrixDiagPart")
def matrix_diag_part(
    b: TfBuilder, x: Value, k: Value | None = None, fill: Value | None = None, *, align: str = "LEFT_LEFT"
) -> Value:
    *batch, rows, columns = b.require_rank(x, at_least=2).shape
    band = _Band(rows, columns, *_range(b, k), align)
    band.check(b)
    shape = (band.upper - band.lower + 1, band.longest)
    diagonal = b.sub(band.upper, b.iota(shape, 0))
    lengths, offsets = band.lengths_and_offsets(b, diagonal)
    steps = b.sub(b.iota(shape, 1), offsets)
    places = b.add(b.mul(b.sub(steps, b.min(diagonal, 0)), columns), b.add(steps, b.max(diagonal, 0)))
    fill = zeros_like(b, x, ()) if fill is None else b.only_element(fill)
    packed = gather_or_fill(b, b.reshape(x, (*batch, rows * columns)), places, within(b, steps, lengths), fill)
    return b.reshape(packed, (*batch, *band.packed_shape))


@lowers("Diag")
def diag(b: TfBuilder, x: Value) -> Value:
    return b.reshape(matrix_diag(b, flattened(b, b.require_rank(x, at_least=1))), x.shape * 2)


@lowers("DiagPart")
def diag_part(b: TfBuilder, x: Value) -> Value:
    require(x.rank > 0 and x.rank % 2 == 0, f"The rank of the tensor should be even and positive, got {x.rank}")
    half = x.shape[: x.rank // 2]
    x, count = b.require_shape(x, half * 2), dims.product(half)
    return b.reshape(b.slice(b.reshape(x, (size_of(x),)), (0,), (count,), (count + 1,)), half)


@lowers("MatrixBandPart", "BatchMatrixBandPart")
def matrix_band_part(b: TfBuilder, x: Value, num_lower: Value, num_upper: Value) -> Value:
    """A negative count keeps that whole triangle."""
    shape = b.require_rank(x, at_least=2).shape[-2:]
    for axis, (name, count) in enumerate((("num_lower", num_lower), ("num_upper", num_upper))):
        count = b.cast(b.require_rank(count, 0, what=name), I64)
        b.check(b.le(count, shape[axis]), f"{name} must be negative or at most ", shape[axis], ", got ", count)
        distance = b.sub(b.iota(shape, axis), b.iota(shape, 1 - axis))
        x = b.select(b.le(distance, b.select(b.lt(count, 0), shape[axis], count)), x, 0)
    return x
