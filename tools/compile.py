"""`graphkiln compile`: writes a model's generated code."""

from __future__ import annotations

import functools
from pathlib import Path
from typing import Any

import click

import graphkiln
from graphkiln._build import generate_for_gpu
from graphkiln._driver import GPU_TARGETS
from graphkiln.tools.compiling import compile_model
from graphkiln.tools.model_options import compile_options, split_names
from graphkiln.tools.streams import write_output

_DEFAULT_ARCH = "sm_80"


@click.command("compile")
@click.argument("model")
@click.option("--emit", type=click.Choice(["llvm", "asm", "ptx"]), required=True, help="What to write.")
@click.option("--arch", metavar="sm_90", help=f"The GPU to write code for; {_DEFAULT_ARCH} by default. None is needed.")
@click.option("--input", "-i", "inputs", multiple=True, metavar="NAME,...", help="Tensors to feed; found if left out.")
@click.option("-o", "destination", metavar="FILE", required=True, help="Where to write; - for standard output.")
@compile_options
def command(
    model: str, emit: str, arch: str | None, inputs: tuple[str, ...], destination: str, options: dict[str, Any]
) -> None:
    """Compile MODEL and write its code. PTX ends with the launch plan, as comments."""
    is_for_gpu = emit == "ptx" or arch is not None or options.get("target") in GPU_TARGETS
    if is_for_gpu and options.pop("target", GPU_TARGETS[0]) not in GPU_TARGETS:
        raise click.UsageError("--emit ptx and --arch are for --target cuda")
    if is_for_gpu and emit == "asm":
        raise click.UsageError("the driver makes a GPU's machine code; use --emit ptx")
    if destination != "-" and Path(destination).resolve() == Path(model).resolve():
        raise click.UsageError("-o names the model itself, which would be lost")
    names = split_names(inputs) or None
    if not is_for_gpu:
        write_output(destination, compile_model(graphkiln.compile, model, names, options).ir(emit))
        return
    code = compile_model(functools.partial(generate_for_gpu, arch=arch or _DEFAULT_ARCH), model, names, options)
    text = code.text(emit)
    if emit == "ptx":
        text += "\n// The launch plan\n//\n" + "".join(f"// {line} \n" for line in code.text("plan").splitlines())
    write_output(destination, text)
