"""`graphkiln compile`: writes a compiled model, a C library, or generated code to read."""

from __future__ import annotations

import functools
import re
from pathlib import Path
from typing import Any

import click

import graphkiln
from graphkiln._cross import generate_for_c, generate_for_gpu, listing_for_cpu
from graphkiln._driver import GPU_TARGETS
from graphkiln.tools.loading import compile_model
from graphkiln.tools.model_options import compile_options, split_names
from graphkiln.tools.streams import output_file, write_output

_DEFAULT_GPU = "sm_80"
_EMITTED_BY_SUFFIX = {".kiln": "kiln", ".o": "object", ".ll": "llvm", ".s": "asm", ".ptx": "ptx"}


@click.command("compile")
@click.argument("model")
@click.option(
    "--emit",
    type=click.Choice(list(_EMITTED_BY_SUFFIX.values())),
    help=f"What to write. By default it follows from -o: {', '.join(_EMITTED_BY_SUFFIX)}.",
)
@click.option(
    "--arch",
    metavar="NAME",
    help=f"avx512, avx2, baseline or aarch64, instead of this processor; or a GPU, by default {_DEFAULT_GPU}.",
)
@click.option("--name", metavar="NAME", help="What a C library's functions start with; by default its file's name.")
@click.option("--input", "-i", "inputs", multiple=True, metavar="NAME,...", help="Tensors to feed; found if left out.")
@click.option("-o", "destination", metavar="FILE", required=True, help="Where to write; - for standard output.")
@compile_options
def command(
    model: str,
    emit: str | None,
    arch: str | None,
    name: str | None,
    inputs: tuple[str, ...],
    destination: str,
    options: dict[str, Any],
) -> None:
    """Compile MODEL to a .kiln file, to an object file with a C header beside it, or to code for reading."""
    emit = emit or _EMITTED_BY_SUFFIX.get(Path(destination).suffix.lower())
    if emit is None:
        raise click.UsageError(f"give --emit, or end -o with one of {', '.join(_EMITTED_BY_SUFFIX)}")
    names_gpu = re.match(r"\s*(sm|compute|\d)", arch or "", re.IGNORECASE) is not None
    is_for_gpu = emit == "ptx" or names_gpu or options.get("target") in GPU_TARGETS
    _check_usage(emit, arch, name, options.get("target"), is_for_gpu)
    if destination != "-" and Path(destination).resolve() == Path(model).resolve():
        raise click.UsageError("-o names the model itself, which would be lost")

    def made_by(build: Any, **more: Any) -> Any:
        return compile_model(functools.partial(build, **more), model, split_names(inputs) or None, options)

    if emit == "kiln":
        compiled = made_by(graphkiln.compile)
        with output_file(destination) as stream:
            compiled.save(stream)
    elif emit == "object":
        header = _header_beside(destination)
        library = made_by(generate_for_c, arch=arch, name=name or _identifier(header.stem))
        with output_file(destination) as stream:
            library.write_object(stream)
            write_output(str(header), library.header)
    elif is_for_gpu:
        code = made_by(generate_for_gpu, arch=arch or _DEFAULT_GPU)
        plan = "".join(f"// {line} \n" for line in code.text("plan").splitlines())
        write_output(destination, code.text(emit) + (f"\n// The launch plan\n//\n{plan}" if emit == "ptx" else ""))
    else:
        text = made_by(listing_for_cpu, arch=arch, level=emit) if arch else made_by(graphkiln.compile).ir(emit)
        write_output(destination, text)


def _check_usage(emit: str, arch: str | None, name: str | None, target: str | None, is_for_gpu: bool) -> None:
    if name is not None and emit != "object":
        raise click.UsageError("--name is for --emit object")
    if emit == "kiln":
        if arch is not None:
            raise click.UsageError("a .kiln file takes no --arch: on another processor it is compiled as it loads")
    elif is_for_gpu and target not in (None, *GPU_TARGETS):
        raise click.UsageError("--emit ptx and a GPU's --arch are for --target cuda")
    elif is_for_gpu and emit in ("asm", "object"):
        raise click.UsageError("the driver makes a GPU's machine code; use --emit ptx")
    elif target == "reference" and (arch or emit == "object"):
        raise click.UsageError("the target 'reference' has no machine code")


def _header_beside(destination: str) -> Path:
    if destination == "-" or Path(destination).is_dir() or Path(destination).suffix == ".h":
        raise click.UsageError("--emit object writes a header too, so -o must name a file such as model.o")
    header = Path(destination).with_suffix(".h")
    if header.is_file() and b"compiled by graphkiln" not in header.read_bytes().partition(b"\n")[0]:
        raise click.UsageError(f"{header} is not a header of graphkiln's, and would be lost; choose another -o")
    return header


def _identifier(stem: str) -> str:
    name = re.sub(r"\W", "_", stem, flags=re.ASCII)
    return name if name[:1].isalpha() else f"model_{name}"
