"""The pass `fold-dilations`."""

from __future__ import annotations

from graphkiln.dialects.tf.assembly import Assembler
from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.ir.core import Module, Operation, Value
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.types import TensorType

_CONVOLUTIONS = {"Conv2D": 4, "DepthwiseConv2dNative": 4, "Conv3D": 5}
"""The rank of each one's image."""


@register_pass("fold-dilations")
def fold_dilations(module: Module) -> None:
    """Give a convolution between `SpaceToBatchND` and `BatchToSpaceND` their block as its dilations.

    That is how TensorFlow's Python spells a dilated convolution, 1-D and separable ones too. With blocks of ones the
    two are left only to pad and to crop, which `canonicalize` takes into the convolution. The padded extents then need
    not be multiples of the block, where TensorFlow would refuse them.
    """
    for op in [op for op in module.walk() if op_type_of(op) == "BatchToSpaceND"]:
        chain = _chain_to(op)
        spread = chain[0].operands[0].op if chain else None
        if spread is not None and op_type_of(spread) == "SpaceToBatchND":
            _fold(spread, chain, op)


def _chain_to(op: Operation) -> list[Operation]:
    """The convolutions and changes of rank that lead to `op`, and whose results nothing else uses."""
    chain: list[Operation] = []
    while (x := op.operands[0]).op is not None and len(x.users) == 1:
        if op_type_of(op := x.op) not in (*_CONVOLUTIONS, "ExpandDims", "Squeeze"):
            break
        chain.append(op)
    return chain[::-1]


def _fold(spread: Operation, chain: list[Operation], gather: Operation) -> None:
    block, is_1d = _integers(spread.operands[1]), _adds_and_drops_height(chain[0], chain[-1])
    if not block or min(block) < 1 or max(block) == 1 or block != _integers(gather.operands[1]):
        return
    convolutions, dilations = chain[1:-1] if is_1d else chain, (1,) * (1 + is_1d) + (*block, 1)
    if not convolutions or not all(
        _CONVOLUTIONS.get(op_type_of(op)) == len(dilations) and _is_plain(op) for op in convolutions
    ):
        return
    assert spread.parent is not None
    b, (image, _, paddings) = Assembler(spread.parent, spread, spread.location), spread.operands
    ones = b.const([1] * len(block), spread.operands[1].dtype)
    chain[0].set_operands([b.node("SpaceToBatchND", image, ones, paddings), *chain[0].operands[1:]])
    gather.set_operands([gather.operands[0], ones, *gather.operands[2:]])
    for op in convolutions:
        op.attrs["dilations"] = dilations
    for op in chain:
        op.result.type = TensorType(None, op.result.dtype)
    if not spread.result.users:
        spread.erase()


def _adds_and_drops_height(first: Operation, last: Operation) -> bool:
    if (op_type_of(first), op_type_of(last)) != ("ExpandDims", "Squeeze"):
        return False
    return all(axes in ([1], [-3]) for axes in (_integers(first.operands[1]), [*last.attrs.get("squeeze_dims", ())]))


def _integers(x: Value) -> list[int] | None:
    return x.op.attrs["value"].ravel().tolist() if x.op is not None and op_type_of(x.op) == "Const" else None


def _is_plain(conv: Operation) -> bool:
    attrs = conv.attrs
    is_dense = {*attrs.get("strides", ()), *attrs.get("dilations", ())} == {1}
    return is_dense and attrs.get("padding") == "VALID" and attrs.get("data_format", "NHWC") in ("NHWC", "NDHWC")
