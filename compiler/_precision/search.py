"""Chooses each layer's precision: the fastest whole that is within the tolerance."""

from __future__ import annotations

import bisect
import functools
import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from graphkiln._precision import probes
from graphkiln._precision.calibration import ranges_for
from graphkiln._precision.costs import Costs
from graphkiln._precision.layers import Layer, Survey, survey
from graphkiln._precision.probes import Option
from graphkiln._precision.trials import Judge, PrepareTrial
from graphkiln.dialects.loop.target import Target
from graphkiln.dialects.prim.precisions import FLOAT32, PRECISIONS, Precision
from graphkiln.ir.core import Module
from graphkiln.ir.types import F32
from graphkiln.passes.prim.quantize import other_readers
from graphkiln.passes.tf.auto_mixed_precision import NodeKey, mark_products
from graphkiln.passes.tf.precision.marking import Mark
from graphkiln.passes.tf.precision.painting import Policy

Plan: TypeAlias = Mapping[Layer, Option]
Marks: TypeAlias = dict[NodeKey, Mark]

_HELD_OUT_EVERY = 4
_LEAST_GAIN = 0.1
"""The share of a layer's time that a precision must be expected to save. The model of speed is no better than this."""
_CYCLES_FOR_SHARES, _CYCLES_FOR_BISECTION = 5e10, 4e10
"""What a stage may spend on more samples than its first. A clock would make the outcome depend on the load."""
_MARGIN = 0.95
"""Other samples give a slightly different error, so the search aims below the tolerance."""
_MOST_CHECKS = 4
_LEAST_SHARE = 1e-14


class _Step(NamedTuple):
    plan: Plan
    share: float
    """The sum of its layers' squared errors."""


def choose_precisions(
    module: Module, policy: Policy, judge: Judge, prepare: PrepareTrial, target: Target
) -> tuple[Marks, float | None]:
    """For each node that the lists allow, with the error on the samples if there are any."""
    found = survey(module, policy, prepare, judge.samples[0] if judge.samples else [])
    marks = {key: Mark(FLOAT32.name, reason) for key, reason in found.obstacles.items()}
    if not judge.samples:
        return marks, None
    marks |= dict.fromkeys(found.unseen, Mark(FLOAT32.name, "the samples do not reach it"))
    search = _Search(module, policy, judge, prepare, found, marks)
    return search.run(target)


class _Search:
    def __init__(
        self, module: Module, policy: Policy, judge: Judge, prepare: PrepareTrial, found: Survey, fixed: Marks
    ) -> None:
        self._module, self._policy, self._judge, self._prepare = module, policy, judge, prepare
        self._survey, self._fixed = found, fixed
        count = len(judge.samples)
        held_out = range((count - 1) % _HELD_OUT_EVERY, count, _HELD_OUT_EVERY)[count % _HELD_OUT_EVERY == 1 :]
        self._fitted = [number for number in range(count) if number not in held_out]
        self._options: dict[Layer, list[Option]] = {}
        self._plain: dict[Layer, float] = {}
        """The cycles of each layer in float32."""
        self._shares: dict[tuple[Layer, Precision], float] = {}

    def run(self, target: Target) -> tuple[Marks, float]:
        self._observe()
        costs = Costs(target, self._survey.layers, len(self._fitted))
        for layer in self._survey.layers:
            self._plain[layer] = costs.cycles(layer, FLOAT32)
            if options := self._options_of(layer, costs):
                self._options[layer] = options
        plan: Plan = {layer: options[0] for layer, options in self._options.items()}
        if (error := self._check(plan)) > self._judge.tolerance:
            plan, error = self._trade_off()
        return self._marks(plan), error

    def _observe(self) -> None:
        run = probes.observing(self._survey)
        for number in range(len(self._judge.samples)):
            self._judge.expect(functools.partial(run, records=number in self._fitted))

    def _options_of(self, layer: Layer, costs: Costs) -> list[Option]:
        """Fastest first. Fixed scales need a sample that they can be checked on."""
        if not any(observed.calls for observed in layer.products.values()):
            return []
        policy, activations = self._policy, {op.operands[0] for op in layer.products}
        ranges = None if policy.weights_only else ranges_for(layer.products)
        may_calibrate = ranges is not None and len(self._fitted) < len(self._judge.samples)
        may_store = len(activations) == 1 and bool(other_readers(*activations))
        options = [
            Option(p, ranges[p.is_calibrated] if ranges and p.activations.is_integer else None, costs.cycles(layer, p))
            for p in PRECISIONS.values()
            if _is_asked_for(p, policy) and may_calibrate >= p.is_calibrated and may_store >= p.is_stored
        ]
        options.sort(key=lambda option: option.cycles)
        if policy.mode == "auto":
            return [option for option in options if option.cycles < (1 - _LEAST_GAIN) * self._plain[layer]]
        self._plain[layer] = max(self._plain[layer], options[-1].cycles / (1 - _LEAST_GAIN))
        return options

    def _check(self, plan: Plan) -> float:
        """The error of the real model, on its own target and on all the samples."""
        if not plan:
            return 0.0
        mark_products(module := self._module.clone(), self._policy, self._marks(plan))
        return self._judge.error_of(self._prepare(module).compile(module))

    def _search(self, aim: float) -> tuple[list[_Step], int]:
        """The path, and the first step on it whose error on the fitted samples is at most `aim`."""
        judge, choosing = self._judge, probes.switchable(self._survey, self._options)
        pairs = [(layer, option) for layer, options in self._options.items() for option in options]
        few = self._affordable(_CYCLES_FOR_SHARES / len(pairs))
        for layer, option in pairs:
            self._shares[layer, option.precision] = judge.squared_error_of(choosing({layer: option}), few)
        path = self._path()
        some = self._affordable(_CYCLES_FOR_BISECTION / math.log2(len(path)))

        def passes(step: _Step) -> bool:
            return judge.error_of(choosing(step.plan), some) <= aim

        return path, bisect.bisect(path, False, 1, len(path) - 1, key=passes)

    def _trade_off(self) -> tuple[Plan, float]:
        judge = self._judge
        path, position = self._search(aim := _MARGIN * judge.tolerance)
        for _ in range(_MOST_CHECKS):
            if (error := self._check(path[position].plan)) <= judge.tolerance:
                return path[position].plan, error
            wanted = path[position].share * max(aim / error, 0.5) ** 2
            position = next(later for later in range(position + 1, len(path)) if path[later].share <= wanted)
        return {}, 0.0

    def _affordable(self, cycles: float) -> Sequence[int]:
        return self._fitted[: max(int(cycles / sum(self._plain.values())), 1)]

    def _share(self, layer: Layer, option: Option | None) -> float:
        """Where the samples show no difference, as in a class, fewer bits still count as worse."""
        if option is None:
            return 0.0
        bits = 8 * min(option.precision.activations.size, option.precision.weights.size)
        return min(self._shares[layer, option.precision], 1.0) + _LEAST_SHARE * 2.0**-bits

    def _path(self) -> list[_Step]:
        """Plans from the fastest to float32. Each takes the one step that removes the most error for its cycles."""
        plan = {layer: options[0] for layer, options in self._options.items()}
        steps = [(price, layer, option) for layer in plan for price, option in self._retreats(layer)]
        path = [_Step(plan, sum(itertools.starmap(self._share, plan.items())))]
        for _, layer, option in sorted(steps, key=lambda step: step[0]):
            plan = {other: kept for other, kept in plan.items() if other is not layer}
            plan |= {} if option is None else {layer: option}
            path.append(_Step(plan, sum(itertools.starmap(self._share, plan.items()))))
        return path

    def _retreats(self, layer: Layer) -> list[tuple[float, Option | None]]:
        """The options on the lower convex hull of time and error, each with its price. None is float32."""
        retreats: list[tuple[float, Option | None]] = []
        current: Option | None = self._options[layer][0]
        while current is not None:
            prices = [
                (((option.cycles if option else self._plain[layer]) - current.cycles) / removed, option)
                for option in (*self._options[layer], None)
                if (removed := self._share(layer, current) - self._share(layer, option)) > 0
            ]
            retreats.append(min(prices, key=lambda pair: pair[0]))
            current = retreats[-1][1]
        return retreats

    def _marks(self, plan: Plan) -> Marks:
        marks = dict(self._fixed)
        for layer in self._survey.layers:
            option = plan.get(layer)
            precision, ranges = (option.precision, option.ranges) if option else (FLOAT32, None)
            marks |= dict.fromkeys(layer.nodes, Mark(precision.name, self._reason(layer, option), ranges))
        return marks

    def _reason(self, layer: Layer, option: Option | None) -> str:
        if layer not in self._options:
            is_reached = any(observed.calls for observed in layer.products.values())
            return "no other precision would pay" if is_reached else "the samples do not reach it"
        fastest = self._options[layer][0]
        if option is not fastest:
            alone = self._shares.get((layer, fastest.precision), 0.0) ** 0.5
            return f"the guard found {fastest.precision.name} unsafe (error {alone:.2g} alone)"
        if self._policy.mode != "auto":
            return "on the allow list"
        return f"the fastest, at about {self._plain[layer] / option.cycles:.1f}x float32"


def _is_asked_for(precision: Precision, policy: Policy) -> bool:
    is_weights_only = precision.activations == F32
    if precision == FLOAT32 or (policy.weights_only and not is_weights_only):
        return False
    return policy.mode == "auto" or (precision.name.startswith(policy.mode) and is_weights_only == policy.weights_only)
