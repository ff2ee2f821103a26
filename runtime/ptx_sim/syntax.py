"""Reads PTX text into declarations and statements. What an instruction means is decided elsewhere."""

from __future__ import annotations

import math
import re
from collections import ChainMap
from dataclasses import dataclass, field
from typing import NamedTuple

from graphkiln.ir.errors import UnimplementedError
from graphkiln.runtime.ptx_sim.datatypes import TYPES, Type

_NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT = re.compile(r'"[^"\n]*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_HEADER = re.compile(r"\.(version|target|address_size|file)\b([^\n]*)")
_ROUTINE = re.compile(
    rf"(?:\.(?:visible|weak|extern)\s+)*\.(entry|func)\s*(?:\(([^)]*)\))?\s*({_NAME})\s*(?:\(([^)]*)\))?([^{{;]*)([{{;])"
)
_DECLARATION = re.compile(
    r"((?:\.(?:visible|weak|extern|common)\s+)*)\.(reg|param|global|const|shared|local)\s*"
    r"((?:\.\w+\s*(?:\d+\s*)?)+)([^=]*)(?:=(.*))?",
    re.DOTALL,
)
_DECLARATOR = re.compile(rf"({_NAME})\s*(<\d+>)?((?:\s*\[\d*\])*)")
_ITEM = re.compile(rf"\s*(?:(?P<brace>[{{}}])|(?P<label>{_NAME})\s*:(?!:)|\.loc\b[^\n]*|(?P<statement>[^;]*);)")
_INSTRUCTION = re.compile(rf"(?:@\s*(!?{_NAME})\s+)?([a-z][\w.:]*)(.*)", re.DOTALL)
_OPERAND = re.compile(r"\{[^}]*\}|\[[^\]]*\]|\([^)]*\)|[^,\s][^,]*")
_SPACE = re.compile(r"\s*")
_TUNING = re.compile(r"\.(maxntid|reqntid|minnctapersm|maxnreg|noreturn)\b([\d,\s]*)")


class Variable(NamedTuple):
    """A register, a parameter, or memory. `key` differs between variables of one name in different scopes."""

    key: str
    space: str
    type: Type
    size: int
    alignment: int
    is_extern: bool = False
    initial: tuple[str, ...] | None = None


Scope = ChainMap[str, Variable]
"""A family of registers such as `%r<9>` is under `%r<>`."""


class Statement(NamedTuple):
    line: int
    text: str
    guard: str | None
    opcode: str
    operands: list[str]
    scope: Scope


@dataclass
class Routine:
    name: str
    is_entry: bool
    parameters: list[Variable]
    results: list[Variable]
    tuning: dict[str, tuple[int, ...]]
    statements: list[Statement] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)
    """The position of the statement that each label is in front of."""
    jump_tables: dict[str, list[str]] = field(default_factory=dict)


@dataclass
class Source:
    capability: int = 0
    variables: list[Variable] = field(default_factory=list)
    routines: dict[str, Routine] = field(default_factory=dict)


def rejection(line: int, text: str, reason: str) -> UnimplementedError:
    return UnimplementedError(f"the PTX simulator rejects line {line}, `{' '.join(text.split())[:160]}`: {reason}")


def split_operands(text: str) -> list[str]:
    return [operand.strip() for operand in _OPERAND.findall(text)]


def parse(text: str) -> Source:
    return _Parser(_COMMENT.sub(lambda match: " " + "\n" * match[0].count("\n"), text)).module()


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._position = self._counted = self._scopes = 0
        self._line_number = 1

    def _line(self, position: int) -> int:
        self._line_number += self._text.count("\n", self._counted, position)
        self._counted = position
        return self._line_number

    def _at_end(self) -> bool:
        blank = _SPACE.match(self._text, self._position)
        self._position = blank.end() if blank else self._position
        return self._position == len(self._text)

    def module(self) -> Source:
        source, scope, headers = Source(), Scope(), {}
        while not self._at_end():
            line = self._line(self._position)
            if match := _HEADER.match(self._text, self._position):
                headers[match[1]], self._position = match[2].strip(), match.end()
            elif match := _ROUTINE.match(self._text, self._position):
                self._position = match.end()
                if match[6] == "{":
                    source.routines[match[3]] = self._routine(match, scope, line)
            else:
                end = self._text.find(";", self._position)
                end = len(self._text) - 1 if end < 0 else end
                source.variables += self._declare(self._text[self._position : end], scope, "", line)
                self._position = end + 1
        target = re.match(r"sm_(\d+)", headers.get("target", ""))
        if target is None or "version" not in headers or headers.get("address_size") != "64":
            raise rejection(1, self._text[:200], "expected .version, .target sm_N and .address_size 64")
        source.capability = int(target[1])
        return source

    def _declare(self, text: str, scope: Scope, suffix: str, line: int) -> list[Variable]:
        match = _DECLARATION.fullmatch(text.strip())
        if match is None:
            raise rejection(line, text, "it is not a directive that the simulator knows")
        linkage, space, qualifiers, names, initial = match.groups()
        words = re.findall(r"\.(\w+)\s*(\d*)", qualifiers)
        types = [TYPES[word] for word, _ in words if word in TYPES]
        declarators = [_DECLARATOR.fullmatch(name.strip()) for name in names.split(",")]
        unknown = {word for word, _ in words} - {*TYPES, "align", "ptr", "global", "shared", "const", "local"}
        if len(types) != 1 or unknown or not all(declarators):
            raise rejection(line, text, "cannot read this declaration")
        values = None if initial is None else tuple(re.findall(r"[^\s,{}]+", initial))
        alignment = next((int(number) for word, number in words if word == "align" and number), types[0].size)
        variables = []
        for declarator in filter(None, declarators):
            name, family, extents = declarator.groups()
            count = math.prod(int(extent or len(values or ())) for extent in re.findall(r"\[(\d*)\]", extents))
            size, is_extern = count * types[0].size, ".extern" in linkage
            variables.append(Variable(name + suffix, space, types[0], size, alignment, is_extern, values))
            scope[name + "<>" * bool(family)] = variables[-1]
        return variables

    def _new_suffix(self) -> str:
        self._scopes += 1
        return f"@{self._scopes}@"

    def _routine(self, head: re.Match[str], outer: Scope, line: int) -> Routine:
        scope, suffixes = outer.new_child(), [self._new_suffix()]
        results, parameters = (
            [
                v
                for item in (text or "").split(",")
                if item.strip()
                for v in self._declare(item, scope, suffixes[0], line)
            ]
            for text in (head[2], head[4])
        )
        if _TUNING.sub("", head[5]).strip():
            raise rejection(line, head[5], "it is not a directive that the simulator knows")
        tuning = {name: tuple(map(int, re.findall(r"\d+", numbers))) for name, numbers in _TUNING.findall(head[5])}
        routine = Routine(head[3], head[1] == "entry", parameters, results, tuning)
        while suffixes:
            item = _ITEM.match(self._text, self._position)
            if item is None:
                raise rejection(line, head[0], "its body does not end")
            self._position = item.end()
            if item["brace"] == "{":
                scope = scope.new_child()
                suffixes.append(self._new_suffix())
            elif item["brace"]:
                scope = scope.parents
                suffixes.pop()
            elif item["label"]:
                if item["label"] in routine.labels:
                    raise rejection(self._line(item.end()), item["label"], "this label is defined twice")
                routine.labels[item["label"]] = len(routine.statements)
            elif text := item["statement"]:
                self._statement(routine, text, scope, suffixes[-1], self._line(item.start("statement")))
        return routine

    def _statement(self, routine: Routine, text: str, scope: Scope, suffix: str, line: int) -> None:
        if text.startswith(".branchtargets") and routine.labels:
            routine.jump_tables[routine.labels.popitem()[0]] = split_operands(text.removeprefix(".branchtargets"))
        elif text.startswith("."):
            if not text.startswith(".pragma"):
                self._declare(text, scope, suffix, line)
        elif match := _INSTRUCTION.fullmatch(text):
            routine.statements.append(Statement(line, text, match[1], match[2], split_operands(match[3]), scope))
        else:
            raise rejection(line, text, "cannot read this instruction")
