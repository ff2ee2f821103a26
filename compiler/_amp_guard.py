"""Applies mixed precision to a module, first finding the nodes that spoil its results on the user's samples."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphkiln._amp import Amp, op_lists
from graphkiln._calls.feeds import keys_in_order
from graphkiln.dialects.tf.precision_lists import ALLOW, half_type
from graphkiln.frontend.ports import Port
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Module
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.types import dtype_of
from graphkiln.passes.tf.auto_mixed_precision import Decision, NodeKey, Report, convert, warn_of_no_effect
from graphkiln.passes.tf.precision.painting import Policy
from graphkiln.runtime.feeds import as_feed

CompileTrial: TypeAlias = Callable[[Module], Callable[..., list[Array]]]
"""Compiles a module, using it up, to a function that leaves the model's own state alone."""

MOST_TRIALS = 64


def policy_of(amp: Amp) -> Policy:
    return Policy(half_type(amp.dtype), op_lists(amp), amp.keep_float32, amp.infer_follows_allow)


def apply_amp(module: Module, amp: Amp, inputs: Sequence[Port], trial: CompileTrial | None) -> Report:
    """With no `trial` it is one of a session's runs, many of which have nothing to convert, and so does not warn."""
    policy = policy_of(amp)
    if trial is None:
        return convert(module, policy)
    samples = [_arguments(number, feeds, inputs) for number, feeds in enumerate(amp.samples)]

    def run_samples(candidate: Module) -> list[Array]:
        run = trial(candidate)
        return [result for arguments in samples for result in run(*arguments)]

    guard = _Guard(module, policy, amp.tolerance, run_samples) if samples else None
    report = convert(module, policy, guard.kept if guard else ())
    report.error = guard.errors[report.converted] if guard else None
    warn_of_no_effect(module, policy, report)
    return report


def _arguments(number: int, feeds: Mapping[str, Any], inputs: Sequence[Port]) -> list[Array]:
    try:
        return [as_feed(feeds[key], port.type, port.name) for key, port in zip(keys_in_order(inputs, feeds), inputs)]
    except InvalidArgumentError as error:
        raise InvalidArgumentError(f"sample {number} of mixed precision does not fit: {error.reason}") from None


class _Guard:
    """Starts with every node in float32, and lets ever smaller groups of them go while the tolerance holds.

    Each step is measured on the compiled model, so the outcome is within tolerance wherever the search stops.
    """

    def __init__(
        self, module: Module, policy: Policy, tolerance: float, run_samples: Callable[[Module], list[Array]]
    ) -> None:
        self._module, self._policy, self._tolerance, self._run_samples = module, policy, tolerance, run_samples
        self._expected = run_samples(module.clone())
        self.errors: dict[frozenset[NodeKey], float] = {frozenset(): 0.0}
        candidates = [decision for decision in convert(module.clone(), policy).decisions if decision.converted]
        # What gains most is tried first. Ops of one type tend to fail alike, so they stay together longest.
        candidates.sort(key=lambda node: (policy.lists.get(node.op_type) != ALLOW, node.op_type))
        self.kept = {node.key for node in candidates}
        while candidates:  # a node can be judged only once those that its paint comes from have gone
            before = len(self.kept)
            self._release(candidates)
            candidates = [node for node in candidates if node.key in self.kept and len(self.kept) < before]

    def _release(self, nodes: Sequence[Decision]) -> None:
        groups = deque([nodes])
        while groups and len(self.errors) <= MOST_TRIALS:
            group = groups.popleft()
            trial = self._module.clone()
            converted = convert(trial, self._policy, self.kept - {node.key for node in group}).converted
            if converted not in self.errors:
                self.errors[converted] = self._error_of(trial)
            if self.errors[converted] <= self._tolerance:
                remaining = self.kept - converted
                if convert(self._module.clone(), self._policy, remaining).converted != converted:
                    remaining = self.kept - {node.key for node in group}
                self.kept = remaining
            elif len(group) > 1:
                groups += _halves(group)

    def _error_of(self, module: Module) -> float:
        try:
            results = self._run_samples(module)
        except OpError:  # float32 passed, so a check in the model caught what 16 bits did
            return math.inf
        return max(map(relative_error, results, self._expected), default=0.0)


def _halves(group: Sequence[Decision]) -> list[Sequence[Decision]]:
    borders = [i for i in range(1, len(group)) if group[i].op_type != group[i - 1].op_type]
    cut = min(borders or [len(group) // 2], key=lambda i: abs(2 * i - len(group)))
    return [group[:cut], group[cut:]]


def relative_error(found: Array, expected: Array) -> float:
    """In the L2 norm; for integers, booleans and strings, the share of elements that differ.

    It is infinite if the shapes differ, or if NaNs and infinities are not the same in both.
    """
    if found.shape != expected.shape:
        return math.inf
    if dtype_of(expected.dtype).kind not in "fc":
        return float(np.mean(found != expected)) if expected.size else 0.0
    found, expected = (
        array.astype(np.complex128 if array.dtype.kind == "c" else np.float64) for array in (found, expected)
    )
    finite = np.isfinite(expected)
    if not np.isfinite(found[finite]).all() or not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return math.inf
    distance, size = np.linalg.norm(found[finite] - expected[finite]), np.linalg.norm(expected[finite])
    return float(distance / size) if size else math.inf if distance else 0.0
