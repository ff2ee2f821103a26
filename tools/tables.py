"""Reads a table of numbers from CSV or plain text."""

from __future__ import annotations

import csv
import re
import warnings
from collections.abc import Iterable, Sequence

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.location import Location
from graphkiln.tools.numbers import decimal_mark, read_number

_ROWS_SAMPLED = 1000
_WORD = re.compile(r"(?i)\b(?!(nan|inf|infinity|true|false|e[-+]?\d+)\b)[^\W\d]")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A|##)")  # a spreadsheet's #DIV/0! is a bad value, not a comment


def read_table(text: str, path: str) -> Array:
    """Rows of numbers, split at tabs, semicolons, commas or blanks. Comments, headings and an index are skipped."""
    lines = [(number, line.rstrip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in lines if line.strip(',;\t" ') and not _COMMENT.match(line.lstrip())]
    # A tab before the first line alone is an empty cell; otherwise blanks there only indent.
    keeps_tab = len(lines) > 1 and lines[0][1].startswith("\t") and not lines[1][1].startswith("\t")
    lines = [(number, line if keeps_tab and not at else line.lstrip()) for at, (number, line) in enumerate(lines)]
    body = "\n".join(line for _, line in lines if not _WORD.search(line))
    delimiter = next((mark for mark in "\t;|," if mark in (body or text)), None)
    rows: list[list[int | float]] = []
    split = [
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if delimiter else line.split()
        for _, line in lines
    ]
    heading, *below = split or [[]]
    if below and not heading[0] and len(heading) == len(below[0]) and below[0][0] and _is_heading(heading[1:]):
        lines, split = lines[1:], [cells[1:] for cells in below]  # pandas and R give the index no name
    elif numbers_the_columns(heading, (cell for cells in below[:_ROWS_SAMPLED] for cell in cells)):
        warnings.warn(f"{path} begins with 0, 1, which is taken as the header that pandas writes", stacklevel=1)
        lines, split = lines[1:], below
    marks = decimal_mark(cell for cells in split[:_ROWS_SAMPLED] for cell in cells) or ".,"
    for (number, line), cells in zip(lines, split):
        while cells and not cells[-1].strip():
            cells.pop()
        values = [_number(cell, marks) for cell in cells]
        if not rows and _WORD.search(line) and all(isinstance(value, ValueError) for value in values):
            continue
        position = Location(file=path, line=number, column=1)
        if problem := next((value for value in values if isinstance(value, ValueError)), None):
            raise InvalidArgumentError(f"{problem}; write numbers as in 1234.5", position)
        if rows and len(values) != len(rows[0]):
            raise InvalidArgumentError(
                f"this row has {len(values)} numbers, but the first has {len(rows[0])}", position
            )
        rows.append([value for value in values if not isinstance(value, ValueError)])
    if not rows:
        raise InvalidArgumentError(f"{path} has no numbers")
    return np.array(rows)


def counts_up(cells: Sequence[str]) -> bool:
    return list(cells) == list(map(str, range(len(cells))))


def numbers_the_columns(cells: Sequence[str], below: Iterable[str]) -> bool:
    """Whether this is pandas' header for unnamed columns: over an index, or over rows with no bare integer."""
    if not counts_up(cells):
        return not cells[0] and counts_up(cells[1:])
    are_fractions = [bool(re.search(r"[.,eE]", cell)) for cell in below]
    return len(cells) > 1 and bool(are_fractions) and all(are_fractions)


def _is_heading(cells: Sequence[str]) -> bool:
    return counts_up(cells) or all(isinstance(_number(cell, ".,"), ValueError) for cell in cells)


def _number(cell: str, marks: str) -> int | float | ValueError:
    try:
        return read_number(cell, marks)
    except ValueError as error:
        return error
