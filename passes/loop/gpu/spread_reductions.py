"""Gives a GPU enough work to share when a long reduction has few results."""

from __future__ import annotations

from graphkiln.dialects.loop.indexing import reduced_shape
from graphkiln.dialects.loop.kernels import APART, is_in_kernel
from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.primitive import View
from graphkiln.dialects.prim.reductions import COMBINERS, REDUCE
from graphkiln.dialects.prim.scalars import Scalar
from graphkiln.ir import dims
from graphkiln.ir.core import Module, Operation, Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.pass_manager import register_pass
from graphkiln.passes.loop.gpu import tuning
from graphkiln.passes.loop.reducing import reduce_in_two_kernels


@register_pass("spread-reductions")
def spread_reductions(module: Module) -> None:
    """Give long reductions to enough of a GPU's threads.

    One with few results takes two kernels: first in parts, then across them. One whose results another reduction
    takes in gets a kernel of its own, since inside that one a single thread would compute each result.
    """
    for op in list(module.walk()):
        if op.kind is not REDUCE or op.parent is None or APART in op.attrs or is_in_kernel(op):
            continue
        if total := _split(PrimBuilder(op.parent, op, op.location), op):
            op.replace_with([total])
    for op in module.walk():
        is_long = op.kind is REDUCE and not dims.known_le(dims.product(reduced_shape(op)), tuning.LONGEST_NESTED)
        if is_long and not is_in_kernel(op) and _is_reduced_again(op.result):
            op.attrs[APART] = True


def _is_reduced_again(value: Value) -> bool:
    """Whether a reduction reads it element for element. A softmax's maximum is broadcast first, and so is not."""
    pending, seen = [value], set[Operation]()
    while pending:
        for user in pending.pop().users.keys() - seen:
            seen.add(user)
            if user.kind is REDUCE:
                return True
            if isinstance(user.kind, Scalar) or (isinstance(user.kind, View) and user.kind.result_index):
                pending.append(user.result)
    return False


def _split(b: PrimBuilder, op: Operation) -> Value | None:
    (x,), axes, combine = op.operands, op.attrs["axes"], op.attrs["combine"]
    if not axes or axes[-1] - axes[0] >= len(axes) or 0 in x.shape:
        return None
    before, after = x.shape[: axes[0]], x.shape[axes[-1] + 1 :]
    length = dims.product(x.shape[axis] for axis in axes)
    parts = _parts(dims.product(op.result.shape), length, tuning.LARGEST_TEAM if dims.product(after) == 1 else 1)
    if parts < tuning.FEWEST_PARTS:
        return None
    size, axis = dims.ceildiv(length, parts), len(before)
    line = b.reshape(x, (*before, length, *after))
    padded = b.pad(line, (0,) * line.rank, (*before, parts * size, *after), COMBINERS[combine].identity(x.dtype))
    return reduce_in_two_kernels(b, b.reshape(padded, (*before, parts, size, *after)), [axis + 1], axis, combine)


def _parts(results: Dim, length: Dim, threads_each: int) -> int:
    if not isinstance(results, int):
        return 1
    most = min(tuning.THREADS_THAT_FILL_THE_GPU // (results * threads_each), tuning.MOST_PARTS)
    if not isinstance(length, int):
        return min(most, tuning.PARTS_OF_AN_UNKNOWN_LENGTH)
    most = min(most, length // (threads_each * tuning.FEWEST_TERMS_FOR_A_THREAD))
    # Equal parts need no padding, which would keep the operations that make the terms out of the kernel.
    even = [parts for parts in range(most, most // 2, -1) if length % parts == 0]
    return max(even, key=lambda parts: length // parts % 8 == 0, default=most)
