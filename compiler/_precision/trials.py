"""Runs copies of a model on the user's samples, and says how far their results are from the float32 ones."""

from __future__ import annotations

import hashlib
import math
import numbers
import pickle
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np

from graphkiln._amp import Amp
from graphkiln._calls.feeds import keys_in_order
from graphkiln.frontend.ports import Port
from graphkiln.ir.attributes import Array
from graphkiln.ir.core import Module
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.ir.types import dtype_of
from graphkiln.runtime.feeds import as_feed

if TYPE_CHECKING:
    from graphkiln._driver import Compiler

Arrays: TypeAlias = list[Array]
Run: TypeAlias = Callable[..., Arrays]


class Trial(NamedTuple):
    """The compiler that has prepared a copy of the model, on state that the model itself does not share."""

    compiler: Compiler
    extras: Sequence[Any] = ()
    """The arguments that the copy takes after the model's inputs."""

    def on_cpu(self) -> Trial:
        """Integer arithmetic is the same everywhere, and a CPU is where its parts are quickest to try."""
        return self._replace(compiler=self.compiler.on_cpu())

    def compile(self, module: Module) -> Run:
        """This uses the module up. The arguments in a call's `last` follow the extras."""
        run = self.compiler.build(module).executable.run
        return lambda *inputs, last=(): run(*inputs, *self.extras, *last)


PrepareTrial: TypeAlias = Callable[[Module], Trial]


class Judge:
    def __init__(self, amp: Amp, inputs: Sequence[Port]) -> None:
        distinct: dict[bytes, tuple[int, Arrays]] = {}
        for number, feeds in enumerate(amp.samples):  # a repeated one would pass for a sample that was held out
            distinct.setdefault(_digest(arguments := _arguments(number, feeds, inputs)), (number, arguments))
        self._numbers = [number for number, _ in distinct.values()]
        self.samples = [arguments for _, arguments in distinct.values()]
        self.expected: list[Arrays] = []
        self.tolerance, self._metric = amp.tolerance, amp.metric
        self.takes_mean = amp.metric is not None

    def expect(self, run: Run) -> None:
        """Record what the float32 model gives for the next sample."""
        number = len(self.expected)
        try:
            self.expected.append(results := run(*self.samples[number]))
        except InvalidArgumentError as error:
            raise _misfit(self._numbers[number], error) from None
        if self._metric and not number and (error_of_equals := self._measure(results, results)) > self.tolerance:
            rule = "metric must give an error, which is within the tolerance for equal outputs"
            raise InvalidArgumentError(f"{rule}, but it gave {error_of_equals}; for an agreement, give 1 minus that")

    def error_of(self, run: Run, numbers: Sequence[int] | None = None) -> float:
        """On these samples, or on all: the greatest relative error of an output, or the mean of the user's metric."""
        numbers = range(len(self.samples)) if numbers is None else numbers
        errors = [self._error_on(run, number, self._measure if self._metric else _worst_error) for number in numbers]
        return sum(errors) / len(errors) if self.takes_mean else max(errors)

    def squared_error_of(self, run: Run, numbers: Sequence[int]) -> float:
        """The mean square of the relative error. Those of independent causes add up."""
        return sum(self._error_on(run, number, _worst_error) ** 2 for number in numbers) / len(numbers)

    def _error_on(self, run: Run, number: int, measure: Callable[[Arrays, Arrays], float]) -> float:
        try:
            found = run(*self.samples[number])
        except OpError:  # float32 passed, so a check in the model caught what fewer bits did
            return math.inf
        return measure(found, self.expected[number])

    def _measure(self, found: Arrays, expected: Arrays) -> float:
        assert self._metric is not None
        if math.inf in map(relative_error, found, expected):
            return math.inf
        error = np.asarray(self._metric([x.copy() for x in found], [x.copy() for x in expected]))[()]
        if not isinstance(error, numbers.Real | np.bool_):
            raise InvalidArgumentError(f"metric must give one number, but gave {error!r}")
        return math.inf if math.isnan(error) else float(error)


def _arguments(number: int, feeds: Mapping[str, Any], inputs: Sequence[Port]) -> Arrays:
    try:
        return [as_feed(feeds[key], port.type, port.name) for key, port in zip(keys_in_order(inputs, feeds), inputs)]
    except InvalidArgumentError as error:
        raise _misfit(number, error) from None


def _digest(arguments: Arrays) -> bytes:
    return hashlib.sha256(pickle.dumps(arguments)).digest()


def _misfit(number: int, error: InvalidArgumentError) -> InvalidArgumentError:
    return InvalidArgumentError(f"sample {number} of mixed precision does not fit: {error.reason}", error.location)


def _worst_error(found: Arrays, expected: Arrays) -> float:
    return max(map(relative_error, found, expected), default=0.0)


def relative_error(found: Array, expected: Array) -> float:
    """In the L2 norm; for integers, booleans and strings, the share of elements that differ.

    It is infinite if the shapes differ, or if NaNs and infinities are not the same in both.
    """
    if found.shape != expected.shape:
        return math.inf
    if dtype_of(expected.dtype).kind not in "fc":
        return float(np.mean(found != expected)) if expected.size else 0.0
    found, expected = (
        array.astype(np.complex128 if array.dtype.kind == "c" else np.float64) for array in (found, expected)
    )
    finite = np.isfinite(expected)
    if not np.isfinite(found[finite]).all() or not np.array_equal(found[~finite], expected[~finite], equal_nan=True):
        return math.inf
    distance, size = np.linalg.norm(found[finite] - expected[finite]), np.linalg.norm(expected[finite])
    return float(distance / size) if size else math.inf if distance else 0.0
