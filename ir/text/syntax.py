"""Reads MLIR text with lark into plain records, in which values are still names."""

from __future__ import annotations

import functools
import re
import threading
from dataclasses import dataclass, field
from importlib import resources
from typing import Any, NamedTuple

import lark
import numpy as np

from graphkiln.ir import dims, limits
from graphkiln.ir.attributes import Attributes, FunctionRef, OpaqueTensor, PartialShape, bytes_to_text
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.location import UNKNOWN_LOCATION, Location
from graphkiln.ir.text import literals
from graphkiln.ir.text.printer import SIGNED_SYMBOL_PREFIX, print_type
from graphkiln.ir.text.side_file import Folder, SideFileReader
from graphkiln.ir.types import (
    BOOL,
    F64,
    I64,
    DType,
    ListType,
    OpaqueType,
    TensorType,
    Type,
    dtype_named,
    extents_named,
    tensor_type_named,
)

_PLAIN_TYPE = re.compile(r"tensor<[^>]*>|![\w.]+")
_QUOTED = re.compile(r'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"?|//.*|->')
_STEPS = bytes.maketrans(b"([{<)]}>", bytes([1] * 4 + [255] * 4))
_NOT_BRACKETS = bytes(set(range(256)) - set(b"([{<)]}>"))
_SIGNED_SYMBOL = re.compile(rf"{SIGNED_SYMBOL_PREFIX}\d+\Z")
_MOST_PARTS_OF_AN_ALIAS = 64


class FunctionType(NamedTuple):
    inputs: list[Type]
    results: list[Type]


class RegionText(NamedTuple):
    parameters: list[tuple[str, Type]]
    operations: list[OperationText]


class OperationText(NamedTuple):
    name: str
    results: list[tuple[str, int]]
    operands: list[str]
    attrs: Attributes
    regions: list[RegionText]
    signature: FunctionType
    position: Location
    location: Any


@dataclass
class Places:
    """Location aliases. They may be defined after their uses, so a `loc(...)` is resolved once all is read."""

    aliases: dict[str, Any] = field(default_factory=dict)
    _resolved: dict[str, Location | None] = field(default_factory=dict)

    def resolve(self, place: Any) -> Location | None:
        if isinstance(place, str):
            if place not in self._resolved:
                self._resolved[place] = None  # what an alias that leads back to itself finds
                found = self.resolve(self.aliases.get(place))
                self._resolved[place] = found and found._replace(parts=found.parts[:_MOST_PARTS_OF_AN_ALIAS])
            return self._resolved[place]
        if not isinstance(place, list):
            return place if isinstance(place, Location) else None
        parts = [self.resolve(part) or UNKNOWN_LOCATION for part in place]
        if len(parts) == 2 and parts[0].node.endswith(":"):  # TensorFlow's fused["Op:", "name"]
            return Location(parts[1].node, parts[0].node[:-1])
        return Location.fuse(parts)


def _text(token: str) -> str:
    return bytes_to_text(literals.unquote(token)) if token[0] == '"' else str(token)


@functools.lru_cache(maxsize=4096)
def _plain_signature(text: str) -> FunctionType:
    inputs, results = ([*map(_plain_type, _PLAIN_TYPE.findall(side))] for side in text.split("->"))
    return FunctionType(inputs, results)


def _plain_type(text: str) -> Type:
    return OpaqueType(text) if text[0] == "!" else tensor_type_named(text)


def _require_tensor(type_: Type) -> TensorType:
    if not isinstance(type_, TensorType):
        raise ValueError("expected a tensor type")
    return type_


class _Reader(lark.Transformer[lark.Token, Any]):
    """One method for each rule of `grammar.lark`. A `ValueError` from one becomes a syntax error."""

    def reset(self, file: str, folder: Folder) -> None:
        self.file, self._side_files = file, SideFileReader(folder)
        self._aliased_items = 0
        self.places = Places()
        self._symbols: dict[str, dims.Symbol] = {}

    def _position(self, token: lark.Token) -> Location:
        return Location(file=self.file, line=token.line or 0, column=token.column or 0)

    def first(self, items: list[Any]) -> Any:
        return items[0]

    def _all(self, items: list[Any]) -> list[Any]:
        return items

    parameters = operations = results = uses = regions = types = element_list = function_results = fused_place = _all
    annotated_type = first

    def start(self, items: list[Any]) -> list[OperationText]:
        return [item for item in items if item is not None]

    def alias(self, items: list[Any]) -> None:
        self.places.aliases[str(items[0])] = items[1]

    def alias_use(self, items: list[Any]) -> Any:
        if items[0] not in self.places.aliases:
            raise ValueError(f"{items[0]} is not defined")
        value = self.places.aliases[items[0]]
        self._aliased_items += _items_in(value)
        limits.check("nodes", self._aliased_items, f"{self.file}: its aliases stand for at least {{}} items")
        return value

    def module(self, items: list[Any]) -> OperationText:
        body, position = RegionText([], items[1:-1]), Location(file=self.file, line=1, column=1)
        return OperationText("builtin.module", [], [], items[0] or {}, [body], FunctionType([], []), position, None)

    def function(self, items: list[Any]) -> OperationText:
        private, name, parameters, results, attrs, operations, _ = items
        signature = FunctionType([type_ for _, type_ in parameters], results or [])
        attrs = (attrs or {}) | {"sym_name": _text(name[1:]), "function_type": signature, "sym_visibility": private}
        body = RegionText(parameters, operations)
        return OperationText("func.func", [], [], attrs, [body], signature, self._position(name), None)

    def parameter(self, items: list[Any]) -> tuple[str, Type]:
        return str(items[0]), items[1]

    def operation(self, items: list[Any]) -> OperationText:
        results, name, operands, inherent, regions, attrs, signature, location = items
        attrs = (inherent or {}) | (attrs or {})
        position = self._position(name)
        return OperationText(_text(name), results or [], operands, attrs, regions or [], signature, position, location)

    def plain_result(self, items: list[Any]) -> list[tuple[str, int]]:
        return [(items[0][:-2], 1)]

    def return_operation(self, items: list[Any]) -> OperationText:
        keyword, returned, location = items
        operands = [item for item in returned or () if isinstance(item, str)]
        signature = FunctionType([item for item in returned or () if isinstance(item, Type)], [])
        return OperationText("func.return", [], operands, {}, [], signature, self._position(keyword), location)

    uses_and_types = _all

    def result(self, items: list[Any]) -> tuple[str, int]:
        return str(items[0]), int(items[1] or 1)

    def region(self, items: list[Any]) -> RegionText:
        return RegionText(items[0] or [], items[1])

    def label(self, items: list[Any]) -> Any:
        return items[1]

    def function_type(self, items: list[Any]) -> FunctionType:
        return FunctionType(*items)

    def plain_signature(self, items: list[Any]) -> FunctionType:
        return _plain_signature(str(items[0]))

    def plain_uses(self, items: list[Any]) -> list[str]:
        return [use for use in items[0][1:-1].split(", ") if use]

    def plain_tensor(self, items: list[Any]) -> TensorType:
        return tensor_type_named(str(items[0]))

    def tensor(self, items: list[Any]) -> TensorType:
        start, dtype, *named = items
        plain = TensorType(extents_named(start.removeprefix("tensor<")), dtype)
        if named == [None]:
            return plain
        if TensorType(tuple(named), dtype).erased() != plain:
            raise ValueError("the dims of the encoding do not match the tensor's shape")
        return TensorType(tuple(named), dtype)

    def list_type(self, items: list[Any]) -> ListType:
        return ListType(_require_tensor(items[1]), items[0], items[2] is not None)

    def opaque_type(self, items: list[Any]) -> OpaqueType:
        return OpaqueType(str(items[0]))

    def opaque_element(self, items: list[Any]) -> DType:
        name, subtypes = items
        return dtype_named(f"{name}<{', '.join(map(print_type, subtypes))}>" if subtypes else str(name))

    def scalar_type(self, items: list[Any]) -> DType:
        return dtype_named(str(items[0]))

    def dictionary(self, items: list[Any]) -> Attributes:
        if len(attrs := dict(items)) < len(items):
            raise ValueError("an attribute is given twice")
        return attrs

    def entry(self, items: list[Any]) -> tuple[str, Any]:
        name, value = items
        # An element type that only its dialect knows reads as a type; as an attribute it means the element.
        return _text(name), _as_attribute(value)

    def scalar(self, items: list[Any]) -> Any:
        literal, dtype = items
        if literal.type == "STRING":
            return _text(literal)
        dtype = dtype or {"TRUE": BOOL, "FALSE": BOOL, "FLOAT": F64}.get(literal.type, I64)
        value = literals.scalar(literal, dtype)
        return value.item() if dtype in (BOOL, I64, F64) else value

    def unit(self, items: list[Any]) -> None:
        return None

    def array(self, items: list[Any]) -> tuple[Any, ...]:
        return tuple(map(_as_attribute, items))

    def typed_array(self, items: list[Any]) -> tuple[Any, ...]:
        return tuple(literals.scalar(literal, items[0]).item() for literal in items[1:] if literal is not None)

    def dense(self, items: list[Any]) -> Any:
        return literals.dense(items[0], _require_tensor(items[1]))

    def dense_resource(self, items: list[Any]) -> Any:
        raise ValueError("this constant was left out of the text; print the model again with its constants")

    def stored(self, items: list[Any]) -> Any:
        name, offset, crc, type_ = items
        shape = tuple(dim for dim in _require_tensor(type_).dims() if isinstance(dim, int))
        if not (type_.is_static and type_.dtype.is_numeric):
            raise ValueError("a stored constant needs a static shape and a numeric element type")
        return self._side_files.load(_text(name), int(offset), int(crc, 16), shape, type_.dtype)

    def opaque_tensor(self, items: list[Any]) -> OpaqueTensor:
        type_ = _require_tensor(items[1])
        shape = tuple(dim for dim in type_.dims() if isinstance(dim, int))
        return OpaqueTensor(shape, type_.dtype, bytes.fromhex(items[0][3:-1]))

    def complex_element(self, items: list[Any]) -> tuple[str, str]:
        return items[0], items[1]

    def shape(self, items: list[Any]) -> PartialShape:
        return PartialShape(extents_named(items[0].partition("<")[2][:-1]))

    def function_ref(self, items: list[Any]) -> FunctionRef:
        return FunctionRef(_text(items[0][1:]), *items[1:])

    def dim_negate(self, items: list[Any]) -> Any:
        return -items[0]

    def dim_add(self, items: list[Any]) -> Any:
        return items[0] + items[1]

    def dim_subtract(self, items: list[Any]) -> Any:
        return items[0] - items[1]

    def dim_multiply(self, items: list[Any]) -> Any:
        product = items[0] * items[1]
        if isinstance(product, int) and product.bit_length() > 64:
            raise ValueError("this product does not fit in 64 bits")
        return product

    def dim_integer(self, items: list[Any]) -> int:
        return int(items[0])

    def dim_unknown(self, items: list[Any]) -> dims.Symbol:
        return dims.DYNAMIC

    def dim_symbol(self, items: list[Any]) -> dims.Symbol:
        name = str(items[0])
        if name not in self._symbols:
            self._symbols[name] = dims.Symbol(name, signed=bool(_SIGNED_SYMBOL.match(name)))
        return self._symbols[name]

    def dim_call(self, items: list[Any]) -> dims.Dim:
        if items[0] not in dims.FUNCTIONS:
            raise ValueError(f"'{items[0]}' is not one of {', '.join(dims.FUNCTIONS)}")
        return dims.FUNCTIONS[items[0]](*items[1:])

    def unknown_place(self, items: list[Any]) -> Location:
        return UNKNOWN_LOCATION

    def named_place(self, items: list[Any]) -> Location:
        return Location(_text(items[0]))

    def file_place(self, items: list[Any]) -> Location:
        return Location(file=_text(items[0]), line=int(items[1]), column=int(items[2]))

    def aliased_place(self, items: list[Any]) -> str:
        return str(items[0])


def _items_in(value: Any) -> int:
    """Those that lists and dictionaries hold, however deeply."""
    inner = value.attrs if isinstance(value, FunctionRef) else value
    items = inner.values() if isinstance(inner, dict) else inner if isinstance(inner, tuple) else ()
    return len(items) + sum(map(_items_in, items))


def _as_attribute(value: Any) -> Any:
    return dtype_named(value.name) if isinstance(value, OpaqueType) else value


_reader = _Reader()
_reading = threading.Lock()


@functools.cache
def _parser() -> lark.Lark:
    grammar = resources.files("graphkiln.ir.text").joinpath("grammar.lark").read_text("utf-8")
    return lark.Lark(grammar, parser="lalr", transformer=_reader)


def read_text(text: str, file: str, folder: Folder) -> tuple[list[OperationText], Places]:
    """The top-level operations of `text`, and its location aliases."""
    limits.check("nesting", _depth(text), f"{file}: brackets are {{}} deep")
    with _reading:
        _reader.reset(file, folder)
        interactive: Any = _parser().parse_interactive(text)
        try:
            operations: Any = interactive.resume_parse()
        except lark.UnexpectedInput as error:
            position = Location(file=file, line=max(error.line, 1), column=max(error.column, 1))
            raise InvalidArgumentError(_describe(error), position) from None
        except (ValueError, OverflowError, TypeError) as error:
            token = interactive.lexer_thread.state.last_token
            raise InvalidArgumentError(str(error), _reader._position(token)) from None
        return operations, _reader.places


def _depth(text: str) -> int:
    brackets = _QUOTED.sub("", text).encode(errors="replace").translate(_STEPS, _NOT_BRACKETS)
    return int(np.frombuffer(brackets, np.int8).cumsum(dtype=np.int32).max(initial=0))


def _describe(error: lark.UnexpectedInput) -> str:
    if not isinstance(error, lark.UnexpectedToken):
        return f"syntax error: unexpected character {getattr(error, 'char', '')!r}"
    patterns = {terminal.name: terminal.pattern for terminal in _parser().terminals}
    expected = sorted(
        f"'{patterns[name].value}'" if patterns[name].type == "str" else name.lower().replace("_", " ")
        for name in error.expected
        if name in patterns
    )
    found = "end of file" if error.token.type == "$END" else repr(error.token[:40])
    return f"syntax error: unexpected {found}; expected {', '.join(expected)}"
