"""The schedules that are one step from another. They follow from the values that each record's fields declare."""

from __future__ import annotations

import contextlib
import typing
from collections.abc import Iterator, Sequence
from types import UnionType
from typing import Annotated, Any

from graphkiln.dialects.loop.nests import Nest
from graphkiln.dialects.loop.schedules.records import Schedule, field_types, kinds_for, read_schedule
from graphkiln.dialects.loop.target import Target
from graphkiln.ir.errors import InvalidArgumentError

_LONGEST_RANGE_IN_ONES = 16
"""A number with no more values than this also goes up and down by one."""
_NEAREST = {"less": lambda n: n - 1, "more": lambda n: n + 1}
_FARTHER = {"halved": lambda n: n // 2, "doubled": lambda n: 2 * n or 1}
_FARTHEST = {"an eighth": lambda n: n // 8, "eightfold": lambda n: 8 * n or 8}


def neighbours(
    attribute: dict[str, Any], nest: Nest, kinds: Sequence[type[Schedule]], target: Target
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The valid schedules that differ in one value or in their kind, each after a name for that step."""
    for name, kind in kinds_for(nest, kinds).items():
        if name == attribute["kind"]:
            steps = [(f"{name}{step}", changed) for step, changed in _steps(attribute, kind, nest)]
        else:
            fields = {field: attribute.get(field, first) for field, first in _first(kind, nest).items()}
            steps = [(f"{attribute['kind']} to {name}", {"kind": name, **fields})]
        for step, changed in steps:
            with contextlib.suppress(InvalidArgumentError):
                yield step, read_schedule(changed, nest, kinds, target).attribute()


def _steps(value: Any, type_: Any, nest: Nest) -> Iterator[tuple[str, Any]]:
    origin, arguments = typing.get_origin(type_), typing.get_args(type_)
    if origin is UnionType:
        yield (" set", _first(arguments[0], nest)) if value is None else (" unset", None)
        yield from () if value is None else _steps(value, arguments[0], nest)
    elif origin is Annotated and isinstance(allowed := arguments[1], range):
        moves = _FARTHER | (_NEAREST if len(allowed) <= _LONGEST_RANGE_IN_ONES else _FARTHEST)
        reached = {move(value): name for name, move in moves.items()}
        yield from ((f" {name}", other) for other, name in reached.items() if other != value)
    elif origin is Annotated or type_ is bool:
        yield from ((f" = {other}", other) for other in (arguments[1] if origin else (False, True)) if other != value)
    elif origin is tuple:
        for i, item_type in enumerate(arguments[:1] * len(value) if arguments[-1] is ... else arguments):
            for step, item in _steps(value[i], item_type, nest):
                yield f"[{i}]{step}", (*value[:i], item, *value[i + 1 :])
    else:
        for field, field_type in field_types(type_).items():
            for step, item in _steps(value.get(field), field_type, nest):
                yield f".{field}{step}", value | {field: item}


def _first(type_: Any, nest: Nest) -> Any:
    """Where a field starts that the old schedule lacks. A tuple of any length has an entry for each reduction."""
    origin, arguments = typing.get_origin(type_), typing.get_args(type_)
    if origin is UnionType:
        return None
    if origin is Annotated or type_ is bool:
        return arguments[1][0] if origin else False
    if origin is tuple:
        items = arguments[:1] * len(nest.reduces) if arguments[-1] is ... else arguments
        return tuple(_first(item, nest) for item in items)
    return {field: _first(field_type, nest) for field, field_type in field_types(type_).items()}
