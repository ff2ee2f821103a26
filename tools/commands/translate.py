"""`graphkiln translate`: a model to MLIR text, and back."""

from __future__ import annotations

from typing import Any

import click
from google.protobuf import text_format
from google.protobuf.message import EncodeError

from graphkiln._amp import Amp
from graphkiln.frontend.export.graph_def import export_graph_def
from graphkiln.frontend.translation import Request, translate
from graphkiln.ir.core import Module
from graphkiln.ir.errors import ResourceExhaustedError
from graphkiln.ir.pass_manager import parse_pipeline, run_passes
from graphkiln.tools.ir_options import PrintOptions, print_options
from graphkiln.tools.model_options import amp_options, source_options, split_names
from graphkiln.tools.plugins import load_passes
from graphkiln.tools.streams import read_source, write_output

# tf-mlir-translate must be told what it reads, and what to put up with; here the content decides.
_ACCEPTED = (
    "graphdef-to-mlir",
    "savedmodel-objectgraph-to-mlir",
    "savedmodel-signaturedefs-to-mlir",
    "savedmodel-signaturedefs-to-mlir-lite",
    "tf-convert-legacy-fed-inputs",
    "tf-graph-as-function",
)
_SWITCHES = (*_ACCEPTED, "tf-prune-unused-nodes", "tf-upgrade-legacy", "tf-enable-shape-inference-on-import")


class _Translate(click.Command):
    """Reads flags as LLVM's tools do: with one dash or two, and switches with `=true` or `=false`."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        known = {spelling for parameter in self.params for spelling in parameter.opts}
        rewritten = []
        for argument in args:
            flag, equals, value = argument.partition("=")
            name = flag.lstrip("-")
            if flag != name and name in _SWITCHES:
                if name not in _ACCEPTED and value.lower() not in ("false", "0"):
                    rewritten.append(f"-{name}")
            elif flag != name and name.startswith(("tf-", "mlir-", "graphdef-")):
                if f"-{name}" not in known:
                    raise click.NoSuchOption(flag, possibilities=None, ctx=ctx)
                rewritten += [f"-{name}", value] if equals else [f"-{name}"]
            else:
                rewritten.append(argument)
        return super().parse_args(ctx, rewritten)


@click.command("translate", cls=_Translate)
@click.argument("model", default="-")
@click.option("-o", "destination", default="-", metavar="FILE", help="Where to write; standard output by default.")
@click.option("--to", type=click.Choice(["mlir", "graphdef", "pbtxt"]), help="What to write; by default, as -o ends.")
@click.option("--input-arrays", "-tf-input-arrays", metavar="A,B", help="The inputs; found if left out.")
@click.option("--input-data-types", "-tf-input-data-types", default="", metavar="DT_FLOAT,...", help="Their types.")
@click.option("--input-shapes", "-tf-input-shapes", metavar="1,?:10", help="Their shapes, separated by colons.")
@click.option("--output-arrays", "-tf-output-arrays", metavar="Y,Z:1", help="The outputs; found if left out.")
@click.option("--control-output-arrays", "-tf-control-output-arrays", default="", metavar="N,...", help="Nodes to run.")
@click.option("--prune", "-tf-prune-unused-nodes", is_flag=True, help="Leave out what the outputs do not need.")
@click.option("-p", "--passes", multiple=True, metavar="PASS,...", help="Passes to run, such as tf-standard-pipeline.")
@click.option("--load", multiple=True, type=click.Path(exists=True, dir_okay=False), help="A Python file of passes.")
@click.option("-mlir-to-graphdef", "to_text", is_flag=True, hidden=True)
@click.option("-tf-upgrade-legacy", "lift", is_flag=True, hidden=True)
@click.option("-tf-enable-shape-inference-on-import", "infer", is_flag=True, hidden=True)
@source_options
@amp_options
@print_options
def command(
    model: str,
    destination: str,
    to: str | None,
    input_arrays: str | None,
    input_data_types: str,
    input_shapes: str | None,
    output_arrays: str | None,
    control_output_arrays: str,
    prune: bool,
    passes: tuple[str, ...],
    load: tuple[str, ...],
    to_text: bool,
    lift: bool,
    infer: bool,
    options: dict[str, Any],
    amp: Amp | None,
    printing: PrintOptions,
) -> None:
    """Convert MODEL (any that graphkiln reads; - for standard input) to MLIR text or a GraphDef."""
    steps = [*["lift-control-flow"] * lift, *["infer-shapes"] * infer, *passes]
    if steps or load:
        load_passes(load)
    pipeline = parse_pipeline(",".join(steps))
    request = Request(
        inputs=None if input_arrays is None else split_names([input_arrays]),
        input_types=input_data_types.split(",") if input_data_types else (),
        input_shapes=input_shapes if input_shapes is None else input_shapes.split(":") if input_shapes else [],
        outputs=None if output_arrays is None else split_names([output_arrays]),
        control_outputs=split_names([control_output_arrays]),
        prune=prune,
        **options,
    )
    module = translate(read_source(model), request)
    if amp is not None:
        from graphkiln.tools.reports.precision import convert  # loads the whole compiler, for the guard

        convert(module, amp)
    run_passes(module, pipeline, verify_each=bool(load))
    by_suffix = {"pb": "graphdef", "pbtxt": "pbtxt"}.get(destination.lower().rpartition(".")[2], "mlir")
    form = to or ("pbtxt" if to_text else by_suffix)
    if form == "mlir":
        printing.write([module], destination)
    else:
        write_output(destination, _graph_def(module, as_text=form == "pbtxt"))


def _graph_def(module: Module, *, as_text: bool) -> str | bytes:
    graph_def = export_graph_def(module)
    try:
        content: str | bytes = (
            text_format.MessageToString(graph_def) if as_text else graph_def.SerializeToString(deterministic=True)
        )
    except EncodeError:
        raise ResourceExhaustedError("the model is too large for a GraphDef, which holds at most 2 GiB") from None
    return content
