"""One run of `--records`: its flags, its files, and what it tells the user."""

from __future__ import annotations

import contextlib
import functools
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, BinaryIO, Self, cast

import click

from graphkiln._model import Model
from graphkiln.frontend.names import canonical_name
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError, OpError
from graphkiln.runtime.files.access import reporting
from graphkiln.runtime.interrupts import Interrupts, keeping_interrupts
from graphkiln.tools.diagnostics import printable
from graphkiln.tools.model_options import Command, split_names
from graphkiln.tools.readers.tensor_files import read_value
from graphkiln.tools.scoring.fields import Needs
from graphkiln.tools.scoring.opening import FORMATS, open_source
from graphkiln.tools.scoring.scorer import DEFAULT_BATCH_SIZE, Scorer
from graphkiln.tools.scoring.source import Reading
from graphkiln.tools.scoring.writers import Writer, writer_for
from graphkiln.tools.streams import STDIN, output_file

_BAD_RECORDS_SHOWN = 10
_BLOCK_BYTES = 1 << 18


@dataclass(frozen=True)
class Job:
    files: Sequence[str]
    batch_size: int
    skips_bad: bool
    kept: Sequence[str]
    reading: Reading

    def check(self, destination: str) -> None:
        """What can be found wrong before the model is compiled."""
        writer_for(destination)
        for name in (name for name in self.files if name != "-"):
            if not os.path.exists(name) or os.path.isdir(name):
                raise NotFoundError(f"{name}: no such file")
            if os.path.isfile(destination) and os.path.samefile(name, destination):
                raise InvalidArgumentError(f"{destination} holds the records, so it cannot take the results")

    def run(self, model: Model, given: Mapping[str, Any], destination: str) -> None:
        specs = {canonical_name(spec.name or ""): spec for spec in model.inputs}
        if strangers := [name for name in given if canonical_name(name) not in specs]:
            raise InvalidArgumentError(f"'{strangers[0]}' is not an input of the model")
        renamed = {
            (specs[key].name or "") if (key := canonical_name(n)) in specs else n: c
            for n, c in self.reading.columns.items()
        }
        pairs = [(specs.pop(canonical_name(name)), value) for name, value in given.items()]
        fixed = {spec.name or "": read_value(x, spec, Reading()) if isinstance(x, str) else x for spec, x in pairs}
        if not specs:
            raise InvalidArgumentError("the model has no input left for the records to feed")
        needs = Needs(list(specs.values()), renamed, self.kept, model._module_of)

        def tell(error: OpError) -> None:
            if scorer.skipped <= _BAD_RECORDS_SHOWN:
                print(printable(f"skipped: {error.message}"), file=sys.stderr)

        with keeping_interrupts() as interrupts, _Output(destination, interrupts) as output:
            scorer = Scorer(model, needs, fixed, self.batch_size, output.write, tell if self.skips_bad else None)
            with _progress(self.files, scorer, destination) as advance:
                for name in self.files:
                    self._score_file(name, scorer, advance)
            if not scorer.scored and scorer.skipped:
                raise InvalidArgumentError(f"all {scorer.skipped:,} records are bad")
            output.open()
        skipped = f", skipped {scorer.skipped:,} bad" if self.skips_bad else ""
        click.echo(f"scored {scorer.scored:,} records{skipped}", err=True)

    def _score_file(self, name: str, scorer: Scorer, advance: Callable[[int], None]) -> None:
        label = STDIN if name == "-" else name

        def blocks() -> Iterator[bytes]:
            with (
                reporting(label),
                contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file,
            ):
                block = file.read(_BLOCK_BYTES)
                while block:
                    yield block
                    advance(len(block))
                    block = cast(io.BufferedIOBase, file).read1(_BLOCK_BYTES)  # `read` can sleep through a signal

        before = scorer.scored + scorer.skipped
        with open_source(label, blocks(), scorer.needs, self.reading) as source:
            if source is not None:
                scorer.score(source)
        if scorer.scored + scorer.skipped == before:
            warnings.warn(f"{label} has no records", stacklevel=1)


class _Output:
    """It takes the place of an old file once it is finished, which it is after a bad record or an interrupt too."""

    def __init__(self, name: str, interrupts: Interrupts) -> None:
        self._name, self._interrupts, self._closing = name, interrupts, contextlib.ExitStack()
        self._opened: tuple[BinaryIO, Writer] | None = None
        self._rows = 0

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


@contextlib.contextmanager
def _progress(files: Sequence[str], scorer: Scorer, destination: str) -> Iterator[Callable[[int], None]]:
    """On a terminal, a bar that follows the bytes read."""
    if not sys.stderr.isatty() or (destination == "-" and sys.stdout.isatty()):
        yield lambda _: None
        return
    from rich import console, progress

    total = sum(map(os.path.getsize, files)) if all(map(os.path.isfile, files)) else None
    with progress.Progress(console=console.Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task("scoring", total=total)
        yield lambda count: display.update(task, advance=count, description=f"{scorer.scored:,} records")


def record_options(command: Command) -> Command:
    """Below `input_options`, whose `reading` it uses. The command gets `job`, which is None without `--records`."""

    @click.option(
        "--records", multiple=True, metavar="FILE...", help="Score the records of TFRecord, JSON Lines or CSV files."
    )
    @click.option("--batch-size", type=click.IntRange(1), help=f"Records in one call; {DEFAULT_BATCH_SIZE} by default.")
    @click.option("--skip-bad", is_flag=True, help="Skip and count bad records, and number the rows.")
    @click.option("--keep", multiple=True, metavar="NAME,...", help="Columns to copy to the output.")
    @click.option("--format", "format_", type=click.Choice(FORMATS), help="Of the records; found if left out.")
    @functools.wraps(command)
    def wrapper(
        records: Sequence[str], batch_size: int | None, skip_bad: bool, keep: Sequence[str], format_: str | None,
        **rest: Any,
    ) -> None:  # fmt: skip
        if not records and (batch_size or skip_bad or keep or format_):
            raise click.UsageError("the flags about records need --records")
        reading = replace(rest["reading"], format=format_)
        job = Job(records, batch_size or DEFAULT_BATCH_SIZE, skip_bad, split_names(keep), reading)
        command(job=job if records else None, **rest)

    return wrapper
