"""`TensorArray`, and the loops that are built on it."""

from __future__ import annotations

import copy
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from graphkiln._spec import TensorSpec, element_type, shapes_fit
from graphkiln._tracing import nest
from graphkiln._tracing.conversion import is_list_of_numbers
from graphkiln._tracing.dispatch import apply, apply_all, as_tensor
from graphkiln._tracing.errors import misuse, user_location
from graphkiln._tracing.gradients import stop_gradient
from graphkiln._tracing.operands.common import Tensor, extents, op, rank_of
from graphkiln._tracing.scopes import state
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ops._arranging import gather, reshape
from graphkiln.ops._control import while_loop
from graphkiln.ops._making import cast, ensure_shape, zeros

__all__ = ["TensorArray", "foldl", "foldr", "map_fn", "scan"]


class _Items(list[Any]):
    """The elements of a `TensorArray` outside a trace. To `nest` it is a leaf."""


class TensorArray:
    """A list of tensors that a loop can fill. `write` gives a new array, which must be used in place of the old.

    An element that was never written reads as zeros, once the shape of the elements is known.
    """

    def __init__(
        self, dtype: Any, size: Tensor = None, dynamic_size: bool | None = None, clear_after_read: bool | None = None,
        *, infer_shape: bool = True, element_shape: Sequence[int | None] | None = None, name: str | None = None,
    ) -> None:  # fmt: skip
        if size is None:
            raise misuse("a TensorArray needs its size; it may be 0 with dynamic_size=True")
        self.dtype, self.dynamic_size = element_type(dtype).numpy, bool(dynamic_size)
        self.element_shape = TensorSpec(element_shape).shape
        self._flow: Any = _Items([None] * int(size)) if state.trace is None else None
        if self._flow is None:
            self._flow = apply("TensorListReserve", self._asked(), cast(size, np.int32), element_dtype=dtype)

    def _asked(self) -> Any:
        return np.array(
            -1 if self.element_shape is None else [-1 if n is None else n for n in self.element_shape], np.int32
        )

    def _holding(self, flow: Any) -> TensorArray:
        other = copy.copy(self)
        other._flow = flow
        return other

    def _storable(self, value: Tensor, skipped: int = 0) -> Tensor:
        x = as_tensor(value, element_type(self.dtype))
        if x.dtype != self.dtype or not shapes_fit(x.shape and x.shape[skipped:], self.element_shape):
            raise misuse(
                f"the TensorArray holds {self.dtype} of shape {self.element_shape}, got {x.dtype} of shape {x.shape}"
            )
        return x

    def _position(self, index: Tensor, verb: str, *, may_grow: bool = False) -> int:
        if int(index) < 0 or (int(index) >= len(self._flow) and not may_grow):
            message = f"Trying to {verb} element {int(index)} in a list with {len(self._flow)} elements."
            raise InvalidArgumentError(message, user_location())
        return int(index)

    def size(self, name: str | None = None) -> Tensor:
        return as_tensor(len(self._flow)) if isinstance(self._flow, _Items) else apply("TensorListLength", self._flow)

    def write(self, index: Tensor, value: Tensor, name: str | None = None) -> TensorArray:
        x = self._storable(value)
        if not isinstance(self._flow, _Items):
            grows = {"resize_if_index_out_of_bounds": self.dynamic_size}
            return self._holding(apply("TensorListSetItem", self._flow, cast(index, np.int32), x, **grows))
        position = self._position(index, "modify", may_grow=self.dynamic_size)
        items = _Items([*self._flow, *[None] * (position + 1 - len(self._flow))])
        items[position] = x
        return self._holding(items)

    def read(self, index: Tensor, name: str | None = None) -> Tensor:
        if not isinstance(self._flow, _Items):
            return apply(
                "TensorListGetItem", self._flow, cast(index, np.int32), self._asked(), element_dtype=self.dtype
            )
        item = self._flow[self._position(index, "access")]
        return self._unwritten() if item is None else item

    def _unwritten(self) -> Tensor:
        shape = next((item.shape for item in self._flow if item is not None), self.element_shape)
        if shape is None or None in shape:
            raise InvalidArgumentError(
                "Tried to read an uninitialized tensor but element_shape is not fully defined", user_location()
            )
        return zeros(shape, self.dtype)

    def stack(self, name: str | None = None) -> Tensor:
        if not isinstance(self._flow, _Items):
            return apply("TensorListStack", self._flow, self._asked(), element_dtype=self.dtype)
        items = list(map(self.read, range(len(self._flow))))
        return apply("Pack", items) if items else zeros([0, *(n or 0 for n in self.element_shape or ())], self.dtype)

    def unstack(self, value: Tensor, name: str | None = None) -> TensorArray:
        x = self._storable(value, 1)
        return self._holding(_Items(x) if state.trace is None else apply("TensorListFromTensor", x, self._asked()))

    def gather(self, indices: Tensor, name: str | None = None) -> Tensor:
        return gather(self.stack(), indices)

    def scatter(self, indices: Tensor, value: Tensor, name: str | None = None) -> TensorArray:
        places, rows = as_tensor(indices), self._storable(value, 1)
        count = extents(places)[0]
        last = while_loop(lambda i, _: i < count, lambda i, xs: (i + 1, xs.write(places[i], rows[i])), (0, self))
        filled: TensorArray = last[1]
        return filled

    def concat(self, name: str | None = None) -> Tensor:
        """The elements joined along their first axis, in which they may differ."""
        if isinstance(self._flow, _Items):
            items = list(map(self.read, range(len(self._flow))))
            return (
                apply("ConcatV2", items, 0) if len(items) > 1 else reshape(self.stack(), [-1, *self.stack().shape[2:]])
            )
        return apply_all(
            "TensorListConcatV2", self._flow, self._asked(), np.zeros(0, np.int64), element_dtype=self.dtype
        )[0]


class _Settings:
    """What a `TensorArray` is beside its elements. Arrays of one dtype may flow into one place."""

    def __init__(self, array: TensorArray) -> None:
        self.empty = array._holding(None)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Settings) and self.empty.dtype == other.empty.dtype

    def __hash__(self) -> int:
        return hash(self.empty.dtype)


nest.PLAIN_LEAVES.add(_Items)
nest.COMPOSITES[TensorArray] = nest.Composite(
    lambda x: (_Settings(x), [x._flow]), lambda like, parts: like.empty._holding(parts[0])
)


def _rows_of(elems: Any) -> tuple[Tensor, Callable[[Tensor], Any]]:
    """The number of rows, and the means to take one from each tensor."""
    leaves, structure = ([elems], None) if is_list_of_numbers(elems) else nest.flatten(elems)
    tensors = list(map(as_tensor, leaves))
    if not tensors or not all(map(rank_of, tensors)) or len({x.shape[0] for x in tensors} - {None}) > 1:
        raise misuse(f"elems must be tensors with equally many rows, got shapes {[x.shape for x in tensors]}")
    return extents(tensors[0])[0], lambda row: nest.rebuild(structure, [x[row] for x in tensors])


def _collected(
    count: Tensor, step: Callable[[Tensor, Any], tuple[Any, Any]], start: Any, types: Sequence[Any], first: int = 0
) -> tuple[Any, list[Tensor]]:
    """`state, rows = step(position, state)` for each position from `first`. Gives the last state and the stacks."""
    shapes: list[Any] = []

    def body(position: Tensor, carried: Any, arrays: list[TensorArray]) -> tuple[Any, ...]:
        carried, rows = step(position, carried)
        rows = [as_tensor(row, element_type(dtype)) for row, dtype in zip(rows, types)]
        shapes[:] = [row.shape for row in rows]
        return position + 1, carried, [array.write(position, row) for array, row in zip(arrays, rows)]

    arrays = [TensorArray(dtype, count) for dtype in types]
    _, last, arrays = while_loop(lambda position, *_: position < count, body, (first, start, arrays))
    stacked = [array.stack() for array in arrays]
    known = count if isinstance(count, int) else None
    return last, [
        y if shape is None else ensure_shape(y, [known, *shape]) for y, shape in zip(stacked, shapes)
    ] or stacked


def _stopped_unless(back_prop: bool, results: Any) -> Any:
    return results if back_prop else stop_gradient(results)


@op
def map_fn(
    fn: Callable[[Any], Any], elems: Any, dtype: Any = None, parallel_iterations: int | None = None,
    back_prop: bool = True, swap_memory: bool = False, infer_shape: bool = True, *, fn_output_signature: Any = None,
) -> Any:  # fmt: skip
    """`fn` of each row in turn, stacked. `fn_output_signature` has its dtypes if they are not those of `elems`."""
    count, row_at = _rows_of(elems)
    declared = dtype if fn_output_signature is None else fn_output_signature
    leaves, structure = nest.flatten(
        declared if declared is not None else as_tensor(elems) if is_list_of_numbers(elems) else elems
    )
    types = [x if isinstance(x, type) else getattr(x, "dtype", x) for x in leaves]

    def step(position: Tensor, nothing: None) -> tuple[None, Any]:
        rows, found = nest.flatten(fn(row_at(position)))
        if not nest.alike(found, structure) or any(
            hasattr(y, "dtype") and y.dtype != element_type(t).numpy for y, t in zip(rows, types)
        ):
            raise misuse("fn returns other dtypes or another structure than expected; give them in fn_output_signature")
        return None, rows

    return _stopped_unless(back_prop, nest.rebuild(structure, _collected(count, step, None, types)[1]))


@op
def scan(
    fn: Callable[[Any, Any], Any], elems: Any, initializer: Any = None, parallel_iterations: int = 10,
    back_prop: bool = True, swap_memory: bool = False, infer_shape: bool = True, reverse: bool = False,
) -> Any:  # fmt: skip
    """Each value that `accumulator = fn(accumulator, row)` takes, stacked. It starts as `initializer` or row 0."""
    count, row_at = _rows_of(elems)

    def place(position: Tensor) -> Tensor:
        return count - 1 - position if reverse else position

    def step(position: Tensor, accumulator: Any) -> tuple[Any, Any]:
        following = fn(accumulator, row_at(place(position)))
        return following, nest.flatten(following)[0]

    start = nest.map_leaves(as_tensor, row_at(place(0)) if initializer is None else initializer)
    leaves, structure = nest.flatten(start)
    _, stacked = _collected(count, step, start, [x.dtype for x in leaves], int(initializer is None))
    if initializer is None:
        stacked = [
            apply("ConcatV2", [apply("ExpandDims", x, 0), y[1:]], 0)
            if not isinstance(count, int) or count > 1
            else apply("ExpandDims", x, 0)
            for x, y in zip(leaves, stacked)
        ]
    in_order = [apply("ReverseV2", y, [0]) if reverse else y for y in stacked]
    return _stopped_unless(back_prop, nest.rebuild(structure, in_order))


def _fold(reverse: bool) -> Callable[..., Any]:
    def fold(
        fn: Callable[[Any, Any], Any], elems: Any, initializer: Any = None, parallel_iterations: int = 10,
        back_prop: bool = True, swap_memory: bool = False,
    ) -> Any:  # fmt: skip
        count, row_at = _rows_of(elems)

        def row(position: Tensor) -> Any:
            return row_at(count - 1 - position if reverse else position)

        start = row(0) if initializer is None else initializer
        last, _ = _collected(count, lambda i, total: (fn(total, row(i)), []), start, [], int(initializer is None))
        return _stopped_unless(back_prop, last)

    return op(fold)


foldl, foldr = _fold(False), _fold(True)
