"""Finds the operations between a gradient's sources and its outputs, and the values that depend on the sources."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from graphkiln.dialects.gk import CUSTOM_GRADIENT, WATCH, is_differentiable
from graphkiln.dialects.prim.control import CASE, HOST_CALL, WHILE
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.types import STRING, ListType, TensorType
from graphkiln.passes.autodiff.replay import captured_by


def ancestors(values: Iterable[Value]) -> list[Operation]:
    """The operations that `values` depend on, each after those that it takes from."""

    def producers(inputs: Iterable[Value]) -> Iterator[Operation]:
        return (value.op for value in inputs if value.op is not None)

    placed: dict[Operation, None] = {}
    path: list[tuple[Operation | None, Iterator[Operation]]] = [(None, producers(values))]
    while path:
        if (producer := next((op for op in path[-1][1] if op not in placed), None)) is not None:
            path.append((producer, producers(captured_by([producer]) if producer.regions else producer.operands)))
        elif (done := path.pop()[0]) is not None:
            placed[done] = None
    return list(placed)


def before(op: Operation | None) -> set[Operation]:
    """The operations that come before `op` in its region and in those around it."""
    found: set[Operation] = set()
    while op is not None:
        earlier = op.previous
        while earlier is not None:
            found.update(earlier.walk())
            earlier = earlier.previous
        op = op.parent.parent if op.parent is not None else None
    return found


def targets_of(marker: Operation) -> Sequence[Value]:
    return marker.operands[len(marker.results) :][: marker.attrs["targets"]]


def _may_carry(value: Value) -> bool:
    """What the host has packed counts too, so that a gradient that reaches it is an error rather than zero."""
    element = value.type.element if isinstance(value.type, ListType) else value.type
    is_packed = isinstance(element, TensorType) and not element.dtype.is_numeric and element.dtype != STRING
    return is_packed or is_differentiable(element)


class Activity(set[Value]):
    """`variables` has the source that stands for each variable's reads, except for the reads in `too_early`."""

    def __init__(
        self,
        sources: Iterable[Value],
        variables: Mapping[str, Value],
        stops: Iterable[Value],
        too_early: Collection[Operation],
    ) -> None:
        super().__init__(sources)
        self.stops = set(stops)
        self._variables, self._too_early = variables, too_early

    def variable_read_by(self, op: Operation) -> Value | None:
        return None if op in self._too_early else self._variables.get(op.attrs["variable"])

    def spread_through(self, ops: Iterable[Operation]) -> None:
        for op in ops:
            if op.kind is WHILE:
                self._loop(op)
            elif op.kind is CASE:
                for region in op.regions:
                    self.spread_through(region)
                    self._follow(region.terminator.operands, op.results)
            elif self._is_reached(op):
                self.update(result for result in op.results if _may_carry(result) and result not in self.stops)

    def _is_reached(self, op: Operation) -> bool:
        if op.kind is WATCH and "variable" in op.attrs:
            return self.variable_read_by(op) is not None
        if op.kind is HOST_CALL and "variables" in op.attrs:
            return False
        return not self.isdisjoint(targets_of(op) if op.kind is CUSTOM_GRADIENT else op.operands)

    def _follow(self, sources: Sequence[Value], targets: Sequence[Value]) -> bool:
        count = len(self)
        self.update(target for source, target in zip(sources, targets) if source in self)
        return len(self) > count

    def _loop(self, op: Operation) -> None:
        body = op.regions[1]
        self._follow(op.operands, body.arguments)
        self.spread_through(body)
        while self._follow(body.terminator.operands, body.arguments):
            self.spread_through(body)
        self._follow(body.arguments, op.results)
