"""Compiles a model for a command, and gathers its inputs."""

from __future__ import annotations

import codecs
import functools
import os
import re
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
from graphkiln.tools.readers.media import PREPROCESSING
from graphkiln.tools.readers.tensor_files import read_archive, read_value
from graphkiln.tools.scoring.folders import TABLES, kind_of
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


def _size(context: click.Context, option: click.Parameter, text: str | None) -> tuple[int, ...] | None:
    if text is None or text == "model":
        return None if text is None else ()
    if not (match := re.fullmatch(r"([1-9]\d{0,6})(?:[xX\xd7]([1-9]\d{0,6}))?", text)):
        raise click.BadParameter(f"expected WIDTHxHEIGHT such as 640x480, or one number, got '{text}'")
    return int(match[1]), int(match[2] or match[1])


def input_options(command: Command) -> Command:
    """The command gets `inputs`, and in `reading` what the flags say about its files."""

    @click.option(
        "--input", "-i", "inputs", multiple=True, metavar="NAME=VALUE",
        help="A file (.npy, .npz, JSON, CSV, an image, WAV), a literal such as [[1,2]], or random, zeros or ones."
        " A .npz file alone gives several inputs by name.",
    )  # fmt: skip
    @click.option("--column", multiple=True, metavar="INPUT=NAME,...", help="The columns that feed an input.")
    @click.option("--encoding", callback=_encoding, metavar="NAME", help="Of text that is not UTF-8, UTF-16 or UTF-32.")
    @click.option("--delimiter", callback=_delimiter, metavar="CHAR", help="Between cells; found if left out.")
    @click.option("--decimal", type=click.Choice([".", ","]), help="The decimal mark in CSV; found if left out.")
    @click.option(
        "--resize", is_flag=False, flag_value="model", callback=_size, metavar="[WxH]",
        help="Resize images to the model's size, or to this one. Cut or pad sounds to the model's length.",
    )  # fmt: skip
    @click.option(
        "--preprocess", type=click.Choice(sorted(PREPROCESSING), case_sensitive=False), metavar="NAME",
        help="Scale images: unit (0 to 1), tf (-1 to 1), torch, caffe, or as a Keras application such as resnet50.",
    )  # fmt: skip
    @functools.wraps(command)
    def wrapper(column: Sequence[str], **rest: Any) -> None:
        columns = {name: split_names([names]) for name, names in assignments(column, "--column").items()}
        said = {name: rest.pop(name) for name in ("encoding", "delimiter", "decimal", "resize", "preprocess")}
        command(reading=Reading(columns=columns, **said), **rest)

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
    pairs = list(zip(specs, given.items()))
    decoded = (os.path.expanduser(x) for spec, (_, x) in pairs if isinstance(x, str) and spec.dtype != object)
    if reading.alters_media and all(kind_of(path) == TABLES for path in decoded):
        raise InvalidArgumentError("--resize and --preprocess are for images and sounds, and no --input decodes one")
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
