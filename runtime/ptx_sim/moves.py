"""Instructions that copy, choose, compare and convert values."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.runtime.ptx_sim.datatypes import F32, F64, PRED, TYPES, Type
from graphkiln.runtime.ptx_sim.decoding import Instruction, Step, decodes
from graphkiln.runtime.ptx_sim.float_ops import flush, saturated
from graphkiln.runtime.ptx_sim.frames import Frame
from graphkiln.runtime.ptx_sim.rounding import MODES, flushed, narrowed, odd_double

Function = Callable[..., Any]

_ORDERINGS: dict[str, Function] = {"lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal}
_ON_BITS: dict[str, Function] = {"eq": np.equal, "ne": np.not_equal}
_ON_UNSIGNED = _ON_BITS | _ORDERINGS | dict(zip(("lo", "ls", "hi", "hs"), _ORDERINGS.values()))
_ON_FLOATS: dict[str, Function] = _ORDERINGS | {
    "eq": np.equal,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}
_COMPARISONS = {"b": _ON_BITS, "s": _ON_BITS | _ORDERINGS, "u": _ON_UNSIGNED, "f": _ON_FLOATS}
_CONNECTIVES = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}
_TO_WHOLE: dict[str, Function] = {"rni": np.rint, "rzi": np.trunc, "rmi": np.floor, "rpi": np.ceil}


def side_by_side(columns: list[Array]) -> Array:
    """A contiguous array with these columns, each of which may have one row for all."""
    rows = np.empty((max(map(len, columns)), len(columns)), columns[0].dtype)
    for position, column in enumerate(columns):
        rows[:, position] = column
    return rows


@decodes("mov")
def _move(i: Instruction) -> Step:
    type_, (destination, origin) = i.type(), i.expect(2)
    if "{" not in (destination[0], origin[0]):
        return i.compute(lambda value: value, type_, type_)
    parts = i.elements(origin if origin[0] == "{" else destination)
    part = TYPES.get(f"b{type_.bits // len(parts)}") or i.reject(f"cannot cut .{type_.name} in {len(parts)}")
    if origin[0] == "{":
        readers, write = [i.source(name, part) for name in parts], i.target(destination, type_)
        return lambda frame: write(frame, side_by_side([read(frame) for read in readers]).view(type_.dtype)[:, 0])
    whole, writers = i.source(origin, type_), [i.target(name, part) for name in parts]

    def unpack(frame: Frame) -> None:
        for write, column in zip(writers, whole(frame)[:, None].view(part.dtype).T):
            write(frame, column)

    return unpack


@decodes("selp")
def _select(i: Instruction) -> Step:
    return i.compute(lambda a, b, chosen: np.where(chosen, a, b), type_ := i.type(), type_, type_, PRED)


@decodes("setp")
def _compare(i: Instruction) -> Step:
    type_ = i.type(*(name for name in TYPES if name != "pred"))
    plain = _COMPARISONS[type_.kind][i.need(*_COMPARISONS[type_.kind])]
    compare: Function = (lambda a, b: plain(flush(a), flush(b))) if type_.kind == "f" and i.take("ftz") else plain
    connect = _CONNECTIVES.get(i.take(*_CONNECTIVES))
    destination, *operands = i.expect(4 if connect else 3)
    if connect is None and "|" not in destination and not type_.packed:
        return i.compute(compare, PRED, type_, type_)
    a, b, *other = (i.source(name, kind) for name, kind in zip(operands, (type_, type_, PRED)))
    writers = [i.target(name.strip(), PRED) for name in destination.split("|")]

    def set_both(frame: Frame) -> None:
        holds = compare(a(frame), b(frame))
        flags = list(holds.T) if type_.packed else [holds, ~holds]
        for write, flag in zip(writers, [connect(flag, other[0](frame)) for flag in flags] if connect else flags):
            write(frame, flag)

    return set_both


@decodes("cvt")
def _convert(i: Instruction) -> Step:
    result, origin = i.type(), i.type()
    if result.packed and origin == F32:
        narrow = _between_floats(i, TYPES[result.name.removesuffix("x2")], F32)
        return i.compute(lambda high, low: side_by_side([narrow(low), narrow(high)]), result, F32, F32)
    if result.packed or origin.packed or {result.kind, origin.kind} - set("usf"):
        i.reject("the simulator does not convert between these types")
    if result.kind == "f":
        convert = _between_floats(i, result, origin) if origin.kind == "f" else _to_float(i, result)
    else:
        convert = _to_integer(i, result, origin) if origin.kind == "f" else _between_integers(i, result, origin)
    destination, operand = i.expect(2)
    read, write = i.source(operand, origin, may_be_wider=True), i.target(destination, result, may_be_wider=True)
    return lambda frame: write(frame, convert(read(frame)))


def _between_integers(i: Instruction, result: Type, origin: Type) -> Function:
    if not i.take("sat"):
        return lambda x: x.astype(result.dtype)
    ours, theirs = np.iinfo(origin.dtype), np.iinfo(result.dtype)
    return lambda x: np.clip(x, max(ours.min, theirs.min), min(ours.max, theirs.max)).astype(result.dtype)


def _to_float(i: Instruction, result: Type) -> Function:
    mode = i.need(*(("rn",) if result == F64 else MODES))
    if mode == "rn" and result.bits >= 32:
        return lambda x: x.astype(result.dtype)
    return lambda x: narrowed(odd_double(x), result.dtype, mode)


def _to_integer(i: Instruction, result: Type, origin: Type) -> Function:
    to_whole, flushes = _TO_WHOLE[i.need(*_TO_WHOLE)], i.take("ftz") and origin == F32
    i.take("sat")  # it always saturates
    limits = np.iinfo(result.dtype)
    top_bit = np.array([1 << (result.bits - 1)], f"u{result.size}").view(result.dtype)
    for_nan = top_bit if origin == F64 or result.bits == 64 else np.zeros(1, result.dtype)
    least, most = np.array([limits.min], result.dtype), np.array([limits.max], result.dtype)

    def convert(x: Array) -> Array:
        whole = to_whole((flushed(x) if flushes else x).astype(np.float64))
        inside = np.where(whole <= float(limits.min), least, whole.astype(result.dtype))
        return np.where(whole != whole, for_nan, np.where(whole >= float(limits.max), most, inside))

    return convert


def _between_floats(i: Instruction, result: Type, origin: Type) -> Function:
    if result.name == "tf32":
        i.need("rna")
        return lambda x: np.where(np.isfinite(x), (x.view(np.uint32) + 0x1000) & 0xFFFFE000, x.view(np.uint32))
    steps: list[Function] = []
    flushes = i.take("ftz")
    if flushes and origin == F32:
        steps.append(flushed)
    if result == origin:
        to_whole = _TO_WHOLE.get(i.take(*_TO_WHOLE))
        steps += [to_whole] if to_whole else []
    elif result.bits > origin.bits:
        steps.append(lambda x: x.astype(result.dtype))
    else:
        mode = i.need(*MODES) if result.bits < origin.bits else i.take(*MODES) or "rn"
        steps.append(lambda x: narrowed(x if x.itemsize > 2 else x.astype(np.float32), result.dtype, mode))
    if flushes and result == F32:
        steps.append(flushed)
    if i.take("sat"):
        steps.append(saturated)

    def convert(x: Array) -> Array:
        for step in steps:
            x = step(x)
        return x

    return convert
