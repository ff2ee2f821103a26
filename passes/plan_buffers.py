"""Decides where each value is kept, so that values which are never needed together share memory."""

from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import dataclass

from graphkiln.dialects.loop import arena
from graphkiln.dialects.loop.kernels import ALIAS, BUFFERS, CONSUMES, COPY, KERNEL
from graphkiln.dialects.prim.control import CASE, WHILE
from graphkiln.dialects.prim.sources import CONSTANT
from graphkiln.ir import dims
from graphkiln.ir.core import Function, Module, Operation, Region, Value
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.types import ListType, TensorType, lives_on_host

_ALIGNMENT = 64


@register_pass("plan-buffers")
def plan_buffers(module: Module) -> None:
    """Give each value of a fused function a place in the arena, a growable slot or a result.

    It sets `loop.buffers` and `loop.consumes` on operations, and `loop.arena` and `loop.slots` on the function.
    """
    for function in module.functions.values():
        for op in function.body.walk():
            if op.kind is WHILE:
                _untangle(op.regions[1])
        _Planner().plan(function)


def _source(value: Value) -> Value:
    while alias := value.defined_by(ALIAS):
        value = alias.operands[0]
    return value


def _untangle(body: Region) -> None:
    """Carried values are overwritten one by one, so one that moves to another position is set aside first."""
    end = body.terminator
    operands = list(end.operands)
    for position, value in enumerate(operands):
        if _source(value) in body.arguments and _source(value) is not body.arguments[position]:
            operands[position] = body.insert(Operation(COPY, [value], [value.type], location=end.location), end).result
    end.set_operands(operands)


def _slot_kind(value: Value) -> str:
    """Slots of different kinds hold differently shaped contents, and are never exchanged."""
    if isinstance(value.type, ListType):
        return "list" if value.type.element.dtype.is_numeric else "host"
    return "host" if lives_on_host(value.type) else "tensor"


@dataclass(eq=False)
class _Buffer:
    value: Value
    loop_depth: int
    first: int
    last: int
    place: tuple[str, int] | None = None


class _Planner:
    def __init__(self) -> None:
        self._clock = 0
        self._buffers: dict[Value, _Buffer] = {}
        self._loops: list[list[_Buffer]] = []
        """For each open loop, the buffers from outside it that it reads; they must outlast it."""
        self._times: dict[Operation, int] = {}

    def plan(self, function: Function) -> None:
        for argument in function.arguments:
            if _slot_kind(argument) == "host":
                self._define(argument)
        self._measure(function.body)
        for position, value in enumerate(function.results):
            source = _source(value)
            if source.defined_by(KERNEL) and self._buffers[source].place is None:
                self._buffers[source].place = ("result", position)
        function.attrs["loop.arena"], function.attrs["loop.slots"] = self._assign()
        function.attrs[BUFFERS] = tuple(self._buffers[a].place for a in function.arguments if a in self._buffers)
        for op, time in self._times.items():
            if op.results and op.result in self._buffers and op.kind is not ALIAS:
                op.attrs[BUFFERS] = tuple(self._buffers[result].place for result in op.results)
            if consumed := tuple(i for i in range(len(op.operands)) if self._is_consumed(op, i, time)):
                op.attrs[CONSUMES] = consumed

    def _is_consumed(self, op: Operation, position: int, time: int) -> bool:
        value = op.operands[position]
        last_read = _slot_kind(value) == "list" and value not in op.operands[position + 1 :]
        return last_read and value in self._buffers and self._buffers[value].last == time

    def _define(self, value: Value) -> None:
        self._buffers[value] = _Buffer(value, len(self._loops), self._clock, self._clock)

    def _use(self, value: Value) -> None:
        if buffer := self._buffers.get(value):
            buffer.last = self._clock
            if buffer.loop_depth < len(self._loops):
                self._loops[buffer.loop_depth].append(buffer)

    def _measure(self, region: Region) -> None:
        """Find when each buffer is first and last needed."""
        for op in region:
            self._clock += 1
            self._times[op] = self._clock
            for operand in op.operands:
                self._use(operand)
            if op.kind is ALIAS:
                if op.operands[0] in self._buffers:
                    self._buffers[op.result] = self._buffers[op.operands[0]]
            elif op.kind is not CONSTANT or lives_on_host(op.result.type):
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
        condition, body = op.regions
        self._loops.append([])
        self._buffers.update(zip(condition.arguments, (self._buffers[result] for result in op.results)))
        self._measure(condition)
        # The body's arguments are in the results' buffers too, but the body may use them up: it writes new ones.
        for argument in body.arguments:
            self._define(argument)
            self._buffers[argument].place = ("carried", argument.index)
        self._measure(body)
        self._clock += 1
        for buffer in self._loops.pop():
            buffer.last = self._clock

    def _assign(self) -> tuple[int, tuple[str, ...]]:
        """Returns the size of the arena and the kind of each slot."""
        unplaced = [buffer for buffer in dict.fromkeys(self._buffers.values()) if buffer.place is None]
        sizes = {buffer: size for buffer in unplaced if (size := _static_size(buffer.value)) is not None}
        offsets, arena_bytes = arena.place([arena.Block(size, b.first, b.last) for b, size in sizes.items()])
        for buffer, offset in zip(sizes, offsets):
            buffer.place = ("arena", offset)
        kinds: list[str] = []
        idle: dict[str, list[int]] = defaultdict(list)
        live: list[tuple[int, int]] = []
        for buffer in (buffer for buffer in unplaced if buffer not in sizes):
            while live and live[0][0] < buffer.first:
                _, number = heapq.heappop(live)
                idle[kinds[number]].append(number)
            if not idle[kind := _slot_kind(buffer.value)]:
                idle[kind].append(len(kinds))
                kinds.append(kind)
            buffer.place = ("slot", idle[kind].pop())
            heapq.heappush(live, (buffer.last, buffer.place[1]))
        return arena_bytes, tuple(kinds)


def _static_size(value: Value) -> int | None:
    # Beside an extent of 0 the size is known, but a symbolic extent still needs a buffer that records it.
    if not isinstance(value.type, TensorType) or lives_on_host(value.type) or not value.type.is_static:
        return None
    size = dims.product(value.shape) * value.dtype.size
    return -(-max(size, 1) // _ALIGNMENT) * _ALIGNMENT if isinstance(size, int) else None
