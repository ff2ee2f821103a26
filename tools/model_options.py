"""The options of `gk.compile` as flags."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeAlias

import click

import graphkiln
from graphkiln._options import Options
from graphkiln.frontend.ports import parse_extents
from graphkiln.frontend.selection import Selection
from graphkiln.ir.errors import OpError
from graphkiln.tools.plugins import load_definitions
from graphkiln.tools.readers.tensor_files import literal, read_archive

Command: TypeAlias = Callable[..., None]


def split_names(values: Iterable[str]) -> list[str]:
    """The names in flags that may be repeated and may each hold several, separated by commas."""
    return [name.strip() for value in values for name in value.split(",") if name.strip()]


def assignments(values: Iterable[str], flag: str) -> dict[str, str]:
    pairs: dict[str, str] = {}
    for item in values:
        name, equals, value = item.partition("=")
        if not equals or not name.strip():
            raise click.BadParameter(f"expected NAME=VALUE, got '{item}'", param_hint=flag)
        if name.strip() in pairs:
            raise click.BadParameter(f"'{name.strip()}' is given twice", param_hint=flag)
        pairs[name.strip()] = value
    return pairs


def _shapes(values: Iterable[str]) -> dict[str, Any]:
    try:
        return {name: parse_extents(text) for name, text in assignments(values, "--shape").items()}
    except OpError as error:
        raise click.BadParameter(error.reason, param_hint="--shape") from None


def source_options(command: Command) -> Command:
    """Flags that choose what to take from a model. The command gets them as `options`, named as for `gk.compile`."""

    @click.option("--signature", "-tf-savedmodel-exported-names", metavar="NAME", help="A SavedModel's signature.")
    @click.option("--tags", "-tf-savedmodel-tags", multiple=True, metavar="TAG,...", help="A SavedModel's tags.")
    @click.option("--shape", multiple=True, metavar="NAME=1,?,3", help="An input's shape; ? is any size.")
    @click.option("--constant", multiple=True, metavar="NAME=VALUE", help="Pin a placeholder to a value.")
    @click.option("--init", multiple=True, metavar="NODE,...", help="Nodes to run once, before the first call.")
    @click.option("--weights", metavar="FILE", help="The weights of a Keras model.")
    @click.option(
        "--custom-objects",
        multiple=True,
        type=click.Path(exists=True, dir_okay=False),
        help="A Python file of a Keras model's custom layers and functions.",
    )
    @functools.wraps(command)
    def wrapper(
        signature: str | None,
        tags: Iterable[str],
        shape: Iterable[str],
        constant: Iterable[str],
        init: Iterable[str],
        weights: str | None,
        custom_objects: Iterable[str],
        **rest: Any,
    ) -> None:
        options = {
            "signature": signature,
            "tags": split_names(tags),
            "shapes": _shapes(shape),
            "constants": {name: literal(text) for name, text in assignments(constant, "--constant").items()},
            "init": split_names(init),
            "weights": weights,
            "custom_objects": load_definitions(custom_objects, "custom_objects"),
        }
        command(options={name: value for name, value in options.items() if value}, **rest)

    return wrapper


py_funcs_option = click.option(
    "--py-funcs",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False),
    help="A Python file of functions, each named after the op type or the PyFunc token that it stands for.",
)


def amp_options(command: Command) -> Command:
    """The flags of mixed precision. The command gets `amp`: a `gk.Amp`, or None."""

    @click.option(
        "--amp", type=click.Choice(["float16", "bfloat16", "int8", "int16", "auto"]), help="Use mixed precision."
    )
    @click.option("--amp-weights-only", is_flag=True, help="Narrow only the weights and the embedding tables.")
    @click.option("--amp-keep", multiple=True, metavar="PATTERN,...", help="Nodes or scopes to keep in float32.")
    @click.option("--amp-sample", multiple=True, metavar="FILE.npz", help="Inputs on which results must stay right.")
    @click.option(
        "--amp-tolerance", type=click.FloatRange(0), help="The relative error allowed on them; 0.01 by default."
    )
    @functools.wraps(command)
    def wrapper(
        amp: str | None, amp_weights_only: bool, amp_keep: Sequence[str], amp_sample: Sequence[str],
        amp_tolerance: float | None, **rest: Any,
    ) -> None:  # fmt: skip
        if amp is None and (amp_keep or amp_sample):
            raise click.UsageError("--amp-keep and --amp-sample need --amp")
        if amp is None and amp_weights_only:
            raise click.UsageError("--amp-weights-only needs --amp")
        if amp == "auto" and not amp_sample:
            raise click.UsageError("--amp auto needs --amp-sample")
        if amp_tolerance is not None and not amp_sample:
            raise click.UsageError("--amp-tolerance needs --amp-sample")
        chosen = None
        if amp is not None:
            samples = list(map(read_archive, amp_sample))
            chosen = graphkiln.Amp(
                amp, keep_float32=split_names(amp_keep), samples=samples, weights_only=amp_weights_only
            )
            chosen = chosen if amp_tolerance is None else replace(chosen, tolerance=amp_tolerance)
        command(amp=chosen, **rest)

    return wrapper


def file_options(command: Command) -> Command:
    """Flags that let a model's ops use files. The command gets them as `files`, named as for `gk.compile`."""
    folder = click.Path(file_okay=False)

    @click.option("--allow-read", multiple=True, type=folder, help="A folder that the model may read, besides its own.")
    @click.option("--allow-write", multiple=True, type=folder, help="A folder that the model may write and read.")
    @functools.wraps(command)
    def wrapper(allow_read: Sequence[str], allow_write: Sequence[str], **rest: Any) -> None:
        command(files={"allow_read": allow_read, "allow_write": allow_write}, **rest)

    return wrapper


def compile_options(command: Command) -> Command:
    """`source_options`, and the flags that say what to compute and how."""

    @click.option(
        "--output", "outputs", multiple=True, metavar="NAME,...", help="Tensors to compute; found if left out."
    )
    @click.option("--target", metavar="T", help="cpu (the default), cuda, ptx-sim or reference.")
    @click.option(
        "--arch",
        metavar="NAME",
        help="avx512, avx2, baseline or aarch64, as in avx2-windows, or a GPU such as sm_80; by default this one.",
    )
    @click.option("--tf32", is_flag=True, help="Let a GPU's tensor cores multiply float32.")
    @click.option("--trust-ir", is_flag=True, help="Run MLIR text below the tf dialect, as one would a program.")
    @click.option(
        "--numerics", type=click.Choice(["default", "strict"]), help="strict turns off rewrites that change rounding."
    )
    @click.option("--threads", type=click.IntRange(1), help="How many threads to use; all cores by default.")
    @py_funcs_option
    @file_options
    @source_options
    @amp_options
    @functools.wraps(command)
    def wrapper(options: dict[str, Any], outputs: Iterable[str], files: dict[str, Any], **rest: Any) -> None:
        how = {name: rest.pop(name) for name in ("target", "arch", "tf32", "trust_ir", "amp", "numerics", "threads")}
        py_funcs = load_definitions(rest.pop("py_funcs"), "py_funcs")
        more = {"outputs": split_names(outputs), "py_funcs": py_funcs} | how | files
        command(options=options | {name: value for name, value in more.items() if value}, **rest)

    return wrapper


def what_and_how(keywords: Mapping[str, Any]) -> tuple[Selection, Options]:
    """The keywords of `gk.compile`, as the compiler takes them."""
    what = {name: value for name, value in keywords.items() if name in Selection.__dataclass_fields__}
    return Selection(**what), Options(**{name: keywords[name] for name in keywords.keys() - what.keys()})
