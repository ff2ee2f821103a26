"""Reads the names of a classifier's classes, in the forms in which they are published."""

from __future__ import annotations

import ast
import csv
import io
import itertools
import json
import re
from typing import Any

from graphkiln._formats.text import decompressed, is_binary, open_text, read_file
from graphkiln.frontend.other_formats import reject_lfs_pointer
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.tools.scoring.fields import plain

_NUMBERED = re.compile(r'"?(\d{1,9})"?(?:\s*[,;:|]\s*|\.?\s+)(?:"([^"]+)"|(\S.*))')
_WORDNET_ID = re.compile(r"\An\d{8}[\s,:]+")
_NUMBERS = ("index", "classid", "labelid", "id", "number")
_NAMES = ("displayname", "name", "classname", "labelname", "label", "class")
_LINES_ABOVE_A_TABLE = 10


def read_labels(path: str, encoding: str | None) -> dict[int, str]:
    """By the number that the file gives each, or else by position."""
    data = decompressed(read_file(path), path)
    reject_lfs_pointer(data, path)
    if not encoding and is_binary(data):
        raise InvalidArgumentError(f"{path} is not text; --labels takes a name on each line, or JSON")
    with open_text([data], path, encoding) as stream:
        text = stream.read().strip("\ufeff\x1a \t\r\n")
    is_json = path.lower().endswith(".json") or re.match(r"""\{|\[\s*["'\[{]""", text)
    pairs = _from_json(text, path) if is_json else _from_table(text, path) or _from_lines(text, path)
    labels = {number: _WORDNET_ID.sub("", name) for number, name in pairs}
    if not labels or len(labels) < len(pairs):
        raise InvalidArgumentError(f"{path} has {'two labels with one number' if labels else 'no labels'}")
    return labels


def _from_json(text: str, path: str) -> list[tuple[int, str]]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        try:
            content = ast.literal_eval(text)  # as Python prints a dict
        except (ValueError, SyntaxError, TypeError, RecursionError):
            raise InvalidArgumentError(f"{path}: not JSON: {error}") from None
    table: dict[Any, Any] = {}
    if isinstance(content, dict | list):
        content = content.get("id2label", content) if isinstance(content, dict) else content
        table = content if isinstance(content, dict) else dict(enumerate(content))
    if all(type(number) is int for number in table.values()):
        table = {number: name for name, number in table.items()}
    names = {key: name[-1] if isinstance(name, list) and name else name for key, name in table.items()}
    if not all(str(key).isdecimal() and isinstance(name, str) for key, name in names.items()):
        raise InvalidArgumentError(f"{path} is neither a list of names nor a table of numbers and names")
    return [(int(key), name) for key, name in names.items()]


def _from_table(text: str, path: str) -> list[tuple[int, str]]:
    """Nothing, unless a header near the top has a column of numbers and one of names."""
    lines = io.StringIO(text, newline="").readlines()
    for (start, line), delimiter in itertools.product(enumerate(lines[:_LINES_ABOVE_A_TABLE]), ",;\t|"):
        header = [plain(cell) for cell in line.split(delimiter)]
        at, name_at = _column_of(_NUMBERS, header), _column_of(_NAMES, header)
        if at is None or name_at is None:
            continue
        rows = csv.reader(lines[start + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
        try:
            filled = (row for row in rows if plain("".join(row)) and list(map(plain, row)) != header)
            return [(int(row[at].strip().removesuffix(".0")), row[name_at].strip()) for row in filled]
        except (ValueError, IndexError, csv.Error):
            raise InvalidArgumentError(
                f"{path}, line {start + 1 + rows.line_num}: expected a number and a name"
            ) from None
    return []


def _column_of(headings: tuple[str, ...], header: list[str]) -> int | None:
    return next((header.index(heading) for heading in headings if heading in header), None)


def _from_lines(text: str, path: str) -> list[tuple[int, str]]:
    lines = [line for each in re.split(r"[\r\n]", text) if (line := each.strip())]
    numbered = [(int(match[1]), match[2] or match[3]) for line in lines if (match := _NUMBERED.fullmatch(line))]
    numbers = [number for number, _ in numbered]
    # Names such as `20 mph` begin with numbers too, but those do not count from the start.
    if 2 * len(numbers) <= len(lines) or min(numbers) > 1 or max(numbers) > 2 * len(numbers):
        return list(enumerate(lines))
    if odd := next((line for line in lines[1:] if not _NUMBERED.fullmatch(line)), None):  # the first may be a header
        raise InvalidArgumentError(f"{path}: the labels are numbered, but '{odd[:40]}' has no number")
    return numbered
