"""The `graphkiln` command. Exit status: 0 when done, 1 for a bad model or input, 2 for bad usage."""

from __future__ import annotations

import dataclasses
import importlib
import io
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import click

from graphkiln._version import VERSION
from graphkiln.ir.errors import OpError
from graphkiln.ir.limits import Limits, parse_limits, set_limits
from graphkiln.runtime.interrupts import terminating_gently
from graphkiln.tools.diagnostics import format_error

# Each is `command` in the module of its name, imported on use so that a command pays only for what it needs.
_COMMANDS = ("run", "inspect", "bench", "tune", "verify", "doctor", "compile", "serve", "translate", "opt")


def _set_limits(context: click.Context, option: click.Parameter, given: Sequence[str]) -> None:
    try:
        before = set_limits(**parse_limits(",".join(given))) if given else None
    except OpError as error:
        raise click.BadParameter(error.reason) from None
    if before is not None:
        context.call_on_close(lambda: set_limits(**dataclasses.asdict(before)))


_LIMIT = click.Option(
    ["--limit"],
    multiple=True,
    metavar="NAME=N",
    expose_value=False,
    callback=_set_limits,
    help=f"Change one of the limits on a model: {', '.join(field.name for field in dataclasses.fields(Limits))}.",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"graphkiln.tools.commands.{cmd_name}").command
        if _LIMIT not in command.params:
            command.params.append(_LIMIT)
        return command

    def invoke(self, ctx: click.Context) -> Any:
        with warnings.catch_warnings(), terminating_gently():
            warnings.showwarning = _show_warning
            try:
                return super().invoke(ctx)
            except OpError as error:
                click.echo(format_error(error), err=True)
            except MemoryError:
                click.echo("error: out of memory", err=True)
        raise click.exceptions.Exit(1)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"warning: {message}", err=True)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})
@click.version_option(VERSION, prog_name="graphkiln")
def main() -> None:
    """Compile TensorFlow graphs to fast native code."""
    if isinstance(sys.stdout, io.TextIOWrapper) and sys.stdout.errors == "strict":
        sys.stdout.reconfigure(errors="backslashreplace")  # on Windows a pipe has a code page, which lacks most letters
