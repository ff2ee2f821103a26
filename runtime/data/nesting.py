"""Datasets that draw their elements from other datasets, which a function makes or a selector picks."""

from __future__ import annotations

import os
from collections.abc import Callable

import numpy as np

from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.runtime.data.dataset import INFINITE, UNKNOWN, Dataset, Maker, Node, Outcome, Stream, dataset_in, lazily
from graphkiln.runtime.data.mapping import scalar_result
from graphkiln.runtime.state.elements import Element, scalar_of

_AUTOTUNE = -1


def opened(function: Callable[[Element], Outcome], argument: Outcome) -> Stream | OpError:
    """A pass over the dataset that the function makes."""
    results = argument if isinstance(argument, OpError) else function(argument)
    if isinstance(results, OpError):
        return results
    if len(results) != 1 or results[0].ndim or not isinstance(results[0].item(), Dataset):
        return InvalidArgumentError("Function must return a single scalar of dtype DT_VARIANT, which holds a dataset.")
    return iter(dataset_in(results[0]))


def spliced(inner: Stream | OpError) -> Stream:
    return iter([inner]) if isinstance(inner, OpError) else inner


def _flat_map(node: Node) -> Dataset:
    source = node.input
    function = node.function("f", source.types)
    return Dataset(lambda: (item for outcome in source for item in spliced(opened(function, outcome))))


def _interleaved(source: Dataset, function: Callable[[Element], Outcome], cycle: int, block: int) -> Stream:
    """A dataset that runs out gives up its turn, and its place is filled when the turn comes round again."""
    arguments, has_more = iter(source), True
    places: dict[int, Stream] = {}
    turn = 0
    while has_more or places:
        while has_more and turn not in places:
            if (argument := next(arguments, None)) is None:
                has_more = False
            elif isinstance(inner := opened(function, argument), OpError):
                yield inner
            else:
                places[turn] = inner
        given = 0
        while turn in places and given < block:
            if (outcome := next(places[turn], None)) is None:
                del places[turn]
            else:
                given += not isinstance(outcome, OpError)
                yield outcome
        turn = (
            (turn + 1) % cycle if has_more else min((at for at in places if at > turn), default=min(places, default=0))
        )


def _interleave(node: Node) -> Dataset:
    source, cores, calls = node.input, os.cpu_count() or 1, node.scalar("num_parallel_calls", _AUTOTUNE)
    if node.scalar("cycle_length") == _AUTOTUNE:
        cycle = min(calls, cores) if calls > 0 else cores
    else:
        cycle = node.positive("cycle_length")
    return lazily(_interleaved, source, node.function("f", source.types), cycle, node.positive("block_length"))


def _directed_interleave(node: Node) -> Dataset:
    (selector,), parts = node.datasets("selector_input_dataset"), node.datasets("data_input_datasets")

    def stream() -> Stream:
        running = dict(enumerate(map(iter, parts)))
        for selection in selector:
            if isinstance(index := scalar_result(selection, np.int64, "the selector"), OpError):
                yield index
            elif not 0 <= index < len(parts):
                yield InvalidArgumentError(f"Selector index out of range: {index} >= {len(parts)}")
            elif index in running:
                if (outcome := next(running[index], None)) is not None:
                    yield outcome
                    continue
                del running[index]
                if not running or node.attrs.get("stop_on_empty_dataset"):
                    return

    return Dataset(stream, INFINITE if any(part.cardinality == INFINITE for part in parts) else UNKNOWN)


def _group_by_window(node: Node) -> Dataset:
    source = node.input
    key_of, reduce, size_of = (
        node.function("key_func", source.types),
        *map(node.function, ("reduce_func", "window_size_func")),
    )

    def reduced(key: int, group: list[Element]) -> Stream:
        return spliced(opened(reduce, [np.array(key, np.int64), scalar_of(Dataset.of(group))]))

    def stream() -> Stream:
        groups: dict[int, list[Element]] = {}
        sizes: dict[int, int | OpError] = {}
        for outcome in source:
            if isinstance(outcome, OpError):
                yield outcome
                continue
            if isinstance(key := scalar_result(key_of(outcome), np.int64, "key_func"), OpError):
                yield key
                continue
            if key not in sizes:
                sizes[key] = scalar_result(size_of([np.array(key, np.int64)]), np.int64, "window_size_func")
            if isinstance(size := sizes[key], OpError):
                yield size
            elif size <= 0:
                yield InvalidArgumentError(f"Window size must be greater than zero, but got {size}.")
            else:
                groups.setdefault(key, []).append(outcome)
                if len(groups[key]) == size:
                    yield from reduced(key, groups.pop(key))
        for key in sorted(groups):
            yield from reduced(key, groups.pop(key))

    return Dataset(stream, INFINITE if source.cardinality == INFINITE else UNKNOWN)


MAKERS: dict[str, Maker] = {
    "flat_map": _flat_map,
    "interleave": _interleave,
    "directed_interleave": _directed_interleave,
    "group_by_window": _group_by_window,
}
