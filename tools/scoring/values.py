"""Turns the cells of a table, or values from JSON, into a model's feeds."""

from __future__ import annotations

import ast
import base64
import json
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphkiln._formats.schema import message_class
from graphkiln.ir.attributes import Array, text_to_bytes
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import TensorType, dtype_of, format_shape
from graphkiln.runtime.feeds import as_feed
from graphkiln.tools.readers.numbers import Ambiguous, is_missing, json_decoder, read_number
from graphkiln.tools.scoring.fields import Field, Needs

_QUOTED = re.compile(r"""'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+\"""")
_PRINTED_TEXTS = re.compile(rf"\s*\[\s*(?:(?:{_QUOTED.pattern})[\s,]*+)*+\]\s*")


def feeds_of(needs: Needs, columns: Mapping[Field, Sequence[Any]], count: int, marks: str = ".,") -> dict[str, Array]:
    """Each column has a value for each record: text, a number, None, or nested lists of those."""
    if {part for field in columns for part in field.parts or (field,)} == set(needs.tensors):
        feeds: dict[str, Array] = {}
        for field, values in columns.items():
            feeds |= _ragged(field, values) if field.parts else {field.name: _tensor(field, values, marks)}
        return feeds
    (only,) = needs.tensors
    return {only.name: _tensor(only, _examples(columns, count, marks), marks)}


def _ragged(field: Field, rows: Sequence[Any]) -> dict[str, Array]:
    flat, *levels = field.parts
    feeds = {}
    for level in levels:
        rows = [_listed(field, row) if isinstance(row, str) else row for row in rows]
        if not all(isinstance(row, list) for row in rows):
            raise InvalidArgumentError(f"there is no value for '{level.name}', nor a list for a ragged '{field.name}'")
        feeds[level.name] = np.cumsum([0, *map(len, rows)]).astype(level.dtype)
        rows = [item for row in rows for item in row]
    none = np.empty((0, *(extent or 0 for extent in flat.shape or ())), flat.dtype)
    return feeds | {flat.name: _tensor(flat, rows, ".") if rows else none}


def _tensor(field: Field, values: Sequence[Any], marks: str) -> Array:
    array = _plain_array(field, values, marks)
    if array is None:
        parsed = [_parsed(field, value, marks) for value in values]
        array = np.array(parsed, object)
        if any(item is None for item in array.flat):
            raise InvalidArgumentError(f"there is no value for '{field.name}'")
    if field.shape is not None and array.ndim != len(field.shape) + 1:
        try:
            array = array.reshape(len(values), *(-1 if extent is None else extent for extent in field.shape))
        except ValueError:
            found = f"got {array[0].size if array.ndim > 1 else 1} values"
            raise InvalidArgumentError(f"'{field.name}' takes the shape {format_shape(field.shape)}, {found}") from None
    return as_feed(array, TensorType(None, dtype_of(field.dtype)), field.name)


def _plain_array(field: Field, values: Sequence[Any], marks: str) -> Array | None:
    """The quick way, for numbers that are spelled as Python spells them."""
    if field.dtype == object:
        return np.array(values, object) if set(map(type, values)) == {bytes} else None
    first = values[0][0] if isinstance(values[0], tuple) else values[0]
    try:
        if not isinstance(first, str):
            array = np.array(values)
            return array if array.dtype.kind in ("biu" if field.dtype.kind in "iu" else "biuf") else None
        text = "".join(map("".join, values) if isinstance(values[0], tuple) else values)
        if "_" in text or (marks[0] != "." and "." in text):
            return None
        return np.array(values, np.int64 if field.dtype.kind in "biu" else np.float64)
    except (ValueError, OverflowError, TypeError):
        return None


def _parsed(field: Field, value: Any, marks: str) -> Any:
    """None stands for a value that is missing."""
    if isinstance(value, list | tuple):
        return [_parsed(field, item, marks) for item in value]
    try:
        if isinstance(value, str) and field.size != 1 and (items := _listed(field, value)) is not None:
            return _parsed(field, items, ".")
        return _string(value) if field.dtype == object else _number(value, marks)
    except Ambiguous as error:
        raise InvalidArgumentError(f"'{field.name}': {error}; give the decimal mark with --decimal") from None
    except ValueError as error:
        raise InvalidArgumentError(f"'{field.name}': {error}") from None


def _listed(field: Field, cell: str) -> list[Any] | None:
    """The items of a cell such as `[1, 2]`, also as Python and NumPy print them: `['a', 'b']` and `[1. 2.]`."""
    if not cell.lstrip().startswith("["):
        return None
    try:
        try:
            items = json_decoder([field.dtype]).decode(cell)
        except ValueError:
            if field.dtype == object:
                return list(map(ast.literal_eval, _QUOTED.findall(cell))) if _PRINTED_TEXTS.fullmatch(cell) else None
            quoted = re.sub(r"[^\s,\[\]]+", lambda number: json.dumps(number[0]), cell)
            items = json.loads(re.sub(r'(?<=["\]])\s+(?=["\[])', ",", quoted))
    except (ValueError, SyntaxError, RecursionError):
        return None
    return items if isinstance(items, list) else None


def _string(value: Any) -> bytes | None:
    if isinstance(value, str):
        return text_to_bytes(value)
    if isinstance(value, dict) and list(value) == ["b64"] and isinstance(value["b64"], str):
        return base64.b64decode(value["b64"], validate=True)
    if type(value) is int:
        return b"%d" % value
    if isinstance(value, bytes | None):
        return value
    raise ValueError(f"expected a string, got {str(value)[:40]}")


def _number(value: Any, marks: str) -> int | float | None:
    if isinstance(value, str):
        return None if is_missing(value) else read_number(value, marks)
    if isinstance(value, int | float | None):
        return value
    raise ValueError(f"expected a number, got {str(value)[:40]}")


def _flat(value: Any) -> list[Any]:
    return [leaf for item in value for leaf in _flat(item)] if isinstance(value, list) else [value]


def _examples(columns: Mapping[Field, Sequence[Any]], count: int, marks: str) -> list[bytes]:
    """A missing value leaves its feature out, so that the model's default holds."""
    examples = [message_class("Example")() for _ in range(count)]
    for field, values in columns.items():
        kind, key = {"O": "bytes_list", "f": "float_list"}.get(field.dtype.kind, "int64_list"), field.name
        quick = _plain_array(field, values, marks)
        for example, value in zip(
            examples, (_parsed(field, x, marks) for x in values) if quick is None else quick.tolist()
        ):
            if value is None:
                continue
            items = _flat(value)
            try:
                if kind == "int64_list":
                    items = [int(item) if isinstance(item, float) and item.is_integer() else item for item in items]
                getattr(example.features.feature[key], kind).value.extend(items)
            except (TypeError, ValueError, OverflowError):
                raise InvalidArgumentError(f"'{key}' takes {field.dtype.name} values, got {str(value)[:40]}") from None
    return [example.SerializeToString() for example in examples]
