"""Parses batches of `tf.SequenceExample`."""

from __future__ import annotations

import math

import numpy as np

from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.runtime.host.arrays import positions_in_rows, splits_of
from graphkiln.runtime.host.dispatch import handles
from graphkiln.runtime.host.kernels import wire
from graphkiln.runtime.host.parsing.examples import FEATURE_LISTS, FEATURES, Batch, Wanted, padded_rows, read_features


def _sparse(batch: Batch, steps: Array, lengths: Array) -> tuple[Array, Array]:
    """The indices and the shape, for records of so many steps, which have so many values."""
    step_of_value, columns = positions_in_rows(lengths)
    indices = np.column_stack([*(numbers[step_of_value] for numbers in positions_in_rows(steps)), columns])
    shape = np.array([batch.size, steps.max(initial=0), lengths.max(initial=0)], np.int64)
    return indices[:, batch.is_single :], shape[batch.is_single :]


def _dense(batch: Batch, key: int, values: Array, steps: Array, lengths: Array, shape: tuple[int, ...]) -> Array:
    size, longest = math.prod(shape), int(steps.max(initial=0))
    if (wrong := lengths != size).any():
        record, step = (int(numbers[wrong.argmax()]) for numbers in positions_in_rows(steps))
        batch.fail(key, record, f"Number of values != expected.  Step {step} has {lengths[wrong.argmax()]}, but output "
                   f"shape: {list(shape)}")  # fmt: skip
    rows = padded_rows(values, steps * size, longest * size, b"" if values.dtype == object else 0)
    return rows.reshape(longest, *shape) if batch.is_single else rows.reshape(batch.size, longest, *shape)


def _read_lists(batch: Batch, wanted: Wanted, may_be_missing: Array) -> list[Array]:
    if may_be_missing.size != len(wanted.dense):
        raise InvalidArgumentError(f"Expected {len(wanted.dense)} flags in feature_list_dense_missing_assumed_empty")
    steps = np.empty(batch.spans.shape[:2], np.int64)
    if (bad := wire.list_steps(batch.spans, steps.size, steps, steps, 0)) >= 0:
        batch.fail(*divmod(bad, batch.size), "Can't parse the feature list.")
    bounds = splits_of(steps.ravel())
    spans = np.empty((bounds[-1], 2), np.int64)
    wire.list_steps(batch.spans, steps.size, steps, spans, len(spans))
    lists = batch.read(spans, bounds)
    lengths = [lists.lengths[bounds[key * batch.size] : bounds[(key + 1) * batch.size]] for key in range(len(steps))]
    for key, is_optional in zip(wanted.dense, may_be_missing.flat):
        if not is_optional and (missing := batch.spans[key, :, 0] == 0).any():
            record = int(missing.argmax())
            raise InvalidArgumentError(
                f"Name: {batch.name(record)}, Feature list '{batch.key(key)}' is required but could not be found.  Did "
                f"you mean to include it in feature_list_dense_missing_assumed_empty? Index: {record}."
            )
    sparse = [_sparse(batch, steps[key], lengths[key]) for key in wanted.sparse]
    dense, ragged = zip(wanted.dense, wanted.dense_shapes), list(zip(wanted.ragged, wanted.splits_dtypes))
    return [
        *(indices for indices, _ in sparse),
        *lists.values[: len(sparse)],
        *(shape for _, shape in sparse),
        *(_dense(batch, key, lists.values[key], steps[key], lengths[key], shape) for key, shape in dense),
        *(steps[key, 0, ...] if batch.is_single else steps[key] for key in wanted.dense),
        *lists.values[wanted.ragged.start :],
        *(splits_of(steps[key], dtype.numpy) for key, dtype in ragged),
        *(splits_of(lengths[key], dtype.numpy) for key, dtype in ragged),
    ]


@handles("sequences.parse")
def parse(
    serialized: Array, names: Array, context_keys: Array, list_keys: Array, may_be_missing: Array, *defaults: Array,
    context: tuple[object, ...], lists: tuple[object, ...],
) -> list[Array]:  # fmt: skip
    """What `read_features` gives of the context, then the results of ParseSequenceExampleV2 for the lists."""
    features, feature_lists = Wanted._make(context), Wanted._make(lists)
    return [
        *read_features(Batch(serialized, names, context_keys, features, FEATURES), features, defaults),
        *_read_lists(Batch(serialized, names, list_keys, feature_lists, FEATURE_LISTS), feature_lists, may_be_missing),
    ]
