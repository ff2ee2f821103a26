"""What a kernel's body may hold. These are the forms that `fuse` makes and that the emitters take."""

from __future__ import annotations

from collections import defaultdict

from graphkiln.dialects.loop.contractions import (
    ANCHORS,
    DEPTHWISE,
    I8_PAIRED_QUADS,
    I8_QUADS,
    MATMUL,
    PACKED_CONV,
    WINOGRAD_CONV,
    WINOGRAD_OUTPUT,
    lane_bytes,
)
from graphkiln.dialects.loop.indexing import LoopSpace
from graphkiln.dialects.loop.kernels import (
    ALIAS,
    BAND_BYTES,
    ITERATION,
    LONGEST_CHAIN,
    RELEASE,
    STAGE,
    is_in_kernel,
    source_of,
    stages_in,
)
from graphkiln.dialects.loop.lines import stage_lines
from graphkiln.dialects.loop.nests import COMPUTED_OPERANDS, UNFUSED, Nest, nests_in, values_behind
from graphkiln.dialects.loop.products import row_stride
from graphkiln.dialects.loop.schedules.cpu import panel_vectors
from graphkiln.dialects.loop.selecting import TOP
from graphkiln.dialects.loop.target import CpuTarget, GpuTarget, Target
from graphkiln.dialects.loop.tiled import ATTENTION, TILED, TILED_DOT
from graphkiln.dialects.loop.winograd import WINOGRAD_INPUT
from graphkiln.dialects.prim.control import WHILE, YIELD
from graphkiln.dialects.prim.fourier import RFFT
from graphkiln.dialects.prim.movement import CONCAT, GATHER, PAD
from graphkiln.dialects.prim.primitive import Index, View, require
from graphkiln.dialects.prim.reductions import REDUCE
from graphkiln.dialects.prim.scalars import Scalar
from graphkiln.dialects.prim.sources import CONSTANT, DIMS, IOTA
from graphkiln.dialects.prim.suppression import SUPPRESS
from graphkiln.ir import dims
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.errors import OpError
from graphkiln.ir.kinds import OpKind
from graphkiln.ir.types import TensorType, lives_on_host

_PACKED = (MATMUL, PACKED_CONV, WINOGRAD_OUTPUT, WINOGRAD_CONV)
_ONLY_FOR: dict[OpKind, type[Target]] = {
    **dict.fromkeys((*_PACKED, DEPTHWISE, WINOGRAD_INPUT, TOP, STAGE, RELEASE), CpuTarget),
    TILED_DOT: GpuTarget,
}
_ADDRESSING = (PAD, IOTA, CONSTANT, DIMS)


def require_all_for_target(module: Module, target: Target) -> None:
    """For a module that is given its target only now."""
    for op in module.walk():
        try:
            if op.kind in _ONLY_FOR or op.kind in COMPUTED_OPERANDS or op.kind is WHILE:
                require_for_target(op, target)
        except OpError as error:
            error.location = error.location or op.location
            raise


def require_for_target(op: Operation, target: Target) -> None:
    is_counted = ITERATION in op.attrs and isinstance(target, CpuTarget)
    require(not is_counted, f"{ITERATION} is for a GPU, but the module's target is {target.arch}")
    is_whole = isinstance(target, GpuTarget) and op.kind in (RFFT, SUPPRESS) and is_in_kernel(op)
    require(not is_whole, f"a GPU has no kernel for {op.name}; run expand-composites before fuse")
    owner = _ONLY_FOR.get(op.kind, type(target))
    device = "CPU" if owner is CpuTarget else "GPU"
    require(isinstance(target, owner), f"{op.name} is for a {device}, but the module's target is {target.arch}")
    if isinstance(target, GpuTarget) and op.kind in COMPUTED_OPERANDS and is_in_kernel(op):
        require(all(x.op is None for x in op.operands), f"on a GPU, {op.name} takes only arguments of its kernel")
    if isinstance(target, CpuTarget) and op.kind in _PACKED:
        for packed in op.operands[1 : 3 if op.kind is WINOGRAD_CONV else 2]:
            panel_vectors(packed, target)
        left, packing = op.operands[0].dtype, op.attrs["packing"]
        suits = {
            I8_QUADS: target.has_int8_dot and (left.kind == "i") == (target.arch == "neon"),
            I8_PAIRED_QUADS: target.arch in ("avx2", "avx512"),
        }
        require(suits.get(packing, True), f"{target} cannot multiply {left} with the packing '{packing}'")


def verify_body(body: Region) -> list[Nest]:
    """Returns its nests."""
    *ops, end = body
    require(end.kind is YIELD, f"a kernel must end with {YIELD.name}")
    for value in (*body.arguments, *(result for op in ops for result in op.results)):
        is_numeric = isinstance(value.type, TensorType) and not lives_on_host(value.type)
        require(is_numeric, "a kernel holds only numeric tensors of known rank")
    root, chains = end.operands[0].op, defaultdict[Value, int](int)
    for op in ops:
        if op.kind in UNFUSED:
            _verify_unfused(op, ops, is_root=op is root)
        elif op.kind is CONCAT:
            require(op is root, f"{op.name} can only be the last operation of a kernel")
        elif op.kind in (CONSTANT, DIMS):
            require(
                dims.product(op.result.shape) == 1, f"a {op.name} in a kernel has one element; pass a larger one in"
            )
        else:
            is_fusible = isinstance(op.kind, Scalar | View) or op.kind in (PAD, IOTA, GATHER, REDUCE, *ANCHORS)
            require(is_fusible, f"{op.name} cannot be in a kernel")
        chains[op.result] = 1 + max((chains[operand] for operand in op.operands), default=0)
        require(chains[op.result] <= LONGEST_CHAIN, f"a kernel has at most {LONGEST_CHAIN} operations in a chain")
    nests = nests_in(body)
    for nest in nests:
        _verify_nest(nest)
    return nests


def verify_stages(kernel: Operation) -> list[Nest]:
    """Returns their nests."""
    (body,), size = kernel.regions, kernel.attrs.get(BAND_BYTES)
    require(type(size) is int and 0 < size < 1 << 40, f"a kernel with stages needs a positive {BAND_BYTES}")
    *ops, end = body
    require(end.kind is YIELD, f"a kernel must end with {YIELD.name}")
    for op in ops:
        require(op.kind in (STAGE, ALIAS), f"{op.name} cannot be beside the stages of a kernel")
        require(bool(op.result.users), f"the result of this {op.name} is not used")
    for stage in (stages := stages_in(body)):
        verify_body(stage.regions[0])
        lines = stage_lines(stage)
        require(lines.images == stage_lines(stages[0]).images, "all stages must have the same number of images")
        require(stage is stages[-1] or lines.are_in_order, "only the last stage can reorder its elements")
        reaches = lines.reaches()
        for position in (i for i, x in enumerate(stage.operands) if source_of(x).op is not None):
            reads = reaches.get(position, [None])
            require(None not in reads, "a stage must read an earlier one a few lines at a time")
    return nests_in(body)


def _verify_unfused(head: Operation, ops: list[Operation], *, is_root: bool) -> None:
    if head.kind not in COMPUTED_OPERANDS:
        require(len(ops) == 1 and is_root, f"{head.name} must be the only operation of its kernel")
        return
    require(is_root, f"{head.name} can only be the last operation of a kernel")
    for position, operand in enumerate(head.operands):
        is_allowed = operand.op is None or position in COMPUTED_OPERANDS[head.kind]
        require(is_allowed, f"operand {position} of {head.name} must be an argument of its kernel")
    for op in ops:
        require(op.kind not in (REDUCE, *ANCHORS), f"{op.name} cannot be in the kernel of {head.name}")


def _verify_nest(nest: Nest) -> None:
    anchors = [op for op in nest.ops if op.kind in ANCHORS]
    require(len(anchors) <= 1, "a loop nest has at most one contraction")
    if anchors:
        require(not nest.reduces, f"a loop nest cannot have both {anchors[0].name} and {REDUCE.name}")
        _verify_operands(anchors[0])
        _verify_epilogue(nest, anchors[0])
    reduced: set[Value] = set()
    for op in nest.ops:
        guarded = op.operands[: 2 if op.kind is PAD else 1] if op.kind in (PAD, GATHER) else ()
        require(reduced.isdisjoint(guarded), f"{op.name} cannot take the result of a reduction in the same kernel")
        if op.kind is REDUCE or not reduced.isdisjoint(op.operands):
            reduced.add(op.result)


def _verify_operands(anchor: Operation) -> None:
    if anchor.kind is not MATMUL and anchor.kind not in TILED:
        require(all(x.op is None for x in anchor.operands), f"{anchor.name} takes only arguments of its kernel")
        return
    for position, operand in enumerate(anchor.operands):
        for op in filter(None, (value.op for value in values_behind(operand))):
            is_in_place = anchor.kind is MATMUL and position == 0
            is_addressing = isinstance(op.kind, View) or (op.kind in _ADDRESSING and not is_in_place)
            is_addressing |= anchor.kind is ATTENTION and position >= 3 and isinstance(op.kind, Scalar)
            require(is_addressing, f"{anchor.name} cannot read operand {position} through {op.name}")
    if anchor.kind is MATMUL and (packed := anchor.operands[1]).op is not None:
        require(lane_bytes(packed) == packed.dtype.size, "narrow weights are packed beforehand")
    if anchor.kind is MATMUL and 0 not in (left := anchor.operands[0]).shape:
        stride = row_stride(left)
        steps = isinstance(stride, int) and stride >= 1 and (stride == 1 or left.dtype == anchor.operands[1].dtype)
        require(steps, f"{anchor.name} cannot step along the rows of this view of its left side")


def _verify_epilogue(nest: Nest, anchor: Operation) -> None:
    """Each element of the contraction must go to exactly one element of the result."""
    places: dict[Value, set[Index]] = {anchor.result: set()}
    for op in nest.ops:
        if any(operand in places for operand in op.operands):
            keeps_each = isinstance(op.kind, Scalar) or (isinstance(op.kind, View) and op.kind.result_index is not None)
            require(keeps_each, f"{op.name} cannot be in the epilogue of {anchor.name}")
            places[op.result] = set()
    places[nest.value].add(LoopSpace().cover_axes(nest.value.shape)[1])
    for op in (op for op in reversed(nest.ops) if op.result in places):
        require(len(places[op.result]) == 1, f"an epilogue must read each element of {anchor.name} at one place")
        (index,) = places[op.result]
        for operand in (operand for operand in op.operands if operand in places):
            places[operand].add(op.kind.source_index(op, index) if isinstance(op.kind, View) else index)
