"""A module that is handed to LLVM in parts, while the rest of it is still being written."""

from __future__ import annotations

import itertools
import re

from graphkiln.backends.llvm.code import Function, Module

_SYMBOL = re.compile(r"@([\w.]+)")
_LINES_FOR_A_FUNCTION = 20
"""LLVM takes about as long over an empty function as over this many instructions."""


class PartedModule(Module):
    """Nothing is inlined, so the parts make the same code as the whole would. The last has the globals."""

    _taken = 0

    def take_part(self, fewest_lines: int, *, unfinished: Function) -> str | None:
        """The functions that no part has yet, if they are that long. All but `unfinished` must be complete."""
        functions = [f for f in itertools.islice(self.functions.values(), self._taken, None) if f is not unfinished]
        if sum(len(f.code.lines) + _LINES_FOR_A_FUNCTION for f in functions) < fewest_lines:
            return None
        self._taken = len(self.functions)
        return self._text_of(functions, {})

    def take_rest(self, *, unfinished: Function) -> str:
        """With the function that `take_part` has passed over."""
        if not self._taken:
            return self.text()
        functions = dict.fromkeys([unfinished, *itertools.islice(self.functions.values(), self._taken, None)])
        return self._text_of(list(functions), self.globals)

    def _text_of(self, functions: list[Function], globals_: dict[str, str]) -> str:
        parts = [f"@{name} = hidden {definition.partition(' ')[2]}" for name, definition in globals_.items()]
        parts += [f.text().replace("define internal ", "define hidden ", 1) for f in functions]
        text, defined = "\n".join(parts), {*globals_, *(f.name for f in functions)}
        declarations = [self._declaration(name) for name in dict.fromkeys(_SYMBOL.findall(text)) if name not in defined]
        return "\n".join([*declarations, text, f"attributes #0 = {{ nounwind {self._attributes} }}\n"])

    def _declaration(self, name: str) -> str:
        if name in self.globals:
            return f"@{name} = external hidden constant [0 x i8]"
        if f := self.functions.get(name):
            return f"declare hidden {f.returns} @{name}({', '.join(argument.type for argument in f.arguments)}) #0"
        return self._declarations.get(name, "")
