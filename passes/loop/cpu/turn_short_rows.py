"""The `turn-short-rows` pass."""

from __future__ import annotations

from graphkiln.dialects.loop.kernels import KERNEL
from graphkiln.dialects.loop.nests import Nest, nests_in
from graphkiln.dialects.loop.schedules.records import SCHEDULE
from graphkiln.dialects.loop.strides import lane_stride, loads_in
from graphkiln.dialects.loop.target import CpuTarget, refuse_other_targets
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.control import YIELD
from graphkiln.dialects.prim.idioms import size_of
from graphkiln.ir import dims
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.types import TensorType
from graphkiln.passes.analysis.ownership import kernels_in
from graphkiln.passes.loop.cpu import tuning


@register_pass("turn-short-rows")
def turn_short_rows(module: Module) -> None:
    """Where a kernel reduces short rows that it reads many times over, give it their transpose.

    Its lanes can then go across its results, as across the pixels when upsampled scores become a class for each.
    """
    refuse_other_targets(module, CpuTarget)
    for function in module.functions.values():
        for kernel in [op for op in kernels_in(function) if SCHEDULE not in op.attrs]:
            nest, *others = nests_in(body := kernel.regions[0])
            for position in () if others else _worth_turning(nest, body):
                _turn(kernel, position)


def _worth_turning(nest: Nest, body: Region) -> list[int]:
    """The positions of all the arguments that keep the lanes from going across the results, if each is worth it."""
    reduced = [op.operands[0] for op in nest.reduces if op.operands[0].rank - 1 in op.attrs["axes"]]
    candidates = {x.index: x.shape[-1] for x in body.arguments if any(_is_spread_into(x, rows) for rows in reduced)}
    if not candidates or nest.is_empty:
        return []
    loops = nest.plain.loops
    if not 0 < nest.plain.around_reductions == len(loops) or dims.known_le(loops[-1].count, tuning.LONGEST_TURNED_ROW):
        return []
    steps = {(load.argument, lane_stride(load.dim, loops[-1], 2)) for load in loads_in(nest.plain.store.roots)}
    apart = {(argument, step) for argument, step in steps if step not in (0, 1)}
    return sorted(argument for argument, _ in apart) if apart <= candidates.items() else []


def _is_spread_into(x: Value, rows: Value) -> bool:
    return (
        x.rank > 1
        and x.shape[-1] == rows.shape[-1]
        and dims.known_le(x.shape[-1], tuning.LONGEST_TURNED_ROW)
        and dims.known_le(size_of(x) * tuning.FEWEST_READS_OF_A_TURNED_ROW, size_of(rows))
    )


def _turn(kernel: Operation, position: int) -> None:
    """Transpose the operand in a kernel of its own, and read it through the view that undoes that."""
    assert kernel.parent is not None
    x, body = kernel.operands[position], kernel.regions[0]
    b = PrimBuilder(copying := Region([x.type]), location=kernel.location)
    b.create(YIELD, [b.move_axis(copying.arguments[0], -1, -2)])
    turned = TensorType((*x.shape[:-2], x.shape[-1], x.shape[-2]), x.dtype)
    copy = Operation(KERNEL, [x], [turned], regions=[copying], location=kernel.location)
    kernel.parent.insert(copy, kernel)
    kernel.set_operands([*kernel.operands[:position], copy.result, *kernel.operands[position + 1 :]])
    old, body.arguments[position] = body.arguments[position], Value(turned, index=position)
    old.replace_uses(PrimBuilder(body, body.first, kernel.location).move_axis(body.arguments[position], -1, -2))
