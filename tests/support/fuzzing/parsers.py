"""Targets for the formats that we read. Checksums are made right, so that what lies behind them is reached."""

import contextlib
import functools
import gzip
import io
import json
import re
import struct
import tempfile
import zlib
from pathlib import Path
from unittest import mock

import ml_dtypes
import numpy as np
from google.protobuf.message import DecodeError

import graphkiln as gk
from graphkiln._formats import record_streams, sorted_table
from graphkiln._formats.compression import blocks_of
from graphkiln._formats.schema import message_class
from graphkiln._formats.text import as_text
from graphkiln.dialects.tf.slice_specs import Slice
from graphkiln.dialects.tf.tensors import list_elements, read_tensor, write_tensor
from graphkiln.frontend.mlir.file import MlirFile
from graphkiln.frontend.mlir.reader import parse_mlir
from graphkiln.ir.text.printer import print_module
from graphkiln.runtime.files.checkpoints import reading
from graphkiln.runtime.files.checkpoints.writing import write_checkpoint
from support.graph_builder import Graph, element, shape_attr

TESTS = Path(__file__).parents[2]
ARRAYS = [
    np.arange(6).reshape(2, 3).astype(dtype)
    for dtype in (np.float32, np.int8, np.uint64, bool, np.float16, ml_dtypes.bfloat16, np.complex64)
] + [np.array([b"a", b"", b"\xff\0"], object), np.array(7, np.int32), np.zeros((0, 2))]


def ir_text(data):
    """What parses must also print as text that parses."""
    import graphkiln.passes.pipelines  # noqa: F401 - registers every dialect

    printed = print_module(parse_mlir(MlirFile("<text>", None, as_text(data) or "")), locations=True)
    try:
        parse_mlir(MlirFile("<printed>", None, printed))
    except gk.errors.InvalidArgumentError as error:
        raise AssertionError(f"the printed text does not parse: {error}") from None


def ir_texts():
    files = (path.read_text() for path in sorted(TESTS.glob("lit/*/*.mlir")))
    pieces = (piece for text in files for piece in re.split(r"// -----|\n\n(?=// CHECK-LABEL)", text))
    return [code.encode() for piece in pieces if len(code := re.sub(r"(?m)^ *//.*\n", "", piece)) < 3000]


def tensor(data):
    with contextlib.suppress(DecodeError):
        write_tensor(message_class("TensorProto")(), _small(read_tensor(message_class("TensorProto").FromString(data))))


def _small(value):
    """One string repeated is written out in full."""
    return value if not isinstance(value, np.ndarray) or value.size < 10_000 else np.zeros(1)


def tensors():
    seeds = []
    for array in ARRAYS:
        write_tensor(proto := message_class("TensorProto")(), array)
        seeds.append(proto.SerializeToString())
        proto.ClearField("tensor_content")
        list_elements(proto, array.ravel()[:2])
        seeds.append(proto.SerializeToString())
    return seeds


class _AnyChecksum:
    def __eq__(self, other):
        return True


@functools.cache
def _checkpoint():
    with tempfile.TemporaryDirectory() as folder:
        write_checkpoint(f"{folder}/c", {f"v{number}": array for number, array in enumerate(ARRAYS)})
        return Path(folder, "c.index").read_bytes(), Path(folder, "c.data-00000-of-00001").read_bytes()


def checkpoint_index(data):
    with (
        mock.patch.object(sorted_table, "masked_crc", lambda _: _AnyChecksum()),
        mock.patch.object(reading, "masked_crc", lambda _: _AnyChecksum()),
    ):
        reader = reading.CheckpointReader("c", lambda name: io.BytesIO(data if name == "c.index" else _checkpoint()[1]))
        for key in reader.keys:
            for part in ("", "2 3 0,1:-"):
                with contextlib.suppress(gk.errors.DataLossError, gk.errors.InvalidArgumentError):
                    reader.read(key, part)


def checkpoint_indexes():
    entries = sorted_table.read_table(_checkpoint()[0])
    sliced = message_class("BundleEntryProto").FromString(entries[b"v0"])
    piece = sliced.slices.add()
    piece.extent.add(start=0, length=2)
    piece.extent.add()
    key = Slice.from_proto((2, 3), piece).key(b"s")
    sorted_table.write_table(
        stream := io.BytesIO(), {b"": entries[b""], b"s": sliced.SerializeToString(), key: entries[b"v0"]}
    )
    return [_checkpoint()[0], stream.getvalue()]


def tfrecord(data):
    """The first byte chooses the compression. The records are then parsed as examples."""
    compression = ("", "GZIP", "ZLIB")[data[0] % 3] if data else ""
    found = [data[1:]]
    with contextlib.suppress(gk.errors.DataLossError):
        for run in record_streams.tf_records(blocks_of(io.BytesIO(data[1:]), "f", compression), "f"):
            found += run if isinstance(run, list) else []
    _example_parser()(np.array(found[1:] or found, object))


@functools.cache
def _example_parser():
    g, strings = Graph(), element(object)
    kinds = (element(np.float32), element(np.int64), strings)
    keys, nothing = g.const([b"f", b"i", b"s"], object), g.const([], object)
    operands = [g.placeholder("x", [None], object), nothing, keys, g.const([b"d"], object), nothing, [g.const([0, 0])]]
    empty = {"ragged_value_types": (), "ragged_split_types": ()}
    g.op("ParseExampleV2", *operands, num_sparse=3, sparse_types=kinds, dense_shapes=(shape_attr([2]),), **empty)
    return gk.compile(g.proto, threads=1)


def tfrecords():
    def field(number, content):
        return bytes([number << 3 | 2, len(content)]) + content

    lists = {b"f": (2, bytes(8)), b"i": (3, b"\x01\xff\x7f"), b"s": (1, b"text"), b"d": (2, bytes(8))}
    entries = (field(1, field(1, key) + field(2, field(kind, field(1, items)))) for key, (kind, items) in lists.items())
    example = field(1, b"".join(entries))
    plain = record_streams.framed(example) * 2 + record_streams.framed(b"")
    return [b"\0" + example, b"\0" + plain, b"\1" + gzip.compress(plain, mtime=0), b"\2" + zlib.compress(plain)]


_HEADER = struct.Struct("<8sQQII")


@functools.cache
def _artifact_parts():
    """The table of contents and the data of each released file."""
    contents = [path.read_bytes() for path in sorted(TESTS.glob("released/*.kiln"))]
    ends = [_HEADER.size + _HEADER.unpack_from(content)[1] for content in contents]
    return [(json.loads(content[_HEADER.size : end]), content[end:]) for content, end in zip(contents, ends)]


def artifact(data):
    """A whole file, or a byte that chooses the data and then a table of contents. Machine code is never trusted."""
    if data and not data.startswith(b"\x89"):
        text, rest = data[1:], _artifact_parts()[data[0] % len(_artifact_parts())][1]
        data = _HEADER.pack(b"\x89kiln\r\n\x01", len(text), len(rest), zlib.crc32(text), zlib.crc32(rest)) + text + rest
    model = gk.compile(data, target="reference")
    model(
        *(
            np.full([extent or 1 for extent in spec.shape], b"one" if spec.dtype == object else 1)
            for spec in model.inputs
        )
    )


def artifacts():
    tables = (json.dumps({"portable": table["portable"]}).encode() for table, _ in _artifact_parts())
    return [bytes([number]) + table for number, table in enumerate(tables)] + [b"\x89kiln\r\n\x01" + bytes(24)]


def request_json(data):
    from graphkiln._serving.protocol import json_requests

    one = [gk.TensorSpec([None, 2], np.float32, "x")]
    several = [
        *one,
        gk.TensorSpec(None, object, "s"),
        gk.TensorSpec([None], np.int8, "i"),
        gk.TensorSpec([], bool, "b"),
    ]
    for signature in (one, several):
        with contextlib.suppress(gk.errors.InvalidArgumentError):
            json_requests.parse_predict(data, signature)
    json_requests.parse_examples(json_requests.read_document(data))


def request_jsons():
    return [
        b'{"instances": [[1.0, NaN], [-Infinity, 3e38]], "signature_name": "serving_default"}',
        b'{"instances": [{"x": [1, 2], "s": {"b64": "YQ=="}, "i": 127, "b": true}]}',
        b'{"inputs": {"x": [[1, 2]], "s": [["a", "\\u00e9"]], "i": [-128], "b": false}}',
        b'{"context": {"c": [1.5]}, "examples": [{"a": 1, "b": ["x", {"b64": "AA=="}], "d": [2, 3]}]}',
    ]
