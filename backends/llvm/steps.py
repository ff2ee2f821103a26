"""Turns a long function into a table of steps, where steps that differ only in their numbers share their code.

LLVM takes more than linear time over one function, and about a millisecond for the code around each kernel call.
A step is written in place, like any other code, and is then cut out into `i1 step(cells, row)`. The integers in
which like steps differ come from the `row`, and a value that crosses a step's edge goes through one of the `cells`.
"""

from __future__ import annotations

import bisect
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

from graphkiln.backends.llvm.code import Code, Function
from graphkiln.backends.llvm.values import Val

_TOKEN = re.compile(r"(%[avb][0-9]+|\nb[0-9]+|i64 -?[0-9]+)")
"""A value, a label where it is used or placed, or an integer operand."""
_RUN = "gk.steps"
_CELLS = "%cells"
_AT_THE_START = ""


class _Step(NamedTuple):
    pieces: list[str]
    """Its text, with a token at each odd position."""
    own: dict[str, str]
    borrowed: dict[str, str]
    """For each value from elsewhere, the instruction after which it is in its cell."""


class _Group(NamedTuple):
    """Like steps. Each has a row of numbers: its integers, and then the cells of `crossing`."""

    first: _Step
    crossing: list[str]
    rows: dict[int, list[int]]


class Steps:
    """Code leaves a step at its end, or by a jump to `escape`. Stack memory that a step makes ends with it."""

    def __init__(self, f: Function, escape: str) -> None:
        self._f = f
        self._escape = escape
        self._steps: list[_Step] = []
        self._runs: dict[int, tuple[int, list[_Step]]] = {}
        """Consecutive steps in the code being written, by their line, with the number of names made before them."""
        self._cells: dict[str, int] = {}
        self._types = {argument.ref: argument.type for argument in f.arguments}

    @contextmanager
    def step(self) -> Iterator[None]:
        f, code, runs, names_before = self._f, self._f.code, self._runs, self._f.name_count
        f.code, self._runs = Code(), {}
        yield
        if f.code.lines or self._runs:
            runs.setdefault(len(code.lines), (names_before, []))[1].append(self._cut())
        f.code, self._runs = code, runs

    def finish(self, locate_cells: Callable[[], Val]) -> int:
        """Call when the function is written. Returns how many 64-bit cells it needs."""
        f = self._f
        if not self._runs:
            return 0
        root = self._cut()
        self._write_table()
        f.code = Code()
        f.do(f"{_CELLS} = getelementptr i8, {locate_cells()}, i64 0")
        root.own.update((argument.ref, argument.type) for argument in f.arguments)
        crossing = [name for name in root.own | root.borrowed if name in self._cells]
        self._write(f, root, "".join(root.pieces), {name: str(self._cells[name]) for name in crossing})
        return len(self._cells)

    def _cut(self) -> _Step:
        """The code being written, with a call in the place of each run of steps."""
        f, written, done = self._f, self._f.code.lines, 0
        f.code.lines, starts, calls = [], [], [_AT_THE_START]
        for line, (names_before, steps) in self._runs.items():
            f.code.lines += written[done:line]
            escaped = f.emit(f"call i1 @{_RUN}(ptr {_CELLS}, i64 {len(self._steps)}, i64 {len(steps)})", "i1")
            f.jump(self._escape, escaped)
            self._steps += steps
            starts.append(names_before)
            calls.append(escaped.ref)
            done = line
        pieces, own = _TOKEN.split("\n".join([*f.code.allocas, *f.code.lines, *written[done:]])), f.code.types
        self._types.update(own)
        names = (token for token in dict.fromkeys(pieces[1::2]) if token[1] in "av" and token not in own)
        borrowed = {name: calls[bisect.bisect_left(starts, int(name[2:]))] for name in names}
        for name in borrowed:
            self._cells.setdefault(name, len(self._cells))
        return _Step(pieces, own, borrowed)

    def _grouped(self) -> list[_Group]:
        groups: dict[Hashable, _Group] = {}
        for number, step in enumerate(self._steps):
            tokens = step.pieces[1::2]
            names: dict[str, int] = {}
            uses = tuple([-1 if t[0] == "i" else names.setdefault(t.replace("\n", "%"), len(names)) for t in tokens])
            crossing = [name for name in names if name in self._cells]
            edges = tuple([(names[n], self._types[n], names.get(step.borrowed.get(n, n))) for n in crossing])
            group = groups.setdefault(("\0".join(step.pieces[::2]), uses, edges), _Group(step, crossing, {}))
            group.rows[number] = [int(t[4:]) for t in tokens if t[0] == "i"] + [self._cells[n] for n in crossing]
        return list(groups.values())

    def _write_table(self) -> None:
        """It starts with the place of each step's row, which has its group and the numbers that vary in that."""
        module, table, groups = self._f.module, [0] * len(self._steps), self._grouped()
        for kind, group in enumerate(groups):
            columns = list(zip(*group.rows.values()))
            varying = [i for i, column in enumerate(columns) if len(set(column)) > 1]
            for number, row in group.rows.items():
                table[number] = len(table)
                table += [kind, *(row[i] for i in varying)]
            self._write_group(f"{_RUN}.{kind}", group, [str(column[0]) for column in columns], varying)
        words = ", ".join(f"i64 {word}" for word in table)
        module.globals[f"{_RUN}.table"] = f"private constant [{len(table)} x i64] [{words}]"
        _write_runner(module.define(_RUN, "i1", ["ptr", "i64", "i64"]), len(groups))

    def _write_group(self, name: str, group: _Group, numbers: list[str], varying: Sequence[int]) -> None:
        module, header = self._f.module, f"i1 @{name}(ptr {_CELLS}, ptr %row) #0"
        f = module.functions[name] = Function(module, name, "i1", [], header)
        f.linkage, f.name_count = "internal", self._f.name_count  # the step keeps its names
        for word, column in enumerate(varying, 1):
            numbers[column] = Val(f, "ptr", 1, "%row").word(word).ref
        spelled = iter(numbers)
        pieces = [f"i64 {next(spelled)}" if i % 2 and p[0] == "i" else p for i, p in enumerate(group.first.pieces)]
        self._write(f, group.first, "".join(pieces), dict(zip(group.crossing, spelled)))
        f.code.lines += ["ret i1 false", f"{self._escape}:", "ret i1 true", "end:"]

    def _write(self, f: Function, step: _Step, text: str, cells: dict[str, str]) -> None:
        """Write `text`, with a store after each value that others need and a load of each that it needs."""
        after: dict[str, list[str]] = defaultdict(list)
        for name, cell in cells.items():
            type_, address = self._types[name], f"{name}.cell"
            access = f"store {type_} {name}" if name in step.own else f"{name} = load {type_}"
            anchor = _AT_THE_START if name.startswith("%a") else step.borrowed.get(name, name)
            after[anchor] += [f"{address} = getelementptr i64, ptr {_CELLS}, i64 {cell}", f"{access}, ptr {address}"]
        f.code.lines += after[_AT_THE_START]
        for line in text.split("\n"):
            f.code.lines += [line, *after.get(line.partition(" ")[0], ())]


def _write_runner(f: Function, kinds: int) -> None:
    """`i1 run(cells, first step, count)` says whether a step escaped."""
    (cells, first, count), table = f.arguments, f.symbol(f"{_RUN}.table")
    with f.loop(first, first + count) as number:
        row, labels, done = table.at(table.word(number), "i64"), [f.label() for _ in range(kinds)], f.label()
        cases = " ".join(f"i64 {kind}, label %{label}" for kind, label in enumerate(labels))
        f.code.lines += [f"switch {row.word(0)}, label %{done} [{cases}]", f"{f.label()}:"]
        for kind, label in enumerate(labels):
            f.place(label)
            f.jump(done, ~f.call(f"{_RUN}.{kind}", "i1", cells, row))
            f.ret(1)
        f.place(done)
    f.ret(0)
