"""Writes LLVM functions and modules as text, with `with` blocks for control flow.

`llvmlite.ir` builds an object for each instruction and then prints it, which would dominate our compile time.
"""

from __future__ import annotations

import struct
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from graphkiln.backends.llvm.values import FLOAT_BITS, Operand, Val, bits_of, type_text
from graphkiln.ir import limits


class Variable:
    """A mutable local, which LLVM turns into registers."""

    def __init__(self, initial: Val) -> None:
        self._element, self.lanes = initial.element, initial.lanes
        self._cell = initial.f.stack(initial.type)
        self.set(initial)

    def get(self) -> Val:
        text = f"load {type_text(self._element, self.lanes)}, {self._cell}"
        return self._cell.f.emit(text, self._element, self.lanes)

    def set(self, value: Operand) -> None:
        f = self._cell.f
        value = value if isinstance(value, Val) else f.const(value, self._element)
        f.do(f"store {value.splat(self.lanes)}, {self._cell}")


@dataclass
class Code:
    """Instructions, and the element type of each value that they define."""

    allocas: list[str] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    types: dict[str, str] = field(default_factory=dict)


class Function:
    """A function being written. `known` holds values that dominate the current point, for reuse."""

    def __init__(self, module: Module, name: str, returns: str, parameters: Sequence[str], header: str) -> None:
        self.module = module
        self.name = name
        self.returns = returns
        self.arguments = [Val(self, element, 1, f"%a{i}") for i, element in enumerate(parameters)]
        self.known: dict[Hashable, Val] = {}
        self.linkage = ""
        self.code = Code()
        self.name_count = 0
        self._header = header.format(f"{returns} @{name}({', '.join(map(str, self.arguments))})")

    def text(self) -> str:
        last = "ret void" if self.returns == "void" else "unreachable"
        header = f"{self.linkage} {self._header}".strip()
        return "\n  ".join([f"define {header} {{", *self.code.allocas, *self.code.lines, last]) + "\n}"

    def do(self, instruction: str) -> None:
        self.code.lines.append(instruction)

    def emit(self, instruction: str, element: str, lanes: int = 1) -> Val:
        self.name_count += 1
        name = f"%v{self.name_count}"
        self.code.lines.append(f"{name} = {instruction}")
        self.code.types[name] = element
        return Val(self, element, lanes, name)

    def const(self, value: float, element: str = "i64", lanes: int = 1) -> Val:
        if element in FLOAT_BITS:
            if element == "float":
                with np.errstate(over="ignore"):
                    value = float(np.float32(value))
            return Val(self, element, 1, "0x" + struct.pack(">d", value).hex()).splat(lanes)
        if element == "ptr":
            return Val(self, element, 1, "null").splat(lanes)
        half = 1 << bits_of(element) - 1
        wrapped = (int(value) + half) % (2 * half) - half
        return Val(self, element, 1, str(wrapped), wrapped).splat(lanes)

    def integer(self, value: Operand) -> Val:
        return value if isinstance(value, Val) else self.const(value)

    def vector(self, items: Sequence[int], element: str = "i64") -> Val:
        return Val(self, element, len(items), f"<{', '.join(f'{element} {int(item)}' for item in items)}>")

    def symbol(self, name: str) -> Val:
        """The address of a function or a global."""
        return Val(self, "ptr", 1, f"@{name}")

    def stack(self, type_: str, count: int = 1) -> Val:
        """Memory that lasts as long as the call."""
        memory = self.emit(f"alloca {type_}" + (f", i64 {count}, align 64" if count != 1 else ""), "ptr")
        self.code.allocas.append(self.code.lines.pop())
        return memory

    def call(
        self,
        callee: str | Val,
        returns: str,
        *arguments: Operand,
        lanes: int = 1,
        variadic: Sequence[Val] | None = None,
    ) -> Val:
        """Call a pointer, or a function by name, which is declared if the module lacks it. Python ints are i64."""
        values = [self.integer(argument) for argument in arguments]
        result = type_text(returns, lanes)
        parameters = [value.type for value in values] + ["..."] * (variadic is not None)
        if isinstance(callee, str):
            callee = self.module.c_names.get(callee, callee)
            self.module.declare(callee, result, parameters)
            callee = self.symbol(callee)
        if variadic is not None:
            result, values = f"{result} ({', '.join(parameters)})", [*values, *variadic]
        instruction = f"call {result} {callee.ref}({', '.join(map(str, values))})"
        if returns != "void":
            return self.emit(instruction, returns, lanes)
        self.do(instruction)
        return Val(self, "void", 1, "")

    def copy(self, target: Val, source: Val, size: Operand) -> None:
        self.call("llvm.memcpy.p0.p0.i64", "void", target, source, size, self.const(0, "i1"))

    def move(self, target: Val, source: Val, size: Operand) -> None:
        """A copy between places that may overlap."""
        self.call("llvm.memmove.p0.p0.i64", "void", target, source, size, self.const(0, "i1"))

    def zero(self, target: Val, size: Operand) -> None:
        self.call("llvm.memset.p0.i64", "void", target, self.const(0, "i8"), size, self.const(0, "i1"))

    def widen_half(self, bits: Val) -> Val:
        """The f32 value of an f16, on a target that converts in hardware."""
        return bits.bitcast("half").convert("fpext", "float")

    def narrow_half(self, x: Val) -> Val:
        return x.convert("fptrunc", "half").bitcast("i16")

    def reciprocal(self, x: Val) -> Val:
        """For an elementary function, which can bear an error in the last place. Powers of two are exact."""
        return 1.0 / x

    def quotient(self, x: Val, divisor: Val) -> Val:
        """For an elementary function, whose operands are far from the ends of their range."""
        return x / divisor

    def label(self) -> str:
        self.name_count += 1
        return f"b{self.name_count}"

    def place(self, label: str) -> None:
        """Continue at `label`, falling through to it."""
        self.code.lines += [f"br label %{label}", f"{label}:"]

    def jump(self, label: str, condition: Val | None = None) -> None:
        following = self.label()
        branch = f"br label %{label}" if condition is None else f"br {condition}, label %{label}, label %{following}"
        self.code.lines += [branch, f"{following}:"]

    def ret(self, value: Operand | None = None) -> None:
        result = "void" if value is None else value if isinstance(value, Val) else self.const(value, self.returns)
        self.code.lines += [f"ret {result}", f"{self.label()}:"]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Forget, at the end of the block, what became known inside it."""
        size = len(self.known)
        yield
        while len(self.known) > size:
            self.known.popitem()

    @contextmanager
    def when(self, condition: Val) -> Iterator[None]:
        inside, after = self.label(), self.label()
        self.code.lines += [f"br {condition}, label %{inside}, label %{after}", f"{inside}:"]
        with self.scope():
            yield
        self.place(after)

    @contextmanager
    def forever(self) -> Iterator[str]:
        """A loop that is left by jumping to the label given."""
        head, after = self.label(), self.label()
        self.place(head)
        with self.scope():
            yield after
        self.code.lines += [f"br label %{head}", f"{after}:"]

    @contextmanager
    def loop(self, begin: Operand, end: Operand, step: Operand = 1) -> Iterator[Val]:
        """Count as `range` does, with a positive step."""
        first, limit, stride = self.integer(begin), self.integer(end), self.integer(step)
        static = first.known is not None and limit.known is not None
        if static and stride.known is not None and 0 < (limit.known or 0) - (first.known or 0) <= stride.known:
            with self.scope():
                yield first
            return
        before, head, latch, after = (self.label() for _ in range(4))
        self.place(before)
        self.code.lines += [f"br {first < limit}, label %{head}, label %{after}", f"{head}:"]
        counter = self.emit(f"phi i64 [{first.ref}, %{before}], [%{latch}.next, %{latch}]", "i64")
        with self.scope():
            yield counter
        self.place(latch)
        self.do(f"%{latch}.next = add nsw {counter}, {stride.ref}")
        again = Val(self, "i64", 1, f"%{latch}.next") < limit
        self.code.lines += [f"br {again}, label %{head}, label %{after}", f"{after}:"]


class Module:
    """`attributes` go on every function. The flags say what the target has in hardware."""

    system = ""
    c_names: Mapping[str, str] = {}
    """The functions that the system's C library has under another name."""

    def __init__(
        self, attributes: str = "", *, native_half: bool = False, bfloat_lanes: int = 0, native_fma: bool = True
    ) -> None:
        self.functions: dict[str, Function] = {}
        self.globals: dict[str, str] = {}
        self.native_half = native_half
        self.bfloat_lanes = bfloat_lanes
        """The fewest that it rounds to bf16 at once, or 0 if it cannot."""
        self.native_fma = native_fma
        self._attributes = attributes
        self._declarations: dict[str, str] = {}
        self._zero_bytes = 0

    def define(
        self, name: str, returns: str, parameters: Sequence[str], *, linkage: str = "internal", attributes: str = ""
    ) -> Function:
        self.functions[name] = Function(self, name, returns, parameters, f"{{}} {attributes} #0")
        self.functions[name].linkage = linkage
        return self.functions[name]

    def declare(self, name: str, returns: str, parameters: Sequence[str]) -> None:
        if name not in self._declarations:
            self._declarations[name] = f"declare {returns} @{name}({', '.join(parameters)})"

    def external_functions(self) -> list[str]:
        """Those that a linker must find."""
        return [name for name in self._declarations if name not in self.functions and not name.startswith("llvm.")]

    def export_only(self, names: Iterable[str]) -> None:
        """Hide the other functions from the linker, so that several modules can be in one program."""
        for name in self.functions.keys() - names:
            self.functions[name].linkage = "internal"

    def string(self, text: str) -> str:
        """The name of a global that holds this text for C."""
        raw, name = text.encode(errors="replace") + b"\0", f"text.{len(self.globals)}"
        escaped = "".join(f"\\{byte:02X}" for byte in raw)
        self.globals[name] = f'private constant [{len(raw)} x i8] c"{escaped}"'
        return name

    def table(self, array: np.ndarray[Any, Any]) -> str:
        """The name of a global that holds the bytes of this small array."""
        name, escaped = f"table.{len(self.globals)}", "".join(f"\\{byte:02X}" for byte in array.tobytes())
        self.globals[name] = f'private constant [{array.nbytes} x i8] c"{escaped}", align 8'
        return name

    def zeros(self, size: int) -> str:
        """The name of a global with at least `size` zero bytes, to read in place of padding."""
        if size > self._zero_bytes:
            limits.make_constant(size - self._zero_bytes, "a row of zeros for padding")
            self._zero_bytes = size
        self.globals["zeros"] = f"internal constant [{self._zero_bytes} x i8] zeroinitializer, align 64"
        return "zeros"

    def text(self) -> str:
        parts = [f"@{name} = {definition}" for name, definition in self.globals.items()]
        parts += [line for name, line in self._declarations.items() if name not in self.functions]
        parts += [function.text() for function in self.functions.values()]
        return "\n".join([*parts, f"attributes #0 = {{ nounwind {self._attributes} }}\n"])
