"""Turns the literals of MLIR text into strings, scalars and arrays. Errors are `ValueError`."""

from __future__ import annotations

import math
import re
from typing import Any

import numpy as np

from graphkiln.ir.attributes import Array, text_to_bytes
from graphkiln.ir.types import STRING, DType, TensorType

_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_NAMED_ESCAPES = {b"n": b"\n", b"t": b"\t", b'"': b'"', b"\\": b"\\"}


def unquote(literal: str) -> bytes:
    raw = text_to_bytes(literal[1:-1])
    return _ESCAPE.sub(_unescape, raw) if "\\" in literal else raw


def _unescape(match: re.Match[bytes]) -> bytes:
    if len(match[1]) == 2:
        return bytes([int(match[1], 16)])
    if match[1] not in _NAMED_ESCAPES:
        raise ValueError("unknown escape in a string")
    return _NAMED_ESCAPES[match[1]]


def scalar(literal: str | tuple[str, str], dtype: DType) -> Any:
    """One element of type `dtype`. A complex number is a pair, and a hexadecimal float gives its bits."""
    if isinstance(literal, tuple) == (dtype.kind == "c") and (literal[0][0] == '"') == (dtype == STRING):
        if isinstance(literal, str) and dtype == STRING:
            return unquote(literal)
        try:
            return _number(literal, dtype)
        except (ValueError, OverflowError):
            pass
    spelled = f"({', '.join(literal)})" if isinstance(literal, tuple) else literal
    raise ValueError(f"{spelled} is not a value of type {dtype}")


def _number(literal: str | tuple[str, str], dtype: DType) -> Any:
    if isinstance(literal, tuple):
        part = np.dtype(f"f{dtype.size // 2}")
        return np.array([_real(text, part) for text in literal], part).view(dtype.numpy)[0]
    if dtype.is_float:
        return _real(literal, dtype.numpy)
    number = {"true": 1, "false": 0}.get(literal)
    return dtype.numpy.type(int(literal, 16 if literal.startswith("0x") else 10) if number is None else number)


def _real(literal: str, dtype: np.dtype[Any]) -> Any:
    if literal.startswith("0x"):
        return np.array(int(literal, 16), f"u{dtype.itemsize}").view(dtype)[()]
    with np.errstate(over="ignore"):
        return dtype.type(float(literal))


def dense(elements: Any, type_: TensorType) -> Array:
    """The array for `dense<elements> : type`: empty, one repeated value, nested lists or hexadecimal bytes."""
    shape = tuple(dim for dim in type_.dims() if isinstance(dim, int))
    dtype = type_.dtype
    if not type_.is_static or not (dtype.is_numeric or dtype == STRING):
        raise ValueError("a dense constant needs a static shape and a numeric or string element type")
    if elements is None:
        if math.prod(shape):
            raise ValueError("dense<> is for tensors with no elements")
        return np.empty(shape, dtype.numpy)
    if isinstance(elements, list):
        items = elements
        for extent in shape[1:]:
            if any(not isinstance(item, list) or len(item) != extent for item in items):
                raise ValueError(f"the elements do not have the shape {list(shape)}")
            items = [inner for item in items for inner in item]
        if shape[:1] != (len(elements),) or any(isinstance(item, list) for item in items):
            raise ValueError(f"the elements do not have the shape {list(shape)}")
        return np.array([scalar(item, dtype) for item in items], dtype.numpy).reshape(shape)
    if dtype != STRING and elements[:3] == '"0x':
        raw = np.frombuffer(bytes.fromhex(elements[3:-1]), np.uint8)
        if dtype.kind == "b" and raw.size != math.prod(shape):
            raw = np.unpackbits(raw, bitorder="little")[: math.prod(shape)]
        if raw.size not in (dtype.size, dtype.size * math.prod(shape)):
            raise ValueError(f"{raw.size} bytes do not fill a tensor of shape {list(shape)} and type {dtype}")
        values = raw != 0 if dtype.kind == "b" else raw.view(dtype.numpy)
        return np.broadcast_to(values[0], shape) if values.size == 1 else values.reshape(shape)
    return np.broadcast_to(np.array(scalar(elements, dtype), dtype.numpy), shape)
