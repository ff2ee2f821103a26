"""The file that takes the results: its format, and what becomes of it when a run fails."""

from __future__ import annotations

import contextlib
import json
import os
import zipfile
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, Self

import click
import numpy as np

from graphkiln._formats.optional import optional_library
from graphkiln.ir.attributes import Array, bytes_to_text
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.interrupts import Interrupts
from graphkiln.tools.diagnostics import printable
from graphkiln.tools.scoring.writers import WRITERS, Writer, storable
from graphkiln.tools.streams import output_file

_ARROW_SUFFIXES = ("parquet", "arrow", "feather")


def require_pyarrow(name: str) -> None:
    optional_library("pyarrow", name, "graphkiln[parquet]")


def arrow_writer_for(name: str) -> type[Writer] | None:
    suffix = os.path.splitext(name)[1][1:].lower()
    if suffix not in _ARROW_SUFFIXES:
        return None
    require_pyarrow(name)
    from graphkiln.tools.scoring import arrow_writers

    return arrow_writers.Parquet if suffix == "parquet" else arrow_writers.Arrow


def writer_for(name: str) -> type[Writer]:
    suffix = "jsonl" if name == "-" or "." not in name.rpartition("/")[2] else name.lower().rpartition(".")[2]
    if (writer := WRITERS.get(suffix) or arrow_writer_for(name)) is None:
        known = ", .".join([*WRITERS, *_ARROW_SUFFIXES])
        raise InvalidArgumentError(f"cannot tell what to write to {name}; end its name in .{known}")
    return writer


def write_results(path: str, names: Sequence[str], results: Sequence[Array]) -> None:
    """Those of one call; as a NumPy archive, unless the name says otherwise. bfloat16 is widened, as NumPy lacks it."""
    arrays = {name: a.astype(np.float32) if a.dtype.name == "bfloat16" else a for name, a in zip(names, results)}
    suffix = path.lower().rpartition(".")[2]
    with output_file(path) as stream:
        if suffix == "json" or path == "-":
            stream.write(json.dumps({name: a.tolist() for name, a in arrays.items()}, default=_plain).encode() + b"\n")
        elif suffix == "npy":
            if len(arrays) != 1:
                raise InvalidArgumentError(f"{path} can hold one array, not {len(arrays)}; write a .npz file")
            np.save(stream, storable(arrays)[names[0]])
        elif arrow := arrow_writer_for(path):
            is_table = len({a.shape[:1] for a in arrays.values()}) == 1 and results[0].ndim > 0
            with contextlib.closing(arrow(stream)) as writer:
                writer.write(arrays if is_table else {name: a[np.newaxis] for name, a in arrays.items()})
                writer.finish()
        else:
            with zipfile.ZipFile(stream, "w") as archive:  # np.savez would take a result named `file` for its argument
                for name, array in storable(arrays).items():
                    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                        np.save(member, array)


def _plain(value: bytes | complex) -> Any:
    return bytes_to_text(value) if isinstance(value, bytes) else [value.real, value.imag]


class Output:
    """It takes the place of an old file once it is finished. After an error too, if it has any rows."""

    def __init__(self, name: str, interrupts: Interrupts) -> None:
        self._name, self._interrupts, self._closing = name, interrupts, contextlib.ExitStack()
        self._opened: tuple[BinaryIO, Writer] | None = None
        self._rows, self.is_arrow = 0, writer_for(name).is_arrow

    def open(self) -> tuple[BinaryIO, Writer]:
        if self._opened is None:
            stream = self._closing.enter_context(output_file(self._name))
            self._opened = stream, self._closing.enter_context(contextlib.closing(writer_for(self._name)(stream)))
        return self._opened

    def write(self, columns: Mapping[str, Array]) -> None:
        stream, writer = self.open()
        with self._uninterrupted(stream):
            writer.write(columns)
            stream.flush()
            self._rows += len(next(iter(columns.values())))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if self._opened is None or isinstance(error, OSError) or (error and not self._rows):
            self._closing.__exit__(kind, error, traceback)
            return
        stream, writer = self._opened
        with self._uninterrupted(stream):
            with self._closing:
                writer.finish()
            if error and self._name != "-":
                click.echo(printable(f"{self._name} keeps the {self._rows:,} rows that were scored"), err=True)

    def _uninterrupted(self, stream: BinaryIO) -> contextlib.AbstractContextManager[None]:
        """Half a batch would spoil a file. A pipe may block for ever, so it is not waited for."""
        return self._interrupts.held() if stream.seekable() else contextlib.nullcontext()
