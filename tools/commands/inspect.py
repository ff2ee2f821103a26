"""`graphkiln inspect`: says what is in a model."""

from __future__ import annotations

import json
import shlex
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import click

from graphkiln._amp import Amp
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.left_out import reasons_for
from graphkiln.frontend.keras.reading import KerasFile
from graphkiln.frontend.ports import Port
from graphkiln.ir.types import STRING, format_shape
from graphkiln.tools.diagnostics import printable
from graphkiln.tools.model_options import amp_options, py_funcs_option, source_options, split_names
from graphkiln.tools.plugins import load_definitions, load_passes
from graphkiln.tools.reports.picture import picture, to_dot, to_html
from graphkiln.tools.reports.precision import convert, describe
from graphkiln.tools.reports.survey import Survey, survey
from graphkiln.tools.streams import read_source, write_output


@click.command("inspect")
@click.argument("model")
@click.option("--input", "inputs", multiple=True, metavar="NAME,...", help="Tensors to feed; found if left out.")
@click.option("--output", "outputs", multiple=True, metavar="NAME,...", help="Tensors to compute; found if left out.")
@click.option("--html", metavar="FILE", help="Write a page with the graph, its kernels and the IR after each pass.")
@click.option("--dot", metavar="FILE", help="Write the graph for Graphviz.")
@py_funcs_option
@source_options
@amp_options
def command(
    model: str,
    inputs: Sequence[str],
    outputs: Sequence[str],
    html: str | None,
    dot: str | None,
    py_funcs: Sequence[str],
    options: dict[str, Any],
    amp: Amp | None,
) -> None:
    """Show MODEL's format, inputs, likely outputs, ops, and a command that runs it."""
    load_passes()
    names = {"inputs": split_names(inputs), "outputs": split_names(outputs)}
    found = survey(read_source(model), options | {role: given for role, given in names.items() if given})
    for op_type in load_definitions(py_funcs, "py_funcs"):
        found.unsupported.pop(op_type, None)
    report = list(_report(found, model))
    if amp is not None:
        report += describe(convert(found.module, amp))
    if html or dot:
        drawn = picture(found, with_stages=bool(html))
        for destination, render in ((html, to_html), (dot, to_dot)):
            if destination:
                write_output(destination, render(drawn))
    if "-" not in (html, dot):
        click.echo(printable("\n".join(report)))


def _report(found: Survey, model: str) -> Iterator[str]:
    yield f"{found.file.label}: {found.file.format}"
    if found.tag_sets:
        yield f"Tags: {'; '.join(','.join(tags) for tags in found.tag_sets)}"
    if found.signatures:
        listed = (
            name + " (shown)" * (name == found.signature and len(found.signatures) > 1) for name in found.signatures
        )
        yield f"Signatures: {', '.join(listed)}"
    is_guess = not (found.signature or "outputs" in found.options or isinstance(found.file, KerasFile))
    yield from _ports("Inputs", found.inputs)
    yield from _ports("Likely outputs" if is_guess else "Outputs", found.outputs)
    counts, constants = found.op_counts(), found.constants()
    total = "" if found.nodes_in_file is None else f" needed, of {found.nodes_in_file:,} in the file"
    yield f"\nOps: {counts.total():,}{total}"
    ranked = ", ".join(
        f"{name}\0{count}" for name, count in sorted(counts.items(), key=lambda item: (-item[1], item[0]))
    )
    yield from (
        line.replace("\0", " ") for line in textwrap.wrap(ranked, 100, initial_indent="  ", subsequent_indent="  ")
    )
    yield f"Constants: {sum(a.size for a in constants):,} elements, {sum(a.nbytes for a in constants) / 2**20:.1f} MiB"
    if found.unsupported:
        yield "\nUnsupported ops:"
        for op_type, nodes in found.unsupported.items():
            yield f"  {op_type}  {nodes[0]}" + (f" and {len(nodes) - 1} more" if len(nodes) > 1 else "")
        yield from reasons_for(found.unsupported)
        yield "Choose --output tensors before them, feed --input tensors after them, or write them in --py-funcs FILE."
    elif found.problem is not None:
        yield f"\nIt cannot be compiled as it is: {found.problem.message}"
    else:
        yield "Unsupported ops: none"
        if found.has_unset_variables:
            yield "\nIts variables are in no checkpoint. Name the nodes that give them values with --init."
        elif found.trial_shapes is None:
            yield "\nThe file leaves its inputs' sizes open, and the usual ones do not fit. Give them with --shape."
        elif found.outputs and all(port.type.dtype.is_numeric or port.type.dtype == STRING for port in found.inputs):
            yield f"\nTo run it on made-up inputs:\n  {shlex.join(_run_line(found, model))}"


def _ports(title: str, ports: Sequence[Port]) -> Iterator[str]:
    yield f"\n{title}:" + " none" * (not ports)
    rows = [(p.name, dtypes.python_name(dtypes.base_dtype(p.type.dtype)), format_shape(p.type.shape)) for p in ports]
    widths = [max(map(len, column)) for column in zip(*rows)]
    for port, row in zip(ports, rows):
        tensor = "" if port.tensor in (port.name, f"{port.name}:0") else port.tensor
        yield "  " + "  ".join([*map(str.ljust, row, widths), tensor]).rstrip()


def _run_line(found: Survey, model: str) -> Iterator[str]:
    yield from ("graphkiln", "run", f"./{model}" if model.startswith("-") and model != "-" else model)
    options = found.options
    for port in found.inputs:
        is_flag = port.type.dtype.kind == "b"  # most often `is_training`
        yield from ("--input", f"{port.name}={'zeros' if is_flag else 'random'}")
    for name, shape in (options.get("shapes", {}) | (found.trial_shapes or {})).items():
        extents = "*" if shape is None else ",".join("?" if extent is None else str(extent) for extent in shape)
        yield from ("--shape", f"{name}={extents}")
    for name, value in options.get("constants", {}).items():
        yield from ("--constant", f"{name}={json.dumps(value)}")
    for option in ("signature", "weights"):
        if option in options:
            yield from (f"--{option}", options[option])
    for option, flag in (("custom_objects", "--custom-objects"), ("py_funcs", "--py-funcs")):
        for file in click.get_current_context().params[option]:
            yield from (flag, file)
    for option, flag in (("tags", "--tags"), ("outputs", "--output"), ("init", "--init")):
        if option in options:
            yield from (flag, ",".join(options[option]))
