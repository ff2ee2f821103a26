"""Finds the kernels, and the parts of kernels, that one piece of code can serve."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from graphkiln.dialects.loop.contractions import ANCHORS
from graphkiln.dialects.prim.control import YIELD
from graphkiln.dialects.prim.scalars import BITCAST, DIV, FLOOR_DIV, FLOOR_MOD, REM
from graphkiln.dialects.prim.sources import CONSTANT, DIMS
from graphkiln.dialects.prim.views import BROADCAST, SLICE
from graphkiln.ir import dims
from graphkiln.ir.attributes import attribute_key
from graphkiln.ir.core import Operation, Region, Value
from graphkiln.ir.dims import Atom, Dim, Expr, Symbol
from graphkiln.ir.types import I8, I16, I32, I64

_MOST_VARIANTS = 4
"""Of code that differs only in its literals. Later ones take those as parameters."""
_INTEGERS = {dtype.size: dtype for dtype in (I8, I16, I32, I64)}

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
        values: dict[Value, None] = {}
        pending = [(part, False)]
        while pending:
            value, expanded = pending.pop()
            if expanded or value.op is None:
                values[value] = None
            elif value not in values:
                pending += [(value, True), *((operand, False) for operand in reversed(value.op.operands))]
        return Computation([v for v in values if v.op is None], [v.op for v in values if v.op is not None], part)


class General(NamedTuple):
    """Computations with one `key` are the same code, which takes `extents` as its parameters."""

    key: Hashable
    extents: list[Dim]
    computation: Computation
    atoms: _Numbering
    lifted: frozenset[int]
    """The literals that are parameters too, after the atoms."""

    def body(self) -> tuple[Region, list[Symbol]]:
        """A copy of the computation in terms of parameters, and those parameters."""
        renamed = {atom: Symbol(f"p{number}", signed=atom.bounds[0] < 0) for atom, number in self.atoms.items()}
        lifted = {number: Symbol(f"k{number}", signed=True) for number in sorted(self.lifted)}
        body, values, count = Region(), dict[Value, Value](), 0

        def rename(dim: Dim) -> Dim:
            return dims.substitute(dim, dict(renamed))

        for argument in self.computation.arguments:
            values[argument] = body.add_argument(argument.type.map_dims(rename))
        for op in self.computation.ops:
            copy = body.insert(op.clone(values, rename))
            given = [lifted.get(number) for number, _ in enumerate(_literals(op) if lifted else (), count)]
            count += len(given)
            if op.kind is SLICE and given:
                copy.attrs["start"] = tuple(new or old for new, old in zip(given, copy.attrs["start"]))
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
    """Symbolic extents always become parameters. Scalar constants and the starts of slices do if they keep changing."""

    def __init__(self) -> None:
        self._families: dict[Hashable, _Family] = {}

    def __call__(self, computation: Computation) -> General:
        atoms: _Numbering = {}
        numbers = {value: number for number, value in enumerate(computation.arguments)}
        outline: list[Hashable] = [(x.dtype, _spelled(x.shape, atoms)) for x in computation.arguments]
        literals: list[Dim] = []
        is_tuned = any(op.kind in ANCHORS for op in computation.ops)
        for op in computation.ops:
            own = () if is_tuned else _literals(op)
            left_out = ("value", "start") if own else ()
            attrs = [(name, _spelled(value, atoms)) for name, value in op.attrs.items() if name not in left_out]
            constant = op.result.type if op.kind is CONSTANT else None
            outline.append((op.kind, tuple([numbers[x] for x in op.operands]), frozenset(attrs), constant))
            numbers[op.result] = len(numbers)
            literals += own
        family = self._families.setdefault(tuple(outline), _Family(len(self._families)))
        lifted = _lifted(family, _spelled(tuple(literals), dict(atoms)))
        kept = tuple([None if i in lifted else _spelled(literal, atoms) for i, literal in enumerate(literals)])
        key = (family.number, kept, tuple([atom.bounds[0] < 0 for atom in atoms]))
        return General(key, [*atoms, *(literals[i] for i in sorted(lifted))], computation, atoms, lifted)


def _lifted(family: _Family, literals: tuple[Hashable, ...]) -> frozenset[int]:
    if literals in family.variants or len(family.variants) < _MOST_VARIANTS:
        family.variants[literals] = None
        return frozenset()
    columns = zip(literals, *family.variants)
    family.varying |= {i for i, column in enumerate(columns) if len(set(column)) > 1}
    return family.varying


def _literals(op: Operation) -> Sequence[Dim]:
    """The numbers in `op` that code gains little from knowing. A constant is given by its bits."""
    if op.kind is SLICE:
        start: Sequence[Dim] = op.attrs["start"]
        return start
    if op.kind is not CONSTANT or op.result.dtype.kind not in "iuf" or _is_integer_divisor(op.result):
        return ()
    return (op.attrs["value"].view(_INTEGERS[op.result.dtype.size].numpy).item(),)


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
