"""Decides which schedules to try, and which have won.

LLVM takes far longer than a call, so one round tries a neighbour for every costly kernel at once. A step that has paid
in one kernel is tried early in the others. Hosts drift, so each time counts only against that of the first schedules,
taken just before it. The winners must win again in a last round, since the best of many noisy times flatters.
"""

from __future__ import annotations

import random
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from graphkiln.dialects.loop.schedules import cpu
from graphkiln.dialects.loop.schedules.neighbours import neighbours
from graphkiln.dialects.loop.schedules.records import schedules_of
from graphkiln.dialects.loop.target import CpuTarget
from graphkiln.ir.attributes import Array, attribute_key
from graphkiln.passes.loop.tuned import Twins

_LEAST_SHARE = 0.002
"""Of the time, for a kernel to be worth tuning."""
_CLEAR_WIN = 0.97
"""A schedule must take at most this share of the time of the one that it replaces."""
_HOPED_GAIN = 0.02
"""What a step is expected to save before it has been tried."""

Schedules: TypeAlias = tuple[dict[str, Any], ...]
"""The attribute of each nest of a kernel."""


class Times(NamedTuple):
    """One kernel's cycles in each of several calls, which alternate between two programs."""

    first: Array
    other: Array

    @property
    def usual_ratio(self) -> float:
        return float(np.median(np.maximum(self.other, 1) / np.maximum(self.first, 1)))

    @property
    def sure_ratio(self) -> float:
        """Minima withstand other processes and neighbouring calls withstand drift, so a win must show in both."""
        return max(self.usual_ratio, float(max(self.other.min(), 1) / max(self.first.min(), 1)))


class Bench(Protocol):
    def costs(self) -> Mapping[Twins, float]:
        """Under the first schedules."""

    def has_time(self) -> bool:
        """For another round, and then the last."""

    def compare(self, schedules: Mapping[Twins, Schedules], *, is_last: bool = False) -> Mapping[Twins, Times]:
        """Every kernel under the first schedules, and in a program where some have these instead."""


class Win(NamedTuple):
    twins: Twins
    before: Schedules
    after: Schedules
    share: float
    """Of all kernels' time, before."""
    ratio: float
    """Of its time after to its time before."""


class Outcome(NamedTuple):
    wins: Sequence[Win] = ()
    ratio: float = 1.0
    """Of all kernels' time after to their time before."""
    rounds: int = 0
    tried: int = 0

    @property
    def tuned(self) -> dict[str, Schedules]:
        """As `loop.tuned` holds them."""
        return {win.twins.name: win.after for win in self.wins}


@dataclass
class _Climb:
    """The search for one kernel."""

    twins: Twins
    best: Schedules
    ratio: float = 1.0
    seen: set[Hashable] = field(default_factory=set)

    def untried(self, target: CpuTarget) -> Iterator[tuple[str, Schedules]]:
        self.seen.add(attribute_key(self.best))
        for i, nest in enumerate(self.twins.nests):
            for step, changed in neighbours(self.best[i], nest, cpu.KINDS, target):
                if attribute_key(schedules := (*self.best[:i], changed, *self.best[i + 1 :])) not in self.seen:
                    yield step, schedules


def search(all_twins: Sequence[Twins], target: CpuTarget, bench: Bench) -> Outcome:
    first = {twins: tuple(schedules_of(twins.kernels[0])) for twins in all_twins}
    costs = bench.costs()
    total = sum(costs.values()) or 1
    shares = {twins: cost / total for twins, cost in sorted(costs.items(), key=lambda item: -item[1])}
    climbs = [_Climb(twins, first[twins]) for twins, share in shares.items() if share >= _LEAST_SHARE]
    tries, gains, rounds = Counter[str](), defaultdict[str, float](float), 0
    rng = random.Random()  # breaks ties, so that a second search does not repeat the first
    while bench.has_time():
        trials = []
        for climb in climbs:
            if untried := list(climb.untried(target)):
                rng.shuffle(untried)
                step, schedules = max(untried, key=lambda x: (gains[x[0]] + _HOPED_GAIN) / (tries[x[0]] + 1))
                tries[step] += 1  # at once, so that the next kernel tries another step
                climb.seen.add(attribute_key(schedules))
                trials.append((climb, step, schedules))
        if not trials:
            break
        times = bench.compare({climb.twins: schedules for climb, _, schedules in trials})
        rounds += 1
        for climb, step, schedules in trials:
            if (ratio := times[climb.twins].sure_ratio) <= _CLEAR_WIN * climb.ratio:
                gains[step] += 1 - ratio / climb.ratio
                climb.best, climb.ratio = schedules, ratio
    leaders = {climb.twins: climb.best for climb in climbs if climb.ratio < 1}
    return _confirmed(leaders, first, shares, bench)._replace(rounds=rounds, tried=tries.total())


def _confirmed(
    leaders: Mapping[Twins, Schedules], first: Mapping[Twins, Schedules], shares: Mapping[Twins, float], bench: Bench
) -> Outcome:
    """The whole must gain too: a kernel can win by leaving its result where the next is slow to read it."""
    if not leaders:
        return Outcome()
    times = bench.compare(leaders, is_last=True)
    kept = {twins: schedules for twins, schedules in leaders.items() if times[twins].sure_ratio <= _CLEAR_WIN}
    dropped = leaders.keys() - kept.keys()
    ratio = sum(share * (1 if twins in dropped else times[twins].usual_ratio) for twins, share in shares.items())
    wins = [Win(twins, first[twins], after, shares[twins], times[twins].usual_ratio) for twins, after in kept.items()]
    return Outcome(wins, ratio) if wins and ratio < 1 else Outcome()
