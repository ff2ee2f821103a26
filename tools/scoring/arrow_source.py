"""Reads Parquet and Arrow files a few rows at a time, and only the columns that are needed."""

from __future__ import annotations

import contextlib
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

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
        with reporting(self.name), open(self.name, "rb") as file, self._checking():
            size, done = file.seek(0, 2), 0.0
            file.seek(0)
            for batch, share in self._batches(file):
                yield from zip(zip(itertools.repeat(batch), range(len(batch))), numbers)
                reached = file.tell() if share is None else done + share * size
                self._advance(reached - done)
                done = reached

    @contextlib.contextmanager
    def _checking(self) -> Iterator[None]:
        try:
            yield
        except (pa.ArrowException, OSError) as error:
            raise DataLossError(f"{self.name} is damaged or cut short: {str(error).strip()}") from None

    def _batches(self, file: Any) -> Iterator[tuple[Any, float | None]]:
        """Each with its share of the file, if that is known."""
        if self._kind == "PARQUET":
            # Without these two options, whole row groups or the whole file would be in memory.
            table = pq.ParquetFile(file, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True)
            for batch in table.iter_batches(_ROWS_READ, columns=self._choose(table.schema_arrow), use_threads=False):
                yield batch, len(batch) / table.metadata.num_rows
            return
        reader = pa.ipc.open_file(file) if self._kind == "ARROW" else pa.ipc.open_stream(file)
        names = self._choose(reader.schema)
        for batch in map(reader.get_batch, range(reader.num_record_batches)) if self._kind == "ARROW" else reader:
            (batch := batch.select(names)).validate(full=True)  # Arrow believes the offsets in a file
            yield batch, None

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
            parts = [_values(_plain(table[name]), field) for name in names]
            if len(parts) == 1:
                columns[field] = parts[0]
            elif all(isinstance(part, np.ndarray) and part.ndim == 1 for part in parts):
                columns[field] = np.stack(parts, 1, dtype=field.dtype if field.dtype.kind == "f" else None)
            else:
                columns[field] = list(map(list, zip(*(_plain(table[name]).to_pylist() for name in names))))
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
    if not pa.types.is_dictionary(column.type):
        return column.cast(pa.large_string()) if column.type == pa.string_view() else column
    if column.type.value_type == pa.string_view():  # as Polars writes them; Arrow cannot look such values up
        column = column.cast(pa.dictionary(column.type.index_type, pa.string()))
    return column.cast(column.type.value_type)


def _plain(column: Any) -> Any:
    """One array, with text for the types that JSON lacks."""
    column = _decoded(column).combine_chunks()
    if pa.types.is_duration(column.type):
        return pc.binary_join_element_wise(column.cast(pa.string()), column.type.unit, " ")
    return column.cast(pa.string()) if pa.types.is_temporal(column.type) or pa.types.is_decimal(column.type) else column


def _values(column: Any, field: Field) -> Any:
    """An array if the column is a full block of numbers that suit the field; otherwise Python's values."""
    flat, shape = column, [len(column)]
    while isinstance(flat.type, _LISTS) and not flat.null_count and len(lengths := _lengths(flat)) == 1:
        flat, shape = flat.flatten(), [*shape, lengths[0].as_py()]
    is_whole = pa.types.is_integer(flat.type) or pa.types.is_boolean(flat.type)
    suits = field.dtype.kind in "biuf" and (is_whole or (pa.types.is_floating(flat.type) and field.dtype.kind == "f"))
    if suits and not flat.null_count and not field.parts:
        return flat.to_numpy(zero_copy_only=False).reshape(shape)
    return column.to_pylist()


def _lengths(lists: Any) -> Any:
    return pc.list_value_length(lists).unique()
