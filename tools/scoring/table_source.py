"""Records in CSV. The separator and the header are those under which the columns fit the model."""

from __future__ import annotations

import csv
import io
import itertools
import operator
import re
import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.tools.numbers import Ambiguous, decimal_mark, read_number
from graphkiln.tools.scoring.fields import Field, Needs, plain, position_of
from graphkiln.tools.scoring.source import Bad, Reading, Source
from graphkiln.tools.scoring.values import feeds_of
from graphkiln.tools.tables import counts_up, numbers_the_columns

_DELIMITERS = ",\t;| "
_DECLARED = re.compile(r'(?i)"?sep=(.)"?[,;\t]*\s*')
_TOTALS = ("total", "totals", "grandtotal", "sum")
_LINES_SEARCHED = 50
_LINES_SAMPLED = 1000
_LONGEST_CELL = 1 << 26


@dataclass
class _Layout:
    delimiter: str
    first_line: int
    """The index of the line after the header."""
    header: list[str]
    """Empty if there is none."""
    width: int
    positions: dict[Field, list[int]]

    @property
    def is_padded(self) -> bool:
        """A header with blanks around its names shows that those around cells mean nothing."""
        return self.delimiter == " " or any(name != name.strip() for name in self.header)


def _cells(line: str, delimiter: str) -> list[str]:
    cells = next(
        csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter == " " or f'{delimiter} "' in line), []
    )
    while cells and not cells[-1].strip():
        cells.pop()
    return cells[1:] if delimiter == " " and cells[:1] == ["#"] else cells  # NumPy's header is a comment


def _is_number(cell: str) -> bool:
    try:
        read_number(cell)
    except ValueError as error:
        return isinstance(error, Ambiguous)
    return True


class TableSource(Source):
    def __init__(self, name: str, needs: Needs, text: io.TextIOBase, reading: Reading) -> None:
        super().__init__(name, needs)
        csv.field_size_limit(_LONGEST_CELL)
        self._text, self._sample = text, list(itertools.islice(text, _LINES_SAMPLED))
        declared = _DECLARED.fullmatch(self._sample[0])
        delimiters = reading.delimiter or (declared[1] if declared else _DELIMITERS)
        self._layout = layout = self._by_names(delimiters) or self._by_count(delimiters) or self._refuse(delimiters)
        absent = [field for field, positions in layout.positions.items() if not positions]
        self.require_present(list(layout.positions), absent, layout.header, "column")
        self._positions = {field: positions for field, positions in layout.positions.items() if positions}
        self._kept = [self._kept_position(name) for name in needs.kept]
        self._least_width = max([*self._kept, *itertools.chain(*self._positions.values())]) + 1
        self._marks = reading.decimal or self._decimal_marks()

    def _candidates(self, delimiters: str) -> Iterator[tuple[str, int, list[str]]]:
        for index, line in enumerate(itertools.islice(self._sample, _LINES_SEARCHED)):
            yield from ((mark, index, cells) for mark in delimiters if (cells := _cells(line, mark)))

    def _by_names(self, delimiters: str) -> _Layout | None:
        """The first line that names most of the fields. Blanks are the last resort, since a title has them too."""
        layouts: list[_Layout] = []
        for delimiter, index, cells in self._candidates(delimiters):
            try:
                positions = {field: self.needs.positions(field, cells) for field in self.needs.fields_for(cells)}
            except InvalidArgumentError:
                if delimiter != " " and not layouts:
                    raise
                continue
            if any(positions.values()) and not self._is_title(delimiter, index, cells):
                layouts.append(_Layout(delimiter, index + 1, cells, len(cells), positions))
        return max(layouts, key=lambda x: (sum(map(bool, x.positions.values())), x.delimiter != " "), default=None)

    def _is_title(self, delimiter: str, index: int, cells: Sequence[str]) -> bool:
        below = [row for line in self._sample[index + 1 :][:_LINES_SEARCHED] if (row := _cells(line, delimiter))]
        if delimiter == " " and any(len(row) != len(cells) or re.search("[,;\t|]", row[0]) for row in below[:2]):
            return True
        return len(cells) == 1 and (bool(re.search("[,;\t|]", cells[0])) or min(map(len, below), default=0) > 1)

    def _by_count(self, delimiters: str) -> _Layout | None:
        """The one input of numbers takes all columns in order, but for those that are kept and an unnamed index."""
        field, *others = self.needs.tensors
        if others or field.dtype == object or self.needs.renamed:
            return None
        headers: dict[str, tuple[int, list[str]]] = {}
        layouts: dict[str, _Layout] = {}
        candidates = list(self._candidates(delimiters))
        numbered = {index for mark, index, cells in candidates if self._numbers_the_columns(mark, index, cells)}
        for delimiter, index, cells in candidates:
            if delimiter in layouts:
                continue
            if (
                index in numbered
                or not any(map(_is_number, cells))
                or _is_worded(cells, self._sample[index], delimiter)
            ):
                headers[delimiter] = index, cells
                continue
            at, header = headers.get(delimiter, (0, []))
            is_prose = delimiter == " " or self._sample[at].startswith("# ")
            header = header if len(header) == len(cells) or (len(header) > len(cells) and not is_prose) else []
            left_out = {position_of(name, header) for name in self.needs.kept}
            width = len(header or cells)
            columns = [i for i in range(width) if i not in left_out and (header or cells)[i].strip()]
            layouts[delimiter] = _Layout(delimiter, index, header, width, {field: columns})
        fitting = [layout for layout in layouts.values() if field.size in (None, len(layout.positions[field]))]
        # A comma beside another separator is inside the numbers.
        best = min(fitting, key=lambda x: (x.first_line, x.width == 1, x.delimiter in ", "), default=None)
        first = _cells(self._sample[best.first_line], best.delimiter) if best and not best.header else []
        if len(first) > 2 and counts_up(first):
            warnings.warn(f"{self.name} begins with 0, 1, 2, which is taken as a record and not a header", stacklevel=1)
        return best

    def _numbers_the_columns(self, delimiter: str, index: int, cells: Sequence[str]) -> bool:
        if any(line.strip() for line in self._sample[:index]):
            return False
        below = self._sample[index + 1 :][:_LINES_SEARCHED]
        return numbers_the_columns(cells, (cell for line in below for cell in _cells(line, delimiter)))

    def _refuse(self, delimiters: str) -> _Layout:
        widest = max(
            self._candidates(delimiters.strip(" ") or delimiters), key=lambda x: len(x[2]), default=("", 0, [])
        )[2]
        fields = self.needs.fields_for(widest)
        wanted = ", ".join(map(self.needs.describe, fields))
        if len(fields) == 1 and fields[0].dtype != object and fields[0].size:
            wanted += f", nor just {fields[0].size} columns of numbers"
        raise self.lacks(wanted, widest, "column")

    def _kept_position(self, name: str) -> int:
        if (position := position_of(name, self._layout.header)) is None:
            raise self.lacks(f"'{name}' to keep", self._layout.header, "column")
        return position

    def _decimal_marks(self) -> str:
        """Between semicolons the decimal mark is often a comma, so `1.234` cannot be taken as it looks."""
        numeric = {i for field, positions in self._positions.items() if field.dtype != object for i in positions}
        rows = csv.reader(self._sample[self._layout.first_line :], delimiter=self._layout.delimiter)
        shown = decimal_mark(row[i] for row in rows for i in numeric if i < len(row))
        return shown or (",." if self._layout.delimiter == ";" else ".,")

    def _has_bare_quotes(self) -> bool:
        """Most programs that write tabs quote nothing, so that a quote is just a part of the text."""
        lines = [line for line in self._sample[self._layout.first_line :] if line.strip()]
        if self._layout.delimiter != "\t" or any(line.count("\t") + 1 != self._layout.width for line in lines):
            return False
        try:
            return len(list(csv.reader(lines, delimiter="\t", strict=True))) != len(lines)
        except csv.Error:
            return True

    def __iter__(self) -> Iterator[tuple[Any, int]]:
        layout, is_padded = self._layout, self._layout.is_padded
        lines: Iterable[str] = itertools.chain(self._sample[layout.first_line :], self._text)
        is_spaced = is_padded or any(f'{layout.delimiter} "' in line for line in self._sample[: layout.first_line])
        reader = csv.reader(
            lines, delimiter=layout.delimiter, skipinitialspace=is_spaced, strict=not is_padded,
            quotechar=None if self._has_bare_quotes() else '"',
        )  # fmt: skip
        start, width, header = layout.first_line + 1, layout.width, layout.header
        line, row = start, [""]
        while True:
            try:
                for row in reader:
                    # Most rows are plainly records, and are told from the rest without a call.
                    if len(row) == width and row[0].strip() and row != header and not is_padded and row[0][0] != "#":
                        yield row, line
                    elif (record := self._irregular(row)) is not None:
                        yield record, line
                    line = start + reader.line_num
                if any(plain(cell) in _TOTALS for cell in row[:2]):
                    warnings.warn(
                        f"{self.name} seems to end in a row of totals, which is taken as a record", stacklevel=1
                    )
                return
            except csv.Error as error:
                yield Bad(InvalidArgumentError(f"the quotes are not balanced ({error})")), line
                line = start + reader.line_num

    def _irregular(self, row: list[str]) -> list[str] | Bad | None:
        """None for an empty row, a comment or the header again."""
        layout = self._layout
        # With one column, `""` is how an empty value is written, and a word may well be the header's.
        if layout.width == len(row) == 1 and not layout.is_padded:
            is_text = next(iter(self._positions)).dtype == object
            if not row[0] or (is_text and plain(row[0])):
                return row
        filled = [cell for cell in row if cell.strip(" \t\x1a\xa0")]
        is_comment = len(filled) == 1 < layout.width and row[0].lstrip().startswith(("# ", "```"))
        if not filled or is_comment or (len(row) < layout.width and row[0].startswith("# ")):
            return None
        if layout.header and list(map(plain, row[: layout.width])) == list(map(plain, layout.header)):
            return None
        if len(row) < self._least_width or any(cell.strip() for cell in row[layout.width :]):
            return Bad(InvalidArgumentError(f"this row has {len(row)} cells, but the table has {layout.width} columns"))
        return [cell.strip() for cell in row] if layout.is_padded else row

    def feeds(self, records: Sequence[Any]) -> dict[str, Array]:
        columns: dict[Field, Sequence[Any]] = {}
        for field, positions in self._positions.items():
            cells = list(map(operator.itemgetter(*positions), records))
            columns[field] = [cell or None for cell in cells] if field.is_optional and field.dtype == object else cells
        return feeds_of(self.needs, columns, len(records), self._marks)

    def kept(self, records: Sequence[Any]) -> list[Sequence[Any]]:
        return [[row[position] for row in records] for position in self._kept]


def _is_worded(cells: Sequence[str], line: str, delimiter: str) -> bool:
    """Whether a line with a number in it is a title or a comment all the same."""
    return line.startswith("#") or (delimiter == " " and not _is_number(cells[0]))
