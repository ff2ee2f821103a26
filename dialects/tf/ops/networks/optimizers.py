"""The fused updates of TensorFlow's optimisers. One rule serves an optimiser's dense op and its sparse one."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import TypeAlias

from graphkiln.dialects.prim import scalars
from graphkiln.dialects.prim.idioms import for_each, within
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.kinds import resolved_attrs
from graphkiln.dialects.tf.lowering.registry import TfBuilder, lowers
from graphkiln.dialects.tf.ops.common import as_scalar
from graphkiln.dialects.tf.ops.mathematics.arithmetic import sign
from graphkiln.dialects.tf.ops.state.variables import update_variables
from graphkiln.dialects.tf.signatures import Signature, signature_of
from graphkiln.ir.core import Value
from graphkiln.ir.dims import Dim

Update: TypeAlias = Callable[..., Sequence[Value]]
"""`update(b, options, gradient, variable, *slots)` gives the new variable and slots.

`options` has the op's attributes and its scalar operands, under TensorFlow's names for them.
"""


def _apply(b: TfBuilder, *operands: Value, signature: Signature, update: Update) -> None:
    handles = [x for x, argument in zip(operands, signature.inputs) if argument.dtype == dtypes.RESOURCE]
    named = {argument.name: x for x, argument in zip(operands, signature.inputs) if argument.dtype != dtypes.RESOURCE}
    gradient, indices = named.pop("grad", None) or named.pop("delta"), named.pop("indices", None)
    given = {name: b.cast(as_scalar(b, x, name), gradient.dtype) for name, x in named.items()}
    options = SimpleNamespace(**resolved_attrs(b.op), **given)

    def dense(*values: Value) -> Sequence[Value]:
        clash = ("var and grad do not have the same shape: ", values[0].shape, " and ", gradient.shape)
        return update(b, options, *b.require_same_shape([gradient, *values], *clash))

    def sparse(*values: Value) -> Sequence[Value]:
        """One row at a time, so that a row that is named twice takes two steps."""
        tables = b.require_same_shape(values)
        rows = b.require_rank(indices or gradient, 1, what="indices")
        gradients = b.require_shape(gradient, rows.shape + b.require_rank(tables[0], at_least=1).shape[1:])
        b.check(within(b, rows, tables[0].shape[0]), "Index ", rows, " in indices is out of range")

        def step(position: Dim, *tables: Value) -> list[Value]:
            row = b.slice_axis(rows, 0, position, 1)
            new = update(b, options, b.slice_axis(gradients, 0, position, 1), *(b.gather(t, row) for t in tables))
            return [b.scatter(table, row, value) for table, value in zip(tables, new)]

        return for_each(b, rows.shape[0], tables, step)

    update_variables(b, handles, gradient.dtype, gradient.rank, dense if indices is None else sparse)


def _optimizer(*names: str) -> Callable[[Update], Update]:
    def register(update: Update) -> Update:
        for op_type in (f"Resource{form}Apply{name}" for name in names for form in ("", "Sparse")):
            if signature := signature_of(op_type):
                lowers(op_type, signature=signature, update=update)(_apply)
        return update

    return register


def _blend(b: TfBuilder, average: Value, new: Value, decay: Value) -> Value:
    return b.add(average, b.mul(b.sub(new, average), b.sub(1, decay)))


@_optimizer("GradientDescent")
def gradient_descent(b: TfBuilder, o: SimpleNamespace, g: Value, x: Value) -> list[Value]:
    return [b.sub(x, b.mul(g, o.alpha))]


@_optimizer("Momentum")
def momentum(b: TfBuilder, o: SimpleNamespace, g: Value, x: Value, velocity: Value) -> list[Value]:
    velocity = b.add(b.mul(velocity, o.momentum), g)
    change = (
        b.add(b.mul(g, o.lr), b.mul(b.mul(velocity, o.momentum), o.lr)) if o.use_nesterov else b.mul(velocity, o.lr)
    )
    return [b.sub(x, change), velocity]


@_optimizer("KerasMomentum")
def keras_momentum(b: TfBuilder, o: SimpleNamespace, g: Value, x: Value, velocity: Value) -> list[Value]:
    velocity = b.sub(b.mul(velocity, o.momentum), b.mul(g, o.lr))
    return [b.add(x, b.sub(b.mul(velocity, o.momentum), b.mul(g, o.lr)) if o.use_nesterov else velocity), velocity]


@_optimizer("Adam", "AdamWithAmsgrad")
def adam(b: TfBuilder, o: SimpleNamespace, g: Value, x: Value, m: Value, v: Value, *peak: Value) -> list[Value]:
    rate = b.div(b.mul(o.lr, b.sqrt(b.sub(1, o.beta2_power))), b.sub(1, o.beta1_power))
    m, v = _blend(b, m, g, o.beta1), _blend(b, v, b.mul(g, g), o.beta2)
    variances = [v, *(b.max(greatest, v) for greatest in peak)]
    direction = b.add(b.mul(g, b.sub(1, o.beta1)), b.mul(o.beta1, m)) if getattr(o, "use_nesterov", False) else m
    return [b.sub(x, b.div(b.mul(direction, rate), b.add(b.sqrt(variances[-1]), o.epsilon))), m, *variances]


@_optimizer("AdaMax")
def ada_max(b: TfBuilder, o: SimpleNamespace, g: Value, x: Value, m: Value, v: Value) -> list[Value]:
    m, v = _blend(b, m, g, o.beta1), b.max(b.mul(o.beta2, v), b.abs(g))
    return [b.sub(x, b.mul(b.div(o.lr, b.sub(1, o.beta1_power)), b.div(m, b.add(v, o.epsilon)))), m, v]


@_optimizer("Adagrad", "AdagradV2")
def adagrad(b: TfBuilder, o: SimpleNamespace, g: Value, x: Value, squares: Value) -> list[Value]:
    squares = b.add(squares, b.mul(g, g)) if o.update_slots else squares
    return [b.sub(x, b.div(b.mul(g, o.lr), b.add(b.sqrt(squares), getattr(o, "epsilon", 0)))), squares]


@_optimizer("Adadelta")
def adadelta(b: TfBuilder, o: SimpleNamespace, g: Value, x: Value, squares: Value, steps: Value) -> list[Value]:
    squares = _blend(b, squares, b.mul(g, g), o.rho)
    step = b.mul(b.div(b.sqrt(b.add(steps, o.epsilon)), b.sqrt(b.add(squares, o.epsilon))), g)
    return [b.sub(x, b.mul(step, o.lr)), squares, _blend(b, steps, b.mul(step, step), o.rho)]


@_optimizer("RMSProp", "CenteredRMSProp")
def rms_prop(b: TfBuilder, o: SimpleNamespace, g: Value, x: Value, *slots: Value) -> list[Value]:
    means, squares = [_blend(b, mean, g, o.rho) for mean in slots[:-2]], _blend(b, slots[-2], b.mul(g, g), o.rho)
    variance = b.sub(squares, b.mul(means[0], means[0])) if means else squares
    velocity = b.add(b.mul(slots[-1], o.momentum), b.div(b.mul(g, o.lr), b.sqrt(b.add(variance, o.epsilon))))
    return [b.sub(x, velocity), *means, squares, velocity]


@_optimizer("Ftrl", "FtrlV2")
def ftrl(b: TfBuilder, o: SimpleNamespace, g: Value, x: Value, squares: Value, linear: Value) -> list[Value]:
    b.check(b.or_(b.gt(o.lr, 0), b.and_(b.eq(o.lr, 0), o.multiply_linear_by_lr)), "lr is not a positive scalar: ", o.lr)
    b.check(b.and_(b.ge(o.l1, 0), b.ge(o.l2, 0)), "l1 and l2 regularization strength must not be negative")
    b.check(b.le(o.lr_power, 0), "lr_power is not a non-positive scalar: ", o.lr_power)
    grown = b.add(squares, b.mul(g, g))
    before, after = (b.apply(scalars.POW, total, b.neg(o.lr_power)) for total in (squares, grown))
    if hasattr(o, "l2_shrinkage"):
        g = b.add(g, b.mul(b.mul(o.l2_shrinkage, 2), x))
    if o.multiply_linear_by_lr:
        linear = b.add(linear, b.sub(b.mul(g, o.lr), b.mul(b.sub(after, before), x)))
        threshold, curvature = b.mul(o.l1, o.lr), b.add(after, b.mul(b.mul(o.l2, 2), o.lr))
    else:
        linear = b.add(linear, b.sub(g, b.mul(b.div(b.sub(after, before), o.lr), x)))
        threshold, curvature = o.l1, b.add(b.div(after, o.lr), b.mul(o.l2, 2))
    shrunk = b.div(b.sub(b.mul(threshold, sign(b, linear)), linear), curvature)
    return [b.select(b.gt(b.abs(linear), threshold), shrunk, 0), grown, linear]


def _shrunk(b: TfBuilder, x: Value, amount: Value) -> Value:
    return b.mul(sign(b, x), b.max(b.sub(b.abs(x), b.max(amount, 0)), 0))


def _proximal_step(b: TfBuilder, o: SimpleNamespace, g: Value, x: Value, rate: Value) -> Value:
    return b.div(_shrunk(b, b.sub(x, b.mul(g, rate)), b.mul(rate, o.l1)), b.add(b.mul(o.l2, rate), 1))


@_optimizer("ProximalGradientDescent")
def proximal_gradient_descent(b: TfBuilder, o: SimpleNamespace, g: Value, x: Value) -> list[Value]:
    return [_proximal_step(b, o, g, x, o.alpha)]


@_optimizer("ProximalAdagrad")
def proximal_adagrad(b: TfBuilder, o: SimpleNamespace, g: Value, x: Value, squares: Value) -> list[Value]:
    squares = b.add(squares, b.mul(g, g))
    return [_proximal_step(b, o, g, x, b.div(o.lr, b.sqrt(squares))), squares]


@_optimizer("AdagradDA")
def adagrad_da(b: TfBuilder, o: SimpleNamespace, g: Value, x: Value, total: Value, squares: Value) -> list[Value]:
    total, squares = b.add(total, g), b.add(squares, b.mul(g, g))
    curvature = b.add(b.mul(b.mul(o.l2, o.global_step), o.lr), b.sqrt(squares))
    return [b.div(b.mul(b.neg(o.lr), _shrunk(b, total, b.mul(o.l1, o.global_step))), curvature), total, squares]


@_optimizer("AddSign", "PowerSign")
def sign_descent(b: TfBuilder, o: SimpleNamespace, g: Value, x: Value, m: Value) -> list[Value]:
    m = b.add(b.mul(m, o.beta), b.mul(g, b.sub(1, o.beta)))
    agreement = b.mul(o.sign_decay, b.mul(sign(b, g), sign(b, m)))
    scale = b.add(o.alpha, agreement) if hasattr(o, "alpha") else b.exp(b.mul(o.logbase, agreement))
    return [b.sub(x, b.mul(b.mul(o.lr, scale), g)), m]
