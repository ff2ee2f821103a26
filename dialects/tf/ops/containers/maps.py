"""TensorMaps, which the host holds. A map is a value: an insertion gives a new one."""

from __future__ import annotations

from graphkiln.dialects.tf.dtypes import VARIANT
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.host_calls import pure_call
from graphkiln.ir.core import Value
from graphkiln.ir.types import BOOL, I32, DType, TensorType


@lowers("EmptyTensorMap", handler="empty", gives=VARIANT)
@lowers("TensorMapInsert", handler="insert", gives=VARIANT)
@lowers("TensorMapErase", handler="erase", gives=VARIANT)
@lowers("TensorMapHasKey", handler="has_key", gives=BOOL)
@lowers("TensorMapSize", handler="size", gives=I32)
def scalar_of_map(b: TfBuilder, *operands: Value, handler: str, gives: DType) -> list[Value]:
    return pure_call(b, f"tensor_maps.{handler}", operands, [TensorType((), gives)])


@lowers("TensorMapLookup")
def lookup(b: TfBuilder, items: Value, key: Value, *, value_dtype: DType) -> list[Value]:
    return pure_call(b, "tensor_maps.lookup", [items, key], [TensorType(None, value_dtype)])


@lowers("TensorMapStackKeys")
def stack_keys(b: TfBuilder, items: Value, *, key_dtype: DType) -> list[Value]:
    return pure_call(b, "tensor_maps.keys", [items], [TensorType(None, key_dtype)])
