"""The terms of the rules about rows: how a value of a batch relates to those that each row would give alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

from graphkiln.ir import dims
from graphkiln.ir.core import Operation
from graphkiln.ir.dims import Dim, Shape, Symbol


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


Operands: TypeAlias = Sequence[Rows | None]
"""None stands for a shared operand."""

COUNTS_ROWS = "depends on the number of rows"
MOVES_ROWS = "moves elements from row to row"
COMBINES_ROWS = "combines the rows"


def require_apart(holds: bool, reason: str) -> None:
    if not holds:
        raise Mixes(reason)


def of_rows(fact: Rows | None) -> Rows:
    if fact is None:
        raise Mixes(COUNTS_ROWS)
    return fact


def row_axis(shape: Shape, count: Symbol) -> int:
    axes = [axis for axis, extent in enumerate(shape) if count in dims.symbols_of(extent)]
    require_apart(bool(axes), COMBINES_ROWS)
    require_apart(len(axes) == 1, "pairs each row with the others")
    return axes[0]


def require_fixed(values: Sequence[Dim], count: Symbol) -> None:
    require_apart(not any(count in dims.symbols_of(value) for value in values), COUNTS_ROWS)


def side_by_side(op: Operation, operands: Operands, count: Symbol) -> Rows:
    return aligned([of_rows(operand) for operand in operands])


def shifted(op: Operation, operands: Operands, count: Symbol, start: Shape) -> Rows:
    """For a slice or a pad, which must leave the axis of the rows as it is."""
    x, step = of_rows(operands[0]), op.attrs["step"]
    require_apart(
        (start[x.axis], step[x.axis], op.result.shape[x.axis]) == (0, 1, op.operands[0].shape[x.axis]), MOVES_ROWS
    )
    require_fixed((*start, *step), count)
    return x
