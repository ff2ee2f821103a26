"""The ops that make a serialised `Summary` for TensorBoard."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable

import numpy as np
from google.protobuf.message import DecodeError

from graphkiln._formats.schema import Proto, message_class
from graphkiln.dialects.tf.tensors import write_tensor
from graphkiln.ir.attributes import Array, bytes_to_text, text_to_bytes
from graphkiln.ir.errors import InvalidArgumentError
from graphkiln.ir.types import format_shape
from graphkiln.runtime.executable import Handler, HostCall
from graphkiln.runtime.host.dispatch import Host, binds
from graphkiln.runtime.state.elements import only_value, scalar_of

_SMALLEST_LIMIT, _LARGEST_LIMIT, _GROWTH = 1e-12, 1e20, 1.1


def _scalars(call: HostCall, summary: Proto, tags: Array, values: Array) -> None:
    if tags.shape != values.shape:
        shapes = f"{format_shape(tags.shape)} != {format_shape(values.shape)}"
        raise InvalidArgumentError(f"tags and values are not the same shape: {shapes}")
    with np.errstate(over="ignore"):
        for tag, value in zip(tags.flat, values.astype(np.float32).ravel().tolist()):
            summary.value.add(tag=tag, simple_value=value)


@functools.cache
def _bucket_limits() -> Array:
    positive = [_SMALLEST_LIMIT]
    while positive[-1] * _GROWTH < _LARGEST_LIMIT:
        positive.append(positive[-1] * _GROWTH)
    positive.append(sys.float_info.max)
    return np.array([*(-limit for limit in reversed(positive)), 0, *positive])


def _histogram(call: HostCall, summary: Proto, tag: Array, tensor: Array) -> None:
    name, values, limits = only_value(tag, "tags"), tensor.astype(np.float64).ravel(), _bucket_limits()
    if (bad := values[~np.isfinite(values)]).size:
        raise InvalidArgumentError(
            f"{'Nan' if np.isnan(bad[0]) else 'Infinity'} in summary histogram for: {bytes_to_text(name)}"
        )
    counts = np.bincount(np.searchsorted(limits[:-1], values, side="right"), minlength=len(limits))
    is_kept = (counts > 0) | np.append(counts[1:] > 0, True)  # a run of empty buckets is stored as its last
    with np.errstate(over="ignore"):  # the sums are in order, so that they round as TensorFlow's do
        total, squares = (np.cumsum(np.append(0, terms))[-1] for terms in (values, values * values))
    extremes = {"min": values.min(initial=limits[-1]), "max": values.max(initial=limits[0])}
    buckets = {"bucket_limit": limits[is_kept].tolist(), "bucket": counts[is_kept].tolist()}
    summary.value.add(tag=name, histo={**extremes, "num": values.size, "sum": total, "sum_squares": squares, **buckets})


def _merge(call: HostCall, summary: Proto, *inputs: Array) -> None:
    tags = set()
    for serialized in (item for tensor in inputs for item in tensor.flat):
        try:
            part = message_class("Summary").FromString(serialized)
        except DecodeError:
            raise InvalidArgumentError("Could not parse one of the summary inputs") from None
        for value in part.value:
            if value.tag and value.tag in tags:
                raise InvalidArgumentError(f"Duplicate tag {bytes_to_text(value.tag)} found in summary inputs")
            tags.add(value.tag)
        summary.value.extend(part.value)


def _named_tensor(call: HostCall, summary: Proto, tensor: Array) -> None:
    write_tensor(summary.value.add(node_name=text_to_bytes(call.location.node)).tensor, tensor)


def _tagged_tensor(call: HostCall, summary: Proto, tag: Array, tensor: Array, metadata: Array) -> None:
    value = summary.value.add(tag=only_value(tag, "tag"), metadata=only_value(metadata, "serialized_summary_metadata"))
    write_tensor(value.tensor, tensor)


_FILLERS: dict[str, Callable[..., None]] = {
    "io.ScalarSummary": _scalars,
    "io.HistogramSummary": _histogram,
    "io.MergeSummary": _merge,
    "io.TensorSummary": _named_tensor,
    "io.TensorSummaryV2": _tagged_tensor,
}


@binds(*_FILLERS)
def _bind(call: HostCall, _: Host) -> Handler:
    def summarize(*operands: Array) -> list[Array]:
        summary = message_class("Summary")()
        _FILLERS[call.handler](call, summary, *operands)
        return [scalar_of(summary.SerializeToString())]

    return summarize
