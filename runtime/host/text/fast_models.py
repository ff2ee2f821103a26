"""Reads the flatbuffers that TF-Text's Fast ops take as their models."""

from __future__ import annotations

import collections
import contextlib
import struct
from collections.abc import Iterator

import numpy as np

from graphkiln._formats.optional import optional_library
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.host.arrays import check_text

_HAS_VALUE, _IS_VALUE = 1 << 8, 1 << 31
_BYTES_A_KEY = 100


class Fields:
    """Those of the root table, by their place in its schema."""

    def __init__(self, model: Array) -> None:
        flatbuffers = optional_library("flatbuffers", "a Fast op of TF-Text", "graphkiln[text]")
        self._bytes = model.tobytes()
        self._table = flatbuffers.Table(self._bytes, int.from_bytes(self._bytes[:4], "little"))

    def _offset(self, field: int) -> int:
        return int(self._table.Offset(4 + 2 * field))

    def number(self, field: int, dtype: str = "<i4") -> int:
        offset = self._offset(field)
        return int(np.frombuffer(self._bytes, dtype, 1, self._table.Pos + offset)[0]) if offset else 0

    def vector(self, field: int, dtype: str = "u1") -> Array:
        offset = self._offset(field)
        place = (self._table.VectorLen(offset), self._table.Vector(offset)) if offset else (0, 0)
        return np.frombuffer(self._bytes, dtype, *place)

    def strings(self, field: int) -> list[bytes]:
        start = self._table.Vector(self._offset(field))
        return [self._table.String(start + 4 * position) for position in range(len(self.vector(field, "<u4")))]

    def trie(self, field: int, *roots: tuple[bytes, int]) -> dict[bytes, int]:
        """The keys and values of a double array of Darts-clone, where a child is at its parent's base xor its byte."""
        units = self.vector(field, "<u4").astype(np.int64)
        bases = (np.arange(len(units)) ^ (units >> 10 << ((units & 0x200) >> 6))).tolist()
        listed, children = units.tolist(), collections.defaultdict(list)
        for node, unit in enumerate(listed):
            if unit & 0xFF and not unit & _IS_VALUE:
                children[node ^ (unit & 0xFF)].append((bytes([unit & 0xFF]), node))
        level, values, size = [(b"", 0), *roots], dict[bytes, int](), 0
        while level:  # nodes may be shared, so a small array can have many keys
            check_text(size := size + sum((len(key) + _BYTES_A_KEY) * len(children[bases[n]]) for key, n in level))
            level = [(key + byte, child) for key, node in level for byte, child in children[bases[node]]]
            values |= {key: listed[bases[node]] & ~_IS_VALUE for key, node in level if listed[node] & _HAS_VALUE}
        return values


@contextlib.contextmanager
def reading(model: Array) -> Iterator[Fields]:
    try:
        yield Fields(model)
    except (struct.error, IndexError, TypeError, ValueError) as error:
        raise InvalidArgumentError(f"this op's model is not the flatbuffer that it takes: {error}") from None
