"""Reads numbers as people and spreadsheets write them. A spelling with two readings is refused, not guessed."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from decimal import Decimal
from typing import Any

import numpy as np

_PLAIN = re.compile(r"(?a)[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?|[-+]?(nan|inf|infinity)")
_DRESSED = re.compile(r"(?a)([-+(]?) *[$€£¥₹]? *(-?)([\d.,][\d.,' ]*?)(e[-+]?\d+)? *(%|[$€£¥₹]?) *([-)]?)")
_LOOKALIKES = str.maketrans("\u2212\u2013\u2019\u00a0\u202f\u2009", "--'   ", "\x1a\u200b\u200e\u200f\ufeff")
_LOOKALIKES |= {code + 0xFEE0: code for code in range(0x21, 0x7F)}  # the full-width forms
_TRUTHS = {"true": 1, "false": 0, "yes": 1, "no": 0}
_MISSING = frozenset({"", "na", "n/a", "#n/a", "null", "none", "\\n", "-"})
_DIGITS = {
    mark: re.compile(rf"(\d*|[1-9]\d{{0,2}}([{other}' ])(?:\d{{2,3}}\2)*\d{{3}})(?:[{mark}](\d*))?")
    for mark, other in (".,", ",.")
}


class Ambiguous(ValueError):
    """The number depends on which mark is the decimal one."""


class _Rounded(float):
    """The nearest float to a fraction, where every float is whole."""

    def is_integer(self) -> bool:
        return False


def exact_number(text: str) -> int | float:
    """As `float(text)`, but an integer of 64 bits keeps its last digits, however it is spelled."""
    if not 2**52 <= abs(number := float(text)) <= 2**64:
        return number
    exact = Decimal(text)
    return int(exact) if exact == int(exact) else _Rounded(number)


def json_decoder(dtypes: Iterable[np.dtype[Any]]) -> json.JSONDecoder:
    """For values of these types. Reading exactly is several times slower, so it is for those that need it."""
    is_wide = any(dtype.kind in "iu" and dtype.itemsize == 8 for dtype in dtypes)
    return json.JSONDecoder(parse_float=exact_number if is_wide else None)


def is_missing(text: str) -> bool:
    """Whether this is how a database, R or a spreadsheet says that there is no number."""
    return text.strip().lower() in _MISSING


def is_number(text: str) -> bool:
    try:
        read_number(text)
    except ValueError as error:
        return isinstance(error, Ambiguous)
    return True


def read_number(text: str, marks: str = ".,") -> int | float:
    """`marks` are those that may be the decimal one. With two, `1.234` is a fraction if the point comes first."""
    written, text = text.strip()[:40], text.translate(_LOOKALIKES).strip().lower().removeprefix("'")
    if text in _TRUTHS:
        return _TRUTHS[text]
    if _PLAIN.fullmatch(text) and (marks[0] == "." or "." not in text):
        return int(text) if text.lstrip("+-").isdigit() else exact_number(text)
    readings = {reading for mark in marks if (reading := _with_mark(text, mark)) is not None}
    if len(readings) > 1:
        raise Ambiguous(f"{written!r} could mean thousands or a fraction")
    if not readings:
        raise ValueError(f"{written!r} is not a number" + (f" with the decimal mark '{marks}'" if marks == "," else ""))
    return readings.pop()


def _with_mark(text: str, mark: str) -> int | float | None:
    dressed = _DRESSED.fullmatch(text)
    digits = dressed and _DIGITS[mark].fullmatch(dressed[3].strip())
    if not dressed or not digits or not (digits[1] or digits[3]):
        return None
    opening, minus, _, exponent, unit, closing = dressed.groups()
    signs = opening + minus + closing
    if signs not in ("", "+", "-", "()"):
        return None
    whole, sign = re.sub(r"\D", "", digits[1]) or "0", "-" if signs in ("-", "()") else ""
    if digits[3] is None and not exponent and unit != "%":
        return int(sign + whole)
    number = exact_number(f"{sign}{whole}.{digits[3] or 0}{exponent or ''}")
    return float(Decimal(repr(number)).scaleb(-2)) if unit == "%" else number


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The mark that some of these numbers must have as their decimal one, unless others must have the other."""
    shown: set[str] = set()
    for cell in cells:
        if "." in shown and _PLAIN.fullmatch(cell):  # it can show nothing else, and this is much quicker
            continue
        text = cell.translate(_LOOKALIKES).strip().lower()
        if len(possible := [mark for mark in ".," if _with_mark(text, mark) is not None]) == 1:
            shown.update(possible)
    return shown.pop() if len(shown) == 1 else None
