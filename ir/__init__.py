"""The SSA intermediate representation. It knows no dialect.

The names exported here are public, for people who write their own passes. The submodules are private.
"""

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
    "register_pass",
    "register_pipeline",
]
