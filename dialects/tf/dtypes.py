"""TensorFlow's `DataType` enum and its spellings, against the IR's element types.

Whether a tensor is a reference to a variable is not part of its type: the signatures say which ports are.
"""

from __future__ import annotations

import re

from graphkiln.ir import types
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import DType, ListType, TensorType, Type, tensor_type_named

RESOURCE = DType("!tf_type.resource")
VARIANT = DType("!tf_type.variant")
UNKNOWN = DType("!tf_type.unknown")
"""The element type of an unregistered op's result, when nothing in the graph tells it."""

_REFERENCE_OFFSET = 100

# In the order of the enum's numbers.
_TABLE: tuple[tuple[str, DType], ...] = (
    ("DT_INVALID", UNKNOWN),
    ("DT_FLOAT", types.F32),
    ("DT_DOUBLE", types.F64),
    ("DT_INT32", types.I32),
    ("DT_UINT8", types.U8),
    ("DT_INT16", types.I16),
    ("DT_INT8", types.I8),
    ("DT_STRING", types.STRING),
    ("DT_COMPLEX64", types.C64),
    ("DT_INT64", types.I64),
    ("DT_BOOL", types.BOOL),
    ("DT_QINT8", DType("!tf_type.qint8")),
    ("DT_QUINT8", DType("!tf_type.quint8")),
    ("DT_QINT32", DType("!tf_type.qint32")),
    ("DT_BFLOAT16", types.BF16),
    ("DT_QINT16", DType("!tf_type.qint16")),
    ("DT_QUINT16", DType("!tf_type.quint16")),
    ("DT_UINT16", types.U16),
    ("DT_COMPLEX128", types.C128),
    ("DT_HALF", types.F16),
    ("DT_RESOURCE", RESOURCE),
    ("DT_VARIANT", VARIANT),
    ("DT_UINT32", types.U32),
    ("DT_UINT64", types.U64),
    ("DT_FLOAT8_E5M2", DType("f8E5M2")),
    ("DT_FLOAT8_E4M3FN", DType("f8E4M3FN")),
    ("DT_FLOAT8_E4M3FNUZ", DType("f8E4M3FNUZ")),
    ("DT_FLOAT8_E4M3B11FNUZ", DType("f8E4M3B11FNUZ")),
    ("DT_FLOAT8_E5M2FNUZ", DType("f8E5M2FNUZ")),
    ("DT_INT4", DType("i4")),
    ("DT_UINT4", DType("ui4")),
    ("DT_INT2", DType("i2")),
    ("DT_UINT2", DType("ui2")),
    ("DT_FLOAT4_E2M1FN", DType("f4E2M1FN")),
)

ENUM_NUMBERS: dict[str, int] = {name: number for number, (name, _) in enumerate(_TABLE)}
ENUM_NUMBERS |= {f"{name}_REF": number + _REFERENCE_OFFSET for name, number in ENUM_NUMBERS.items() if number}

_NUMBERS = {dtype: number for number, (_, dtype) in enumerate(_TABLE)}


def from_number(number: int) -> DType:
    """The element type for a `DataType` value."""
    plain = number - _REFERENCE_OFFSET if number > _REFERENCE_OFFSET else number
    if not 0 <= plain < len(_TABLE):
        raise InvalidArgumentError(f"{number} is not one of TensorFlow's data types")
    return _TABLE[plain][1]


def from_enum_name(name: str) -> DType:
    """The element type for a name such as `DT_FLOAT`."""
    if name not in ENUM_NUMBERS:
        raise InvalidArgumentError(f"'{name}' is not one of TensorFlow's data types")
    return from_number(ENUM_NUMBERS[name])


def base_dtype(dtype: DType) -> DType:
    """`dtype` without what TensorFlow's own MLIR text adds: a handle's contents, or the mark of a reference."""
    if dtype in _NUMBERS:
        return dtype
    name = dtype.name.partition("<")[0] if dtype.name.startswith("!") else dtype.name
    if name.startswith("!tf_type.") and name.endswith("ref"):
        stem = name.removeprefix("!tf_type.").removesuffix("ref")
        number = ENUM_NUMBERS.get(f"DT_{stem.upper()}")
        return types.dtype_named(stem) if number is None else from_number(number)
    return types.dtype_named(name)


def held_type(dtype: DType) -> TensorType | None:
    """What a handle holds, if it is spelled as in TensorFlow's own text: `!tf_type.resource<tensor<2xf32>>`."""
    match = re.fullmatch(r"![\w.]+<(tensor<.*>)>", dtype.name)
    return tensor_type_named(match[1]) if match else None


def element_of(type_: Type) -> DType:
    """The data type that TensorFlow gives a value of this type."""
    if isinstance(type_, TensorType):
        return base_dtype(type_.dtype)
    if isinstance(type_, ListType):
        return VARIANT
    raise InvalidArgumentError("expected a tensor, got a handle or a token")


def to_number(dtype: DType) -> int:
    if base_dtype(dtype) not in _NUMBERS:
        raise InvalidArgumentError(f"TensorFlow has no data type for {dtype}")
    return _NUMBERS[base_dtype(dtype)]


def enum_name(dtype: DType) -> str:
    """Such as `DT_FLOAT`."""
    return _TABLE[to_number(dtype)][0]


def tf_name(dtype: DType) -> str:
    """The spelling in TensorFlow's error messages: `float`, `half`, `int32`."""
    return enum_name(dtype).removeprefix("DT_").lower() if base_dtype(dtype) in _NUMBERS else dtype.name


def python_name(dtype: DType) -> str:
    """The spelling of `tf.DType.name` and NumPy: `float32`, `float16`, `int32`, `string`."""
    return dtype.numpy.name if dtype.is_numeric else tf_name(dtype)
