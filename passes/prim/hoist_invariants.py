"""The `hoist-invariants` pass."""

from __future__ import annotations

from graphkiln.dialects.prim import contractions, movement, reductions, sources, views
from graphkiln.dialects.prim.control import WHILE
from graphkiln.dialects.prim.fourier import RFFT
from graphkiln.dialects.prim.primitive import Primitive, View
from graphkiln.dialects.prim.scalars import Scalar
from graphkiln.dialects.prim.suppression import SUPPRESS
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.dims import product
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.types import TensorType

# Well defined for any operands of the right types, so no check has to come first.
_TOTAL = (
    sources.CONSTANT, sources.DIMS, views.TRANSPOSE, movement.CONCAT, movement.SCATTER,
    contractions.DOT, reductions.REDUCE, reductions.SCAN, reductions.ARGSORT, RFFT, SUPPRESS,
)  # fmt: skip


@register_pass("hoist-invariants")
def hoist_invariants(module: Module) -> None:
    """Compute in front of a loop what is the same on every trip."""
    # Inner loops go first, so that what leaves them can leave the outer ones too.
    for loop in reversed([op for op in module.walk() if op.kind is WHILE]):
        for region in loop.regions:
            _hoist(loop, region)


def _hoist(loop: Operation, region: Region) -> None:
    varying = set(region.arguments)
    inner_symbols = set(loop.binds)
    deferred: set[Operation] = set()
    guarded = False
    for op in region:
        invariant = varying.isdisjoint(op.operands) and _can_move(op, guarded)
        if not invariant or not inner_symbols.isdisjoint(op.symbols()):
            varying.update(op.results)
            inner_symbols.update(op.binds)
            guarded = guarded or op.has_effects
        elif isinstance(op.kind, View) or not op.operands:
            deferred.add(op)  # free to read where it is, but a buffer of its own outside
        else:
            op.set_operands([_outside(operand, loop, deferred) for operand in op.operands])
            _place_before(loop, op)
    for op in reversed(region):
        if op in deferred and not op.result.users:
            op.erase()


def _outside(value: Value, loop: Operation, deferred: set[Operation]) -> Value:
    """`value`, or a copy in front of the loop if it is one of the views that stayed behind."""
    if value.op is None or value.op not in deferred:
        return value
    copy = value.op.clone({operand: _outside(operand, loop, deferred) for operand in value.op.operands})
    return _place_before(loop, copy).result


def _place_before(loop: Operation, op: Operation) -> Operation:
    return op if loop.parent is None else loop.parent.insert(op, loop)


def _can_move(op: Operation, guarded: bool) -> bool:
    """Whether `op` may run though the loop does not, and ahead of the loop's checks if there are any before it."""
    if not isinstance(op.kind, Primitive) or not op.kind.is_pure or op.binds:
        return False
    values = (*op.operands, *op.results)
    if not all(isinstance(value.type, TensorType) and value.dtype.is_numeric for value in values):
        return False
    if not guarded or isinstance(op.kind, Scalar) or op.kind in _TOTAL:
        return True
    if op.kind is views.RESHAPE:
        return product(op.operands[0].shape) == product(op.result.shape)
    if op.kind is views.BROADCAST:
        return all(old in (1, new) for old, new in zip(reversed(op.operands[0].shape), reversed(op.result.shape)))
    return not op.symbols() and all(value.tensor_type.is_static and 0 not in value.shape for value in values)
