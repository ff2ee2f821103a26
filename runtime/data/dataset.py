"""What a dataset is at run time, and what the function that makes one is given."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from graphkiln.dialects.tf.declared_types import types_of
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.types import TensorType
from graphkiln.runtime.data.functions import ElementFunction
from graphkiln.runtime.deadlines import seconds_left
from graphkiln.runtime.executable import HostCall
from graphkiln.runtime.state.elements import Element, held_by, only_value
from graphkiln.runtime.state.resources import Resources

Outcome: TypeAlias = Element | OpError
Stream: TypeAlias = Iterator[Outcome]
"""An error is yielded in the place of its element, not raised: an iterator goes on after one, a generator does not."""

INFINITE, UNKNOWN = -1, -2
_ELEMENTS_UNWATCHED = 256


class OutOfTime(Exception):
    """Ends a pass. As an outcome it would take no element's place, and so put the others out of step."""


@dataclass(eq=False)
class Dataset:
    """`stream` starts a pass. An error that it does raise ends the pass."""

    stream: Callable[[], Stream]
    cardinality: int = UNKNOWN
    origin: Node | None = None

    def __post_init__(self) -> None:
        self.cardinality = min(self.cardinality, sys.maxsize)

    def __iter__(self) -> Stream:
        location = self.origin.call.location if self.origin else None
        try:
            for count, outcome in enumerate(self.stream(), 1):
                if not count % _ELEMENTS_UNWATCHED and seconds_left() == 0:  # a later step may never give any
                    raise OutOfTime
                if isinstance(outcome, OpError) and outcome.location is None:
                    outcome.location = location
                yield outcome
        except OpError as error:
            error.location = error.location or location
            yield error

    @staticmethod
    def of(elements: Sequence[Element]) -> Dataset:
        return Dataset(lambda: iter(elements), len(elements))

    @property
    def types(self) -> Sequence[TensorType]:
        """Those that the graph declares for the components; empty if it declares none."""
        return self.origin.types if self.origin else ()


def dataset_in(scalar: Array) -> Dataset:
    return held_by(scalar, Dataset, "a dataset")


def raised(outcome: Outcome) -> Element:
    if isinstance(outcome, OpError):
        raise outcome
    return outcome


@dataclass
class Node:
    """One run of an op: its operands by the names in its signature, its attributes and its functions."""

    call: HostCall
    operands: Mapping[str, Sequence[Array]]
    functions: Mapping[str, ElementFunction]
    resources: Resources

    @property
    def attrs(self) -> Mapping[str, Any]:
        return self.call.attrs

    @functools.cached_property
    def types(self) -> Sequence[TensorType]:
        return types_of(self.attrs.get("element_types", ()))

    @property
    def input(self) -> Dataset:
        return dataset_in(self.operands["input_dataset"][0])

    def datasets(self, name: str) -> list[Dataset]:
        return list(map(dataset_in, self.operands[name]))

    def scalar(self, name: str, default: Any = None) -> Any:
        """The operand or attribute of that name, as a Python value. The default is for a version that has neither."""
        return only_value(self.operands[name][0], name) if name in self.operands else self.attrs.get(name, default)

    def positive(self, name: str, default: int | None = None) -> int:
        count: int = self.scalar(name, default)
        if count <= 0:
            raise InvalidArgumentError(f"{name} must be greater than zero, got {count}")
        return count

    def function(self, name: str, takes: Sequence[TensorType] = ()) -> Callable[[Element], Outcome]:
        """With its captures bound. `takes` are the declared types of the other arguments, where they are known."""
        function = self.functions[name]
        return function.bound(tuple(takes), self.operands[function.captures] if function.captures else ())


Maker: TypeAlias = Callable[[Node], Dataset]


def lazily(make: Callable[..., Stream], *arguments: Any, cardinality: int = UNKNOWN) -> Dataset:
    return Dataset(functools.partial(make, *arguments), cardinality)


def derived(cardinality: int, count: Callable[[int], int]) -> int:
    """The cardinality after a step that gives `count(n)` elements for n, and never ends an endless dataset."""
    return cardinality if cardinality < 0 else count(cardinality)
