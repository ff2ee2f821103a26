"""The lines in which a stage of a depth-first kernel makes its result, and what each line reads."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from graphkiln.dialects.loop import indexing
from graphkiln.dialects.loop.contractions import DEPTHWISE, MATMUL, PACKED_CONV
from graphkiln.dialects.loop.formulas import Formulas, Indexed
from graphkiln.dialects.loop.indexing import Loop
from graphkiln.dialects.loop.nests import Nest, Store, nests_in
from graphkiln.dialects.prim.movement import CONCAT, PAD
from graphkiln.dialects.prim.primitive import Index, View
from graphkiln.dialects.prim.reductions import REDUCE
from graphkiln.dialects.prim.scalars import Scalar
from graphkiln.dialects.prim.views import flatten_index
from graphkiln.ir import dims
from graphkiln.ir.core import Operation, Value
from graphkiln.ir.dims import Dim, Shape
from graphkiln.ir.errors import InvalidArgumentError


class Reach(NamedTuple):
    """Line `n` of an image reads only the elements `[step * n + low, step * n + high)` of the operand's image."""

    step: Dim
    low: Dim
    high: Dim


class Lines:
    """A nest's elements as `images` of `count` lines each. They are those of its contraction, if it has one."""

    def __init__(self, nest: Nest, shape: Shape, axis: int) -> None:
        self._nest, self.inner = nest, shape[axis + 1 :]
        self.images, self.count, self.size = dims.product(shape[:axis]), shape[axis], dims.product(self.inner)
        self.loops = image, line = Loop(0, self.images), Loop(1, self.count)
        self._outer = (*(0 if extent == 1 else image for extent in shape[:axis]), line)
        self._index = (*self._outer, *(_over(extent) for extent in self.inner))

    @staticmethod
    def of(nest: Nest) -> Lines | None:
        """None unless its emitter can make any run of lines by itself."""
        head, shape = nest.head, (nest.head.result if nest.head else nest.value).shape
        axis = next((axis for axis in range(len(shape) > 2, len(shape) - 1) if shape[axis] != 1), None)
        if axis is None or nest.is_empty or _is_part(nest.value):
            return None
        return Lines(nest, shape, axis) if head is None or _goes_in_lines(head, axis) else None

    @staticmethod
    def required(nest: Nest) -> Lines:
        if (lines := Lines.of(nest)) is None:
            raise InvalidArgumentError("this stage cannot be made a few lines at a time")
        return lines

    @property
    def are_in_order(self) -> bool:
        """Whether each is a run of the result's memory, after the one before."""
        nest, shape = self._nest, (self._nest.main.result if self._nest.head else self._nest.value).shape
        return flatten_index(self._place, nest.value.shape) == flatten_index(self._index, shape)

    @property
    def _place(self) -> Index:
        return self._nest.place_of(self._index) if self._nest.head else self._index

    def within(self) -> tuple[tuple[Loop, ...], Store]:
        """For a nest with no head: the loops inside a line, and what they do."""
        formulas, nest = Formulas(), self._nest
        loops, (value, place) = formulas.nest(self.inner, lambda at: nest.store(formulas, (*self._outer, *at)).roots, 2)
        assert isinstance(place, Indexed)
        return loops, Store(value, place)

    def reaches(self) -> dict[int, list[Reach | None]]:
        """By the position of an argument, each read of it. None stands for one that does not move with the line."""
        found: dict[int, list[Reach | None]] = defaultdict(list)
        pending = [(self._nest.value, self._place)]
        seen = set(pending)
        for value, index in pending:
            if value.op is None:
                found[value.index].append(self._reach(value.shape, index))
                continue
            at = self._index if value.op is self._nest.head else index
            pending += (reads := [read for read in _reads(value.op, at) if read not in seen])
            seen.update(reads)
        return found

    def _reach(self, shape: Shape, index: Index) -> Reach | None:
        image, line = self.loops
        # An index is within its axis wherever it is read, so the axes inside the line's need no bounds.
        axes = max((axis + 1 for axis, dim in enumerate(index) if line in dims.symbols_of(dim)), default=0)
        offset = flatten_index(index[:axes], shape[:axes]) * (span := dims.product(shape[axes:]))
        loops = [symbol for symbol in dims.symbols_of(offset) if isinstance(symbol, Loop)]
        steps = {loop: step for loop in loops if (step := dims.linear_coefficient(offset, loop)) is not None}
        if not axes or len(steps) < len(loops) or any(_has_loops(x) or not dims.known_le(0, x) for x in steps.values()):
            return None
        if steps.get(image, 0) * self.images != (0 if self.images == 1 else dims.product(shape)):
            return None
        low = dims.substitute(offset, dict.fromkeys(loops, 0))
        if self.images != 1 and index[0] != image and not dims.known_le(0, low):
            return None  # a pad has shifted the images
        further = dims.total(step * (loop.count - 1) for loop, step in steps.items() if loop not in self.loops)
        return Reach(steps[line], low, low + further + span) if line in steps else None


def _is_part(value: Value) -> bool:
    return any(user.kind is CONCAT for user in value.users)


def _over(extent: Dim) -> Dim:
    return 0 if extent == 1 else Loop(2, extent)


def _has_loops(dim: Dim) -> bool:
    return any(isinstance(symbol, Loop) for symbol in dims.symbols_of(dim))


def _goes_in_lines(head: Operation, axis: int) -> bool:
    if head.kind is MATMUL:
        return head.operands[1].op is None and head.operands[1].rank == 3
    if head.kind is PACKED_CONV:
        return head.operands[1].shape[0] == 1 and (head.result.shape[0] == 1 or not head.attrs.get("skips_padding"))
    return head.kind is DEPTHWISE and axis == 1


def _reads(op: Operation, index: Index) -> Iterator[tuple[Value, Index]]:
    """Where the element at `index` reads each operand."""
    kind, known = op.kind, list[Index]()
    if isinstance(kind, Scalar):
        known = [index] * len(op.operands)
    elif isinstance(kind, View):
        known = [kind.source_index(op, index)]
    elif kind is PAD:
        known = [indexing.pad_source(op, index)[0]]
    elif kind is REDUCE:
        known = [indexing.reduction_source(op, index, tuple(map(_over, indexing.reduced_shape(op))))]
    elif kind is MATMUL:
        known = [(*index[:-1], _over(op.operands[0].shape[-1]))]
    elif kind in (PACKED_CONV, DEPTHWISE):
        window = op.operands[1].shape[:2] if kind is DEPTHWISE else op.attrs["window"]
        axes = zip(index[1:-1], window, *(op.attrs[name] for name in ("strides", "dilations", "low")))
        places = (at * stride + _over(taps) * dilation - low for at, taps, stride, dilation, low in axes)
        known = [(index[0], *places, _over(op.operands[0].shape[-1]))]
    anywhere = (tuple(map(_over, x.shape)) for x in op.operands[len(known) :])
    yield from zip(op.operands, (*known, *anywhere))


def stage_lines(stage: Operation) -> Lines:
    return Lines.required(nests_in(stage.regions[0])[0])
