"""Datasets of the records in files."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator

from graphkiln._formats import record_streams
from graphkiln._formats.compression import blocks_of, checked_compression, deflated
from graphkiln.ir.attributes import bytes_to_text
from graphkiln.ir.errors import InvalidArgumentError, NotFoundError, OpError
from graphkiln.runtime.data.dataset import Dataset, Maker, Node, Stream
from graphkiln.runtime.data.iterators import one_pass
from graphkiln.runtime.files.access import reporting
from graphkiln.runtime.state.elements import scalar_of


def _compression(node: Node) -> str:
    return checked_compression(bytes_to_text(node.scalar("compression_type", b"")))


def from_files(node: Node, read: Callable[[Iterator[bytes], str, int], Stream]) -> Dataset:
    """`read` gets a file's blocks, its name and its number. After an error that it raises, the next file begins."""
    (names,), compression = node.operands["filenames"], _compression(node)
    if names.ndim > 1:
        raise InvalidArgumentError("`filenames` must be a scalar or a vector.")

    def stream() -> Stream:
        for number, name in enumerate(map(os.fsdecode, names.flat)):
            try:
                with node.resources.files.open(name) as file, reporting(name):
                    yield from read(blocks_of(file, name, compression), name, number)
            except OpError as error:
                yield error

    return Dataset(stream)


def _strings(items: Iterable[bytes]) -> Stream:
    return ([scalar_of(item)] for item in items)


def _tf_records(node: Node) -> Dataset:
    offsets = node.operands["byte_offsets"][0].ravel().tolist() if "byte_offsets" in node.operands else []
    if offsets and (len(offsets) != node.operands["filenames"][0].size or min(offsets) < 0):
        raise InvalidArgumentError("`byte_offsets` must have one offset for each file")

    def read(blocks: Iterator[bytes], name: str, number: int) -> Stream:
        offset = offsets[number] if offsets else 0
        for run in record_streams.tf_records(record_streams.after(blocks, offset), name, offset):
            if isinstance(run, OpError):
                raise run
            yield from _strings(run)

    return from_files(node, read)


def _fixed_length_records(node: Node) -> Dataset:
    header, size, footer = node.scalar("header_bytes"), node.positive("record_bytes"), node.scalar("footer_bytes")

    def read(blocks: Iterator[bytes], name: str, _: int) -> Stream:
        with node.resources.files.open(name) as file:
            sizes = (
                map(len, blocks_of(file, name, _compression(node)))
                if _compression(node)
                else [file.seek(0, os.SEEK_END)]
            )
            body = sum(sizes) - header - footer
        if body % size:
            raise InvalidArgumentError(
                f'Excluding the header ({header} bytes) and footer ({footer} bytes), input file "{name}" has '
                f"body length {body} bytes, which is not an exact multiple of the record length ({size} bytes)."
            )
        return _strings(record_streams.fixed_length_records(blocks, header, size, footer))

    return from_files(node, read)


def _matching_files(node: Node) -> Dataset:
    def stream() -> Stream:
        found = [
            name for pattern in node.operands["patterns"][0].flat for name in node.resources.files.matching(pattern)
        ]
        if not found:
            raise NotFoundError("Don't find any matched files")
        return _strings(found)

    return Dataset(stream)


def write_tf_records(node: Node) -> None:
    def framed() -> Iterator[bytes]:
        for element in one_pass(node.input):
            if len(element) != 1 or element[0].ndim or not isinstance(record := element[0].item(), bytes):
                raise InvalidArgumentError("a dataset must be of scalar strings to be written as records")
            yield record_streams.framed(record)

    with node.resources.files.create(node.scalar("filename")) as file:
        file.writelines(deflated(framed(), _compression(node)))


MAKERS: dict[str, Maker] = {
    "text_lines": lambda node: from_files(node, lambda blocks, *_: _strings(record_streams.text_lines(blocks))),
    "tf_records": _tf_records,
    "fixed_length_records": _fixed_length_records,
    "matching_files": _matching_files,
}
