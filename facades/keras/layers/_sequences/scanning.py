"""Runs a cell over the steps of a sequence, in a native loop. Here time is the first axis."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

from graphkiln import ops
from graphkiln._tracing.errors import misuse
from graphkiln._tracing.operands.common import extents
from graphkiln.keras._core.scopes import calling
from graphkiln.keras._core.structures import each, flat, like, only
from graphkiln.keras.layers._base import with_axes_of
from graphkiln.keras.layers._sequences.cells import Cell, StackedRNNCells, stepped, zero_states

_Step = Callable[[Any, list[Any]], tuple[Any, list[Any]]]


@dataclasses.dataclass
class Scan:
    start: Callable[[Any], Any]
    """Called for each of the cells' zero states in turn, it gives the state to start with."""
    mask: Any
    """A masked step keeps the states, and repeats the output before it."""
    zeroes_masked: bool
    constants: Any
    training: bool | None

    def run(self, cell: Any, xs: Any, keeps_all: bool) -> tuple[Any, list[Any]]:
        """The last output or all of them, and the last states."""
        if type(cell).call is StackedRNNCells.call:  # a loop for each lets each project all its inputs at once
            states = []
            for position, inner in enumerate(cell.cells, 1):
                xs, own = self.run(inner, xs, keeps_all or position < len(cell.cells))
                states.append(only(own))
            return xs, states
        with calling.set(compute_dtype=cell.compute_dtype, losses=None):
            return (
                self._run_own(cell, xs, keeps_all)
                if type(cell).call is Cell.call
                else self._run_any(cell, xs, keeps_all)
            )

    def _run_own(self, cell: Cell, xs: Any, keeps_all: bool) -> tuple[Any, list[Any]]:
        if not cell.built:
            with ops.init_scope():
                cell.build(xs.shape[1:])
        xs = ops.cast(xs, cell.compute_dtype)
        projected = cell._projected(xs, cell._masks(_zero_step(xs), False, self.training))
        zeros = cell._zero_states(projected)
        masks = cell._masks(zeros[0], True, self.training)

        def step(x: Any, states: list[Any]) -> tuple[Any, list[Any]]:
            following = cell._step(x, states, masks)
            return following[0], following

        return self._loop(step, projected, each(zeros, self.start), zeros[0], keeps_all)

    def _run_any(self, cell: Any, xs: Any, keeps_all: bool) -> tuple[Any, list[Any]]:
        def step(x: Any, states: list[Any]) -> tuple[Any, list[Any]]:
            y, following = stepped(cell, x, states, self.constants)
            if len(flat(following)) != len(flat(states)):
                raise misuse(
                    f"the cell '{cell.name}' takes {len(flat(states))} states, but gives {len(flat(following))}"
                )
            return y, like(states, flat(following))

        states = each(zero_states(cell, extents(flat(xs)[0])[1]), self.start)
        sample = step(each(xs, _zero_step), states)[0]  # which builds the cell, and shows what it gives
        return self._loop(step, xs, states, each(sample, ops.zeros_like), keeps_all)

    def _loop(self, step: _Step, xs: Any, states: list[Any], nothing: Any, keeps_all: bool) -> tuple[Any, list[Any]]:
        """`nothing` is an output of zeros."""
        count = extents(flat(xs)[0])[0]
        rows, flags = list(map(_as_list, flat(xs))), None if self.mask is None else _as_list(self.mask)

        def body(position: Any, states: list[Any], last: Any, outputs: list[Any]) -> tuple[Any, ...]:
            y, following = step(like(xs, (array.read(position) for array in rows)), states)
            if flags is not None:
                flag = flags.read(position)
                following = _chosen(flag, following, states)
                y = _chosen(flag, y, each(y, ops.zeros_like) if self.zeroes_masked else last)
            return position + 1, following, y, [array.write(position, x) for array, x in zip(outputs, flat(y))]

        lists = [ops.TensorArray(y.dtype, count, element_shape=y.shape) for y in flat(nothing) if keeps_all]
        _, states, last, lists = ops.while_loop(lambda n, *_: n < count, body, (0, states, nothing, lists))
        length = count if isinstance(count, int) else None
        stacks = (ops.ensure_shape(array.stack(), [length, *y.shape]) for array, y in zip(lists, flat(last)))
        return like(last, stacks) if keeps_all else last, states


def _zero_step(xs: Any) -> Any:
    return ops.zeros(extents(xs)[1:], xs.dtype)


def _as_list(xs: Any) -> Any:
    return ops.TensorArray(xs.dtype, 0, element_shape=xs.shape[1:]).unstack(xs)


def _chosen(flag: Any, new: Any, old: Any) -> Any:
    return like(new, (ops.where(with_axes_of(flag, x), x, y) for x, y in zip(flat(new), flat(old))))
