"""Shows errors, and checks them against the `expected-error` comments of a test."""

from __future__ import annotations

import re
from dataclasses import dataclass

from graphkiln._formats.text import as_text, decompressed, read_file
from graphkiln.ir.errors import OpError

_EXPECTATION = re.compile(r"//\s*expected-error\s*(?:@([+-]\d+|above|below))?\s*\{\{(.*)\}\}")
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_EXCERPT_WIDTH = 160


def printable(text: str) -> str:
    """`text` with the characters that would steer a terminal, or that cannot be encoded, written as escapes."""
    return _UNPRINTABLE.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def format_error(error: OpError, text: str | None = None) -> str:
    """The message. For a position in a file, whose `text` is read if not given, also the line and a caret."""
    location = error.location
    if location is None or not location.line or location.node:
        return printable(f"error: {error.message}")
    message = printable(f"{location.describe()}: error: {error.reason}")
    lines = (_reread(location.file) if text is None else text).split("\n")
    if location.line > len(lines) or not lines[location.line - 1].strip():
        return message
    start = max(0, location.column - _EXCERPT_WIDTH // 2) if location.column > _EXCERPT_WIDTH else 0
    line = lines[location.line - 1].replace("\t", " ")
    before = printable(line[start : location.column - 1])
    return f"{message}\n{printable(line[start : start + _EXCERPT_WIDTH])}\n{' ' * len(before)}^"


def _reread(file: str) -> str:
    try:
        return as_text(decompressed(read_file(file), file)) or ""
    except OpError:
        return ""


@dataclass(frozen=True)
class _Expectation:
    written_at: int
    line: int
    words: str


def _expectations(text: str) -> list[_Expectation]:
    lines = text.split("\n")
    found = []
    for number, line in enumerate(lines, 1):
        if match := _EXPECTATION.search(line):
            target = number
            if match[1] in ("above", "below"):
                step = 1 if match[1] == "below" else -1
                while 0 < target <= len(lines) and _EXPECTATION.search(lines[target - 1]):
                    target += step
            else:
                target += int(match[1] or 0)
            found.append(_Expectation(number, target, match[2]))
    return found


def unmet_expectations(text: str, file: str, error: OpError | None) -> list[str]:
    """A complaint for each `expected-error` in `text` that `error` is not, and for `error` if none expects it."""
    expectations = _expectations(text)
    met = []
    if error is not None and error.location is not None:
        lines = {leaf.line for leaf in error.location.leaves()}
        met = [item for item in expectations if item.line in lines and item.words in error.reason]
    complaints = [format_error(error, text)] if error is not None and not met else []
    return complaints + [
        f'{file}:{item.written_at}:1: error: expected error "{item.words}" was not produced'
        for item in expectations
        if item not in met
    ]
