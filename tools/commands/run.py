"""`graphkiln run`: compiles a model and calls it once, or on files of records."""

from __future__ import annotations

import os
from typing import Any

import click
import numpy as np

from graphkiln.ir.types import format_shape
from graphkiln.tools.diagnostics import printable
from graphkiln.tools.loading import compile_model, given_inputs, input_options, read_feeds
from graphkiln.tools.model_options import compile_options
from graphkiln.tools.readers.label_files import read_labels
from graphkiln.tools.scoring.job import Job, record_options
from graphkiln.tools.scoring.labels import Ranking
from graphkiln.tools.scoring.output import arrow_writer_for, write_results
from graphkiln.tools.scoring.source import Reading

_MOST_ELEMENTS_SHOWN = 100


class _Run(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """`--records` takes all the names that follow it, as a shell's wildcard gives them; `--resize`, none."""
        spelled: list[str] = []
        for word in args:
            if spelled[-1:] == ["--resize"] and word != "model" and os.path.exists(word):
                spelled.append("model")
            continues = spelled[-2:-1] == ["--records"] and not (word.startswith("-") and word != "-")
            spelled += ["--records", word] if continues else [word]
        return super().parse_args(ctx, spelled)


@click.command("run", cls=_Run)
@click.argument("model")
@input_options
@click.option(
    "-o", "destination", metavar="FILE",
    help="Write the results to .npz, .npy, .json, .parquet or .arrow, and those of records also to .jsonl, .csv or"
    " .tsv; - for JSON.",
)  # fmt: skip
@click.option("--labels", metavar="FILE", help="The names of a classifier's classes. Gives the best class.")
@click.option("--top", type=click.IntRange(1), metavar="K", help="Give the K best classes in the place of all scores.")
@click.option("--label-offset", type=int, metavar="N", help="The first label is class N: 1 after a background class.")
@record_options
@compile_options
def command(
    model: str,
    inputs: tuple[str, ...],
    reading: Reading,
    destination: str | None,
    labels: str | None,
    top: int | None,
    label_offset: int | None,
    job: Job | None,
    options: dict[str, Any],
) -> None:
    """Compile MODEL, run it on the inputs, and print or save the results."""
    if label_offset is not None and labels is None:
        raise click.UsageError("--label-offset needs --labels")
    ranking = None
    if labels or top:
        ranking = Ranking(read_labels(labels, reading.encoding) if labels else {}, top, label_offset)
    given = given_inputs(inputs)
    if job is not None:
        job.check(destination or "-")
        job.run(compile_model(model, None, options), given, destination or "-", ranking)
        return
    arrow_writer_for(destination or "")  # a missing pyarrow is told before the model is compiled
    compiled = compile_model(model, list(given), options)
    results = compiled.run(read_feeds(compiled.inputs, given, reading))
    names = [spec.name or "" for spec in compiled.outputs]
    if ranking is not None:
        ranked = ranking.applied(dict(zip(names, results)), has_rows=False)
        names, results = list(ranked), list(ranked.values())
    if destination is not None:
        write_results(destination, names, results)
    if destination != "-":
        for name, result in zip(names, results):
            dtype = "string" if result.dtype == object else result.dtype.name
            click.echo(printable(f"{name}  {dtype}  {format_shape(result.shape)}"))
            if destination is None:
                click.echo(np.array2string(result, threshold=_MOST_ELEMENTS_SHOWN, separator=", ", max_line_width=120))
