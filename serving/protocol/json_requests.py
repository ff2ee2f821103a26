"""Reads the bodies of REST requests. Whatever the bytes, it gives arrays or raises one of our errors."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple, TypeAlias

import msgspec
import numpy as np

from graphkiln._formats.schema import Proto
from graphkiln._formats.text import open_text
from graphkiln._serving.protocol.bounds import HIGHEST_RANK, MOST_CONTAINERS
from graphkiln._serving.protocol.messages import DEFAULT_SIGNATURE, serving_class
from graphkiln._serving.protocol.tensor_protos import example_batch
from graphkiln._spec import TensorSpec
from graphkiln.dialects.tf import dtypes
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.ir.types import DType, dtype_of

Document: TypeAlias = dict[str, Any]

_TOO_DEEP = f"JSON Parse error: The document is nested too deeply; a tensor may have at most {HIGHEST_RANK} axes"
_SHOWN_CHARACTERS = 256
_RESPELLED = {"Inf": "Infinity", "-NaN": "NaN"}
_ODD_NUMBER = re.compile(r"Inf\b|-NaN")
_STRING_OR_ODD_NUMBER = re.compile(rf'"(?:[^"\\]|\\.)*+"?|{_ODD_NUMBER.pattern}')
_TYPES_BY_KIND: dict[str, set[type]] = {"f": {int, float}, "i": {int}, "u": {int}, "b": {bool}, "O": {str, dict}}
_TYPE_NAMES = {type(None): "Null", dict: "Object", list: "Array", str: "String", int: "Number", float: "Number"}
_FEATURE_KINDS = {bool: "int64", int: "int64", float: "float", str: "bytes", dict: "bytes"}


class PredictBody(NamedTuple):
    feeds: dict[str, Array]
    by_rows: bool
    """Whether it had `instances`, so that the reply must have `predictions`."""


def parse_predict(body: bytes, signature: Sequence[TensorSpec]) -> PredictBody:
    """`signature` is a model's inputs. Their shapes are not checked here."""
    return predict_body(read_document(body), signature)


def parse_predict_for(body: bytes, signatures: Mapping[str, Sequence[TensorSpec]]) -> tuple[str, PredictBody]:
    """The name of the signature that the body asks for, and its feeds; there are none if `signatures` lacks it."""
    document = read_document(body)
    name = _signature_name(document)
    return name, predict_body(document, signatures[name]) if name in signatures else PredictBody({}, by_rows=False)


def parse_example_request(body: bytes, most_bytes: int) -> tuple[str, Array]:
    """The name of the signature that a classify or regress body asks for, and its input."""
    document = read_document(body)
    return _signature_name(document), example_batch(*parse_examples(document), most_bytes)


def read_document(body: bytes) -> Document:
    if len(body) > MOST_CONTAINERS and body.count(b"[") + body.count(b"{") > MOST_CONTAINERS:
        raise InvalidArgumentError(f"JSON Parse error: The document has more than {MOST_CONTAINERS} lists and objects")
    try:
        document = msgspec.json.decode(body)
    except (msgspec.DecodeError, ValueError, RecursionError):
        document = _read_leniently(body)
    if not isinstance(document, dict):
        raise _bad_value(document, "Is not object")
    return document


def _read_leniently(body: bytes) -> Any:
    """For what the quick parser refuses: NaN and Infinity, a byte-order mark, UTF-16, raw bytes and trailing ones."""
    try:
        with open_text([body], "JSON Parse error: the body", errors="surrogateescape") as stream:
            text = stream.read()
        if not text.strip():
            raise InvalidArgumentError("JSON Parse error: The document is empty")
        if _ODD_NUMBER.search(text):
            text = _STRING_OR_ODD_NUMBER.sub(lambda found: _RESPELLED.get(found[0], found[0]), text)
        document, end = json.JSONDecoder().raw_decode(text, len(text) - len(text.lstrip()))
        if "{" in text[end:]:  # as in JSON Lines, whose other requests would be lost in silence
            raise json.JSONDecodeError("A second document follows the first", text, end)
        return document
    except json.JSONDecodeError as error:
        raise InvalidArgumentError(
            f"JSON Parse error: {error.msg.removesuffix(' at')} at offset: {error.pos}"
        ) from None
    except RecursionError:
        raise InvalidArgumentError(_TOO_DEEP) from None
    except ValueError:
        raise InvalidArgumentError("JSON Parse error: Number too big to be stored in double") from None


def _signature_name(document: Document) -> str:
    name = document.get("signature_name", "")
    if not isinstance(name, str):
        raise _bad_value(document, "not formatted correctly. 'signature_name' key must be a string value.")
    return name or DEFAULT_SIGNATURE


def predict_body(document: Document, signature: Sequence[TensorSpec]) -> PredictBody:
    inputs = {spec.name or "": dtype_of(spec.dtype) for spec in signature}
    if "instances" in document and "inputs" in document:
        raise _bad_value(
            document, "Not formatted correctly expecting only one of 'inputs' or 'instances' keys to exist"
        )
    if "instances" in document:
        return PredictBody(_from_rows(_filled_list(document, "instances"), inputs), by_rows=True)
    if "inputs" in document:
        return PredictBody(_from_columns(document["inputs"], inputs), by_rows=False)
    raise InvalidArgumentError("Missing 'inputs' or 'instances' key")


def _filled_list(document: Document, key: str) -> list[Any]:
    items = document[key]
    if not isinstance(items, list):
        raise _bad_value(document, f"Expecting '{key}' to be an list/array")
    if not items:
        raise _bad_value(document, f"No values in '{key}' array")
    return items


def _is_named(value: Any) -> bool:
    return isinstance(value, dict) and not _is_base64(value)


def _is_base64(value: dict[str, Any]) -> bool:
    return len(value) == 1 and isinstance(value.get("b64"), str)


def full_name(key: str, names: Mapping[str, object]) -> str:
    """A frozen graph's tensor `x:0` may be called `x`."""
    return f"{key}:0" if key not in names and f"{key}:0" in names else key


def _only_input(inputs: Mapping[str, DType], complaint: str) -> str:
    if len(inputs) != 1:
        reason = "multiple input tensors required as per tensorinfo_map" if inputs else "the signature has no inputs"
        raise InvalidArgumentError(f"{complaint} as {reason}")
    return next(iter(inputs))


def _from_columns(value: Any, inputs: Mapping[str, DType]) -> dict[str, Array]:
    if not _is_named(value):
        value = {_only_input(inputs, "inputs is a plain value/list, but expecting an object"): value}
    given = {full_name(key, inputs): item for key, item in value.items()}
    if missing := [name for name in inputs if name not in given]:
        raise InvalidArgumentError(f"Missing named input: {missing[0]} in 'inputs' object.")
    return {name: _tensor(given[name], dtype) for name, dtype in inputs.items()}


def _from_rows(rows: list[Any], inputs: Mapping[str, DType]) -> dict[str, Array]:
    if not _is_named(rows[0]):
        name = _only_input(inputs, "instances is a plain list, but expecting list of objects")
        return {name: _stacked(rows, inputs[name], "")}
    named = []
    for position, row in enumerate(rows):
        if not _is_named(row):
            raise InvalidArgumentError(f"Expecting object but got list at item {position} of input list")
        named.append(row if row.keys() == inputs.keys() else _renamed(row, position, inputs))
    return {name: _stacked([row[name] for row in named], dtype, f" key: {name}") for name, dtype in inputs.items()}


def _renamed(row: dict[str, Any], position: int, inputs: Mapping[str, DType]) -> dict[str, Any]:
    renamed = {full_name(key, inputs): item for key, item in row.items()}
    if unknown := [key[:_SHOWN_CHARACTERS] for key in renamed if key not in inputs]:
        raise _bad_row(position, f" key: {unknown[0]}", f"JSON object: does not have named input: {unknown[0]}")
    if len(renamed) != len(inputs) or len(renamed) != len(row):
        raise InvalidArgumentError(
            f"Failed to process element: {position} of 'instances' list. JSON object: {_shown(row)} "
            f"keys must be equal to: {','.join(sorted(inputs))}"
        )
    return renamed


def _stacked(rows: list[Any], dtype: DType, key: str) -> Array:
    try:
        return _tensor(rows, dtype)
    except InvalidArgumentError as error:
        fault = error
    # Bisection finds the first bad row at the speed of the good path, however many rows come before it.
    low, high = 0, len(rows)
    while high - low > 1:
        middle = (low + high) // 2
        try:
            _tensor([rows[0], *rows[low:middle]], dtype)
            low = middle
        except InvalidArgumentError:
            high = middle
    try:
        expected, found = (list(_tensor(rows[position], dtype).shape) for position in (0, low))
    except InvalidArgumentError as error:
        raise _bad_row(low, key, error.reason) from None
    raise _bad_row(low, key, fault.reason if expected == found else f"Expecting shape {expected} but got: {found}")


def _bad_row(position: int, key: str, reason: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        f"Failed to process element: {position}{key} of 'instances' list. Error: INVALID_ARGUMENT: {reason}"
    )


def _tensor(value: Any, dtype: DType) -> Array:
    """Flattens one level at a time, so that no Python code runs for each number."""
    if dtype.kind not in _TYPES_BY_KIND:
        raise UnimplementedError(f"Conversion of JSON Value: {_shown(value)} to type: {dtypes.tf_name(dtype)}")
    shape: list[int] = []
    items = [value]
    while items and type(items[0]) is list:
        if len(shape) == HIGHEST_RANK:
            raise InvalidArgumentError(_TOO_DEEP)
        if set(map(type, items)) != {list}:
            odd = next(item for item in items if type(item) is not list)
            raise _bad_value(odd, f"found at incorrect level: {len(shape) + 1} in the JSON DOM. Expected a list")
        size = len(items[0])
        if set(map(len, items)) != {size}:
            found = next(len(item) for item in items if len(item) != size)
            raise InvalidArgumentError(
                f"Encountered list at unexpected size: {found} at level: {len(shape)} expected size: {size}"
            )
        shape.append(size)
        items = items[0] if len(items) == 1 else list(chain.from_iterable(items))
    return _vector(items, dtype, len(shape)).reshape(shape)


def _vector(items: list[Any], dtype: DType, rank: int) -> Array:
    allowed, kinds = _TYPES_BY_KIND[dtype.kind], list(map(type, items))
    if odd_kinds := set(kinds) - allowed:
        odd = items[min(map(kinds.index, odd_kinds))]
        if type(odd) is list:
            raise InvalidArgumentError(f"Encountered list at unexpected level: {rank} expected < {rank}")
        raise _wrong_type(odd, dtype)
    if dtype.kind == "O":
        return np.array(list(map(_string, items)), object)
    try:
        with np.errstate(over="ignore"):  # a number past the range of a float type is infinite
            wide = np.array(items, np.float64 if dtype.is_float else dtype.numpy)
            return wide.astype(dtype.numpy, copy=False)
    except OverflowError:
        too_low = dtype.is_integer and min(items) < np.iinfo(dtype.numpy).min
        raise _wrong_type(min(items) if too_low else max(items, key=abs if dtype.is_float else None), dtype) from None


def _string(value: str | dict[str, Any]) -> bytes:
    if isinstance(value, str):
        try:
            return value.encode(errors="surrogateescape")
        except UnicodeEncodeError:
            raise InvalidArgumentError("JSON Parse error: The surrogate pair in string is invalid") from None
    if not _is_base64(value):
        raise _bad_value(value, "not formatted correctly for base64 data")
    digits = "".join(value["b64"].split()).rstrip("=")  # the `base64` command wraps its lines
    try:
        return base64.b64decode(digits + "=" * (-len(digits) % 4), altchars=b"-_", validate=True)
    except ValueError:
        raise InvalidArgumentError("Unable to base64 decode") from None


def parse_examples(document: Document) -> tuple[list[bytes], bytes]:
    """The serialised `tf.Example`s of a classify or regress request, and their context."""
    context = _example(document["context"]) if "context" in document else b""
    if "examples" not in document:
        raise _bad_value(document, "When method is classify or regress, key 'examples' is expected and was not found")
    return list(map(_example, _filled_list(document, "examples"))), context


def _example(features: Any) -> bytes:
    if not isinstance(features, dict):
        raise InvalidArgumentError(f"Example must be JSON object but got JSON {_type_name(features)}")
    example = serving_class("Example")()
    for name, content in features.items():
        try:
            _fill_feature(example.features.feature[name], name, content if isinstance(content, list) else [content])
        except (ValueError, OverflowError, SystemError):
            raise InvalidArgumentError(
                f"Feature: {_shown(name)} has an invalid name, or an integer out of range. Only int64_t is supported."
            ) from None
    serialized: bytes = example.SerializeToString()
    return serialized


def _fill_feature(feature: Proto, name: str, values: list[Any]) -> None:
    """The first literal decides the kind: 1 is an int64 and 1.0 a float."""
    kind = None
    for value in values:
        if type(value) not in _FEATURE_KINDS or _is_named(value):
            raise InvalidArgumentError(f"Feature: {name} has element with unexpected JSON type: {_type_name(value)}")
        kind = kind or _FEATURE_KINDS[type(value)]
        if _FEATURE_KINDS[type(value)] != kind:
            raise InvalidArgumentError(f"Unexpected element type in feature: {name} expecting type: {kind}")
    if kind == "bytes":
        feature.bytes_list.value.extend(map(_string, values))
    elif kind == "int64":
        feature.int64_list.value.extend(map(int, values))
    elif kind == "float":
        feature.float_list.value.extend(values)


def _type_name(value: Any) -> str:
    return str(value) if isinstance(value, bool) else _TYPE_NAMES[type(value)]


def _wrong_type(value: Any, dtype: DType) -> InvalidArgumentError:
    return _bad_value(value, f"Type: {_type_name(value)} is not of expected type: {dtypes.tf_name(dtype)}")


def _bad_value(value: Any, complaint: str) -> InvalidArgumentError:
    return InvalidArgumentError(f"JSON Value: {_shown(value)} {complaint}")


def _shown(value: Any) -> str:
    """The start of a value's JSON. The encoder is lazy, so the size and depth of the rest do not matter."""
    text = ""
    for piece in json.JSONEncoder().iterencode(value):
        text += piece[: _SHOWN_CHARACTERS + 1]
        if len(text) > _SHOWN_CHARACTERS:
            return text[:_SHOWN_CHARACTERS] + "..."
    return text
