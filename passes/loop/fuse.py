"""Groups primitives into kernels.

The walk goes from the results backwards. For each value it knows the loop nests that read it, and at which indices.
A value is computed inside its reader when that repeats no work; otherwise it becomes the result of a kernel.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from graphkiln.dialects.loop import indexing
from graphkiln.dialects.loop.contractions import ANCHORS, MATMUL
from graphkiln.dialects.loop.indexing import Loop, LoopSpace
from graphkiln.dialects.loop.kernels import (
    ALIAS,
    APART,
    KERNEL,
    LONGEST_CHAIN,
    UNROUNDED,
    is_mixed_precision,
    needs_kernel,
    outline,
)
from graphkiln.dialects.loop.nests import COMPUTED_OPERANDS
from graphkiln.dialects.loop.target import CpuTarget, target_of
from graphkiln.dialects.loop.tiled import ATTENTION, TILED
from graphkiln.dialects.prim.contractions import CONV, DOT
from graphkiln.dialects.prim.movement import CONCAT, GATHER, PAD, SCATTER
from graphkiln.dialects.prim.primitive import Index, View
from graphkiln.dialects.prim.reductions import REDUCE
from graphkiln.dialects.prim.scalars import BITCAST, CAST, Scalar
from graphkiln.dialects.prim.sources import CONSTANT, DIMS, IOTA
from graphkiln.dialects.prim.views import ASSUME_SHAPE, BROADCAST, RESHAPE, TRANSPOSE
from graphkiln.ir import dims
from graphkiln.ir.core import Module, Operation, Region, Value
from graphkiln.ir.pass_manager import register_pass
from graphkiln.ir.types import BF16, F16, F32, F64, lives_on_host
from graphkiln.passes.loop import tuning

_BEYOND_MAX_OPS = 2
"""A chain may also have the kernel's root, and a constant."""


@register_pass("fuse")
def fuse(module: Module, *, max_ops: int = 96) -> None:
    """Put every numeric primitive in a `loop.kernel`, with at most `max-ops` of them in one loop nest.

    Views cost nothing inside a kernel. Elementwise operations and row reductions join their one reader, and a
    contraction takes the elementwise operations after it as its epilogue. A matmul packs its own right side.
    A `prim.dot` or `prim.conv` stays as it is, for `pack-weights` or `tile-contractions`.
    """
    max_ops, is_for_cpu = min(max_ops, LONGEST_CHAIN - _BEYOND_MAX_OPS), isinstance(target_of(module), CpuTarget)
    for function in module.functions.values():
        if is_mixed_precision(function.body):
            _skip_roundings(function.body)
        _Fuser(max_ops, is_for_cpu).run(function.body)


def _skip_roundings(body: Region) -> None:
    for op in body.walk():
        chosen = op.attrs.get("inserted") if op.kind is CAST else isinstance(op.kind, Scalar) and op.kind is not BITCAST
        if chosen and op.result.dtype in (F16, BF16):
            op.attrs[UNROUNDED] = True


@dataclass(eq=False)
class _Nest:
    root: Operation
    size: dims.Dim
    members: int = 0
    has_reduction: bool = False
    has_anchor: bool = False


class _Read(NamedTuple):
    """One place where a nest needs a value: `at` this index, inside `loops`."""

    nest: _Nest
    at: Index
    loops: tuple[Loop, ...]
    one_to_one: bool = False
    """Each element is read for exactly one element of the nest's result."""
    scattered: bool = False
    """Data or padding decides whether an element is read."""
    of_scores: bool = False
    """It is for a step of attention, whose last two loops are over the queries and the keys."""
    respelling: tuple[dims.Dim, dims.Dim] = (1, 1)
    """One number as the loops spell it and as the value does, if a check between them has found the two equal."""

    @property
    def spans_scores(self) -> bool:
        """Whether the value, as a causal mask does, would take as much memory as a matrix of scores."""
        return self.of_scores and len(self.loops) > 1 and {*self.loops[-2:]} <= dims.symbols_of(dims.total(self.at))

    @property
    def enclosing(self) -> tuple[Loop, ...]:
        """The loops that the value cannot be hoisted out of."""
        return self.loops[: indexing.depth_inside(self.at)]

    def repeats(self, value: Value) -> bool:
        visits, size = dims.product(loop.count for loop in self.enclosing), dims.product(value.shape)
        outer, inner = self.respelling
        return self.scattered or not (dims.known_le(visits, size) or dims.known_le(visits * inner, size * outer))


@dataclass
class _Fuser:
    max_ops: int
    is_for_cpu: bool
    space: LoopSpace = field(default_factory=LoopSpace)
    reads: dict[Value, dict[_Read, None]] = field(default_factory=lambda: defaultdict(dict))
    in_memory: set[Value] = field(default_factory=set)
    members: dict[Operation, list[Operation]] = field(default_factory=dict)
    """The operations of each kernel, last first, under its root."""
    inlined: list[Operation] = field(default_factory=list)

    def run(self, body: Region) -> None:
        self._visit(body)
        for root, members in self.members.items():
            outline(root, members[::-1])
        for op in self.inlined:
            if not op.result.users:
                op.erase()

    def _visit(self, region: Region) -> None:
        for op in reversed(region):
            if not _is_numeric(op):
                for inner in op.regions if op.kind is not KERNEL else ():
                    self._visit(inner)
                self.in_memory.update(op.operands)
                continue
            reads = list(self.reads.pop(op.result, ()))
            if op.kind in (CONSTANT, DIMS):
                if dims.product(op.result.shape) == 1:
                    addressed = op.result in self.in_memory  # perhaps by an anchor, which needs it as an argument
                    self._inline(op, [read for read in reads if not (addressed and read.nest.has_anchor)])
            elif op.result not in self.in_memory and self._can_inline(op, reads):
                self._inline(op, reads)
            elif op.kind in (RESHAPE, ASSUME_SHAPE):
                op.kind = ALIAS
                self.in_memory.update(op.operands)
            else:
                self._start_kernel(op)

    def _can_inline(self, op: Operation, reads: list[_Read]) -> bool:
        if not reads:
            return True
        if APART in op.attrs or any(read.nest.members >= self.max_ops for read in reads):
            return False
        if op.kind is ASSUME_SHAPE and any(map(dims.is_intricate, op.operands[0].shape)):
            return False  # every reader would take the operand's symbols
        if _reorders_attention(op) and len({read.nest for read in reads}) > 1:
            return False
        if isinstance(op.kind, View) or op.kind in (IOTA, PAD):
            return len(reads) <= tuning.MOST_READS_OF_A_VIEW * len({read.nest for read in reads})
        if isinstance(op.kind, Scalar) and op.kind.cost == 1 and all(read.spans_scores for read in reads):
            return True
        if self.is_for_cpu and _is_light(op) and _reads_once_each(op, reads):
            return True
        nest, places = reads[0].nest, len({read.at for read in reads})
        if nest.root.parent is not op.parent or any(r.nest is not nest or r.repeats(op.result) for r in reads):
            return False
        if isinstance(op.kind, Scalar):
            return places <= (tuning.MOST_READS_OF_A_CHEAP_VALUE if op.kind.cost == 1 else 1)
        if op.kind is REDUCE:
            # Threads share only the loops that enclose every reduction.
            shared = bool(reads[0].enclosing) or dims.known_le(nest.size, tuning.LARGEST_SERIAL_NEST)
            return places == 1 and shared and not nest.has_anchor and not _goes_down_one_column(op, reads[0])
        if op.kind in ANCHORS:
            return len(reads) == 1 and reads[0].one_to_one and not (nest.has_anchor or nest.has_reduction)
        return op.kind is GATHER and places == 1

    def _inline(self, op: Operation, reads: list[_Read]) -> None:
        self.inlined.append(op)
        nests = dict.fromkeys(read.nest for read in reads)
        for nest in nests:
            nest.members += 1
        for root in dict.fromkeys(nest.root for nest in nests):
            self.members[root].append(op)
        for read in reads:
            self._read_operands(op, read)

    def _start_kernel(self, op: Operation) -> None:
        self.members[op] = [op]
        for value in op.operands if op.kind is CONCAT else op.results:
            loops, index = self.space.cover_axes(value.shape)
            read = _Read(_Nest(op, dims.product(value.shape)), index, loops, one_to_one=True)
            if op.kind is CONCAT:
                self.reads[value][read] = None
            else:
                self._read_operands(op, read)

    def _read_operands(self, op: Operation, read: _Read) -> None:
        nest, index, kind = read.nest, read.at, op.kind
        found: list[_Read] = []
        if isinstance(kind, Scalar):
            found = [read] * len(op.operands)
        elif isinstance(kind, View):
            one_to_one = read.one_to_one and kind.result_index is not None
            read = read._replace(respelling=_respelling(op)) if kind is ASSUME_SHAPE else read
            found = [read._replace(at=kind.source_index(op, index), one_to_one=one_to_one)]
        elif kind is PAD:
            found = [_Read(nest, at, read.loops, scattered=True) for at in (indexing.pad_source(op, index)[0], ())]
        elif kind is GATHER:
            data, indices = indexing.gather_sources(op, index, dims.Symbol())
            found = [_Read(nest, data, read.loops, scattered=True), _Read(nest, indices, read.loops)]
        elif kind is REDUCE:
            nest.has_reduction = True
            loops, reduced = self.space.cover_axes(indexing.reduced_shape(op), len(read.enclosing))
            found = [_Read(nest, indexing.reduction_source(op, index, reduced), read.enclosing + loops)]
        elif self.is_for_cpu and _computes_operands(op):
            self._read_computed_operands(op, nest)
            return
        elif kind is MATMUL:
            found = [self._read_rows(op.operands[0], op.operands[1], nest)]
            if _is_rearranged(op.operands[1]):
                found.append(self._read_anywhere(op.operands[1], nest))
        elif kind in TILED:
            found = [self._read_anywhere(operand, nest) for operand in op.operands]
            found[3:] = [other._replace(of_scores=True) for other in found[3:]]
        nest.has_anchor |= kind in ANCHORS
        for operand, operand_read in zip(op.operands, found):
            self.reads[operand][operand_read] = None
        self.in_memory.update(op.operands[len(found) :])

    def _read_computed_operands(self, op: Operation, nest: _Nest) -> None:
        nest.has_anchor = True  # so no reduction or contraction joins
        for position, operand in enumerate(op.operands):
            if position in COMPUTED_OPERANDS[op.kind]:
                loops, index = self.space.cover_axes(operand.shape)
                self.reads[operand][_Read(nest, index, loops)] = None
            else:
                self.in_memory.add(operand)

    def _read_anywhere(self, value: Value, nest: _Nest) -> _Read:
        loops, index = self.space.cover_axes(value.shape)
        return _Read(nest, index, loops, scattered=True)

    def _read_rows(self, matrix: Value, packed: Value, nest: _Nest) -> _Read:
        """A matmul reads its left side through views for as long as its tiles can step along each row."""
        loops, index = self.space.cover_axes(matrix.shape)
        step = index[-1]
        for value, offset in indexing.view_chain(matrix, index):
            if isinstance(step, Loop) and not _steps_along(matrix, packed, dims.linear_coefficient(offset, step)):
                break
            base = value
        self.in_memory.add(base)
        return _Read(nest, index, loops, scattered=True)


def _respelling(assumption: Operation) -> tuple[dims.Dim, dims.Dim]:
    return dims.product(assumption.result.shape), dims.product(assumption.operands[0].shape)


def _reorders_attention(op: Operation) -> bool:
    """Whether it joins the heads, which attention can do as it stores them."""
    x = op.operands[0] if op.kind is TRANSPOSE else None
    return x is not None and bool(x.defined_by(ATTENTION)) and len(x.users) == 1 and op.attrs["perm"][-1] == x.rank - 1


def _is_light(op: Operation) -> bool:
    """Whether it is one instruction on a tensor that is stored anyway, as when each channel's mean is taken off."""
    whole = [x for x in op.operands if not x.defined_by(BROADCAST)]
    if not isinstance(op.kind, Scalar) or op.kind.cost > 1 or len(whole) != 1 or whole[0].type != op.result.type:
        return False
    source = whole[0].op
    return source is not None and source.parent is op.parent and _is_reduced_down_columns(whole[0])


def _is_reduced_down_columns(x: Value) -> bool:
    """Such a reduction has a kernel of its own, for which `x` is stored."""
    views = [x, *(user.result for user in x.users if user.kind is RESHAPE)]
    return any(user.kind is REDUCE and view.rank - 1 not in user.attrs["axes"] for view in views for user in view.users)


def _reads_once_each(op: Operation, reads: list[_Read]) -> bool:
    """Whether these are a few nests beside `op`, none of which would compute an element twice."""
    is_few = len({read.nest for read in reads}) == len(reads) <= tuning.MOST_READS_OF_A_CHEAP_VALUE
    return is_few and all(read.nest.root.parent is op.parent and not read.repeats(op.result) for read in reads)


def _computes_operands(op: Operation) -> bool:
    """A scatter does so only into a new tensor. Into an old one it may work in place, once the updates are made."""
    return op.kind in COMPUTED_OPERANDS and (op.kind is not SCATTER or bool(op.operands[0].defined_by(BROADCAST)))


def _steps_along(matrix: Value, packed: Value, stride: dims.Dim | None) -> bool:
    """Whether a matmul should read rows of `matrix` whose neighbouring elements are `stride` apart."""
    if not isinstance(stride, int) or stride < 1 or matrix.dtype != packed.dtype:
        return stride == 1
    return stride * matrix.dtype.size % tuning.CACHE_WAY_BYTES != 0  # or a whole row would compete for a few cache sets


def _goes_down_one_column(reduction: Operation, read: _Read) -> bool:
    """Whether the reader would reduce a column at a time, where a kernel of its own takes a vector of them."""
    x = reduction.operands[0]
    last = max((axis for axis, extent in enumerate(x.shape) if extent != 1), default=None)
    if last is None or last in reduction.attrs["axes"] or read.enclosing == read.loops:
        return False
    return not dims.known_le(x.shape[last] + 1, tuning.NARROWEST_ROW_OF_COLUMNS)


def _is_rearranged(packed: Value) -> bool:
    """Whether packing this right side of a matmul only moves floats about, which its threads can do as they go."""
    while reshape := packed.defined_by(RESHAPE):
        packed = reshape.operands[0]
    return (
        packed.dtype in (F32, F64)
        and packed.op is not None
        and (isinstance(packed.op.kind, View) or packed.op.kind is PAD)
    )


def _is_numeric(op: Operation) -> bool:
    """Whether `op` is a primitive from tensors in native memory to one more, in a form that a kernel can hold."""
    if op.kind in (CONSTANT, DIMS):
        return not lives_on_host(op.result.type)
    return needs_kernel(op) and op.kind not in (DOT, CONV)
