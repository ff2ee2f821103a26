"""Chooses each layer's precision: the fastest whole that is within the tolerance."""

from __future__ import annotations

import bisect
import functools
import math
from collections.abc import Callable
from typing import TypeAlias

from graphkiln._precision import probes
from graphkiln._precision.calibration import Calibration
from graphkiln._precision.costs import Costs
from graphkiln._precision.frontier import Frontier, Step
from graphkiln._precision.layers import Layer, Option, Plan, survey
from graphkiln._precision.trials import Judge, PrepareTrial
from graphkiln.dialects.loop.target import Target
from graphkiln.dialects.prim.precisions import FLOAT32, PRECISIONS, Precision
from graphkiln.ir.core import Module
from graphkiln.ir.types import BF16, F16, F32, I8, I16
from graphkiln.passes.prim.quantize import other_readers
from graphkiln.passes.tf.auto_mixed_precision import NodeKey, mark_products
from graphkiln.passes.tf.precision.marking import Mark
from graphkiln.passes.tf.precision.painting import Policy

Marks: TypeAlias = dict[NodeKey, Mark]

_FEWEST_SAMPLES_FOR_FIXED_SCALES = 4
_MANY_ROWS = 32
_LEAST_GAIN, _LEAST_GAIN_IN_ALL, _FEWEST_CYCLES_SAVED = 0.1, 0.15, 1000
"""Shares of a layer's time, and of all the layers'. The model of speed is no better than this."""
_CYCLES_FOR_A_STAGE = 2e10
"""What it may spend, if that is more than one sample takes. A clock would make the outcome depend on the load."""
_MARGIN = 0.9
"""Other samples give a somewhat different error, so the search aims below the tolerance."""
_SURPRISE = 1.5
"""An error so many times the tolerance, on samples that the search had not seen, comes from clamping."""
_ROUNDING_ERROR = 1e-3
"""Two float32 compilations of one model differ by less."""
_MOST_CHECKS = 4
_WEIGHTS = {"int8": I8, "int16": I16, "float16": F16, "bfloat16": BF16}
_UNREACHED = "the samples do not reach it"


class Search:
    """Of every four samples, two give the ranges, one shows what those do to other inputs, and one is held out."""

    def __init__(self, module: Module, policy: Policy, judge: Judge, prepare: PrepareTrial) -> None:
        self._module, self._policy, self._judge, self._prepare = module, policy, judge, prepare
        self._survey = survey(module, policy, prepare, judge.samples[0] if judge.samples else [])
        numbers = range(count := len(judge.samples))
        self._fitted = [n for n in numbers if n % 4 != 3] if count > 3 else list(numbers[: max(count - 1, 1)])
        self._for_ranges = [n for n in self._fitted if n % 4 != 2]
        self._options: dict[Layer, list[Option]] = {}
        self._plain: dict[Layer, float] = {}
        self._shares: dict[tuple[Layer, Precision], float] = {}

    def run(self, target: Target) -> tuple[Marks, float | None]:
        """The nodes that differ from the policy's usual precision, and the error on the samples if there are any."""
        if not self._judge.samples:
            return self._obstructed(), None
        self._observe()
        costs = Costs(target, self._survey.layers, len(self._judge.samples))
        for layer in filter(Layer.was_reached, self._survey.layers):
            self._plain[layer] = costs.cycles(layer, FLOAT32)
            if options := self._options_of(layer, costs):
                self._options[layer] = options
        plan: Plan = {layer: options[0] for layer, options in self._options.items()}
        if not self._pays(plan):
            plan, self._options = {}, {}
        if (error := self._check(plan)) > self._judge.tolerance:
            plan, error = self._trade_off()
        return (self._marks(plan), error) if self._pays(plan) else (self._marks({}), 0.0)

    def _pays(self, plan: Plan) -> bool:
        saved = sum(self._plain[layer] - option.cycles for layer, option in plan.items())
        is_asked_for = self._policy.mode != "auto" or self._policy.weights_only
        return is_asked_for or saved > _LEAST_GAIN_IN_ALL * sum(self._plain.values()) + _FEWEST_CYCLES_SAVED

    def _observe(self) -> None:
        run = probes.observing(self._survey)
        for number in range(len(self._judge.samples)):
            self._judge.expect(functools.partial(run, sample=number if number in self._for_ranges else None))

    def _options_of(self, layer: Layer, costs: Costs) -> list[Option]:
        """Fastest first."""
        policy, found = self._policy, self._calibration(layer)
        may_fix = found is not None and len(self._judge.samples) >= _FEWEST_SAMPLES_FOR_FIXED_SCALES
        may_store = may_fix and bool(other_readers(next(iter(layer.products)).operands[0]))
        options = [
            Option(p, found.ranges(p) if found and p.activations.is_integer else None, costs.cycles(layer, p))
            for p in PRECISIONS.values()
            if _is_asked_for(p, policy, costs) and (may_fix or not p.is_calibrated) and (may_store or not p.is_stored)
        ]
        options.sort(key=lambda option: option.cycles)
        if policy.mode == "auto":
            return [option for option in options if option.cycles < (1 - _LEAST_GAIN) * self._plain[layer]]
        # The user has asked for this type, so float32 counts as the dearest whatever the speeds are.
        self._plain[layer] = max(self._plain[layer], options[-1].cycles / (1 - _LEAST_GAIN))
        return options

    def _calibration(self, layer: Layer) -> Calibration | None:
        """Ranges from a few rows would flatter those very rows, unless other samples are fitted too."""
        found = Calibration.of(layer.products) if layer.reads_one_tensor and not self._policy.weights_only else None
        return found if found and (found.rows >= _MANY_ROWS or self._fitted != self._for_ranges) else None

    def _check(self, plan: Plan) -> float:
        """The error of the real model, on its own target and on all the samples."""
        if not plan:
            return 0.0
        mark_products(module := self._module.clone(), self._policy, self._marks(plan))
        return self._judge.error_of(self._prepare(module).compile(module))

    def _trade_off(self) -> tuple[Plan, float]:
        tolerance, frontier = self._judge.tolerance, Frontier(self._plain, self._shares)
        step, options = self._first_to_pass(frontier), self._options
        for _ in range(_MOST_CHECKS):
            if (error := self._check(step.plan)) <= tolerance:
                return step.plan, error
            wanted = step.share * max(_MARGIN * tolerance / error, 0.25) ** 2
            if error > _SURPRISE * tolerance and any(option.precision.is_calibrated for option in step.plan.values()):
                options = {layer: [o for o in own if not o.precision.is_calibrated] for layer, own in options.items()}
                wanted = step.share
            step = next(step for step in frontier.steps(options) if step.share <= wanted)
        return {}, 0.0

    def _first_to_pass(self, frontier: Frontier) -> Step:
        """Measures each option's share, and then bisects the frontier."""
        judge, choosing = self._judge, probes.switchable(self._survey, self._options)
        pairs = [(layer, option) for layer, options in self._options.items() for option in options]
        if judge.squared_error_of(choosing({}), self._fitted[:1]) > _ROUNDING_ERROR**2:
            # The model has state, so only a new copy gives the expected results again.
            self._shares |= {(layer, option.precision): 0.0 for layer, option in pairs}
            return _first(frontier.steps(self._options), lambda plan: self._check(plan) <= judge.tolerance)
        fastest = choosing({layer: options[0] for layer, options in self._options.items()})
        worst_first = sorted(self._fitted, key=lambda number: -judge.squared_error_of(fastest, [number]))
        few = worst_first[: self._affordable(len(pairs))]
        for layer, option in pairs:
            self._shares[layer, option.precision] = judge.squared_error_of(choosing({layer: option}), few)
        steps = frontier.steps(self._options)
        some = (self._fitted if judge.takes_mean else worst_first)[: self._affordable(math.log2(len(steps)))]
        return _first(steps, lambda plan: judge.error_of(choosing(plan), some) <= _MARGIN * judge.tolerance)

    def _affordable(self, runs: float) -> int:
        """How many samples can have so many runs each."""
        return max(int(_CYCLES_FOR_A_STAGE / (runs * sum(self._plain.values()) + 1)), 1)

    def _obstructed(self) -> Marks:
        return {key: Mark(FLOAT32.name, reason) for key, reason in self._survey.obstacles.items()}

    def _marks(self, plan: Plan) -> Marks:
        marks = self._obstructed() | dict.fromkeys(self._survey.unseen, Mark(FLOAT32.name, _UNREACHED))
        for layer in self._survey.layers:
            option = plan.get(layer)
            precision, ranges = (option.precision, option.ranges) if option else (FLOAT32, None)
            marks |= dict.fromkeys(layer.nodes, Mark(precision.name, self._reason(layer, option), ranges))
        return marks

    def _reason(self, layer: Layer, option: Option | None) -> str:
        if layer not in self._options:
            return "no other precision would pay" if layer.was_reached() else _UNREACHED
        fastest = self._options[layer][0]
        if option is not fastest:
            alone = self._shares.get((layer, fastest.precision), 0.0) ** 0.5
            detail = f" (as {fastest.precision.name}, it alone gives an error of {alone:.2g})" if alone else ""
            return f"the guard found it unsafe{detail}"
        if self._policy.mode != "auto":
            return "within the tolerance"
        return f"the fastest, at about {self._plain[layer] / option.cycles:.1f}x float32"


def _first(steps: list[Step], passes: Callable[[Plan], bool]) -> Step:
    """The fastest step is known to fail, and the last is float32."""
    return steps[bisect.bisect(steps, False, 1, len(steps) - 1, key=lambda step: passes(step.plan))]


def _is_asked_for(precision: Precision, policy: Policy, costs: Costs) -> bool:
    is_weights_only = precision.activations == F32
    if precision == FLOAT32 or (policy.weights_only and not is_weights_only):
        return False
    if policy.mode == "auto":
        return costs.has_use_for(precision)
    return (
        precision.weights == _WEIGHTS[policy.mode]
        and is_weights_only == policy.weights_only
        and not precision.is_paired
    )
