"""Reads a large binary GraphDef a node at a time, so that its weights are in memory once rather than twice."""

from __future__ import annotations

import os
from pathlib import Path
from typing import BinaryIO

from google.protobuf.message import DecodeError

from graphkiln._formats.schema import Proto, message_class, read_varint
from graphkiln.dialects.tf.tensors import read_tensor
from graphkiln.ir.attributes import Array, OpaqueTensor
from graphkiln.ir.errors import OpError
from graphkiln.ir.limits import get_limits

LARGE_FILE_BYTES = 8 << 20
_LARGE_NODE_BYTES = 16 << 10
_NODE_TAG = 0x0A
_LONGEST_HEADER = 11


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


def _read(stream: BinaryIO) -> tuple[Proto, dict[str, Array | OpaqueTensor]] | None:
    graph, values = message_class("GraphDef")(), {}
    position, end = 0, os.fstat(stream.fileno()).st_size
    while (header := stream.read(_LONGEST_HEADER)) and header[0] == _NODE_TAG:
        size, start = read_varint(header, 1)
        if position + start + size > end:
            return None
        stream.seek(position + start)
        node = message_class("NodeDef").FromString(stream.read(size))
        if not node.name or not node.op.replace("_", "").replace(">", "").isalnum():
            return None
        if size > _LARGE_NODE_BYTES and node.op == "Const" and node.attr["value"].HasField("tensor"):
            values[node.name] = read_tensor(node.attr["value"].tensor)
            del node.attr["value"]
        graph.node.append(node)
        position += start + size
    if not graph.node:
        return None
    stream.seek(position)
    graph.MergeFromString(stream.read())
    return graph, values
