"""Writes rows as Parquet or Arrow, a group at a time."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.tools.scoring.writers import Writer

_GROUP_BYTES = 4 << 20
_GROUP_BATCHES = 256


@contextlib.contextmanager
def _fitting(what: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OverflowError, UnicodeError) as error:
        raise InvalidArgumentError(f"Arrow cannot hold {what} ({error}); write JSON") from None


class Arrow(Writer):
    """The first group settles each column's type, since one batch may show only nulls or empty lists."""

    is_arrow = True

    def __init__(self, stream: BinaryIO) -> None:
        super().__init__(stream)
        self._file: Any = None
        self._schema = pa.schema([])
        self._group: list[Any] = []
        self._bytes = 0

    def _open(self, schema: Any) -> Any:
        return pa.ipc.new_file(self._stream, schema)

    def write(self, columns: Mapping[str, Array]) -> None:
        """Nothing changes unless the whole batch fits, so that the rows before it can still be written."""
        arrays = {}
        for name, values in columns.items():
            with _fitting(f"'{name}' in one column"):
                column = _column(values) if isinstance(values, np.ndarray) else values
                arrays[name] = column.cast(self._type_of(name, column.type))
        table = pa.table(arrays)
        if table.schema != self._schema:
            with _fitting("the earlier rows in the types of the later"):
                self._group, self._schema = [earlier.cast(table.schema) for earlier in self._group], table.schema
        self._group.append(table)
        self._bytes += table.nbytes
        if self._bytes >= _GROUP_BYTES or len(self._group) >= _GROUP_BATCHES:
            self._flush()

    def _type_of(self, name: str, found: Any) -> Any:
        """Types with nothing in common are refused, since a cast would make a number of the text `007`."""
        common = pa.unify_schemas([self._schema, pa.schema({name: found})], promote_options="permissive")
        return (common if self._file is None else self._schema).field(name).type

    def _flush(self) -> None:
        with _fitting("these columns"):
            self._file = self._file or self._open(self._schema)
            if self._group:
                self._file.write_table(pa.concat_tables(self._group).combine_chunks())
        self._group, self._bytes = [], 0

    def finish(self) -> None:
        self._flush()
        self._file.close()

    def close(self) -> None:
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
