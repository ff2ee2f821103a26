"""Datasets that gather elements into batches and windows, or take batches apart."""

from __future__ import annotations

import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import DataLossError, InvalidArgumentError, OpError
from graphkiln.ir.types import format_shape
from graphkiln.runtime.data.dataset import INFINITE, UNKNOWN, Dataset, Maker, Node, Outcome, Stream, derived
from graphkiln.runtime.data.mapping import mapped
from graphkiln.runtime.data.sources import slices_of
from graphkiln.runtime.state.elements import Element, padded, rows_of, scalar_of, stacked

Join = Callable[[Sequence[Array], int], Array]
"""Makes one tensor of all values of the component with that number."""


def _joined(elements: Sequence[Element], join: Join) -> Outcome:
    try:
        return [join(column, component) for component, column in enumerate(zip(*elements))]
    except OpError as error:
        return error


def _batches(source: Dataset, sizes: Sequence[int], drops: bool, join: Join) -> Stream:
    """As in TensorFlow, an error takes with it the elements that had been gathered."""
    gathered: list[Element] = []
    turns = itertools.cycle(sizes)
    size = next(turns)
    for outcome in source:
        if isinstance(outcome, OpError):
            gathered = []
            yield outcome
            continue
        gathered.append(outcome)
        if len(gathered) == size:
            yield _joined(gathered, join)
            gathered, size = [], next(turns)
    if gathered and not drops:
        yield _joined(gathered, join)


def _batched(node: Node, source: Dataset, join: Join = stacked) -> Dataset:
    size, drops = node.positive("batch_size"), node.scalar("drop_remainder", False)
    cardinality = derived(source.cardinality, lambda n: n // size if drops else -(-n // size))
    return Dataset(lambda: _batches(source, [size], drops, join), cardinality)


def _padded_batch(node: Node) -> Dataset:
    shapes, fillers = node.operands["padded_shapes"], node.operands["padding_values"]
    if len(shapes) != len(fillers) or any(shape.ndim != 1 for shape in shapes) or any(x.ndim for x in fillers):
        raise InvalidArgumentError("each component needs a vector as its padded shape, and a scalar to pad with")

    def join(column: Sequence[Array], component: int) -> Array:
        if component >= len(shapes) or column[0].dtype != fillers[component].dtype:
            raise InvalidArgumentError(f"Mismatched type between padding value and component {component}")
        sizes = shapes[component].tolist()
        for item in column:
            if item.ndim == len(sizes) and any(0 <= size < extent for size, extent in zip(sizes, item.shape)):
                raise DataLossError(
                    f"Attempted to pad to a smaller size than the input element: {format_shape(item.shape)} to {sizes}"
                )
        return padded(column, sizes, fillers[component])

    return _batched(node, node.input, join)


def _unbatch(node: Node) -> Dataset:
    source = node.input

    def stream() -> Stream:
        for outcome in source:
            if isinstance(outcome, OpError):
                yield outcome
                continue
            try:
                count = rows_of(outcome, "cannot unbatch this element")
            except OpError as error:
                yield error
            else:
                yield from slices_of(outcome, count)

    firsts = [type_.shape[0] for type_ in source.types if type_.shape]
    rows = next((extent for extent in firsts if isinstance(extent, int)), None)
    if rows is None:
        return Dataset(stream, INFINITE if source.cardinality == INFINITE else UNKNOWN)
    return Dataset(stream, derived(source.cardinality, lambda n: n * rows))


def _rebatch(node: Node) -> Dataset:
    sizes, drops = node.operands["batch_sizes"][0].ravel().tolist(), node.scalar("drop_remainder")
    if not sizes or min(sizes) <= 0:
        raise InvalidArgumentError(f"batch sizes must be greater than zero, got {sizes}")
    return Dataset(lambda: _batches(_unbatch(node), sizes, drops, stacked))


def _windows(source: Dataset, size: int, shift: int, stride: int, drops: bool) -> Iterator[list[Outcome]]:
    span, outcomes = (size - 1) * stride + 1, iter(source)
    ahead: deque[Outcome] = deque()
    while True:
        ahead.extend(itertools.islice(outcomes, min(span - len(ahead), sys.maxsize)))
        if not ahead or (drops and len(ahead) < span):
            return
        yield list(itertools.islice(ahead, 0, None, stride))
        for _ in range(shift):
            if ahead:
                ahead.popleft()
            elif next(outcomes, None) is None:
                return


def _windowed(node: Node, prefix: str, join: Join) -> Dataset:
    size, shift, stride = (node.positive(prefix + name) for name in ("size", "shift", "stride"))
    source, drops = node.input, node.scalar("drop_remainder", True)

    def stream() -> Stream:
        for window in _windows(source, size, shift, stride, drops):
            failure = next((outcome for outcome in window if isinstance(outcome, OpError)), None)
            yield failure or _joined([outcome for outcome in window if not isinstance(outcome, OpError)], join)

    unused = (size - 1) * stride if drops else 0
    return Dataset(stream, derived(source.cardinality, lambda n: len(range(0, n - unused, shift))))


def _as_dataset(column: Sequence[Array], _: int) -> Array:
    return scalar_of(Dataset.of([[item] for item in column]))


def _sparse_batch(node: Node) -> Dataset:
    limits = node.operands["row_shape"][0].ravel().tolist()

    def join(column: Sequence[Array], _: int) -> Array:
        for item in column:
            if item.ndim != len(limits):
                raise InvalidArgumentError(
                    f"an element of shape {format_shape(item.shape)} does not have rank {len(limits)}"
                )
            if any(0 <= limit < extent for limit, extent in zip(limits, item.shape)):
                raise DataLossError(
                    f"an element of shape {format_shape(item.shape)} is larger than the row shape {limits}"
                )
        present = padded([np.ones(item.shape, bool) for item in column], limits, np.array(False))
        parts = np.empty(3, object)
        parts[0], parts[1] = np.argwhere(present).copy(), np.concatenate(column, axis=None)
        parts[2] = np.array(present.shape, np.int64)
        return parts

    return _batched(node, node.input, join)


MAKERS: dict[str, Maker] = {
    "batch": lambda node: _batched(node, node.input),
    "map_and_batch": lambda node: _batched(node, mapped(node)),
    "padded_batch": _padded_batch,
    "sparse_batch": _sparse_batch,
    "unbatch": _unbatch,
    "rebatch": _rebatch,
    "window": lambda node: _windowed(node, "", _as_dataset),
    "sliding_window": lambda node: _windowed(node, "window_", stacked),
}
