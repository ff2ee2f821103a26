"""How much arithmetic and memory traffic a kernel stands for."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from graphkiln.dialects.loop.contractions import DEPTHWISE, MATMUL, PACKED_CONV, WINOGRAD_CONV
from graphkiln.dialects.loop.tiled import ATTENTION
from graphkiln.dialects.prim.contractions import CONV, DOT
from graphkiln.dialects.prim.movement import GATHER
from graphkiln.dialects.prim.reductions import REDUCE, SCAN
from graphkiln.dialects.prim.scalars import Scalar
from graphkiln.dialects.prim.suppression import SUPPRESS
from graphkiln.dialects.prim.views import SLICE
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.kinds import OpKind

# How many products go into each element of a contraction's result.
_DEPTHS: dict[OpKind, Callable[[Operation], Dim]] = {
    DOT: lambda op: op.operands[0].shape[-1],
    MATMUL: lambda op: op.operands[0].shape[-1],
    CONV: lambda op: dims.product(op.operands[1].shape[:-1]),
    DEPTHWISE: lambda op: dims.product(op.operands[1].shape[:-1]),
    PACKED_CONV: lambda op: dims.product(op.attrs["window"]) * op.operands[0].shape[-1] // op.operands[1].shape[0],
    ATTENTION: lambda op: (
        op.operands[1].shape[-1] * (op.operands[0].shape[-1] + op.result.shape[-1]) // op.result.shape[-1]
    ),
    WINOGRAD_CONV: lambda op: dims.product(op.operands[2].shape[::2]) // op.attrs["tile"] ** 2,
}


def _elements(value: Value) -> Dim:
    return dims.product(value.shape)


def _flops(op: Operation) -> Dim:
    if op.kind in _DEPTHS:
        return 2 * _DEPTHS[op.kind](op) * _elements(op.result)
    is_arithmetic = isinstance(op.kind, Scalar) or op.kind in (REDUCE, SCAN)
    return _elements(op.operands[-1]) if is_arithmetic and op.result.dtype.kind in "fc" else 0


def flops_of(kernel: Operation) -> Dim:
    """A multiply-add counts twice and any other scalar once, even `exp`. Winograd's transforms do not count."""
    return dims.total(map(_flops, kernel.regions[0].walk()))


def bytes_of(kernel: Operation) -> Dim:
    """The least that it must read and write."""

    def read(x: Value) -> Dim:
        if all(user.kind in (GATHER, SLICE) and user.operands[0] is x for user in x.users):
            return dims.minimum(_elements(x), dims.total(_elements(user.result) for user in x.users))
        return _elements(x)

    written = dims.total(_elements(result) * result.dtype.size for result in kernel.results)
    return written + dims.total(read(x) * x.dtype.size for x in kernel.regions[0].arguments)


def sums_of(kernel: Operation) -> Iterator[Shape]:
    """For each of its sums, factors whose product is the number of terms. Only these can outgrow its memory."""
    for op in kernel.regions[0].walk():
        if op.kind in _DEPTHS:
            yield (_DEPTHS[op.kind](op), *op.result.shape)
        elif op.kind is REDUCE:
            yield op.operands[0].shape
        elif op.kind is SUPPRESS:
            yield (*op.operands[1].shape, op.attrs["count"])
