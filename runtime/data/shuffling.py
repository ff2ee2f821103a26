"""Random datasets. With seeds, they draw the same numbers as TensorFlow's, and so give the same order."""

from __future__ import annotations

import threading
from collections.abc import Iterator

import numpy as np

from graphkiln.ir.errors import OpError
from graphkiln.runtime.data.dataset import INFINITE, Dataset, Maker, Node, Stream
from graphkiln.runtime.data.sequencing import repeated
from graphkiln.runtime.locks import freed_in_child
from graphkiln.runtime.state.elements import Element
from graphkiln.runtime.state.philox import chosen_seeds, random_words

_WHOLE_DATASET = -2
_FRACTION_BITS = 23


class Seeds:
    """Starts the random numbers of each pass: the same ones, or others that follow from the seeds."""

    def __init__(self, node: Node, varies: bool) -> None:
        self._seeds = chosen_seeds(node.scalar("seed", 0), node.scalar("seed2", 0))
        self._source = random_words(*self._seeds) if varies else None
        self._lock = freed_in_child(threading.Lock())

    @staticmethod
    def of(node: Node, varies: bool) -> Seeds:
        """Those behind the op's handle, unless that is a dummy."""
        given = node.scalar("seed_generator")
        return given if isinstance(given, Seeds) else Seeds(node, varies)

    def next_pass(self) -> Iterator[int]:
        with self._lock:
            return random_words(*(self._seeds if self._source is None else (next(self._source), next(self._source))))


def _shuffled(source: Dataset, capacity: float, words: Iterator[int]) -> Stream:
    waiting: dict[int, Element] = {}
    front = 0

    def draw() -> Element:
        """The element at the front moves into the gap."""
        nonlocal front
        position = front + next(words) % len(waiting)
        chosen, waiting[position] = waiting[position], waiting[front]
        del waiting[front]
        front += 1
        return chosen

    for outcome in source:
        if isinstance(outcome, OpError):
            yield outcome
            continue
        waiting[front + len(waiting)] = outcome
        if len(waiting) >= capacity:
            yield draw()
    while waiting:
        yield draw()


def _shuffle(node: Node) -> Dataset:
    source, seeds = node.input, Seeds.of(node, node.attrs.get("reshuffle_each_iteration", True))
    capacity = np.inf if node.scalar("buffer_size") == _WHOLE_DATASET else node.positive("buffer_size")
    return Dataset(lambda: _shuffled(source, capacity, seeds.next_pass()), source.cardinality)


def _random(node: Node) -> Dataset:
    seeds = Seeds.of(node, node.attrs.get("rerandomize_each_iteration", False))
    return Dataset(lambda: ([np.array(word, np.int64)] for word in seeds.next_pass()), INFINITE)


def _sample(node: Node) -> Dataset:
    seeds, limit = Seeds(node, varies=False), node.scalar("rate") * (1 << _FRACTION_BITS)

    def stream() -> Stream:
        words = seeds.next_pass()
        return (item for item in node.input if isinstance(item, OpError) or next(words) % (1 << _FRACTION_BITS) < limit)

    return Dataset(stream)


MAKERS: dict[str, Maker] = {
    "shuffle": _shuffle,
    "shuffle_and_repeat": lambda node: repeated(node, _shuffle(node)),
    "random": _random,
    "sample": _sample,
}
