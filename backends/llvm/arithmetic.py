"""The scalar primitives on real numbers and booleans, as LLVM instructions."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from graphkiln.backends.llvm.code import Variable
from graphkiln.backends.llvm.elementary import POLYNOMIAL_FUNCTIONS
from graphkiln.backends.llvm.formats import from_memory, memory_type, register_type, rounded, to_memory
from graphkiln.backends.llvm.ranged import RANGED_FUNCTIONS
from graphkiln.backends.llvm.values import Val, bits_of, unify
from graphkiln.ir.types import BOOL, I32, DType

_ROUNDS_TO_UNITS = 1.5 * 2**23
"""A float32 that this is added to keeps no fraction, and has its integer in the lowest bits."""

_COMMON: dict[str, Callable[..., Val]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "neg": operator.neg,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "eq": Val.eq,
    "ne": Val.ne,
}

_FLOAT: dict[str, Callable[..., Val]] = {
    **_COMMON,
    "abs": abs,
    "div": operator.truediv,
    "reciprocal": lambda x: 1.0 / x,
    "fma": lambda *operands: _fused_multiply_add(*operands),
    "lt": operator.lt,
    "le": operator.le,
    "max": lambda a, b: b.ne(b).select(b, a.max(b)),
    "min": lambda a, b: b.ne(b).select(b, a.min(b)),
    "max_number": Val.max,
    "min_number": Val.min,
    "floor": lambda x: x.intrinsic("floor"),
    "ceil": lambda x: x.intrinsic("ceil"),
    "round": lambda x: x.intrinsic("rint"),
    "sqrt": lambda x: x.intrinsic("sqrt"),
    "rem": lambda a, b: call_libm("fmod", a, b),
}


def float_op(name: str, *operands: Val) -> Val:
    x = operands[0]
    if name in _FLOAT:
        return _FLOAT[name](*operands)
    if x.element == "float" and name in POLYNOMIAL_FUNCTIONS:
        return POLYNOMIAL_FUNCTIONS[name](x)
    if x.element == "float" and name in RANGED_FUNCTIONS and any(operand.lanes > 1 for operand in operands):
        value, is_right = RANGED_FUNCTIONS[name](*unify(*operands))
        result = Variable(value)
        with x.f.when((~is_right).any()):
            result.set(is_right.select(value, call_libm(name, *operands)))
        return result.get()
    if name == "sigmoid":
        return 1.0 / (call_libm("exp", -x) + 1.0)
    return call_libm(name, *operands)


def _fused_multiply_add(x: Val, factor: Val, addend: Val) -> Val:
    if x.f.module.native_fma:
        return x.intrinsic("fma", factor, addend)
    x, factor, addend = (operand.convert("fpext", "double") for operand in (x, factor, addend))
    return (x * factor + addend).convert("fptrunc", "float")


def call_libm(name: str, *operands: Val) -> Val:
    """A function of the C library, on each lane in turn."""
    x, *_ = vectors = unify(*operands)
    f, symbol = x.f, name + ("f" if x.element == "float" else "")
    if x.lanes == 1:
        return f.call(symbol, x.element, *vectors)
    cells = [f.stack(x.element, x.lanes) for _ in vectors]
    for cell, vector in zip(cells, vectors):
        cell.store(vector)
    with f.loop(0, x.lanes) as lane:
        places = [cell.at(lane, x.element) for cell in cells]
        places[0].store(f.call(symbol, x.element, *(place.load(x.element) for place in places)))
    return cells[0].load(x.element, x.lanes)


def integer_op(name: str, *operands: Val, signed: bool) -> Val:
    a, b, sign = operands[0], operands[-1], "s" if signed else "u"
    match name:
        case "abs":
            return abs(a) if signed else a
        case "lt" | "le":
            return a.compare(sign + name, b)
        case "max" | "min" | "max_number" | "min_number":
            return a.intrinsic(sign + name[:3], b)
        case "shift_left" | "shift_right":
            count = (b.max(0) if signed else b).intrinsic("umin", bits_of(a.element) - 1)
            return a.binary("shl" if name == "shift_left" else "ashr" if signed else "lshr", count)
        case "div" | "rem" | "floor_div" | "floor_mod":
            return _divide(name, a, b, signed)
        case "pow":
            return _power(a, b.max(0) if signed else b)
    return _COMMON[name](*operands)


def _divide(name: str, a: Val, b: Val, signed: bool) -> Val:
    # The hardware traps on a divisor of 0, and on the least integer over -1.
    if signed:
        quotient = b.eq(-1).select(-a, a.binary("sdiv", (b.eq(0) | b.eq(-1)).select(1, b)))
    else:
        quotient = a // b.eq(0).select(1, b)
    if signed and name.startswith("floor"):
        rest = a - quotient * b
        quotient = quotient - (rest.ne(0) & ((rest ^ b) < 0)).convert("zext", a.element)
    return b.eq(0).select(0, quotient if name.endswith("div") else a - quotient * b)


def _power(a: Val, b: Val) -> Val:
    a, b = unify(a, b)
    result, square, rest = Variable(a.like(1)), Variable(a), Variable(b)
    with a.f.loop(0, bits_of(a.element)):
        result.set((rest.get() & 1).ne(0).select(result.get() * square.get(), result.get()))
        square.set(square.get() * square.get())
        rest.set(rest.get() >> 1)
    return result.get()


def cast(x: Val, source: DType, target: DType) -> Val:
    element = register_type(target)
    if target == BOOL:
        return x.ne(0)
    if source.is_float and target.is_float:
        return rounded(x.convert("fpext" if element == "double" else "fptrunc", element), target)
    if target.is_float:
        return rounded(x.convert("sitofp" if source.kind == "i" else "uitofp", element), target)
    if not source.is_float:
        return x.resize(element, signed=source.kind == "i")
    # Out of range or NaN gives the least integer, as on x86; LLVM would make it undefined.
    via = "i32" if target.size < 4 or target == I32 else "i64"
    limit = 2.0 ** (bits_of(via) - 1)
    if target.kind == "u" and target.size == 8:
        x = (x >= limit).select(x - 2 * limit, x)
    return (abs(x) < limit).select(x, -limit).convert("fptosi", via).resize(element, signed=True)


def saturate(x: Val, source: DType, target: DType) -> Val:
    limits = np.iinfo(target.numpy)
    clamped = x.like(limits.min).max(x).min(limits.max)
    return (clamped + _ROUNDS_TO_UNITS).bitcast("i32").convert("trunc", register_type(target))


def bitcast(x: Val, source: DType, target: DType) -> Val:
    return from_memory(to_memory(x, source).bitcast(memory_type(target)), target)
