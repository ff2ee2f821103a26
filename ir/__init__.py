"""The SSA intermediate representation. It knows no dialect.

The names exported here are public, for people who write their own passes. The submodules are private.
"""

import pkgutil
from typing import TYPE_CHECKING, Any

from graphkiln.ir.attributes import FunctionRef, PartialShape
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Function, Module, Operation, Region, Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.location import Location
from graphkiln.ir.pass_manager import register_pass, register_pipeline
from graphkiln.ir.rewriter import PatternSet
from graphkiln.ir.types import DType, TensorType, Type

if TYPE_CHECKING:
    from graphkiln._ir import parse_module, print_module, run_passes, verify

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


def __getattr__(name: str) -> Any:
    """The functions that need every dialect and pass load them on first use."""
    if name not in __all__:
        raise AttributeError(f"module '{__name__}' has no attribute '{name}'")
    return pkgutil.resolve_name(f"graphkiln._ir:{name}")
