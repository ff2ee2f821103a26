"""Typed LLVM values, with operators that write instructions."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

if TYPE_CHECKING:
    from graphkiln.backends.llvm.code import Function

Operand: TypeAlias = "Val | int | float"

FLOAT_BITS = {"half": 16, "float": 32, "double": 64}
_FOLDS = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "udiv": operator.floordiv,
    "urem": operator.mod,
}
_RIGHT_IDENTITIES = {"add": 0, "sub": 0, "mul": 1, "udiv": 1}


def bits_of(element: str) -> int:
    return 64 if element == "ptr" else FLOAT_BITS.get(element) or int(element[1:])


def type_text(element: str, lanes: int) -> str:
    return element if lanes == 1 else f"<{lanes} x {element}>"


class Val:
    """A scalar (`lanes` is 1) or a vector. Scalars and Python numbers are splatted where they meet a vector.

    Integer comparisons are signed, `//`, `%` and `>>` are unsigned, and float comparisons are false for NaN.
    """

    __slots__ = ("element", "f", "known", "lanes", "ref")

    def __init__(self, f: Function, element: str, lanes: int, ref: str, known: int | None = None) -> None:
        self.f = f
        self.element = element
        self.lanes = lanes
        self.ref = ref
        self.known = known

    @property
    def type(self) -> str:
        return type_text(self.element, self.lanes)

    @property
    def is_float(self) -> bool:
        return self.element in FLOAT_BITS

    @property
    def mangled(self) -> str:
        """The type as the name of an overloaded intrinsic spells it."""
        scalar = "p0" if self.element == "ptr" else f"f{bits_of(self.element)}" if self.is_float else self.element
        return scalar if self.lanes == 1 else f"v{self.lanes}{scalar}"

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def like(self, value: Operand) -> Val:
        return value if isinstance(value, Val) else self.f.const(value, self.element, self.lanes)

    def splat(self, lanes: int) -> Val:
        if lanes == self.lanes:
            return self
        if not self.ref.startswith(("%", "@")):
            return Val(self.f, self.element, lanes, f"splat ({self})")
        vector = type_text(self.element, lanes)
        first = self.f.emit(f"insertelement {vector} poison, {self}, i32 0", self.element, lanes)
        return self.f.emit(
            f"shufflevector {first}, {vector} poison, <{lanes} x i32> zeroinitializer", self.element, lanes
        )

    def pick(self, lanes: Sequence[int], other: Val | None = None) -> Val:
        """These lanes of this vector, or of it followed by `other`."""
        if len(lanes) == 1:
            return self if self.lanes == 1 else self.f.emit(f"extractelement {self}, i32 {lanes[0]}", self.element)
        second = other or f"{self.type} poison"
        return self.f.emit(f"shufflevector {self}, {second}, {self.f.vector(lanes, 'i32')}", self.element, len(lanes))

    def fold(self, combine: Callable[[Val, Val], Val], lanes: int = 1) -> Val:
        """Combine the two halves until only so many lanes are left."""
        if self.lanes <= lanes:
            return self
        half = self.lanes // 2
        return combine(self.pick(range(half)), self.pick(range(half, 2 * half))).fold(combine, lanes)

    def binary(self, opcode: str, other: Operand) -> Val:
        right = self.like(other)
        if self.element == "i64" and opcode in _FOLDS:
            if self.known is not None and right.known is not None:
                return self.like(_FOLDS[opcode](self.known, right.known))
            if right.known is not None and right.known == _RIGHT_IDENTITIES.get(opcode):
                return self
            if self.known is not None and opcode in ("add", "mul"):
                return right.binary(opcode, self)
        a, b = unify(self, right)
        return self.f.emit(f"{opcode} {a}, {b.ref}", a.element, a.lanes)

    def compare(self, predicate: str, other: Operand) -> Val:
        a, b = unify(self, self.like(other))
        return self.f.emit(f"{'fcmp' if a.is_float else 'icmp'} {predicate} {a}, {b.ref}", "i1", a.lanes)

    def convert(self, opcode: str, element: str) -> Val:
        if element == self.element:
            return self
        return self.f.emit(f"{opcode} {self} to {type_text(element, self.lanes)}", element, self.lanes)

    def bitcast(self, element: str) -> Val:
        return self.convert("bitcast", element)

    def resize(self, element: str, *, signed: bool) -> Val:
        """This integer with another width."""
        return self.convert(
            "trunc" if bits_of(element) < bits_of(self.element) else "sext" if signed else "zext", element
        )

    def intrinsic(self, name: str, *others: Operand) -> Val:
        """An LLVM intrinsic whose operands and result have one type."""
        operands = unify(self, *map(self.like, others))
        return self.f.call(f"llvm.{name}.{operands[0].mangled}", self.element, *operands, lanes=operands[0].lanes)

    def fma(self, factor: Operand, addend: Operand) -> Val:
        """`self * factor + addend`, fused where the target can."""
        return self.intrinsic("fmuladd", factor, addend)

    def min(self, other: Operand) -> Val:
        """The lesser; for floats, this one if either is NaN."""
        right = self.like(other)
        if self.known is not None and right.known is not None:
            return self.like(min(self.known, right.known))
        return (right < self).select(right, self) if self.is_float else self.intrinsic("smin", right)

    def max(self, other: Operand) -> Val:
        right = self.like(other)
        if self.known is not None and right.known is not None:
            return self.like(max(self.known, right.known))
        return (right > self).select(right, self) if self.is_float else self.intrinsic("smax", right)

    def ceildiv(self, other: Operand) -> Val:
        return (self + other - 1) // other

    def select(self, a: Operand, b: Operand) -> Val:
        """`a` where this condition holds, else `b`. Two Python numbers give an i64."""
        model = a if isinstance(a, Val) else b if isinstance(b, Val) else self.f.const(0)
        _, x, y = operands = unify(self, model.like(a), model.like(b))
        condition = self if self.lanes == 1 else operands[0]
        return self.f.emit(f"select {condition}, {x}, {y}", x.element, x.lanes)

    def any(self) -> Val:
        """Whether this condition holds in some lane."""
        return self if self.lanes == 1 else self.f.call(f"llvm.vector.reduce.or.{self.mangled}", "i1", self)

    def as_bits(self) -> Val:
        """An i64 with a bit for each lane of this condition."""
        packed = f"i{self.lanes}"
        return self.f.emit(f"bitcast {self} to {packed}", packed).resize("i64", signed=False)

    def trailing_zeros(self) -> Val:
        return self.f.call(f"llvm.cttz.{self.mangled}", self.element, self, self.f.const(0, "i1"))

    def at(self, index: Operand, element: str = "i8") -> Val:
        """This pointer, moved by `index` elements."""
        step = self.f.integer(index)
        if step.known == 0:
            return self
        return self.f.emit(f"getelementptr {element}, {self}, {step}", "ptr", max(self.lanes, step.lanes))

    def load(self, element: str, lanes: int = 1, mask: Val | None = None) -> Val:
        """Consecutive elements, or one from each pointer of a vector. Masked-off lanes are zero and are not read."""
        align = _alignment(element)
        if mask is None and self.lanes == 1:
            return self.f.emit(f"load {type_text(element, lanes)}, {self}, align {align}", element, lanes)
        zero = self.f.const(0, element, lanes)
        name = f"llvm.masked.{'load' if self.lanes == 1 else 'gather'}.{zero.mangled}.{self.mangled}"
        active = mask or self.f.const(1, "i1", lanes)
        return self.f.call(name, element, self, self.f.const(align, "i32"), active, zero, lanes=lanes)

    def store(self, value: Operand, mask: Val | None = None) -> None:
        value = self.f.integer(value)
        align = _alignment(value.element)
        if mask is None and self.lanes == 1:
            self.f.do(f"store {value}, {self}, align {align}")
            return
        name = f"llvm.masked.{'store' if self.lanes == 1 else 'scatter'}.{value.mangled}.{self.mangled}"
        self.f.call(name, "void", value, self, self.f.const(align, "i32"), mask or self.f.const(1, "i1", value.lanes))

    def word(self, index: Operand, element: str = "i64") -> Val:
        """Load a field of a structure of 64-bit words."""
        return self.at(index, "i64").load(element)

    def set_word(self, index: Operand, value: Operand) -> None:
        self.at(index, "i64").store(value)

    def prefetch(self, locality: int) -> None:
        """Ask for this address's line: into L1 with a locality of 3, or into L2 with 2. It never faults."""
        self.f.call("llvm.prefetch.p0", "void", self, *(self.f.const(n, "i32") for n in (0, locality, 1)))

    def atomic_load(self) -> Val:
        return self.f.emit(f"load atomic i64, {self} seq_cst, align 8", "i64")

    def atomic_store(self, value: Operand, order: str = "seq_cst") -> None:
        self.f.do(f"store atomic {self.f.integer(value)}, {self} {order}, align 8")

    def atomic_add(self, value: Operand) -> Val:
        """Returns what was there before."""
        return self.f.emit(f"atomicrmw add {self}, {self.f.integer(value)} monotonic", "i64")

    def atomic_replace(self, old: int, new: int) -> Val:
        """Returns whether `old` was there, and so has been replaced."""
        pair = self.f.emit(f"cmpxchg {self}, i64 {old}, i64 {new} seq_cst seq_cst", "{i64, i1}")
        return self.f.emit(f"extractvalue {pair}, 1", "i1")

    def __add__(self, other: Operand) -> Val:
        return self.binary("fadd" if self.is_float else "add", other)

    def __sub__(self, other: Operand) -> Val:
        return self.binary("fsub" if self.is_float else "sub", other)

    def __rsub__(self, other: float) -> Val:
        return self.like(other) - self

    def __mul__(self, other: Operand) -> Val:
        return self.binary("fmul" if self.is_float else "mul", other)

    def __truediv__(self, other: Operand) -> Val:
        return self.binary("fdiv", other)

    def __rtruediv__(self, other: float) -> Val:
        return self.like(other) / self

    def __floordiv__(self, other: Operand) -> Val:
        return self.binary("udiv", other)

    def __mod__(self, other: Operand) -> Val:
        return self.binary("urem", other)

    def __neg__(self) -> Val:
        return self.f.emit(f"fneg {self}", self.element, self.lanes) if self.is_float else 0 - self

    def __abs__(self) -> Val:
        return self.intrinsic("fabs") if self.is_float else self.max(-self)

    def __and__(self, other: Operand) -> Val:
        return self.binary("and", other)

    def __or__(self, other: Operand) -> Val:
        return self.binary("or", other)

    def __xor__(self, other: Operand) -> Val:
        return self.binary("xor", other)

    def __invert__(self) -> Val:
        return self ^ -1

    def __lshift__(self, other: Operand) -> Val:
        return self.binary("shl", other)

    def __rshift__(self, other: Operand) -> Val:
        return self.binary("lshr", other)

    def __lt__(self, other: Operand) -> Val:
        return self.compare("olt" if self.is_float else "slt", other)

    def __le__(self, other: Operand) -> Val:
        return self.compare("ole" if self.is_float else "sle", other)

    def __gt__(self, other: Operand) -> Val:
        return self.compare("ogt" if self.is_float else "sgt", other)

    def __ge__(self, other: Operand) -> Val:
        return self.compare("oge" if self.is_float else "sge", other)

    def eq(self, other: Operand) -> Val:
        return self.compare("oeq" if self.is_float else "eq", other)

    def ne(self, other: Operand) -> Val:
        return self.compare("une" if self.is_float else "ne", other)


def unify(*values: Val) -> list[Val]:
    lanes = max(value.lanes for value in values)
    return [value.splat(lanes) for value in values]


def _alignment(element: str) -> int:
    # A complex number travels as one integer, but is aligned only as its parts are.
    return {"i64": 4, "i128": 8}.get(element) or max(bits_of(element) // 8, 1)
