"""Reads a table of numbers from CSV or plain text."""

from __future__ import annotations

import csv
import re

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.location import Location

_DECIMAL_COMMA = re.compile(r"[-+]?\d*,\d+([eE][-+]?\d+)?\Z")
_WORD = re.compile(r"(?i)\b(?!(nan|inf|infinity|true|false|e[-+]?\d+)\b)[^\W\d]")
_COMMENT = re.compile(r"#(?![A-Z/0]+[!?]|N/A|##)")  # a spreadsheet's #DIV/0! is a bad value, not a comment
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2},\d{3}\Z")


def read_table(text: str, path: str) -> Array:
    """Rows of numbers, split at tabs, semicolons, commas or blanks. Comments and headings are skipped."""
    lines = [(number, line.strip()) for number, line in enumerate(text.split("\n"), 1)]
    lines = [(number, line) for number, line in lines if line.strip(',;\t"') and not _COMMENT.match(line)]
    body = "\n".join(line for _, line in lines if not _WORD.search(line))
    delimiter = next((mark for mark in "\t;|," if mark in (body or text)), None)
    rows: list[list[int | float]] = []
    for number, line in lines:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)) if delimiter else line.split()
        while cells and not cells[-1].strip():
            cells.pop()
        values = [_number(cell) for cell in cells]
        if not rows and _WORD.search(line) and all(value is None for value in values):
            continue
        position = Location(file=path, line=number, column=1)
        if None in values:
            cell = cells[values.index(None)]
            problem = "could mean thousands or a fraction" if _GROUPED.match(cell.strip()) else "is not a number"
            raise InvalidArgumentError(f"{cell[:40]!r} {problem}; write numbers as in 1234.5", position)
        if rows and len(values) != len(rows[0]):
            raise InvalidArgumentError(
                f"this row has {len(values)} numbers, but the first has {len(rows[0])}", position
            )
        rows.append([value for value in values if value is not None])
    if not rows:
        raise InvalidArgumentError(f"{path} has no numbers")
    return np.array(rows)


def _number(cell: str) -> int | float | None:
    text = cell.strip().lower().replace("\N{MINUS SIGN}", "-")
    if text in ("true", "false"):
        return text == "true"
    if _DECIMAL_COMMA.match(text) and not _GROUPED.match(text):
        text = text.replace(",", ".")
    for convert in (int, float):
        try:
            number: int | float = convert(text)
        except ValueError:
            continue
        return number
    return None
