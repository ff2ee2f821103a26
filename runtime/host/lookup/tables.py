"""The host calls on lookup tables. A handle is a scalar that holds the table itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkiln.dialects.tf.dtypes import tf_name
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import I32, I64, STRING, DType
from graphkiln.runtime.executable import Handler
from graphkiln.runtime.host.arrays import objects, only_item, quoted
from graphkiln.runtime.host.dispatch import handles, prepares
from graphkiln.runtime.host.lookup.table_kinds import DenseTable, FixedTable, Table
from graphkiln.runtime.host.text.numbers import parse_numbers
from graphkiln.runtime.state.resources import Resources

_WHOLE_LINE, _LINE_NUMBER = -2, -1


def table_in(handle: Array) -> Table:
    table = handle.item() if handle.size == 1 else handle
    if not isinstance(table, Table):
        raise InvalidArgumentError(f"expected the handle of a table, got {type(table).__name__}")
    return table


@prepares("tables.open_table")
def open_table(
    resources: Resources, *, kind: str, name: tuple[str, ...], dtypes: tuple[DType, DType],
    value_shape: tuple[int, ...], buckets: int, load_factor: float,
) -> Handler:  # fmt: skip
    """A table with no name is new at every call."""

    def make(empty: Array | None = None, deleted: Array | None = None) -> Table:
        if empty is not None:
            return DenseTable(empty.copy(), deleted, dtypes[1], value_shape, buckets, load_factor)
        return (FixedTable if kind == "fixed" else Table)(*dtypes, value_shape)

    def handle(*reserved: Array) -> list[Array]:
        table = resources.shared(name, lambda: make(*reserved)) if name else make(*reserved)
        if (table.key_dtype, table.value_dtype) != dtypes:
            raise InvalidArgumentError(f"Conflicting key/value dtypes for the table {name[-1]}")
        return [objects([table], ())]

    return handle


def _filled(keys: Array, values: Array, dtypes: tuple[DType, DType], value_shape: tuple[int, ...]) -> Table:
    table = Table(*dtypes, value_shape)
    table.load(keys, values)
    return table


@prepares("tables.open_frozen")
def open_frozen(_: Resources, **contents: Any) -> Handler:
    handle = objects([_filled(**contents)], ())
    return lambda: [handle]


@prepares("tables.find_in_frozen")
def find_in_frozen(_: Resources, **contents: Any) -> Handler:
    table = _filled(**contents)
    return lambda wanted, default: [table.find(wanted, default)]


@handles("tables.find")
def find(handle: Array, keys: Array, default: Array) -> list[Array]:
    return [table_in(handle).find(keys, default)]


@handles("tables.size")
def size(handle: Array) -> list[Array]:
    return [np.array(len(table_in(handle)), np.int64)]


@handles("tables.export")
def export(handle: Array) -> Sequence[Array]:
    return table_in(handle).export()


@handles("tables.insert")
def insert(handle: Array, keys: Array, values: Array) -> list[Array]:
    table_in(handle).insert(keys, values)
    return []


@handles("tables.remove")
def remove(handle: Array, keys: Array) -> list[Array]:
    table_in(handle).remove(keys)
    return []


@handles("tables.load")
def load(handle: Array, keys: Array, values: Array) -> list[Array]:
    table_in(handle).load(keys, values)
    return []


def _lines(resources: Resources, filename: Array, count: int = -1) -> tuple[list[bytes], Callable[[int], str]]:
    """The first lines of a vocabulary, without carriage returns; and how to name one in a message."""
    if not (name := only_item(filename, "filename")):
        raise InvalidArgumentError("filename cannot be empty.")
    shown = name.decode(errors="replace")
    lines = resources.files.read(name).replace(b"\r", b"").split(b"\n")
    lines = lines if lines[-1] else lines[:-1]
    if len(lines) < count:
        raise InvalidArgumentError(f"Invalid vocab_size in {shown}: expected {count} but got {len(lines)}")
    lines = lines if count < 0 else lines[:count]
    if b"" in lines:
        raise InvalidArgumentError(f"Invalid content in {shown}: line {lines.index(b'') + 1} is empty")
    return lines, lambda position: f"line {position + 1} of {shown}"


@prepares("tables.load_text", as_bytes=["delimiter"])
def load_text(resources: Resources, *, columns: Sequence[int], count: int, delimiter: bytes, offset: int) -> Handler:
    def read_column(lines: list[bytes], place: Callable[[int], str], column: int, dtype: DType) -> Array:
        if column == _LINE_NUMBER:
            if dtype != I64:
                raise InvalidArgumentError(f"The index for line number requires int64, got {tf_name(dtype)}")
            return np.arange(offset, offset + len(lines))
        texts = lines
        if column != _WHOLE_LINE:
            rows = [line.split(delimiter) for line in lines]
            if (short := next((i for i, row in enumerate(rows) if len(row) <= column), None)) is not None:
                found = f"({quoted(lines[short])}) : expected at least {column + 1} got {len(rows[short])}"
                raise InvalidArgumentError(f"Invalid number of columns in {place(short)} {found}")
            texts = [row[column] for row in rows]
        if dtype == STRING:
            return objects(texts)
        numbers = parse_numbers(texts, dtype, lambda i: f"Field {quoted(texts[i])} in {place(i)} is not an {dtype}.")
        return numbers + offset if dtype == I32 else numbers  # as TensorFlow does, though not to int64

    def handler(handle: Array, filename: Array) -> list[Array]:
        table = table_in(handle)
        if not isinstance(table, FixedTable):
            raise InvalidArgumentError("only a HashTable can be initialised from a file")
        if not table.is_initialized:
            lines, place = _lines(resources, filename, count)
            dtypes = (table.key_dtype, table.value_dtype)
            table.load(*(read_column(lines, place, column, dtype) for column, dtype in zip(columns, dtypes)))
        return []

    return handler


@prepares("tables.remap_vocabulary")
def remap_vocabulary(resources: Resources, *, offset: int, count: int, old_count: int) -> Handler:
    def handler(new_file: Array, old_file: Array) -> list[Array]:
        old = _lines(resources, old_file, old_count)[0]
        numbers = FixedTable(STRING, I64)
        numbers.load(objects(old), np.arange(len(old)))
        remapping = numbers.find(objects(_lines(resources, new_file, offset + count)[0][offset:]), np.array(-1))
        return [remapping, np.array(np.count_nonzero(remapping >= 0), np.int32)]

    return handler
