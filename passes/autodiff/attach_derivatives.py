"""The pass `attach-derivatives`."""

from __future__ import annotations

from graphkiln.dialects.gk import GRADIENTS, WATCH, is_differentiable
from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.dialects.tf.lowering.gradients import attach_rule
from graphkiln.dialects.tf.lowering.outline import KEEP_WHOLE
from graphkiln.dialects.tf.variables import handle_op, key_of
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Module
from graphkiln.ir.pass_manager import register_pass


@register_pass("attach-derivatives")
def attach_derivatives(module: Module) -> None:
    """If a gradient is asked for, mark the reads of variables, and the TensorFlow ops that have a rule of their own.

    The marks outlast lowering, after which `Relu` is just a maximum.
    """
    if not any(op.kind is GRADIENTS or op_type_of(op) == "SymbolicGradient" for op in module.walk()):
        return
    module.attrs[KEEP_WHOLE] = True
    for op in list(module.walk()):
        attach_rule(op)
        handle = handle_op(op.operands[0]) if op_type_of(op) == "ReadVariableOp" else None
        if handle is not None and op.parent is not None and is_differentiable(op.result.type):
            attrs = {"variable": key_of(handle).name}
            watch = Builder(op.parent, op.next, op.location).create(WATCH, (), [op.result.type], attrs)
            op.result.replace_uses(watch.result)
            watch.set_operands([op.result])
