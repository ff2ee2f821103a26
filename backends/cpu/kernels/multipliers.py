"""How a step of a register tile multiplies what it loads, for each packing and processor."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from graphkiln.backends.cpu.isa import Isa
from graphkiln.backends.llvm.formats import from_memory
from graphkiln.backends.llvm.values import Val
from graphkiln.dialects.loop.contractions import (
    BF16_PAIRS,
    F32_PAIRS,
    I8_PAIRED_QUADS,
    I8_PAIRS,
    I8_QUADS,
    I16_PAIRS,
    PLAIN,
)
from graphkiln.ir.core import Operation
from graphkiln.ir.types import BF16, F16, F32, F64, I8

_Factor: TypeAlias = Callable[[Val], Val]
MultiplyAdd: TypeAlias = Callable[[Val, Val, Val], Val]


def _whole(loaded: Val) -> Val:
    return loaded


class Multiplier(NamedTuple):
    name: str
    left: str
    right: str
    """The types in which an element of each side is loaded."""
    multiply_add: MultiplyAdd = Val.fma
    factors: tuple[tuple[_Factor, _Factor], ...] = ((_whole, _whole),)
    """For each multiplication in a step, how its two factors come from what is loaded."""
    latency: int = 1
    """As a multiple of a float32 multiply-add's."""
    sums_in_a_lane: int = 1


def _as(x: Val, element: str, lanes: int) -> Val:
    return x.f.emit(f"bitcast {x} to <{lanes} x {element}>", element, lanes)


def _dot(intrinsic: str, element: str, count: int, left: Val, right: Val, total: Val) -> Val:
    sides = (_as(side, element, count * total.lanes) for side in (left, right))
    return total.f.call(intrinsic.format(bits=32 * total.lanes), total.element, total, *sides, lanes=total.lanes)


def _pmaddwd(left: Val, right: Val, total: Val) -> Val:
    """Its one sum that does not fit in 32 bits wraps, as all others here do."""
    name = {4: "sse2.pmadd.wd", 8: "avx2.pmadd.wd", 16: "avx512.pmaddw.d.512"}[total.lanes]
    sides = (_as(side, "i16", 2 * total.lanes) for side in (left, right))
    total += total.f.call(f"llvm.x86.{name}", "i32", *sides, lanes=total.lanes)
    # LLVM would regroup the additions of an unrolled loop, and run out of registers.
    return total.bitcast("float").intrinsic("arithmetic.fence").bitcast("i32")


def _pmaddubsw(left: Val, right: Val, total: Val) -> Val:
    name = {8: "avx2.pmadd.ub.sw", 16: "avx512.pmaddubs.w.512"}[total.lanes]
    sides = (_as(side, "i8", 4 * total.lanes) for side in (left, right))
    pairs = total.f.call(f"llvm.x86.{name}", "i16", *sides, lanes=2 * total.lanes)
    return _pmaddwd(pairs, pairs.like(1), total)


def _widened_pairs(left: Val, right: Val, total: Val) -> Val:
    a, b = (_as(side, "i16", 2 * total.lanes).convert("sext", "i32") for side in (left, right))
    products = a * b
    return total + (products.pick(range(0, products.lanes, 2)) + products.pick(range(1, products.lanes, 2)))


def pairs_of_i16(isa: Isa) -> MultiplyAdd:
    """For one whole vector of sums, each with a pair of 16-bit factors from both sides."""
    if not isa.is_x86:
        return _widened_pairs
    return _vpdpwssd if isa.has_int8_dot else _pmaddwd


def _as_floats(pairs: Val) -> Val:
    return _as(pairs, "float", 2 * pairs.lanes)


def folded(sums: Val) -> Val:
    """The sum of each two lanes. LLVM would make shuffles a `vhaddps`, which cannot reach half of the registers."""
    return (sums + _as_floats(_as(sums, "i64", sums.lanes // 2) >> 32)).pick(range(0, sums.lanes, 2))


def _low_half(pair: Val) -> Val:
    return (pair.bitcast("i32") << 16).bitcast("float")


def _high_half(pair: Val) -> Val:
    return (pair.bitcast("i32") & -0x10000).bitcast("float")


def _bytes_as_i16(pairs: Val) -> Val:
    return _as(_as(pairs, "i8", 2 * pairs.lanes).convert("sext", "i16"), "i32", pairs.lanes)


_dot_bf16 = functools.partial(_dot, "llvm.x86.avx512bf16.dpbf16ps.{bits}", "bfloat", 2)
_vpdpwssd = functools.partial(_dot, "llvm.x86.avx512.vpdpwssd.{bits}", "i16", 2)
_VPDPBUSD = Multiplier("u8", "i32", "i32", functools.partial(_dot, "llvm.x86.avx512.vpdpbusd.{bits}", "i8", 4))
_SDOT = Multiplier("i8", "i32", "i32", functools.partial(_dot, "llvm.aarch64.neon.sdot.v4i32.v16i8", "i8", 4))
_BF16_DOT = Multiplier("dot", "float", "float", _dot_bf16, latency=2)
_BFDOT = _BF16_DOT._replace(multiply_add=functools.partial(_dot, "llvm.aarch64.neon.bfdot.v4f32.v8bf16", "bfloat", 2))
_BF16_HALVES = Multiplier("widen", "float", "float", factors=((_low_half, _low_half), (_high_half, _high_half)))
_F32_PAIRS = Multiplier("fold", "i64", "i64", factors=((_as_floats, _as_floats),), sums_in_a_lane=2)
BY_WEIGHTS = {
    F64: Multiplier("double", "double", "double"),
    F32: Multiplier("float", "float", "float"),
    F16: Multiplier("float.f16", "float", "i16", factors=((_whole, functools.partial(from_memory, dtype=F16)),)),
    BF16: Multiplier("float.bf16", "float", "i16", factors=((_whole, functools.partial(from_memory, dtype=BF16)),)),
    I8: Multiplier("float.i8", "float", "i8", factors=((_whole, lambda w: w.convert("sitofp", "float")),)),
}
"""For plain panels."""


def multiplier_of(op: Operation, isa: Isa) -> Multiplier:
    if (packing := op.attrs["packing"]) == PLAIN:
        return BY_WEIGHTS[op.operands[1].dtype]
    return {
        F32_PAIRS: _F32_PAIRS,
        BF16_PAIRS: (_BF16_DOT if isa.is_x86 else _BFDOT) if isa.has_bf16 else _BF16_HALVES,
        I8_QUADS: _VPDPBUSD if isa.is_x86 else _SDOT,
        I8_PAIRED_QUADS: Multiplier("u8.pairs", "i32", "i32", _pmaddubsw),
        I8_PAIRS: Multiplier("i16.i8", "i32", "i16", pairs_of_i16(isa), ((_whole, _bytes_as_i16),)),
        I16_PAIRS: Multiplier("i16", "i32", "i32", pairs_of_i16(isa)),
    }[packing]
