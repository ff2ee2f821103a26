"""One run of `--records`: its flags, its files, and what it tells the user."""

from __future__ import annotations

import codecs
import contextlib
import functools
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO

import click

from graphkiln._model import Model
from graphkiln.frontend.names import canonical_name
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError, OpError
from graphkiln.runtime.file_access import reporting
from graphkiln.runtime.records import blocks_of
from graphkiln.tools.diagnostics import printable
from graphkiln.tools.model_options import Command, assignments, split_names
from graphkiln.tools.scoring.fields import Needs
from graphkiln.tools.scoring.opening import FORMATS, open_source
from graphkiln.tools.scoring.scorer import DEFAULT_BATCH_SIZE, Scorer
from graphkiln.tools.scoring.source import Reading
from graphkiln.tools.scoring.writers import Writer, writer_for
from graphkiln.tools.streams import STDIN
from graphkiln.tools.tensor_files import read_value

_BAD_RECORDS_SHOWN = 10


@dataclass(frozen=True)
class Job:
    files: Sequence[str]
    batch_size: int
    skips_bad: bool
    renamed: Mapping[str, Sequence[str]]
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
            (specs[key].name or "") if (key := canonical_name(n)) in specs else n: c for n, c in self.renamed.items()
        }
        pairs = [(specs.pop(canonical_name(name)), value) for name, value in given.items()]
        fixed = {spec.name or "": read_value(value, spec) if isinstance(value, str) else value for spec, value in pairs}
        if not specs:
            raise InvalidArgumentError("the model has no input left for the records to feed")
        needs = Needs(model, list(specs.values()), renamed, self.kept)
        output = _Output(destination)

        def tell(error: OpError) -> None:
            if scorer.skipped <= _BAD_RECORDS_SHOWN:
                print(printable(f"skipped: {error.message}"), file=sys.stderr)

        scorer = Scorer(needs, fixed, self.batch_size, output.write, tell if self.skips_bad else None)
        try:
            with contextlib.closing(output), _progress(self.files, scorer, destination) as advance:
                for name in self.files:
                    self._score_file(name, scorer, advance)
                if not scorer.scored and scorer.skipped:
                    raise InvalidArgumentError(f"all {scorer.skipped:,} records are bad")
                output.open()
        except (OpError, KeyboardInterrupt):
            if scorer.scored and destination != "-":
                click.echo(printable(f"{destination} keeps the {scorer.scored:,} rows that were scored"), err=True)
            raise
        skipped = f", skipped {scorer.skipped:,} bad" if self.skips_bad else ""
        click.echo(f"scored {scorer.scored:,} records{skipped}", err=True)

    def _score_file(self, name: str, scorer: Scorer, advance: Callable[[int], None]) -> None:
        label = STDIN if name == "-" else name

        def blocks() -> Iterator[bytes]:
            with (
                reporting(label),
                contextlib.nullcontext(sys.stdin.buffer) if name == "-" else open(name, "rb") as file,
            ):
                for block in blocks_of(file, label):
                    yield block
                    advance(len(block))

        before = scorer.scored + scorer.skipped
        try:
            if source := open_source(label, blocks(), scorer.needs, self.reading):
                scorer.score(source)
            if scorer.scored + scorer.skipped == before:
                warnings.warn(f"{label} has no records", stacklevel=1)
        except UnicodeError as error:
            raise InvalidArgumentError(f"{label} cannot be decoded ({error}); name its --encoding") from None


class _Output:
    """An old file stays until there is a row to put in its place."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._opened: tuple[BinaryIO, Writer] | None = None

    def open(self) -> tuple[BinaryIO, Writer]:
        if self._opened is None:
            with self._reporting():
                stream = sys.stdout.buffer if self._name == "-" else open(self._name, "wb")  # noqa: SIM115
            self._opened = stream, writer_for(self._name)(stream)
        return self._opened

    def write(self, columns: Mapping[str, Array]) -> None:
        stream, writer = self.open()
        with self._reporting():
            writer.write(columns)
            stream.flush()

    def close(self) -> None:
        if self._opened is not None:
            stream, writer = self._opened
            with self._reporting(), contextlib.nullcontext() if self._name == "-" else stream:
                writer.finish()

    def _reporting(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext() if self._name == "-" else reporting(f"cannot write {self._name}")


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


def _encoding(context: click.Context, option: click.Parameter, name: str | None) -> str | None:
    try:
        return name and "".encode(name).decode(name) + codecs.lookup(name).name
    except (LookupError, UnicodeError):
        raise click.BadParameter(f"there is no encoding named '{name}'") from None


def _delimiter(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    text = "\t" if text in ("tab", "\\t") else text
    if text is not None and (len(text) != 1 or text in '"\r\n'):
        raise click.BadParameter("expected one character, or tab")
    return text


def record_options(command: Command) -> Command:
    """The command gets `job`, which is None without `--records`."""

    @click.option(
        "--records", multiple=True, metavar="FILE...", help="Score the records of TFRecord, JSON Lines or CSV files."
    )
    @click.option("--batch-size", type=click.IntRange(1), help=f"Records in one call; {DEFAULT_BATCH_SIZE} by default.")
    @click.option("--skip-bad", is_flag=True, help="Skip and count bad records, and number the rows.")
    @click.option("--column", multiple=True, metavar="INPUT=NAME,...", help="The columns that feed an input.")
    @click.option("--keep", multiple=True, metavar="NAME,...", help="Columns to copy to the output.")
    @click.option("--format", "format_", type=click.Choice(FORMATS), help="Of the records; found if left out.")
    @click.option("--encoding", callback=_encoding, metavar="NAME", help="Of the records' text; found if left out.")
    @click.option("--delimiter", callback=_delimiter, metavar="CHAR", help="Between cells; found if left out.")
    @click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark in CSV; found if left out.")
    @functools.wraps(command)
    def wrapper(
        records: Sequence[str], batch_size: int | None, skip_bad: bool, column: Sequence[str], keep: Sequence[str],
        **rest: Any,
    ) -> None:  # fmt: skip
        reading = Reading(*map(rest.pop, ("format_", "encoding", "delimiter", "decimal")))
        if not records and (batch_size or skip_bad or column or keep or reading != Reading()):
            raise click.UsageError("the flags about records need --records")
        renamed = {name: split_names([names]) for name, names in assignments(column, "--column").items()}
        job = Job(records, batch_size or DEFAULT_BATCH_SIZE, skip_bad, renamed, split_names(keep), reading)
        command(job=job if records else None, **rest)

    return wrapper
