"""Reads a table of numbers from CSV or plain text."""

from __future__ import annotations

import csv
import re

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.location import Location
from graphkiln.tools.numbers import decimal_mark, read_number

_ROWS_SAMPLED = 1000
_WORD = re.compile(r"(?i)\b(?!(nan|inf|infinity|true|false|e[-+]?\d+)\b)[^\W\d]")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A|##)")  # a spreadsheet's #DIV/0! is a bad value, not a comment


def read_table(text: str, path: str) -> Array:
    """Rows of numbers, split at tabs, semicolons, commas or blanks. Comments and headings are skipped."""
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in lines if line.strip(',;\t"') and not _COMMENT.match(line)]
    body = "\n".join(line for _, line in lines if not _WORD.search(line))
    delimiter = next((mark for mark in "\t;|," if mark in (body or text)), None)
    rows: list[list[int | float]] = []
    split = [
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if delimiter else line.split()
        for _, line in lines
    ]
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


def _number(cell: str, marks: str) -> int | float | ValueError:
    try:
        return read_number(cell, marks)
    except ValueError as error:
        return error
