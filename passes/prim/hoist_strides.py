"""Stops computing pixels that a later stride skips."""

from __future__ import annotations

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.contractions import CONV
from graphkiln.dialects.prim.views import BROADCAST, SLICE
from graphkiln.ir import dims
from graphkiln.ir.attributes import attribute_key
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.dims import Shape
from graphkiln.ir.location import Location
from graphkiln.ir.pass_manager import register_pass

_DEEPEST_CHAIN = 16


class _Thinner(PrimBuilder):
    def __init__(self, region: Region, before: Operation | None, location: Location) -> None:
        super().__init__(region, before, location)
        self.convolutions: list[Operation] = []
        """Those that were given a stride, which they may be able to pass on."""


@register_pass("hoist-strides")
def hoist_strides(module: Module) -> None:
    """Move the stride of 1x1 convolutions into the convolution before them, when nothing else reads its result.

    It passes through elementwise operations on the way, as at the end of a stage of a residual network.
    """
    pending = [op for op in module.walk() if op.kind is CONV]
    while pending:
        op = pending.pop()
        if op.parent is None or (x := op.operands[0]).op is None or x.op.parent is None or not _skips_pixels(op):
            continue
        readers, geometry = list(x.users), _geometry(op)
        alike = all(
            r.kind is CONV and r.operands[1] is not x and _skips_pixels(r) and _geometry(r) == geometry for r in readers
        )
        if (
            alike
            and _comes_from_convolution(x, _DEEPEST_CHAIN)
            and x.op.parent is op.parent
            and _size_follows_from(op, x)
        ):
            builder = _Thinner(x.op.parent, x.op.next, x.op.location)
            thinned = _thin(
                builder, x, (1, *op.attrs["strides"], 1), (x.shape[0], *op.attrs["size"], x.shape[-1]), _DEEPEST_CHAIN
            )
            for reader in readers:
                reader.set_operands([thinned, reader.operands[1]])
                reader.attrs["strides"] = (1,) * (x.rank - 2)
            _erase_unused(x)
            pending += builder.convolutions


def _skips_pixels(conv: Operation) -> bool:
    x, w = conv.operands
    strides, size = conv.attrs["strides"], conv.attrs["size"]
    inside = all(dims.known_le((n - 1) * s + 1, extent) for n, s, extent in zip(size, strides, x.shape[1:]))
    return set(w.shape[:-2]) == {1} and set(strides) != {1} and not any(conv.attrs["low"]) and inside


def _size_follows_from(conv: Operation, x: Value) -> bool:
    """Whether the convolution's size can be spelled where `x` is defined."""
    known = frozenset().union(*map(dims.symbols_of, x.shape))
    return all(dims.symbols_of(extent) <= known for extent in conv.attrs["size"])


def _geometry(conv: Operation) -> object:
    return attribute_key((conv.attrs["strides"], conv.attrs["size"]))


def _comes_from_convolution(x: Value, depth: int) -> bool:
    if x.op is None or x.op.kind is CONV or not depth:
        return x.defined_by(CONV) is not None
    sole = (operand for operand in dict.fromkeys(x.op.operands) if len(operand.users) == 1)
    return isinstance(x.op.kind, scalars.Scalar) and any(_comes_from_convolution(y, depth - 1) for y in sole)


def _thin(b: _Thinner, x: Value, step: Shape, shape: Shape, depth: int) -> Value:
    """Every `step`-th element of `x`, computed by itself. The caller has checked that nothing else needs `x`."""
    op = x.op
    if op is None or not depth or not (op.kind is CONV or isinstance(op.kind, scalars.Scalar)):
        return _sliced(b, x, step, shape)
    if isinstance(op.kind, scalars.Scalar):
        sole = {y: len(y.users) == 1 for y in op.operands}
        parts = {
            y: _thin(b, y, step, shape, depth - 1) if alone else _sliced(b, y, step, shape) for y, alone in sole.items()
        }
        b.location = op.location
        return b.emit(op.kind, *(parts[y] for y in op.operands), **op.attrs)
    strides = tuple(old * new for old, new in zip(op.attrs["strides"], step[1:]))
    b.location = op.location
    thinned = b.emit(CONV, *op.operands, **op.attrs | {"strides": strides, "size": shape[1:-1]})
    b.convolutions += filter(None, [thinned.defined_by(CONV)])
    return thinned


def _sliced(b: PrimBuilder, x: Value, step: Shape, shape: Shape) -> Value:
    if (broadcast := x.defined_by(BROADCAST)) and set(broadcast.operands[0].shape[:-1]) <= {1}:
        return b.broadcast(broadcast.operands[0], shape)
    return b.emit(SLICE, x, start=(0,) * x.rank, step=step, shape=shape)


def _erase_unused(x: Value) -> None:
    pending = [x]
    while pending:
        op = pending.pop().op
        if (
            op is not None
            and op.parent is not None
            and not op.has_effects
            and not op.regions
            and not any(r.users for r in op.results)
        ):
            pending += op.operands
            op.erase()
