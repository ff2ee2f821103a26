"""Keras has many modules of one or two functions, which scripts import by their full names."""

from __future__ import annotations

import sys
from types import ModuleType
from typing import Any


def add_module(parent: str, name: str, **items: Any) -> ModuleType:
    module = sys.modules[f"{parent}.{name}"] = ModuleType(f"{parent}.{name}")
    vars(module).update(items)
    setattr(sys.modules[parent], name, module)
    return module
