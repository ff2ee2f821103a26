"""Integer arithmetic and bit manipulation."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.runtime.ptx_sim.datatypes import TYPES, U32, Type, raw
from graphkiln.runtime.ptx_sim.decoding import CARRY, Instruction, Step, decodes
from graphkiln.runtime.ptx_sim.frames import Frame

_INTEGERS = tuple(f"{kind}{bits}" for kind in "us" for bits in (16, 32, 64))
_BITS = ("b16", "b32", "b64")
_WORDS = ("u32", "s32", "u64", "s64")
_LOW_WORD = 0xFFFFFFFF
_BINARY = {"min": np.minimum, "max": np.maximum, "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
_REVERSED_BYTES = np.array([int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8)


@decodes("min", "max", kinds="us")
@decodes("and", "or", "xor")
def _binary(i: Instruction) -> Step:
    type_ = i.type(*_INTEGERS) if i.opcode in ("min", "max") else i.type("pred", *_BITS)
    return i.compute(_BINARY[i.opcode], type_, type_, type_)


@decodes("abs", "neg", kinds="s")
@decodes("not")
def _unary(i: Instruction) -> Step:
    type_ = i.type("pred", *_BITS) if i.opcode == "not" else i.type(*_INTEGERS)
    return i.compute({"abs": np.abs, "neg": np.negative, "not": np.invert}[i.opcode], type_, type_)


def _high_half(a: Array, b: Array) -> Any:
    bits = 8 * a.itemsize
    if bits < 64:
        wide = f"{a.dtype.kind}{2 * a.itemsize}"
        return ((a.astype(wide) * b.astype(wide)) >> bits).astype(a.dtype)
    x, y = a.view(np.uint64), b.view(np.uint64)
    x_low, x_high, y_low, y_high = x & _LOW_WORD, x >> 32, y & _LOW_WORD, y >> 32
    middle = x_high * y_low + ((x_low * y_low) >> 32)
    high = x_high * y_high + (middle >> 32) + ((x_low * y_high + (middle & _LOW_WORD)) >> 32)
    # A negative factor is its unsigned reading less 2**64, which takes the other factor off the high half.
    return (high - y * (a < 0) - x * (b < 0)).view(a.dtype)


def _product(i: Instruction, type_: Type) -> tuple[Callable[[Array, Array], Any], Type]:
    part = i.need("lo", "hi", *("wide",) * (type_.bits < 64))
    if part != "wide":
        return (np.multiply if part == "lo" else _high_half), type_
    wide = TYPES[f"{type_.kind}{2 * type_.bits}"]
    return (lambda a, b: np.multiply(a, b, dtype=wide.dtype)), wide


@decodes("mul", kinds="us")
def _multiply(i: Instruction) -> Step:
    multiply, result = _product(i, type_ := i.type(*_INTEGERS))
    return i.compute(multiply, result, type_, type_)


@decodes("add", "sub", "mad", "addc", "subc", "madc", kinds="us")
def _add(i: Instruction) -> Step:
    type_, operation = i.type(*_INTEGERS), np.subtract if i.opcode.startswith("sub") else np.add
    multiply, result = _product(i, type_) if i.opcode.startswith("mad") else (None, type_)
    takes_carry, gives_carry = i.opcode.endswith("c"), i.take("cc")
    if not takes_carry and not gives_carry:
        if multiply is None:
            return i.compute(operation, type_, type_, type_)
        return i.compute(lambda a, b, c: multiply(a, b) + c, result, type_, type_, result)
    destination, *operands = i.expect(4 if multiply else 3)
    readers, write, unsigned = [i.source(x, type_) for x in operands], i.target(destination, type_), raw(type_.bits)
    i.needs.blanks[CARRY] = np.array([False])
    i.reads.update([CARRY] * takes_carry)
    i.writes.update([CARRY] * bool(gives_carry))

    def with_carry(frame: Frame) -> None:
        *left, right = [read(frame) for read in readers]
        a, b = (multiply(*left) if multiply else left[0]).view(unsigned), right.view(unsigned)
        partial = operation(a, b)
        total = operation(partial, frame[CARRY]) if takes_carry else partial
        write(frame, total)
        if gives_carry:
            frame[CARRY] = (partial < a) | (total < partial) if operation is np.add else (a < b) | (total > partial)

    return with_carry


@decodes("div", "rem", kinds="us")
def _divide(i: Instruction) -> Step:
    type_, wants_quotient = i.type(*_INTEGERS), i.opcode == "div"
    all_ones = np.invert(np.zeros(1, type_.dtype))

    def divide(a: Array, b: Array) -> Array:
        if type_.kind == "u" or (a.min() >= 0 and b.min() >= 0):  # NumPy divides by one number much faster
            result = a // b if wants_quotient else a - a // b * b
        else:
            result = (a - np.fmod(a, b)) // b if wants_quotient else np.fmod(a, b)
        return result if b.all() else np.where(b == 0, all_ones, result)  # unspecified, but never a trap

    return i.compute(divide, type_, type_, type_)


@decodes("shl", "shr")
def _shift(i: Instruction) -> Step:
    """NumPy, like PTX, shifts everything out when the count is the width or more."""
    type_ = i.type(*_BITS) if i.opcode == "shl" else i.type(*_BITS, *_INTEGERS)
    shift = np.left_shift if i.opcode == "shl" else np.right_shift
    return i.compute(lambda a, count: shift(a, np.minimum(count, type_.bits).astype(a.dtype)), type_, type_, U32)


def _joined(low: Array, high: Array) -> Any:
    return high.astype(np.uint64) << 32 | low


@decodes("shf")
def _funnel_shift(i: Instruction) -> Step:
    is_left, wraps, type_ = i.need("l", "r") == "l", i.need("wrap", "clamp") == "wrap", i.type("b32")

    def shift(low: Array, high: Array, count: Array) -> Any:
        count = count & 31 if wraps else np.minimum(count, 32)
        return (_joined(low, high) << count >> 32 if is_left else _joined(low, high) >> count).astype(np.uint32)

    return i.compute(shift, type_, type_, type_, type_)


def _ones(count: Array, dtype: np.dtype[Any]) -> Any:
    return ~(~np.zeros(1, dtype) << count.astype(dtype))


@decodes("bfe")
def _extract(i: Instruction) -> Step:
    type_ = i.type(*_WORDS)
    unsigned = raw(type_.bits)

    def extract(a: Array, start: Array, length: Array) -> Any:
        start, length = (start & 0xFF).astype(a.dtype), (length & 0xFF).astype(a.dtype)
        field, mask = a >> start, _ones(length, unsigned).view(a.dtype)
        if type_.kind == "u":
            return field & mask
        return np.where((length > 0) & ((field >> (length - 1)) & 1 == 1), field | ~mask, field & mask)

    return i.compute(extract, type_, type_, U32, U32)


@decodes("bfi")
def _insert(i: Instruction) -> Step:
    def insert(field: Array, base: Array, start: Array, length: Array) -> Any:
        start = (start & 0xFF).astype(base.dtype)
        mask = _ones(length & 0xFF, base.dtype) << start
        return base & ~mask | (field << start) & mask

    return i.compute(insert, type_ := i.type("b32", "b64"), type_, type_, U32, U32)


@decodes("prmt")
def _permute_bytes(i: Instruction) -> Step:
    def permute(low: Array, high: Array, selectors: Array) -> Any:
        both, result = _joined(low, high), np.zeros(1, np.uint32)
        for position in range(4):
            selector = selectors >> (4 * position)
            byte = (both >> (8 * (selector & 7))).astype(np.uint32) & 0xFF
            result = result | np.where(selector & 8, (byte >> 7) * 0xFF, byte) << (8 * position)
        return result

    return i.compute(permute, type_ := i.type("b32"), type_, type_, type_)


@decodes("lop3")
def _by_truth_table(i: Instruction) -> Step:
    def look_up(a: Array, b: Array, c: Array, table: Array) -> Any:
        result = a & b & c & 0
        for row in (row for row in range(8) if table[0] >> row & 1):
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (c if row & 1 else ~c)
        return result

    return i.compute(look_up, type_ := i.type("b32"), type_, type_, type_, type_)


def _bit_length(a: Array) -> Any:
    for shift in (1, 2, 4, 8, 16, 32):
        a = a | a >> shift
    return np.bitwise_count(a).astype(np.uint32)


@decodes("popc", "clz")
def _count_bits(i: Instruction) -> Step:
    type_ = i.type("b32", "b64")
    if i.opcode == "clz":
        return i.compute(lambda a: type_.bits - _bit_length(a), U32, type_)
    return i.compute(lambda a: np.bitwise_count(a).astype(np.uint32), U32, type_)


@decodes("bfind")
def _find_top_bit(i: Instruction) -> Step:
    type_, wants_shift = i.type(*_WORDS), i.take("shiftamt")

    def find(a: Array) -> Any:
        length = _bit_length(np.where(a < 0, ~a, a).view(raw(type_.bits)))
        return np.where(length == 0, length - 1, type_.bits - length) if wants_shift else length - 1

    return i.compute(find, U32, type_)


@decodes("brev")
def _reverse_bits(i: Instruction) -> Step:
    type_ = i.type("b32", "b64")
    return i.compute(lambda a: _REVERSED_BYTES[a.byteswap().view(np.uint8)].view(a.dtype), type_, type_)


@decodes("szext")
def _extend(i: Instruction) -> Step:
    wraps, type_ = i.need("wrap", "clamp") == "wrap", i.type("u32", "s32")

    def extend(a: Array, width: Array) -> Any:
        spare = (32 - (width & 31 if wraps else np.minimum(width, 32))).astype(a.dtype)
        return a << spare >> spare

    return i.compute(extend, type_, type_, U32)
