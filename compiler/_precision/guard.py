"""Finds the nodes that spoil a model's results in 16 bits."""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence

from graphkiln._precision.trials import Judge, PrepareTrial
from graphkiln.dialects.tf.precision_lists import ALLOW
from graphkiln.ir.core import Module
from graphkiln.passes.tf.auto_mixed_precision import Decision, NodeKey, convert
from graphkiln.passes.tf.precision.marking import unmark
from graphkiln.passes.tf.precision.painting import Policy

MOST_TRIALS = 64


class Guard:
    """Starts with every node in float32, and lets ever smaller groups of them go while the tolerance holds.

    Each step is measured on the compiled model, so the outcome is within tolerance wherever the search stops.
    """

    def __init__(self, module: Module, policy: Policy, judge: Judge, prepare: PrepareTrial) -> None:
        self._module, self._policy, self._judge, self._prepare = module, policy, judge, prepare
        unmark((plain := module.clone()).walk())
        run = prepare(plain).compile(plain)
        for _ in judge.samples:
            judge.expect(run)
        self._errors: dict[frozenset[NodeKey], float] = {frozenset(): 0.0}
        candidates = [decision for decision in convert(module.clone(), policy).decisions if decision.converted]
        # What gains most is tried first. Ops of one type tend to fail alike, so they stay together longest.
        candidates.sort(key=lambda node: (policy.lists.get(node.op_type) != ALLOW, node.op_type))
        self.kept = {node.key for node in candidates}
        while candidates:  # a node can be judged only once those that its paint comes from have gone
            before = len(self.kept)
            self._release(candidates)
            candidates = [node for node in candidates if node.key in self.kept and len(self.kept) < before]
        self.error = self._errors[convert(module.clone(), policy, self.kept).converted]

    def _release(self, nodes: Sequence[Decision]) -> None:
        groups = deque([nodes])
        while groups and len(self._errors) <= MOST_TRIALS:
            group = groups.popleft()
            trial = self._module.clone()
            converted = convert(trial, self._policy, self.kept - {node.key for node in group}).converted
            if converted not in self._errors:
                self._errors[converted] = self._judge.error_of(self._prepare(trial).compile(trial))
            if self._errors[converted] <= self._judge.tolerance:
                remaining = self.kept - converted
                if convert(self._module.clone(), self._policy, remaining).converted != converted:
                    remaining = self.kept - {node.key for node in group}
                self.kept = remaining
            elif len(group) > 1:
                groups += _halves(group)


def _halves(group: Sequence[Decision]) -> list[Sequence[Decision]]:
    borders = [i for i in range(1, len(group)) if group[i].op_type != group[i - 1].op_type]
    cut = min(borders or [len(group) // 2], key=lambda i: abs(2 * i - len(group)))
    return [group[:cut], group[cut:]]
