"""Prints IR in MLIR's syntax. The text parses back, and is the same from run to run."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from graphkiln.ir import dims
from graphkiln.ir.attributes import Array, FunctionRef, OpaqueTensor, PartialShape, text_to_bytes
from graphkiln.ir.core import Function, Module, Operation, Region, Value
from graphkiln.ir.errors import InternalError
from graphkiln.ir.kinds import RETURN
from graphkiln.ir.location import Location
from graphkiln.ir.text.side_file import SideFileWriter
from graphkiln.ir.types import DType, ListType, OpaqueType, TensorType, Type, dtype_of

_BARE_NAME = re.compile(r"[A-Za-z_][\w$.]*\Z", re.ASCII)
_NEEDS_ESCAPE = re.compile(rb'[^ -~]|["\\]')
_LARGEST_IN_DECIMAL = 100
SIGNED_SYMBOL_PREFIX = "int"


def print_module(
    module: Module,
    *,
    generic: bool = False,
    locations: bool = False,
    elide_above: int | None = None,
    side_file: SideFileWriter | None = None,
) -> str:
    """The text of `module`.

    `generic` spells the module, functions and returns as ordinary operations too. Constants with more than
    `elide_above` elements go to `side_file`; with none they are left out, and the text can be read but not run.
    """
    return _Printer(generic, locations, elide_above, side_file).module(module)


def print_type(type_: Type) -> str:
    return _Printer(False, False, None, None).type(type_)


def print_attribute(value: Any, *, elide_above: int | None = None) -> str:
    return _Printer(False, False, elide_above, None).attribute(value)


def quote(text: str | bytes) -> str:
    raw = text_to_bytes(text) if isinstance(text, str) else text
    return '"' + _NEEDS_ESCAPE.sub(lambda match: b"\\%02X" % match[0][0], raw).decode() + '"'


def _name(text: str) -> str:
    return text if _BARE_NAME.match(text) else quote(text)


def _extents(shape: dims.Shape) -> list[str]:
    return [str(dim) if isinstance(dim, int) else "?" for dim in shape]


def _number(value: Any) -> str:
    """One element of a NumPy array, in a form that reads back exactly."""
    if isinstance(value, bytes):
        return quote(value)
    kind = dtype_of(value.dtype).kind
    if kind == "c":
        return f"({_number(value.real)},{_number(value.imag)})"
    if kind != "f":
        return str(value).lower()
    if not np.isfinite(value):
        return f"0x{int(value.view(f'u{value.itemsize}')):0{2 * value.itemsize}X}"
    short = f"{float(value):.6e}"
    return short if type(value)(float(short)) == value else f"{float(value):.{8 if value.itemsize < 8 else 16}e}"


def _nested(array: Array) -> str:
    return "[" + ", ".join(map(_number if array.ndim == 1 else _nested, array)) + "]"


def _is_splat(array: Array) -> bool:
    if not any(array.strides):
        return True
    if array.dtype == object:
        return len(set(array.flat)) == 1
    raw = np.ascontiguousarray(array).reshape(-1).view(np.uint8).reshape(-1, array.itemsize)
    return bool((raw[-1] == raw[0]).all() and (raw == raw[0]).all())


class _Printer:
    def __init__(
        self, generic: bool, locations: bool, elide_above: int | None, side_file: SideFileWriter | None
    ) -> None:
        self._side_file = side_file
        self._generic, self._locations, self._elide_above = generic, locations, elide_above
        self._lines: list[str] = []
        self._aliases: list[str] = []
        self._values: dict[Value, str] = {}
        self._atoms: dict[dims.Atom, str] = {}
        self._types: dict[Type, str] = {}
        self._result_count = self._argument_count = 0

    def module(self, module: Module) -> str:
        attrs = self._dictionary(module.attrs) if module.attrs else ""
        self._lines.append('"builtin.module"() ({' if self._generic else f"module {attrs and f'attributes {attrs} '}{{")
        for function in module.functions.values():
            self._function(function)
        if self._generic and not module.functions:
            self._lines.append("^bb0:")
        self._lines.append(f"}}) {attrs and attrs + ' '}: () -> ()" if self._generic else "}")
        return "\n".join([*self._aliases, *self._lines, ""])

    def _function(self, function: Function) -> None:
        self._result_count = self._argument_count = 0
        attrs = self._dictionary(function.attrs) if function.attrs else ""
        if self._generic:
            visibility = ', sym_visibility = "private"' if function.private else ""
            signature = self._signature(function.arguments, function.results)
            self._lines.append(
                f'  "func.func"() <{{function_type = {signature}, sym_name = {quote(function.name)}{visibility}}}> ({{'
            )
            self._region(function.body, "  ")
            self._lines.append(f"  }}) {attrs and attrs + ' '}: () -> ()")
            return
        head = f"@{_name(function.name)}({self._declare(function.arguments)})"
        results = f" -> {self._result_types(function.results)}" if function.results else ""
        visibility = "private " if function.private else ""
        self._lines.append(f"  func.func {visibility}{head}{results} {attrs and f'attributes {attrs} '}{{")
        self._operations(function.body, "    ")
        self._lines.append("  }")

    def _declare(self, arguments: Iterable[Value]) -> str:
        declared = []
        for argument in arguments:
            self._values[argument] = f"%arg{self._argument_count}"
            self._argument_count += 1
            declared.append(f"{self._values[argument]}: {self.type(argument.type)}")
        return ", ".join(declared)

    def _region(self, region: Region, indent: str) -> None:
        if region.arguments:
            self._lines.append(f"{indent}^bb0({self._declare(region.arguments)}):")
        self._operations(region, indent + "  ")

    def _operations(self, region: Region, indent: str) -> None:
        for op in region:  # named first, because a graph region uses values before defining them
            for result in op.results:
                self._values[result] = f"%{self._result_count}" + (f"#{result.index}" if len(op.results) > 1 else "")
            self._result_count += bool(op.results)
        for op in region:
            self._operation(op, indent)

    def _operation(self, op: Operation, indent: str) -> None:
        operands = ", ".join([self._values.get(operand, "%<undefined>") for operand in op.operands])
        location = f" loc({self._location(op.location)})" if self._locations else ""
        if op.kind is RETURN and not self._generic:
            returned = f" {operands} : {self._type_list(op.operands)}" if operands else ""
            self._lines.append(f"{indent}return{returned}{location}")
            return
        line = indent
        if op.results:
            count = f":{len(op.results)}" if len(op.results) > 1 else ""
            line += f"{self._values[op.result].partition('#')[0]}{count} = "
        line += f"{quote(op.name)}({operands})"
        inherent = {name: value for name, value in op.attrs.items() if op.kind.is_inherent(name)}
        if inherent:
            line += f" <{self._dictionary(inherent)}>"
        for position, region in enumerate(op.regions):
            self._lines.append(f"{indent}}}, {{" if position else line + " ({")
            self._region(region, indent)
            line = indent + "})"
        if len(inherent) < len(op.attrs):
            line += " " + self._dictionary({name: value for name, value in op.attrs.items() if name not in inherent})
        self._lines.append(f"{line} : {self._signature(op.operands, op.results)}{location}")

    def _location(self, location: Location) -> str:
        if location.parts:
            return f"fused[{', '.join(map(self._location, location.parts))}]"
        if location.node:
            node = quote(location.node)
            return f"fused[{quote(location.op_type + ':')}, {node}]" if location.op_type else node
        return f"{quote(location.file)}:{location.line}:{location.column}" if location.line else "unknown"

    def _signature(self, inputs: Iterable[Value], results: Iterable[Value]) -> str:
        return f"({self._type_list(inputs)}) -> {self._result_types(results)}"

    def _type_list(self, values: Iterable[Value]) -> str:
        return ", ".join([self.type(value.type) for value in values])

    def _result_types(self, values: Iterable[Value]) -> str:
        values = list(values)
        return self._type_list(values) if len(values) == 1 else f"({self._type_list(values)})"

    def type(self, type_: Type) -> str:
        if type_ not in self._types:
            self._types[type_] = self._spell_type(type_)
        return self._types[type_]

    def _spell_type(self, type_: Type) -> str:
        match type_:
            case TensorType(None, dtype):
                return f"tensor<*x{dtype.name}>"
            case TensorType(shape, dtype) if shape is not None:
                named = any(not isinstance(dim, int) and dim is not dims.DYNAMIC for dim in shape)
                encoding = f", #gk.dims<[{', '.join(map(self._dim, shape))}]>" if named else ""
                return f"tensor<{'x'.join([*_extents(shape), dtype.name])}{encoding}>"
            case ListType(element, length, vacant):
                return f"!gk.list<{self._dim(length)}, {self.type(element)}{', vacant' if vacant else ''}>"
            case OpaqueType(name):
                return name
        raise InternalError(f"cannot print the type {type_!r}")

    def _dim(self, dim: dims.Dim) -> str:
        return dims.format_dim(dim, self._atom)

    def _atom(self, atom: dims.Atom) -> str:
        if atom is dims.DYNAMIC:
            return "?"
        if atom not in self._atoms:
            if isinstance(atom, dims.Call):
                # An alias, because calls share arguments: written out in full, a nest can be exponentially long.
                call = f"{atom.function}({', '.join(map(self._dim, atom.arguments))})"
                self._atoms[atom] = f"#d{len(self._aliases)}"
                self._aliases.append(f"{self._atoms[atom]} = #gk.dim<{call}>")
            else:
                prefix = SIGNED_SYMBOL_PREFIX if atom.bounds[0] < 0 else "s"
                self._atoms[atom] = f"{prefix}{len(self._atoms) - len(self._aliases)}"
        return self._atoms[atom]

    def _dictionary(self, attrs: Mapping[str, Any]) -> str:
        entries = (
            _name(name) if attrs[name] is None else f"{_name(name)} = {self.attribute(attrs[name])}"
            for name in sorted(attrs)
        )
        return "{" + ", ".join(entries) + "}"

    def attribute(self, value: Any, *, in_list: bool = False) -> str:
        match value:
            case None:
                return "unit"
            case bool():
                return str(value).lower()
            case int():
                return str(value) if in_list else f"{value} : i64"
            case str():
                return quote(value)
            case float() | np.generic():
                scalar = np.asarray(value)[()]
                return f"{_number(scalar)} : {dtype_of(scalar.dtype).name}"
            case tuple():
                return "[" + ", ".join([self.attribute(item, in_list=True) for item in value]) + "]"
            case dict():
                return self._dictionary(value)
            case np.ndarray():
                return f"{self._elements(value)} : {self.type(TensorType(value.shape, dtype_of(value.dtype)))}"
            case DType():
                return value.name
            case Type():
                return self.type(value)
            case dims.Expr():
                return f"#gk.dim<{self._dim(value)}>"
            case PartialShape(shape):
                return f"#tf_type.shape<{'*' if shape is None else 'x'.join(_extents(shape))}>"
            case FunctionRef(name, attrs):
                return f"#tf_type.func<@{_name(name)}, {self._dictionary(attrs)}>" if attrs else f"@{_name(name)}"
            case OpaqueTensor(shape, dtype, content):
                return f'#tf_type.tensor_proto<"0x{content.hex().upper()}"> : {self.type(TensorType(shape, dtype))}'
        raise InternalError(f"cannot print an attribute of type {type(value).__name__}")

    def _elements(self, array: Array) -> str:
        if array.size == 0:
            return "dense<>"
        if _is_splat(array):
            return f"dense<{_number(array.flat[0])}>"
        if self._elide_above is not None and array.size > self._elide_above:
            if self._side_file is None:
                return "dense_resource<__elided__>"
            if array.dtype != object:
                offset, crc = self._side_file.store(array)
                return f"#gk.stored<{quote(self._side_file.name)}, {offset}, 0x{crc:08X}>"
        if array.size > _LARGEST_IN_DECIMAL and array.dtype not in (object, bool):
            return f'dense<"0x{array.tobytes().hex().upper()}">'
        return f"dense<{_nested(array)}>"
