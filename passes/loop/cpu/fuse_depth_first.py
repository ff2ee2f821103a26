"""The `fuse-depth-first` pass."""

from __future__ import annotations

import itertools
import math

from graphkiln.dialects.loop.contractions import ANCHORS
from graphkiln.dialects.loop.kernels import ALIAS, BAND_BYTES, KERNEL, STAGE, outline, source_of
from graphkiln.dialects.loop.lines import Lines
from graphkiln.dialects.loop.nests import listed_nests, nests_in
from graphkiln.dialects.loop.schedules.cpu import Map
from graphkiln.dialects.loop.schedules.records import SCHEDULE
from graphkiln.dialects.loop.target import CpuTarget, required_target
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.dims import Shape
from graphkiln.ir.pass_manager import register_pass
from graphkiln.passes.loop.cpu import schedule, tuning


@register_pass("fuse-depth-first")
def fuse_depth_first(module: Module, *, cache_bytes: int = 0) -> None:
    """Make kernels that hand on large images the stages of one kernel, which takes a band of lines through them all.

    What passes between the stages then stays in a thread's L2 cache, whose size `cache-bytes` overrides. A stage is
    a matmul, a convolution, or a map such as a pad or a pool. Only the last one's result may be used elsewhere.
    """
    target = required_target(module, CpuTarget)
    for function in module.functions.values():
        _Grouper(target, cache_bytes or target.l2_bytes).visit(function.body)


class _Grouper:
    def __init__(self, target: CpuTarget, cache_bytes: int) -> None:
        self._target, self._cache_bytes = target, cache_bytes

    def visit(self, region: Region) -> None:
        order = {op: position for position, op in enumerate(region)}
        for op in reversed(order):
            if op.kind is not KERNEL:
                for inner in op.regions if op.parent is region else ():
                    self.visit(inner)
            elif op.parent is region and self._large_sources(op, order):
                self._group(op, order)

    def _large_sources(self, reader: Operation, order: dict[Operation, int]) -> set[Operation]:
        """The kernels of this region whose results it reads, and that are too large to stay in the cache."""
        least = self._cache_bytes * tuning.LEAST_SHARE_OF_L2_IN_BANDS
        made = (x for x in map(source_of, reader.operands) if x.rank > 1 and x.defined_by(KERNEL) in order)
        return {x.op for x in made if x.op and _bytes(x, x.shape[1:]) * _known(x.shape[0], 1) >= least}

    def _group(self, last: Operation, order: dict[Operation, int]) -> None:
        lines = self._lines(last)
        if lines is None or _known(lines.count, tuning.USUAL_IMAGE_SIDE) < tuning.FEWEST_LINES_IN_BANDS:
            return
        stages, room = {last: lines}, self._cache_bytes * tuning.STAGES_SHARE_OF_L2 - _weight_bytes(last)
        waiting, crossing = self._large_sources(last, order), list[int]()
        while waiting:
            crossing[len(stages) - 1 :] = [sum(_bytes(op.result, op.result.shape) for op in waiting)]
            waiting.remove(kernel := max(waiting, key=order.__getitem__))  # its readers are decided by now
            own = self._lines(kernel)
            if own is None or own.images != lines.images or not own.are_in_order:
                continue
            if (held := _bytes_held(kernel.result, own, stages)) is None:
                continue
            if (room := room - held - _weight_bytes(kernel)) < 0:  # so the chain is cut, where least crosses
                count = min(range(len(stages), len(stages) // 2, -1), key=lambda count: crossing[count - 1])
                stages = dict(itertools.islice(stages.items(), count))
                break
            stages[kernel] = own
            waiting |= self._large_sources(kernel, order)
        if len(stages) > 1:
            aliases = [alias for kernel in stages if kernel is not last for alias in _aliases(kernel.result)]
            self._join(sorted([*stages, *aliases], key=order.__getitem__))

    def _lines(self, kernel: Operation) -> Lines | None:
        if SCHEDULE in kernel.attrs or listed_nests(kernel.regions[0]):
            return None
        (nest,) = nests_in(kernel.regions[0])
        if (lines := Lines.of(nest)) is None or nest.head is not None:
            return lines
        alone = schedule.choose(nest, self._target)  # any other schedule is faster than a stage would be
        return lines if isinstance(alone, Map) and alone.lanes == "result" else None

    def _join(self, members: list[Operation]) -> None:
        for op in members:
            op.kind = STAGE if op.kind is KERNEL else op.kind
        outline(members[-1], members).attrs[BAND_BYTES] = max(int(self._cache_bytes * tuning.BAND_SHARE_OF_L2), 1)
        for op in reversed(members[:-1]):
            op.erase()


def _aliases(value: Value) -> list[Operation]:
    found = [user for user in value.users if user.kind is ALIAS]
    for alias in found:
        found += [user for user in alias.result.users if user.kind is ALIAS]
    return found


def _bytes_held(value: Value, own: Lines, stages: dict[Operation, Lines]) -> int | None:
    """How much of `value` the stages need for one line each. None unless only they read it, a line at a time."""
    most = 0
    for x in (value, *(alias.result for alias in _aliases(value))):
        for user in (user for user in x.users if user.kind is not ALIAS or not user.result.users):
            reaches = stages[user].reaches()[user.operands.index(x)] if user in stages else [None]
            for reach in reaches:
                if reach is None:
                    return None
                lines = -((reach.low - reach.high) // own.size)
                most = max(most, _known(lines, tuning.USUAL_WINDOW))
    return most * _bytes(value, own.inner)


def _weight_bytes(kernel: Operation) -> int:
    """Each band reads them all."""
    return sum(_bytes(w := op.operands[1], w.shape) for op in kernel.regions[0] if op.kind in ANCHORS)


def _bytes(x: Value, shape: Shape) -> int:
    return math.prod(_known(extent, tuning.USUAL_IMAGE_SIDE) for extent in shape) * x.dtype.size


def _known(dim: object, guess: int) -> int:
    return dim if isinstance(dim, int) else guess
