"""The way from a `gk.Amp` to a converted module."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from graphkiln._amp import Amp, op_lists
from graphkiln._precision.guard import Guard
from graphkiln._precision.search import Search
from graphkiln._precision.trials import Judge, PrepareTrial
from graphkiln.dialects.loop.target import Target
from graphkiln.frontend.ports import Port
from graphkiln.ir.core import Module
from graphkiln.passes.tf.auto_mixed_precision import Report, convert, mark_products, warn_of_no_effect
from graphkiln.passes.tf.precision.painting import Policy


def apply_amp(module: Module, amp: Amp, inputs: Sequence[Port], prepare: PrepareTrial | None, target: Target) -> Report:
    """With no `prepare` it is one of a session's runs, many of which have nothing to convert, and so does not warn."""
    policy = Policy(amp.dtype, op_lists(amp), amp.keep_float32, amp.infer_follows_allow, amp.weights_only)
    apply = functools.partial(convert if policy.changes_types else mark_products, policy=policy)
    if prepare is None:
        return apply(module)
    judge, error = Judge(amp, inputs), None
    if not policy.changes_types:
        marks, error = Search(module, policy, judge, prepare).run(target)
        apply = functools.partial(apply, marks=marks)
    elif judge.samples:
        guard = Guard(module, policy, judge, prepare)
        apply, error = functools.partial(apply, guarded=guard.kept), guard.error
    report = apply(module)
    report.error = error
    warn_of_no_effect(module, policy, report)
    return report
