"""`graphkiln compile`: writes a compiled model, a C library, or generated code to read."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import Any, cast

import click

from graphkiln._build import Planned, build_model, plan_model
from graphkiln._driver import compilation
from graphkiln._model import Model
from graphkiln._options import Watcher
from graphkiln.backends.backend import GPU_TARGETS, require_stage
from graphkiln.dialects.loop.target import CpuTarget, GpuTarget, Target, names_gpu
from graphkiln.ir.limits import WEIGHT_BYTES
from graphkiln.passes.loop.choose_target import DEFAULT_GPU
from graphkiln.tools.loading import as_source, compile_model, showing_progress
from graphkiln.tools.model_options import compile_options, split_names, what_and_how
from graphkiln.tools.streams import output_file, write_output

_EMITTED_BY_SUFFIX = {".kiln": "kiln", ".o": "object", ".ll": "llvm", ".s": "asm", ".ptx": "ptx"}


@click.command("compile")
@click.argument("model")
@click.option(
    "--emit",
    type=click.Choice(list(_EMITTED_BY_SUFFIX.values())),
    help=f"What to write. By default it follows from -o: {', '.join(_EMITTED_BY_SUFFIX)}.",
)
@click.option("--name", metavar="NAME", help="What a C library's functions start with; by default its file's name.")
@click.option("--input", "-i", "inputs", multiple=True, metavar="NAME,...", help="Tensors to feed; found if left out.")
@click.option("-o", "destination", metavar="FILE", required=True, help="Where to write; - for standard output.")
@compile_options
def command(
    model: str,
    emit: str | None,
    name: str | None,
    inputs: tuple[str, ...],
    destination: str,
    options: dict[str, Any],
) -> None:
    """Compile MODEL to a .kiln file, to an object file with a C header beside it, or to code for reading.

    Object files and code for reading may be for any --arch, whether or not this machine runs it; PTX is for sm_80
    by default. A .kiln file may be for any GPU's --arch.
    """
    emit = emit or _EMITTED_BY_SUFFIX.get(Path(destination).suffix.lower())
    if emit is None:
        raise click.UsageError(f"give --emit, or end -o with one of {', '.join(_EMITTED_BY_SUFFIX)}")
    arch, names = options.get("arch"), split_names(inputs) or None
    is_for_gpu = emit == "ptx" or names_gpu(arch or "") or options.get("target") in GPU_TARGETS
    _check_usage(emit, arch, name, options.get("target"), is_for_gpu)
    if destination != "-" and Path(destination).resolve() == Path(model).resolve():
        raise click.UsageError("-o names the model itself, which would be lost")
    if emit == "kiln" and arch is None:
        _save(compile_model(model, names, options), destination)
        return
    header = _header_beside(destination) if emit == "object" else None
    selection, how = what_and_how(options | {"inputs": names})
    elsewhere: Target | None = CpuTarget.named(arch) if arch and not is_for_gpu else None
    if is_for_gpu:
        elsewhere = GpuTarget.named(arch or DEFAULT_GPU, tf32=bool(how.with_defaults().tf32))
        if emit == "kiln":
            with showing_progress() as report:
                how = replace(how, target="cuda")
                compiled = build_model(as_source(model), selection, how, Watcher(report), elsewhere=elsewhere)
            _save(compiled, destination)
            return
    with showing_progress() as report:
        watcher = Watcher(report)
        planned = plan_model(as_source(model), selection, how, watcher, elsewhere)
        watcher.begin("generating code")
        with compilation(planned.module.main.attrs[WEIGHT_BYTES]):
            if header is not None:
                _write_library(planned, name or _identifier(header.stem), destination, header)
                return
            require_stage(planned.backend, emit)
            text = planned.backend.listing(planned.module, emit)
    write_output(destination, text)


def _save(model: Model, destination: str) -> None:
    with output_file(destination) as stream:
        model.save(stream)


def _write_library(planned: Planned, name: str, destination: str, header: Path) -> None:
    from graphkiln.backends.cpu.c_library import build_library, check_name  # only now, since they load the backend
    from graphkiln.backends.cpu.compile import CpuBackend

    check_name(name)
    library = build_library(cast(CpuBackend, planned.backend), planned.module, name, planned.inputs, planned.outputs)
    with output_file(destination) as stream:
        library.write_object(stream)
        write_output(str(header), library.header)


def _check_usage(emit: str, arch: str | None, name: str | None, target: str | None, is_for_gpu: bool) -> None:
    if name is not None and emit != "object":
        raise click.UsageError("--name is for --emit object")
    if emit == "kiln" and arch is not None and not is_for_gpu:
        raise click.UsageError("a .kiln file takes no --arch but a GPU's: on another CPU it is compiled as it loads")
    if is_for_gpu and target not in (None, *GPU_TARGETS):
        raise click.UsageError("--emit ptx and a GPU's --arch are for --target cuda")
    if is_for_gpu and emit in ("asm", "object"):
        raise click.UsageError("the driver makes a GPU's machine code; use --emit ptx")
    if target == "reference" and (arch or emit == "object"):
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
