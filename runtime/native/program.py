"""A compiled function as plain data: machine code, weights, and what its caller must provide."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from graphkiln.ir.attributes import Array
from graphkiln.ir.location import Location
from graphkiln.ir.types import ListType, Type
from graphkiln.runtime.executable import HostCall
from graphkiln.runtime.native.image import Code


@dataclass(frozen=True)
class Word:
    """Stands for a number that the code leaves in the context's words. A float is there as the bits of an f64."""

    position: int
    kind: str = "i"


def extents_of(type_: Type) -> Sequence[Any]:
    """The dims that travel with a value: a tensor's shape, or a list's length."""
    return (type_.length,) if isinstance(type_, ListType) else type_.dims()


class NativePort(NamedTuple):
    """An argument or a result. One that lives on the host is kept in the numbered slot."""

    type: Type
    slot: int | None = None
    lent_in: int | None = None
    """For a host call's result that is not copied, the slot that keeps it alive."""


class Check(NamedTuple):
    error: str
    message: tuple[Any, ...]
    location: Location


class HostSite(NamedTuple):
    """A call into Python: to a handler, or to the evaluator of the primitive that `call.handler` names.

    From `first_word` on, the words give each operand and then each result as an address and its extents.
    """

    call: HostCall
    is_primitive: bool
    first_word: int
    operands: tuple[NativePort, ...]
    results: tuple[NativePort, ...]


@dataclass(frozen=True)
class Program:
    code: Code
    """It defines the entry and needs only the C library."""
    support: Code
    """The thread pool and the CPython entry point; programs for one machine have the same."""
    weights: tuple[Array, ...]
    arguments: tuple[NativePort, ...]
    results: tuple[NativePort, ...]
    arena_bytes: int
    slots: tuple[str, ...]
    words: int
    checks: tuple[Check, ...]
    host_sites: tuple[HostSite, ...]
    profiled: tuple[tuple[str, Location], ...] = ()
    only_calls_host: bool = False
    """The entry only hands its arguments to a function that is compiled on first use, and may be bypassed."""
    given_bytes: int = 0
    """Of the constants in its source, on which the limit on allocation depends."""
    machine: str = ""
    """The `host_identity` of the processors that the code is for."""
