"""Each primitive as TensorFlow ops. Where a primitive cannot fail but the op would, the operands are made safe."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from graphkiln.dialects.prim import checks, contractions, lists, movement, reductions, scalars, sources, views
from graphkiln.dialects.prim.idioms import replaced
from graphkiln.dialects.prim.numerics import highest, lowest
from graphkiln.ir import dims
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.kinds import OpKind
from graphkiln.ir.types import BOOL, I32, I64, STRING, DType, TensorType, dtype_of
from graphkiln.passes.autodiff.raising.raiser import RAISINGS, Raiser

F = TypeVar("F", bound=Callable[..., Any])

_RENAMED = {
    "add": "AddV2",
    "max": "Maximum",
    "min": "Minimum",
    "rem": "Mod",
    "floor_div": "FloorDiv",
    "floor_mod": "FloorMod",
}
_RENAMED |= {"eq": "Equal", "ne": "NotEqual", "lt": "Less", "le": "LessEqual", "div": "RealDiv"}
_RENAMED |= {"and": "BitwiseAnd", "or": "BitwiseOr", "xor": "BitwiseXor", "not": "Invert", "round": "Rint"}
_RENAMED |= {"shift_left": "LeftShift", "shift_right": "RightShift"}
_ON_BOOLEANS = {"and": "LogicalAnd", "or": "LogicalOr", "xor": "NotEqual", "not": "LogicalNot"}
_RESULT_TYPE_ATTRS = {"cast": "DstT", "bitcast": "type", "real": "Tout", "imag": "Tout", "complex": "Tout"}
_REDUCTIONS = {"add": "Sum", "mul": "Prod", "max": "Max", "min": "Min", "and": "All", "or": "Any"}
_MOST_AXES = 6
"""TensorFlow's Pad has no kernel for more, and its slices stop at 8. Windows and maps go beyond both."""
_MOST_BROADCAST_RUNS = 5
"""TensorFlow merges adjacent axes that broadcast alike, and has no kernel for more than this many that remain."""


def _raises(*kinds: OpKind) -> Callable[[F], F]:
    def register(function: F) -> F:
        RAISINGS.update(dict.fromkeys(kinds, function))
        return function

    return register


def _can_broadcast(sources: Iterable[Shape], shape: Shape) -> bool:
    """Whether one kernel can. A symbol that may be 1 at run time merges with nothing."""
    aligned = [(*(1,) * (len(shape) - len(source)), *source) for source in sources]
    manners = (
        ["kept" if own == extent else "spread" if own == 1 else axis for own in extents]
        for axis, (extent, *extents) in enumerate(zip(shape, *aligned))
        if extent != 1
    )
    return len(list(itertools.groupby(manners))) <= _MOST_BROADCAST_RUNS


def _axis_by_axis(own: Shape, shape: Shape, also: Iterable[int] = ()) -> Iterator[tuple[int, Shape, Shape]]:
    """A way from one shape to the other in steps of rank 3: each axis that changes, and the shapes before and after."""
    for axis in sorted({axis for axis, extent in enumerate(own) if extent != shape[axis]}.union(also)):
        before, after = dims.product(shape[:axis]), dims.product(own[axis + 1 :])
        yield axis, (before, own[axis], after), (before, shape[axis], after)


def _broadcast(r: Raiser, x: Value, own: Shape, shape: Shape) -> Value:
    if _can_broadcast([own], shape):
        return r.node("BroadcastTo", x, r.vector(shape))
    for _, source, target in _axis_by_axis((*(1,) * (len(shape) - len(own)), *own), shape):
        x = r.node("BroadcastTo", r.reshape(x, source), r.vector(target))
    return r.reshape(x, shape)


@_raises(*(kind for kind in vars(scalars).values() if isinstance(kind, scalars.Scalar)))
def _elementwise(r: Raiser, op: Operation, *operands: Value, **attrs: Any) -> Value:
    assert isinstance(op.kind, scalars.Scalar)
    name, dtype, given = op.kind.mnemonic, operands[-1].dtype, list(operands)
    broadcasts = [x.defined_by(views.BROADCAST) if x.op and x.op.parent is op.parent else None for x in op.operands]
    shapes = [source.operands[0].shape for source in broadcasts if source]
    # SelectV2 merges no axes, so it has a limit of rank. Select has none, but does not broadcast.
    is_too_deep = op.result.rank > _MOST_AXES and (name == "select" or name.endswith("_number"))
    # If one operand has the whole shape, the op can broadcast the others itself.
    if not all(broadcasts) and not is_too_deep and _can_broadcast(shapes, op.result.shape):
        given = [r.values[source.operands[0]] if source else x for source, x in zip(broadcasts, operands)]
    if name.endswith("_number"):
        name, given = "select", [r.node("Greater" if name == "max_number" else "Less", *given[::-1]), *given[::-1]]
    if name == "select":
        return r.node("Select" if is_too_deep else "SelectV2", *given)
    if dtype.is_integer and name in ("div", "rem", "floor_div", "floor_mod"):
        given[1] = r.node("AddV2", given[1], r.cast(r.node("Equal", given[1], r.const(0, dtype)), dtype))
    special = _ON_BOOLEANS if dtype == BOOL else {"div": "TruncateDiv"} if dtype.is_integer else {}
    typed = {_RESULT_TYPE_ATTRS[name]: op.result.dtype} if name in _RESULT_TYPE_ATTRS else {}
    return r.node(special.get(name) or _RENAMED.get(name, name.capitalize()), *given, **typed)


@_raises(sources.CONSTANT)
def _constant(r: Raiser, op: Operation, *, value: Array) -> Value:
    return r.const(value, dtype_of(value.dtype))


@_raises(sources.DIMS)
def _dims(r: Raiser, op: Operation, *, values: Shape, shape: Shape, dtype: DType) -> Value:
    return r.cast(r.reshape(r.vector(values), shape) if shape else r.dim(values[0]), dtype)


def _steps(r: Raiser, count: Dim, start: Dim = 0, step: Dim = 1) -> Value:
    numbers = r.node("Range", r.dim(0), r.dim(count), r.dim(1))
    return numbers if (start, step) == (0, 1) else r.node("AddV2", r.node("Mul", numbers, r.dim(step)), r.dim(start))


@_raises(sources.IOTA)
def _iota(r: Raiser, op: Operation, *, shape: Shape, axis: int, dtype: DType) -> Value:
    line = r.reshape(r.cast(_steps(r, shape[axis]), dtype), replaced((1,) * len(shape), axis, shape[axis]))
    return r.node("BroadcastTo", line, r.vector(shape))


@_raises(views.RESHAPE, views.ASSUME_SHAPE, views.BROADCAST)
def _to_shape(r: Raiser, op: Operation, x: Value, *, shape: Shape) -> Value:
    if op.kind is not views.BROADCAST:
        return r.reshape(x, shape)
    own = op.operands[0].shape
    return _broadcast(r, x, own, shape) if own else r.node("Fill", r.vector(shape), x)


@_raises(views.TRANSPOSE)
def _transpose(r: Raiser, op: Operation, x: Value, *, perm: tuple[int, ...]) -> Value:
    return r.node("Transpose", x, r.const(perm))


@_raises(views.SLICE)
def _slice(r: Raiser, op: Operation, x: Value, *, start: Shape, step: Shape, shape: Shape) -> Value:
    for axis, place in enumerate(zip(shape, start, step)):
        if place[2] != 1:
            x = r.node("GatherV2", x, _steps(r, *place), r.const(axis))
    begins = [first if stride == 1 else 0 for first, stride in zip(start, step)]
    own = tuple(n if stride == 1 else count for n, stride, count in zip(op.operands[0].shape, step, shape))
    if len(shape) <= _MOST_AXES:
        return _cut(r, x, tuple(begins), shape)
    for axis, source, target in _axis_by_axis(own, shape):
        x = _cut(r, r.reshape(x, source), (0, begins[axis], 0), target)
    return r.reshape(x, shape)


def _cut(r: Raiser, x: Value, begins: Shape, shape: Shape) -> Value:
    ends = (first + count for first, count in zip(begins, shape))
    return r.reshape(r.node("StridedSlice", x, r.vector(begins), r.vector(ends), r.vector((1,) * len(shape))), shape)


@_raises(views.WINDOWS)
def _windows(
    r: Raiser, op: Operation, x: Value, *, window: Shape, strides: Shape, dilations: Shape, counts: Shape
) -> Value:
    axes = zip(op.operands[0].shape, counts, window, strides, dilations)
    for axis, (extent, count, taps, stride, dilation) in enumerate(axes):
        if (count, taps, stride) != (extent, 1, 1) and (count, taps, dilation) != (1, extent, 1):
            places = r.node("AddV2", r.reshape(_steps(r, count, 0, stride), (count, 1)), _steps(r, taps, 0, dilation))
            x = r.node("GatherV2", x, r.reshape(places, (count * taps,)), r.const(axis))
    pairs = r.reshape(x, (extent for pair in zip(counts, window) for extent in pair))
    return r.node("Transpose", pairs, r.const([*range(0, 2 * len(window), 2), *range(1, 2 * len(window), 2)]))


def _padded(r: Raiser, x: Value, own: Shape, fill: Value, low: Shape, shape: Shape) -> Value:
    if len(shape) > _MOST_AXES:
        for axis, source, target in _axis_by_axis(own, shape, (axis for axis, a in enumerate(low) if a != 0)):
            x = _padded(r, r.reshape(x, source), source, fill, (0, low[axis], 0), target)
        return r.reshape(x, shape)
    margins = [dims.maximum(side, 0) for n, a, size in zip(own, low, shape) for side in (a, size - a - n)]
    if any(margin != 0 for margin in margins):
        x = r.node("PadV2", x, r.reshape(r.vector(margins), (len(own), 2)), fill)
    if all(n + before + after == size for n, before, after, size in zip(own, margins[::2], margins[1::2], shape)):
        return x
    return r.node("Slice", x, r.vector(dims.maximum(-a, 0) for a in low), r.vector(shape))


@_raises(movement.PAD)
def _pad(r: Raiser, op: Operation, x: Value, fill: Value, *, low: Shape, step: tuple[int, ...], shape: Shape) -> Value:
    own = op.operands[0].shape
    for axis, stride in enumerate(step):
        if stride > 1:
            cells = (dims.product(own[: axis + 1]), 1, dims.product(own[axis + 1 :]))
            own = replaced(own, axis, own[axis] * stride)
            x = r.reshape(_padded(r, r.reshape(x, cells), cells, fill, (0, 0, 0), replaced(cells, 1, stride)), own)
    return _padded(r, x, own, fill, low, shape)


@_raises(movement.CONCAT)
def _concat(r: Raiser, op: Operation, *parts: Value, axis: int) -> Value:
    return r.node("ConcatV2", parts, r.const(axis))


@_raises(movement.GATHER)
def _gather(r: Raiser, op: Operation, x: Value, indices: Value, *, axis: int, batch_dims: int) -> Value:
    below = r.node("Minimum", r.cast(indices, I64), r.dim(op.operands[0].shape[axis] - 1))
    return r.node("GatherV2", x, r.node("Maximum", below, r.dim(0)), r.const(axis), batch_dims=batch_dims)


@_raises(movement.SCATTER)
def _scatter(r: Raiser, op: Operation, x: Value, indices: Value, updates: Value, *, combine: str) -> Value:
    """Rows out of range go to one more row, which is cut off."""
    shape, indices = op.result.shape, r.cast(indices, I64)
    inside = r.node("LogicalAnd", r.node("LessEqual", r.dim(0), indices), r.node("Less", indices, r.dim(shape[0])))
    if combine in ("add", "mul"):
        rows = r.node("SelectV2", inside, indices, r.dim(-1))
        combined = r.node(f"UnsortedSegment{_REDUCTIONS[combine]}", updates, rows, r.dim(shape[0]))
        return r.node("AddV2" if combine == "add" else "Mul", x, combined)
    rows, origin = (
        r.node("ExpandDims", r.node("SelectV2", inside, indices, r.dim(shape[0])), r.const(1)),
        (0,) * len(shape),
    )
    longer = _padded(r, x, shape, r.const(b"" if x.dtype == STRING else 0, x.dtype), origin, (shape[0] + 1, *shape[1:]))
    suffix = {"assign": "Update", "or": "Max", "and": "Min"}.get(combine, combine[:3].capitalize())
    return r.node("GatherV2", r.node(f"TensorScatter{suffix}", longer, rows, updates), _steps(r, shape[0]), r.const(0))


@_raises(reductions.REDUCE)
def _reduce(r: Raiser, op: Operation, x: Value, *, axes: tuple[int, ...], combine: str) -> Value:
    if combine.endswith("_number") and x.dtype.is_float:
        worst = r.const((lowest if combine[:3] == "max" else highest)(x.dtype), x.dtype)
        x = r.node("Select", r.node("IsNan", x), r.node("Fill", r.vector(op.operands[0].shape), worst), x)
    return r.node(_REDUCTIONS[combine.removesuffix("_number")], x, r.const(axes))


@_raises(reductions.SCAN)
def _scan(r: Raiser, op: Operation, x: Value, *, axis: int, combine: str) -> Value:
    if combine not in ("add", "mul"):
        raise UnimplementedError(
            f"TensorFlow has no op for a running {combine}, so this cannot be exported", op.location
        )
    return r.node("Cumsum" if combine == "add" else "Cumprod", x, r.const(axis))


@_raises(reductions.ARGSORT)
def _argsort(r: Raiser, op: Operation, x: Value, *, descending: bool) -> Value:
    keys = x if descending else r.node("Invert" if x.dtype.is_integer else "Neg", x)
    return r.cast(r.results("TopKV2", keys, r.index(op.result.shape[-1]))[1], I64)


@_raises(contractions.DOT)
def _dot(r: Raiser, op: Operation, x: Value, w: Value) -> Value:
    left, right = (operand.shape for operand in op.operands)
    if len(right) > 2:
        return r.node("BatchMatMul", x, w)
    if len(left) == 2:
        return r.node("MatMul", x, w)
    return r.reshape(r.node("MatMul", r.reshape(x, (dims.product(left[:-1]), left[-1])), w), op.result.shape)


@_raises(contractions.CONV)
def _conv(
    r: Raiser, op: Operation, x: Value, w: Value, *, strides: tuple[int, ...], dilations: tuple[int, ...], low: Shape,
    size: Shape, groups: int,
) -> Value:  # fmt: skip
    image, kernel = (operand.shape for operand in op.operands)
    reach = [dims.maximum((n - 1) * s + (k - 1) * d + 1, 0) for n, s, k, d in zip(size, strides, kernel, dilations)]
    x = _padded(r, x, image, r.const(0, x.dtype), (0, *low, 0), (image[0], *reach, image[-1]))
    lead = (1,) * max(2 - len(size), 0)
    if lead:
        x, w = r.reshape(x, (image[0], *lead, *reach, image[-1])), r.reshape(w, (*lead, *kernel))
    op_type = "Conv3D" if len(size) == 3 else "Conv2D"
    if groups > 1 and kernel[-2] == 1 and len(size) == 2 and len(set(strides)) == 1 and set(dilations) == {1}:
        op_type, w = "DepthwiseConv2dNative", r.reshape(w, (*kernel[:2], groups, kernel[-1] // groups))
    y = r.node(op_type, x, w, strides=(1, *lead, *strides, 1), dilations=(1, *lead, *dilations, 1), padding="VALID")
    return r.reshape(y, op.result.shape) if lead else y


def _assert(r: Raiser, holds: Value, message: tuple[Any, ...]) -> None:
    text = checks.join_message("?" if part is None else part for part in message)
    r.results("Assert", holds, [r.const(text.encode(errors="replace"), STRING)])


@_raises(checks.CHECK)
def _check(r: Raiser, op: Operation, holds: Value, *details: Value, message: tuple[Any, ...], error: str) -> None:
    _assert(r, r.node("All", holds, r.const(range(op.operands[0].rank))), message)


@_raises(checks.CHECK_DIMS)
def _check_dims(r: Raiser, op: Operation, *, fault: Dim, message: tuple[Any, ...], error: str) -> None:
    _assert(r, r.node("Equal", r.dim(fault), r.dim(0)), message)


def _any_shape(r: Raiser, rank: int | None) -> Value:
    """Elements are checked when they are read, so a list declares only their rank."""
    return r.const(-1 if rank is None else [-1] * rank)


@_raises(lists.LIST_NEW)
def _list_new(r: Raiser, op: Operation, *, element: TensorType, length: Dim) -> Value:
    return r.node("TensorListReserve", _any_shape(r, None), r.index(length), element_dtype=element.dtype)


@_raises(lists.LIST_RESIZE)
def _list_resize(r: Raiser, op: Operation, items: Value, *, length: Dim) -> Value:
    return r.node("TensorListResize", items, r.index(length))


@_raises(lists.LIST_SET)
def _list_set(r: Raiser, op: Operation, items: Value, x: Value, *, index: Dim) -> Value:
    return r.node("TensorListSetItem", items, r.index(index), x)


@_raises(lists.LIST_SPLIT)
def _list_split(r: Raiser, op: Operation, x: Value) -> Value:
    return r.node("TensorListFromTensor", x, _any_shape(r, op.operands[0].rank - 1))


@_raises(lists.LIST_GET)
def _list_get(r: Raiser, op: Operation, items: Value, *, index: Dim, shape: Shape, dtype: DType) -> Value:
    return r.node("TensorListGetItem", items, r.index(index), r.vector(shape, I32), element_dtype=dtype)


@_raises(lists.LIST_STACK)
def _list_stack(r: Raiser, op: Operation, items: Value, *, shape: Shape, dtype: DType) -> Value:
    return r.node("TensorListStack", items, r.vector(shape, I32), element_dtype=dtype)


@_raises(lists.LIST_SHAPE)
def _list_shape(r: Raiser, op: Operation, items: Value, *, index: Dim, rank: int, exact: bool = False) -> Value:
    if exact:
        raise UnimplementedError(
            "the gradient of a TensorArray whose elements differ in shape cannot be exported", op.location
        )
    type_ = lists.list_type(op.operands[0])
    place = r.index(dims.minimum(index, type_.length - 1))
    return r.node(
        "Shape",
        r.node("TensorListGetItem", items, place, _any_shape(r, rank), element_dtype=type_.element.dtype),
        out_type=I64,
    )
