"""Keras 3's rules for the dtype of a result, which are JAX's: a Python number adapts to the tensor that it meets."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln import ops
from graphkiln._spec import element_type
from graphkiln.ir.types import BOOL, F32, F64, I32, DType


def _is_number(x: Any) -> bool:
    return type(x) in (int, float)


def _common(a: DType, b: DType) -> DType:
    if a == b:
        return a
    if a.is_float and b.is_float:
        return F32 if a.size == b.size else max(a, b, key=lambda dtype: dtype.size)
    if "c" not in (a.kind, b.kind) and (a.is_float or b.is_float):
        return a if a.is_float else b
    wide = element_type(np.result_type(*(F32.numpy if d.is_float and d.size < 4 else d.numpy for d in (a, b))))
    if wide.is_float:  # of uint64 and a signed integer
        return F32
    return I32 if wide.is_integer and wide.size == 8 and 8 not in (a.size, b.size) else wide


def promoted(*values: Any) -> list[Any]:
    """Tensors of one dtype."""
    tensors = [x if _is_number(x) else ops.convert_to_tensor(x) for x in values]
    dtype = functools.reduce(_common, [element_type(x.dtype) for x in tensors if not _is_number(x)] or [BOOL])
    kinds = set(map(type, tensors))
    if dtype == BOOL or dtype.is_integer:
        dtype = F32 if float in kinds else I32 if int in kinds and dtype == BOOL else dtype
    return [converted(x, dtype) for x in tensors]


def converted(x: Any, dtype: Any = None) -> Any:
    """A Python number does not pass through float32 on its way."""
    if dtype is None:
        return ops.convert_to_tensor(x)
    return ops.constant(x, dtype) if _is_number(x) and element_type(dtype).is_float else ops.cast(x, dtype)


def floating(x: Any) -> Any:
    x = ops.convert_to_tensor(x)
    dtype = element_type(x.dtype)
    return ops.cast(x, F64 if dtype.size == 8 else F32) if dtype == BOOL or dtype.is_integer else x


def numeric(x: Any) -> Any:
    x = ops.convert_to_tensor(x)
    return ops.cast(x, I32) if x.dtype == bool else x


def summable(x: Any) -> Any:
    """Small integers are added up in 32 bits."""
    dtype = element_type((x := numeric(x)).dtype)
    return ops.cast(x, np.uint32 if dtype.kind == "u" else I32) if dtype.is_integer and dtype.size < 4 else x


def truth(x: Any) -> Any:
    return ops.cast(x, bool)


def unary(function: Callable[..., Any], prepare: Callable[[Any], Any] = floating) -> Callable[..., Any]:
    return lambda x, /: function(prepare(x))


def binary(function: Callable[..., Any], prepare: Callable[[Any], Any] = converted) -> Callable[..., Any]:
    return lambda x1, x2, /: function(*map(prepare, promoted(x1, x2)))
