"""Layers that make one tensor of several."""

from __future__ import annotations

import functools
import string
from collections.abc import Callable, Sequence
from typing import Any

from graphkiln import ops
from graphkiln._tracing.operands.common import axis_in, extents, rank_of
from graphkiln.keras._core.masks import mask_of
from graphkiln.keras._core.policy import is_float
from graphkiln.keras._core.weighted import distinct
from graphkiln.keras.layers._base import Builtin, as_mask, listed, with_axes_of

_SKIPS_MASKED = (3, 4)
"""Before this version a result is masked where any input is. Since, it is masked only where all are."""


class _Merge(Builtin):
    _count: int | None = None

    def call(self, inputs: Any) -> Any:
        count = len(inputs) if isinstance(inputs, list | tuple) else 0
        self._require(
            count and self._count in (None, count), "input", f"a list of {self._count or 'some'} tensors", inputs
        )
        tensors = [x if hasattr(x, "dtype") else ops.cast(x, self.compute_dtype) for x in inputs]
        if len({x.dtype for x in tensors}) > 1:
            dtype = self.compute_dtype if any(is_float(x.dtype) for x in tensors) else "int64"
            tensors = [x if x.dtype == dtype else ops.cast(x, dtype) for x in tensors]
        return self._merged(tensors)

    def _merged(self, tensors: list[Any]) -> Any:
        raise NotImplementedError

    def _joint_mask(self, masks: Sequence[Any]) -> Any:
        """None stands for a mask that is true everywhere."""
        given = [as_mask(mask) for mask in distinct(masks) if mask is not None]
        if len(distinct(masks)) > 1 and self._follows_rule_before(*_SKIPS_MASKED):
            return functools.reduce(ops.logical_and, given)
        return None if any(mask is None for mask in masks) else functools.reduce(ops.logical_or, given)


class _Elementwise(_Merge):
    def _merged(self, tensors: list[Any]) -> Any:
        """One of a lower rank gets new axes after its batch."""
        rank = max(map(rank_of, tensors))
        return self._combined(
            [x[(slice(None), *[None] * (rank - rank_of(x)))] if 0 < rank_of(x) < rank else x for x in tensors]
        )

    def _combined(self, tensors: list[Any]) -> Any:
        raise NotImplementedError

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        return None if self._passes_none_of(mask) else self._joint_mask(mask)

    def _skipping_masked(self, op: Callable[[Any, Any], Any], tensors: list[Any], neutral: float) -> Any:
        """Each masked element is left out. Where all are, the last stands for an extreme, and 0 for a product."""
        masks = [None if (mask := mask_of(x)) is None else with_axes_of(as_mask(mask), x) for x in tensors]
        if all(mask is None for mask in masks) or self._follows_rule_before(*_SKIPS_MASKED):
            return functools.reduce(op, tensors)
        y = functools.reduce(
            op, (x if mask is None else ops.where(mask, x, neutral) for x, mask in zip(tensors, masks))
        )
        if any(mask is None for mask in masks):
            return y
        return ops.where(functools.reduce(ops.logical_or, masks), y, 0.0 if op is ops.multiply else tensors[0])


class Add(_Elementwise):
    def _combined(self, tensors: list[Any]) -> Any:
        return functools.reduce(ops.add, tensors)


class Subtract(_Elementwise):
    _count = 2

    def _combined(self, tensors: list[Any]) -> Any:
        return ops.subtract(*tensors)


class Average(_Elementwise):
    def _combined(self, tensors: list[Any]) -> Any:
        return functools.reduce(ops.add, tensors) / len(tensors)


class Multiply(_Elementwise):
    def _combined(self, tensors: list[Any]) -> Any:
        return self._skipping_masked(ops.multiply, tensors, 1.0)


class Maximum(_Elementwise):
    def _combined(self, tensors: list[Any]) -> Any:
        return self._skipping_masked(ops.maximum, tensors, -float("inf"))


class Minimum(_Elementwise):
    def _combined(self, tensors: list[Any]) -> Any:
        return self._skipping_masked(ops.minimum, tensors, float("inf"))


class Concatenate(_Merge):
    axis: int = -1

    def _merged(self, tensors: list[Any]) -> Any:
        return ops.concat(tensors, self.axis)

    def compute_mask(self, inputs: Any, mask: Any = None) -> Any:
        if self._passes_none_of(mask):
            return None
        rank = rank_of(inputs[0])
        axis = axis_in(self.axis, rank)
        if axis == rank - 1 and (joint := self._joint_mask(mask)) is not None:
            return joint
        masks = [ops.ones(extents(x)[:-1], "bool") if m is None else as_mask(m) for x, m in zip(inputs, mask)]
        return ops.ones_like(masks[0]) if axis == rank - 1 else ops.concat(masks, axis)


class Dot(_Merge):
    """The product over one axis of each, for each item of the batch."""

    axes: Any
    normalize: bool = False

    _count = 2

    def _merged(self, tensors: list[Any]) -> Any:
        given = self._sizes("axes", self.axes, 2, least=-len(string.ascii_lowercase))
        axes = [axis_in(axis, rank_of(x)) for axis, x in zip(given, tensors)]
        self._require(all(axes), "axes", "other than the batch's", listed(self.axes))
        if self.normalize:
            floor = 1e-12 if self._is_keras2 else 1e-14
            tensors = [ops.nn.l2_normalize(x, axis, floor) for x, axis in zip(tensors, axes)]
        alphabets = string.ascii_lowercase[2:], string.ascii_uppercase
        free = [letters[: rank_of(x) - 2] for letters, x in zip(alphabets, tensors)]
        left, right = (f"a{own[: axis - 1]}b{own[axis - 1 :]}" for own, axis in zip(free, axes))
        y = ops.einsum(f"{left},{right}->a{''.join(free)}", *tensors)
        return y if any(free) else y[:, None]


def _as_function(kind: type[_Merge]) -> Callable[..., Any]:
    def merge(inputs: Any, *args: Any, **kwargs: Any) -> Any:
        return kind(*args, **kwargs)(inputs)

    merge.__name__ = merge.__qualname__ = kind.__name__.lower()
    merge.__doc__ = f"Applies a new `{kind.__name__}` layer."
    return merge


add, subtract, average, multiply = map(_as_function, (Add, Subtract, Average, Multiply))
maximum, minimum, concatenate, dot = map(_as_function, (Maximum, Minimum, Concatenate, Dot))
