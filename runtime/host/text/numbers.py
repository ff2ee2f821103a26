"""Numbers from text, and text from numbers."""

from __future__ import annotations

import contextlib
import math
import re
from collections.abc import Callable, Sequence
from decimal import Decimal

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.limits import check_allocation
from graphkiln.ir.types import F32, DType
from graphkiln.runtime.host.arrays import items_of, mapped, quoted
from graphkiln.runtime.host.dispatch import handles

_HEXADECIMAL = re.compile(rb"\s*[-+]?0x(?:[0-9a-f]+\.?[0-9a-f]*|\.[0-9a-f]+)(?:p[-+]?\d+)?\s*", re.IGNORECASE)
_NAN_WITH_PAYLOAD = re.compile(rb"\s*[-+]?nan\(\w*\)\s*", re.IGNORECASE)
_INTEGER = re.compile(rb"\s*([-+]?)0*(\d{1,20})\s*")
_BELOW_F32 = (1 << 29) - 1
"""The bits of an f64 that an f32 lacks."""


def _float(text: bytes) -> float | None:
    if _HEXADECIMAL.fullmatch(text):
        try:
            return float.fromhex(text.decode())
        except OverflowError:
            return -math.inf if text.lstrip().startswith(b"-") else math.inf
    try:
        return None if b"_" in text else float(text)
    except ValueError:
        return math.nan if _NAN_WITH_PAYLOAD.fullmatch(text) else None


def _integer(text: bytes, dtype: DType) -> int | None:
    found, limits = _INTEGER.fullmatch(text), np.iinfo(dtype.numpy)
    if found is None or (found[1] == b"-" and dtype.kind == "u"):
        return None
    number = int(found[1] + found[2])
    return number if limits.min <= number <= limits.max else None


def _rounded_once(wide: Array, texts: Sequence[bytes]) -> Array:
    """To f32. An f64 that is halfway between two of those may have been rounded there, so its text decides."""
    for position in (wide.view(np.int64) & _BELOW_F32 == _BELOW_F32 // 2 + 1).nonzero()[0]:
        if not _HEXADECIMAL.fullmatch(texts[position]):
            side = Decimal(texts[position].decode()).compare(Decimal(wide[position]))
            wide[position] = np.nextafter(wide[position], math.inf * int(side)) if side else wide[position]
    with np.errstate(over="ignore"):
        return wide.astype(np.float32)


def parse_numbers(texts: Sequence[bytes], dtype: DType, describe_failure: Callable[[int], str]) -> Array:
    """A vector of what TensorFlow reads: space around a number is allowed, and floats may be hexadecimal."""
    wide = np.float64 if dtype.is_float else dtype.numpy
    numbers = None
    if dtype.kind != "u" and b"_" not in b"".join(texts):  # Python then takes nothing that TensorFlow refuses
        with contextlib.suppress(ValueError, OverflowError):
            numbers = np.array(list(map(float if dtype.is_float else int, texts)), wide)
    if numbers is None:
        parsed = [_float(text) if dtype.is_float else _integer(text, dtype) for text in texts]
        if None in parsed:
            raise InvalidArgumentError(describe_failure(parsed.index(None)))
        numbers = np.array(parsed, wide)
    return _rounded_once(numbers, texts) if dtype == F32 else numbers


@handles("numbers.from_strings")
def from_strings(strings: Array, *, dtype: DType) -> list[Array]:
    texts = items_of(strings)

    def describe_failure(position: int) -> str:
        return f"StringToNumberOp could not correctly convert string: {quoted(texts[position])} (element {position})"

    return [parse_numbers(texts, dtype, describe_failure).reshape(strings.shape)]


def _printed(number: float, flag: bytes, width: bytes, conversion: bytes) -> bytes:
    """As C's printf, which unlike Python pads infinities with spaces and shows the sign of a NaN."""
    if math.isfinite(number):
        return (b"%" + flag + width + conversion) % number
    sign = b"-" if math.copysign(1, number) < 0 else flag if flag in b"+ " else b""
    return (b"%" + b"-" * (flag == b"-") + width + b"s") % (sign + (b"nan" if math.isnan(number) else b"inf"))


@handles("numbers.to_strings", as_bytes=["flag", "width", "conversion"])
def to_strings(x: Array, *, flag: bytes, width: bytes, conversion: bytes) -> list[Array]:
    """The attributes are the parts of a printf format."""
    check_allocation(x.size * (int(width or 0) + int(conversion[1:-1] or 0)), "the padded numbers")
    if x.dtype == bool:
        return [mapped((b"false", b"true").__getitem__, x)]
    if x.dtype == object or x.dtype.kind in "iu":
        return [mapped((b"%" + flag + width + conversion).__mod__, x)]
    if x.dtype.kind == "c":
        return [mapped(lambda z: b"(%s,%s)" % tuple(_printed(p, flag, width, conversion) for p in (z.real, z.imag)), x)]
    return [mapped(lambda number: _printed(number, flag, width, conversion), x)]


def shortest_exact(number: float, is_double: bool) -> bytes:
    """With 6 digits if they give an f32 back, and else 9; or with 15 and 17."""
    few, many = (15, 17) if is_double else (6, 9)
    text = b"%.*g" % (few, number)
    is_exact = (float(text) if is_double else float(np.float32(float(text)))) == number
    return text if is_exact else b"%.*g" % (many, number)


@handles("numbers.truth")
def truth(x: Array) -> list[Array]:
    """`ToBool`, for a tensor whose rank only run time tells."""
    return [np.array(bool(x.size if x.ndim else x.item()))]
