"""Writes one row for each record, a batch at a time. Whatever ends the run, the file holds the rows before it."""

from __future__ import annotations

import base64
import csv
import io
import json
import re
import tempfile
import zipfile
from collections.abc import Mapping, Sequence
from typing import IO, Any, BinaryIO

import numpy as np

from graphkiln.ir.attributes import Array, bytes_to_text, text_to_bytes
from graphkiln.ir.errors import InvalidArgumentError

_FORMULA = re.compile(r"[\t\r\n]|\s*[-=+@\uff1d\uff0b\uff0d\uff20]")
_NUMBER = re.compile(r"(?a)[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
_NOT_FINITE = {"nan": "NaN", "inf": "Infinity", "-inf": "-Infinity"}


class Writer:
    is_arrow = False
    """Such a file takes Arrow's columns too."""

    def __init__(self, stream: BinaryIO) -> None:
        self._stream = stream

    def write(self, columns: Mapping[str, Array]) -> None:
        """The first axis of each array is the rows."""
        raise NotImplementedError

    def finish(self) -> None:
        """Also called after an error."""

    def close(self) -> None:
        """Called last, whether or not the file was finished."""


def _encodable(value: Any) -> Any:
    """Bytes that are not text are spelled as TensorFlow Serving spells them."""
    if isinstance(value, complex):
        return [value.real, value.imag]
    if not isinstance(value, bytes):  # a date or a decimal inside a list from Arrow
        return str(value)
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"b64": base64.b64encode(value).decode()}


_to_json = json.JSONEncoder(default=_encodable).encode


def _by_element(array: Array) -> list[list[Any]]:
    """A list of texts for each element of a row. A float gets the fewest digits that tell it from its neighbours."""
    flat = array.reshape(len(array), -1).T
    columns: list[list[Any]] = (flat.astype(str) if array.dtype.kind == "f" else flat).tolist()
    return columns


class _JsonLines(Writer):
    def _rows(self, columns: Mapping[str, Array]) -> list[str]:
        members = (f"{_to_json(name).replace('%', '%%')}: {_template(x.shape[1:])}" for name, x in columns.items())
        template = "{" + ", ".join(members) + "}"
        texts = [texts for array in columns.values() for texts in _json_texts(array)]
        count = len(next(iter(columns.values())))
        return [template % row for row in (zip(*texts) if texts else [()] * count)]

    def write(self, columns: Mapping[str, Array]) -> None:
        self._stream.write("\n".join([*self._rows(columns), ""]).encode())


class _JsonList(_JsonLines):
    _has_begun = False

    def write(self, columns: Mapping[str, Array]) -> None:
        self._stream.write(((",\n" if self._has_begun else "[\n") + ",\n".join(self._rows(columns))).encode())
        self._has_begun = True

    def finish(self) -> None:
        self._stream.write(b"\n]\n" if self._has_begun else b"[]\n")


def _template(shape: Sequence[int]) -> str:
    return "[" + ", ".join([_template(shape[1:])] * shape[0]) + "]" if shape else "%s"


def _json_texts(array: Array) -> list[list[Any]]:
    columns = _by_element(array)
    if array.dtype.kind not in "iuf":
        return [list(map(_to_json, column)) for column in columns]
    if not np.isfinite(array).all():
        return [[_NOT_FINITE.get(text, text) for text in column] for column in columns]
    return columns


def _inert(value: Any) -> str:
    """An apostrophe keeps a spreadsheet from running the text as a formula."""
    text = bytes_to_text(value) if isinstance(value, bytes) else value
    text = text if isinstance(text, str) else "" if text is None else _to_json(text)
    return f"'{text}" if _FORMULA.match(text) and not _NUMBER.fullmatch(text) else text


class _Csv(Writer):
    _delimiter = ","
    _shapes: dict[str, tuple[int, ...]] | None = None

    def write(self, columns: Mapping[str, Array]) -> None:
        text = io.StringIO()
        # With both line ends in the terminator, a cell that holds either is quoted.
        rows = csv.writer(text, delimiter=self._delimiter, lineterminator="\r\n")
        shapes = {name: array.shape[1:] for name, array in columns.items()}
        if self._shapes is None:
            self._shapes = shapes
            rows.writerow(_inert(heading) for name, shape in shapes.items() for heading in _headings(name, shape))
        _require_same_shapes(self._shapes, shapes)
        cells: list[list[Any]] = []
        for array in columns.values():
            is_safe = array.dtype.kind in "biuf" and np.isfinite(array).all()
            cells += (column if is_safe else list(map(_inert, column)) for column in _by_element(array))
        rows.writerows(zip(*cells))
        self._stream.write(text_to_bytes(text.getvalue()))


class _Tsv(_Csv):
    _delimiter = "\t"


def _headings(name: str, shape: tuple[int, ...]) -> list[str]:
    name = name.removesuffix(":0")
    return [name] if np.prod(shape) == 1 else ["_".join([name, *map(str, index)]) for index in np.ndindex(shape)]


def _require_same_shapes(first: Mapping[str, tuple[int, ...]], now: Mapping[str, tuple[int, ...]]) -> None:
    if changed := [name for name in first if first[name] != now[name]]:
        raise InvalidArgumentError(f"the shape of '{changed[0]}' differs between records; write to a .jsonl file")


class _Spool:
    """The batches of one array on disk, since a NumPy file begins with the length and the width of strings."""

    def __init__(self, first: Array) -> None:
        self.shape, self._dtype = first.shape[1:], first.dtype
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 - closed by `move_to`
        self._rows = self._batches = 0

    def add(self, array: Array) -> None:
        np.save(self._file, array)
        self._dtype = np.promote_types(self._dtype, array.dtype)
        self._rows, self._batches = self._rows + len(array), self._batches + 1

    def move_to(self, stream: IO[bytes]) -> None:
        header = {"descr": self._dtype.str, "fortran_order": False, "shape": (self._rows, *self.shape)}
        np.lib.format.write_array_header_1_0(stream, header)
        with self._file:
            self._file.seek(0)
            for _ in range(self._batches):
                stream.write(np.load(self._file).astype(self._dtype).tobytes())


class _Npz(Writer):
    def __init__(self, stream: BinaryIO) -> None:
        super().__init__(stream)
        self._spools: dict[str, _Spool] = {}

    def write(self, columns: Mapping[str, Array]) -> None:
        arrays = storable(
            {name: _as_bytes(array) if array.dtype == object else array for name, array in columns.items()}
        )
        self._spools = self._spools or {name: _Spool(array) for name, array in arrays.items()}
        _require_same_shapes(
            {n: spool.shape for n, spool in self._spools.items()}, {n: x.shape[1:] for n, x in arrays.items()}
        )
        for name, array in arrays.items():
            self._spools[name].add(array)

    def finish(self) -> None:
        with zipfile.ZipFile(self._stream, "w") as archive:
            for name, spool in self._spools.items():
                with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                    spool.move_to(member)


class _Npy(_Npz):
    def write(self, columns: Mapping[str, Array]) -> None:
        if len(columns) != 1:
            raise InvalidArgumentError(f"a .npy file holds one array, not {', '.join(columns)}; write a .npz file")
        super().write(columns)

    def finish(self) -> None:
        for spool in self._spools.values():
            spool.move_to(self._stream)


def storable(arrays: Mapping[str, Array]) -> dict[str, Array]:
    for name, array in arrays.items():
        if array.dtype == object and any(not isinstance(item, bytes) or item.endswith(b"\0") for item in array.flat):
            raise InvalidArgumentError(f"a NumPy file would cut the zero bytes off the strings of '{name}'; use .json")
    return {name: array.astype("S") if array.dtype == object else array for name, array in arrays.items()}


def _as_bytes(array: Array) -> Array:
    items = [x if isinstance(x, bytes) else text_to_bytes(x if isinstance(x, str) else _to_json(x)) for x in array.flat]
    return np.array(items, object).reshape(array.shape)


WRITERS: dict[str, type[Writer]] = {
    "jsonl": _JsonLines,
    "ndjson": _JsonLines,
    "json": _JsonList,
    "csv": _Csv,
    "tsv": _Tsv,
    "npz": _Npz,
    "npy": _Npy,
}
