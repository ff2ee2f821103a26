"""Writes rows as Parquet or Arrow, a group at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.tools.scoring.writers import Writer

_GROUP_BYTES = 4 << 20
_GROUP_BATCHES = 256
_MISFITS = (pa.ArrowException, OverflowError, UnicodeError)


class Arrow(Writer):
    """The first group settles each column's type, since one batch may show only nulls or empty lists."""

    is_arrow = True

    def __init__(self, stream: BinaryIO) -> None:
        super().__init__(stream)
        self._file: Any = None
        self._types: dict[str, Any] = {}
        self._group: list[Any] = []
        self._bytes = 0

    def _open(self, schema: Any) -> Any:
        return pa.ipc.new_file(self._stream, schema)

    def write(self, columns: Mapping[str, Array]) -> None:
        arrays = {}
        for name, values in columns.items():
            try:
                arrays[name] = self._typed(name, _column(values) if isinstance(values, np.ndarray) else values)
            except _MISFITS as error:
                raise InvalidArgumentError(f"'{name}' does not fit one Arrow column ({error}); write .jsonl") from None
        self._group.append(pa.table(arrays))
        self._bytes += self._group[-1].nbytes
        if self._bytes >= _GROUP_BYTES or len(self._group) >= _GROUP_BATCHES:
            self._flush()

    def _typed(self, name: str, column: Any) -> Any:
        if (known := self._types.setdefault(name, column.type)) == column.type:
            return column
        if self._file is None:
            both = [pa.schema({name: type_}) for type_ in (known, column.type)]
            self._types[name] = known = pa.unify_schemas(both, promote_options="permissive").field(0).type
            at = list(self._types).index(name)
            self._group = [table.set_column(at, name, table[name].cast(known)) for table in self._group]
        return column.cast(known)

    def _flush(self) -> None:
        schema = pa.schema(self._types)
        self._file = self._file or self._open(schema)
        if self._group:
            self._file.write_table(pa.concat_tables(self._group).combine_chunks())
        self._group, self._bytes = [], 0

    def finish(self) -> None:
        self._flush()
        self._file.close()

    def abandon(self) -> None:
        if self._file is not None:  # left open, it would write to a closed stream when it is collected
            with contextlib.suppress(OSError, pa.ArrowException):
                self._file.close()


class Parquet(Arrow):
    def _open(self, schema: Any) -> Any:
        return pq.ParquetWriter(self._stream, schema)


def _column(array: Array) -> Any:
    """Each axis after the first is a level of lists. Strings are text if they are UTF-8."""
    column = pa.array(array.reshape(-1).tolist() if array.dtype == object else array.reshape(-1))
    with contextlib.suppress(pa.ArrowInvalid):
        column = column.cast(_as_text(column.type))
    for axis in range(array.ndim - 1, 0, -1):
        offsets = np.arange(np.prod(array.shape[:axis]) + 1) * array.shape[axis]
        column = pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), column)
    return column


def _as_text(type_: Any) -> Any:
    if pa.types.is_list(type_):
        return pa.list_(_as_text(type_.value_type))
    return pa.string() if type_ == pa.binary() else type_
