"""Compiles a model for a command, and gathers its inputs."""

from __future__ import annotations

import codecs
import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

import graphkiln
from graphkiln.frontend.names import canonical_name
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.tools.model_options import Command, assignments, split_names
from graphkiln.tools.readers.tensor_files import read_archive, read_value
from graphkiln.tools.scoring.source import Reading
from graphkiln.tools.streams import read_source


def _encoding(context: click.Context, option: click.Parameter, name: str | None) -> str | None:
    try:
        found = name and "".encode(name).decode(name) + codecs.lookup(name).name
    except (LookupError, UnicodeError):
        raise click.BadParameter(f"there is no encoding named '{name}'") from None
    return "utf-8-sig" if found == "utf-8" else found


def _delimiter(context: click.Context, option: click.Parameter, text: str | None) -> str | None:
    text = "\t" if text in ("tab", "\\t") else text
    if text is not None and (len(text) != 1 or text in '"\r\n'):
        raise click.BadParameter("expected one character, or tab")
    return text


def input_options(command: Command) -> Command:
    """The command gets `inputs`, and in `reading` what the flags say about its files."""

    @click.option(
        "--input", "-i", "inputs", multiple=True, metavar="NAME=VALUE",
        help="A file (.npy, .npz, JSON, CSV), a literal such as [[1,2]], or random, zeros or ones."
        " A .npz file alone gives several inputs by name.",
    )  # fmt: skip
    @click.option("--column", multiple=True, metavar="INPUT=NAME,...", help="The columns that feed an input.")
    @click.option("--encoding", callback=_encoding, metavar="NAME", help="Of text that is not UTF-8, UTF-16 or UTF-32.")
    @click.option("--delimiter", callback=_delimiter, metavar="CHAR", help="Between cells; found if left out.")
    @click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark in CSV; found if left out.")
    @functools.wraps(command)
    def wrapper(
        column: Sequence[str], encoding: str | None, delimiter: str | None, decimal: str | None, **rest: Any
    ) -> None:
        columns = {name: split_names([names]) for name, names in assignments(column, "--column").items()}
        command(reading=Reading(None, encoding, delimiter, decimal, columns), **rest)

    return wrapper


def given_inputs(flags: Sequence[str]) -> dict[str, Any]:
    """By name: text still to be read, or an array from an archive."""
    archives = [flag for flag in flags if "=" not in flag and (Path(flag).exists() or flag.lower().endswith(".npz"))]
    given: dict[str, Any] = {name: array for path in archives for name, array in read_archive(path).items()}
    return given | assignments((flag for flag in flags if flag not in archives), "--input")


def read_feeds(specs: Sequence[graphkiln.TensorSpec], given: Mapping[str, Any], reading: Reading) -> dict[str, Any]:
    """`given` is in the order of the model's inputs."""
    if strangers := set(map(canonical_name, reading.columns)) - set(map(canonical_name, given)):
        raise InvalidArgumentError(f"--column names '{min(strangers)}', which no --input feeds")
    pairs = zip(specs, given.items())
    return {name: read_value(x, spec, reading) if isinstance(x, str) else x for spec, (name, x) in pairs}


def compile_model(source: str, inputs: Sequence[str] | None, options: Mapping[str, Any]) -> graphkiln.Model:
    with showing_progress() as report:
        return graphkiln.compile(as_source(source), inputs=inputs, progress=report, **options)


def as_source(name: str) -> object:
    return read_source(name) if name == "-" else Path(name)


@contextmanager
def showing_progress() -> Iterator[Callable[[str], None] | None]:
    """On a terminal, a line that shows the stage and the time so far, and goes when compilation ends."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    columns = (
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=console.Console(stderr=True), transient=True) as display:
        task = display.add_task("compiling", total=None)
        yield lambda stage: display.update(task, description=stage, refresh=True)
