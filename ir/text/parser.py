"""Parses MLIR text: `syntax` reads it into records, and this file resolves their names into a module."""

from __future__ import annotations

from graphkiln.ir.core import Function, Module, Operation, Region, Value
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.kinds import Trait, kind_named
from graphkiln.ir.location import Location
from graphkiln.ir.text.printer import print_type
from graphkiln.ir.text.side_file import Folder
from graphkiln.ir.text.syntax import FunctionType, OperationText, RegionText, read_text
from graphkiln.ir.verifier import verify


def parse_module(text: str, file: str = "<text>", *, folder: Folder = None) -> Module:
    """The verified module that `text` spells. Errors are `InvalidArgumentError`, with line and column.

    `folder` is where the text's file of constants is, if it has one.
    """
    operations, places = read_text(text, file, folder)
    module = Module()
    if len(operations) == 1 and operations[0].name == "builtin.module":
        module.attrs = operations[0].attrs
        operations = [op for region in operations[0].regions for op in region.operations]
    named: dict[Operation, OperationText] = {}
    for op in operations:
        function = _function(op, named)
        if function.name in module.functions:
            raise InvalidArgumentError(f"redefinition of the function @{function.name}", op.position)
        module.functions[function.name] = function
    verify(module)  # while operations still point into the text, so that errors do too
    for operation, source in named.items():
        operation.location = places.resolve(source.location) or operation.location
    return module


def _function(op: OperationText, named: dict[Operation, OperationText]) -> Function:
    name, signature = op.attrs.pop("sym_name", None), op.attrs.pop("function_type", None)
    if op.name != "func.func" or len(op.regions) != 1 or not isinstance(name, str):
        raise InvalidArgumentError(f"expected a function, found {op.name}", op.position)
    private = op.attrs.pop("sym_visibility", None) == "private"
    body = _Scope(named).region(op.regions[0], op.position)
    if body.last is None or Trait.TERMINATOR not in body.last.kind.traits:
        raise InvalidArgumentError(f"the function @{name} must end with return", op.position)
    function = Function(name, body, op.attrs, private)
    if not isinstance(signature, FunctionType) or signature.results != [value.type for value in function.results]:
        raise InvalidArgumentError(f"the returned types differ from those that @{name} declares", body.last.location)
    return function


class _Scope:
    """The value names visible in one function."""

    def __init__(self, named: dict[Operation, OperationText]) -> None:
        self._values: dict[str, list[Value]] = {}
        self._named = named

    def region(self, text: RegionText, position: Location) -> Region:
        region = Region(type_ for _, type_ in text.parameters)
        names = [self._define(name, [value], position) for (name, _), value in zip(text.parameters, region.arguments)]
        # All results are defined before any operand is looked up; the verifier decides where that order is legal.
        for source in text.operations:
            op = region.insert(Operation(kind_named(source.name), (), source.signature.results, source.attrs))
            op.location = source.position
            if source.location is not None:
                self._named[op] = source
            if source.results and sum(count for _, count in source.results) != len(op.results):
                raise InvalidArgumentError(f"the names do not match the {len(op.results)} result types", op.location)
            start = 0
            for name, count in source.results:
                names.append(self._define(name, op.results[start : start + count], op.location))
                start += count
        for op, source in zip(region, text.operations):
            op.set_operands(self._operands(source))
            op.kind.complete(op)
            op.regions = tuple(self.region(inner, source.position) for inner in source.regions)
            for inner in op.regions:
                inner.parent = op
        for name in names:
            del self._values[name]
        return region

    def _define(self, name: str, values: list[Value], position: Location) -> str:
        if name in self._values:
            raise InvalidArgumentError(f"redefinition of {name}", position)
        self._values[name] = values
        return name

    def _operands(self, source: OperationText) -> list[Value]:
        types = source.signature.inputs
        if len(types) != len(source.operands):
            raise InvalidArgumentError(
                f"{len(source.operands)} operands but {len(types)} operand types", source.position
            )
        operands = []
        for use, type_ in zip(source.operands, types):
            name, _, number = use.partition("#")
            values, index = self._values.get(name, ()), int(number or 0)
            if index >= len(values):
                raise InvalidArgumentError(f"use of the undefined value {use}", source.position)
            if values[index].type != type_:
                found, written = print_type(values[index].type), print_type(type_)
                raise InvalidArgumentError(f"{use} has type {found}, but is used as {written}", source.position)
            operands.append(values[index])
        return operands
