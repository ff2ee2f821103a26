"""Reverse-mode differentiation: walks primitives backwards, and builds the gradient of each operand from its rule."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TypeAlias

from graphkiln.dialects.gk import CUSTOM_GRADIENT, WATCH, is_differentiable
from graphkiln.dialects.prim import lists, views
from graphkiln.dialects.prim.control import CASE, HOST_CALL, WHILE
from graphkiln.dialects.prim.rules.lists import add_element, unset_like
from graphkiln.dialects.prim.rules.registry import DERIVATIVES
from graphkiln.dialects.tf.lowering.gradients import GradientBuilder
from graphkiln.dialects.tf.ops.containers import lists as tensor_lists
from graphkiln.ir.core import Operation, Region, Value
from graphkiln.ir.errors import OpError
from graphkiln.ir.types import ListType
from graphkiln.passes.autodiff import given_rules
from graphkiln.passes.autodiff.activity import Activity, ancestors, before
from graphkiln.passes.autodiff.replay import body_of, captured_by, conformed
from graphkiln.passes.autodiff.residuals import Residuals, count_iterations

Gradients: TypeAlias = dict[Value, Value]
"""What has reached each value so far. A gradient has the type of its value."""


def differentiate(b: GradientBuilder, request: Operation, expand: Callable[[Region], None]) -> list[Value]:
    """The results of a `gk.gradients`. `expand` applies the transforms in code that a custom gradient adds."""
    count, (*operands, since) = request.attrs["ys"], request.operands
    ys, seeds, rest = operands[:count], operands[count : 2 * count], operands[2 * count :]
    sources, stops = rest[: len(request.results)], rest[len(request.results) :]
    variables = {name: source for name, source in zip(request.attrs["variables"], sources) if name}
    reversal = _Reversal(b, Activity(sources, variables, stops, before(since.op) if variables else ()), expand)
    ops = ancestors(ys)
    reversal.active.spread_through(ops)
    found: Gradients = {}
    for y, seed in zip(ys, seeds):
        reversal.add(found, y, given_rules.checked(b, seed, y, "grad_ys"))
    reversal.sweep(ops, found, keep=set(sources))
    return [found.get(source) or reversal.zeros(source) for source in sources]


class _Reversal:
    def __init__(self, b: GradientBuilder, active: Activity, expand: Callable[[Region], None]) -> None:
        self.b, self.active, self._expand = b, active, expand

    def zeros(self, like: Value) -> Value:
        if isinstance(like.type, ListType):
            return unset_like(self.b, like.type)
        return self.b.node("ZerosLike", like)

    def add(self, found: Gradients, value: Value, gradient: Value | None) -> None:
        if gradient is None or value not in self.active:
            return
        b, gradient = self.b, conformed(self.b, gradient, value.type)
        if value in found and isinstance(value.type, ListType):
            gradient = tensor_lists.add(b, found[value], gradient)
        elif value in found:
            is_ranked = value.tensor_type.shape is not None
            gradient = b.add(found[value], gradient) if is_ranked else b.node("AddV2", found[value], gradient)
        found[value] = conformed(b, gradient, value.type)

    def sweep(
        self, ops: Sequence[Operation], found: Gradients, keep: set[Value] | frozenset[Value] = frozenset()
    ) -> None:
        """Move the gradients in `found` from the results of `ops` to the values that they take from elsewhere."""
        location = self.b.location
        for op in reversed(ops):
            dys = [found.get(y) if y in keep else found.pop(y, None) for y in op.results]
            if any(dys) and self.active.stops.isdisjoint(op.results):
                self.b.location = op.location
                try:
                    self._step(op, dys, found)
                except OpError as error:
                    error.location = error.location or op.location
                    raise
        self.b.location = location

    def _step(self, op: Operation, dys: list[Value | None], found: Gradients) -> None:
        b, dy = self.b, next(filter(None, dys))
        if op.kind is WHILE:
            self._loop(op, dys, found)
        elif op.kind is CASE:
            self._branch(op, dys, found)
        elif op.kind is WATCH:
            source = self.active.variable_read_by(op) if "variable" in op.attrs else op.operands[0]
            if source is not None and source is not op.result:
                self.add(found, source, dy)
        elif op.kind is CUSTOM_GRADIENT:
            for target, gradient in given_rules.of_marker(b, op, dys, self._expand):
                self.add(found, target, gradient)
        elif op.kind is HOST_CALL:
            for operand, gradient in given_rules.of_host_call(b, op, dys, self.active):
                self.add(found, operand, gradient)
        elif op.kind is lists.LIST_GET and (items := op.operands[0]) in found:
            found[items] = add_element(b, found[items], op.attrs["index"], dy)
        else:  # backwards, so that an element of a list's gradient is read before it is cleared in place
            for position, operand in reversed(list(enumerate(op.operands))):
                if operand in self.active:
                    self.add(found, operand, DERIVATIVES[op.kind](b, op, dy, position))

    def _through(self, region: Region, backward: Region, dys: Sequence[Value | None], found: Gradients) -> None:
        ops = body_of(region)
        with self.b.inside(backward):
            for yielded, dy in zip(region.terminator.operands, dys):
                self.add(found, yielded, dy)
            self.sweep(ops, found)

    def _branch(self, op: Operation, dys: Sequence[Value | None], found: Gradients) -> None:
        b, backwards = self.b, [Region() for _ in op.regions]
        reached: list[Gradients] = [{} for _ in op.regions]
        for region, backward, own in zip(op.regions, backwards, reached):
            self._through(region, backward, dys, own)
        outer = list(dict.fromkeys(value for own in reached for value in own))

        def replay(residuals: Residuals, own: Gradients) -> list[Value]:
            replayer = residuals.replay(b)
            return [replayer.value(own[value]) if value in own else self.zeros(value) for value in outer]

        branches = [
            partial(replay, Residuals(b.module, op, region, backward, list(own.values())), own)
            for region, backward, own in zip(op.regions, backwards, reached)
        ]
        for value, gradient in zip(outer, b.case(op.operands[0], branches)):
            self.add(found, value, gradient)
        for backward in backwards:
            backward.clear()

    def _loop(self, op: Operation, dys: Sequence[Value | None], found: Gradients) -> None:
        """A second loop goes back through the iterations, with the gradients of what the first carries or captures."""
        b, body = self.b, op.regions[1]
        splits = self._take_rows_from_lists(op)
        outer_lists = [x for x in captured_by(body) if isinstance(x.type, ListType) and x in self.active]
        outer_lists = [x for x in outer_lists if x not in body.arguments]
        slots = [slot for slot, dy in enumerate(dys) if dy is not None]
        while True:  # until every carried value that gets a gradient hands one to the iteration before
            like = [*(body.terminator.operands[slot] for slot in slots), *outer_lists]
            backward = Region(replace(x.type, vacant=False) if isinstance(x.type, ListType) else x.type for x in like)
            own: Gradients = dict(zip(outer_lists, backward.arguments[len(slots) :]))
            given = dict(zip(slots, backward.arguments))
            self._through(body, backward, [given.get(slot) for slot in range(len(body.arguments))], own)
            if not (more := [x.index for x in body.arguments if x in own and x.index not in slots]):
                break
            slots += more
            backward.clear()
        carried = [*(body.arguments[slot] for slot in slots), *outer_lists]
        with b.inside(backward):
            following = [own.get(x) or self.zeros(x) for x in carried]
        summed = [x for x in own if x not in carried]
        residuals = Residuals(b.module, op, body, backward, [*following, *(own[x] for x in summed)])

        def step(state: list[Value]) -> list[Value]:
            iteration, totals = b.sub(state[0], 1), state[1 + len(carried) :]
            replayer = residuals.replay(b, state[1 : 1 + len(carried)], b.as_dim(iteration))
            sums: Gradients = dict(zip(summed, totals))
            for x in summed:
                self.add(sums, x, replayer.value(own[x]))
            return [iteration, *map(replayer.value, following), *sums.values()]

        initial = [(dys[slot] if slot < len(dys) else None) or self.zeros(op.results[slot]) for slot in slots]
        initial += [found.pop(x) if x in found else self.zeros(x) for x in (*outer_lists, *summed)]
        _, *results = b.while_loop([count_iterations(op), *initial], lambda state: b.gt(state[0], 0), step)
        backward.clear()
        for value, gradient in zip((*(op.operands[slot] for slot in slots), *outer_lists, *summed), results):
            self.add(found, value, gradient)
        self.sweep(splits, found)

    def _take_rows_from_lists(self, loop: Operation) -> list[Operation]:
        """Have the body read rows of outer tensors from lists, so that a step adds to just one row of a gradient.

        `canonicalize` turns the forward reads back into slices.
        """
        body, splits = loop.regions[1], dict[Value, Value]()
        assert loop.parent is not None
        for op in body:
            if op.kind is not views.SLICE or (x := op.operands[0]) not in self.active:
                continue
            is_outer = x.op.parent is not body if x.op else x not in body.arguments
            is_row = (
                op.result.shape == (1, *x.shape[1:]) and not any(op.attrs["start"][1:]) and set(op.attrs["step"]) == {1}
            )
            if is_outer and is_row and is_differentiable(x.type):
                if x not in splits:
                    splits[x] = GradientBuilder(loop.parent, loop, op.location).emit(lists.LIST_SPLIT, x)
                inside = GradientBuilder(body, op, op.location)
                item = inside.emit(
                    lists.LIST_GET, splits[x], index=op.attrs["start"][0], shape=x.shape[1:], dtype=x.dtype
                )
                row = inside.reshape(item, op.result.shape)
                self.active.update((splits[x], item, row))
                op.replace_with([row])
        return [items.op for items in splits.values() if items.op is not None]
