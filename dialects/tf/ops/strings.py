"""Ops on strings, which only the host can hold."""

from __future__ import annotations

from graphkiln.dialects.tf.lowering import TfBuilder, lowers
from graphkiln.ir.core import Value
from graphkiln.ir.types import I32, TensorType


@lowers("StringLength")
def string_length(b: TfBuilder, x: Value, *, unit: str) -> Value:
    return b.host("string_length", [x], [TensorType(x.tensor_type.shape, I32)], unit=unit, pure=True)[0]
