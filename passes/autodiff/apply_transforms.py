"""The passes `attach-derivatives` and `apply-transforms`."""

from __future__ import annotations

import functools

from graphkiln.dialects.gk import CUSTOM_GRADIENT, GRADIENTS, MAPPED, WATCH, is_differentiable
from graphkiln.dialects.prim.sources import READ_DIM
from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.dialects.tf.lowering.gradients import GradientBuilder, attach_rule
from graphkiln.dialects.tf.lowering.outline import KEEP_WHOLE
from graphkiln.dialects.tf.variables import handle_op, key_of
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.pass_manager import register_pass
from graphkiln.passes.autodiff.replay import conformed
from graphkiln.passes.autodiff.reverse import differentiate
from graphkiln.passes.autodiff.vectorize import vectorize


@register_pass("attach-derivatives")
def attach_derivatives(module: Module) -> None:
    """If a gradient is asked for, mark the reads of variables, and the TensorFlow ops that have a rule of their own.

    The marks outlast lowering, after which `Relu` is just a maximum.
    """
    if not any(op.kind is GRADIENTS for op in module.walk()):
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


@register_pass("apply-transforms")
def apply_transforms(module: Module) -> None:
    """Replace each request for gradients by their primitives, and each map over rows by code for all rows at once.

    They are taken innermost first and in order, so that each may be differentiated or mapped in turn.
    """
    for function in module.entry_points():
        _expand(module, function.body)
        for op in [op for op in function.body.walk() if op.kind in (WATCH, CUSTOM_GRADIENT)]:
            op.replace_with(op.operands[: len(op.results)])


def _expand(module: Module, region: Region) -> None:
    for op in list(region):
        for inner in op.regions:
            _expand(module, inner)
        if op.kind in (GRADIENTS, MAPPED):
            b = GradientBuilder(region, op, op.location)
            b.module = module
            if op.kind is GRADIENTS:
                op.replace_with(differentiate(b, op, functools.partial(_expand, module)))
            else:
                op.replace_with(_as_declared(b, op, vectorize(b, op.regions[0], op.operands)))


def _as_declared(b: GradientBuilder, op: Operation, values: list[Value]) -> list[Value]:
    """`values` with the types of the results of `op`, whose symbols they now bind."""
    for result, value in zip(op.results, values):
        for declared, extent in zip(result.shape, value.shape):
            if declared in op.binds:
                b.create(READ_DIM, [b.dims(extent)], attrs={"binds": (declared,)})
    return [conformed(b, value, result.type) for result, value in zip(op.results, values)]
