"""A function compiled for a GPU, as plain data: PTX, weights, and the steps that the host takes to run it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

from graphkiln.ir.attributes import Array
from graphkiln.ir.dims import Dim, Shape, Symbol
from graphkiln.ir.location import Location
from graphkiln.ir.types import TensorType, Type, holds_host_values
from graphkiln.runtime.executable import HostCall
from graphkiln.runtime.native.program import Check


class Place(NamedTuple):
    """Where a value is: at a byte offset in "arena", "weights" or "status", or in an "argument", "slot" or "result"."""

    kind: str
    number: int


STATUS = Place("status", 0)
"""64-bit words: 0, or 1 more than the number of the first check that failed, and then the words of its message."""


class Ref(NamedTuple):
    place: Place
    type: Type

    @property
    def is_dense(self) -> bool:
        """Whether it is a buffer on the device. The host keeps any other value, under its place."""
        return isinstance(self.type, TensorType) and not holds_host_values(self.type)


class Reserve(NamedTuple):
    """Make a slot or a result large enough. What it held is lost."""

    place: Place
    size: Dim


class Launch(NamedTuple):
    kernel: str
    blocks: Dim
    threads: int
    shared_bytes: int
    buffers: tuple[Place, ...]
    extents: Shape
    location: Location


class Copy(NamedTuple):
    target: Place
    source: Place
    size: Dim


class CheckDims(NamedTuple):
    fault: Dim
    check: Check


class Share(NamedTuple):
    """Give a second place to a list or a host value. Neither is ever changed."""

    target: Place
    source: Place


class Bind(NamedTuple):
    """Set the symbols, all at once."""

    symbols: tuple[Symbol, ...]
    values: Shape


class ReadScalar(NamedTuple):
    """Bring one integer to the host, unless it is there, for an extent or a branch."""

    symbol: Symbol
    source: Ref


class CallHost(NamedTuple):
    """Bring the operands to the host, call Python, and send the results back. This gives `binds` their values.

    Python is a handler, or for strings the evaluator of the primitive that `call.handler` names. A call about
    variables has the attribute `on_device`, "reads" or "writes", and its dense values stay on the device.
    """

    call: HostCall
    is_primitive: bool
    operands: tuple[Ref, ...]
    results: tuple[Ref, ...]
    binds: tuple[Symbol, ...]


class UseList(NamedTuple):
    """A primitive on a list. The host keeps the list, and its elements stay on the device."""

    primitive: str
    attrs: Mapping[str, Any]
    operands: tuple[Ref, ...]
    result: Ref
    location: Location


@dataclass(frozen=True, eq=False)
class While:
    condition: Sequence[Step]
    test: Symbol
    body: Sequence[Step]


@dataclass(frozen=True, eq=False)
class Case:
    """A number out of range picks the last branch."""

    number: Symbol
    branches: Sequence[Sequence[Step]]


Queued: TypeAlias = Reserve | Launch | Copy | CheckDims
"""The steps for which the host need not wait for the device."""
Step: TypeAlias = Queued | Share | Bind | ReadScalar | CallHost | UseList | While | Case


@dataclass(frozen=True)
class Plan:
    ptx: str
    weights: Mapping[int, Array]
    """By byte offset."""
    weight_bytes: int
    arena_bytes: int
    status_words: int
    checks: tuple[Check, ...]
    arguments: tuple[Ref, ...]
    steps: Sequence[Step]
    results: tuple[Ref, ...]


def walk(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        if isinstance(step, While | Case):
            for inner in step.branches if isinstance(step, Case) else (step.condition, step.body):
                yield from walk(inner)
