"""What is known of an op's result shapes when its lowering cannot run: a rank is unknown, or an axis is fed.

A rule is a function like a lowering, which gives a `PartialShape` for each of the first results. It stands beside its
op's lowering; those that many ops share are here.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from graphkiln.dialects.prim.numerics import HIGHEST_RANK
from graphkiln.dialects.prim.shape_builder import NotStatic
from graphkiln.dialects.tf.kinds import data_results, op_type_of
from graphkiln.dialects.tf.lowering.registry import Rule, TfBuilder, lowering_of
from graphkiln.ir.attributes import PartialShape
from graphkiln.ir.core import Operation, UnknownRank, Value
from graphkiln.ir.dims import DYNAMIC, Dim
from graphkiln.ir.types import TensorType, Type

F = TypeVar("F", bound=Callable[..., Any])

_RULES: dict[str | Callable[..., Any], Rule] = {}
"""By op type, or by the function that lowers the op."""
UNRANKED = PartialShape(None)


def shapes_of(*op_types: str) -> Callable[[F], F]:
    """Decorator for the rule of these ops."""

    def register(rule: F) -> F:
        _RULES.update(dict.fromkeys(op_types, Rule(rule, {})))
        return rule

    return register


def shaped_by(rule: Callable[..., Any]) -> Callable[[F], F]:
    """Decorator for a lowering, all of whose ops have this rule."""

    def register(lowering: F) -> F:
        _RULES[lowering] = Rule(rule, {})
        return lowering

    return register


def partial_types(b: TfBuilder, op: Operation, operands: Sequence[Value]) -> list[Type]:
    """The types that `op` declares for its results, made more precise where a rule can."""
    types = [result.type for result in data_results(op)]
    lowering = lowering_of(op)
    rule = _RULES.get(op_type_of(op)) or (lowering and _RULES.get(lowering.function))
    try:
        shapes = rule.apply(b, op, operands) if rule else []
    except (UnknownRank, NotStatic):
        shapes = []
    for position, (type_, shape) in enumerate(zip(types, shapes)):
        if isinstance(type_, TensorType) and type_.shape is None:
            types[position] = TensorType(shape.dims, type_.dtype)
    return types


def of_extents(*extents: Dim) -> PartialShape:
    return PartialShape(tuple(n if isinstance(n, int) and n >= 0 else DYNAMIC for n in extents))


def of_rank(rank: int) -> PartialShape:
    return of_extents(*[-1] * rank) if 0 <= rank <= HIGHEST_RANK else UNRANKED


def is_ranked(x: Value) -> bool:
    return isinstance(x.type, TensorType) and x.type.shape is not None


def of_ranks(*ranks: int) -> Callable[..., list[PartialShape]]:
    return lambda b, *operands: list(map(of_rank, ranks))


def sized_by(position: int) -> Callable[..., PartialShape]:
    """The operand there holds the result's shape."""
    return lambda b, *operands: of_extents(*b.as_dims(operands[position]))


def like_first(b: TfBuilder, x: Value, *operands: Value) -> PartialShape:
    return of_extents(*x.shape)


def of_first_rank(b: TfBuilder, x: Value, *operands: Value) -> PartialShape:
    return of_rank(x.rank)
