"""The ops of `keras.ops` that make, pick and move elements."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._spec import element_type
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import axis_in, extents, moved, rank_of
from graphkiln.keras._core.policy import is_float
from graphkiln.keras._operations.arithmetic import along, largest
from graphkiln.keras._operations.promotion import converted, promoted, unary
from graphkiln.keras._operations.table import define


def listed(item: Any) -> list[Any]:
    return list(item) if isinstance(item, list | tuple) else [item]


def _sizes(shape: Any) -> Any:
    return [shape] if isinstance(shape, int) else shape


def _expand_dims(x: Any, /, axis: Any) -> Any:
    rank = rank_of(x := converted(x)) + len(listed(axis))
    for place in sorted(axis_in(one, rank) for one in listed(axis)):
        x = ops.expand_dims(x, place)
    return x


def _moveaxis(x: Any, /, source: Any, destination: Any) -> Any:
    rank = rank_of(x := converted(x))
    pairs = zip(listed(destination), listed(source), strict=True)
    placed = {axis_in(to, rank): axis_in(origin, rank) for to, origin in pairs}
    others = (axis for axis in range(rank) if axis not in placed.values())
    return ops.transpose(x, [placed[axis] if axis in placed else next(others, 0) for axis in range(rank)])


def _swapaxes(x: Any, /, axis1: int, axis2: int) -> Any:
    a, b = (axis_in(axis, rank_of(converted(x))) for axis in (axis1, axis2))
    return ops.identity(x) if a == b else _moveaxis(x, [a, b], [b, a])


def _transpose(x: Any, /, axes: Any = None) -> Any:
    return ops.transpose(x, axes and [axis_in(axis, len(axes)) for axis in axes])


def _split(x: Any, /, indices_or_sections: Any, axis: int = 0) -> Any:
    if isinstance(indices_or_sections, int):
        return ops.split(x, indices_or_sections, axis)
    before = (slice(None),) * axis_in(axis, rank_of(x := converted(x)))
    return [x[(*before, slice(*ends))] for ends in itertools.pairwise([None, *indices_or_sections, None])]


def _tile(x: Any, /, repeats: Any) -> Any:
    x, counts = converted(x), listed(repeats)
    x = x[(None,) * (len(counts) - rank_of(x))]
    return ops.tile(x, [1] * (rank_of(x) - len(counts)) + counts)


def _roll(x: Any, /, shift: Any, axis: Any = None) -> Any:
    if axis is None:
        return ops.reshape(ops.roll(ops.reshape(x, [-1]), shift, 0), ops.shape(x))
    return ops.roll(x, *(part.tolist() for part in np.broadcast_arrays(listed(shift), listed(axis))))


def _pad(x: Any, pad_width: Any, mode: str = "constant", constant_values: Any = None) -> Any:
    x, pairs = converted(x), [pad_width] if not isinstance(listed(pad_width)[0], list | tuple) else list(pad_width)
    pairs = [listed(pair) * (2 if len(listed(pair)) == 1 else 1) for pair in pairs]
    filling = {} if constant_values is None else {"constant_values": converted(constant_values, x.dtype)}
    return ops.pad(x, pairs * rank_of(x) if len(pairs) == 1 else pairs, mode.upper(), **filling)


def _wrapped(indices: Any, x: Any, axis: int) -> Any:
    indices = converted(indices)
    return ops.where(indices < 0, indices + ops.cast(extents(x)[axis], indices.dtype), indices)


def _take(x: Any, indices: Any, /, axis: Any = None) -> Any:
    x, axis = along(converted(x), axis)
    return ops.gather(x, _wrapped(indices, x, axis), axis=axis)


def _take_along_axis(x: Any, indices: Any, /, axis: Any = None) -> Any:
    x, axis = along(converted(x), axis)
    last = rank_of(x) - 1
    pair = [moved(y, [axis], last) for y in (x, _wrapped(ops.cast(indices, np.int32), x, axis))]
    outer = [a if _is_one(b) else b if _is_one(a) else _larger(a, b) for a, b in zip(*(extents(y)[:-1] for y in pair))]
    x, indices = (ops.broadcast_to(y, [*outer, extents(y)[-1]]) for y in pair)
    return moved(ops.gather(x, indices, axis=last, batch_dims=last), [last], axis)


def _is_one(extent: Any) -> bool:
    return isinstance(extent, int) and extent == 1


def _larger(a: Any, b: Any) -> Any:
    """Of two extents that broadcast. One that is known, and is not 1, decides."""
    return a if isinstance(a, int) else b if isinstance(b, int) else ops.maximum(a, b)


def _diff(a: Any, /, n: int = 1, axis: int = -1) -> Any:
    before = (slice(None),) * axis_in(axis, rank_of(a := converted(a)))
    if not 0 <= n <= _MOST_DIFFERENCES:
        raise misuse(f"diff takes an order from 0 to {_MOST_DIFFERENCES}, got {n}")
    for _ in range(n):
        a = (ops.not_equal if a.dtype == bool else ops.subtract)(a[(*before, slice(1, None))], a[(*before, slice(-1))])
    return a


_MOST_DIFFERENCES = 64


def _diagonals(x: Any) -> Any:
    """For each place in the last two axes, how far above the main diagonal it is."""
    rows, columns = extents(x)[-2:]
    return ops.range(columns) - ops.range(rows)[:, None]


def _kept(x: Any, keeps: Any) -> Any:
    return ops.where(keeps, x, ops.zeros([], x.dtype))


def _arange(start: Any, stop: Any = None, step: Any = None, /, dtype: Any = None) -> Any:
    bounds = promoted(*((0, start) if stop is None else (start, stop)), 1 if step is None else step)
    return converted(ops.range(*bounds), dtype)


def _full(shape: Any, fill_value: Any, dtype: Any = None) -> Any:
    return ops.broadcast_to(converted(fill_value, dtype or np.float32), _sizes(shape))


def _full_like(x: Any, fill_value: Any, /, dtype: Any = None) -> Any:
    return _full(extents(x := converted(x)), fill_value, dtype or x.dtype)


define(
    "numpy",
    GetItem=lambda x, key, /: converted(x)[tuple(key) if isinstance(key, list) else key],
    Reshape=lambda x, /, newshape: ops.reshape(x, _sizes(newshape)),
    Ravel=lambda x, /: ops.reshape(x, [-1]),
    ExpandDims=_expand_dims,
    Squeeze=lambda x, /, axis=None: ops.squeeze(x, None if axis is None else listed(axis)),
    Transpose=_transpose,
    Moveaxis=_moveaxis,
    Swapaxes=_swapaxes,
    BroadcastTo=lambda x, /, shape: ops.broadcast_to(x, _sizes(shape)),
    Concatenate=lambda xs, /, axis=0: ops.concat(promoted(*xs), axis),
    Stack=lambda x, /, axis=0: ops.stack(promoted(*x), axis),
    Hstack=lambda xs, /: ops.concat(promoted(*xs), int(rank_of(converted(xs[0])) > 1)),
    Vstack=lambda xs, /: ops.concat([x[None] if rank_of(x) == 1 else x for x in promoted(*xs)], 0),
    Append=lambda x1, x2, /, axis=None: ops.concat([along(x, axis)[0] for x in promoted(x1, x2)], axis or 0),
    Split=_split,
    Tile=_tile,
    Repeat=lambda x, /, repeats, axis=None: ops.repeat(x, repeats, axis),
    Flip=lambda x, /, axis=None: ops.reverse(x, list(range(rank_of(converted(x)))) if axis is None else listed(axis)),
    Roll=_roll,
    Pad=(_pad, "x", "constant_values"),
    Take=_take,
    TakeAlongAxis=_take_along_axis,
    Diff=_diff,
    Tril=lambda x, /, k=0: _kept(x := converted(x), _diagonals(x) <= k),
    Triu=lambda x, /, k=0: _kept(x := converted(x), _diagonals(x) >= k),
    Copy=unary(ops.identity, converted),
    Size=unary(ops.size, converted),
    Array=lambda x, /, dtype=None: converted(x, dtype),
    Arange=_arange,
    Full=(_full, "fill_value"),
    FullLike=_full_like,
    ZerosLike=lambda x, /, dtype=None: ops.zeros_like(x, dtype),
    OnesLike=lambda x, /, dtype=None: ops.ones_like(x, dtype),
    Zeros=lambda shape, /, dtype=None: _full(shape, 0, dtype),
    Ones=lambda shape, /, dtype=None: _full(shape, 1, dtype),
    Eye=lambda N, M=None, /, k=0, dtype=None: ops.cast(
        ops.equal(ops.range(N if M is None else M) - ops.range(N)[:, None], k), dtype or np.float32
    ),
)


def saturate_cast(x: Any, /, dtype: Any) -> Any:
    x, target = converted(x), element_type(dtype).numpy
    if x.dtype == target or x.dtype == bool:
        return ops.cast(x, target)
    (own_least, own_most), (least, most) = _range_of(x.dtype), _range_of(target)
    ends = np.array([max(least, own_least), min(most, own_most)], x.dtype)
    if ends[1].item() > most:  # as a float, the limit has been rounded up
        ends[1] = np.nextafter(ends[1], ends.dtype.type(0))
    return ops.cast(ops.clip_by_value(x, *ends), target)


def _range_of(dtype: Any) -> tuple[Any, Any]:
    if is_float(dtype):
        return -largest(dtype), largest(dtype)
    return (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)


def _slice_update(inputs: Any, start_indices: Any, updates: Any, /) -> Any:
    inputs, updates = converted(inputs), converted(updates)
    start = ops.cast(start_indices, np.int32)
    return ops.raw.TensorStridedSliceUpdate(inputs, start, start + ops.shape(updates), ops.ones_like(start), updates)


def _scatter_update(inputs: Any, indices: Any, updates: Any, /, reduction: str | None = None) -> Any:
    if reduction not in (None, "add", "max", "min"):
        raise misuse(f"reduction must be None, 'add', 'max' or 'min', got {reduction!r}")
    return getattr(ops, f"tensor_scatter_nd_{reduction or 'update'}")(inputs, indices, updates)


define(
    "core",
    Cast=lambda x, /, dtype: converted(x, dtype),
    SaturateCast=saturate_cast,
    ConvertToTensor=lambda x, /, dtype=None, sparse=None, ragged=None: converted(x, dtype),
    StopGradient=lambda variable, /: ops.stop_gradient(variable),
    Unstack=lambda x, /, num=None, axis=0: ops.unstack(x, num, axis),
    Slice=lambda inputs, start_indices, /, shape: ops.slice(inputs, start_indices, shape),
    SliceUpdate=_slice_update,
    Scatter=lambda indices, values, /, shape: ops.scatter_nd(indices, values, shape),
    ScatterUpdate=_scatter_update,
)
