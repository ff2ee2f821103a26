"""Reads a table, for `--records` and `--input`. Each line is in a record, is bad, or is reported as passed over."""

from __future__ import annotations

import csv
import itertools
import operator
import re
import warnings
from collections.abc import Iterator, Sequence
from typing import Any, TextIO

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.tools.readers.numbers import decimal_mark, is_missing, is_number
from graphkiln.tools.scoring.fields import Field, Needs, plain, position_of
from graphkiln.tools.scoring.source import EMPTY, Bad, Reading, Source
from graphkiln.tools.scoring.table_layout import COMMENT, LayoutFinder, cells_of, counts_up
from graphkiln.tools.scoring.values import feeds_of

_TOTALS = ("total", "totals", "grandtotal", "sum")
_LINES_SAMPLED = 1000
_LONGEST_CELL = 1 << 26
_BLANKS = " \t\r\n\x1a\xa0"


class TableSource(Source):
    def __init__(self, name: str, needs: Needs, text: TextIO, reading: Reading) -> None:
        super().__init__(name, needs)
        csv.field_size_limit(_LONGEST_CELL)
        self._text, self._sample = text, list(itertools.islice(text, _LINES_SAMPLED))
        finder = LayoutFinder(needs, self._sample, reading.delimiter)
        if (layout := finder.find()) is None:
            raise self._misfit(finder.widest_row())
        self._layout, self._body = layout, self._sample[layout.first_line :]
        absent = [field for field, positions in layout.positions.items() if not positions]
        self.require_present(list(layout.positions), absent, layout.header, "column")
        self._positions = {field: positions for field, positions in layout.positions.items() if positions}
        self._numeric = {i for field, positions in self._positions.items() if field.dtype != object for i in positions}
        self._kept = [self._kept_position(name) for name in needs.kept]
        self._least_width = max([*self._kept, *itertools.chain(*self._positions.values())]) + 1
        self._marks = reading.decimal or self._decimal_marks()

    @property
    def width(self) -> int:
        return self._layout.width

    def _misfit(self, names: Sequence[str]) -> OpError:
        fields = self.needs.fields_for(names)
        wanted = ", ".join(map(self.needs.describe, fields))
        if len(fields) == 1 and fields[0].dtype != object:
            wanted += f", nor just {fields[0].size} columns of numbers" if fields[0].size else ", nor any numbers"
        return self.lacks(wanted, names, "column")

    def _kept_position(self, name: str) -> int:
        if (position := position_of(name, self._layout.header)) is None:
            raise self.lacks(f"'{name}' to keep", self._layout.header, "column")
        return position

    def _decimal_marks(self) -> str:
        """Between semicolons the decimal mark is often a comma, so `1.234` cannot be taken as it looks."""
        rows = (cells_of(line, self._layout.delimiter) for line in self._body)
        shown = decimal_mark(row[i] for row in rows for i in self._numeric if i < len(row))
        return shown or (",." if self._layout.delimiter == ";" else ".,")

    def _has_bare_quotes(self) -> bool:
        """Most programs that write tabs quote nothing, so that a quote is just a part of the text."""
        lines = [line for line in self._body if line.strip()]
        if self._layout.delimiter != "\t" or any(line.count("\t") + 1 != self._layout.width for line in lines):
            return False
        try:
            return len(list(csv.reader(lines, delimiter="\t", strict=True))) != len(lines)
        except csv.Error:
            return True

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        self._pass_over_the_top()
        width, header, is_padded = self._layout.width, self._layout.header, self._layout.is_padded
        row: list[str] | Bad = []
        for row, line in self._rows():
            # Most rows are plainly records, and are told from the rest without a call.
            if isinstance(row, Bad) or (
                len(row) == width and row[0].strip() and row != header and not is_padded and row[0][0] not in "#`"
            ):
                yield row, line
            elif reason := self._why_no_record(row):
                self.pass_over(line, reason)
            elif not self._fits(row):
                problem = f"this row has {len(row)} cells, but the table has {width} columns"
                yield Bad(InvalidArgumentError(problem)), line
            else:
                yield [cell.strip() for cell in row] if is_padded else row, line
        if not isinstance(row, Bad) and any(plain(cell) in _TOTALS for cell in row[:2]):
            warnings.warn(f"{self.name} seems to end in a row of totals, which is taken as a record", stacklevel=1)

    def _pass_over_the_top(self) -> None:
        layout = self._layout
        for index, line in enumerate(self._sample[: layout.first_line]):
            if not layout.header or index + 1 < layout.first_line:
                self.pass_over(index + 1, "text above the table" if line.strip(_BLANKS + layout.delimiter) else EMPTY)
            elif not layout.is_by_name:
                self.pass_over(index + 1, "a header that does not name the input, which takes the columns in order")
        if not layout.header and layout.width > 2 and counts_up(cells_of(self._body[0], layout.delimiter)):
            warnings.warn(f"{self.name} begins with 0, 1, 2, which is taken as a record and not a header", stacklevel=1)

    def _rows(self) -> Iterator[tuple[list[str] | Bad, int]]:
        """A quote that is not closed spoils one line: the lines that it took in are read again."""
        layout, line = self._layout, self._layout.first_line + 1
        is_spaced = layout.is_padded or any(f'{layout.delimiter} "' in x for x in self._sample[: layout.first_line + 1])
        quote = None if self._has_bare_quotes() else '"'
        unread, taken = self._body[::-1], list[str]()

        def lines() -> Iterator[str]:
            while text := unread.pop() if unread else self._text.readline():
                taken.append(text)
                if '"' not in text:
                    yield text
                elif len(taken) == 1 and 0 in self._numeric and COMMENT.match(text):
                    yield text.replace('"', "")
                else:
                    yield _without_padding(text, layout.delimiter) if is_spaced and quote else text

        while True:
            try:
                for row in csv.reader(
                    lines(), delimiter=layout.delimiter, skipinitialspace=is_spaced, quotechar=quote, strict=True
                ):
                    if len(taken) > 1:
                        self._check_spanned(row, taken, line)
                    yield row, line
                    line += len(taken)
                    taken.clear()
                return
            except csv.Error as error:
                yield Bad(InvalidArgumentError(f"the quotes are not balanced ({error})")), line
                unread += taken[:0:-1]
                line += 1
                taken.clear()

    def _check_spanned(self, row: Sequence[str], lines: Sequence[str], first: int) -> None:
        """A later stray quote may close a stray one, and the lines between them then still look like records."""
        rows = [line.split(self._layout.delimiter.strip(" ") or None) for line in lines[1:] if line.strip()]
        alike = list(filter(self._fits, rows))
        numbers = ([cells[i].strip(_BLANKS + '"') for i in self._numeric] for cells in alike)
        records = sum(any(cells) and all(is_number(x) or is_missing(x) for x in cells) for cells in numbers)
        if not self._fits(row) or (self._layout.width > 1 and 2 * records > max(len(rows), 2)):
            raise csv.Error(f"a cell would take in the lines up to {first + len(lines) - 1}")
        if 2 * len(alike) > len(rows) and (records or len(alike) > 1 or not self._numeric):
            self.pass_over(first + 1, "the rest of a quoted cell; check its quotes", len(lines) - 1)

    def _fits(self, row: Sequence[str]) -> bool:
        return len(row) >= self._least_width and not any(cell.strip() for cell in row[self._layout.width :])

    def _why_no_record(self, row: list[str]) -> str | None:
        layout = self._layout
        # With one column, `""` is how an empty value is written, and a word may well be the header's.
        is_alone = layout.width == len(row) == 1 and not layout.is_padded
        if is_alone and (not row[0] or (not self._numeric and plain(row[0]))):
            return None
        filled = [i for i, cell in enumerate(row) if cell.strip(_BLANKS)]
        if not filled:
            return EMPTY
        cannot_be_record = len(row) < layout.width or 0 in self._numeric or row[0].startswith("```")
        lacks_numbers = filled == [0] and any(x.dtype != object and not x.is_optional for x in self._positions)
        if COMMENT.match(row[0]) and (cannot_be_record or lacks_numbers):
            return "a comment"
        is_header = layout.header and list(map(plain, row[: layout.width])) == list(map(plain, layout.header))
        return "the header again" if is_header and not all(map(is_number, row)) else None

    def feeds(self, records: Sequence[Any]) -> dict[str, Array]:
        columns: dict[Field, Sequence[Any]] = {}
        for field, positions in self._positions.items():
            cells = list(map(operator.itemgetter(*positions), records))
            columns[field] = [cell or None for cell in cells] if field.is_optional and field.dtype == object else cells
        return feeds_of(self.needs, columns, len(records), self._marks)

    def kept(self, records: Sequence[Any]) -> list[Sequence[Any]]:
        return [[row[position] for row in records] for position in self._kept]


def _without_padding(line: str, delimiter: str) -> str:
    """The strict reader takes no blanks after a closing quote."""
    return re.sub(rf'("(?:[^"]|"")*+")(?: +(?={re.escape(delimiter)}|\s*\Z))?', r"\1", line)
