"""Datasets that call a function on each element."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from graphkiln.ir.errors import InvalidArgumentError, OpError, OutOfRangeError
from graphkiln.runtime.data.dataset import UNKNOWN, Dataset, Maker, Node, Outcome, Stream
from graphkiln.runtime.state.elements import Element


def _applying(node: Node, start: Callable[[], Callable[[Element], Outcome]]) -> Dataset:
    """`start` gives the function for one pass. In older graphs, its OutOfRangeError ends the dataset."""
    source, keeps_count = node.input, node.attrs.get("preserve_cardinality", True)

    def stream() -> Stream:
        function = start()
        for outcome in source:
            if not isinstance(outcome, OpError) and isinstance(outcome := function(outcome), OutOfRangeError):
                if not keeps_count:
                    return
                outcome = InvalidArgumentError(f"Function invocation produced OutOfRangeError: {outcome.message}")
            yield outcome

    return Dataset(stream, source.cardinality if keeps_count else UNKNOWN)


def mapped(node: Node) -> Dataset:
    function = node.function("f", node.input.types)
    return _applying(node, lambda: function)


def _scan(node: Node) -> Dataset:
    function, initial = node.function("f"), node.operands["initial_state"]

    def start() -> Callable[[Element], Outcome]:
        state = initial

        def step(element: Element) -> Outcome:
            nonlocal state
            if isinstance(results := function([*state, *element]), OpError):
                return results
            state = results[: len(initial)]
            return results[len(initial) :]

        return step

    return _applying(node, start)


def scalar_result(results: Outcome, dtype: type, function: str) -> int | OpError:
    if isinstance(results, OpError):
        return results
    if len(results) != 1 or results[0].ndim or results[0].dtype != dtype:
        return InvalidArgumentError(f"`{function}` must return a scalar {np.dtype(dtype).name}.")
    return int(results[0])


def _selected(node: Node, *, stops: bool) -> Dataset:
    source = node.input
    predicate = node.function("predicate", source.types)

    def stream() -> Stream:
        for outcome in source:
            holds = outcome if isinstance(outcome, OpError) else scalar_result(predicate(outcome), bool, "predicate")
            if holds:
                yield holds if isinstance(holds, OpError) else outcome
            elif stops:
                return

    return Dataset(stream)


def _group_by_reducer(node: Node) -> Dataset:
    source = node.input
    key_of = node.function("key_func", source.types)
    begin, reduce, finish = map(node.function, ("init_func", "reduce_func", "finalize_func"))

    def stream() -> Stream:
        states: dict[int, Element] = {}
        for outcome in source:
            if isinstance(outcome, OpError):
                yield outcome
            elif isinstance(key := scalar_result(key_of(outcome), np.int64, "key_func"), OpError):
                yield key
            else:
                state = states.get(key) or begin([np.array(key, np.int64)])
                if isinstance(state, OpError) or isinstance(state := reduce([*state, *outcome]), OpError):
                    yield state
                else:
                    states[key] = state
        yield from (finish(states[key]) for key in sorted(states))

    return Dataset(stream)


MAKERS: dict[str, Maker] = {
    "map": mapped,
    "scan": _scan,
    "filter": lambda node: _selected(node, stops=False),
    "take_while": lambda node: _selected(node, stops=True),
    "group_by_reducer": _group_by_reducer,
}
