"""Parts of a partitioned tensor, as ops spell them and as checkpoints key them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from graphkiln._formats.schema import Proto
from graphkiln.dialects.prim.numerics import HIGHEST_RANK, MOST_ELEMENTS, nonzero_size
from graphkiln.ir.attributes import Array, bytes_to_text
from graphkiln.ir.errors import DataLossError, InvalidArgumentError
from graphkiln.ir.limits import check_allocation
from graphkiln.ir.types import DType, format_shape

Box: TypeAlias = list[range]
"""The indices that a part has along each axis."""

_WHOLE_AXIS = (0, -1)


class Slice(NamedTuple):
    shape: tuple[int, ...]
    """That of the whole tensor."""
    extents: tuple[tuple[int, int], ...]
    """A start and a length for each axis."""

    @staticmethod
    def whole(shape: tuple[int, ...]) -> Slice:
        return Slice(shape, (_WHOLE_AXIS,) * len(shape))

    @staticmethod
    def parse(spec: str) -> Slice:
        """From a spec such as `200 2 100,100:-`."""
        try:
            *sizes, axes = spec.split()
            pairs = (_WHOLE_AXIS if axis == "-" else axis.split(",") for axis in axes.split(":"))
            found = Slice(tuple(map(int, sizes)), tuple((int(start), int(length)) for start, length in pairs))
        except ValueError:
            raise InvalidArgumentError(f"expected a shape and a slice such as '200 2 0,100:-', got '{spec}'") from None
        if not found.fits:
            raise InvalidArgumentError(f"the slice '{spec}' does not fit its own shape")
        return found

    @staticmethod
    def from_proto(shape: tuple[int, ...], proto: Proto) -> Slice:
        found = Slice(shape, tuple((e.start, e.length) if e.HasField("length") else _WHOLE_AXIS for e in proto.extent))
        if not found.fits:
            raise DataLossError(f"a saved slice does not fit its tensor, of shape {format_shape(shape)}")
        return found

    def to_proto(self, proto: Proto) -> None:
        proto.SetInParent()
        for start, length in self.extents:
            proto.extent.add(**({} if (start, length) == _WHOLE_AXIS else {"start": start, "length": length}))

    @property
    def box(self) -> Box:
        pairs = zip(self.extents, self.shape)
        return [range(size) if (at, n) == _WHOLE_AXIS else range(at, at + n) for (at, n), size in pairs]

    @property
    def fits(self) -> bool:
        inside = (0 <= axis.start <= axis.stop <= size < 1 << 63 for axis, size in zip(self.box, self.shape))
        return len(self.shape) == len(self.extents) and all(inside)

    def common(self, other: Slice) -> Box:
        return [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(self.box, other.box)]

    def meets(self, other: Slice) -> bool:
        return all(self.common(other))

    @property
    def own_shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.box))

    def key(self, name: bytes) -> bytes:
        """In an encoding that sorts as its parts do."""
        escaped = b"".join({0x00: b"\x00\xff", 0xFF: b"\xff\x00"}.get(byte, bytes([byte])) for byte in name)
        rank = bytes([1, len(self.extents)]) if self.extents else b"\x00"
        return b"\x00" + escaped + b"\x00\x01" + rank + b"".join(_ordered(n) for pair in self.extents for n in pair)


def _ordered(number: int) -> bytes:
    """Two's complement in as many bytes as it needs at 7 bits each, with that many leading bits flipped."""
    size = (number if number >= 0 else ~number).bit_length() // 7 + 1
    header = ((1 << size) - 1) << (7 * size)
    return (number % (1 << 8 * size) ^ header).to_bytes(size, "big")


def saved_shape(proto: Proto, name: bytes) -> tuple[int, ...]:
    shape = tuple(dim.size for dim in proto.dim)
    if len(shape) > HIGHEST_RANK or min(shape, default=0) < 0 or nonzero_size(shape) > MOST_ELEMENTS:
        raise DataLossError(f"{bytes_to_text(name)} was saved with the impossible shape {list(shape)}")
    return shape


def wanted_slice(spec: str, shape: tuple[int, ...], name: bytes) -> Slice:
    wanted = Slice.parse(spec) if spec else Slice.whole(shape)
    if wanted.shape != shape:
        message = f"the slice '{spec}' does not fit {bytes_to_text(name)}, saved with shape {format_shape(shape)}"
        raise InvalidArgumentError(message)
    return wanted


def assemble(
    wanted: Slice, dtype: DType, saved: Sequence[Slice], read: Callable[[Slice], Array], what: str, stored_bytes: int
) -> Array:
    """The part that is wanted, out of those that were saved in files of `stored_bytes`."""
    damaged = DataLossError(f"the saved slices of {what} do not cover it exactly once")
    pieces = [piece for piece in saved if piece.meets(wanted)]
    if sum(math.prod(piece.own_shape) for piece in pieces) > math.prod(wanted.shape):
        raise damaged
    size = nonzero_size(wanted.own_shape) + sum(math.prod(piece.own_shape) for piece in pieces)
    check_allocation(size * dtype.numpy.itemsize, f"putting together {what}", given=stored_bytes)
    result, filled = np.empty(wanted.own_shape, dtype.numpy), np.zeros(wanted.own_shape, bool)
    for piece in pieces:
        common, array = piece.common(wanted), read(piece)
        place = within(common, wanted.box)
        if array.shape != piece.own_shape or array.dtype != result.dtype or filled[place].any():
            raise damaged
        result[place], filled[place] = array[within(common, piece.box)], True
    if not filled.all():
        raise damaged
    return result


def within(part: Sequence[range], whole: Sequence[range]) -> tuple[slice, ...]:
    return tuple(slice(a.start - b.start, a.stop - b.start) for a, b in zip(part, whole))
