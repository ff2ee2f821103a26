"""Reads Parquet and Arrow files a few rows at a time, and only the columns that are needed."""

from __future__ import annotations

import contextlib
import itertools
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import DataLossError, FailedPreconditionError, InvalidArgumentError
from graphkiln.runtime.files.access import reporting
from graphkiln.tools.scoring.fields import Field, Needs, position_of
from graphkiln.tools.scoring.source import Source
from graphkiln.tools.scoring.values import feeds_of

_ROWS_READ = 1024
_BUFFER_BYTES = 1 << 18
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType)


@contextlib.contextmanager
def _blaming_the_rows() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, UnicodeError, OverflowError) as error:
        raise InvalidArgumentError(f"cannot read a value: {error}") from None


class ArrowSource(Source):
    """A record is a batch of the file and a row's index in it. With `keeps_arrow`, kept columns stay Arrow's."""

    unit = "row"

    def __init__(
        self, name: str, needs: Needs, kind: str, advance: Callable[[float], None], *, keeps_arrow: bool
    ) -> None:
        super().__init__(name, needs)
        self._kind, self._advance, self._keeps_arrow = kind, advance, keeps_arrow

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        numbers = itertools.count(1)
        with reporting(self.name), open(self.name, "rb") as file:
            try:
                for batch in self._parquet_batches(file) if self._kind == "PARQUET" else self._arrow_batches(file):
                    records = zip(itertools.repeat(batch), range(len(batch)))
                    yield from zip(records, numbers)
            except (pa.ArrowException, OSError) as error:
                raise DataLossError(f"{self.name} is damaged or cut short: {str(error).strip()}") from None

    def _parquet_batches(self, file: BinaryIO) -> Iterator[Any]:
        # Without the first two options, whole row groups or the whole file would be in memory.
        table = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True)
        size = os.path.getsize(self.name)
        for batch in table.iter_batches(_ROWS_READ, columns=self._choose(table.schema_arrow), use_threads=False):
            yield batch
            self._advance(size * len(batch) / table.metadata.num_rows)

    def _arrow_batches(self, file: BinaryIO) -> Iterator[Any]:
        reader = pa.ipc.open_file(file) if self._kind == "ARROW" else pa.ipc.open_stream(file)
        names = self._choose(reader.schema)
        for whole in map(reader.get_batch, range(reader.num_record_batches)) if self._kind == "ARROW" else reader:
            batch = whole.select(names)
            batch.validate(full=True)  # Arrow believes the offsets in a file
            yield batch
            self._advance(whole.get_total_buffer_size())

    def _choose(self, schema: Any) -> list[str]:
        """Matches the columns with the model's fields, and gives those to read."""
        names = [name for name in schema.names if not name.startswith("__index_level_")]  # pandas' unnamed index
        fields = self.needs.fields_for(names)
        found = {field: [names[at] for at in self.needs.positions(field, names)] for field in fields}
        if len(fields) == 1 and not found[only := fields[0]] and not self.needs.renamed:
            rest = [name for name in names if position_of(name, self.needs.kept) is None]
            found[only] = rest if len(rest) in (1, only.size) or only.size is None else []
            if found[only]:
                warnings.warn(f"{self.name} has no column '{only.name}', so that takes all in order", stacklevel=1)
        self.require_present(fields, [field for field in fields if not found[field]], names, "column")
        self._columns = {field: columns for field, columns in found.items() if columns}
        self._kept = []
        for name in self.needs.kept:
            if (at := position_of(name, names)) is None:
                raise self.lacks(f"'{name}' to keep", names, "column")
            self._kept.append(names[at])
        chosen = list(dict.fromkeys(itertools.chain(*self._columns.values(), self._kept)))
        if twice := [name for name in chosen if names.count(name) > 1]:
            raise FailedPreconditionError(f"{self.name} has two columns named '{twice[0]}'; rename one")
        return chosen

    @_blaming_the_rows()
    def feeds(self, records: Sequence[Any]) -> dict[str, Array]:
        table = _rows(records)
        columns: dict[Field, Any] = {}
        for field, names in self._columns.items():
            arrays = [_plain(table[name]) for name in names]
            parts = [_values(array, field) for array in arrays]
            is_flat = all(isinstance(part, np.ndarray) and part.ndim == 1 for part in parts)
            if len(parts) == 1:
                columns[field] = parts[0]
            elif is_flat and field.dtype.kind == "f":
                columns[field] = np.stack(parts, 1, dtype=field.dtype)
            elif is_flat and np.result_type(*parts).kind != "f":  # NumPy would join int64 and uint64 as floats
                columns[field] = np.stack(parts, 1)
            else:
                columns[field] = [list(row) for row in zip(*(array.to_pylist() for array in arrays))]
        return feeds_of(self.needs, columns, len(records))

    @_blaming_the_rows()
    def kept(self, records: Sequence[Any]) -> list[Sequence[Any]]:
        columns = [_decoded(column) for column in _rows(records).select(self._kept).columns] if self._kept else []
        return columns if self._keeps_arrow else [_plain(column).to_pylist() for column in columns]


def _rows(records: Sequence[Any]) -> Any:
    """The records follow each other, so they are a few slices."""
    slices, at = [], 0
    while at < len(records):
        batch, start = records[at]
        slices.append(batch.slice(start, len(records) - at))
        at += len(slices[-1])
    return pa.Table.from_batches(slices)


def _decoded(column: Any) -> Any:
    """Without dictionaries and string views. Arrow cannot look up views, which are the categories of Polars."""
    return column.cast(_usual(column.type, keeps_dictionaries=True)).cast(_usual(column.type, keeps_dictionaries=False))


def _usual(type_: Any, keeps_dictionaries: bool) -> Any:
    if pa.types.is_dictionary(type_):
        values = _usual(type_.value_type, keeps_dictionaries)
        return pa.dictionary(type_.index_type, values) if keeps_dictionaries else values
    if pa.types.is_large_list(type_):
        return pa.large_list(type_.value_field.with_type(_usual(type_.value_type, keeps_dictionaries)))
    return pa.large_string() if type_ == pa.string_view() else type_


def _plain(column: Any) -> Any:
    """One array, with text for the types that JSON lacks."""
    column = _decoded(column).combine_chunks()
    if pa.types.is_duration(column.type):
        return pc.binary_join_element_wise(column.cast(pa.string()), column.type.unit, " ")
    return column.cast(pa.string()) if pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type) else column


def _values(column: Any, field: Field) -> Any:
    """An array if the column is a full block of numbers that suit the field; otherwise Python's values."""
    flat, shape = column, [len(column)]
    while isinstance(flat.type, _LISTS) and not flat.null_count:
        lengths = pc.list_value_length(flat).unique().to_pylist()
        if len(lengths) != 1:
            break
        flat, shape = flat.flatten(), shape + lengths
    is_whole = pa.types.is_integer(flat.type) or pa.types.is_boolean(flat.type)
    suits = field.dtype.kind in "biuf" and (is_whole or (pa.types.is_floating(flat.type) and field.dtype.kind == "f"))
    if suits and not flat.null_count and not field.parts:
        return flat.to_numpy(zero_copy_only=False).reshape(shape)
    return column.to_pylist()
