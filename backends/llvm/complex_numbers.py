"""The scalar primitives on complex numbers, in terms of real arithmetic."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from graphkiln.backends.llvm.arithmetic import call_libm, float_op
from graphkiln.backends.llvm.values import Val, bits_of


class Complex(NamedTuple):
    real: Val
    imag: Val

    @staticmethod
    def unpack(x: Val) -> Complex:
        bits = bits_of(x.element) // 2
        part = "float" if bits == 32 else "double"
        return Complex(*(half.convert("trunc", f"i{bits}").bitcast(part) for half in (x, x >> bits)))

    def pack(self) -> Val:
        bits = bits_of(self.real.element)
        low, high = (part.bitcast(f"i{bits}").convert("zext", f"i{2 * bits}") for part in self)
        return low | (high << bits)

    def select(self, condition: Val, other: Complex) -> Complex:
        return Complex(condition.select(self.real, other.real), condition.select(self.imag, other.imag))

    def of(self, real: float) -> Complex:
        return Complex(self.real.like(real), self.real.like(0.0))

    @property
    def is_zero(self) -> Val:
        return self.real.eq(0.0) & self.imag.eq(0.0)


def _add(a: Complex, b: Complex) -> Complex:
    return Complex(a.real + b.real, a.imag + b.imag)


def _neg(z: Complex) -> Complex:
    return Complex(-z.real, -z.imag)


def _mul(a: Complex, b: Complex) -> Complex:
    return Complex(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _div(a: Complex, b: Complex) -> Complex:
    # Scaled by the divisor's larger part, so that its square cannot overflow.
    scale = abs(b.real).max(abs(b.imag))
    unit = Complex(b.real / scale, -b.imag / scale)
    top, bottom = _mul(a, unit), b.real * unit.real - b.imag * unit.imag
    return Complex(a.real / scale, a.imag / scale).select(b.is_zero, Complex(top.real / bottom, top.imag / bottom))


def _exp(z: Complex) -> Complex:
    size = float_op("exp", z.real)
    return Complex(size * call_libm("cos", z.imag), z.imag.eq(0.0).select(z.imag, size * call_libm("sin", z.imag)))


def _expm1(z: Complex) -> Complex:
    half_sine = call_libm("sin", z.imag * 0.5)
    return Complex(float_op("expm1", z.real) * call_libm("cos", z.imag) - half_sine * half_sine * 2.0, _exp(z).imag)


def _log(z: Complex) -> Complex:
    return Complex(float_op("log", call_libm("hypot", *z)), call_libm("atan2", z.imag, z.real))


def _log1p(z: Complex) -> Complex:
    far = _log(Complex(z.real + 1.0, z.imag))
    near = float_op("log1p", z.real * (z.real + 2.0) + z.imag * z.imag) * 0.5
    return Complex((abs(z.real).max(abs(z.imag)) < 0.5).select(near, far.real), far.imag)


def _sqrt(z: Complex) -> Complex:
    large = float_op("sqrt", call_libm("hypot", *z) * 0.5 + abs(z.real) * 0.5)
    small = z.is_zero.select(0.0, abs(z.imag) / (large * 2.0))
    root = Complex(small, large).select(z.real < 0.0, Complex(large, small))
    return Complex(root.real, root.imag.intrinsic("copysign", z.imag))


def _pow(a: Complex, b: Complex) -> Complex:
    return a.of(1.0).select(b.is_zero, a.of(0.0).select(a.is_zero & (b.real > 0.0), _exp(_mul(b, _log(a)))))


def _hyperbolic(even: str, odd: str) -> Callable[[Complex], Complex]:
    return lambda z: Complex(
        call_libm(even, z.real) * call_libm("cos", z.imag), call_libm(odd, z.real) * call_libm("sin", z.imag)
    )


_sinh, _cosh = _hyperbolic("sinh", "cosh"), _hyperbolic("cosh", "sinh")


def _tanh(z: Complex) -> Complex:
    clamped = Complex(z.real.max(-40.0).min(40.0), z.imag)
    return _div(_sinh(clamped), _cosh(clamped))


def _times_i(z: Complex) -> Complex:
    return Complex(-z.imag, z.real)


_FUNCTIONS: dict[str, Callable[..., Complex]] = {
    "add": _add,
    "sub": lambda a, b: _add(a, _neg(b)),
    "mul": _mul,
    "div": _div,
    "neg": _neg,
    "pow": _pow,
    "sqrt": _sqrt,
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "sinh": _sinh,
    "cosh": _cosh,
    "tanh": _tanh,
    "sin": lambda z: _neg(_times_i(_sinh(_times_i(z)))),
    "cos": lambda z: _cosh(_times_i(z)),
    "tan": lambda z: _neg(_times_i(_tanh(_times_i(z)))),
    "sigmoid": lambda z: _div(z.of(1.0), _add(z.of(1.0), _exp(_neg(z)))),
}


def complex_op(name: str, *operands: Val) -> Val:
    a, b = Complex.unpack(operands[0]), Complex.unpack(operands[-1])
    if name in ("real", "imag"):
        return a.real if name == "real" else a.imag
    if name in ("eq", "ne"):
        equal = a.real.eq(b.real) & a.imag.eq(b.imag)
        return equal if name == "eq" else ~equal
    if name == "cast":
        opcode, part = ("fpext", "double") if a.real.element == "float" else ("fptrunc", "float")
        return Complex(a.real.convert(opcode, part), a.imag.convert(opcode, part)).pack()
    return _FUNCTIONS[name](*(a, b)[: len(operands)]).pack()
