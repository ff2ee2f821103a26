"""Files as people save them, and files that are not models."""

import gzip
import io
import random
import zipfile

import numpy as np
import pytest
from google.protobuf import text_format

import graphkiln as gk
from graphkiln import errors
from graphkiln._formats.schema import message_class, varint
from graphkiln.dialects.tf.tensors import read_tensor
from graphkiln.frontend.readers import load_model, read_model
from graphkiln.frontend.tensorflow import streaming
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.verifier import verify
from support.graph_builder import Graph


def build():
    g = Graph()
    twice = g.function("twice", ["float32"], lambda f, x: f.op("AddV2", x, x))
    scaled = g.op("Mul", g.placeholder("x", [2]), g.const([1.5, -2]))
    g.op("PartitionedCall", [scaled], f=twice, Tout=(scaled.dtype,), name="y")
    return g.proto


GRAPH = build()
BINARY, PBTXT = GRAPH.SerializeToString(deterministic=True), text_format.MessageToString(GRAPH)
MLIR = gk.convert_graph_def(GRAPH, "")
SAVED_AS = {
    "plain": lambda text: text.encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16-le": lambda text: text.encode("utf-16-le"),
    "utf-16-be": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "cp1252": lambda text: text.encode("cp1252"),
    "gzip": lambda text: gzip.compress(text.encode("utf-8-sig")),
}


def imported(source):
    return print_module(load_model(source).module)


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("text", [f"# café\n\n{PBTXT}# end", f"\n// café\n{MLIR}// end"], ids=["pbtxt", "mlir"])
def test_text_reads_the_same_however_saved(tmp_path, text, save):
    (tmp_path / "MODEL.PB").write_bytes(save(text))
    assert imported(tmp_path / "MODEL.PB") == MLIR


def test_binary_forms(tmp_path):
    saved = message_class("SavedModel")()
    saved.meta_graphs.add().graph_def.CopyFrom(GRAPH)
    (tmp_path / "saved_model.pb").write_bytes(saved.SerializeToString())
    (tmp_path / "wrong.pbtxt").write_bytes(gzip.compress(BINARY))
    meta = saved.meta_graphs[0].SerializeToString()
    for source in (
        BINARY,
        bytearray(BINARY),
        meta,
        b"\n\0" + meta,
        tmp_path,
        str(tmp_path / "saved_model.pb"),
        tmp_path / "wrong.pbtxt",
    ):
        assert imported(source) == MLIR


def test_a_large_file_is_read_a_node_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(streaming, "LARGE_FILE_BYTES", 0)
    g = Graph()
    g.proto.MergeFrom(GRAPH)
    g.op("Neg", g.const(np.arange(9999), name="weights"))
    path, meta = tmp_path / "model.pb", message_class("MetaGraphDef")(meta_info_def={"tags": ["a"]}, graph_def=g.proto)
    path.write_bytes(whole := g.proto.SerializeToString())
    assert [*read_model(path, split_weights=True).values] == ["weights"]
    assert imported(path) == imported(whole)
    path.write_bytes(meta.SerializeToString())
    assert imported(path) == imported(whole)
    path.write_bytes(whole[: len(whole) // 2])
    with pytest.raises(errors.DataLossError, match="truncated"):
        load_model(path)


@pytest.mark.parametrize("oddity", ["none", "bool", "another tensor", "set again", "wrong size", "many attributes"])
def test_weights_read_straight_from_a_file_are_those_that_protobuf_reads(tmp_path, monkeypatch, oddity):
    monkeypatch.setattr(streaming, "LARGE_FILE_BYTES", 0)
    weights = np.arange(300_000, dtype=np.float32).reshape(3, -1)
    g = Graph()
    g.const(weights, np.bool_ if oddity == "bool" else np.float32, name="weights")
    (node,), more = g.proto.node, message_class("NodeDef")()
    tensor = node.attr["value"].tensor
    if oddity == "another tensor":
        node.attr["_other"].tensor.CopyFrom(tensor)
        tensor.ClearField("tensor_content")
        tensor.float_val.append(7)
    if oddity == "set again":  # the last entry of a map counts
        more.attr["value"].tensor.CopyFrom(tensor)
        more.attr["value"].tensor.tensor_content = (-weights).tobytes()
    if oddity == "wrong size":
        tensor.tensor_content += bytes(4)
    for number in range(50 * (oddity == "many attributes")):
        node.attr[f"_{number}"].i = number
    content = node.SerializeToString() + more.SerializeToString()
    (path := tmp_path / "model.pb").write_bytes(b"\n" + varint(len(content)) + content)
    streamed = streaming.stream_graph_def(path)
    if oddity == "wrong size":
        assert streamed is None
        return
    want = read_tensor(message_class("NodeDef").FromString(content).attr["value"].tensor)
    np.testing.assert_array_equal(streamed[1]["weights"], want, strict=True)


def zipped(member):
    with zipfile.ZipFile(stream := io.BytesIO(), "w") as archive:
        archive.writestr(member, "{}")
    return stream.getvalue()


@pytest.mark.parametrize(
    ("content", "kind", "words"),
    [
        (b"", errors.InvalidArgumentError, "empty"),
        (b" \n# nothing\n", errors.InvalidArgumentError, "empty"),
        (BINARY[:-40], errors.DataLossError, "truncated"),
        (gzip.compress(BINARY)[:-9], errors.DataLossError, "truncated"),
        (b"Dear reader,\n", errors.InvalidArgumentError, "expected a GraphDef"),
        (bytes(range(255, -1, -1)), errors.InvalidArgumentError, "expected a GraphDef"),
        (bytes(64), errors.InvalidArgumentError, "expected a GraphDef"),
        (b"\x89HDF\r\n\x1a\n\0\0", errors.DataLossError, "HDF5 file is damaged"),
        (zipped("metadata.json"), errors.InvalidArgumentError, "zip archive"),
        (zipped("m/saved_model.pb"), errors.InvalidArgumentError, "zip archive. Unpack"),
        (b"\x1c\0\0\0TFL3\0\0", errors.InvalidArgumentError, "TensorFlow Lite"),
        (b"\x08\x08\x12\x07tf2onnx\x1a\x031.0", errors.InvalidArgumentError, "ONNX"),
        (b"version https://git-lfs.github.com/spec/v1\noid", errors.InvalidArgumentError, "git lfs pull"),
        (b"\n<!DOCTYPE html>\n<html>", errors.InvalidArgumentError, "web page"),
        (b'node {\n  name: "x"\n  inptu: "y"\n}', errors.InvalidArgumentError, ':3:3: .*no field named "inptu"'),
        (b'node {\n  name: "x"\n', errors.InvalidArgumentError, r':\d+:\d+: .*Expected "}"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named(tmp_path, content, kind, words):
    (tmp_path / "model.pb").write_bytes(content)
    with pytest.raises(kind, match=words) as raised:
        load_model(tmp_path / "model.pb")
    assert str(tmp_path / "model.pb") in raised.value.message


def test_missing_files_offer_near_ones(tmp_path):
    (tmp_path / "model.pb").write_bytes(BINARY)
    with pytest.raises(errors.NotFoundError, match=r"modle\.pb: no such file.*did you mean 'model\.pb'"):
        load_model(tmp_path / "modle.pb")
    with pytest.raises(errors.NotFoundError, match=r"not a SavedModel.*did you mean .*model\.pb"):
        load_model(tmp_path)
    with pytest.raises(errors.InvalidArgumentError, match="got int"):
        load_model(3)


@pytest.mark.parametrize("clean", [BINARY, PBTXT.encode(), MLIR.encode()], ids=["binary", "pbtxt", "mlir"])
def test_damage_never_escapes_as_another_exception(clean):
    rng, rejected = random.Random(0), 0
    for _ in range(400):
        data, at = bytearray(clean), rng.randrange(len(clean))
        donor = rng.randrange(len(clean))
        data[at : at + rng.choice([0, 1, 1, 9])] = rng.choice([b"", rng.randbytes(1), clean[donor : donor + 1]])
        try:
            verify(load_model(data).module)
        except errors.OpError:
            rejected += 1
    assert rejected > 100
