"""The pass `apply-transforms`."""

from __future__ import annotations

import functools

from graphkiln.dialects.gk import CUSTOM_GRADIENT, GRADIENTS, MAPPED, WATCH
from graphkiln.dialects.prim.sources import READ_DIM
from graphkiln.dialects.tf.lowering.gradients import GradientBuilder
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.pass_manager import register_pass
from graphkiln.passes.autodiff.replay import conformed
from graphkiln.passes.autodiff.reverse import differentiate
from graphkiln.passes.autodiff.vectorize import vectorize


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
