"""The ops that hand their operands to functions, for passes that follow a value inside."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

from graphkiln.dialects.tf.kinds import op_type_of
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.core import Function, Module, Operation


class Caller(NamedTuple):
    attributes: tuple[str, ...]
    """Those that name the functions."""
    first_argument: int = 0
    """The operand that is each function's first argument."""
    is_loop: bool = False

    def callees(self, op: Operation) -> list[FunctionRef]:
        return [reference for name in self.attributes for reference in _as_tuple(op.attrs[name])]

    def can_enter(self, op: Operation, module: Module) -> bool:
        """Whether the functions exist and fit the operands. Lowering reports it if they do not."""
        count = len(op.operands) - self.first_argument
        if not all(ref.is_defined and len(module.function(ref.name).arguments) >= count for ref in self.callees(op)):
            return False
        return not self.is_loop or len(module.function(op.attrs["body"].name).results) == len(op.results) == count

    def replace_callees(self, op: Operation, module: Module, make: Callable[[str, FunctionRef], Function]) -> None:
        """Have `op` call `make(attribute, reference)`, which is added to the module, in place of each function."""
        for name in self.attributes:
            new = [replace(ref, name=module.add(make(name, ref)).name) for ref in _as_tuple(op.attrs[name])]
            op.attrs[name] = tuple(new) if isinstance(op.attrs[name], tuple) else new[0]


_CALLERS = {
    **dict.fromkeys(("While", "StatelessWhile", "XlaWhile"), Caller(("cond", "body"), is_loop=True)),
    **dict.fromkeys(("If", "StatelessIf", "XlaIf"), Caller(("then_branch", "else_branch"), 1)),
    **dict.fromkeys(("Case", "StatelessCase"), Caller(("branches",), 1)),
    "batch.enqueue": Caller(("program",)),
    "gk.map": Caller(("body",)),
    "gk.custom_gradient": Caller(("backward",)),
    "batch.call": Caller(("callee",)),
}


def caller_of(op: Operation) -> Caller | None:
    return _CALLERS.get(op_type_of(op) or op.name)


def _as_tuple(references: FunctionRef | tuple[FunctionRef, ...]) -> tuple[FunctionRef, ...]:
    return references if isinstance(references, tuple) else (references,)
