"""What the lowerings of ops on strings and encoded data share. Their handlers are in `runtime/host/`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkiln.dialects.tf.lowering.registry import TfBuilder
from graphkiln.ir.attributes import attribute_key, text_to_bytes
from graphkiln.ir.core import Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.types import I64, DType, TensorType


def pure_call(
    b: TfBuilder, handler: str, operands: Sequence[Value], types: Sequence[TensorType], **attrs: Any
) -> list[Value]:
    """A host call that is declared to have no effect, which is shared if repeated."""
    key = (handler, tuple(operands), tuple(types), attribute_key(attrs))
    results: list[Value] | None = b.recall(key)
    if results is None:
        b.remember(key, results := b.host(handler, operands, types, **attrs))
    return list(results)


def each_element(b: TfBuilder, handler: str, x: Value, dtype: DType, /, *others: Value, **attrs: Any) -> Value:
    """A pure call whose result has the shape of `x`, which need not have a known rank."""
    return pure_call(b, handler, [x, *others], [TensorType(x.tensor_type.shape, dtype)], **attrs)[0]


def vector_type(dtype: DType, length: Dim = DYNAMIC) -> TensorType:
    return TensorType((length,), dtype)


def sparse_types(dtype: DType, rank: Dim) -> list[TensorType]:
    """Those of the indices, the values and the shape."""
    return [TensorType((DYNAMIC, rank), I64), vector_type(dtype), vector_type(I64, rank)]


def text_constant(b: TfBuilder, text: str | Sequence[str]) -> Value:
    """A scalar or a vector of strings, from an attribute."""
    return b.constant(
        np.array(text_to_bytes(text) if isinstance(text, str) else list(map(text_to_bytes, text)), object)
    )


def as_ranks(b: TfBuilder, x: Value) -> Value:
    """Integers that sort and compare as these strings do, so that compiled code can do it."""
    return each_element(b, "strings.ranks", x, I64)
