"""Imports the libraries that only some files and ops need."""

from __future__ import annotations

import importlib
from types import ModuleType

from graphkiln.ir.errors import UnimplementedError


def optional_library(module: str, purpose: str, requirement: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UnimplementedError(f"{purpose} needs a package that is missing: pip install '{requirement}'") from None
