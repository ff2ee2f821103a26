"""Gives a GPU enough work to share when a long reduction has few results."""

from __future__ import annotations

from graphkiln.dialects.loop.kernels import APART
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.numerics import compute_dtype
from graphkiln.dialects.prim.reductions import COMBINERS, REDUCE
from graphkiln.ir import dims
from graphkiln.ir.core import Module, Operation, Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.types import TensorType

_THREADS_THAT_FILL_THE_GPU = 1 << 16
_THREADS_ON_A_ROW = 256
_FEWEST_TERMS_FOR_A_THREAD = 32
_MOST_PARTS = 256
_FEWEST_PARTS = 8
_PARTS_OF_AN_UNKNOWN_LENGTH = 32


@register_pass("spread-reductions")
def spread_reductions(module: Module) -> None:
    """Reduce a long run of axes in two kernels, first in parts and then across them, if there are few results."""
    for op in list(module.walk()):
        if (
            op.kind is REDUCE
            and op.parent is not None
            and (total := _split(PrimBuilder(op.parent, op, op.location), op))
        ):
            op.replace_with([total])


def _split(b: PrimBuilder, op: Operation) -> Value | None:
    (x,), axes, combine = op.operands, op.attrs["axes"], op.attrs["combine"]
    if not axes or axes[-1] - axes[0] >= len(axes) or 0 in x.shape:
        return None
    before, after = x.shape[: axes[0]], x.shape[axes[-1] + 1 :]
    length = dims.product(x.shape[axis] for axis in axes)
    parts = _parts(dims.product(op.result.shape), length, _THREADS_ON_A_ROW if dims.product(after) == 1 else 1)
    if parts < _FEWEST_PARTS:
        return None
    size, axis = dims.ceildiv(length, parts), len(before)
    line = b.reshape(x, (*before, length, *after))
    padded = b.pad(line, (0,) * line.rank, (*before, parts * size, *after), COMBINERS[combine].identity(x.dtype))
    terms = b.cast(b.reshape(padded, (*before, parts, size, *after)), compute_dtype(x.dtype))
    kept = TensorType((*before, parts, *after), terms.dtype)
    partial = b.create(REDUCE, [terms], [kept], {"axes": (axis + 1,), "combine": combine, APART: True})
    return b.cast(b.reduce(partial.result, [axis], combine), x.dtype)


def _parts(results: Dim, length: Dim, threads_each: int) -> int:
    if not isinstance(results, int):
        return 1
    most = min(_THREADS_THAT_FILL_THE_GPU // (results * threads_each), _MOST_PARTS)
    if not isinstance(length, int):
        return min(most, _PARTS_OF_AN_UNKNOWN_LENGTH)
    most = min(most, length // (threads_each * _FEWEST_TERMS_FOR_A_THREAD))
    # Equal parts need no padding, which would keep the operations that make the terms out of the kernel.
    even = [parts for parts in range(most, most // 2, -1) if length % parts == 0]
    return max(even, key=lambda parts: length // parts % 8 == 0, default=most)
