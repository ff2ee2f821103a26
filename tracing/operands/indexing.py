"""`tensor[...]`, with NumPy's meaning."""

from __future__ import annotations

from typing import Any

from graphkiln._tracing.conversion import natural_dtype
from graphkiln._tracing.dispatch import apply, as_tensor
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import Tensor, extents, moved, rank_of, require_covered
from graphkiln._tracing.operands.operand import Operand
from graphkiln.ir.types import I32, I64

_VALID = "Only integers, slices (`:`), ellipsis (`...`), None, and integer or boolean tensors are valid indices"


def _is_array(item: Any) -> bool:
    return isinstance(item, list | tuple) or getattr(item, "shape", ()) not in ((), None) or _is_mask(item)


def _is_mask(item: Any) -> bool:
    return item is not None and item is not ... and not isinstance(item, slice) and natural_dtype(item).kind == "b"


def _is_index(item: Any) -> bool:
    return natural_dtype(item).kind in "biu" or (isinstance(item, list) and not item)


def getitem(x: Tensor, index: Any) -> Tensor:
    x, items = as_tensor(x), list(index) if isinstance(index, tuple) else [index]
    bounds = (p for item in items for p in ((item.start, item.stop, item.step) if isinstance(item, slice) else (item,)))
    if wrong := [p for p in bounds if p is not None and p is not ... and not _is_index(p)]:
        raise misuse(f"{_VALID}, got {wrong[0]!r}")
    return _gathered(x, items) if any(map(_is_array, items)) else _sliced(x, items)


def with_slice_replaced(x: Tensor, index: Any, value: Tensor) -> Tensor:
    items = list(index) if isinstance(index, tuple) else [index]
    if any(map(_is_array, items)):
        raise misuse("only a slice of a variable can be assigned to; for arrays of indices use scatter_nd_update")
    return _sliced(x, items or [...], value)


def _sliced(x: Tensor, items: list[Any], *replacement: Tensor) -> Tensor:
    masks = dict.fromkeys(("begin", "end", "ellipsis", "new_axis", "shrink_axis"), 0)
    places: list[tuple[Any, Any, Any]] = []
    for position, item in enumerate(items):
        if isinstance(item, slice):
            masks["begin"] |= (item.start is None) << position
            masks["end"] |= (item.stop is None) << position
            bounds = (0 if bound is None else bound for bound in (item.start, item.stop))
            places.append((next(bounds), next(bounds), 1 if item.step is None else item.step))
        elif item is None or item is ...:
            masks["new_axis" if item is None else "ellipsis"] |= 1 << position
            places.append((0, 0, 1))
        else:
            masks["shrink_axis"] |= 1 << position
            places.append((item, item + 1, 1))
    if not places:
        return x
    dtype = I64 if any(natural_dtype(part) == I64 for place in places for part in place) else I32
    vectors = (
        [apply("Cast", p, DstT=dtype) if isinstance(p, Operand) else int(p) for p in column] for column in zip(*places)
    )
    op_type = "TensorStridedSliceUpdate" if replacement else "StridedSlice"
    return apply(
        op_type, x, *(as_tensor(v, dtype) for v in vectors), *replacement, **{f"{k}_mask": v for k, v in masks.items()}
    )


def _gathered(x: Tensor, items: list[Any]) -> Tensor:
    """The arrays, and the integers among them, broadcast together. Their axes stay in place if they are adjacent."""
    is_advanced = [not (item is None or item is ... or isinstance(item, slice)) for item in items]
    places = [position for position, flag in enumerate(is_advanced) if flag]
    are_adjacent = places[-1] - places[0] == len(places) - 1
    spelled: list[Any] = []
    for item, flag in zip(items, is_advanced):
        if flag and _is_mask(item):
            mask = as_tensor(item)
            if not rank_of(mask):
                raise misuse("a boolean index must have at least one axis")
            columns = apply("Where", mask)
            spelled += [(columns[:, axis], extent) for axis, extent in enumerate(extents(mask))]
        else:
            spelled.append((apply("Cast", as_tensor(item, I64), DstT=I64), None) if flag else item)
    skipped = rank_of(x) - sum(item is not None and item is not ... for item in spelled)
    spelled = [part for item in spelled for part in ([slice(None)] * skipped if item is ... else [item])]
    x = _sliced(x, [slice(None) if isinstance(item, tuple) else item for item in spelled])
    axes = [axis for axis, item in enumerate(spelled) if isinstance(item, tuple)]
    sizes, indices = extents(x), []
    for axis in axes:
        numbers, covered = spelled[axis]
        if covered is not None:
            require_covered([covered], sizes[axis:])
        indices.append(apply("SelectV2", numbers < 0, numbers + apply("Cast", sizes[axis], DstT=I64), numbers))
    if len(axes) == 1:
        return apply("GatherV2", x, indices[0], axes[0])
    zeros = apply("ZerosLike", sum(indices[1:], indices[0]))
    found = apply("GatherNd", moved(x, axes, 0), apply("Pack", [zeros + numbers for numbers in indices], axis=-1))
    return moved(found, range(rank_of(zeros)), axes[0]) if are_adjacent else found
