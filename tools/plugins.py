"""Runs the Python files that a user names to a command, for their passes, Keras layers or stand-ins for ops."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import itertools
import sys
import traceback
from collections.abc import Iterable
from typing import Any

from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.location import Location

_numbers = itertools.count()


def load_passes(files: Iterable[str] = ()) -> None:
    importlib.import_module("graphkiln.passes.pipelines")
    for file in files:
        _run(file)


def load_definitions(files: Iterable[str], table: str) -> dict[str, Any]:
    """The classes and functions that the files define, and the items of their dicts named `table`."""
    found: dict[str, Any] = {}
    for names in map(_run, files):
        found |= {name: x for name, x in names.items() if getattr(x, "__module__", None) == names["__name__"]}
        found |= names.get(table, {})
    return found


def _run(file: str) -> dict[str, Any]:
    loader = importlib.machinery.SourceFileLoader(f"graphkiln_plugin_{next(_numbers)}", file)
    module = importlib.util.module_from_spec(importlib.machinery.ModuleSpec(loader.name, loader, origin=file))
    module.__file__ = file
    sys.modules[loader.name] = module  # dataclasses look their module up
    try:
        exec(loader.source_to_code(loader.get_data(file), file), vars(module))
    except SyntaxError as error:
        position = Location(file=file, line=error.lineno or 1, column=error.offset or 1)
        raise InvalidArgumentError(f"SyntaxError: {error.msg}", position) from None
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
        position = Location(file=file, line=(lines and lines[-1]) or 1, column=1)
        raise InvalidArgumentError(f"{type(error).__name__}: {error}", position) from None
    return vars(module)
