"""The file that takes the rows: its format, and what becomes of it when a run fails."""

from __future__ import annotations

import contextlib
import importlib.util
from collections.abc import Mapping
from typing import Any, BinaryIO, Self

import click

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, UnimplementedError
from graphkiln.runtime.interrupts import Interrupts
from graphkiln.tools.diagnostics import printable
from graphkiln.tools.scoring.writers import WRITERS, Writer
from graphkiln.tools.streams import output_file

ARROW_SUFFIXES = ("parquet", "arrow", "feather")


def require_pyarrow(name: str) -> None:
    if importlib.util.find_spec("pyarrow") is None:
        raise UnimplementedError(f"{name}: Parquet and Arrow need pyarrow: pip install 'graphkiln[parquet]'")


def writer_for(name: str) -> type[Writer]:
    suffix = "jsonl" if name == "-" or "." not in name.rpartition("/")[2] else name.lower().rpartition(".")[2]
    if suffix in ARROW_SUFFIXES:
        require_pyarrow(name)
        from graphkiln.tools.scoring import arrow_writers

        return arrow_writers.Parquet if suffix == "parquet" else arrow_writers.Arrow
    if suffix not in WRITERS:
        known = ", .".join([*WRITERS, *ARROW_SUFFIXES])
        raise InvalidArgumentError(f"cannot tell what to write to {name}; end its name in .{known}")
    return WRITERS[suffix]


class Output:
    """It takes the place of an old file once it is finished; unless it is Arrow's, also after an error."""

    def __init__(self, name: str, interrupts: Interrupts) -> None:
        self._name, self._interrupts, self._closing = name, interrupts, contextlib.ExitStack()
        self._opened: tuple[BinaryIO, Writer] | None = None
        self._rows, self.is_arrow = 0, writer_for(name).is_arrow

    def open(self) -> tuple[BinaryIO, Writer]:
        if self._opened is None:
            stream = self._closing.enter_context(output_file(self._name))
            self._opened = stream, writer_for(self._name)(stream)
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
        if self._opened is None or isinstance(error, OSError) or (error and (self.is_arrow or not self._rows)):
            if self._opened and self.is_arrow:
                self._opened[1].abandon()
                click.echo(printable(f"nothing was written to {self._name}"), err=True)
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
