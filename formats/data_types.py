"""TensorFlow's `DataType` enum."""

from __future__ import annotations

from graphkiln.ir import types
from graphkiln.ir.types import DType

RESOURCE = DType("!tf_type.resource")
VARIANT = DType("!tf_type.variant")
UNKNOWN = DType("!tf_type.unknown")
"""The element type of an unregistered op's result, when nothing in the graph tells it."""

REFERENCE_OFFSET = 100

# In the order of the enum's numbers.
DATA_TYPES: tuple[tuple[str, DType], ...] = (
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
    ("DT_QINT8", types.QUANTIZED["!tf_type.qint8"]),
    ("DT_QUINT8", types.QUANTIZED["!tf_type.quint8"]),
    ("DT_QINT32", types.QUANTIZED["!tf_type.qint32"]),
    ("DT_BFLOAT16", types.BF16),
    ("DT_QINT16", types.QUANTIZED["!tf_type.qint16"]),
    ("DT_QUINT16", types.QUANTIZED["!tf_type.quint16"]),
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

ENUM_NUMBERS: dict[str, int] = {name: number for number, (name, _) in enumerate(DATA_TYPES)}
ENUM_NUMBERS |= {f"{name}_REF": number + REFERENCE_OFFSET for name, number in ENUM_NUMBERS.items() if number}
