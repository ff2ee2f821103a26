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
from typing import Any, cast

import click

from graphkiln._model import Model
from graphkiln.frontend.names import canonical_name
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError, OpError
from graphkiln.runtime.files.access import reporting
from graphkiln.runtime.interrupts import keeping_interrupts
from graphkiln.tools.diagnostics import printable
from graphkiln.tools.model_options import Command, split_names
from graphkiln.tools.readers.tensor_files import read_value
from graphkiln.tools.scoring.fields import Needs
from graphkiln.tools.scoring.folders import Listing, arrow_kind
from graphkiln.tools.scoring.labels import Ranking
from graphkiln.tools.scoring.media_source import MediaSource
from graphkiln.tools.scoring.opening import FORMATS, open_source
from graphkiln.tools.scoring.output import Output, require_pyarrow, writer_for
from graphkiln.tools.scoring.scorer import DEFAULT_BATCH_SIZE, Scorer
from graphkiln.tools.scoring.source import Reading
from graphkiln.tools.streams import STDIN

_BAD_RECORDS_SHOWN = 10
_BLOCK_BYTES = 1 << 18


@dataclass(frozen=True)
class Job:
    files: Sequence[str]
    batch_size: int | None
    skips_bad: bool
    kept: Sequence[str]
    reading: Reading

    @functools.cached_property
    def _listing(self) -> Listing:
        return Listing(self.files, by_content=self.reading.format is None)

    def check(self, destination: str) -> None:
        """What can be found wrong before the model is compiled."""
        writer_for(destination)
        for name in (name for name in self.files if name != "-"):
            if not os.path.exists(name):
                raise NotFoundError(f"{name}: no such file or folder")
        if self._listing.is_media:
            return
        if self.reading.alters_media:
            raise InvalidArgumentError("--resize and --preprocess are for images and sounds, and the records are not")
        for name in self._listing:
            if name != "-" and os.path.isfile(destination) and os.path.samefile(name, destination):
                raise InvalidArgumentError(f"{destination} holds the records, so it cannot take the results")
            if arrow_kind(name):
                require_pyarrow(name)

    def run(self, model: Model, given: Mapping[str, Any], destination: str, ranking: Ranking | None) -> None:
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
        media = MediaSource(self._listing, needs, self.reading, self.batch_size) if self._listing.is_media else None

        def tell(error: OpError) -> None:
            if media or scorer.skipped <= _BAD_RECORDS_SHOWN:
                print(printable(f"skipped: {error.message}"), file=sys.stderr)

        with keeping_interrupts() as interrupts, Output(destination, interrupts) as output:
            size = media.batch_size if media else self.batch_size or DEFAULT_BATCH_SIZE
            on_bad = tell if self.skips_bad else None
            scorer = Scorer(model, media.needs if media else needs, fixed, size, output.write, on_bad, ranking)
            with _progress(self._listing, scorer, destination) as advance:
                if media:
                    with media.decoding(scorer.batch_size, advance):
                        scorer.score(media)
                else:
                    for name in self._listing:
                        self._score_file(name, scorer, advance, output.is_arrow)
            self._listing.report()
            if not scorer.scored and scorer.skipped:
                raise InvalidArgumentError(f"all {scorer.skipped:,} records are bad")
            output.open()
        skipped = f", skipped {scorer.skipped:,} bad" if self.skips_bad else ""
        click.echo(f"scored {scorer.scored:,} records{skipped}", err=True)

    def _score_file(self, name: str, scorer: Scorer, advance: Callable[[float], None], to_arrow: bool) -> None:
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
        if self.reading.format is None and (kind := arrow_kind(name)):
            from graphkiln.tools.scoring.arrow_source import ArrowSource

            scorer.score(ArrowSource(name, scorer.needs, kind, advance, keeps_arrow=to_arrow))
        else:
            with open_source(label, blocks(), scorer.needs, self.reading) as source:
                if source is not None:
                    scorer.score(source)
        if scorer.scored + scorer.skipped == before:
            warnings.warn(f"{label} has no records", stacklevel=1)


@contextlib.contextmanager
def _progress(files: Listing, scorer: Scorer, destination: str) -> Iterator[Callable[[float], None]]:
    """On a terminal, a bar that follows the bytes read, or the number of images or sounds."""
    if not sys.stderr.isatty() or (destination == "-" and sys.stdout.isatty()):
        yield lambda _: None
        return
    from rich import console, progress

    total: int | None = files.count
    if not files.is_media:
        total = sum(map(os.path.getsize, files)) if all(map(os.path.isfile, files)) else None
    with progress.Progress(console=console.Console(stderr=True), transient=True, redirect_stdout=False) as display:
        task = display.add_task("scoring", total=total)
        yield lambda count: display.update(task, advance=count, description=f"{scorer.scored:,} records")


def record_options(command: Command) -> Command:
    """Below `input_options`, whose `reading` it uses. The command gets `job`, which is None without `--records`."""

    @click.option(
        "--records", multiple=True, metavar="PATH...",
        help="Score the records of TFRecord, JSON Lines, CSV, Parquet or Arrow files, or images, WAV files or folders.",
    )  # fmt: skip
    @click.option("--batch-size", type=click.IntRange(1), help="The records in one call.")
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
        job = Job(records, batch_size, skip_bad, split_names(keep), reading)
        command(job=job if records else None, **rest)

    return wrapper
