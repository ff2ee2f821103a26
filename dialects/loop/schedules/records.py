"""What every schedule is: a record that can be written as an attribute, read back, and checked."""

from __future__ import annotations

import functools
import typing
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from types import NoneType, UnionType
from typing import Annotated, Any, ClassVar, TypeAlias, TypeVar

from graphkiln.dialects.loop.kernels import stages_in
from graphkiln.dialects.loop.nests import Nest, listed_nests
from graphkiln.dialects.loop.target import Target
from graphkiln.dialects.prim.primitive import require
from graphkiln.ir.core import Operation
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.kinds import OpKind, hint_for

SCHEDULE = "loop.schedule"
"""An attribute of a kernel: its schedule or, for a concatenation, a list with one for each part."""
TUNED = "loop.tuned"
"""An attribute of a module: schedules that won when they were timed. By a kernel's name, one for each nest."""

Count: TypeAlias = Annotated[int, range(1, 1 << 30)]
Axis: TypeAlias = Annotated[int, range(1 << 10)]
Nested: TypeAlias = dict[str, Any]
"""The attribute of another schedule, which its owner's `check` reads."""
Heads: TypeAlias = tuple[OpKind | None, ...]

_R = TypeVar("_R", bound="Record")


@typing.dataclass_transform(eq_default=False, frozen_default=True)
class Record:
    """A field is a flag, a tuple, a record, or a number or a word that is annotated with the values it can take."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, eq=False, repr=False)  # each method that it writes is compiled at every start

    def attribute(self) -> dict[str, Any]:
        items = ((name, value) for name, value in vars(self).items() if value is not None)
        return {name: value.attribute() if isinstance(value, Record) else value for name, value in items}

    @classmethod
    def read(cls: type[_R], attribute: Any, what: str = SCHEDULE) -> _R:
        require(isinstance(attribute, dict), f"{what} must be a dictionary")
        types = field_types(typing.cast(type, cls))  # mypy takes a dataclass's type for unhashable
        for name in attribute.keys() - types.keys() - {"kind"}:
            raise InvalidArgumentError(f"{what} has no field '{name}'{hint_for(name, types)}")
        return cls(**{name: _read(attribute.get(name), type_, f"'{name}' of {what}") for name, type_ in types.items()})


class Schedule(Record):
    """How one loop nest is to be emitted. All that pass `check` give the same results, but for rounding."""

    kind: ClassVar[str]
    heads: ClassVar[Heads]
    """It is for the nests that have one of these as their head."""
    for_stage: ClassVar[tuple[bool, ...]] = (False,)
    """Whether it is for the stages of a depth-first kernel, for other nests, or for both."""

    def attribute(self) -> dict[str, Any]:
        return {"kind": self.kind, **super().attribute()}

    def check(self, nest: Nest, target: Any) -> None:
        """Raise `InvalidArgumentError` if no code could follow it. Each field is already known to be in its range."""


class Empty(Schedule):
    """A nest with no elements has no code."""

    kind = "empty"
    heads = ()


@functools.cache
def field_types(record: type[Record]) -> dict[str, Any]:
    hints = typing.get_type_hints(record, include_extras=True)
    return {field.name: hints[field.name] for field in fields(typing.cast(Any, record))}


def schedules_of(kernel: Operation) -> Sequence[Any]:
    """The attribute of each of its nests."""
    require(SCHEDULE in kernel.attrs, f"a kernel needs a {SCHEDULE}, which the pass `schedule` gives it")
    given, count = kernel.attrs[SCHEDULE], listed_nests(kernel.regions[0])
    if count is None:
        return (given,)
    fits = isinstance(given, tuple) and len(given) == count
    what = "stages" if stages_in(kernel.regions[0]) else "parts of a concatenation"
    require(fits, f"{SCHEDULE} must list one schedule for each of the {count} {what}")
    return tuple(given)


def kinds_for(nest: Nest, kinds: Sequence[type[Schedule]]) -> Mapping[str, type[Schedule]]:
    """Those of a target's kinds of schedule that are for this nest."""
    if nest.is_empty:
        return {Empty.kind: Empty}
    head = nest.head and nest.head.kind
    return {kind.kind: kind for kind in kinds if head in kind.heads and nest.is_stage in kind.for_stage}


def read_schedule(attribute: Any, nest: Nest, kinds: Sequence[type[Schedule]], target: Target) -> Schedule:
    """The record that the attribute spells, once it is found to suit the nest and the target."""
    require(isinstance(attribute, dict), f"{SCHEDULE} must be a dictionary")
    fitting, kind = kinds_for(nest, kinds), attribute.get("kind")
    if not isinstance(kind, str) or kind not in fitting:
        raise InvalidArgumentError(f"the kind of this {SCHEDULE} must be {_either(list(fitting))}, got {kind!r}")
    schedule = fitting[kind].read(attribute)
    schedule.check(nest, target)
    return schedule


def require_one_for_each_reduction(nest: Nest, **lists: Sequence[object]) -> None:
    for name, items in lists.items():
        count = len(nest.reduces)
        require(len(items) == count, f"'{name}' must have one entry for each of the {count} reductions")


def _read(value: Any, type_: Any, what: str) -> Any:
    origin, arguments = typing.get_origin(type_), typing.get_args(type_)
    if origin is UnionType and NoneType in arguments:
        return None if value is None else _read(value, arguments[0], what)
    if value is None:
        raise InvalidArgumentError(f"{what} is missing")
    if origin is Annotated:
        plain, allowed = arguments
        if type(value) is not plain or value not in allowed:
            raise InvalidArgumentError(f"{what} must be {_either(allowed)}, got {value!r}")
    elif origin is tuple:
        require(isinstance(value, tuple), f"{what} must be a list")
        items = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        require(len(value) == len(items), f"{what} must have {len(items)} entries")
        return tuple(_read(item, item_type, f"an entry of {what}") for item, item_type in zip(value, items))
    elif type_ is bool:
        require(isinstance(value, bool), f"{what} must be true or false")
    elif origin is not dict:
        return type_.read(value, what)
    return value


def _either(allowed: Sequence[object]) -> str:
    if isinstance(allowed, range):
        return f"a whole number from {allowed[0]} to {allowed[-1]}"
    *others, last = map(repr, allowed)
    return f"{', '.join(others)} or {last}" if others else last
