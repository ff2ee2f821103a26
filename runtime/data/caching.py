"""Datasets that compute their input once. A pass that stops early, or has an error, keeps nothing."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from graphkiln.ir.errors import DataLossError, OpError, PermissionDeniedError
from graphkiln.runtime.data.dataset import Dataset, Maker, Node, Stream
from graphkiln.runtime.data.mapping import scalar_result
from graphkiln.runtime.data.nesting import opened, spliced
from graphkiln.runtime.files.checkpoints.reading import CheckpointReader
from graphkiln.runtime.files.checkpoints.writing import SavedTensor, write_parts
from graphkiln.runtime.state.elements import Element, scalar_of


class Memory:
    """The elements of a finished pass."""

    elements: list[Element] | None = None

    def close(self) -> None:
        self.elements = None


def _recorded(source: Dataset, keep: Callable[[list[Element]], None]) -> Stream:
    seen: list[Element] | None = []
    for outcome in source:
        if isinstance(outcome, OpError):
            seen = None
        elif seen is not None:
            seen.append(outcome)
            if len(seen) == source.cardinality:  # a reader that knows the length never asks for the end
                keep(seen)
                seen = None
        yield outcome
    if seen is not None:
        keep(seen)


def _remembered(source: Dataset, memory: Memory, replay: Callable[[list[Element]], Stream] = iter) -> Dataset:
    def keep(elements: list[Element]) -> None:
        memory.elements = elements

    return Dataset(
        lambda: _recorded(source, keep) if memory.elements is None else replay(memory.elements), source.cardinality
    )


def _cache(node: Node) -> Dataset:
    source, prefix, files = node.input, os.fsdecode(node.scalar("filename")), node.resources.files
    if not prefix:
        given = node.scalar("cache")
        return _remembered(source, given if isinstance(given, Memory) else Memory())

    def stream() -> Stream:
        if (path := _permitted(files.readable_path, f"{prefix}.index")) and os.path.exists(path):
            return _stored(CheckpointReader(prefix, files.open), prefix)
        if _permitted(files.writable_path, f"{prefix}.index"):
            return _recorded(source, lambda elements: write_parts(prefix, _keyed(elements), files))
        return _remembered(source, node.resources.shared(("cache", prefix), Memory)).stream()

    return Dataset(stream, source.cardinality)


def _permitted(judge: Callable[[str], str], name: str) -> str | None:
    try:
        return judge(name)
    except PermissionDeniedError:
        return None


def _keyed(elements: list[Element]) -> Iterator[SavedTensor]:
    """TensorFlow's own keys, which sort by element and then by component."""
    for row, element in enumerate(elements):
        width = len(str(len(element) - 1))
        yield from (SavedTensor(b"%7d_%*d" % (row, width, i), tensor) for i, tensor in enumerate(element))


def _stored(reader: CheckpointReader, prefix: str) -> Stream:
    rows: dict[int, list[bytes]] = {}
    for key in reader.keys:
        if not (number := key.partition(b"_")[0].strip()).isdigit():
            raise DataLossError(f"{prefix} is not the cache of a dataset")
        rows.setdefault(int(number), []).append(key)
    return ([reader.read(key) for key in rows[row]] for row in sorted(rows))


def _fingerprint(node: Node, digest: Any) -> None:
    """Of the ops that led here and of all that they were given. Other resources count by their identity."""
    digest.update(ascii((node.call.location.node, node.attrs["callees"])).encode())
    for array in (array for group in node.operands.values() for array in group):
        digest.update(repr(array.shape).encode() + (b"" if array.dtype == object else array.tobytes()))
        for item in array.flat if array.dtype == object else ():
            if isinstance(item, Dataset) and item.origin is not None:
                _fingerprint(item.origin, digest)
            elif isinstance(item, np.ndarray):
                digest.update(repr((item.shape, item.tolist())).encode())
            else:
                digest.update(repr(item if isinstance(item, bytes | tuple | None) else id(item)).encode())


def _snapshot(node: Node) -> Dataset:
    """A later pass reads the shards through the reader's function, which may change the order."""
    source, digest = node.input, hashlib.sha256()
    _fingerprint(node, digest)
    memory = node.resources.shared(("snapshot", digest.digest()), Memory)
    if "reader_func" not in node.functions:
        return _remembered(source, memory)
    shard_of, read = node.function("shard_func", source.types), node.function("reader_func")

    def replay(elements: list[Element]) -> Stream:
        shards: dict[int, list[Element]] = {}
        for element in elements:
            if isinstance(shard := scalar_result(shard_of(element), np.int64, "shard_func"), OpError):
                raise shard
            shards.setdefault(shard, []).append(element)
        nested = Dataset.of([[scalar_of(Dataset.of(shards[shard]))] for shard in sorted(shards)])
        return spliced(opened(read, [scalar_of(nested)]))

    return _remembered(source, memory, replay)


MAKERS: dict[str, Maker] = {"cache": _cache, "snapshot": _snapshot}
