"""The pass `keep-host-ops`."""

from __future__ import annotations

from graphkiln.dialects.effects import Effect
from graphkiln.dialects.gk import OPAQUE
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.callers import caller_of
from graphkiln.dialects.tf.graph import CALLS
from graphkiln.dialects.tf.kinds import TfOp, op_type_of
from graphkiln.ir.core import Module
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.types import STRING

_SEEN_THROUGH = frozenset(
    {"CheckNumerics", "CheckNumericsV2", "Const", "EnsureShape", "Identity", "IdentityN", "Shape", "ShapeN", "Size"}
)
"""These only hand on or measure a tensor, which primitives can do for any type."""


@register_pass("keep-host-ops")
def keep_host_ops(module: Module) -> None:
    """Wrap the ops with state or strings as `gk.opaque`, so that `raise-to-tf` gives them back as they were."""
    for op in module.walk():
        if not isinstance(op.kind, TfOp) or caller_of(op) or op.kind.op_type in CALLS:
            continue
        has_strings = any(dtypes.element_of(x.type) == STRING for x in (*op.operands, *op.results))
        is_lowered = op.kind.effects is Effect.LOCAL or op.kind.op_type in _SEEN_THROUGH
        if (op.kind.has_own_effects or has_strings) and not is_lowered:
            is_pure = op.kind.is_pure or op.kind.op_type == "VarHandleOp"
            op.kind, op.attrs = OPAQUE, {"op": op_type_of(op), "options": op.attrs, "pure": is_pure}
