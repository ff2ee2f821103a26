"""The registries of rules, and the builder that rules are written against."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias, TypeVar

from graphkiln.dialects.prim.builder import PrimBuilder
from graphkiln.dialects.prim.rules.rows import Fact, Operands
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim, Symbol
from graphkiln.ir.kinds import OpKind

F = TypeVar("F", bound=Callable[..., Any])


class CannotVectorize(Exception):
    """The code must run once for each row."""


class RuleBuilder(PrimBuilder):
    """Primitives, and the two functions that derivatives need whose own derivative is not that of their primitives."""

    def digamma(self, x: Value) -> Value:
        raise NotImplementedError

    def div_no_nan(self, x: Value, y: Value) -> Value:
        """`x / y`, but 0 where `y` is."""
        raise NotImplementedError


class MapValue(NamedTuple):
    """A value inside a map. If it is `mapped` it has one more axis, in front; otherwise all rows share it."""

    value: Value
    mapped: bool

    def spread(self, b: PrimBuilder, rows: Dim) -> Value:
        """With the leading axis in either case."""
        return self.value if self.mapped else b.broadcast(self.value, (rows, *self.value.shape))


Derivative: TypeAlias = Callable[[RuleBuilder, Operation, Value, int], "Value | None"]
"""`rule(b, op, dy, position)` gives the gradient of one operand; None is zero."""

DERIVATIVES: dict[OpKind, Derivative] = {}
VECTORIZATIONS: dict[OpKind, Callable[..., Value]] = {}
"""`rule(b, rows, *operands, **attrs)` gives the mapped result. At least one operand is mapped."""
ROW_RULES: dict[OpKind, Callable[[Operation, Operands, Symbol], Fact]] = {}
"""`rule(op, operands, count)` says where the result has a batch's `count` rows. A primitive without one mixes them.

It runs only if no operand is mixed, and the operation involves the rows. The analysis then checks that the result's
shape has the number of rows in the axis that the rule named, and nowhere else.
"""


def registrar(table: dict[Any, Any]) -> Callable[..., Callable[[F], F]]:
    def for_keys(*keys: Any) -> Callable[[F], F]:
        def register(function: F) -> F:
            table.update(dict.fromkeys(keys, function))
            return function

        return register

    return for_keys


derivative = registrar(DERIVATIVES)
vectorizes = registrar(VECTORIZATIONS)
places_rows = registrar(ROW_RULES)
