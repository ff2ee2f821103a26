"""The functions of `graphkiln.ir` that need the dialects and the passes, which the IR itself does not know."""

from __future__ import annotations

from collections.abc import Iterable

import graphkiln.passes.pipelines  # noqa: F401 - registers the dialects and the passes
from graphkiln._driver import compilation, weight_bytes
from graphkiln._options import pipeline_of
from graphkiln.ir import pass_manager, verifier
from graphkiln.ir.core import Module
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.text import parser, printer


def parse_module(text: str) -> Module:
    """The verified module that MLIR text spells. An error has its line and column."""
    if not isinstance(text, str):
        raise InvalidArgumentError(f"parse_module takes MLIR text as a str, got {type(text).__name__}")
    with compilation():
        return parser.parse_module(text)


def print_module(module: Module, *, locations: bool = False) -> str:
    """Text that `parse_module` and `graphkiln.compile` read."""
    with compilation(weight_bytes(_checked(module))):
        return printer.print_module(module, locations=locations)


def verify(module: Module) -> None:
    """Raise `InvalidArgumentError` at the first operation that is malformed."""
    with compilation(weight_bytes(_checked(module))):
        verifier.verify(module)


def run_passes(module: Module, pipeline: str | Iterable[str], *, verify_each: bool = True) -> None:
    """Change `module` by passes and pipelines, spelled as for `graphkiln opt -p` or listed."""
    with compilation(weight_bytes(_checked(module))):
        pass_manager.run_passes(module, pipeline_of(pipeline), verify_each=verify_each)


def _checked(module: object) -> Module:
    if not isinstance(module, Module):
        raise InvalidArgumentError(f"expected a Module, as parse_module gives, got {type(module).__name__}")
    return module
