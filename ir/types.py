"""The types of SSA values."""

from __future__ import annotations

import functools
import importlib
import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from graphkiln.ir.dims import DYNAMIC, Dim, Shape


@dataclass(frozen=True)
class DType:
    """An element type. `kind` is NumPy's letter (b, i, u, f, c), or O for one that only the host can hold."""

    name: str
    kind: str = field(default="O", compare=False)
    size: int = field(default=np.dtype(object).itemsize, compare=False)

    @functools.cached_property
    def numpy(self) -> np.dtype[Any]:
        if self.name == "bf16":  # importing ml_dtypes can take over half a second, so only its users pay
            scalar: type = importlib.import_module("ml_dtypes").bfloat16
            return np.dtype(scalar)
        return np.dtype(f"{self.kind}{self.size}" if self.is_numeric else object)

    @property
    def is_float(self) -> bool:
        return self.kind == "f"

    @property
    def is_integer(self) -> bool:
        return self.kind in "iu"

    @property
    def is_numeric(self) -> bool:
        """Whether compiled code can hold it; this includes booleans."""
        return self.kind != "O"

    @property
    def plain(self) -> DType:
        """The integer type that holds a quantised type's codes; any other type itself."""
        return _PLAIN.get(self.name, self)

    def __repr__(self) -> str:
        return self.name


DTYPES: dict[str, DType] = {}


def _dtype(name: str, kind: str, scalar: type) -> DType:
    return DTYPES.setdefault(name, DType(name, kind, np.dtype(scalar).itemsize))


BOOL = _dtype("i1", "b", np.bool_)
I8 = _dtype("i8", "i", np.int8)
I16 = _dtype("i16", "i", np.int16)
I32 = _dtype("i32", "i", np.int32)
I64 = _dtype("i64", "i", np.int64)
U8 = _dtype("ui8", "u", np.uint8)
U16 = _dtype("ui16", "u", np.uint16)
U32 = _dtype("ui32", "u", np.uint32)
U64 = _dtype("ui64", "u", np.uint64)
F16 = _dtype("f16", "f", np.float16)
BF16 = _dtype("bf16", "f", np.uint16)
F32 = _dtype("f32", "f", np.float32)
F64 = _dtype("f64", "f", np.float64)
C64 = _dtype("complex<f32>", "c", np.complex64)
C128 = _dtype("complex<f64>", "c", np.complex128)
STRING = _dtype("!tf_type.string", "O", object)

_PLAIN = {"!tf_type.qint8": I8, "!tf_type.quint8": U8, "!tf_type.qint16": I16, "!tf_type.quint16": U16}
_PLAIN |= {"!tf_type.qint32": I32}
QUANTIZED = {name: DType(name, plain.kind, plain.size) for name, plain in _PLAIN.items()}
"""Only the tf dialect tells these from integers. Their arrays are those of their `plain` types."""

_BY_NUMPY = {dtype.numpy: dtype for dtype in DTYPES.values() if dtype != BF16}


def dtype_of(numpy_dtype: np.dtype[Any]) -> DType:
    """The element type of arrays of `numpy_dtype`; strings are object arrays of bytes."""
    found = _BY_NUMPY.get(numpy_dtype)
    return found or (BF16 if numpy_dtype.name == "bfloat16" else _BY_NUMPY[numpy_dtype])


def dtype_named(name: str) -> DType:
    """The element type spelled `name`; an unknown spelling is an opaque type."""
    return DTYPES.get(name) or QUANTIZED.get(name) or DType(name)


class Type:
    """Base of all value types. Types are immutable and compared by value."""

    __slots__ = ()

    def dims(self) -> Shape:
        """The extents that the type mentions."""
        return ()

    def map_dims(self, change: Callable[[Dim], Dim]) -> Type:
        return self


@dataclass(frozen=True, slots=True)
class TensorType(Type):
    """A dense tensor. `shape` is None when even the rank is unknown."""

    shape: Shape | None
    dtype: DType

    @property
    def is_static(self) -> bool:
        return self.shape is not None and all(isinstance(dim, int) for dim in self.shape)

    def dims(self) -> Shape:
        return self.shape or ()

    def map_dims(self, change: Callable[[Dim], Dim]) -> TensorType:
        return TensorType(tuple(map(change, self.shape)), self.dtype) if self.shape else self

    def erased(self) -> TensorType:
        return cast(TensorType, erased(self))


def extents_named(text: str) -> Shape | None:
    """The shape spelled `2x?`, `2x?x` or `*`."""
    if text.startswith("*"):
        return None
    return tuple(DYNAMIC if extent == "?" else int(extent) for extent in text.split("x") if extent)


@functools.lru_cache(maxsize=4096)
def tensor_type_named(text: str) -> TensorType:
    """The type spelled `tensor<2x?xf32>`, with no encoding."""
    _, extents, element, _ = re.split(r"tensor<(\*x|(?:(?:\d+|\?)x)*)(.*)>", text, maxsplit=1)
    return TensorType(extents_named(extents), dtype_named(element))


@dataclass(frozen=True, slots=True)
class ListType(Type):
    """A list of `length` tensors, all of which fit `element`; a `?` there may differ between them.

    A `vacant` list has had nothing stored in it, so `element` is only what its maker declared.
    """

    element: TensorType
    length: Dim
    vacant: bool = False

    def dims(self) -> Shape:
        return (self.length, *self.element.dims())

    def map_dims(self, change: Callable[[Dim], Dim]) -> ListType:
        return ListType(self.element.map_dims(change), change(self.length), self.vacant)


@dataclass(frozen=True, slots=True)
class OpaqueType(Type):
    """A type that is only its spelling, such as a control token."""

    name: str


CONTROL = OpaqueType("!tf_type.control")
HOST = OpaqueType("!gk.host")


def lives_on_host(type_: Type) -> bool:
    """Whether values are Python objects at run time: handles, strings and tensors of unknown rank."""
    if isinstance(type_, TensorType):
        return type_.shape is None or not type_.dtype.is_numeric
    return type_ == HOST


def format_shape(shape: Iterable[Dim | None] | None) -> str:
    """A shape for an error message: `[2,?]`, or `<unknown>`."""
    if shape is None:
        return "<unknown>"
    return "[" + ",".join(str(dim) if isinstance(dim, int) else "?" for dim in shape) + "]"


def holds_host_values(type_: Type) -> bool:
    """`lives_on_host`, or a list of such values."""
    return not type_.element.dtype.is_numeric if isinstance(type_, ListType) else lives_on_host(type_)


def erased(type_: Type) -> Type:
    """With `?` for each symbolic extent."""
    return type_.map_dims(lambda dim: dim if isinstance(dim, int) else DYNAMIC)


def fits(shape: Shape, declared: Shape | None) -> bool:
    """Whether a tensor could have both shapes."""
    if declared is None or shape == declared:
        return True
    known = ((a, b) for a, b in zip(shape, declared) if isinstance(a, int) and isinstance(b, int))
    return len(shape) == len(declared) and all(a == b for a, b in known)


def static_bytes(type_: Type) -> int:
    """Of a numeric tensor whose shape is known; 0 for anything else."""
    if not isinstance(type_, TensorType) or lives_on_host(type_):
        return 0
    return math.prod(extent if isinstance(extent, int) else 0 for extent in type_.dims()) * type_.dtype.size
