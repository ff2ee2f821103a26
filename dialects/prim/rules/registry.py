"""The registries of rules, and the builder that rules are written against."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

from graphkiln.dialects.gk import CUSTOM_GRADIENT, GRADIENTS, WATCH, is_differentiable
from graphkiln.dialects.tf.assembly import Input, new_op
from graphkiln.dialects.tf.kinds import data_operands, data_results, op_type_of, resolved_attrs
from graphkiln.dialects.tf.lowering.driver import Lowerer
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Function, Operation, Region, Value
from graphkiln.ir.dims import Dim
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.kinds import RETURN, OpKind

F = TypeVar("F", bound=Callable[..., Any])


class NoDerivativeError(UnimplementedError, LookupError):
    """A gradient reached an op that has none. TensorFlow raises a `LookupError`."""


class CannotVectorize(Exception):
    """The code must run once for each row."""


class Lanes(NamedTuple):
    """A value inside a map. If it is `mapped` it has one more axis, in front; otherwise all rows share it."""

    value: Value
    mapped: bool

    def spread(self, b: RuleBuilder, rows: Dim) -> Value:
        """With the leading axis in either case."""
        return self.value if self.mapped else b.broadcast(self.value, (rows, *self.value.shape))


class Gradient(NamedTuple):
    """What the rule of a TensorFlow op is given. An output that no gradient has reached has None in `dys`."""

    inputs: Sequence[Value]
    outputs: Sequence[Value]
    dys: Sequence[Value | None]
    options: dict[str, Any]

    @property
    def dy(self) -> Value:
        return next(filter(None, self.dys))


class RuleBuilder(Lowerer):
    def nodes(self, op_type: str, *inputs: Input, **attrs: Any) -> list[Value]:
        """Lower a TensorFlow op here, with its own rule for the next derivative. Its operands may be unranked."""
        flat = [value for group in inputs for value in ([group] if isinstance(group, Value) else group)]
        body = Region(value.type for value in flat)
        rest = iter(body.arguments)
        grouped = [next(rest) if isinstance(group, Value) else [next(rest) for _ in group] for group in inputs]
        op = body.insert(new_op(op_type, grouped, attrs, self.location))
        Builder(body).create(RETURN, op.results)
        attach_rule(op)
        return self.lower_body(Function(op_type, body), dict(zip(body.arguments, flat)))

    def node(self, op_type: str, *inputs: Input, **attrs: Any) -> Value:
        return self.nodes(op_type, *inputs, **attrs)[0]

    def slope(self, function: Callable[[Value], Value], x: Value) -> Value:
        """The derivative of an elementwise function, from its primitives. Only the rule of an op may ask for one."""
        watched = self.create(WATCH, [x], [x.type]).result
        y = function(watched)
        operands = [y, self.full(y.shape, 1, y.dtype), watched, watched]
        return self.create(GRADIENTS, operands, [x.type], {"ys": 1, "variables": ("",)}).result


Derivative: TypeAlias = Callable[[RuleBuilder, Operation, Value, int], "Value | None"]
"""`rule(b, op, dy, position)` gives the gradient of one operand; None is zero."""

DERIVATIVES: dict[OpKind, Derivative] = {}
VECTORIZATIONS: dict[OpKind, Callable[..., Value]] = {}
"""`rule(b, rows, *lanes, **attrs)` gives the mapped result. At least one operand is mapped."""
OP_RULES: dict[str, Callable[[RuleBuilder, Gradient], Sequence[Value | None]]] = {}
"""For TensorFlow ops whose gradient is not that of their primitives. Inputs past the end of a rule's list get none."""


def _registrar(table: dict[Any, Any]) -> Callable[..., Callable[[F], F]]:
    def for_keys(*keys: Any) -> Callable[[F], F]:
        def register(function: F) -> F:
            table.update(dict.fromkeys(keys, function))
            return function

        return register

    return for_keys


derivative = _registrar(DERIVATIVES)
vectorizes = _registrar(VECTORIZATIONS)
op_rule = _registrar(OP_RULES)


def attach_rule(op: Operation) -> None:
    """If `op` has a rule of its own, pass its results through a `gk.custom_gradient` that names it."""
    results, operands = data_results(op), data_operands(op)
    if op_type_of(op) not in OP_RULES or op.parent is None or not any(is_differentiable(r.type) for r in results):
        return
    attrs = {"rule": op_type_of(op), "options": resolved_attrs(op), "targets": len(operands)}
    marker = Builder(op.parent, op.next, op.location).create(CUSTOM_GRADIENT, (), [r.type for r in results], attrs)
    for result, marked in zip(results, marker.results):
        result.replace_uses(marked)
    marker.set_operands([*results, *operands])
