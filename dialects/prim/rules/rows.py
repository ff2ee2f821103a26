"""What the analysis knows of one value: how it relates, in a batch, to the values that each row would give alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Dim


@dataclass(frozen=True)
class Shared:
    """The same whichever rows are in the batch, and however many."""

    is_vacant: bool = False
    """Whether it is a list with nothing stored. That reads as zeros, which fit any arrangement of rows."""


@dataclass(frozen=True)
class Rows:
    """The rows' own values, side by side along `axis`: position `p` there belongs to row `p // run % rows`.

    `run` is None if the value does not vary along the axis, so that any order fits. Of a list, this describes the
    elements.
    """

    axis: int
    run: Dim | None


@dataclass(frozen=True)
class Mixed:
    """Neither of those, because of `culprit`. That matters only if a result or a check comes to depend on it."""

    culprit: Operation
    reason: str
    is_conjunction: bool = False
    """Whether it is the `and` of the rows' own values. An assertion that holds for it holds for each row."""

    def describe(self) -> str:
        return f"{self.culprit.location.describe() or self.culprit.name} {self.reason}"


Fact: TypeAlias = Shared | Rows | Mixed

SHARED = Shared()
VACANT = Shared(is_vacant=True)


class Mixes(Exception):
    """Raised by a rule, with the reason, if the operation at hand does not keep rows apart."""


def aligned(facts: Sequence[Rows]) -> Rows:
    """The one arrangement of values that meet element by element."""
    axes = {fact.axis for fact in facts}
    runs = {fact.run for fact in facts} - {None}
    if len(axes) > 1 or len(runs) > 1:
        raise Mixes("pairs elements of different rows")
    return Rows(axes.pop(), runs.pop() if runs else None)
