"""Reads the values of inputs from files and from the command line."""

from __future__ import annotations

import io
import json
import math
import os
import re
import warnings
import zipfile
from typing import Any, TextIO

import numpy as np

from graphkiln._formats.file_kinds import IMAGES, kind_among
from graphkiln._formats.text import decompressed, is_binary, open_text, read_file, start_of
from graphkiln._spec import TensorSpec
from graphkiln.frontend.names import canonical_name
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError
from graphkiln.ir.location import Location
from graphkiln.ir.types import format_shape
from graphkiln.tools.readers.media import pixels_of, samples_of
from graphkiln.tools.readers.numbers import exact_number, json_decoder
from graphkiln.tools.scoring.fields import Needs
from graphkiln.tools.scoring.source import Bad, Reading
from graphkiln.tools.scoring.table_source import TableSource

GENERATED = ("random", "zeros", "ones")
_NUMPY = ("NPY", "ZIP")
_LIKE_A_FILE = re.compile(r"(?i).*\.(np[yz]|json|[ct]sv|txt|gz|png|jpe?g|gif|bmp|webp|tiff?|wav)\Z")


def literal(text: str) -> Any:
    """A number, a boolean or nested lists of them, as in JSON or Python; otherwise the text itself."""
    spellings = {"true": True, "false": False, "nan": float("nan"), "inf": float("inf"), "-inf": float("-inf")}
    if text.strip().lower() in spellings:
        return spellings[text.strip().lower()]
    for candidate in (text, f"[{text}]", text.replace("True", "true").replace("False", "false").replace("'", '"')):
        try:
            return json.loads(candidate, parse_float=exact_number) if text.strip() else text
        except ValueError:
            continue
    try:
        return exact_number(text)  # `.5` and `+1.`
    except ValueError:
        return text


def generate(kind: str, spec: TensorSpec) -> Array:
    """Made-up values, with 1 for each unknown extent. Random integers are 0 or 1, which index almost any table."""
    if spec.shape is None:
        raise InvalidArgumentError(f"the rank of '{spec.name}' is unknown; give its shape with --shape")
    shape = tuple(1 if extent is None else extent for extent in spec.shape)
    if spec.dtype == object:
        return np.full(shape, b"", object)
    if kind != "random":
        return np.full(shape, kind == "ones", spec.dtype)
    values = np.random.default_rng(list(os.fsencode(spec.name or ""))).random(shape)
    return np.asarray(np.round(values) if spec.dtype.kind in "biu" else values).astype(spec.dtype)


def read_value(text: str, spec: TensorSpec, reading: Reading) -> Any:
    """The value that `--input NAME=text` stands for."""
    path = os.path.expanduser(text)
    if os.path.exists(path):
        return _read_file(path, spec, reading)
    if text in GENERATED:
        return generate(text, spec)
    value = literal(text)
    if spec.dtype == object and not _LIKE_A_FILE.match(text):
        return _with_leading_axes(value if text.lstrip().startswith("[") else text, spec)
    if isinstance(value, str):
        raise NotFoundError(f"{text}: no such file, for the input '{spec.name}'")
    return value


def _with_leading_axes(value: Any, spec: TensorSpec) -> Any:
    """One string is a batch of one."""
    return np.array(value, object, ndmin=len(spec.shape or ())) if isinstance(value, str | bytes) else value


def read_archive(path: str) -> dict[str, Array]:
    arrays = _load_numpy(decompressed(read_file(path), path), path)
    if not isinstance(arrays, dict):
        raise InvalidArgumentError(f"{path} holds one array with no name; say whose it is, as in --input NAME={path}")
    return arrays


def _load_numpy(data: bytes, path: str) -> Array | dict[str, Array]:
    if not kind_among(data, _NUMPY):
        raise InvalidArgumentError(f"{path} is not a NumPy file; say whose value it is, as in --input NAME={path}")
    try:
        loaded = np.load(io.BytesIO(data), allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)
    except (ValueError, OSError, EOFError, zipfile.BadZipFile) as error:
        reason = "it holds pickled objects; save strings with dtype 'S'" if "pickle" in str(error) else error
        raise InvalidArgumentError(f"{path}: cannot read this NumPy file: {reason}") from None


def _read_file(path: str, spec: TensorSpec, reading: Reading) -> Any:
    raw = read_file(path)
    if spec.dtype == object and not kind_among(raw, _NUMPY) and not path.lower().endswith(".json"):
        return _with_leading_axes(raw, spec)  # an image to decode, or a serialised example
    data = decompressed(raw, path)
    if kind_among(data, _NUMPY):
        return _pick(_load_numpy(data, path), spec, path)
    if (kind := kind_among(data, (*IMAGES, "WAV"))) and is_binary(data):  # a table's first column may be BMI
        try:
            return samples_of(data, spec, reading)[0] if kind == "WAV" else pixels_of(data, spec, reading)
        except InvalidArgumentError as error:
            raise InvalidArgumentError(f"{path}: {error.reason}") from None
    start = start_of(data, path, reading.encoding).lstrip()
    if not start or (not reading.encoding and is_binary(data)):
        found = "not a file of numbers" if start else "empty"
        raise InvalidArgumentError(f"{path} is {found}; '{spec.name}' takes .npy, .npz, JSON, CSV, an image or WAV")
    with open_text([data], path, reading.encoding) as text:
        is_json = start.startswith(("[", "{")) or (path.lower().endswith(".json") and start[0] in "/`")
        if spec.dtype != object and not is_json:
            return _shaped(_read_table(text, path, spec, reading), spec, path)
        try:
            return _pick(json_decoder([spec.dtype]).decode(text.read().rstrip("\x1a")), spec, path)
        except json.JSONDecodeError as error:
            raise InvalidArgumentError(f"{path}:{error.lineno}:{error.colno}: not JSON: {error.msg}") from None


def _read_table(text: TextIO, path: str, spec: TensorSpec, reading: Reading) -> Array:
    """All the records as one batch, with one row of numbers for each. A vector may be a row or a column."""
    name, row = spec.name or "", (spec.shape or ())[1:]
    width = math.prod(filter(None, row)) if row and all(row) else None
    chosen = {canonical_name(key): names for key, names in reading.columns.items()}.get(canonical_name(name))
    needs = Needs([TensorSpec((None, width), spec.dtype, name)], {name: chosen} if chosen else {})
    source = TableSource(path, needs, text, reading)
    if not (rows := list(source)):
        raise InvalidArgumentError(f"{path} has no numbers")
    source.report(rows[-1][1])

    def read(records: list[Any]) -> Array:
        if bad := next((record for record in records if isinstance(record, Bad)), None):
            raise bad.error
        table = source.feeds(records)[name]
        return table.reshape(len(table), -1)

    try:
        table = read([record for record, _ in rows])
    except InvalidArgumentError:
        for record, line in rows:
            try:
                read([rows[0][0], record])
            except InvalidArgumentError as error:
                raise InvalidArgumentError(error.reason, Location(file=path, line=line, column=1)) from None
        raise
    if row and width is None and not chosen and table.shape[1] == 1 < source.width:
        warnings.warn(f"{path}: '{name}' takes only one of {source.width} columns; --column names others", stacklevel=1)
    return table


def _pick(content: Any, spec: TensorSpec, path: str) -> Any:
    """From a file of named values, the one with the input's name, or else the only one."""
    if not isinstance(content, dict):
        return content
    matching = [key for key in content if canonical_name(key) == canonical_name(spec.name or "")]
    if not matching and len(content) != 1:
        raise InvalidArgumentError(f"{path} has no array named '{spec.name}'; it has {', '.join(content) or 'none'}")
    return content[matching[0]] if matching else next(iter(content.values()))


def _shaped(table: Array, spec: TensorSpec, path: str) -> Array:
    """A table's rows are the first axis, and each row holds the other axes in order."""
    shape = spec.shape
    if shape is None or len(shape) == 2:
        return table
    if len(shape) < 2 and 1 in table.shape:
        return table.reshape(()) if not shape and table.size == 1 else table.reshape(-1)
    try:
        return table.reshape([len(table), *(-1 if extent is None else extent for extent in shape[1:])])
    except ValueError:
        raise InvalidArgumentError(
            f"{path} has {len(table)} rows of {table.shape[1]} numbers, which is not the shape {format_shape(shape)}"
            f" of '{spec.name}'"
        ) from None
