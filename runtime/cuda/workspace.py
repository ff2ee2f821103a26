"""What one call at a time runs in: a stream, an arena, growable buffers, and the graphs recorded on them."""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from graphkiln.ir import dims
from graphkiln.ir.attributes import Array
from graphkiln.ir.dims import Atom, Dim, Symbol
from graphkiln.ir.errors import OpError
from graphkiln.ir.types import TensorType
from graphkiln.runtime.cuda.driver import Driver, Handle
from graphkiln.runtime.cuda.memory import Allocation, Loan, MappedWords, Pool, when_dropped
from graphkiln.runtime.cuda.plan import STATUS, Place, Plan, Ref
from graphkiln.runtime.native.host_bridge import failure

_MOST_GRAPHS = 1024
# A result is copied out of a buffer of more than these bytes if it fills less than this share of it.
_MOST_BYTES_WASTED, _LEAST_SHARE_FILLED = 64 << 10, 1 / 4


@dataclass
class Recording:
    """Work that has been queued before with the same sizes and addresses."""

    graph: Handle | None = None
    repeats: int = 0
    trips: int = 1
    """For a loop, how many it may make before the host looks again."""

    def graph_by(self, capture: Callable[[], Handle], fewest_repeats: int = 1) -> Handle | None:
        """None if the work must be queued plainly, which also raises any error that is not the capture's own."""
        if self.graph is None:
            self.repeats += 1
            # Ever more seldom, since what broke a capture may go on.
            if self.repeats >= fewest_repeats and self.repeats.bit_count() == 1:
                with contextlib.suppress(OpError):
                    self.graph = capture()
        return self.graph


class Workspace:
    def __init__(self, driver: Driver, plan: Plan, weights: Allocation) -> None:
        self.driver = driver
        self.stream = driver.create_stream()
        self.recordings: dict[Hashable, Recording] = {}
        when_dropped(self, _release, driver, self.stream, self.recordings)
        self.replayed: Handle | None = None
        """The graph that was last replayed."""
        self.calls: dict[Hashable, Any] = {}
        """Whole calls that are one of those graphs, by their arguments and their results' addresses."""
        self.pool = Pool(driver, self.stream)
        self.objects: dict[Place, Any] = {}
        """Lists and host values."""
        self.borrowed: dict[Place, int] = {}
        """The addresses of arguments that are on the device already."""
        self.held: dict[Place, object] = {}
        """The owners of the arguments that are on the device."""
        self.being_read: set[object] = set()
        """Variables' values that queued copies read. Another stream could reuse their memory if they were dropped."""
        self.is_unchecked = False
        """Whether a check has been queued since the status was last read."""
        self._checks, self._status = plan.checks, MappedWords(driver, plan.status_words)
        self._fixed: dict[str, Allocation | MappedWords] = {
            "weights": weights,
            "arena": Allocation(driver, plan.arena_bytes),
            STATUS.kind: self._status,
        }
        self._growable: dict[Place, Loan] = {}
        self._symbols: dict[Atom, Dim] = {}
        self._with_calls: dict[Atom, Dim] = {}

    @functools.cached_property
    def loop_state(self) -> MappedWords:
        return MappedWords(self.driver, 2)

    def bind(self, symbol: Symbol, value: int) -> None:
        if self._symbols.get(symbol, value) != value:  # what was derived from it is stale
            self._with_calls = dict(self._symbols)
        self._symbols[symbol] = self._with_calls[symbol] = value

    def resolve(self, dim: Dim) -> int:
        value = dims.substitute(dim, self._with_calls)
        assert isinstance(value, int), f"{dim} has no value"
        return value

    def form_of(self, ref: Ref) -> tuple[tuple[int, ...], np.dtype[Any]]:
        assert isinstance(ref.type, TensorType)
        return tuple(map(self.resolve, ref.type.dims())), ref.type.dtype.numpy

    def address(self, place: Place) -> int:
        """0 for a buffer that has not been reserved."""
        if place.kind in self._fixed:
            return self._fixed[place.kind].address + place.number
        if place in self.borrowed:
            return self.borrowed[place]
        return self._growable[place].address if place in self._growable else 0

    def reserve(self, place: Place, size: int) -> int:
        """A buffer never shrinks, so a graph that was recorded at its address still fits in it."""
        if place.kind not in self._fixed and (place not in self._growable or self._growable[place].size < size):
            if place in self._growable:
                self._growable.pop(place).withdraw()
                self._forget(self.recordings)  # they hold an address that is no longer ours
            self._growable[place] = self.pool.borrow(size, place)
        return self.address(place)

    def give_away(self, place: Place, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Loan:
        """A finished result. A small one is copied, or each that is kept would hold a buffer as large as any so far."""
        memory = self._growable[place]
        if memory.size > _MOST_BYTES_WASTED and math.prod(shape) * dtype.itemsize < memory.size * _LEAST_SHARE_FILLED:
            memory = self.copy_of(place, shape, dtype)
            self.synchronize()
            return memory
        self._growable[place] = self.pool.borrow_from(memory.shelf)
        return memory

    def copy(self, target: int, source: int, size: int) -> None:
        if size:
            self.driver.copy(self.stream, target, source, size)

    def copy_of(self, place: Place, shape: tuple[int, ...], dtype: np.dtype[Any]) -> Loan:
        """For a value that must outlast its place, which will be used again."""
        memory = self.pool.borrow(size := math.prod(shape) * dtype.itemsize)
        self.copy(memory.address, self.address(place), size)
        return memory

    def upload(self, address: int, array: Array) -> None:
        if array.size:
            self.driver.upload(self.stream, address, np.ascontiguousarray(array))

    def download(self, address: int, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
        """Raises instead if a check has failed, since what was computed after that means nothing."""
        self.raise_if_failed()
        array = np.empty(shape, dtype)
        if array.size:
            self.driver.download(self.stream, array, address)
        return array

    def read(self, ref: Ref) -> Array:
        return self.download(self.address(ref.place), *self.form_of(ref))

    def raise_if_failed(self) -> None:
        if self.is_unchecked:
            self.synchronize()

    def synchronize(self) -> None:
        """Wait for the stream, and raise if a check has failed."""
        self.is_unchecked = False
        self.driver.synchronize(self.stream)
        self.being_read.clear()
        self.raise_status()

    def raise_status(self) -> None:
        """The stream must be idle."""
        if failed := self._status.words[0]:
            raise failure(self._checks[failed - 1], self._status.words[1:])

    def recover(self) -> None:
        """After a call that failed."""
        self.driver.synchronize(self.stream)
        self.being_read.clear()
        self.is_unchecked, self._status.words[0] = False, 0

    def remember(self, key: Hashable) -> None:
        """Call it once the work has been queued whole, since buffers that grow cannot be captured."""
        self.recordings.setdefault(key, Recording())
        if len(self.recordings) > _MOST_GRAPHS:
            oldest = next(iter(self.recordings))
            self._forget({oldest: self.recordings.pop(oldest)})

    def remember_call(self, key: Hashable, call: Any) -> None:
        if len(self.calls) >= _MOST_GRAPHS:
            self.calls.clear()
        self.calls[key] = call

    def _forget(self, recordings: dict[Hashable, Recording]) -> None:
        self.calls.clear()
        _destroy_graphs(self.driver, recordings)


def _destroy_graphs(driver: Driver, recordings: dict[Hashable, Recording]) -> None:
    while recordings:
        if (graph := recordings.popitem()[1].graph) is not None:
            driver.destroy_graph(graph)


def _release(driver: Driver, stream: int, recordings: dict[Hashable, Recording]) -> None:
    _destroy_graphs(driver, recordings)
    driver.destroy_stream(stream)
