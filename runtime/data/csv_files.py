"""The dataset of the rows of CSV files."""

from __future__ import annotations

import itertools
import re
from collections.abc import Iterable, Iterator

from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.runtime.data.dataset import Dataset, Maker, Node, Stream
from graphkiln.runtime.data.files import from_files
from graphkiln.runtime.data.sources import slices_of
from graphkiln.runtime.host.arrays import objects

_ROWS_AT_ONCE = 256


def _rows(blocks: Iterable[bytes], delimiter: bytes, quotes: bool) -> Iterator[bytes]:
    """A line end inside a quoted field belongs to the field."""
    mark = re.escape(delimiter)
    field = (rb'(?:"(?:[^"]|"")*+"|(?!"))' if quotes else b"") + rb"[^\r\n%s]*+" % mark
    row = re.compile(rb"(%s(?:%s%s)*+)(?:\r\n|\n|\r(?!\Z))" % (field, mark, field))
    data = b""
    for block in blocks:
        data, position = data + block, 0
        while found := row.match(data, position):
            yield found[1]
            position = found.end()
        data = data[position:]
    if data:
        yield data.removesuffix(b"\r")


def _csv_rows(node: Node) -> Dataset:
    from graphkiln.runtime.host.parsing.records import decode_csv  # only now, since it imports protobuf

    delimiter, quotes, defaults = (
        node.scalar("field_delim"),
        node.scalar("use_quote_delim"),
        node.operands["record_defaults"],
    )
    selected, excluded = (
        [int(i) for x in node.operands.get(name, ()) for i in x.flat] for name in ("select_cols", "exclude_cols")
    )
    if len(delimiter) != 1:
        raise InvalidArgumentError("field_delim should be only 1 char")
    if selected and (
        excluded or len(selected) != len(defaults) or selected != sorted(set(selected)) or selected[0] < 0
    ):
        raise InvalidArgumentError("select_cols must be one increasing index for each output, without exclude_cols")
    if excluded:
        selected = sorted(set(range(len(defaults) + len(excluded))).difference(excluded))[: len(defaults)]

    def decoded(rows: list[bytes]) -> Stream:
        columns = decode_csv(
            objects(rows),
            *defaults,
            delimiter=delimiter,
            quotes=quotes,
            missing=node.scalar("na_value"),
            selected=selected,
        )
        return slices_of(columns, len(rows))

    def read(blocks: Iterator[bytes], name: str, _: int) -> Stream:
        rows = (row or b'""' * quotes for row in _rows(blocks, delimiter, quotes))  # an empty line is one empty field
        if node.scalar("header") and next(rows, None) is None:
            raise InvalidArgumentError(f"Can't read header of file {name}")
        count = 0
        while some := list(itertools.islice(rows, _ROWS_AT_ONCE)):
            try:
                yield from decoded(some)
            except OpError:
                for number, row in enumerate(some, count + 1):
                    try:
                        yield from decoded([row])
                    except OpError as error:
                        yield type(error)(f"{name}, record {number}: {error.reason.replace(' in record 0', '')}")
            count += len(some)

    return from_files(node, read)


MAKERS: dict[str, Maker] = {"csv": _csv_rows}
