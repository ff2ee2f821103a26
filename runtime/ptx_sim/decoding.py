"""Turns one statement into a step: a function that does the instruction for all threads of a frame."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.runtime.ptx_sim.datatypes import PRED, TYPES, U64, Type, raw
from graphkiln.runtime.ptx_sim.frames import JUNK_BYTE, Frame
from graphkiln.runtime.ptx_sim.syntax import Statement, Variable, rejection, split_operands

if TYPE_CHECKING:
    from graphkiln.runtime.ptx_sim.control_flow import Code

Step: TypeAlias = Callable[[Frame], None]
Reader: TypeAlias = Callable[[Frame], Array]
Writer: TypeAlias = Callable[[Frame, Array], None]
Decoder: TypeAlias = Callable[["Instruction"], Step]

DECODERS: dict[str, list[tuple[str, Decoder]]] = {}
CARRY = "%carry"

_SPECIAL = re.compile(r"%(n?(tid|ctaid)\.[xyz]|laneid|warpid|dynamic_smem_size|lanemask_(eq|l[te]|g[te]))")
_INTEGER = re.compile(r"-?(0[xX][0-9a-fA-F]+|0[bB][01]+|[1-9]\d*|0)U?")
_FLOAT_BITS = re.compile(r"0[fF]([0-9a-fA-F]{8})|0[dD]([0-9a-fA-F]{16})")
_DECIMAL = re.compile(r"-?\d+\.\d*([eE][-+]?\d+)?")


def decodes(*opcodes: str, kinds: str = "") -> Callable[[Decoder], Decoder]:
    """Decorator that files a decoder under these opcodes; with `kinds`, only for a last type of such a kind."""

    def register(decoder: Decoder) -> Decoder:
        for opcode in opcodes:
            DECODERS.setdefault(opcode, []).append((kinds, decoder))
        return decoder

    return register


@dataclass
class Needs:
    """What a routine needs from whoever runs it."""

    blanks: dict[str, Array] = field(default_factory=dict)
    """The value of each register and parameter before it is written."""
    memory: dict[str, Variable] = field(default_factory=dict)
    callees: list[Code] = field(default_factory=list)
    narrowest_shared_access: int = 16
    syncs_warps: bool = False


def literal(text: str, type_: Type) -> Array | None:
    """The one-element array that `text` spells, if it is a number."""
    if _INTEGER.fullmatch(text):
        number = int(text.rstrip("U"), 0)
        if type_.kind == "p":
            return np.array([number != 0])
        return np.array([number % (1 << type_.bits)], raw(type_.bits)).view(type_.dtype)
    if match := _FLOAT_BITS.fullmatch(text):
        size = 4 if match[1] else 8
        value = np.array([int(text[2:], 16)], f"u{size}").view(f"f{size}")
        return value.view(type_.dtype) if size == type_.size else value.astype(type_.dtype)
    return np.array([float(text)], type_.dtype) if type_.kind == "f" and _DECIMAL.fullmatch(text) else None


class Instruction:
    """A statement being decoded. Its decoder must take every modifier, so that none is silently ignored."""

    def __init__(self, statement: Statement, needs: Needs, callee: Callable[[str], Code | None]) -> None:
        self.statement, self.needs, self.callee = statement, needs, callee
        self.opcode, *self._modifiers = statement.opcode.split(".")
        self.operands = statement.operands
        self.reads: set[str] = set()
        self.writes: set[str] = set()
        self.gathers: str | Reader | None = None
        """Who must arrive before it runs: the "block", the "warp", or the lanes of the mask that this reads."""

    def decode(self) -> Step:
        last_type = next((TYPES[m] for m in reversed(self._modifiers) if m in TYPES), None)
        fitting = (
            d for kinds, d in DECODERS.get(self.opcode, ()) if not kinds or (last_type and last_type.kind in kinds)
        )
        step = (next(fitting, None) or self.reject("it is not an instruction that the simulator knows"))(self)
        self.require_nothing_left()
        return step

    def require_nothing_left(self) -> None:
        if self._modifiers:
            self.reject(f"the simulator does not know the modifier .{self._modifiers[0]} here")

    def reject(self, reason: str) -> NoReturn:
        raise rejection(self.statement.line, self.statement.text, reason)

    def take(self, *choices: str) -> str:
        """Remove and return the first modifier that is among `choices`; empty if there is none."""
        for position, modifier in enumerate(self._modifiers):
            if modifier in choices:
                return self._modifiers.pop(position)
        return ""

    def need(self, *choices: str) -> str:
        return self.take(*choices) or self.reject(f"expected one of .{', .'.join(choices)}")

    def type(self, *names: str) -> Type:
        return TYPES[self.need(*(names or TYPES))]

    def expect(self, *counts: int) -> list[str]:
        if len(self.operands) not in counts:
            self.reject(f"expected {' or '.join(map(str, counts))} operands, got {len(self.operands)}")
        return self.operands

    def elements(self, operand: str, count: int | None = None) -> list[str]:
        """The parts of `{a, b}` or `(a, b)`, or the operand itself."""
        parts = split_operands(operand[1:-1]) if operand[0] in "{(" else [operand]
        if count not in (None, len(parts)):
            self.reject(f"expected {count} registers in {operand}")
        return parts

    def variable(self, name: str) -> Variable:
        scope = self.statement.scope
        stem = name.rstrip("0123456789")
        if name not in scope and stem != name and (family := scope.get(f"{stem}<>")):
            found = family._replace(key=name + family.key.removeprefix(stem))
        else:
            found = scope.get(name) or self.reject(f"{name} is not declared")
        if found.space not in ("reg", "param"):
            self.needs.memory[found.key] = found
        elif found.key not in self.needs.blanks:
            junk = np.full((1, max(found.size, 1)), JUNK_BYTE * (found.type != PRED), np.uint8)
            self.needs.blanks[found.key] = junk if found.space == "param" else junk[0].view(raw(found.type.bits))
        return found

    def _register(self, variable: Variable, type_: Type, may_be_wider: bool) -> None:
        bits = variable.type.bits
        is_wider = may_be_wider and bits > type_.bits > 1
        if variable.space != "reg" or not (bits == type_.bits or is_wider):
            self.reject(f"{variable.key.partition('@')[0]} is not a register of type .{type_.name}")

    def source(self, operand: str, type_: Type, *, may_be_wider: bool = False) -> Reader:
        """Packed values have a second axis of 2."""
        dtype = type_.dtype
        if (value := literal(operand, type_)) is not None:
            constant = value.reshape(1, 2) if type_.packed else value
            return lambda frame: constant
        if operand[0] == "!" and type_ == PRED:
            positive = self.source(operand[1:].strip(), PRED)
            return lambda frame: ~positive(frame)
        if operand == "WARP_SZ":
            return self.source("32", type_)
        if _SPECIAL.fullmatch(operand):
            return lambda frame: frame[operand].astype(dtype, copy=False)
        name, plus, offset = (part.strip() for part in operand.partition("+"))
        variable = self.variable(name)
        key = variable.key
        if variable.space not in ("reg", "param"):  # its address, which depends on the kernel's layout
            shift = self.source(offset or "0", U64)
            return lambda frame: (frame[key] + shift(frame)).astype(dtype)
        if plus:
            self.reject("only an address can have an offset")
        self._register(variable, type_, may_be_wider)
        self.reads.add(key)
        if variable.type.bits > type_.bits:
            stored, narrow = raw(variable.type.bits), raw(type_.bits)
            return lambda frame: frame[key].view(stored).astype(narrow).view(dtype)
        if type_.packed:
            return lambda frame: frame[key][:, None].view(dtype)
        return lambda frame: held if (held := frame[key]).dtype is dtype else held.view(dtype)

    def target(self, operand: str, type_: Type, *, may_be_wider: bool = False) -> Writer:
        """What is written must have the width of `type_`."""
        if operand == "_":
            return lambda frame, value: None
        variable = self.variable(operand)
        self._register(variable, type_, may_be_wider)
        self.writes.add(key := variable.key)
        if variable.type.bits > type_.bits:
            letter = "i" if type_.kind == "s" else "u"
            narrow, wide = np.dtype(f"{letter}{type_.size}"), np.dtype(f"{letter}{variable.size}")
            return lambda frame, value: frame.__setitem__(key, value.view(narrow).astype(wide))
        if type_.packed:
            return lambda frame, value: frame.__setitem__(key, np.ascontiguousarray(value).view(np.uint32)[:, 0])
        return lambda frame, value: frame.__setitem__(key, value)

    def address(self, operand: str) -> Reader:
        """The 64-bit value of `[base+offset]`."""
        if operand[0] != "[":
            self.reject(f"expected an address, got {operand}")
        base, _, offset = (part.strip() for part in operand[1:-1].partition("+"))
        is_narrow = not base[0].isdigit() and (found := self.variable(base)).space == "reg" and found.size == 4
        type_ = TYPES["u32"] if is_narrow else U64
        start, shift = self.source(base, type_), self.source(offset or "0", type_)
        if is_narrow:
            return lambda frame: (start(frame) + shift(frame)).astype(np.uint64)
        return (lambda frame: start(frame) + shift(frame)) if offset else start

    def compute(self, function: Callable[..., Any], result: Type, *sources: Type) -> Step:
        """The step of `opcode d, a, b, ...` that sets `d = function(a, b, ...)`."""
        destination, *operands = self.expect(1 + len(sources))
        readers = [self.source(operand, type_) for operand, type_ in zip(operands, sources)]
        write = self.target(destination, result)
        if len(readers) == 1:
            (a,) = readers
            return lambda frame: write(frame, function(a(frame)))
        if len(readers) == 2:
            a, b = readers
            return lambda frame: write(frame, function(a(frame), b(frame)))
        return lambda frame: write(frame, function(*[read(frame) for read in readers]))
