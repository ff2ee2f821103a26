"""Reads a large binary GraphDef a node at a time, so that its weights are in memory once rather than twice."""

from __future__ import annotations

import contextlib
import math
import os
from collections.abc import Sequence
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO

import numpy as np
from google.protobuf.message import DecodeError

from graphkiln._formats.schema import Proto, message_class, read_varint, varint
from graphkiln.dialects.prim.numerics import HIGHEST_RANK
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.tensors import read_tensor
from graphkiln.ir.attributes import Array, OpaqueTensor
from graphkiln.ir.errors import OpError
from graphkiln.ir.limits import get_limits

LARGE_FILE_BYTES = 8 << 20
_LARGE_NODE_BYTES = 16 << 10
_NODE_TAG = 0x0A
_LONGEST_HEADER = 11
_SMALLEST_READ_APART = 256 << 10
_CONTENT_FIELDS = (5, 2, 8, 4)
"""From a node to an entry of its attributes, that entry's value, its tensor, and `tensor_content`."""
_MOST_FIELDS = 32
_VARINT, _DELIMITED = 0, 2


def stream_graph_def(path: Path) -> tuple[Proto, dict[str, Array | OpaqueTensor]] | None:
    """The graph without the values of its large Consts, and those values by node name.

    None if the file is small, or not plainly such a graph; reading it whole then finds out what it is.
    """
    try:
        if not path.is_file() or not LARGE_FILE_BYTES <= path.stat().st_size <= get_limits().file_bytes:
            return None
        with path.open("rb") as stream:
            return _read(stream)
    except (OSError, IndexError, DecodeError, UnicodeDecodeError, OpError):
        return None


def _read(stream: BufferedReader) -> tuple[Proto, dict[str, Array | OpaqueTensor]] | None:
    graph, values = message_class("GraphDef")(), {}
    position, end = 0, os.fstat(stream.fileno()).st_size
    while (header := stream.read(_LONGEST_HEADER)) and header[0] == _NODE_TAG:
        size, start = read_varint(header, 1)
        if position + start + size > end:
            return None
        stream.seek(position + start)
        node, array = _read_node(stream, size)
        if not node.name or not node.op.replace("_", "").replace(">", "").isalnum():
            return None
        if size > _LARGE_NODE_BYTES and _is_constant(node):
            values[node.name] = read_tensor(node.attr["value"].tensor) if array is None else array
            del node.attr["value"]
        graph.node.append(node)
        position = stream.seek(position + start + size)
    if not graph.node:
        return None
    stream.seek(position)
    graph.MergeFromString(stream.read())
    return graph, values


def _is_constant(node: Proto) -> bool:
    return bool(node.op == "Const" and node.attr["value"].HasField("tensor"))


def _read_node(stream: BufferedReader, size: int) -> tuple[Proto, Array | None]:
    """With its value, if that could be read straight into an array. By way of protobuf it is copied twice more."""
    start, parse = stream.tell(), message_class("NodeDef").FromString
    if size > _SMALLEST_READ_APART:
        with contextlib.suppress(IndexError, DecodeError):
            cuts: dict[bytes, tuple[int, int]] = {}
            node = parse(_cut_out(stream, start + size, _CONTENT_FIELDS, cuts))
            if len(cuts) == 1 and _is_constant(node):
                tensor = node.attr["value"].tensor
                cut = cuts.get(tensor.tensor_content)
                if cut and (array := _read_array(stream, tensor, *cut)) is not None:
                    return node, array
        stream.seek(start)
    return parse(stream.read(size)), None


def _cut_out(stream: BinaryIO, end: int, path: Sequence[int], cuts: dict[bytes, tuple[int, int]]) -> bytes:
    """The message up to `end`, with a marker for each long field at `path`. `cuts` gets its place and size."""
    kept = b""
    for _ in range(_MOST_FIELDS):
        if (position := stream.tell()) == end:
            return kept
        header = stream.read(2 * _LONGEST_HEADER)
        tag, middle = read_varint(header, 0)
        number, start = read_varint(header, middle)
        size = number if tag & 7 == _DELIMITED else 0
        if tag & 7 not in (_VARINT, _DELIMITED) or position + start + size > end:
            break
        stream.seek(position + start)
        if size <= _LARGE_NODE_BYTES or tag >> 3 != path[0]:
            kept += header[:start] + stream.read(size)
            continue
        if path[1:]:
            inner = _cut_out(stream, position + start + size, path[1:], cuts)
        else:
            cuts[inner := os.urandom(16)] = position + start, size
            stream.seek(size, os.SEEK_CUR)
        kept += header[:middle] + varint(len(inner)) + inner
    raise DecodeError


def _read_array(stream: BufferedReader, tensor: Proto, start: int, size: int) -> Array | None:
    """None for anything but plain numbers that fill their shape, which is left for `read_tensor` to judge."""
    dtype, shape = dtypes.from_number(tensor.dtype), [dim.size for dim in tensor.tensor_shape.dim]
    is_plain = dtype.kind in "iufc" and len(shape) <= HIGHEST_RANK and min(shape, default=0) > 0
    if not is_plain or math.prod(shape) * dtype.size != size:
        return None
    content = np.empty(size, np.uint8)
    stream.seek(start)
    if stream.readinto(content.data) != size:
        return None
    content.flags.writeable = False
    return content.view(dtype.numpy).reshape(shape)
