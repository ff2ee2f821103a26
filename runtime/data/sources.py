"""Datasets that start from tensors or from a function."""

from __future__ import annotations

import numpy as np

from graphkiln.ir.errors import InvalidArgumentError, OpError, OutOfRangeError
from graphkiln.runtime.data.dataset import INFINITE, Dataset, Maker, Node, Stream, lazily, raised
from graphkiln.runtime.state.elements import Element, rows_of


def slices_of(tensors: Element, count: int) -> Stream:
    return ([tensor[row, ...] for tensor in tensors] for row in range(count))


def _tensor_slices(node: Node) -> Dataset:
    tensors = node.operands["components"]
    count = rows_of(tensors, "cannot slice these tensors")
    return lazily(slices_of, tensors, count, cardinality=count)


def _listed(node: Node) -> Dataset:
    tensors, width = node.operands["tensors"], len(node.types)
    return Dataset.of([tensors[start : start + width] for start in range(0, len(tensors), width)])


def _range(node: Node) -> Dataset:
    start, stop, step = map(node.scalar, ("start", "stop", "step"))
    if not step:
        raise InvalidArgumentError("step must be a non-zero integer.")
    dtype = node.types[0].dtype.numpy
    if dtype.kind == "O":
        raise InvalidArgumentError("a range can only be of numbers")
    largest = np.iinfo(np.int64).max

    def stream() -> Stream:
        if dtype == np.int64:
            return ([np.array(number, dtype)] for number in range(start, stop, step))
        return ([np.array(number, np.int64).astype(dtype)] for number in range(start, stop, step))

    # Counters are spelled as ranges up to the largest integer, and TensorFlow calls those endless.
    return Dataset(stream, INFINITE if stop == largest else min(max(-((start - stop) // step), 0), largest))


def _sparse_slices(node: Node) -> Dataset:
    (indices,), (values,), (shape,) = (node.operands[name] for name in ("indices", "values", "dense_shape"))
    if shape.ndim != 1 or values.ndim != 1 or not shape.size or indices.shape != (len(values), len(shape)):
        raise InvalidArgumentError("the indices, values and shape do not make a sparse tensor of rank 1 or more")
    rows = indices[:, 0]
    if (np.diff(rows) < 0).any() or (rows < 0).any() or (rows >= shape[0]).any():
        raise InvalidArgumentError("The SparseTensor must be ordered in the batch dimension, and within its shape")

    def stream() -> Stream:
        for row in range(shape[0]):
            start, end = np.searchsorted(rows, [row, row + 1])
            yield [indices[start:end, 1:].copy(), values[start:end], shape[1:]]

    return Dataset(stream, int(shape[0]))


def _generator(node: Node) -> Dataset:
    begin, advance, finish = map(node.function, ("init_func", "next_func", "finalize_func"))

    def stream() -> Stream:
        state = raised(begin(()))
        try:
            while not isinstance(outcome := advance(state), OutOfRangeError):
                yield outcome
        finally:
            ending = finish(state)
        if isinstance(ending, OpError):
            yield ending

    return Dataset(stream)


MAKERS: dict[str, Maker] = {
    "tensors": lambda node: Dataset.of([node.operands["components"]]),
    "tensor_slices": _tensor_slices,
    "list": _listed,
    "range": _range,
    "sparse_slices": _sparse_slices,
    "generator": _generator,
}
