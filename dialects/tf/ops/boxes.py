"""Lists inside lists. The inner one is boxed: a scalar on the host, whose element type's name says what it holds."""

from __future__ import annotations

from graphkiln.dialects.tf.lowering import TfBuilder
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.types import DType, ListType, TensorType, dtype_named

_OPEN, _CLOSE = '!gk.box<"', '">'


def is_box(dtype: DType) -> bool:
    return dtype.name.startswith(_OPEN)


def boxed(b: TfBuilder, x: Value) -> Value:
    """A tensor stays as it is. A box's type has no extents, so that it is the same in every iteration of a loop."""
    if not isinstance(x.type, ListType):
        return x
    element = x.type.element
    if element.shape is None and not x.type.vacant:
        raise UnimplementedError("lists whose elements differ in rank are not supported")
    inner = element.dtype.name.removeprefix(_OPEN).removesuffix(_CLOSE)
    name = f"{_OPEN}{len(element.dims())} {inner}{_CLOSE}"
    return b.host("box", [x], [TensorType((), DType(name))], pure=True)[0]


def unboxed(b: TfBuilder, x: Value) -> Value:
    if not is_box(x.dtype):
        return x
    rank, inner = x.dtype.name.removeprefix(_OPEN).removesuffix(_CLOSE).split(" ", 1)
    element = TensorType((DYNAMIC,) * int(rank), DType(_OPEN + inner + _CLOSE) if " " in inner else dtype_named(inner))
    return b.host("unbox", [x], [ListType(element, DYNAMIC)], pure=True)[0]
