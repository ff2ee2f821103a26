"""The fused updates of TensorFlow's dense optimisers."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from graphkiln.dialects.tf.lowering import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import as_scalar
from graphkiln.dialects.tf.ops.variables import update_variables
from graphkiln.ir.core import Value


def _step(b: TfBuilder, handles: Sequence[Value], gradient: Value, rule: Callable[..., Sequence[Value]]) -> None:
    """Set the variable and its slots to `rule(gradient, *values)`."""

    def compute(*values: Value) -> Sequence[Value]:
        clash = ("var and grad do not have the same shape: ", values[0].shape, " and ", gradient.shape)
        return rule(*b.require_same_shape([gradient, *values], *clash))

    update_variables(b, handles, gradient.dtype, gradient.rank, compute)


def _scalars(b: TfBuilder, *values: Value) -> list[Value]:
    return [as_scalar(b, value, "a hyperparameter") for value in values]


@lowers("ResourceApplyGradientDescent")
def gradient_descent(b: TfBuilder, var: Value, rate: Value, gradient: Value) -> None:
    (rate,) = _scalars(b, rate)
    _step(b, [var], gradient, lambda g, x: [b.sub(x, b.mul(g, rate))])


@lowers("ResourceApplyMomentum")
def momentum(
    b: TfBuilder, var: Value, accumulator: Value, rate: Value, gradient: Value, decay: Value, *, use_nesterov: bool
) -> None:
    rate, decay = _scalars(b, rate, decay)

    def rule(g: Value, x: Value, velocity: Value) -> list[Value]:
        velocity = b.add(b.mul(velocity, decay), g)
        change = b.add(b.mul(g, rate), b.mul(b.mul(velocity, decay), rate)) if use_nesterov else b.mul(velocity, rate)
        return [b.sub(x, change), velocity]

    _step(b, [var, accumulator], gradient, rule)


@lowers("ResourceApplyAdam")
def adam(
    b: TfBuilder, var: Value, first: Value, second: Value, beta1_power: Value, beta2_power: Value, rate: Value,
    beta1: Value, beta2: Value, epsilon: Value, gradient: Value, *, use_nesterov: bool,
) -> None:  # fmt: skip
    beta1_power, beta2_power, rate, beta1, beta2, epsilon = _scalars(
        b, beta1_power, beta2_power, rate, beta1, beta2, epsilon
    )
    alpha = b.div(b.mul(rate, b.sqrt(b.sub(1, beta2_power))), b.sub(1, beta1_power))

    def rule(g: Value, x: Value, m: Value, v: Value) -> list[Value]:
        m = b.add(m, b.mul(b.sub(g, m), b.sub(1, beta1)))
        v = b.add(v, b.mul(b.sub(b.mul(g, g), v), b.sub(1, beta2)))
        direction = b.add(b.mul(g, b.sub(1, beta1)), b.mul(beta1, m)) if use_nesterov else m
        return [b.sub(x, b.div(b.mul(direction, alpha), b.add(b.sqrt(v), epsilon))), m, v]

    _step(b, [var, first, second], gradient, rule)
