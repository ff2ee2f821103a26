"""Greedy pattern rewriting."""

from __future__ import annotations

from collections import Counter, OrderedDict, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeAlias, TypeVar

from graphkiln.ir.builder import Builder
from graphkiln.ir.core import Operation, Region, Value
from graphkiln.ir.errors import InternalError
from graphkiln.ir.kinds import OpKind
from graphkiln.ir.location import Location

B = TypeVar("B", bound=Builder)
Pattern: TypeAlias = Callable[[B, Operation], Value | Sequence[Value] | None]

_REWRITES_PER_OPERATION = 50


class _Worklist(OrderedDict[Operation, None]):
    """An operation waits once, however many of its operands change meanwhile."""

    def put_last(self, ops: Iterable[Operation]) -> None:
        self.update(dict.fromkeys(ops))

    def put_first(self, ops: Iterable[Operation]) -> None:
        """The last of them comes next."""
        for op in ops:
            self[op] = None
            self.move_to_end(op, last=False)


class PatternSet(Generic[B]):
    """Rewrites filed under the name of the operation that they replace.

    A pattern gets a builder placed just before the operation. It returns the values that replace the operation's
    results, or None, having built nothing, when it does not apply.
    """

    def __init__(self, make_builder: Callable[[Region, Operation, Location], B]) -> None:
        self._make_builder = make_builder
        self._patterns: dict[str, list[Pattern[B]]] = defaultdict(list)

    def on(self, *kinds: OpKind | str) -> Callable[[Pattern[B]], Pattern[B]]:
        """Decorator that files a pattern under these kinds of operation."""

        def add(pattern: Pattern[B]) -> Pattern[B]:
            for kind in kinds:
                self._patterns[kind if isinstance(kind, str) else kind.name].append(pattern)
            return pattern

        return add

    @property
    def names(self) -> set[str]:
        """Those of the patterns, as `apply` counts them."""
        return {pattern.__name__ for patterns in self._patterns.values() for pattern in patterns}

    def apply(self, region: Region) -> Counter[str]:
        """Rewrite until nothing applies, erasing what becomes dead. Returns how often each pattern fired."""
        fired: Counter[str] = Counter()
        pending = _Worklist(dict.fromkeys(region.walk()))
        limit = _REWRITES_PER_OPERATION * len(pending)
        while pending:
            op, _ = pending.popitem(last=False)
            if op.parent is None or _erase_if_dead(op, pending):
                continue
            for pattern in self._patterns.get(op.name, ()):
                if self._rewrite(pattern, op, op.parent, pending):
                    fired[pattern.__name__] += 1
                    if fired.total() > limit:
                        raise InternalError(f"rewrites do not converge; the last was {pattern.__name__}", op.location)
                    break
        return fired

    def _rewrite(self, pattern: Pattern[B], op: Operation, region: Region, pending: _Worklist) -> bool:
        boundary = op.previous
        replacement = pattern(self._make_builder(region, op, op.location), op)
        if replacement is None:
            return False
        pending.put_last(_readers(op))
        # What the pattern built goes first, so that users see it in its simplest form.
        created = op.previous
        while created is not None and created is not boundary:
            # A pattern may have changed anything in the regions that it moved or built.
            pending.put_first(reversed(list(created.walk())) if created.regions else [created])
            created = created.previous
        producers = [operand.op for operand in op.operands if operand.op is not None]
        op.replace_with([replacement] if isinstance(replacement, Value) else replacement)
        pending.put_first(producer for producer in producers if not any(r.users for r in producer.results))
        return True


def _readers(op: Operation) -> Iterator[Operation]:
    """The users of its results. What a region yields is read by the operation that owns the region."""
    for result in op.results:
        for user in result.users:
            yield user
            if user.next is None and user.parent is not None and user.parent.parent is not None:
                yield user.parent.parent


def _erase_if_dead(op: Operation, pending: _Worklist) -> bool:
    if any(result.users for result in op.results) or op.has_effects or op.binds or op.regions:
        return False
    pending.put_first(operand.op for operand in op.operands if operand.op is not None)
    op.erase()
    return True
