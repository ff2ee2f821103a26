"""`graphkiln run`: compiles a model and calls it once."""

from __future__ import annotations

from typing import Any

import click
import numpy as np

import graphkiln
from graphkiln.ir.types import format_shape
from graphkiln.tools.compiling import compile_model, given_inputs, input_option, read_feeds
from graphkiln.tools.diagnostics import printable
from graphkiln.tools.model_options import compile_options
from graphkiln.tools.tensor_files import write_results

_MOST_ELEMENTS_SHOWN = 100


@click.command("run")
@click.argument("model")
@input_option
@click.option("-o", "destination", metavar="FILE", help="Write the results to a .npz, .npy or .json file; - for JSON.")
@compile_options
def command(model: str, inputs: tuple[str, ...], destination: str | None, options: dict[str, Any]) -> None:
    """Compile MODEL, run it on the inputs, and print or save the results."""
    given = given_inputs(inputs)
    compiled = compile_model(graphkiln.compile, model, list(given), options)
    results = compiled.run(read_feeds(compiled, given))
    names = [spec.name or "" for spec in compiled.outputs]
    if destination is not None:
        write_results(destination, names, results)
    if destination != "-":
        for name, result in zip(names, results):
            dtype = "string" if result.dtype == object else result.dtype.name
            click.echo(printable(f"{name}  {dtype}  {format_shape(result.shape)}"))
            if destination is None:
                click.echo(np.array2string(result, threshold=_MOST_ELEMENTS_SHOWN, separator=", ", max_line_width=120))
