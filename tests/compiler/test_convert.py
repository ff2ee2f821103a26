"""`import_graphdef`, against what TensorFlow's does."""

import shutil

import numpy as np
import pytest
from google.protobuf import text_format

import graphkiln as gk
from graphkiln import errors
from support.graph_builder import Graph

TYPES, SHAPES = ["DT_FLOAT"] * 2, ["10,10"] * 2


def add():
    g = Graph()
    g.op("Add", g.placeholder("lhs"), g.placeholder("rhs"), name="Add")
    return g.proto


def convert(
    source=None, names=("lhs", "rhs"), types=TYPES, shapes=SHAPES, outputs=("Add",), pipeline="tf-standard-pipeline"
):
    return gk.import_graphdef(add() if source is None else source, pipeline, False, names, types, shapes, outputs)


@pytest.mark.parametrize(
    "source", [add(), add().SerializeToString(), text_format.MessageToString(add(), as_one_line=True)]
)
def test_the_entry_function(source):
    text = convert(source)
    assert "func @main(%arg0: tensor<10x10xf32>, %arg1: tensor<10x10xf32>) -> tensor<10x10xf32>" in text
    assert 'inputs = "lhs,rhs"' in text
    assert 'outputs = "Add"' in text


@pytest.mark.parametrize(
    ("shapes", "types"),
    [
        (["", ""], "%arg0: tensor<f32>, %arg1: tensor<f32>) -> tensor<f32>"),
        ([], "%arg0: tensor<f32>, %arg1: tensor<f32>)"),
        (["?,10", "-1,1"], "%arg0: tensor<?x10xf32>, %arg1: tensor<?x1xf32>) -> tensor<?x10xf32>"),
        (["*", "3"], "%arg0: tensor<*xf32>, %arg1: tensor<3xf32>) -> tensor<*xf32>"),
    ],
)
def test_shapes(shapes, types):
    assert types in convert(shapes=shapes)


@pytest.mark.parametrize(
    ("options", "kind", "words"),
    [
        ({"names": ["lhs"]}, errors.InvalidArgumentError, "Length of input node array and data type doesn't match"),
        ({"shapes": ["1"]}, errors.InvalidArgumentError, "Length of input node array and data shape doesn't match"),
        ({"shapes": ["10,11", "10,10"]}, errors.InvalidArgumentError, "Dimensions must be equal"),
        ({"names": ["lhs", "x"]}, errors.InvalidArgumentError, "Input x was not found in graph"),
        ({"outputs": ["x"]}, errors.InvalidArgumentError, "Output x was not found in graph"),
        ({"outputs": ["Add:1"]}, errors.InvalidArgumentError, "Invalid output index 1 specified for node: Add"),
        ({"pipeline": "nothing"}, errors.InvalidArgumentError, "Invalid pass_pipeline"),
        ({"source": "some invalid proto"}, errors.InvalidArgumentError, "Could not parse input proto"),
        ({"types": ["DT_X", "DT_FLOAT"]}, errors.FailedPreconditionError, "Invalid node type 'DT_X'"),
        ({"names": ["lhs", "lhs"]}, errors.FailedPreconditionError, "tensor lhs is repeated in the arrays flag"),
        ({"types": ["DT_INT32"] * 2}, errors.UnknownError, "lhs is DT_FLOAT in the graph"),
    ],
)
def test_errors(options, kind, words):
    with pytest.raises(kind, match=words):
        convert(**options)


def test_with_no_outputs_named():
    assert "tf.Add" not in gk.import_graphdef(add())
    assert "tf.Add" in gk.import_graphdef(add(), "")
    assert gk.import_graphdef("").startswith("module")
    assert 'inputs = "lhs:0,rhs:0", outputs = "Add:0"' in gk.convert_graph_def(add())
    assert 'loc(fused["Add:", "Add"])' in gk.convert_graph_def(add(), show_debug_info=True)


def test_a_deep_chain_needs_no_recursion():
    g = Graph()
    x = g.placeholder("x", [1])
    for _ in range(3001):
        x = g.op("Neg", x)
    g.proto.node.reverse()
    assert gk.compile(gk.convert_graph_def(g.proto), target="reference")([2]).tolist() == [-2]


@pytest.mark.parametrize("level", ["tf", "prim", "loop"])
def test_text_of_every_level_runs(tmp_path, level, monkeypatch):
    g = Graph()
    weights = np.arange(12, dtype=np.float32).reshape(3, 4) - 5
    g.op("Relu", g.op("MatMul", g.placeholder("x", [None, 3]), g.const(weights)), name="y")
    (tmp_path / "m.mlir").write_text(gk.compile(g.proto).ir(level))
    if level != "tf":
        with pytest.raises(gk.errors.PermissionDeniedError, match="GRAPHKILN_TRUST_IR=1"):
            gk.compile(shutil.copy(tmp_path / "m.mlir", tmp_path / "m.pb"))
        with monkeypatch.context() as patch, pytest.raises(gk.errors.PermissionDeniedError):
            patch.setenv("GRAPHKILN_TRUST_IR", "0")
            gk.compile(tmp_path / "m.mlir")
    x = np.arange(15, dtype=np.float32).reshape(5, 3)
    np.testing.assert_array_equal(gk.compile(tmp_path / "m.mlir").run({"x:0": x})[0], np.maximum(x @ weights, 0))


@pytest.mark.oracle
def test_tensorflows_own_text_runs():
    tf = pytest.importorskip("tensorflow")
    from tensorflow.python import pywrap_mlir

    function = tf.function(lambda x: tf.nn.softmax(tf.concat([x, x * [[2.0, -1.0]]], 1))[:, 1:])
    concrete = function.get_concrete_function(tf.TensorSpec([None, 2], name="x"))
    graph_def = concrete.graph.as_graph_def()
    text = pywrap_mlir.import_graphdef(
        graph_def, "tf-standard-pipeline", True, ["x"], ["DT_FLOAT"], ["?,2"], ["Identity"]
    )
    x = np.float32([[1, 2], [0.5, -3]])
    np.testing.assert_allclose(gk.compile(text, target="reference")(x), function(x), rtol=1e-6)
