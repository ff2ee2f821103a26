"""Finds the kernels, and the parts of kernels, that one piece of code can serve."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphkiln.dialects.loop.contractions import ANCHORS, MATMUL
from graphkiln.dialects.loop.indexing import nests_of
from graphkiln.dialects.loop.kernels import KERNEL, STAGE, stages_in
from graphkiln.dialects.loop.nests import Nest, nests_in, values_behind
from graphkiln.dialects.loop.schedules import cpu
from graphkiln.dialects.loop.schedules.records import read_schedule, schedules_of
from graphkiln.dialects.loop.staging import WIDEST_ACCESS
from graphkiln.dialects.loop.strides import dividing
from graphkiln.dialects.loop.target import CpuTarget, Target
from graphkiln.dialects.prim.control import YIELD
from graphkiln.dialects.prim.movement import CONCAT, GATHER, PAD
from graphkiln.dialects.prim.scalars import BITCAST, DIV, FLOOR_DIV, FLOOR_MOD, REM, Scalar
from graphkiln.dialects.prim.sources import CONSTANT, DIMS
from graphkiln.dialects.prim.views import BROADCAST, SLICE
from graphkiln.ir import dims
from graphkiln.ir.attributes import attribute_key
from graphkiln.ir.core import Operation, Region, Value
from graphkiln.ir.dims import Atom, Dim, Expr, Shape, Symbol
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.kinds import OpKind
from graphkiln.ir.types import I8, I16, I32, I64, TensorType
from graphkiln.passes.loop import tuning

_INTEGERS = {dtype.size: dtype for dtype in (I8, I16, I32, I64)}
_LITERALS: dict[OpKind, str] = {CONSTANT: "value", SLICE: "start", PAD: "low"}
_FEWEST_CHANNELS, _CHANNEL_STEP = 128, 32
"""Such a row outweighs the work on an unknown length, and needs no mask at its end."""
_BOUND_STEP = 256

_Numbering = dict[Atom, int]


class Computation(NamedTuple):
    """The operations of a kernel that make `result`, and those of its arguments that they read."""

    arguments: Sequence[Value]
    ops: Sequence[Operation]
    result: Value

    @staticmethod
    def of_kernel(body: Region) -> Computation:
        *ops, end = body
        return Computation(body.arguments, ops, end.operands[0])

    @staticmethod
    def of_part(part: Value) -> Computation:
        values = values_behind(part)
        return Computation([v for v in values if v.op is None], [v.op for v in values if v.op is not None], part)


class _Channels(NamedTuple):
    """An extent that code gains little from knowing, and its axis in each value that has it."""

    extent: int
    axes: dict[Value, int]

    @property
    def bound(self) -> int:
        """The code still knows this much, from which its schedule can tell what fits a cache."""
        return self.extent + -self.extent % _BOUND_STEP

    def shape_of(self, x: Value, extent: Any) -> Shape:
        shape = x.shape
        return shape if (axis := self.axes.get(x)) is None else (*shape[:axis], extent, *shape[axis + 1 :])


_NO_CHANNELS = _Channels(0, {})


class Code(NamedTuple):
    """A copy of a piece in terms of parameters."""

    body: Region
    parameters: list[Symbol]
    nests: list[Nest]


class _Joined(NamedTuple):
    """Where a part of a concatenation goes. What is unknown of that makes the last parameters."""

    axis: int
    total: int | None
    step: int | None = None
    """On a GPU, which needs to know its alignment, the start is a parameter too. It and the total count such steps."""


class Piece(NamedTuple):
    """A kernel, or a part of one. Pieces with one `key` are the same code, which takes `extents` as its parameters."""

    key: Hashable
    extents: list[Dim]
    computation: Computation
    atoms: _Numbering
    lifted: frozenset[int]
    """The literals that are parameters too, after the atoms."""
    schedules: Sequence[Any]
    """The attribute of each of its nests, once the kernel has them."""
    channels: _Channels = _NO_CHANNELS
    """If they are a parameter, after the literals."""
    joined: _Joined | None = None
    is_stage: bool = False
    multiple: int = 1
    """Each of `row_lengths` is a positive multiple of this, if it is not 1."""

    @property
    def row_lengths(self) -> list[Atom]:
        """The atoms that decide whether the rows of its tensors start on aligned addresses."""
        arguments, _, result = self.computation
        shapes = [shape for x in (*arguments, result) if (shape := [extent for extent in x.shape if extent != 1])]
        # A lone row counts only if it is broadcast against the others.
        symbols = {symbol for shape in shapes if len(shape) > 1 for symbol in dims.symbols_of(shape[-1])}
        found = {atom for shape in shapes for atom in dims.atoms_of(shape[-1]) if atom.symbols <= symbols}
        return [atom for atom in self.atoms if atom in found]

    def aligned(self, multiple: int) -> tuple[Piece, Dim]:
        """The piece for rows whose lengths are positive multiples, and 1 or 0 for whether they are."""
        lengths = self.row_lengths
        extents = [atom // multiple - 1 if atom in lengths else atom for atom in self.atoms]
        faults = dims.total(dims.nonzero(length % multiple) + dims.is_negative(length - 1) for length in lengths)
        extents += self.extents[len(extents) :]
        return self._replace(key=(self.key, multiple), extents=extents, multiple=multiple), 1 - dims.nonzero(faults)

    def code(self) -> Code:
        body, parameters = self._copy()
        if self.joined is None:
            return Code(body, parameters, nests_in(body, is_stage=self.is_stage))
        (value,), (axis, known, step) = body.terminator.operands, self.joined
        start, shape = list[Dim]([0] * value.rank), list(value.shape)
        if known is None:
            parameters.append(Symbol("total"))
        shape[axis] = parameters[-1] * (step or 1) if known is None else known
        if step:
            parameters.append(Symbol("start"))
            start[axis] = parameters[-1] * step
        return Code(body, parameters, [Nest(value, tuple(start), tuple(shape))])

    def _copy(self) -> tuple[Region, list[Symbol]]:
        renamed = {atom: Symbol(f"p{number}", signed=atom.bounds[0] < 0) for atom, number in self.atoms.items()}
        lifted = {number: Symbol(f"k{number}", signed=True) for number in sorted(self.lifted)}
        body, values, numbers = Region(), dict[Value, Value](), itertools.count()
        channels, meanings = Symbol("channels"), dict[Atom, Dim](renamed)
        if self.multiple > 1:
            renamed |= {atom: Symbol(renamed[atom].name) for atom in self.row_lengths}
            meanings |= {atom: (renamed[atom] + 1) * self.multiple for atom in self.row_lengths}

        def rename(dim: Dim) -> Dim:
            return dims.substitute(dim, dict(meanings))

        def shape_of(value: Value) -> Shape:
            return tuple(map(rename, self.channels.shape_of(value, dims.minimum(channels, self.channels.bound))))

        def in_place_of(value: Value) -> list[Symbol | None]:
            return [lifted.get(next(numbers)) for _ in _literals(value)] if lifted else []

        for x in self.computation.arguments:
            shape = shape_of(x)
            if any(given := in_place_of(x)):
                shape = (*filter(None, given), *shape[1:])
            values[x] = body.add_argument(TensorType(shape, x.dtype))
        for op in self.computation.ops:
            copy, given = body.insert(op.clone(values, rename)), in_place_of(op.result)
            if op.result in self.channels.axes:
                copy.result.type = TensorType(shape := shape_of(op.result), op.result.dtype)
                copy.attrs |= {"shape": shape} if op.kind is BROADCAST else {}
            if given and (name := _LITERALS[op.kind]) != "value":
                copy.attrs[name] = tuple(new or old for new, old in zip(given, copy.attrs[name]))
            elif given and given[0]:
                values[op.result] = _from_bits(body, given[0], op.result)
                copy.erase()
        body.insert(Operation(YIELD, [values[self.computation.result]]))
        return body, [*renamed.values(), *lifted.values(), *([channels] if self.channels.extent else [])]


@dataclass
class _Family:
    """Computations that differ only in their literals."""

    number: int
    variants: dict[tuple[Hashable, ...], None] = field(default_factory=dict)
    varying: frozenset[int] = frozenset()


class Generaliser:
    """Symbolic extents always become parameters, and literals and channels do once they keep changing."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._suitable: set[Hashable] = set()
        self._families: dict[Hashable, _Family] = {}
        self._surveyed: set[Region] = set()
        self._channels: dict[Hashable, set[int]] = defaultdict(set)
        self._totals: dict[Hashable, Dim] = {}

    def scheduled_pieces(self, kernel: Operation) -> list[Piece]:
        """A schedule that was edited may need to know the channels, as an epilogue on the registers does."""
        pieces = self.pieces(kernel, schedules_of(kernel))
        if all(self._suits_its_schedule(piece) for piece in pieces if piece.channels.extent):
            return pieces
        return self.pieces(kernel, schedules_of(kernel), keeps_channels=True)

    def _suits_its_schedule(self, piece: Piece) -> bool:
        if piece.key not in self._suitable:
            try:
                read_schedule(piece.schedules[0], piece.code().nests[0], cpu.KINDS, self._target)
            except InvalidArgumentError:
                return False
            self._suitable.add(piece.key)
        return True

    def pieces(self, kernel: Operation, schedules: Sequence[Any] = (), *, keeps_channels: bool = False) -> list[Piece]:
        """The whole kernel, or each stage, or each part of a concatenation."""
        if stages := stages_in(kernel.regions[0]):
            return [self._stage(stage, schedules[i : i + 1]) for i, stage in enumerate(stages)]
        whole = Computation.of_kernel(kernel.regions[0])
        if is_for_cpu := isinstance(self._target, CpuTarget):
            self._survey(kernel.parent)
        keeps_channels |= not is_for_cpu
        if (concat := whole.result.defined_by(CONCAT)) is None:
            # In the order of use, since like kernels list a constant that they share in different places.
            return [self._piece(Computation.of_part(whole.result), schedules, keeps_channels)]
        parts = enumerate(map(Computation.of_part, concat.operands))
        pieces = [self._piece(part, schedules[i : i + 1], keeps_channels) for i, part in parts]
        if is_for_cpu:
            return [self._joined(concat, piece) for piece in pieces]
        return [_placed(concat, piece, start) for piece, (_, start) in zip(pieces, nests_of(whole.result))]

    def _joined(self, concat: Operation, piece: Piece) -> Piece:
        """All that a part knows of the others is their total extent, which spaces its rows."""
        part, axis = piece.computation.result, concat.attrs["axis"]
        total = 1 if dims.product(part.shape[:axis]) == 1 else concat.result.shape[axis]
        is_known = isinstance(total, int) and not piece.channels.extent
        if is_known and _is_tuned(piece.computation):  # long code, which gains nothing by knowing it
            is_known = self._totals.setdefault(piece.key, total) == total
        joined = _Joined(axis, total if is_known and isinstance(total, int) else None)
        more = [total] if joined.total is None else []
        return piece._replace(key=(piece.key, joined), extents=piece.extents + more, joined=joined)

    def _stage(self, stage: Operation, schedules: Sequence[Any]) -> Piece:
        piece = self._piece(Computation.of_kernel(stage.regions[0]), schedules, keeps_channels=True)
        return piece._replace(key=(piece.key, STAGE), is_stage=True)

    def _piece(self, computation: Computation, schedules: Sequence[Any], keeps_channels: bool) -> Piece:
        atoms: _Numbering = {}
        numbers: dict[Value, int] = {}
        outline: list[Hashable] = []
        literals: list[Dim] = []
        is_tuned = _is_tuned(computation)
        channels = _NO_CHANNELS if keeps_channels else self._varying_channels(computation)
        for x in (*computation.arguments, *(op.result for op in computation.ops)):
            own, shape = () if is_tuned else _literals(x), channels.shape_of(x, None)
            if x.op is None:
                outline.append((x.dtype, x.rank, _spelled(shape[len(own) :], atoms)))
            else:
                left_out = _LITERALS[x.op.kind] if own else "shape" if x.op.kind is BROADCAST else None
                attrs = [(name, _spelled(item, atoms)) for name, item in x.op.attrs.items() if name != left_out]
                operands = tuple([numbers[operand] for operand in x.op.operands])
                # A shape may have simplified to atoms that no operand or attribute has.
                outline.append((x.op.kind, operands, frozenset(attrs), x.dtype, _spelled(shape, atoms)))
            numbers[x] = len(numbers)
            literals += own
        family = self._families.setdefault((*outline, channels.bound), _Family(len(self._families)))
        lifted = _lifted(family, _spelled(tuple(literals), dict(atoms)))
        kept = tuple([None if i in lifted else _spelled(literal, atoms) for i, literal in enumerate(literals)])
        key = (family.number, kept, tuple([atom.bounds[0] < 0 for atom in atoms]), attribute_key(schedules))
        extents = [*atoms, *(literals[i] for i in sorted(lifted)), *filter(None, [channels.extent])]
        return Piece(key, extents, computation, atoms, lifted, schedules, channels)

    def _survey(self, region: Region | None) -> None:
        """Knowing beforehand how many extents there are spares the first few their own code."""
        if region is None or region in self._surveyed:
            return
        self._surveyed.add(region)
        for kernel in region:
            if kernel.kind is KERNEL and not stages_in(kernel.regions[0]):
                (result,) = kernel.regions[0].terminator.operands
                concat = result.defined_by(CONCAT)
                for computation in map(Computation.of_part, concat.operands if concat else [result]):
                    if (channels := _channels_of(computation)).extent:
                        self._channels[_sketch(computation, channels)].add(channels.extent)

    def _varying_channels(self, computation: Computation) -> _Channels:
        channels = _channels_of(computation)
        varies = channels.extent and len(self._channels[_sketch(computation, channels)]) > tuning.MOST_VARIANTS
        return channels if varies else _NO_CHANNELS


def _placed(concat: Operation, piece: Piece, start: Shape) -> Piece:
    """A part that is told where it starts, so that like parts are one kernel with few parameters."""
    axis, shape = concat.attrs["axis"], concat.result.shape
    total = 0 if dims.product(shape[:axis]) == 1 else shape[axis]  # it only spaces the rows
    step = min(dividing(WIDEST_ACCESS, extent) for extent in (start[axis], total))
    joined = _Joined(axis, total if isinstance(total, int) else None, step)
    more = [total // step] if joined.total is None else []
    return piece._replace(key=(piece.key, joined), extents=[*piece.extents, *more, start[axis] // step], joined=joined)


def _sketch(computation: Computation, channels: _Channels) -> Hashable:
    """It is equal for computations that differ only in their channels, and seldom for others."""
    _, ops, result = computation
    return tuple([op.kind for op in ops]), result.dtype, channels.shape_of(result, None)


def _channels_of(computation: Computation) -> _Channels:
    """The depth of a matmul of two arguments, or the last extent of what is elementwise, if it is whole vectors."""
    _, ops, result = computation
    match [op for op in ops if not isinstance(op.kind, Scalar) and op.kind not in (BROADCAST, CONSTANT)]:
        case [] if result.rank > 1 and all(op.result.shape[-1:] in ((), (1,)) for op in ops if op.kind is CONSTANT):
            values = (*computation.arguments, *(op.result for op in ops))
            axes = {x: x.rank - 1 for x in values if x.shape[-1:] == result.shape[-1:]}
        case [op] if op.kind is MATMUL and all(x.op is None and len(x.users) == 1 for x in op.operands):
            axes = {x: x.rank - back for back, x in enumerate(op.operands, 1)}
        case _:
            return _NO_CHANNELS
    count, *others = {x.shape[axis] for x, axis in axes.items()}
    if others or not isinstance(count, int) or count < _FEWEST_CHANNELS or count % _CHANNEL_STEP:
        return _NO_CHANNELS
    return _Channels(count, axes)


def _is_tuned(computation: Computation) -> bool:
    return any(op.kind in ANCHORS for op in computation.ops)


def _lifted(family: _Family, literals: tuple[Hashable, ...]) -> frozenset[int]:
    if literals in family.variants or len(family.variants) < tuning.MOST_VARIANTS:
        family.variants[literals] = None
        return frozenset()
    columns = zip(literals, *family.variants)
    family.varying |= {i for i, column in enumerate(columns) if len(set(column)) > 1}
    return family.varying


def _literals(x: Value) -> Sequence[Dim]:
    """Numbers that code gains little from knowing: a table's rows, a slice's or pad's offsets, a constant's bits."""
    if x.op is None:
        is_table = all(op.kind is GATHER and op.attrs["axis"] == 0 and op.operands[1] is not x for op in x.users)
        return x.shape[:1] if is_table else ()
    if x.op.kind in (SLICE, PAD):
        offsets: Sequence[Dim] = x.op.attrs[_LITERALS[x.op.kind]]
        return offsets
    if x.op.kind is not CONSTANT or x.dtype.kind not in "iuf" or _is_integer_divisor(x):
        return ()
    return (x.op.attrs["value"].view(_INTEGERS[x.dtype.size].numpy).item(),)


def _is_integer_divisor(x: Value) -> bool:
    """Dividing by a known integer is a multiplication."""
    return x.dtype.is_integer and any(
        _is_integer_divisor(user.result) if user.kind is BROADCAST else user.kind in (DIV, REM, FLOOR_DIV, FLOOR_MOD)
        for user in x.users
    )


def _from_bits(body: Region, bits: Symbol, like: Value) -> Value:
    attrs = {"values": (bits,), "shape": like.shape, "dtype": _INTEGERS[like.dtype.size]}
    integer = body.insert(Operation(DIMS, (), filter(None, [DIMS.infer(**attrs)]), attrs)).result
    return body.insert(Operation(BITCAST, [integer], [like.type], {"dtype": like.dtype})).result


def _spelled(value: Any, atoms: _Numbering) -> Any:
    """A key for an attribute, with each atom replaced by the order in which it was first met."""
    if type(value) is int:
        return value
    if isinstance(value, tuple):
        return tuple([_spelled(item, atoms) for item in value])
    if not isinstance(value, Expr):
        return attribute_key(value)
    terms = value.terms.items()
    return frozenset([(tuple(sorted([atoms.setdefault(a, len(atoms)) for a in term])), k) for term, k in terms])
