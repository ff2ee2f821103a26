"""Writes the bodies of REST replies."""

from __future__ import annotations

import base64
import itertools
import json
import operator
from collections.abc import Mapping
from typing import Any

import msgspec
import numpy as np

from graphkiln._serving.protocol.bounds import MOST_CONTAINERS
from graphkiln._serving.protocol.tensor_protos import content_bytes
from graphkiln.dialects.tf import dtypes
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, OpError, ResourceExhaustedError
from graphkiln.ir.types import dtype_of, format_shape

_HTTP_STATUSES = {1: 499, 3: 400, 4: 504, 5: 404, 6: 409, 7: 403, 8: 429, 9: 400, 10: 409, 11: 400, 12: 501, 14: 503}
_HTTP_STATUSES |= {16: 401}
_LONGEST_MESSAGE = 2000
_BYTES_FOR_EACH_ITEM = 4
_MOST_STRINGS_MEASURED = 1 << 17
"""More make a large reply, however short they are."""
_FEW_NUMBERS = 24
"""Up to here, formatting numbers one by one is quicker than NumPy's calls."""
_POWERS_OF_TEN = np.array([float(10**power) for power in range(23)])
"""Those that a double holds exactly."""


def http_status(error: OpError) -> int:
    return _HTTP_STATUSES.get(error.error_code, 500)


def message_of(error: OpError) -> str:
    """A message may quote a request, so it is cut short and made valid text."""
    return error.message[:_LONGEST_MESSAGE].encode(errors="backslashreplace").decode()


def error_reply(error: OpError) -> bytes:
    return msgspec.json.encode({"error": message_of(error)})


def reply_size(*arrays: Array) -> int:
    """About how many bytes their JSON takes. Empty lists cost the model no memory, so they are bounded here."""
    size = 0
    for array in arrays:
        lists = sum(itertools.accumulate(array.shape[:-1], operator.mul))
        if not array.size and lists > MOST_CONTAINERS:
            raise ResourceExhaustedError(
                f"the JSON of an empty result of shape {format_shape(array.shape)} has over {MOST_CONTAINERS} lists"
            )
        size += _BYTES_FOR_EACH_ITEM * (lists + array.size)
        if array.dtype == object and array.size <= _MOST_STRINGS_MEASURED:
            size += content_bytes(array)
    return size


def predict_reply(outputs: Mapping[str, Array], *, by_rows: bool) -> bytes:
    if by_rows:
        _require_rows(outputs)
    values = {name: _listed(array, as_base64=name.endswith("_bytes")) for name, array in outputs.items()}
    content: Any = values
    if len(values) == 1:
        (content,) = values.values()
    elif by_rows:
        content = [dict(zip(values, row)) for row in zip(*values.values())]
    return _dumped({"predictions" if by_rows else "outputs": content}, *outputs.values())


def classify_reply(labels: Array, scores: Array) -> bytes:
    return _dumped({"results": [list(zip(*row)) for row in zip(_listed(labels), _listed(scores))]}, scores)


def regress_reply(values: Array) -> bytes:
    return _dumped({"results": _listed(values)}, values)


def _require_rows(outputs: Mapping[str, Array]) -> None:
    rows = None
    for name, array in outputs.items():
        if not array.ndim:
            raise InvalidArgumentError(f"Tensor name: {name} has no shape information; ask with 'inputs' instead")
        if rows not in (None, len(array)):
            raise InvalidArgumentError(
                f"Tensor name: {name} has inconsistent batch size: {len(array)} expecting: {rows}"
            )
        rows = len(array)


def _dumped(document: Mapping[str, Any], *arrays: Array) -> bytes:
    """The quick writer would turn NaN and the infinities into null."""
    if all(array.dtype.kind in "biuO" or np.isfinite(array).all() for array in arrays):
        return msgspec.json.encode(document)
    return json.dumps(document, separators=(",", ":")).encode()


def _listed(array: Array, *, as_base64: bool = False) -> Any:
    dtype = dtype_of(array.dtype)
    if dtype.kind == "c" or (dtype.kind == "O" and not all(isinstance(item, bytes) for item in array.flat)):
        name = dtypes.tf_name(dtype) if dtype.is_numeric else "variant"
        raise InvalidArgumentError(f"Failed to write JSON value for tensor type: {name}")
    if dtype.kind == "O":
        array = np.array([_text(item, as_base64) for item in array.flat], object).reshape(array.shape)
    elif dtype.is_float and dtype.size < 8:
        array = _decimals(array.astype(np.float32, copy=False).reshape(-1)).reshape(array.shape)
    return array.tolist()


def _text(item: bytes, as_base64: bool) -> str | dict[str, str]:
    """Bytes that are not UTF-8 have no other form in JSON than base64."""
    if not as_base64:
        try:
            return item.decode()
        except UnicodeDecodeError:
            pass
    return {"b64": base64.b64encode(item).decode()}


def _decimals(x: Array) -> Array:
    """The doubles that print as TensorFlow Serving prints floats: in 6 digits if those read back as `x`, else in 9."""
    with np.errstate(all="ignore"):
        wide = x.astype(np.float64)
        if len(x) <= _FEW_NUMBERS:
            return _formatted(wide)
        # An integer divided by an exact power of ten is the double nearest to that decimal.
        shift = 5 - np.floor(np.log10(np.abs(wide)))
        is_usual = (shift >= 0) & (shift < len(_POWERS_OF_TEN) - 3)
        scale = _POWERS_OF_TEN[np.where(is_usual, shift, 0).astype(np.intp)]
        short, long = np.rint(wide * scale) / scale, np.rint(wide * (scale * 1000)) / (scale * 1000)
        result: Array = np.where(short.astype(np.float32) == x, short, long)
        unusual = ~is_usual & (x != 0)
        if unusual.any():
            result[unusual] = _formatted(wide[unusual])
        return result


def _formatted(wide: Array) -> Array:
    values = wide.tolist()
    short = np.array([float(f"{value:.6g}") for value in values])
    return np.where(short.astype(np.float32) == wide, short, [float(f"{value:.9g}") for value in values])
