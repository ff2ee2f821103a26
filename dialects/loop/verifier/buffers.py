"""Checks a function's buffer plan: that each place exists and suits its value, and that no value is lost."""

from __future__ import annotations

import bisect
from collections.abc import Sequence
from typing import Any

from graphkiln.dialects.loop.kernels import (
    ALIAS,
    ARENA,
    ARENA_ALIGNMENT,
    BUFFERS,
    KERNEL,
    SLOTS,
    arena_bytes,
    is_in_kernel,
    slot_kind,
)
from graphkiln.dialects.prim.primitive import require
from graphkiln.dialects.prim.sources import CONSTANT
from graphkiln.ir.core import Function, Operation, Region, Value
from graphkiln.ir.errors import InvalidArgumentError, OpError

_SLOT_KINDS = ("tensor", "list", "host", "lent")
_PLACES = ("arena", "slot", "lent", "result")

_Span = tuple[tuple[str, int], tuple[str, int], Value]
"""Where a value starts and ends, as places."""


def verify_plan(function: Function) -> None:
    """An operation may lack its buffers, since `plan-buffers` can run again."""
    size, slots = function.attrs.get(ARENA, 0), function.attrs.get(SLOTS, ())
    require(type(size) is int and size >= 0, f"{ARENA} must be a number of bytes")
    is_listed = isinstance(slots, tuple) and all(isinstance(kind, str) and kind in _SLOT_KINDS for kind in slots)
    require(is_listed, f"{SLOTS} must list kinds of slot, which are {', '.join(_SLOT_KINDS)}")
    if BUFFERS not in function.attrs and not any(
        BUFFERS in op.attrs for op in function.body.walk() if op.kind.may_bind
    ):
        return
    walk, held = _Walk(function, size, slots), list[_Span]()
    if BUFFERS in function.attrs:
        walk.write(held, [x for x in function.arguments if slot_kind(x) == "host"], function.attrs[BUFFERS])
    walk.region(function.body, held)


def require_whole_plan(function: Function) -> None:
    """For code that is made with no `plan-buffers` before it."""
    advice = "which the pass `plan-buffers` gives it"
    for name in (ARENA, SLOTS, BUFFERS):
        require(name in function.attrs, f"a function needs a {name}, {advice}")
    for op in function.body.walk():
        if op.results and op.kind not in (ALIAS, CONSTANT) and BUFFERS not in op.attrs and not is_in_kernel(op):
            raise InvalidArgumentError(f"{op.name} needs a {BUFFERS}, {advice}", op.location)


class _Walk:
    """Goes once through the function. `held` has the values that are in memory, in the order of their places."""

    def __init__(self, function: Function, size: int, slots: Sequence[str]) -> None:
        self._results, self._size, self._slots = function.results, size, slots
        self._spans: dict[Value, _Span] = {}

    def region(self, region: Region, held: list[_Span]) -> None:
        for op in region:
            try:
                self._operation(op, held)
            except OpError as error:
                error.location = error.location or op.location
                raise

    def _operation(self, op: Operation, held: list[_Span]) -> None:
        if op.kind is ALIAS:
            require(BUFFERS not in op.attrs, f"{op.name} has its operand's buffer, and takes no {BUFFERS}")
            if op.operands[0] in self._spans:
                self._spans[op.result] = self._spans[op.operands[0]]
            return
        for position, span in enumerate(map(self._spans.get, op.operands)):
            at = bisect.bisect_left(held, span[0], key=lambda other: other[0]) if span else 0
            is_kept = span is None or held[at : at + 1] == [span]
            require(is_kept, f"{BUFFERS} lets another value overwrite operand {position} of {op.name} before this use")
        survivors = set(held) if op.regions and op.kind is not KERNEL else None
        for region in op.regions if survivors is not None else ():
            inside = list(held)
            if region.arguments and BUFFERS in op.attrs:
                self.write(inside, region.arguments, op.attrs[BUFFERS])
            self.region(region, inside)
            survivors = {*inside}.intersection(survivors or ())
        if survivors is not None:
            held[:] = [span for span in held if span in survivors]
        if BUFFERS in op.attrs:
            self.write(held, op.results, op.attrs[BUFFERS])

    def write(self, held: list[_Span], values: Sequence[Value], places: Any) -> None:
        is_listed = isinstance(places, tuple) and len(places) == len(values)
        require(is_listed, f"{BUFFERS} must list one place for each of {len(values)} values")
        for value, place in zip(values, places):
            start, end, _ = self._spans[value] = span = (place, self._end_of(value, place), value)
            first = bisect.bisect_right(held, start, key=lambda other: other[1])
            held[first : bisect.bisect_left(held, end, key=lambda other: other[0])] = [span]

    def _end_of(self, value: Value, place: Any) -> tuple[str, int]:
        match place:
            case (str(kind), int(number)) if kind in _PLACES and type(number) is int and number >= 0:
                pass
            case _:
                raise InvalidArgumentError(
                    f"a place in {BUFFERS} is one of {', '.join(_PLACES)} with a number that is not negative;"
                    f" got {list(place) if isinstance(place, tuple) else place!r}"
                )
        if kind == "arena":
            size = arena_bytes(value)
            require(size is not None, "only a numeric tensor of known size can be in the arena")
            require(number % ARENA_ALIGNMENT == 0, f"an offset in the arena must be a multiple of {ARENA_ALIGNMENT}")
            end = number + (size or 0)
            require(end <= self._size, f"this buffer ends at byte {end}, but {ARENA} is {self._size}")
            return kind, end
        if kind == "result":
            require(number < len(self._results), f"the function has no result {number}")
            require(slot_kind(value) == "tensor", "only a numeric tensor can be made in a result's place")
        else:
            wanted = "lent" if kind == "lent" and slot_kind(value) == "tensor" else slot_kind(value)
            require(self._slots[number : number + 1] == (wanted,), f"{SLOTS} has no '{wanted}' slot at {number}")
        return kind, number + 1
