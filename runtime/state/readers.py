"""TensorFlow 1's readers, which take the names of files from a queue and give their records with a key each."""

from __future__ import annotations

import itertools
import os
import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from graphkiln._formats import record_streams
from graphkiln._formats.compression import blocks_of, checked_compression
from graphkiln.ir.attributes import Array
from graphkiln.ir.errors import InvalidArgumentError, OpError
from graphkiln.runtime.executable import Handler, HostCall
from graphkiln.runtime.files.access import FileAccess, reporting
from graphkiln.runtime.host.arrays import only_item
from graphkiln.runtime.host.dispatch import Host, binds
from graphkiln.runtime.locks import freed_in_child
from graphkiln.runtime.state.elements import handle_of, named_by, scalar_of
from graphkiln.runtime.state.queue_handlers import dequeue_string


class _Reader:
    def __init__(self, attrs: Mapping[str, Any], files: FileAccess) -> None:
        self._attrs, self._files = attrs, files
        self._current: Iterator[tuple[bytes, bytes]] = iter(())
        self._lock = freed_in_child(threading.Lock())
        self.produced = self.completed = 0

    def read(self, call: HostCall, queue: Array, most: int) -> list[tuple[bytes, bytes]]:
        """At least one record, and all from one file. The lock is not held while it waits for a name."""
        while True:
            with self._lock:
                if found := list(itertools.islice(self._current, most)):
                    self.produced += len(found)
                    return found
            name = dequeue_string(call, queue)
            with self._lock:
                begun = next(self._current, None)  # by another thread meanwhile
                fresh = self._records(name)
                self._current = fresh if begun is None else itertools.chain([begun], self._current, fresh)

    def _records(self, name: bytes) -> Iterator[tuple[bytes, bytes]]:
        attrs, label = self._attrs, os.fsdecode(name)
        if attrs["kind"] in ("IdentityReader", "WholeFileReader"):
            record = name if attrs["kind"] == "IdentityReader" else self._files.read(name)
            self.completed += 1
            yield name, record
            return
        compression = checked_compression(attrs.get("compression_type") or attrs.get("encoding", ""))
        with self._files.open(name) as file, reporting(name):
            blocks = blocks_of(file, label, compression)
            yield from ((b"%s:%d" % (name, at), record) for at, record in _numbered(attrs, blocks, label))
        self.completed += 1

    def close(self) -> None:
        self._current, self.produced, self.completed = iter(()), 0, 0


def _numbered(attrs: Mapping[str, Any], blocks: Iterator[bytes], name: str) -> Iterator[tuple[int, bytes]]:
    if attrs["kind"] == "TextLineReader":
        yield from itertools.islice(
            enumerate(record_streams.text_lines(blocks), 1), max(attrs["skip_header_lines"], 0), None
        )
    elif attrs["kind"] == "FixedLengthRecordReader":
        sizes = [attrs[f"{part}_bytes"] for part in ("header", "record", "footer", "hop")]
        yield from enumerate(record_streams.fixed_length_records(blocks, *sizes))
    else:
        offset = 0
        for run in record_streams.tf_records(blocks, name):
            if isinstance(run, OpError):
                raise run
            for record in run:
                yield offset, record
                offset += len(record) + record_streams.FRAME_BYTES


@binds("reader.open", "reader.read", "reader.read_up_to", "reader.produced", "reader.completed", "reader.reset")
def _bind(call: HostCall, host: Host) -> Handler:
    resources = host.resources

    def open_reader() -> list[Array]:
        reader = resources.shared(("reader", *call.attrs["name"]), lambda: _Reader(call.attrs, resources.files))
        return [handle_of(reader, call.result_types[0])]

    def use(handle: Array, *operands: Array) -> list[Array]:
        reader = named_by(handle, _Reader, "a reader")
        match call.handler:
            case "reader.read":
                return list(map(scalar_of, reader.read(call, operands[0], 1)[0]))
            case "reader.read_up_to":
                if (most := only_item(operands[1], "num_records")) < 0:
                    raise InvalidArgumentError(f"num_records must be at least 0, got {most}")
                found = reader.read(call, operands[0], most) if most else []
                return [np.array([pair[side] for pair in found], object) for side in (0, 1)]
            case "reader.produced":
                return [np.array(reader.produced, np.int64)]
            case "reader.completed":
                return [np.array(reader.completed, np.int64)]
        reader.close()
        return []

    return open_reader if call.handler == "reader.open" else use
