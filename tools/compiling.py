"""Compiles a model for a command, and gathers its inputs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import click

import graphkiln
from graphkiln.tools.model_options import assignments
from graphkiln.tools.streams import read_source
from graphkiln.tools.tensor_files import read_archive, read_value

T = TypeVar("T")

input_option = click.option(
    "--input",
    "-i",
    "inputs",
    multiple=True,
    metavar="NAME=VALUE",
    help="A file (.npy, .npz, JSON, CSV), a literal such as [[1,2]], or random, zeros or ones."
    " A .npz file alone gives several inputs by name.",
)


def given_inputs(flags: Sequence[str]) -> dict[str, Any]:
    """By name: text still to be read, or an array from an archive."""
    archives = [flag for flag in flags if "=" not in flag and (Path(flag).exists() or flag.lower().endswith(".npz"))]
    given: dict[str, Any] = {name: array for path in archives for name, array in read_archive(path).items()}
    return given | assignments((flag for flag in flags if flag not in archives), "--input")


def read_feeds(model: graphkiln.Model, given: Mapping[str, Any]) -> dict[str, Any]:
    """`given` is in the order of the model's inputs."""
    pairs = zip(model.inputs, given.items())
    return {name: read_value(value, spec) if isinstance(value, str) else value for spec, (name, value) in pairs}


def compile_model(build: Callable[..., T], source: str, inputs: Sequence[str] | None, options: Mapping[str, Any]) -> T:
    """`build` is `gk.compile`, or takes the same arguments."""
    with _progress() as report:
        return build(read_source(source) if source == "-" else Path(source), inputs=inputs, progress=report, **options)


@contextmanager
def _progress() -> Iterator[Callable[[str], None] | None]:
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
