"""Turns loop counters into dims, so that the host can run a GPU's loops without waiting for the device."""

from __future__ import annotations

from collections.abc import Iterable

from graphkiln.dialects.loop.kernels import ITERATION, is_in_kernel
from graphkiln.dialects.loop.target import GpuTarget, refuse_other_targets
from graphkiln.dialects.prim import folding, scalars
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.control import CASE, HOST_CALL, WHILE
from graphkiln.dialects.prim.primitive import Primitive
from graphkiln.dialects.prim.views import RESHAPE
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.dims import Symbol
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.rewriter import PatternSet
from graphkiln.ir.types import I32, I64, TensorType, lives_on_host

# Dims do not wrap around as integers do, so only arithmetic that stays far from overflow is moved to them.
_LARGEST_OFFSET = 1 << 20
_OFFSETS = (scalars.ADD, scalars.SUB)
_BOUNDED = (
    *(scalars.LT, scalars.LE, scalars.EQ, scalars.NE, scalars.AND, scalars.OR, scalars.NOT),
    *(scalars.MIN, scalars.MAX, scalars.CAST, RESHAPE),
)


@register_pass("count-iterations")
def count_iterations(module: Module) -> None:
    """Write each loop-carried integer that starts at a constant and moves by 1 in terms of the iteration's number.

    That number is the symbol in the loop's `loop.iteration`. Tests and indices that follow from it become dims too.
    A loop that tests data, and needs the host for nothing else, is left alone: the device can repeat it by itself.
    """
    refuse_other_targets(module, GpuTarget)
    patterns = PatternSet(PrimBuilder)
    patterns.on(*_OFFSETS, *_BOUNDED)(_fold)
    for function in module.functions.values():
        counted = [_count(op) for op in list(function.body.walk()) if op.kind is WHILE and ITERATION not in op.attrs]
        if any(counted):
            patterns.apply(function.body)


def _count(loop: Operation) -> bool:
    assert loop.parent is not None
    (condition, body), iteration = loop.regions, Symbol("iteration")
    following = list(body.terminator.operands)
    steps = {argument.index: _step(argument, following[argument.index]) for argument in body.arguments}
    starts = {n: start for n in steps if steps[n] and (start := _small_constant(loop.operands[n])) is not None}
    if _tests_data(condition, starts) and not _needs_the_host(loop):
        return False
    for position, start in starts.items():
        step = steps[position]
        for value, b in (
            (condition.arguments[position], PrimBuilder(condition, condition.first, loop.location)),
            (body.arguments[position], PrimBuilder(body, body.first, loop.location)),
            (loop.results[position], PrimBuilder(loop.parent, loop.next, loop.location)),
        ):
            value.replace_uses(b.dims(start + step * iteration, value.dtype))
        carried = list(body.terminator.operands)
        carried[position] = body.arguments[position]  # nothing reads it now
        body.terminator.set_operands(carried)
        loop.attrs[ITERATION] = iteration
    if ITERATION in loop.attrs:
        loop.attrs["binds"] = (*loop.binds, iteration)
    return ITERATION in loop.attrs


def _tests_data(condition: Region, counters: Iterable[int]) -> bool:
    known = {condition.arguments[n] for n in counters} | {result for op in condition for result in op.results}
    return any(x not in known and folding.symbolic_value(x) is None for op in condition for x in op.operands)


def _needs_the_host(loop: Operation) -> bool:
    inside = [op for region in loop.regions for op in region.walk()]
    types = (value.type for op in inside for value in (*op.operands, *op.results))
    return (
        bool(loop.binds)
        or any(op.kind in (WHILE, CASE, HOST_CALL) or op.binds for op in inside)
        or any(not isinstance(type_, TensorType) or lives_on_host(type_) for type_ in types)
    )


def _small_constant(value: Value) -> int | None:
    array = folding.constant_value(value)
    if array is None or array.ndim or value.dtype not in (I32, I64):
        return None
    return int(array) if abs(int(array)) <= _LARGEST_OFFSET else None


def _step(argument: Value, following: Value) -> int:
    """1 or -1 for a counter, else 0."""
    op = following.op
    if op is None or op.kind not in _OFFSETS or argument not in op.operands[: 2 if op.kind is scalars.ADD else 1]:
        return 0
    step = _small_constant(op.operands[op.operands[0] is argument])
    return 0 if step not in (1, -1) else step if op.kind is scalars.ADD else -step


def _fold(b: PrimBuilder, op: Operation) -> Value | None:
    assert isinstance(op.kind, Primitive)
    if is_in_kernel(op):
        return None
    constants = [x for x in op.operands if folding.constant_value(x) is not None]
    if op.kind in _OFFSETS and any(_small_constant(x) is None for x in constants):
        return None
    elements = folding.fold_symbolic(op.kind, op.operands, op.attrs, op.result.tensor_type)
    return None if elements is None else b.dims(elements, op.result.dtype)
