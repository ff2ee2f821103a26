"""Records what the body of a `py_function` does with its arguments, so that a gradient can trace the same steps."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np

from graphkiln._spec import Shape
from graphkiln._tracing.operands.operand import AS_ARRAY
from graphkiln._tracing.operands.operators import Overloaded
from graphkiln.ir.attributes import Array
from graphkiln.ir.types import dtype_of

_LARGEST_FIXED = 8
"""Integer operands up to this size are likely axes or shapes, and are part of a step rather than its data."""


class Recorded(Overloaded):
    """A tensor in the body of a `py_function`. It has its value, so NumPy and Python's `if` work on it."""

    __slots__ = ("array", "position", "tape")
    _is_recorded = True

    def __init__(self, array: Array, tape: Tape, position: int) -> None:
        self.array, self.tape, self.position = array, tape, position

    @property
    def shape(self) -> Shape:
        return Shape(self.array.shape)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.array.dtype

    def _concrete(self, use: str, advice: str) -> Array:
        self.tape.has_escaped |= self.position >= 0 and use == AS_ARRAY
        return self.array

    def __repr__(self) -> str:
        return f"<graphkiln tensor {self.array!r}>"


class _Step(NamedTuple):
    key: Hashable
    again: Callable[..., Sequence[Any]]
    operands: list[int | Array]
    """Positions among the tape's values, or fixed arrays."""
    results: list[int | None]


class Tape:
    """Only floats and complex numbers are followed. Any other operand is data that the tape keeps."""

    def __init__(self) -> None:
        self.size = 0
        self.has_escaped = False
        """Whether NumPy has been given a value that the tape follows."""
        self.inputs: list[int] = []
        self.data: dict[int, Array] = {}
        self.outputs: list[int | None] = []
        self._steps: list[_Step] = []

    def follow(self, array: Array) -> Recorded:
        self.size += 1
        return Recorded(array, self, self.size - 1 if dtype_of(array.dtype).kind in "fc" else -1)

    def position_of(self, x: Any) -> int | None:
        return x.position if isinstance(x, Recorded) and x.tape is self and x.position >= 0 else None

    def run(
        self,
        compute: Callable[..., list[Any]],
        operands: Sequence[Any],
        key: Hashable,
        again: Callable[..., Sequence[Any]],
    ) -> list[Recorded]:
        results = compute(*(x.array if isinstance(x, Recorded) else x for x in operands))
        if all(self.position_of(x) is None for x in operands):
            return [Recorded(array, self, -1) for array in results]
        return self._record(key, again, operands, results)

    def _record(
        self, key: Hashable, again: Callable[..., Sequence[Any]], operands: Sequence[Any], results: Sequence[Array]
    ) -> list[Recorded]:
        places: list[int | Array] = []
        for x in operands:
            if (position := self.position_of(x)) is not None:
                places.append(position)
            elif (array := np.array(x)).dtype.kind in "biu" and array.size <= _LARGEST_FIXED:
                places.append(array)
            else:
                self.data[self.size] = array
                places.append(self.size)
                self.size += 1
        followed = list(map(self.follow, results))
        self._steps.append(_Step(key, again, places, list(map(self.position_of, followed))))
        return followed

    @property
    def key(self) -> Hashable:
        """Equal for tapes that `replay` alike."""

        def operand_key(place: int | Array) -> Hashable:
            return place if isinstance(place, int) else (place.dtype, place.shape, place.tobytes())

        steps = tuple((step.key, *map(operand_key, step.operands), *step.results) for step in self._steps)
        return steps, tuple(self.inputs), tuple(self.outputs)

    def replay(self, inputs: Sequence[Any], data: Sequence[Any]) -> list[Any]:
        """The outputs, with None for each that does not follow from the inputs."""
        values: dict[int | None, Any] = dict(zip([*self.inputs, *self.data], [*inputs, *data]))
        for step in self._steps:
            results = step.again(*(values[place] if isinstance(place, int) else place for place in step.operands))
            values.update(zip(step.results, results))
        return [None if position is None else values[position] for position in self.outputs]
