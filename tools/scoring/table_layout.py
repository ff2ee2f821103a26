"""Finds a table's separator and header from its first lines: they are those under which the columns fit the model."""

from __future__ import annotations

import csv
import re
from collections.abc import Sequence
from dataclasses import dataclass

from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.tools.readers.numbers import is_missing, is_number
from graphkiln.tools.scoring.fields import Field, Needs, position_of

COMMENT = re.compile(r"\s*(```|#(?![A-Z/0]+[!?]|N/A|#*[,;\t]|\d))")
"""A spreadsheet's `#DIV/0!` is a bad value, and `#1` is text."""
_DELIMITERS = ",\t;| "
_DECLARED = re.compile(r'(?i)"?sep=(.)"?[,;\t]*\s*')
_LINES_SEARCHED = 50


@dataclass
class Layout:
    delimiter: str
    first_line: int
    """The index of the first line that may be a record."""
    header: list[str]
    """Empty if there is none."""
    width: int
    positions: dict[Field, list[int]]
    is_by_name: bool = False

    @property
    def is_padded(self) -> bool:
        """A header with blanks around its names shows that those around cells mean nothing."""
        return self.delimiter == " " or any(name != name.strip() for name in self.header)


def cells_of(line: str, delimiter: str) -> list[str]:
    cells = next(
        csv.reader([line], delimiter=delimiter, skipinitialspace=delimiter == " " or f'{delimiter} "' in line), []
    )
    while cells and not cells[-1].strip():
        cells.pop()
    return cells[1:] if delimiter == " " and cells[:1] == ["#"] else cells  # NumPy's header is a comment


class LayoutFinder:
    def __init__(self, needs: Needs, lines: Sequence[str], delimiter: str | None) -> None:
        self.needs, self.lines = needs, lines
        declared = _DECLARED.fullmatch(lines[0])
        self._marks = delimiter or (declared[1] if declared else _DELIMITERS)
        start = next((i for i, line in enumerate(lines) if line.strip() and not COMMENT.match(line)), 0)
        self._candidates = [
            (mark, index, cells)
            for index, line in enumerate(lines[: start + _LINES_SEARCHED])
            for mark in self._marks
            if (cells := cells_of(line, mark))
        ]

    def find(self) -> Layout | None:
        named = self._by_names()
        if named is not None and not self._may_be_coincidence(named):
            return named
        counted = self._by_count()
        if named is None or counted is None:
            return named or counted
        first = cells_of(self.lines[counted.first_line], counted.delimiter)
        begins_in_a_title = counted.first_line < named.first_line and not all(map(is_number, first))
        return named if counted.width == 1 or begins_in_a_title else counted

    def widest_row(self) -> list[str]:
        rows = [cells for mark, _, cells in self._candidates if mark != " " or self._marks == " "]
        return max(rows, key=len, default=[])

    def _below(self, index: int, delimiter: str) -> list[list[str]]:
        return [row for line in self.lines[index + 1 :][:_LINES_SEARCHED] if (row := cells_of(line, delimiter))]

    def _by_names(self) -> Layout | None:
        """The first line that names most of the fields. Blanks are the last resort, since a title has them too."""
        layouts: list[Layout] = []
        for delimiter, index, cells in self._candidates:
            try:
                positions = {each: self.needs.positions(each, cells) for each in self.needs.fields_for(cells)}
            except InvalidArgumentError:
                if delimiter != " " and not layouts:
                    raise
                continue
            if any(positions.values()) and not self._is_title(delimiter, index, cells):
                layouts.append(Layout(delimiter, index + 1, cells, len(cells), positions, is_by_name=True))
        return max(layouts, key=lambda x: (sum(map(bool, x.positions.values())), x.delimiter != " "), default=None)

    def _is_title(self, delimiter: str, index: int, cells: Sequence[str]) -> bool:
        below = self._below(index, delimiter)
        if delimiter == " " and any(len(row) != len(cells) or re.search("[,;\t|]", row[0]) for row in below[:2]):
            return True
        return len(cells) == 1 and (bool(re.search("[,;\t|]", cells[0])) or min(map(len, below), default=0) > 1)

    def _may_be_coincidence(self, named: Layout) -> bool:
        """Whether one column has the name of an input that takes several, as `x` has in `x,y`."""
        (wanted, columns), *_ = named.positions.items()
        is_wider = wanted.size != 1 and (wanted.size is not None or named.width == 1)
        rows = self._below(named.first_line - 1, named.delimiter)
        return len(columns) == 1 and is_wider and not any("[" in cell for row in rows for cell in row)

    def _by_count(self) -> Layout | None:
        """The one input of numbers takes all columns in order, but for those that are kept and an unnamed index."""
        wanted, *others = self.needs.tensors
        if others or wanted.dtype == object or self.needs.renamed:
            return None
        headers: dict[str, tuple[int, list[str]]] = {}
        layouts: dict[str, Layout] = {}
        numbered = {index for mark, index, cells in self._candidates if self._numbers_the_columns(mark, index, cells)}
        for delimiter, index, cells in self._candidates:
            if delimiter in layouts:
                continue
            if index in numbered or not _is_data(cells, self.lines[index], delimiter):
                headers[delimiter] = index, cells
                continue
            at, header = headers.get(delimiter, (0, []))
            is_prose = delimiter == " " or self.lines[at].startswith("# ")
            header = header if len(header) == len(cells) or (len(header) > len(cells) and not is_prose) else []
            rows = [header] if header else [cells, *self._below(index, delimiter)]
            margin = min(next(i for i, cell in enumerate(row) if cell.strip()) for row in rows)
            left_out, width = {position_of(name, header) for name in self.needs.kept}, len(header or cells)
            columns = [i for i in range(margin, width) if i not in left_out]
            layouts[delimiter] = Layout(delimiter, at + 1 if header else index, header, width, {wanted: columns})
        fitting = [layout for layout in layouts.values() if wanted.size in (None, len(layout.positions[wanted]))]
        # A comma beside another separator is inside the numbers.
        return min(fitting, key=lambda x: (x.first_line, x.width == 1, x.delimiter in ", "), default=None)

    def _numbers_the_columns(self, delimiter: str, index: int, cells: Sequence[str]) -> bool:
        """Whether this is pandas' header for unnamed columns: over an index, or over rows with no bare integer."""
        if index != self._candidates[0][1]:
            return False
        if not counts_up(cells):
            return not cells[0] and counts_up(cells[1:])
        are_fractions = [bool(re.search(r"[.,eE]", cell)) for row in self._below(index, delimiter) for cell in row]
        return len(cells) > 1 and bool(are_fractions) and all(are_fractions)


def counts_up(cells: Sequence[str]) -> bool:
    return list(cells) == list(map(str, range(len(cells))))


def _is_data(cells: Sequence[str], line: str, delimiter: str) -> bool:
    """A row of missing values or a spreadsheet's errors is data. A title or a comment is not, even with a number."""
    if COMMENT.match(line):
        return False
    is_void = all(is_missing(cell) or cell.strip()[0] in "#?" for cell in cells)
    return is_void or any(map(is_number, cells[:1] if delimiter == " " else cells))
