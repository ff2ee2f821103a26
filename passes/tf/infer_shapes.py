"""The pass `infer-shapes`."""

from __future__ import annotations

from graphkiln.dialects.tf.kinds import GRAPH, data_operands
from graphkiln.dialects.tf.lowering.shape_inference import infer_types
from graphkiln.ir.core import Module
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.types import TensorType


@register_pass("infer-shapes")
def infer_shapes(module: Module) -> None:
    """Give each tensor of the tf dialect the most precise shape that follows from the entry points' arguments.

    It sees through calls, follows constant shape tensors, and takes loops to a fixed point. The results of an op that
    it does not know keep their types.
    """
    for value, found in infer_types(module).items():
        value.type = _refined(value.tensor_type, found)
    for graph in (op for op in module.walk() if op.kind is GRAPH):
        for result, fetched in zip(graph.results, data_operands(graph.regions[0].terminator)):
            result.type = fetched.type


def _refined(declared: TensorType, found: TensorType) -> TensorType:
    """What both say. Where they disagree, the declaration stands."""
    if declared.shape is None:
        return found
    if found.shape is None or len(found.shape) != len(declared.shape):
        return declared
    shape = tuple(old if isinstance(old, int) else new for old, new in zip(declared.shape, found.shape))
    return TensorType(shape, declared.dtype)
