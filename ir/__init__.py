"""The SSA intermediate representation. It knows no dialect.

The names exported here are public, for people who write their own passes. The submodules are private.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from graphkiln._ir import parse_module, print_module, run_passes, verify
    from graphkiln.ir.attributes import FunctionRef, PartialShape
    from graphkiln.ir.builder import Builder
    from graphkiln.ir.core import Function, Module, Operation, Region, Value
    from graphkiln.ir.dims import DYNAMIC
    from graphkiln.ir.location import Location
    from graphkiln.ir.pass_manager import register_pass, register_pipeline
    from graphkiln.ir.rewriter import PatternSet
    from graphkiln.ir.types import DType, TensorType, Type

__all__ = [
    "DYNAMIC",
    "Builder",
    "DType",
    "Function",
    "FunctionRef",
    "Location",
    "Module",
    "Operation",
    "PartialShape",
    "PatternSet",
    "Region",
    "TensorType",
    "Type",
    "Value",
    "parse_module",
    "print_module",
    "register_pass",
    "register_pipeline",
    "run_passes",
    "verify",
]

# Each name is imported on first use: a saved model needs few of them, and those in `_ir` need every dialect and pass.
_HOMES = {
    "_ir": ("parse_module", "print_module", "run_passes", "verify"),
    "ir.attributes": ("FunctionRef", "PartialShape"),
    "ir.builder": ("Builder",),
    "ir.core": ("Function", "Module", "Operation", "Region", "Value"),
    "ir.dims": ("DYNAMIC",),
    "ir.location": ("Location",),
    "ir.pass_manager": ("register_pass", "register_pipeline"),
    "ir.rewriter": ("PatternSet",),
    "ir.types": ("DType", "TensorType", "Type"),
}


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            globals()[name] = found = getattr(importlib.import_module(f"graphkiln.{home}"), name)
            return found
    raise AttributeError(f"module '{__name__}' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
