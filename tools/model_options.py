"""The options of `gk.compile` as flags."""

from __future__ import annotations

import functools
import json
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias

import click

from graphkiln.frontend.ports import parse_extents
from graphkiln.ir.errors import OpError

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


def literal(text: str) -> Any:
    """A number, a boolean or nested lists of them, as in JSON or Python; otherwise the text itself."""
    spellings = {"true": True, "false": False, "nan": float("nan"), "inf": float("inf"), "-inf": float("-inf")}
    if text.strip().lower() in spellings:
        return spellings[text.strip().lower()]
    for candidate in (text, f"[{text}]", text.replace("True", "true").replace("False", "false").replace("'", '"')):
        try:
            return json.loads(candidate) if text.strip() else text
        except ValueError:
            continue
    try:
        return float(text)  # `.5` and `+1.`
    except ValueError:
        return text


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
    @functools.wraps(command)
    def wrapper(
        signature: str | None,
        tags: Iterable[str],
        shape: Iterable[str],
        constant: Iterable[str],
        init: Iterable[str],
        **rest: Any,
    ) -> None:
        options = {
            "signature": signature,
            "tags": split_names(tags),
            "shapes": _shapes(shape),
            "constants": {name: literal(text) for name, text in assignments(constant, "--constant").items()},
            "init": split_names(init),
        }
        command(options={name: value for name, value in options.items() if value}, **rest)

    return wrapper


def compile_options(command: Command) -> Command:
    """`source_options`, and the flags that say what to compute and how."""

    @click.option(
        "--output", "outputs", multiple=True, metavar="NAME,...", help="Tensors to compute; found if left out."
    )
    @click.option("--target", metavar="T", help="cpu (the default), cuda, ptx-sim or reference.")
    @click.option("--amp", type=click.Choice(["float16", "bfloat16"]), help="Use mixed precision.")
    @click.option("--threads", type=click.IntRange(1), help="How many threads to use; all cores by default.")
    @source_options
    @functools.wraps(command)
    def wrapper(
        options: dict[str, Any],
        outputs: Iterable[str],
        target: str | None,
        amp: str | None,
        threads: int | None,
        **rest: Any,
    ) -> None:
        more = {"outputs": split_names(outputs), "target": target, "amp": amp, "threads": threads}
        command(options=options | {name: value for name, value in more.items() if value}, **rest)

    return wrapper
