"""Makes passes available to the commands: ours, and those in a user's files."""

from __future__ import annotations

import importlib
import importlib.machinery
import importlib.util
import sys
import traceback
from collections.abc import Iterable

from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.location import Location


def load_passes(files: Iterable[str] = ()) -> None:
    importlib.import_module("graphkiln.passes.pipelines")
    for number, file in enumerate(files):
        loader = importlib.machinery.SourceFileLoader(f"graphkiln_plugin_{number}", file)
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
