"""How each element type is held in memory and in registers.

A boolean is a byte in memory and an `i1` in registers. A 16-bit float is an `i16` in memory and a `float` in
registers. A complex number is one integer of twice its parts' width, so that it moves as any other element does.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkiln.backends.llvm.code import Function
from graphkiln.backends.llvm.values import Val
from graphkiln.ir.types import BF16, BOOL, F16, F32, F64, DType


def memory_type(dtype: DType) -> str:
    return "float" if dtype == F32 else "double" if dtype == F64 else f"i{8 * dtype.size}"


def register_type(dtype: DType) -> str:
    return "i1" if dtype == BOOL else "float" if dtype in (F16, BF16) else memory_type(dtype)


def literal(f: Function, value: Any, dtype: DType) -> Val:
    array = np.asarray(value, dtype.numpy)
    if dtype.kind == "c":
        return f.const(int.from_bytes(array.tobytes(), "little"), register_type(dtype))
    return f.const(float(array) if dtype.is_float else int(array), register_type(dtype))


def from_memory(x: Val, dtype: DType) -> Val:
    if dtype == BOOL:
        return x.ne(0)
    if dtype == BF16:
        return (x.convert("zext", "i32") << 16).bitcast("float")
    return _widen_half(x) if dtype == F16 else x


def to_memory(x: Val, dtype: DType) -> Val:
    if dtype == BOOL:
        return x.convert("zext", "i8")
    if dtype == BF16 and 0 < x.f.module.bfloat_lanes <= x.lanes:
        return x.convert("fptrunc", "bfloat").bitcast("i16")
    if dtype == BF16:
        bits = x.bitcast("i32")
        nearest_even = (bits + ((bits >> 16) & 1) + 0x7FFF) >> 16
        return x.ne(x).select((bits >> 16) | 0x40, nearest_even).convert("trunc", "i16")
    return _narrow_half(x) if dtype == F16 else x


def rounded(x: Val, dtype: DType) -> Val:
    """`x` with only the precision that `dtype` has."""
    return from_memory(to_memory(x, dtype), dtype) if dtype in (F16, BF16) else x


# Without hardware, LLVM would call into a compiler's support library, which a user's machine need not have.
def _widen_half(x: Val) -> Val:
    if x.f.module.native_half:
        return x.f.widen_half(x)
    bits = x.convert("zext", "i32")
    size = bits & 0x7FFF
    normal = (size << 13) + (size >= 0x7C00).select(size.like(224 << 23), 112 << 23)
    subnormal = (size.convert("sitofp", "float") * 2.0**-24).bitcast("i32")
    return ((size < 0x400).select(subnormal, normal) | ((bits & 0x8000) << 16)).bitcast("float")


def _narrow_half(x: Val) -> Val:
    if x.f.module.native_half:
        return x.f.narrow_half(x)
    bits = x.bitcast("i32")
    size = bits & 0x7FFFFFFF
    normal = ((size - (112 << 23) + ((size >> 13) & 1) + 0xFFF) >> 13).min(0x7C00)
    subnormal = (abs(x) + 0.5).bitcast("i32") - (126 << 23)  # the addition rounds to units of 2**-24
    result = x.ne(x).select(0x7E00, (size < 113 << 23).select(subnormal, normal))
    return (result | ((bits >> 16) & 0x8000)).convert("trunc", "i16")
