"""Gradients that no primitive's rule gives: those of `gk.custom_gradient`, and of calls to the host."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from graphkiln.dialects.gk import GRADIENTS, WATCH, is_differentiable
from graphkiln.dialects.host.calls import IDENTITY, SPECIALIZE, calls
from graphkiln.dialects.prim.control import YIELD
from graphkiln.dialects.prim.rules.registry import MapValue
from graphkiln.dialects.prim.rules.views import unbroadcast
from graphkiln.dialects.tf.kinds import Effects
from graphkiln.dialects.tf.lowering.gradients import (
    Gradient,
    GradientBuilder,
    NoDerivativeError,
    attach_rule,
    gradient_rules,
)
from graphkiln.ir.attributes import FunctionRef
from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Function, Operation, Region, Value
from graphkiln.ir.types import TensorType
from graphkiln.passes.autodiff.activity import targets_of
from graphkiln.passes.autodiff.replay import body_of, conformed
from graphkiln.passes.autodiff.vectorize import map_rows


def checked(b: GradientBuilder, gradient: Value, value: Value, what: str) -> Value:
    """A gradient that a user gave, which must have the shape of its value."""
    if not isinstance(value.type, TensorType) or value.type.shape is None:
        return gradient
    return b.require_shape(gradient, value.shape, what, " must have the shape of its tensor, ", value.shape)


def of_marker(
    b: GradientBuilder, op: Operation, dys: Sequence[Value | None], expand: Callable[[Region], None]
) -> list[tuple[Value, Value]]:
    """Each target of a `gk.custom_gradient` that gets a gradient, with that gradient."""
    count, targets = len(op.results), targets_of(op)
    given = [slot for slot, dy in enumerate(dys) if dy is not None]
    reached: list[int] = []

    def for_one_row(values: list[Value]) -> list[Value]:
        operands, found = values[: len(op.operands)], dict(zip(given, values[len(op.operands) :]))
        outputs, inputs, own = operands[:count], operands[count:][: len(targets)], [found.get(i) for i in range(count)]
        if "backward" in op.attrs:
            seeds = [dy or b.node("ZerosLike", y) for dy, y in zip(own, outputs)]
            returned = b.call(op.attrs["backward"], [*operands, *seeds])
            reached[:] = op.attrs["returned"]
            return [checked(b, dx, inputs[i], "a custom gradient") for i, dx in zip(reached, returned)]
        gradients = gradient_rules()[op.attrs["rule"]](b, Gradient(inputs, outputs, own, op.attrs["options"]))
        reached[:] = [i for i, (dx, x) in enumerate(zip(gradients, inputs)) if dx and is_differentiable(x.type)]
        return [_fitted(b, dx, inputs[i]) for i, dx in enumerate(gradients) if dx and i in reached]

    def within(levels: Sequence[Sequence[bool]], values: list[Value]) -> list[Value]:
        if not levels:
            return _expanded(b, lambda: for_one_row(values), expand)
        flags = [*levels[0], *(True for _ in given)]
        stacked = map_rows(b, list(map(MapValue, values, flags)), lambda rows: within(levels[1:], rows))
        return [dx if flags[count + i] else b.reduce(dx, [0]) for i, dx in zip(reached, stacked)]

    # A rule reads the marked results, so that the next derivative goes by the rule too.
    gradients = within(op.attrs.get("mapped", ()), [*op.results, *op.operands[count:], *filter(None, dys)])
    return [(targets[i], dx) for i, dx in zip(reached, gradients)]


def _fitted(b: GradientBuilder, dx: Value, x: Value) -> Value:
    if x.tensor_type.shape is None or dx.tensor_type.shape is None:
        return conformed(b, dx, x.type)
    return unbroadcast(b, dx, x.shape)


def _expanded(b: GradientBuilder, build: Callable[[], list[Value]], expand: Callable[[Region], None]) -> list[Value]:
    """What `build` gives, with the gradients and maps that it asks for already in place."""
    region = Region()
    with b.inside(region):
        end = b.create(YIELD, build())
    expand(region)
    results = list(end.operands)
    end.erase()
    for op in region:
        b.region.insert(op, b.before)
    return results


def of_host_call(
    b: GradientBuilder, op: Operation, dys: Sequence[Value | None], active: Collection[Value]
) -> list[tuple[Value, Value]]:
    if calls(op, IDENTITY):
        return [(x, dy) for x, dy in zip(op.operands, dys) if dy is not None]
    if calls(op, SPECIALIZE):
        callee = b.module.function(op.attrs["callee"].name)
        if not any(map(Effects(b.module).of, callee.body)):
            return _of_specialized(b, op, callee, dys, [x for x in op.operands if x in active])
    raise NoDerivativeError(
        "the op has no derivative; put it behind gk.stop_gradient, or give it one with gk.custom_gradient"
    )


def _of_specialized(
    b: GradientBuilder, op: Operation, callee: Function, dys: Sequence[Value | None], wanted: Sequence[Value]
) -> list[tuple[Value, Value]]:
    """Code that waits for a rank or a value has a gradient that waits too: a function that redoes it, then asks."""
    body = callee.body.clone({})
    for inner in body_of(body):
        attach_rule(inner)
    top, sources, pairs = Builder(body, body.first, op.location), [], list(zip(op.operands, body.arguments))
    for argument in (argument for x, argument in pairs if x in wanted):
        watch = top.create(WATCH, (), [argument.type])
        argument.replace_uses(watch.result)
        watch.set_operands([argument])
        sources.append(watch.result)
    end, given = body.terminator, list(filter(None, dys))
    ys = [y for y, dy in zip(end.operands, dys) if dy is not None]
    seeds = [body.add_argument(dy.tensor_type.erased()) for dy in given]
    attrs = {"ys": len(ys), "variables": ("",) * len(sources)}
    request = Builder(body, end, op.location).create(
        GRADIENTS, [*ys, *seeds, *sources, sources[0]], [x.type for x in sources], attrs
    )
    end.set_operands(request.results)
    backward = FunctionRef(b.module.add(Function("specialized_gradient", body, private=True)).name)
    by = (*op.attrs["by"], *("rank" if dy.tensor_type.shape is None else "" for dy in given))
    return list(
        zip(wanted, b.host(SPECIALIZE, [*op.operands, *given], [x.type for x in wanted], callee=backward, by=by))
    )
