"""The builder that lowerings and rewrites are written against."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphkiln.dialects.prim import checks, contractions, folding, movement, reductions, scalars, sources, views
from graphkiln.dialects.prim.control_builder import ControlBuilder
from graphkiln.dialects.prim.shape_builder import MessagePart
from graphkiln.ir import dims
from graphkiln.ir.attributes import attribute_key
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim, Expr
from graphkiln.ir.errors import InvalidArgumentError, OpError, UnimplementedError
from graphkiln.ir.types import BOOL, I64, DType

Operand: TypeAlias = "Value | float | complex | Expr"
"""A tensor, or a number or dim, which takes the element type of the tensors beside it."""


class PrimBuilder(ControlBuilder):
    """Elementwise methods broadcast as NumPy does. An operation that would change nothing is not built."""

    def apply(self, scalar: scalars.Scalar, *operands: Operand, **attrs: Any) -> Value:
        dtype = next(operand.dtype for operand in operands if isinstance(operand, Value))
        return self.emit(scalar, *self.broadcast_all([self.tensor(operand, dtype) for operand in operands]), **attrs)

    def tensor(self, operand: Operand, dtype: DType) -> Value:
        if isinstance(operand, Value):
            return operand
        return self.cast(self.dims(operand), dtype) if isinstance(operand, Expr) else self.constant(operand, dtype)

    def add(self, a: Operand, b: Operand) -> Value:
        return self.apply(scalars.ADD, a, b)

    def sub(self, a: Operand, b: Operand) -> Value:
        return self.apply(scalars.SUB, a, b)

    def mul(self, a: Operand, b: Operand) -> Value:
        return self.apply(scalars.MUL, a, b)

    def div(self, a: Operand, b: Operand) -> Value:
        return self.apply(scalars.DIV, a, b)

    def max(self, a: Operand, b: Operand) -> Value:
        return self.apply(scalars.MAX, a, b)

    def min(self, a: Operand, b: Operand) -> Value:
        return self.apply(scalars.MIN, a, b)

    def eq(self, a: Operand, b: Operand) -> Value:
        return self.apply(scalars.EQ, a, b)

    def ne(self, a: Operand, b: Operand) -> Value:
        return self.apply(scalars.NE, a, b)

    def lt(self, a: Operand, b: Operand) -> Value:
        return self.apply(scalars.LT, a, b)

    def le(self, a: Operand, b: Operand) -> Value:
        return self.apply(scalars.LE, a, b)

    def gt(self, a: Operand, b: Operand) -> Value:
        return self.lt(b, a)

    def ge(self, a: Operand, b: Operand) -> Value:
        return self.le(b, a)

    def neg(self, x: Value) -> Value:
        return self.apply(scalars.NEG, x)

    def abs(self, x: Value) -> Value:
        return self.apply(scalars.ABS, x)

    def floor(self, x: Value) -> Value:
        return self.apply(scalars.FLOOR, x)

    def sqrt(self, x: Value) -> Value:
        return self.apply(scalars.SQRT, x)

    def exp(self, x: Value) -> Value:
        return self.apply(scalars.EXP, x)

    def log(self, x: Value) -> Value:
        return self.apply(scalars.LOG, x)

    def and_(self, a: Operand, b: Operand) -> Value:
        return self.apply(scalars.AND, a, b)

    def or_(self, a: Operand, b: Operand) -> Value:
        return self.apply(scalars.OR, a, b)

    def not_(self, x: Value) -> Value:
        return self.apply(scalars.NOT, x)

    def clamp(self, x: Value, low: Operand, high: Operand) -> Value:
        return self.min(self.max(x, low), high)

    def select(self, condition: Value, a: Operand, b: Operand) -> Value:
        dtype = next(operand.dtype for operand in (a, b) if isinstance(operand, Value))
        condition, a, b = self.broadcast_all([condition, self.tensor(a, dtype), self.tensor(b, dtype)])
        known = folding.unbroadcast_constant(condition)
        if known is not None and (known.all() or not known.any()):
            return a if known.all() else b
        return self.emit(scalars.SELECT, condition, a, b)

    def cast(self, x: Value, dtype: DType) -> Value:
        """As TensorFlow's Cast, which drops or adds an imaginary part."""
        if x.dtype == dtype:
            return x
        if x.dtype.kind == "c" and dtype == BOOL:
            return self.ne(x, 0)
        if x.dtype.kind == "c" and dtype.kind != "c":
            return self.cast(self.apply(scalars.REAL, x), dtype)
        if dtype.kind == "c" and x.dtype.kind != "c":
            return self.apply(scalars.COMPLEX, self.cast(x, scalars.REAL.result_dtype(dtype)), 0)
        return self.emit(scalars.CAST, x, dtype=dtype)

    def as_extent(self, x: Value) -> Dim:
        """The one element of an integer tensor, or 0 if that is negative."""
        if folding.symbolic_value(x := self.only_element(x)) is not None:
            return self.name_extent(self.as_dim(x))
        return self._read_dim(self.max(x, 0), signed=False)

    def full(self, shape: Iterable[Dim], value: Operand, dtype: DType) -> Value:
        return self.broadcast(self.tensor(value, dtype), shape)

    def iota(self, shape: Iterable[Dim], axis: int = 0, dtype: DType = I64) -> Value:
        return self.emit(sources.IOTA, shape=tuple(shape), axis=axis, dtype=dtype)

    def reshape(self, x: Value, shape: Iterable[Dim]) -> Value:
        """The caller has checked that the sizes are equal."""
        shape = tuple(shape)
        if inner := x.defined_by(views.RESHAPE):
            x = inner.operands[0]
        return x if shape == x.shape else self.emit(views.RESHAPE, x, shape=shape)

    def transpose(self, x: Value, perm: Iterable[int]) -> Value:
        perm = tuple(perm)
        return x if perm == tuple(range(x.rank)) else self.emit(views.TRANSPOSE, x, perm=perm)

    def move_axis(self, x: Value, source: int, target: int) -> Value:
        perm = [axis for axis in range(x.rank) if axis != source % x.rank]
        perm.insert(target % x.rank, source % x.rank)
        return self.transpose(x, perm)

    def broadcast(self, x: Value, shape: Iterable[Dim]) -> Value:
        """The caller has checked that each extent is the new one or 1."""
        shape = tuple(shape)
        if shape == x.shape:
            return x
        inner = x.defined_by(views.BROADCAST)
        return self.emit(views.BROADCAST, inner.operands[0] if inner else x, shape=shape)

    def broadcast_all(self, values: Sequence[Value]) -> list[Value]:
        if all(value.shape == values[0].shape for value in values):
            return list(values)
        shape = self.broadcast_shapes(*(value.shape for value in values))
        return [self.broadcast(value, shape) for value in values]

    def slice(self, x: Value, start: Iterable[Dim], shape: Iterable[Dim], step: Iterable[Dim] | None = None) -> Value:
        """The caller has checked the bounds."""
        start, shape, step = tuple(start), tuple(shape), (1,) * x.rank if step is None else tuple(step)
        if (start, shape, step) == ((0,) * x.rank, x.shape, (1,) * x.rank):
            return x
        return self.emit(views.SLICE, x, start=start, step=step, shape=shape)

    def slice_axis(self, x: Value, axis: int, start: Dim, size: Dim, step: Dim = 1) -> Value:
        def along(others: Iterable[Dim], item: Dim) -> list[Dim]:
            return [item if i == axis % x.rank else other for i, other in enumerate(others)]

        return self.slice(x, along([0] * x.rank, start), along(x.shape, size), along([1] * x.rank, step))

    def pad(
        self, x: Value, low: Iterable[Dim], shape: Iterable[Dim], fill: Operand = 0, step: Iterable[int] | None = None
    ) -> Value:
        """Element `i` goes to `low + step * i` in a result of `shape`."""
        low, shape, step = tuple(low), tuple(shape), (1,) * x.rank if step is None else tuple(step)
        if (low, shape, step) == ((0,) * x.rank, x.shape, (1,) * x.rank):
            return x
        return self.emit(movement.PAD, x, self.tensor(fill, x.dtype), low=low, step=step, shape=shape)

    def windows(
        self, x: Value, window: Sequence[Dim], strides: Sequence[Dim], dilations: Sequence[Dim],
        low: Sequence[Dim], counts: Sequence[Dim], fill: Operand = 0,
    ) -> Value:  # fmt: skip
        """Windows of shape `counts + window` over every axis. The first starts at `-low`; outside `x` is `fill`."""
        reach = [
            dims.maximum((n - 1) * s + (k - 1) * d + 1, 0) for n, s, k, d in zip(counts, strides, window, dilations)
        ]
        padded = [extent if a == 0 and dims.known_le(r, extent) else r for extent, a, r in zip(x.shape, low, reach)]
        attrs = {"window": window, "strides": strides, "dilations": dilations, "counts": counts}
        return self.emit(views.WINDOWS, self.pad(x, low, padded, fill), **{k: tuple(v) for k, v in attrs.items()})

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        """The caller has made the other extents equal."""
        parts = [part for part in parts if part.shape[axis] != 0] or parts[:1]
        return parts[0] if len(parts) == 1 else self.emit(movement.CONCAT, *parts, axis=axis)

    def gather(self, x: Value, indices: Value, axis: int = 0, batch_dims: int = 0) -> Value:
        """Indices are clamped. The caller has checked that there are none if the axis is empty."""
        return self.emit(movement.GATHER, x, indices, axis=axis, batch_dims=batch_dims)

    def scatter(self, x: Value, indices: Value, updates: Value, combine: str = "assign") -> Value:
        return self.emit(movement.SCATTER, x, indices, updates, combine=combine)

    def reduce(self, x: Value, axes: Iterable[int], combine: str = "add", *, keep_dims: bool = False) -> Value:
        axes = tuple(sorted(axes))
        if all(x.shape[axis] == 1 for axis in axes) and not combine.endswith("_number"):
            result = self.reshape(x, (extent for axis, extent in enumerate(x.shape) if axis not in axes))
        else:
            result = self.emit(reductions.REDUCE, x, axes=axes, combine=combine)
        return self.reshape(result, (1 if a in axes else n for a, n in enumerate(x.shape))) if keep_dims else result

    def scan(self, x: Value, axis: int, combine: str = "add") -> Value:
        return self.emit(reductions.SCAN, x, axis=axis, combine=combine)

    def argsort(self, x: Value, *, descending: bool = False) -> Value:
        self.require_le(x.shape[-1], 1 << 32, "cannot sort ", x.shape[-1], " elements", error=UnimplementedError)
        return self.emit(reductions.ARGSORT, x, descending=descending)

    def matmul(self, a: Value, b: Value) -> Value:
        """NumPy's matmul for operands of rank 2 or more, with its checks."""
        clash = ("Dimensions must be equal, but are ", a.shape[-1], " and ", b.shape[-2])
        inner = self.require_equal(a.shape[-1], b.shape[-2], *clash, ": In[0]: ", a.shape, ", In[1]: ", b.shape)
        batch = self.broadcast_shapes(a.shape[:-2], b.shape[:-2])
        a = self.broadcast(self.require_shape(a, (*a.shape[:-1], inner)), (*batch, a.shape[-2], inner))
        b = self.require_shape(b, (*b.shape[:-2], inner, b.shape[-1]))
        shared = all(extent == 1 for extent in b.shape[:-2])
        b = self.reshape(b, b.shape[-2:]) if shared else self.broadcast(b, batch + b.shape[-2:])
        return self.emit(contractions.DOT, a, b)

    def conv(
        self, x: Value, w: Value, *, strides: Iterable[int], dilations: Iterable[int],
        low: Iterable[Dim], size: Iterable[Dim], groups: int = 1,
    ) -> Value:  # fmt: skip
        attrs = {"strides": tuple(strides), "dilations": tuple(dilations), "low": tuple(low), "size": tuple(size)}
        return self.emit(contractions.CONV, x, w, groups=groups, **attrs)

    def check(self, holds: Value, *message: MessagePart | Value, error: type[OpError] = InvalidArgumentError) -> None:
        """Fail the call where `holds` is false. A tensor in the message shows its element at the first such place."""
        known = folding.unbroadcast_constant(holds)
        if known is not None and known.all():
            return
        details = [self.broadcast(part, holds.shape) for part in message if isinstance(part, Value)]
        parts: tuple[Any, ...] = tuple(None if isinstance(part, Value) else part for part in message)
        flags = folding.symbolic_value(holds)
        if flags is not None and known is None and not details:
            self.require_zero(1 - np.multiply.reduce(flags.ravel()), *parts, error=error)
        elif not self.recall(key := (checks.CHECK, holds, attribute_key(parts))):
            self.create(checks.CHECK, [holds, *details], attrs={"message": parts, "error": error.__name__})
            self.remember(key, True)
