"""The flags that say how a command prints IR."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from graphkiln.ir.core import Module
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.text.side_file import SideFileWriter
from graphkiln.tools.streams import output_file, write_output

_LARGEST_IN_TEXT = 100


@dataclass(frozen=True)
class PrintOptions:
    generic: bool = False
    locations: bool = False
    elide_above: int | None = None
    constants_file: str | None = None

    def text(self, module: Module, side_file: SideFileWriter | None = None) -> str:
        limit = _LARGEST_IN_TEXT if self.elide_above is None and self.constants_file else self.elide_above
        return print_module(
            module, generic=self.generic, locations=self.locations, elide_above=limit, side_file=side_file
        )

    def write(self, modules: Sequence[Module | None], destination: str, separator: str = "") -> None:
        with ExitStack() as files:
            side_file = None
            if self.constants_file is not None:
                path, folder = os.path.realpath(self.constants_file), os.path.realpath(Path(destination).parent)
                if not Path(path).is_relative_to(folder) or path == os.path.realpath(destination):
                    raise click.UsageError("--constants-file must be another file in the output's folder, or below it")
                name = Path(path).relative_to(folder).as_posix()
                side_file = SideFileWriter(name, files.enter_context(output_file(path)))
            texts = ["" if module is None else self.text(module, side_file) for module in modules]
            write_output(destination, separator.join(texts))


def print_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags to a command, which gets them as `printing`."""

    @click.option("--generic", "-mlir-print-op-generic", is_flag=True, help="Print every op in MLIR's generic form.")
    @click.option("--locations", "-mlir-print-debuginfo", is_flag=True, help="Print where each op came from.")
    @click.option("--elide-above", type=click.IntRange(0), metavar="N", help="Leave out constants of over N elements.")
    @click.option("--constants-file", metavar="FILE", help="Put large constants in this file beside the text.")
    @functools.wraps(command)
    def wrapper(
        generic: bool, locations: bool, elide_above: int | None, constants_file: str | None, **rest: Any
    ) -> None:
        command(printing=PrintOptions(generic, locations, elide_above, constants_file), **rest)

    return wrapper
