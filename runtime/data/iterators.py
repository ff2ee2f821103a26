"""The resources that hold a pass over a dataset between calls."""

from __future__ import annotations

import itertools
import secrets
import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from graphkiln.dialects.tf import dtypes
from graphkiln.ir.errors import (
    FailedPreconditionError,
    InvalidArgumentError,
    NotFoundError,
    OpError,
    ResourceExhaustedError,
)
from graphkiln.ir.types import TensorType, format_shape
from graphkiln.runtime.data.dataset import Dataset, Outcome, OutOfTime, Stream, raised
from graphkiln.runtime.deadlines import check_deadline, in_time
from graphkiln.runtime.locks import freed_in_child
from graphkiln.runtime.state.elements import Element
from graphkiln.runtime.state.random_counters import SCOPE

_NOT_INITIALIZED = (
    "GetNext() failed because the iterator has not been initialized. Ensure that you have run the initializer "
    "operation for this iterator before getting the next element."
)
_INTERRUPTED = "the iterator was interrupted in the middle of an element; run its initializer again"


class DatasetIterator:
    """Deals the elements to `shards` readers in turn. `factory` makes the dataset of a one-shot iterator."""

    def __init__(
        self, types: Sequence[TensorType], shards: int = 1, factory: Callable[[], Dataset] | None = None
    ) -> None:
        self.types = types
        self.incarnation = 0
        self.on_destroy: Callable[[], object] | None = None
        self.token = secrets.token_hex(16).encode()
        self._factory = factory
        self._stream: Stream | None = None
        self._problem = _NOT_INITIALIZED
        self._dealt: list[deque[Outcome]] = [deque() for _ in range(shards)]
        self._turns = itertools.cycle(self._dealt)
        self._counters: dict[Hashable, Any] = {}
        self._lock = freed_in_child(threading.RLock())

    def start(self, dataset: Dataset) -> int:
        if dataset.types:
            require_compatible(self.types, dataset.types)
        with in_time(self._lock):
            self._dealt = [deque() for _ in self._dealt]
            self._stream, self._turns = iter(dataset), itertools.cycle(self._dealt)
            self._counters = {}
            self.incarnation += 1
            return self.incarnation

    def next(self, shard: int = 0) -> Outcome | None:
        """None at the end."""
        if not 0 <= shard < len(self._dealt):
            raise InvalidArgumentError(f"Invalid shard_num {shard}: the iterator has {len(self._dealt)} devices")
        with in_time(self._lock):
            if self._stream is None and self._factory is not None and not self.incarnation:
                self.start(self._factory())
            if self._stream is None:
                raise FailedPreconditionError(self._problem)
            stream, own = self._stream, self._dealt[shard]
            outer, SCOPE.counters = SCOPE.counters, self._counters
            try:
                while not own and (outcome := next(stream, None)) is not None:
                    next(self._turns).append(outcome)
            except BaseException as error:  # such as Ctrl-C, after which the generators would seem to have ended
                self._stream, self._problem = None, _INTERRUPTED
                if isinstance(error, OutOfTime):
                    check_deadline()
                if isinstance(error, RecursionError):
                    raise ResourceExhaustedError("the dataset has too many steps inside one another") from None
                raise
            finally:
                SCOPE.counters = outer
            return own.popleft() if own else None

    def destroy(self) -> None:
        self.close()
        if self.on_destroy is not None:
            self.on_destroy()

    def close(self) -> None:
        self._stream, self._factory, self._problem = None, None, _NOT_INITIALIZED


def one_pass(dataset: Dataset) -> Iterator[Element]:
    """For an op that reads a dataset itself. The first error is raised."""
    iterator = DatasetIterator(dataset.types)
    iterator.start(dataset)
    while (outcome := iterator.next()) is not None:
        yield raised(outcome)


class StringHandles:
    """The iterators that a string has been made for."""

    def __init__(self) -> None:
        self._by_token: dict[bytes, DatasetIterator] = {}

    def publish(self, iterator: DatasetIterator) -> bytes:
        token = iterator.token
        self._by_token[token] = iterator
        iterator.on_destroy = lambda: self._by_token.pop(token, None)
        return token

    def find(self, token: bytes) -> DatasetIterator:
        if token in self._by_token:
            return self._by_token[token]
        kind: type[OpError] = NotFoundError if len(token) == 32 and token.isalnum() else InvalidArgumentError
        raise kind(f"{token[:40]!r} is not the string handle of an iterator of this session or model")

    def close(self) -> None:
        self._by_token.clear()


def require_compatible(expected: Sequence[TensorType], found: Sequence[TensorType]) -> None:
    if len(expected) != len(found):
        raise InvalidArgumentError(
            f"Number of components does not match: expected {len(expected)} but got {len(found)}."
        )
    for component, (want, got) in enumerate(zip(expected, found)):
        if want.dtype != got.dtype:
            names = f"expected {dtypes.tf_name(want.dtype)} but got {dtypes.tf_name(got.dtype)}"
            raise InvalidArgumentError(f"Data type mismatch at component {component}: {names}.")
        if want.shape is None or got.shape is None:
            continue
        clashes = (a != b for a, b in zip(want.shape, got.shape) if isinstance(a, int) and isinstance(b, int))
        if len(want.shape) != len(got.shape) or any(clashes):
            shapes = f"expected {format_shape(want.shape)} but got {format_shape(got.shape)}"
            raise InvalidArgumentError(f"Incompatible shapes at component {component}: {shapes}.")
