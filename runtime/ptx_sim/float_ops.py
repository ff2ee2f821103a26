"""Floating-point instructions. The approximate ones are as good as the exact ones here, which a GPU's are not."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.runtime.ptx_sim.datatypes import F32, F64, PRED, Type, raw
from graphkiln.runtime.ptx_sim.decoding import Instruction, Step, decodes
from graphkiln.runtime.ptx_sim.rounding import MODES, double_fma, flushed, narrow_fma, narrowed, odd_sum

_FLOATS = ("f16", "f16x2", "bf16", "bf16x2", "f32", "f64")
_OPERATORS = {"add": np.add, "sub": np.subtract, "mul": np.multiply}
_FUNCTIONS: dict[str, Callable[[Array], Any]] = {
    "rcp": np.reciprocal,
    "sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
}
_HIGH_WORD = np.uint64(0xFFFFFFFF00000000)


def saturated(x: Array) -> Array:
    """Clamped to [0, 1], with 0 for NaN."""
    return np.where(x > 0, np.minimum(x, np.ones(1, x.dtype)), np.zeros(1, x.dtype))


def flush(x: Array) -> Array:
    return flushed(x) if x.dtype.kind == "f" else flushed(x.astype(np.float32)).astype(x.dtype)


def _finish(i: Instruction, type_: Type, arity: int, function: Callable[..., Any], *, saturates: bool = False) -> Step:
    """Adds what `.ftz` and `.sat` ask for."""

    def flushing(*operands: Array) -> Array:
        return flush(function(*map(flush, operands)))

    inner = flushing if i.take("ftz") else function
    outer = (lambda *operands: saturated(inner(*operands))) if saturates and i.take("sat") else inner
    return i.compute(outer, type_, *[type_] * arity)


def _mode(i: Instruction, type_: Type, *, is_required: bool) -> str:
    modes = MODES if type_ == F32 else ("rn",)
    return i.need(*modes) if is_required else i.take(*modes) or "rn"


@decodes(*_OPERATORS, kinds="f")
def _arithmetic(i: Instruction) -> Step:
    type_, opcode = i.type(*_FLOATS), i.opcode
    mode = _mode(i, type_, is_required=False)

    def directed(a: Array, b: Array) -> Array:
        x, y = a.astype(np.float64), b.astype(np.float64)
        return narrowed(x * y if opcode == "mul" else odd_sum(x, y if opcode == "add" else -y, mode), a.dtype, mode)

    return _finish(i, type_, 2, _OPERATORS[opcode] if mode == "rn" else directed, saturates=True)


@decodes("fma", "mad", kinds="f")
def _fused(i: Instruction) -> Step:
    type_ = i.type(*_FLOATS)
    mode = _mode(i, type_, is_required=True)
    function = double_fma if type_ == F64 else lambda a, b, c: narrow_fma(a, b, c, mode)
    return _finish(i, type_, 3, function, saturates=True)


@decodes("div", kinds="f")
def _divide(i: Instruction) -> Step:
    type_ = i.type("f32", "f64")
    if i.need("rn", *("approx", "full") * (type_ == F32)) == "approx":  # a huge divisor's reciprocal becomes 0
        return _finish(i, type_, 2, lambda a, b: a * flushed(np.reciprocal(b)))
    return _finish(i, type_, 2, np.divide)


@decodes(*_FUNCTIONS)
def _function(i: Instruction) -> Step:
    function, type_ = _FUNCTIONS[i.opcode], i.type(*_FLOATS)
    is_approximate = i.need("approx", *("rn",) * (i.opcode in ("rcp", "sqrt"))) == "approx"
    if type_ == F64 and is_approximate and i.take("ftz"):  # these give only the high word, as a seed for iterations
        return i.compute(lambda x: flushed(function(flushed(x))).view(np.uint64) & _HIGH_WORD, F64, F64)
    return _finish(i, type_, 1, lambda x: function(x.astype(np.float64)).astype(x.dtype))


@decodes("abs", "neg", kinds="f")
def _sign(i: Instruction) -> Step:
    return _finish(i, i.type(*_FLOATS), 1, np.abs if i.opcode == "abs" else np.negative)


@decodes("copysign")
def _copy_sign(i: Instruction) -> Step:
    type_ = i.type("f32", "f64")
    return i.compute(lambda sign, magnitude: np.copysign(magnitude, sign), type_, type_, type_)


@decodes("min", "max", kinds="f")
def _extreme(i: Instruction) -> Step:
    type_, is_max = i.type(*_FLOATS), i.opcode == "max"
    choose = (np.maximum if is_max else np.minimum) if i.take("NaN") else (np.fmax if is_max else np.fmin)
    bits, join = raw(8 * type_.dtype.itemsize), np.bitwise_and if is_max else np.bitwise_or

    def extreme(a: Array, b: Array) -> Array:
        # Equal values differ at most in the sign of a zero, and -0 counts as the lesser.
        return np.where(a == b, join(a.view(bits), b.view(bits)).view(a.dtype), choose(a, b))

    return _finish(i, type_, 2, extreme)


@decodes("testp")
def _test(i: Instruction) -> Step:
    tests: dict[str, Callable[[Array], Any]] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda x: x == x,
        "notanumber": np.isnan,
        "normal": lambda x: np.isfinite(x) & (flushed(x) == x),
        "subnormal": lambda x: np.isfinite(x) & (flushed(x) != x),
    }
    return i.compute(tests[i.need(*tests)], PRED, i.type("f32", "f64"))
