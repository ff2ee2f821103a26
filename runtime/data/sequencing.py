"""Datasets that pick from, repeat or join others without looking into the elements."""

from __future__ import annotations

import itertools
import logging

from graphkiln.ir import errors
from graphkiln.ir.errors import FailedPreconditionError, InvalidArgumentError, OpError
from graphkiln.runtime.data.dataset import INFINITE, UNKNOWN, Dataset, Maker, Node, Stream, derived, lazily
from graphkiln.runtime.data.functions import require_running

_NOT_THE_DATA = (
    errors.CancelledError,
    errors.DeadlineExceededError,
    errors.PermissionDeniedError,
    errors.UnimplementedError,
    errors.InternalError,
)


def _unchanged(node: Node) -> Dataset:
    return Dataset(node.input.stream, node.input.cardinality, node.input.origin)


def _take(node: Node) -> Dataset:
    source, count = node.input, node.scalar("count")

    def stream() -> Stream:
        left = count
        for outcome in source if count else ():
            yield outcome
            left -= not isinstance(outcome, OpError)
            if count > 0 and not left:
                return

    total = source.cardinality
    return Dataset(
        stream, total if total == UNKNOWN or count < 0 else count if total == INFINITE else min(total, count)
    )


def _skip(node: Node) -> Dataset:
    source, count = node.input, node.scalar("count")
    if count < 0:
        return Dataset(lambda: iter(()), derived(source.cardinality, lambda _: 0))

    def stream() -> Stream:
        outcomes, left = iter(source), count
        while left and (outcome := next(outcomes, None)) is not None:
            left -= 1
            if isinstance(outcome, OpError):
                left = count  # TensorFlow starts counting again
                yield outcome
        yield from outcomes

    return Dataset(stream, derived(source.cardinality, lambda n: max(n - count, 0)))


def _shard(node: Node) -> Dataset:
    source, shards, index = node.input, node.positive("num_shards"), node.scalar("index")
    if not 0 <= index < shards:
        raise InvalidArgumentError(f"Index must be between 0 and {shards - 1} (currently index = {index}).")

    def stream() -> Stream:
        position = 0
        for outcome in source:
            if isinstance(outcome, OpError) or position % shards == index:
                yield outcome
            position += not isinstance(outcome, OpError)

    return Dataset(stream, derived(source.cardinality, lambda n: len(range(index, n, shards))))


def repeated(node: Node, source: Dataset) -> Dataset:
    count, total = node.scalar("count"), source.cardinality

    def stream() -> Stream:
        for _ in itertools.count() if count < 0 else range(count):
            is_empty = True
            for outcome in source:
                is_empty = is_empty and isinstance(outcome, OpError)
                yield outcome
            if is_empty and count < 0:
                return
            try:
                require_running(node.resources)
            except OpError as error:
                yield error

    return Dataset(stream, 0 if 0 in (count, total) else INFINITE if count < 0 else derived(total, lambda n: n * count))


def _concatenate(node: Node) -> Dataset:
    parts = [node.input, *node.datasets("another_dataset")]
    counts = [part.cardinality for part in parts]
    cardinality = INFINITE if INFINITE in counts else UNKNOWN if UNKNOWN in counts else sum(counts)
    return lazily(itertools.chain, *parts, cardinality=cardinality)


def _zip(node: Node) -> Dataset:
    parts = node.datasets("input_datasets")
    counts = {part.cardinality for part in parts}

    def stream() -> Stream:
        for outcomes in zip(*parts):
            failure = next((outcome for outcome in outcomes if isinstance(outcome, OpError)), None)
            yield failure or [x for outcome in outcomes if not isinstance(outcome, OpError) for x in outcome]

    return Dataset(stream, UNKNOWN if UNKNOWN in counts else min(counts - {INFINITE}, default=INFINITE))


def _ignore_errors(node: Node) -> Dataset:
    def stream() -> Stream:
        for outcome in node.input:
            if not isinstance(outcome, OpError) or isinstance(outcome, _NOT_THE_DATA):
                yield outcome
            elif node.attrs.get("log_warning"):
                logging.getLogger("graphkiln").warning("ignored: %s", outcome.message)

    return Dataset(stream)


def _unique(node: Node) -> Dataset:
    def stream() -> Stream:
        seen = set()
        for outcome in node.input:
            key = None if isinstance(outcome, OpError) else tuple((x.shape, *x.ravel().tolist()) for x in outcome)
            if key is None or key not in seen:
                seen.add(key)
                yield outcome

    return Dataset(stream)


def _assert_cardinality(node: Node) -> Dataset:
    expected = node.scalar("cardinality")
    promise = f"Input dataset was expected to contain {'an infinite number of' if expected == INFINITE else expected}"

    def stream() -> Stream:
        count = 0
        for outcome in node.input:
            count += not isinstance(outcome, OpError)
            if 0 <= expected < count:
                raise FailedPreconditionError(f"{promise} elements but contained at least {count} elements.")
            yield outcome
        if count != expected:
            raise FailedPreconditionError(f"{promise} elements but contained only {count} elements.")

    return Dataset(stream, expected)


MAKERS: dict[str, Maker] = {
    "unchanged": _unchanged,
    "take": _take,
    "skip": _skip,
    "shard": _shard,
    "repeat": lambda node: repeated(node, node.input),
    "concatenate": _concatenate,
    "zip": _zip,
    "ignore_errors": _ignore_errors,
    "unique": _unique,
    "assert_cardinality": _assert_cardinality,
}
