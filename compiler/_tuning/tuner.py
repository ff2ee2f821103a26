"""Tunes one planned model."""

from __future__ import annotations

import warnings
from collections.abc import Sequence

from graphkiln._driver import Compiler
from graphkiln._tuning.bench import ModelBench
from graphkiln._tuning.request import Tuning
from graphkiln._tuning.samples import HOW_TO_GIVE, given_arguments, made_up_arguments
from graphkiln._tuning.search import search
from graphkiln.dialects.host.calls import SPECIALIZE
from graphkiln.dialects.loop.target import CpuTarget, required_target
from graphkiln.frontend.ports import Port
from graphkiln.ir.core import Module
from graphkiln.ir.errors import InternalError, InvalidArgumentError, OpError
from graphkiln.passes.loop.tuned import set_schedules, twins_in
from graphkiln.runtime.deadlines import deadline_in

_LONGEST_OVERRUN = 30
"""In seconds. Made-up inputs may keep a loop from ever ending."""


def tune(request: Tuning, compiler: Compiler, ports: Sequence[Port], planned: Module) -> None:
    """Give the module's kernels the winning schedules, and tell the compiler and the request of them."""
    feeds = request.feeds(ports) if callable(request.feeds) else request.feeds
    arguments = made_up_arguments(ports) if feeds is None else given_arguments(ports, feeds)
    target = required_target(planned, CpuTarget)
    twins = twins_in(planned.main, target)
    bench = ModelBench(planned, twins, compiler, arguments, request.seconds)
    try:
        with deadline_in(2 * request.seconds + _LONGEST_OVERRUN if feeds is None else None):
            outcome = request.outcome = search(twins, target, bench)
    except OpError as error:
        if feeds is not None or isinstance(error, InternalError):
            raise
        problem = f"the model fails on the inputs that were made up to tune it, so {HOW_TO_GIVE}: {error.reason}"
        raise InvalidArgumentError(problem, error.location) from None
    if (call := bench.stopped_at) is not None:
        node = next((leaf.node for leaf in call.location.leaves() if leaf.node), call.handler)
        reason = "is compiled for each rank as it runs" if call.handler == SPECIALIZE else "has a side effect"
        warnings.warn(f"only the kernels before '{node}' were tuned, since it {reason}", stacklevel=1)
    elif twins and not outcome.rounds and not bench.has_time():
        warnings.warn(f"{request.seconds:g} s is too short to try any other schedule for this model", stacklevel=1)
    for win in outcome.wins:
        for kernel in win.twins.kernels:
            set_schedules(kernel, win.after)
    compiler.add_tuned(outcome.tuned)
