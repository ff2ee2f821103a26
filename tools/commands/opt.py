"""`graphkiln opt`: runs passes on MLIR text."""

from __future__ import annotations

import re
import sys
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import click

from graphkiln._formats.text import as_text, decompressed, read_file
from graphkiln.backends.backend import BackendOptions, open_backend, require_stage
from graphkiln.dialects.loop.target import target_of
from graphkiln.frontend.readers import read_model
from graphkiln.ir import limits
from graphkiln.ir.core import Module
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.pass_manager import PASSES, PIPELINES, Pass, parse_pipeline, run_passes
from graphkiln.ir.text.parser import parse_module
from graphkiln.tools.diagnostics import format_error, unmet_expectations
from graphkiln.tools.ir_options import PrintOptions, print_options
from graphkiln.tools.plugins import load_passes
from graphkiln.tools.streams import STDIN, write_output

_SEPARATOR = "// -----"


@click.command("opt")
@click.argument("file", default="-")
@click.option("-p", "--passes", multiple=True, metavar="PASS,...", help="Passes and pipelines, as in a,b{option=1}.")
@click.option("-o", "destination", default="-", metavar="FILE", help="Where to write; standard output by default.")
@click.option("--load", multiple=True, type=click.Path(exists=True, dir_okay=False), help="A Python file of passes.")
@click.option(
    "--emit", type=click.Choice(["llvm", "asm", "ptx", "plan"]), help="Print the code for the kernels that result."
)
@click.option("--list-passes", is_flag=True, help="List the passes and pipelines, and stop.")
@click.option("--split-input-file", is_flag=True, help=f"Treat the parts between '{_SEPARATOR}' lines separately.")
@click.option("--verify-diagnostics", is_flag=True, help="Check errors against 'expected-error' comments.")
@click.option("--verify-each/--no-verify-each", default=True, help="Verify the IR after each pass (the default).")
@click.option("--print-after-all", is_flag=True, help="Print the IR to standard error after each pass.")
@click.option("--timing", is_flag=True, help="Print the time that each pass took to standard error.")
@print_options
def command(
    file: str,
    passes: tuple[str, ...],
    destination: str,
    load: tuple[str, ...],
    emit: str | None,
    list_passes: bool,
    split_input_file: bool,
    verify_diagnostics: bool,
    verify_each: bool,
    print_after_all: bool,
    timing: bool,
    printing: PrintOptions,
) -> None:
    """Run passes on the MLIR text in FILE, or on standard input, and print the result."""
    load_passes(load)
    if list_passes:
        click.echo("\n".join(_pass_list()))
        return
    pipeline = parse_pipeline(",".join(passes))
    label, text = STDIN if file == "-" else file, _read_text(file)
    observer = _Observer(printing if print_after_all else None)
    modules: list[Module | None] = []
    listings: list[str] = []
    complaints: list[str] = []
    for part in _parts(text) if split_input_file else [text]:
        module, failure = None, None
        try:
            module = parse_module(part, label, folder=Path(file).parent)
            run_passes(module, pipeline, verify_each=verify_each, after_each=observer)
            listings += [_listing(module, emit)] if emit else []
        except OpError as error:
            module, failure = None, error
        modules.append(module)
        if verify_diagnostics:
            complaints += unmet_expectations(part, label, failure)
        elif failure is not None:
            complaints.append(format_error(failure, part))
    if timing:
        click.echo(observer.timings(), err=True)
    if complaints:
        click.echo("\n".join(complaints), err=True)
        sys.exit(1)
    if emit:
        write_output(destination, f"\n{_SEPARATOR}\n".join(listings))
    else:
        printing.write(modules, destination, separator=_SEPARATOR + "\n")


@limits.compiling()
def _listing(module: Module, stage: str) -> str:
    """Of `@main`, or of the only function, for the target that the module records."""
    function = next(iter(module.functions.values())) if len(module.functions) == 1 else module.main
    if (target := target_of(module)) is None or "loop.arena" not in function.attrs:
        raise InvalidArgumentError("--emit needs planned kernels; end the passes with cpu-kernels or gpu-kernels")
    require_stage(backend := open_backend(BackendOptions(), target), stage)
    return backend.listing(Module({"main": function}, module.attrs), stage)


def _read_text(file: str) -> str:
    label = STDIN if file == "-" else file
    data = decompressed(sys.stdin.buffer.read() if file == "-" else read_file(file), label)
    text = as_text(data, label)
    if text is None or re.match(r"\s*(node|library|versions|meta_graphs|saved_model_schema_version)\b", text):
        found = read_model(data, label=label).format
        raise InvalidArgumentError(f"{label}: this is a {found}, not MLIR text; `graphkiln translate` converts it")
    return text


def _parts(text: str) -> Iterator[str]:
    """Each part, after enough empty lines to keep its line numbers."""
    skipped = 0
    for part in re.split(rf"(?m)^[ \t]*{_SEPARATOR}[ \t]*$", text):
        yield "\n" * skipped + part
        skipped += part.count("\n")


def _pass_list() -> Iterator[str]:
    width = max(map(len, [*PASSES, *PIPELINES]))
    yield "Passes:"
    for name, step in sorted(PASSES.items()):
        yield f"  {name:{width}}  {step.summary}"
        yield from (f"  {'':{width}}    {option}" for option in step.describe_options())
    yield "Pipelines:"
    for name, steps in sorted(PIPELINES.items()):
        yield f"  {name:{width}}  {','.join(steps)}"


@dataclass
class _Observer:
    printing: PrintOptions | None
    seconds: dict[str, float] = field(default_factory=dict)
    runs: Counter[str] = field(default_factory=Counter)

    def __call__(self, step: Pass, module: Module, seconds: float) -> None:
        self.seconds[step.name] = self.seconds.get(step.name, 0.0) + seconds
        self.runs[step.name] += 1
        if self.printing is not None:
            click.echo(f"// ----- IR Dump After {step.name} ----- //\n{self.printing.text(module)}", err=True)

    def timings(self) -> str:
        rows = [f"{1e3 * seconds:10.2f} {self.runs[name]:5}  {name}" for name, seconds in self.seconds.items()]
        total = f"{1e3 * sum(self.seconds.values()):10.2f} {self.runs.total():5}  total"
        return "\n".join([f"{'ms':>10} {'runs':>5}  pass", *rows, total])
