"""The spellings of TensorFlow's data types, against the IR's element types.

Whether a tensor is a reference to a variable is not part of its type: the signatures say which ports are.
"""

from __future__ import annotations

import re
from typing import Any

from graphkiln._formats.data_types import DATA_TYPES, ENUM_NUMBERS, REFERENCE_OFFSET
from graphkiln._formats.data_types import RESOURCE as RESOURCE
from graphkiln._formats.data_types import UNKNOWN as UNKNOWN
from graphkiln._formats.data_types import VARIANT as VARIANT
from graphkiln.ir import types
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import DType, ListType, TensorType, Type, tensor_type_named

_NUMBERS = {dtype: number for number, (_, dtype) in enumerate(DATA_TYPES)}


def from_number(number: int) -> DType:
    """The element type for a `DataType` value."""
    plain = number - REFERENCE_OFFSET if number > REFERENCE_OFFSET else number
    if not 0 <= plain < len(DATA_TYPES):
        raise InvalidArgumentError(f"{number} is not one of TensorFlow's data types")
    return DATA_TYPES[plain][1]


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
    return DATA_TYPES[to_number(dtype)][0]


def tf_name(dtype: DType) -> str:
    """The spelling in TensorFlow's error messages: `float`, `half`, `int32`."""
    return enum_name(dtype).removeprefix("DT_").lower() if base_dtype(dtype) in _NUMBERS else dtype.name


def python_name(dtype: DType) -> str:
    """The spelling of `tf.DType.name` and NumPy: `float32`, `float16`, `int32`, `string`."""
    return dtype.numpy.name if dtype.is_numeric and dtype == dtype.plain else tf_name(dtype)


def as_declared(found: Type, declared: Type) -> Type:
    """`found`, quantised again if it is the plain form of what was `declared`."""
    if isinstance(found, TensorType) and isinstance(declared, TensorType) and element_of(declared).plain == found.dtype:
        return TensorType(found.shape, element_of(declared))
    return found


def with_plain_integers(item: Any) -> Any:
    """A type or an attribute as it is below the tf dialect, where quantised types are their integers."""
    if isinstance(item, DType):
        return item.plain
    if isinstance(item, TensorType):
        return TensorType(item.shape, item.dtype.plain)
    return tuple(map(with_plain_integers, item)) if type(item) is tuple else item
