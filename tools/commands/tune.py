"""`graphkiln tune`: times other schedules for a model's kernels, and keeps those that win."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click

from graphkiln._spec import spec_of
from graphkiln._tuning.request import Tuning
from graphkiln._tuning.search import Outcome
from graphkiln.frontend.ports import Port
from graphkiln.tools.diagnostics import printable
from graphkiln.tools.loading import compile_model, given_inputs, input_options, read_feeds
from graphkiln.tools.model_options import compile_options
from graphkiln.tools.reports.profile import label_of
from graphkiln.tools.scoring.source import Reading
from graphkiln.tools.streams import output_file


@click.command("tune")
@click.argument("model")
@input_options
@click.option(
    "--seconds", type=click.FloatRange(0, min_open=True), default=60.0, show_default=True, help="How long to search."
)
@click.option("-o", "destination", metavar="FILE.kiln", help="Also save the tuned model.")
@compile_options
def command(
    model: str,
    inputs: tuple[str, ...],
    reading: Reading,
    seconds: float,
    destination: str | None,
    options: dict[str, Any],
) -> None:
    """Find faster schedules for MODEL on this machine. Later compilations take them from the cache.

    With no --input, each input must have a known shape, and gets made-up values.
    """
    if destination is not None:
        _check_destination(Path(destination), Path(model))
    given = given_inputs(inputs)

    def feeds(ports: Sequence[Port]) -> dict[str, Any]:
        return read_feeds([spec_of(port.type, port.name) for port in ports], given, reading)

    request = Tuning(seconds, feeds if given else None, again=True)
    compiled = compile_model(model, list(given) or None, options | {"tune": request})
    for line in _report(request.outcome or Outcome()):
        click.echo(printable(line))
    if destination is not None:
        with output_file(destination) as stream:
            compiled.save(stream)
    elif not request.is_kept:
        click.echo("warning: the cache does not take this model, so nothing is kept; give -o FILE.kiln", err=True)


def _check_destination(destination: Path, model: Path) -> None:
    """Before the search, whose result would be lost."""
    if destination.suffix.lower() != ".kiln":
        raise click.UsageError("-o must name a file that ends in .kiln")
    if destination.resolve() == model.resolve():
        raise click.UsageError("-o names the model itself, which would be lost")
    if not destination.parent.is_dir():
        raise click.UsageError(f"-o is in the folder {destination.parent}, which does not exist")


def _report(outcome: Outcome) -> Iterator[str]:
    yield f"tried {outcome.tried} schedules in {outcome.rounds} rounds"
    if not outcome.wins:
        yield "none was clearly faster"
        return
    yield " share  speed-up  nodes of the kernel: what changed"
    for win in outcome.wins:
        kernels = win.twins.kernels
        label = label_of(kernels[0].location) or win.after[0]["kind"]
        others = f" and {len(kernels) - 1} like it" if len(kernels) > 1 else ""
        changes = (change for pair in zip(win.before, win.after) for change in _changes(*pair))
        yield f"{win.share:6.1%}  {1 / win.ratio:7.2f}x  {label}{others}: {', '.join(changes)}"
    yield f"all kernels together are {1 / outcome.ratio:.2f}x as fast"


def _changes(before: dict[str, Any], after: dict[str, Any]) -> Iterator[str]:
    for field, new in after.items():
        if isinstance(old := before.get(field), dict):
            yield from (f"{field}.{change}" for change in _changes(old, new))
        elif old != new:
            yield f"{field} {new}" if old is None else f"{field} {old} -> {new}"
