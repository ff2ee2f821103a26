"""Lists and optionals inside lists. The inner one is boxed: a scalar on the host, whose type says what it may hold."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from graphkiln.dialects.prim.lists import Box, Contents, common_type
from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import ListType, TensorType, Type, erased

_DEEPEST = 32
"""A loop that puts a list into itself would make a deeper type with each pass."""


def box_type(types: Sequence[Type], branch: int | None = None) -> TensorType:
    """It has no symbols, so that it is the same in every iteration of a loop."""
    box = Box(options=frozenset([Contents(branch, tuple(map(_without_symbols, types)))]))
    if box.depth > _DEEPEST:
        raise UnimplementedError(f"lists and optionals can be nested at most {_DEEPEST} deep")
    return TensorType((), box)


def _without_symbols(type_: Type) -> Type:
    return ListType(type_.element.erased(), DYNAMIC, type_.vacant) if isinstance(type_, ListType) else erased(type_)


def bundled(b: TfBuilder, values: Sequence[Value], branch: int | None = None) -> Value:
    return b.host("bundle", values, [box_type([x.type for x in values], branch)])[0]


def boxed(b: TfBuilder, x: Value) -> Value:
    """A tensor stays as it is."""
    return bundled(b, [x]) if isinstance(x.type, ListType) else x


def unboxed(b: TfBuilder, x: Value) -> Value:
    if not isinstance(x.dtype, Box):
        return x
    (held,) = common_contents([option.types for option in x.dtype.options])
    return b.host("unbundle", [x], [held])[0]


def common_contents(options: Sequence[Sequence[Type]]) -> list[Type]:
    types = [reduce(common_type, column) for column in zip(*options)]
    if any(isinstance(t, ListType) and t.element.shape is None and not t.vacant for t in types):
        raise UnimplementedError("lists whose elements differ in rank are not supported")
    return types
