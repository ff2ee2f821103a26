"""Decides where each value is kept, so that values which are never needed together share memory."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Set
from dataclasses import dataclass

from graphkiln.dialects.loop.kernels import (
    ALIAS,
    ARENA,
    BUFFERS,
    CONSUMES,
    COPY,
    KERNEL,
    RELEASE,
    SLOTS,
    arena_bytes,
    needs_kernel,
    slot_kind,
    source_of,
)
from graphkiln.dialects.loop.target import CpuTarget, refuse_other_targets
from graphkiln.dialects.prim.control import CASE, HOST_CALL, WHILE
from graphkiln.dialects.prim.sources import CONSTANT
from graphkiln.ir.core import Function, Module, Operation, Region, Value
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.types import ListType, lives_on_host
from graphkiln.passes.analysis.ownership import LastReads, Ties, delay_updates, operations_in
from graphkiln.passes.loop import arena, tuning


@register_pass("plan-buffers")
def plan_buffers(module: Module, *, borrow: bool = False) -> None:
    """Give each value of a fused function a place in the arena, a growable slot or a result.

    A scatter, a loop or a branch works in the memory of an operand that nothing reads afterwards. With `borrow`, large
    variables are read and updated where the host keeps them.
    It sets `loop.buffers` and `loop.consumes` on operations, and `loop.arena` and `loop.slots` on the function.
    A plan that is there already is made afresh.
    """
    if borrow:
        refuse_other_targets(module, CpuTarget)
    for function in module.functions.values():
        body = function.body
        if loose := next(filter(needs_kernel, operations_in(body)), None):
            raise InvalidArgumentError(
                f"{loose.name} is in no kernel; run pack-weights or tile-contractions, and then fuse", loose.location
            )
        _forget_plan(body)
        delay_updates(body)
        read_only, writable = (_lent(body, how) if borrow else {} for how in ("read_only", "writable"))
        reads = LastReads(body)
        ties = Ties(body, reads, read_only, writable)
        _untangle(body, ties)
        for value in read_only if writable else ():
            _release(value, reads)
        _mark_consumed_lists(body)
        _Planner(ties, read_only.keys() | writable.keys()).plan(function)


def _forget_plan(body: Region) -> None:
    for op in operations_in(body):
        op.attrs.pop(BUFFERS, None)
        op.attrs.pop(CONSUMES, None)
        if op.kind is RELEASE:
            op.erase()


def _lent(body: Region, how: str) -> dict[Value, None]:
    """The results that the host offers to lend in this way, and that are worth it."""
    offers = (op for op in operations_in(body) if op.kind is HOST_CALL and op.attrs.get("lends") == how)
    values = (value for op in offers for value in op.results[: op.attrs.get("handles") or len(op.attrs["variables"])])
    tensors = (value for value in values if slot_kind(value) == "tensor")
    return {value: None for value in tensors if (size := arena_bytes(value)) is None or size > tuning.MOST_BYTES_COPIED}


def _release(value: Value, reads: LastReads) -> None:
    """Give a variable back after its last read, or an update would have to leave that memory alone."""
    assert value.op is not None and value.op.parent is not None
    region = value.op.parent
    last = reads.last_in(region, value) or value.op
    if last is not region.last:
        region.insert(Operation(RELEASE, [value], location=value.op.location), last.next)


def _untangle(body: Region, ties: Ties) -> None:
    """A region's results are overwritten one by one, so a value that lies in another's place is set aside first."""
    for op in [op for op in operations_in(body) if op.kind in (WHILE, CASE)]:
        for region in op.regions[1:] if op.kind is WHILE else op.regions:
            end = region.terminator
            moves = [(ties.home(value), ties.home(result)) for value, result in zip(end.operands, op.results)]
            overwritten = {target for source, target in moves if source is not target}
            end.set_operands(
                [
                    region.insert(Operation(COPY, [value], [value.type], location=end.location), end).result
                    if source in overwritten
                    else value
                    for value, (source, _) in zip(end.operands, moves)
                ]
            )


def _mark_consumed_lists(body: Region) -> None:
    reads = LastReads(body)
    for op in operations_in(body):
        positions = {value: i for i, value in enumerate(op.operands) if isinstance(value.type, ListType)}
        if consumed := sorted(i for value, i in positions.items() if reads.is_last(value, op)):
            op.attrs[CONSUMES] = tuple(consumed)


@dataclass(eq=False)
class _Buffer:
    value: Value
    loop_depth: int
    first: int
    last: int
    place: tuple[str, int] | None = None


class _Planner:
    def __init__(self, ties: Ties, lent: Set[Value]) -> None:
        self._ties = ties
        self._lent = lent
        self._clock = 0
        self._buffers: dict[Value, _Buffer] = {}
        """By the first value that has each."""
        self._loops: list[list[_Buffer]] = []
        """For each open loop, the buffers from outside it that it reads; they must outlast it."""

    def plan(self, function: Function) -> None:
        for argument in function.arguments:
            if slot_kind(argument) == "host":
                self._define(argument)
        self._measure(function.body)
        for position, value in enumerate(function.results):
            if self._only_kernels_write(source_of(value)) and (buffer := self._buffer_of(value)).place is None:
                buffer.place = ("result", position)
        function.attrs[ARENA], function.attrs[SLOTS] = self._assign()
        function.attrs[BUFFERS] = tuple(self._buffers[a].place for a in function.arguments if a in self._buffers)
        for op in operations_in(function.body):
            if op.results and op.kind is not ALIAS and self._ties.home(op.result) in self._buffers:
                op.attrs[BUFFERS] = tuple(self._buffer_of(result).place for result in op.results)

    def _buffer_of(self, value: Value) -> _Buffer:
        return self._buffers[self._ties.home(value)]

    def _only_kernels_write(self, value: Value) -> bool:
        """Then its memory has one size throughout, as a result's must."""
        while value.defined_by(KERNEL) and value in self._ties.previous:
            value = self._ties.previous[value]
        return value.defined_by(KERNEL) is not None

    def _define(self, value: Value) -> None:
        if value not in self._ties.previous:
            self._buffers[value] = _Buffer(value, len(self._loops), self._clock, self._clock)

    def _use(self, value: Value) -> None:
        if buffer := self._buffers.get(self._ties.home(value)):
            buffer.last = self._clock
            if buffer.loop_depth < len(self._loops):
                self._loops[buffer.loop_depth].append(buffer)

    def _measure(self, region: Region) -> None:
        """Find when each buffer is first and last needed."""
        for op in region:
            self._clock += 1
            for operand in op.operands:
                self._use(operand)
            if op.kind is not ALIAS and (op.kind is not CONSTANT or lives_on_host(op.result.type)):
                for result in op.results:
                    self._define(result)
            if op.kind is WHILE:
                self._measure_loop(op)
            elif op.kind is CASE:
                for branch in op.regions:
                    self._measure(branch)
            if op.kind in (WHILE, CASE):
                for result in op.results:
                    self._use(result)

    def _measure_loop(self, op: Operation) -> None:
        self._loops.append([])
        for region in op.regions:
            self._measure(region)
        self._clock += 1
        for buffer in self._loops.pop():
            buffer.last = self._clock

    def _assign(self) -> tuple[int, tuple[str, ...]]:
        """Returns the size of the arena and the kind of each slot."""
        unplaced = [buffer for buffer in self._buffers.values() if buffer.place is None]
        own = (buffer for buffer in unplaced if buffer.value not in self._lent)
        sizes = {buffer: size for buffer in own if (size := arena_bytes(buffer.value)) is not None}
        offsets, total = arena.place([arena.Block(size, b.first, b.last) for b, size in sizes.items()])
        for buffer, offset in zip(sizes, offsets):
            buffer.place = ("arena", offset)
        kinds: list[str] = []
        idle: dict[str, list[int]] = defaultdict(list)
        live: list[tuple[int, int]] = []
        for buffer in (buffer for buffer in unplaced if buffer not in sizes):
            while live and live[0][0] < buffer.first:
                _, number = heapq.heappop(live)
                idle[kinds[number]].append(number)
            if not idle[kind := "lent" if buffer.value in self._lent else slot_kind(buffer.value)]:
                idle[kind].append(len(kinds))
                kinds.append(kind)
            buffer.place = ("lent" if kind == "lent" else "slot", idle[kind].pop())
            heapq.heappush(live, (buffer.last, buffer.place[1]))
        return total, tuple(kinds)
