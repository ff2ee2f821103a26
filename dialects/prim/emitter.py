"""The base of the prim builder: it infers result types, folds what is known and reuses what exists."""

from __future__ import annotations

import math
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from graphkiln.dialects.prim import folding
from graphkiln.dialects.prim.numerics import HIGHEST_RANK, MOST_ELEMENTS, compact, nonzero_size
from graphkiln.dialects.prim.primitive import Primitive
from graphkiln.dialects.prim.sources import CONSTANT, DIMS, as_int64
from graphkiln.dialects.prim.views import BROADCAST
from graphkiln.ir import limits
from graphkiln.ir.attributes import Attributes, attribute_key
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Operation, Region, Value
from graphkiln.ir.dims import Dim, Expr
from graphkiln.ir.errors import InternalError, InvalidArgumentError, UnimplementedError
from graphkiln.ir.location import UNKNOWN_LOCATION, Location
from graphkiln.ir.types import I64, DType, TensorType, format_shape


class Emitter(Builder):
    """`fold_limit` is the most elements that folding may touch; shape inference keeps it small."""

    def __init__(
        self,
        region: Region,
        before: Operation | None = None,
        location: Location = UNKNOWN_LOCATION,
        *,
        fold_limit: float = math.inf,
    ) -> None:
        super().__init__(region, before, location)
        self._fold_limit = fold_limit
        self._scopes: list[dict[Hashable, Any]] = [{}]

    @contextmanager
    def inside(self, region: Region) -> Iterator[None]:
        """Build at the end of a nested region. What is built there is not reused outside."""
        outer = self.region, self.before
        self.region, self.before = region, None
        self._scopes.append({})
        try:
            yield
        finally:
            self._scopes.pop()
            self.region, self.before = outer

    @property
    def is_nested(self) -> bool:
        """Whether this is inside a loop or a branch, which may never run."""
        return len(self._scopes) > 1

    def recall(self, key: Hashable) -> Any:
        """What `remember` stored here or in an enclosing region, or None."""
        for scope in self._scopes:
            if (item := scope.get(key)) is not None:
                return item
        return None

    def remember(self, key: Hashable, item: Any) -> None:
        self._scopes[-1][key] = item

    def emit(self, primitive: Primitive, *operands: Value, **attrs: Any) -> Value:
        """The result of a primitive, which may be a constant or an earlier value."""
        type_ = primitive.infer(*operands, **attrs)
        if type_ is None:
            raise InternalError(f"{primitive.name} has no result")
        if len(type_.dims()) > HIGHEST_RANK:
            raise UnimplementedError(f"a tensor can have at most {HIGHEST_RANK} axes, not {len(type_.dims())}")
        if any(isinstance(extent, int) and extent < 0 for extent in type_.dims()):
            raise InvalidArgumentError(f"a tensor cannot have the shape {format_shape(type_.dims())}")
        if nonzero_size(type_.dims()) > MOST_ELEMENTS:
            raise limits.refusal("allocation_bytes", f"a tensor would have the shape {format_shape(type_.dims())}")
        if isinstance(type_, TensorType) and (folded := self.fold(primitive, operands, attrs, type_)):
            return folded
        key = (primitive, operands, attribute_key(attrs))
        value: Value | None = self.recall(key)
        if value is None:
            value = self.create(primitive, operands, [type_], attrs).result
            self.remember(key, value)
        return value

    def fold(
        self, primitive: Primitive, operands: Sequence[Value], attrs: Attributes, type_: TensorType
    ) -> Value | None:
        if primitive is DIMS:
            return None
        if (array := folding.fold_constants(primitive, operands, attrs, type_, self._fold_limit)) is not None:
            value = self.constant(array)
            return value if value.type == type_ else self.emit(BROADCAST, value, shape=type_.dims())
        if (elements := folding.fold_symbolic(primitive, operands, attrs, type_)) is not None:
            return self.dims(elements, type_.dtype)
        return None

    def constant(self, value: Any, dtype: DType | None = None) -> Value:
        """A constant. An array that repeats along an axis is stored once and broadcast."""
        try:
            array = np.asarray(value, None if dtype is None else dtype.numpy)
        except OverflowError:
            raise InvalidArgumentError(f"the number {value} does not fit in the type {dtype}") from None
        if array.size <= folding.LARGEST_SHAPE_TENSOR and (array.dtype.kind in "biu" or not array.size):
            return self.emit(CONSTANT, value=array)
        stored = compact(array)
        if stored.shape == array.shape:
            return self.emit(CONSTANT, value=array)
        return self.emit(BROADCAST, self.emit(CONSTANT, value=stored), shape=array.shape)

    def dims(self, values: Dim | Sequence[Any] | np.ndarray[Any, Any], dtype: DType = I64) -> Value:
        """A tensor of dims: a scalar, or nested sequences of them."""
        array = np.array(values, object)
        if not any(isinstance(item, Expr) for item in array.flat):
            return self.constant(as_int64(array).astype(dtype.numpy))
        return self.emit(DIMS, values=tuple(array.flat), shape=array.shape, dtype=dtype)
