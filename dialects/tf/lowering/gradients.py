"""The registry of gradients of the TensorFlow ops for which that of their primitives will not do.

It would differ from TensorFlow's at a kink, multiply an infinity by zero in a branch not taken, or be far more work.
Each rule stands beside its op's lowering.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from graphkiln.dialects.gk import CUSTOM_GRADIENT, is_differentiable
from graphkiln.dialects.prim.rules.registry import RuleBuilder, registrar
from graphkiln.dialects.tf.assembly import Input, new_op
from graphkiln.dialects.tf.kinds import data_operands, data_results, op_type_of, resolved_attrs
from graphkiln.dialects.tf.lowering.driver import Lowerer
from graphkiln.dialects.tf.lowering.registry import lowerings
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Function, Operation, Region, Value
from graphkiln.ir.errors import UnimplementedError
from graphkiln.ir.kinds import RETURN


class NoDerivativeError(UnimplementedError, LookupError):
    """A gradient reached an op that has none. TensorFlow raises a `LookupError`."""


class Gradient(NamedTuple):
    """What the rule of a TensorFlow op is given. An output that no gradient has reached has None in `dys`."""

    inputs: Sequence[Value]
    outputs: Sequence[Value]
    dys: Sequence[Value | None]
    options: dict[str, Any]

    @property
    def dy(self) -> Value:
        return next(filter(None, self.dys))


class GradientBuilder(Lowerer, RuleBuilder):
    """What every rule builds with. Those of TensorFlow's ops may use other such ops."""

    def digamma(self, x: Value) -> Value:
        return self.node("Digamma", x)

    def div_no_nan(self, x: Value, y: Value) -> Value:
        return self.node("DivNoNan", x, y)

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


Gradients: TypeAlias = Sequence[Value | None]
"""One for each input, which may be in the broadcast shape. Inputs past the end get none."""
GradientRule: TypeAlias = Callable[[GradientBuilder, Gradient], Gradients]

_RULES: dict[str, GradientRule] = {}
gradient_of = registrar(_RULES)


def gradient_rules() -> Mapping[str, GradientRule]:
    """Every rule, by op type."""
    lowerings()
    return _RULES


def by_slope(op_type: str, slope: Callable[[GradientBuilder, Value, Value], Value]) -> None:
    """`slope(b, x, y)` is the derivative of a function of one real number."""
    _RULES[op_type] = lambda b, g: [b.mul(g.dy, slope(b, g.inputs[0], g.outputs[0]))]


def from_result(op_type: str, gradient: Callable[[GradientBuilder, Value, Value], Value]) -> None:
    """For `gradient(b, dy, y)`. An activation's result tells its slope, so its operand need not be kept."""
    _RULES[op_type] = lambda b, g: [gradient(b, g.dy, g.outputs[0])]


def attach_rule(op: Operation) -> None:
    """If `op` has a rule of its own, pass its results through a `gk.custom_gradient` that names it."""
    results, operands = data_results(op), data_operands(op)
    if (
        op_type_of(op) not in gradient_rules()
        or op.parent is None
        or not any(is_differentiable(r.type) for r in results)
    ):
        return
    attrs = {"rule": op_type_of(op), "options": resolved_attrs(op), "targets": len(operands)}
    marker = Builder(op.parent, op.next, op.location).create(CUSTOM_GRADIENT, (), [r.type for r in results], attrs)
    for result, marked in zip(results, marker.results):
        result.replace_uses(marked)
    marker.set_operands([*results, *operands])
