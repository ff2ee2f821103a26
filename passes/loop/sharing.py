"""Finds the kernels, and the parts of kernels, that one piece of code can serve."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphkiln.dialects.loop.contractions import ANCHORS
from graphkiln.dialects.loop.nests import Nest, nests_in, values_behind
from graphkiln.dialects.loop.schedules.records import schedules_of
from graphkiln.dialects.loop.target import CpuTarget, Target
from graphkiln.dialects.prim.control import YIELD
from graphkiln.dialects.prim.movement import CONCAT, GATHER, PAD
from graphkiln.dialects.prim.scalars import BITCAST, DIV, FLOOR_DIV, FLOOR_MOD, REM
from graphkiln.dialects.prim.sources import CONSTANT, DIMS
from graphkiln.dialects.prim.views import BROADCAST, SLICE
from graphkiln.ir import dims
from graphkiln.ir.attributes import attribute_key
from graphkiln.ir.core import Operation, Region, Value
from graphkiln.ir.dims import Atom, Dim, Expr, Symbol
from graphkiln.ir.kinds import OpKind
from graphkiln.ir.types import I8, I16, I32, I64, TensorType
from graphkiln.passes.loop import tuning

_INTEGERS = {dtype.size: dtype for dtype in (I8, I16, I32, I64)}
_LITERALS: dict[OpKind, str] = {CONSTANT: "value", SLICE: "start", PAD: "low"}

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


class Code(NamedTuple):
    """A copy of a piece in terms of parameters."""

    body: Region
    parameters: list[Symbol]
    nests: list[Nest]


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
    joined: tuple[int, int | None] | None = None
    """For a part of a concatenation, the axis and the total extent. An unknown one is the last parameter."""

    def code(self) -> Code:
        body, parameters = self._copy()
        if self.joined is None:
            return Code(body, parameters, nests_in(body))
        (value,), (axis, known) = body.terminator.operands, self.joined
        total = Symbol("total") if known is None else known
        nest = Nest(value, (0,) * value.rank, (*value.shape[:axis], total, *value.shape[axis + 1 :]))
        return Code(body, [*parameters, total] if isinstance(total, Symbol) else parameters, [nest])

    def _copy(self) -> tuple[Region, list[Symbol]]:
        renamed = {atom: Symbol(f"p{number}", signed=atom.bounds[0] < 0) for atom, number in self.atoms.items()}
        lifted = {number: Symbol(f"k{number}", signed=True) for number in sorted(self.lifted)}
        body, values, numbers = Region(), dict[Value, Value](), itertools.count()

        def rename(dim: Dim) -> Dim:
            return dims.substitute(dim, dict(renamed))

        def in_place_of(value: Value) -> list[Symbol | None]:
            return [lifted.get(next(numbers)) for _ in _literals(value)] if lifted else []

        for x in self.computation.arguments:
            shape = tuple(map(rename, x.shape))
            if any(given := in_place_of(x)):
                shape = (*filter(None, given), *shape[1:])
            values[x] = body.add_argument(TensorType(shape, x.dtype))
        for op in self.computation.ops:
            copy, given = body.insert(op.clone(values, rename)), in_place_of(op.result)
            if given and (name := _LITERALS[op.kind]) != "value":
                copy.attrs[name] = tuple(new or old for new, old in zip(given, copy.attrs[name]))
            elif given and given[0]:
                values[op.result] = _from_bits(body, given[0], op.result)
                copy.erase()
        body.insert(Operation(YIELD, [values[self.computation.result]]))
        return body, [*renamed.values(), *lifted.values()]


@dataclass
class _Family:
    """Computations that differ only in their literals."""

    number: int
    variants: dict[tuple[Hashable, ...], None] = field(default_factory=dict)
    varying: frozenset[int] = frozenset()


class Generaliser:
    """Symbolic extents always become parameters, and literals do once they keep changing."""

    def __init__(self, target: Target) -> None:
        self._splits = isinstance(target, CpuTarget)
        self._families: dict[Hashable, _Family] = {}

    def scheduled_pieces(self, kernel: Operation) -> list[Piece]:
        return self.pieces(kernel, schedules_of(kernel))

    def pieces(self, kernel: Operation, schedules: Sequence[Any] = ()) -> list[Piece]:
        """The whole kernel or, on a CPU, each part of a concatenation."""
        whole = Computation.of_kernel(kernel.regions[0])
        if not self._splits or (concat := whole.result.defined_by(CONCAT)) is None:
            return [self._piece(whole, schedules)]
        return [self._part(concat, part, schedules[i : i + 1]) for i, part in enumerate(concat.operands)]

    def _part(self, concat: Operation, part: Value, schedules: Sequence[Any]) -> Piece:
        """All that a part knows of the others is their total extent, which spaces its rows."""
        piece, axis = self._piece(Computation.of_part(part), schedules), concat.attrs["axis"]
        total = 1 if dims.product(part.shape[:axis]) == 1 else concat.result.shape[axis]
        joined, more = ((axis, total), []) if isinstance(total, int) else ((axis, None), [total])
        return piece._replace(key=(piece.key, joined), extents=piece.extents + more, joined=joined)

    def _piece(self, computation: Computation, schedules: Sequence[Any]) -> Piece:
        atoms: _Numbering = {}
        numbers: dict[Value, int] = {}
        outline: list[Hashable] = []
        literals: list[Dim] = []
        is_tuned = any(op.kind in ANCHORS for op in computation.ops)
        for x in (*computation.arguments, *(op.result for op in computation.ops)):
            own = () if is_tuned else _literals(x)
            if x.op is None:
                outline.append((x.dtype, x.rank, _spelled(x.shape[len(own) :], atoms)))
            else:
                left_out = _LITERALS[x.op.kind] if own else None
                attrs = [(name, _spelled(item, atoms)) for name, item in x.op.attrs.items() if name != left_out]
                operands = tuple([numbers[operand] for operand in x.op.operands])
                # A shape may have simplified to atoms that no operand or attribute has.
                outline.append((x.op.kind, operands, frozenset(attrs), x.dtype, _spelled(x.shape, atoms)))
            numbers[x] = len(numbers)
            literals += own
        family = self._families.setdefault(tuple(outline), _Family(len(self._families)))
        lifted = _lifted(family, _spelled(tuple(literals), dict(atoms)))
        kept = tuple([None if i in lifted else _spelled(literal, atoms) for i, literal in enumerate(literals)])
        key = (family.number, kept, tuple([atom.bounds[0] < 0 for atom in atoms]), attribute_key(schedules))
        return Piece(key, [*atoms, *(literals[i] for i in sorted(lifted))], computation, atoms, lifted, schedules)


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
