"""Kinds of operation, and the registry through which dialects announce them."""

from __future__ import annotations

import difflib
import enum
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from graphkiln.ir.errors import InvalidArgumentError

if TYPE_CHECKING:
    from graphkiln.ir.core import Operation


class Trait(enum.IntFlag):
    """What passes may assume about every operation of a kind."""

    NONE = 0
    PURE = enum.auto()
    """Its results depend only on its operands, and it does nothing else (its regions may)."""
    TERMINATOR = enum.auto()
    """It ends a region, and its operands are the region's results."""
    ISOLATED = enum.auto()
    """Its regions use no value from outside."""
    GRAPH = enum.auto()
    """In its regions a use may come before its definition."""
    LOOP = enum.auto()
    """Its regions may run more than once."""


class OpKind:
    """What all operations of one name share. Dialects subclass it to add their rules."""

    may_bind = True
    """False where a file chooses the attributes' names, so that one called `binds` means nothing."""

    def __init__(self, name: str, traits: Trait = Trait.NONE) -> None:
        self.name = name
        self.traits = traits
        self.is_pure = Trait.PURE in traits

    def verify(self, op: Operation) -> None:
        """Raise `InvalidArgumentError` if `op` breaks the kind's rules."""

    def complete(self, op: Operation) -> None:
        """Add to a parsed `op`, before it is verified, the attributes that other writers leave implied."""

    def is_inherent(self, attribute: str) -> bool:
        """Whether the attribute belongs to the kind's definition; those print inside `<{...}>`."""
        return False

    def __repr__(self) -> str:
        return self.name


class _Unknown(OpKind):
    """A name that its dialect does not have. The verifier refuses it, since it knows where the operation is."""

    def verify(self, op: Operation) -> None:
        known = [name for name in _kinds if name.partition(".")[0] in _closed]
        raise InvalidArgumentError(f"there is no operation {self.name}{hint_for(self.name, known)}")


def hint_for(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, if any is near."""
    return "".join(f"; did you mean {near}?" for near in difflib.get_close_matches(name, list(known), 1, 0.7))


_kinds: dict[str, OpKind] = {}
_closed: set[str] = set()
_dialects: dict[str, Callable[[str], OpKind]] = {}


def register_kind(kind: OpKind) -> None:
    _kinds[kind.name] = kind


def register_dialect(prefix: str, make_kind: Callable[[str], OpKind]) -> None:
    """Let `make_kind` answer for the unregistered names that start with `prefix.`."""
    _dialects[prefix] = make_kind


def close_dialect(prefix: str) -> None:
    """Make each unregistered name that starts with `prefix.` an error."""
    _closed.add(prefix)


def registered_kinds() -> list[OpKind]:
    """Every kind that has been registered or asked for so far, by name."""
    return [_kinds[name] for name in sorted(_kinds)]


def kind_named(name: str) -> OpKind:
    """The kind called `name`. One that no dialect claims is opaque, and assumed to have effects."""
    if name not in _kinds:
        if (prefix := name.partition(".")[0]) in _closed:
            return _Unknown(name)
        _kinds.setdefault(name, _dialects.get(prefix, OpKind)(name))
    return _kinds[name]


RETURN = OpKind("func.return", Trait.TERMINATOR)
register_kind(RETURN)
