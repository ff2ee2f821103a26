"""How a variable is named, in the IR and at run time."""

from __future__ import annotations

from typing import NamedTuple

from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.ir.core import Operation, Value

IS_REF = "gk.ref"
"""On a `VarHandleOp` that stands for a TensorFlow 1 reference variable."""

MAY_RESHAPE = "gk.may_reshape"
"""On a `VarHandleOp` whose variable may hold a value that does not have the declared shape."""

IS_LOCAL = "gk.local"
"""On a `VarHandleOp` whose variable lives only during a call, which first assigns to it. It lowers to SSA values."""


class VariableKey(NamedTuple):
    """Names a variable. At run time a resource handle is one of these."""

    container: str
    name: str
    is_ref: bool


def handle_op(value: Value) -> Operation | None:
    """The `VarHandleOp` that defines `value`, if one does."""
    return value.op if value.op is not None and op_type_of(value.op) == "VarHandleOp" else None


def key_of(handle: Operation) -> VariableKey:
    name = handle.attrs.get("shared_name") or handle.location.node
    return VariableKey(handle.attrs.get("container", ""), name, bool(handle.attrs.get(IS_REF)))
