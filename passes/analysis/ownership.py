"""Finds where a value is read for the last time, and which results can therefore take over its memory.

Without this a loop that changes one row of a tensor, or passes it through a branch, would copy all of it on each trip.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator

from graphkiln.dialects.loop.kernels import KERNEL, source_of
from graphkiln.dialects.prim.control import CASE, HOST_CALL, WHILE, YIELD
from graphkiln.dialects.prim.lists import LIST_RESIZE, LIST_SET
from graphkiln.dialects.prim.movement import SCATTER
from graphkiln.dialects.prim.scalars import Scalar
from graphkiln.dialects.prim.sources import CONSTANT, DIMS
from graphkiln.dialects.prim.views import ASSUME_SHAPE, BROADCAST, RESHAPE
from graphkiln.ir import dims
from graphkiln.ir.core import Function, Operation, Region, Value
from graphkiln.ir.types import TensorType, lives_on_host


def operations_in(region: Region) -> Iterator[Operation]:
    """As `Region.walk`, but not into kernels, whose values have no memory."""
    for op in region:
        yield op
        for inner in op.regions if op.kind is not KERNEL else ():
            yield from operations_in(inner)


def kernels_in(function: Function) -> list[Operation]:
    return [op for op in operations_in(function.body) if op.kind is KERNEL]


class LastReads:
    """Of the values in one function. An alias counts as its source."""

    def __init__(self, body: Region) -> None:
        self._regions: dict[Value, Region] = {}
        self._last: dict[Region, dict[Value, Operation]] = defaultdict(dict)
        """For each region, its last operation that reads a value, itself or in a region of its own."""
        self._note(body)

    def _note(self, region: Region) -> None:
        self._regions.update(dict.fromkeys(region.arguments, region))
        for op in region:
            for value in map(source_of, op.operands):
                for reader, around in self._readers(value, op):
                    self._last[around][value] = reader
            for inner in op.regions if op.kind is not KERNEL else ():
                self._note(inner)
            self._regions.update(dict.fromkeys(op.results, region))

    def _readers(self, value: Value, op: Operation | None) -> Iterator[tuple[Operation, Region]]:
        """`op` and those around it, each with its region, out to the region that defines `value`."""
        while op is not None and op.parent is not None:
            yield op, op.parent
            op = None if op.parent is self._regions[value] else op.parent.parent

    def last_in(self, region: Region, value: Value) -> Operation | None:
        return self._last[region].get(source_of(value))

    def is_last(self, value: Value, op: Operation) -> bool:
        """Whether nothing reads `value` once `op` has taken it. Each branch of a case may be the last."""
        value = source_of(value)
        for reader, around in self._readers(value, op):
            comes_again = reader.kind is WHILE and any(value in self._last[inner] for inner in reader.regions)
            if comes_again or self._last[around].get(value) is not reader:
                return False
        owner = self._regions[value].parent
        # A function's arguments are its caller's, and a condition's are the body's next.
        return value.op is not None or (owner is not None and self._regions[value] is owner.regions[-1])


def delay_updates(body: Region) -> None:
    """In loops, move each update of a list or a tensor behind the reads of its old value, so that it needs no copy."""
    reads = LastReads(body)
    loops = (op for op in operations_in(body) if op.kind is WHILE)
    for op in dict.fromkeys(op for loop in loops for op in operations_in(loop.regions[1])):
        assert op.parent is not None
        for reader in dict.fromkeys(reads.last_in(op.parent, old) for old in _replaced_by(op)):
            if reader not in (None, op, op.parent.last):
                _move_behind(op, reader, op.parent)


def _replaced_by(op: Operation) -> Iterator[Value]:
    """The values whose memory `op` would like to take over."""
    if op.kind in (LIST_SET, LIST_RESIZE):
        yield op.operands[0]
    elif op.kind is CASE:
        for branch in op.regions:
            yield from (value for inner in branch for value in _replaced_by(inner))
            yield from (value for value in branch.terminator.operands if value.type.dims())
    elif base := scattered_into(op):
        yield base


def _move_behind(update: Operation, reader: Operation | None, region: Region) -> None:
    """Along with what uses its results meanwhile, if all of that can wait. Its own checks can, but not a host call."""
    moved, values, symbols = [update], set(update.results), set(update.binds)
    op, checks = update.next, update.has_effects
    if _calls_host(update):
        return
    while op is not None:
        if checks and _calls_host(op):
            return
        if any(not values.isdisjoint(inner.operands) or (symbols and symbols & inner.symbols()) for inner in op.walk()):
            if op is reader or op.has_effects or op.binds:
                return
            moved.append(op)
            values.update(op.results)
        if op is reader:
            following = op.next
            for delayed in moved:
                region.insert(delayed, following)
            return
        op = op.next


def _calls_host(op: Operation) -> bool:
    return any(inner.kind is HOST_CALL for inner in op.walk())


def scattered_into(op: Operation) -> Value | None:
    """The operand of which a kernel changes some rows."""
    scatter = op.regions[0].terminator.operands[0].defined_by(SCATTER) if op.kind is KERNEL else None
    if scatter is None or (base := scatter.operands[0]).op is not None or base in scatter.operands[1:]:
        return None
    return op.operands[base.index] if len(base.users) == 1 else None


class Ties:
    """`previous` has the tensor whose memory each result takes over.

    The host owns the memory of the values that are `read_only` or `writable`, so it cannot grow.
    """

    def __init__(self, body: Region, reads: LastReads, read_only: Collection[Value], writable: Collection[Value]):
        self.previous: dict[Value, Value] = {}
        self._reads, self._read_only, self._writable = reads, read_only, writable
        self._homes: dict[Value, Value] = {}
        self._visit(body)

    def home(self, value: Value) -> Value:
        """The first value to have the memory that this one has."""
        path = []
        while (earlier := self._homes.get(value := source_of(value))) is not None:
            path.append(value)
            value = earlier
        self._homes.update(dict.fromkeys(path, value))
        return value

    def _visit(self, region: Region) -> None:
        for op in region:
            taken: set[Value] = set()
            if op.kind is KERNEL:
                self._tie(op.result, self._overwritable(op), op, taken)
            elif op.kind is WHILE:
                for result, initial, *arguments in zip(op.results, op.operands, *(r.arguments for r in op.regions)):
                    self._tie(result, [initial], op, taken)
                    self._homes.update(dict.fromkeys(arguments, result))
                for inner in op.regions:
                    self._visit(inner)
            elif op.kind is CASE:
                for branch in op.regions:
                    self._visit(branch)
                for result in op.results:
                    entering = (self._entering(branch, result.index) for branch in op.regions)
                    self._tie(result, [value for value in entering if value is not None], op, taken)

    def _entering(self, branch: Region, position: int) -> Value | None:
        """The value from outside whose memory the branch gives back at this position."""
        value: Value | None = source_of(branch.terminator.operands[position])
        while value is not None and value.op is not None and value.op.parent is branch:
            value = self.previous.get(value)
        return value

    def _overwritable(self, kernel: Operation) -> list[Value]:
        """The operands that a kernel could write its result over. Only a variable gains by it in an elementwise one."""
        (body,), base = kernel.regions, scattered_into(kernel)
        pairs = zip(kernel.operands, body.arguments)
        found = (
            [base] if base else [x for x, a in pairs if self.home(x) in self._writable and _is_read_in_step(a, body)]
        )
        sources = list(map(source_of, kernel.operands)) if found else []
        return [x for x in found if sources.count(source_of(x)) == 1 and x.dtype == kernel.result.dtype]

    def _tie(self, result: Value, candidates: list[Value], op: Operation, taken: set[Value]) -> None:
        for value in map(source_of, candidates):
            is_owned = value.defined_by(CONSTANT) is None and value not in self._read_only
            if is_owned and value not in taken and self._fits(result, value) and self._reads.is_last(value, op):
                taken.add(value)
                self.previous[result] = self._homes[result] = value
                return

    def _fits(self, result: Value, value: Value) -> bool:
        home = self.home(value)
        if not all(isinstance(x.type, TensorType) and not lives_on_host(x.type) for x in (result, home)):
            return False
        same_size = result.defined_by(KERNEL) is not None or dims.product(result.shape) == dims.product(value.shape)
        if home in self._writable:
            return same_size
        is_static = home.tensor_type.is_static  # and so in the arena, where nothing grows
        return is_static == result.tensor_type.is_static and (same_size or not is_static)


def _is_read_in_step(argument: Value, body: Region) -> bool:
    """Whether the kernel reads each element of it only to make the same element of the result."""
    reached = {argument}
    for op in body:
        if isinstance(op.kind, Scalar) or op.kind in (RESHAPE, ASSUME_SHAPE, YIELD):
            reached.update(() if reached.isdisjoint(op.operands) else op.results)
        elif op.kind not in (CONSTANT, DIMS, BROADCAST) or not reached.isdisjoint(op.operands):
            return False
    return True
