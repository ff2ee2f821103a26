"""Choosing inputs and outputs, and the rules of a GraphDef."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.errors import InvalidArgumentError, UnimplementedError
from graphkiln.frontend.readers import load_model
from graphkiln.frontend.selection import Selection
from graphkiln.ir.types import format_shape
from support.graph_builder import Graph

X = 'node { name: "x" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }\n'
FLOAT = 'attr { key: "T" value { type: DT_FLOAT } }'


def classifier():
    g = Graph()
    x, scale = g.placeholder("x", [None, 2]), g.placeholder("scale", [])
    logits = g.op("Mul", g.op("Neg", x, name="net/hidden"), scale, name="net/logits")
    g.op("Softmax", logits, name="probabilities")
    g.ref_variable("step", 0)
    g.op("ScalarSummary", g.const(b"tag", object), g.placeholder("loss", []))
    return g.proto


def described(ports):
    return [f"{port.name} {format_shape(port.type.shape)}" for port in ports]


def op_names(loaded):
    return [op.location.node for op in loaded.module.walk() if op.location.node]


def test_inputs_and_outputs_are_found():
    loaded = load_model(classifier())
    assert described(loaded.inputs) == ["x:0 [?,2]", "scale:0 []"]
    assert [port.name for port in loaded.outputs] == ["probabilities:0"]


def test_an_inner_tensor_can_be_fed_and_a_placeholder_pinned():
    options = {"inputs": ["net/hidden"], "outputs": "net/logits:0", "constants": {"scale": 2}}
    assert described(load_model(classifier(), Selection(shapes={"net/hidden:0": [-1, 3]}, **options)).inputs) == [
        "net/hidden [?,3]"
    ]
    assert gk.compile(classifier(), target="reference", **options)([1, 2]).tolist() == [2, 4]


def test_a_control_edge_runs_a_fed_op_but_not_a_fed_placeholder():
    g = Graph()
    x, y = g.placeholder("x"), g.placeholder("y")
    inner = g.op("Neg", x, name="inner")
    g.op("Abs", inner, name="out", after=[inner, y])
    assert op_names(load_model(g.proto, Selection(inputs=["inner", "x", "y"], outputs=["out"]))) == ["inner", "out"]
    with pytest.raises(InvalidArgumentError, match="must feed a value for placeholder tensor 'x' with dtype float"):
        load_model(g.proto, Selection(inputs=["inner", "y"], outputs=["out"]))


@pytest.mark.parametrize(("producer", "shape"), [(21, None), (22, ())])
def test_an_empty_placeholder_shape_depends_on_the_version(producer, shape):
    g = Graph()
    g.op("Neg", g.placeholder("x", []))
    g.proto.versions.producer = producer
    assert load_model(g.proto).inputs[0].type.shape == shape


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"outputs": ["probabilites"]}, "Output probabilites was not found in graph; did you mean 'probabilities'"),
        ({"outputs": ["logits"]}, "did you mean 'net/logits'"),
        ({"outputs": ["x:1"]}, "Invalid output index 1 specified for node: x"),
        ({"inputs": ["X", "scale"]}, "Input X was not found in graph; did you mean 'x'"),
        ({"inputs": ["x", "x:0"]}, "x:0 is fed more than once"),
        ({"inputs": [1]}, "inputs must be a list of names"),
        ({"shapes": {"loss": [1]}}, r"'loss' in shapes is not among the model's names \(x:0, scale:0\)"),
        ({"shapes": {"x": "1,2"}}, "must be a list of sizes"),
        ({"constants": {"scale": [1, 2]}}, r"must have the shape \[\], got \[2\]"),
        ({"constants": {"scale": "high"}}, "must be of type float32, got 'high'"),
        ({"init": ["step/int"]}, "did you mean 'step/init'"),
    ],
)
def test_bad_options(options, words):
    with pytest.raises(InvalidArgumentError, match=words):
        load_model(classifier(), Selection(**options))


@pytest.mark.parametrize(
    ("node", "words"),
    [
        (f'op: "Neg" input: "q" {FLOAT}', "node 'y' .Neg.: Unknown input node 'q'"),
        (f'op: "Neg" input: "x" input: "^q" {FLOAT}', "node 'y' .Neg.: Unknown input node 'q'"),
        (f'op: "Neg" input: "x:1" {FLOAT}', "invalid output 1 of source node x"),
        (f'op: "Neg" input: "^x" input: "x" {FLOAT}', "Control dependencies must come after"),
        (f'op: "Neg" input: "y" {FLOAT}', "1 nodes in a cycle"),
        (f'op: "Neg" {FLOAT}', "Neg takes 1 inputs, but is given 0"),
        ('op: "Neg" input: "x"', "NodeDef missing attr 'T'"),
        ('op: "Neg" input: "x" attr { key: "T" value { i: 1 } }', "the attr 'T' must have the type 'type'"),
        (f'op: "Neg" input: "x" {FLOAT.replace("FLOAT", "INT32")}', "passed float incompatible with expected int32"),
        (f'op: "Neg" input: "x" {FLOAT.replace("FLOAT", "BOOL")}', "not in the list of allowed values"),
        ('op: "NoOp" } node { name: "x" op: "NoOp"', "Node 'x' is not unique"),
        ('op: "NoOp" } versions { min_consumer: 99999', "min consumer version 99999"),
    ],
)
def test_invalid_graphs(node, words):
    with pytest.raises(InvalidArgumentError, match=words):
        load_model(f'{X} node {{ name: "y" {node} }}', Selection(outputs=["y"]))


def test_a_removed_op():
    with pytest.raises(UnimplementedError, match="BatchCholesky is not available in GraphDef version 27"):
        load_model(f'{X} node {{ name: "y" op: "BatchCholesky" input: "x" {FLOAT} }} versions {{ producer: 27 }}')


POLYMORPHIC = """
node { name: "a" op: "Placeholder" attr { key: "dtype" value { type: DT_FLOAT } } }
node { name: "b" op: "Placeholder" attr { key: "dtype" value { type: DT_INT32 } } }
node { name: "first" op: "Largest" input: "a" }
node { name: "second" op: "Largest" input: "b" attr { key: "T" value { type: DT_INT32 } } }
library { function {
  signature {
    name: "Largest" input_arg { name: "v" type_attr: "T" } output_arg { name: "at" type: DT_INT32 }
    attr { name: "T" type: "type" default_value { type: DT_FLOAT } }
  }
  node_def { name: "top" op: "TopKV2" input: "v" input: "k:output" attr { key: "T" value { placeholder: "T" } } }
  node_def {
    name: "k" op: "Const" input: "^v" attr { key: "dtype" value { type: DT_INT32 } }
    attr { key: "value" value { tensor { dtype: DT_INT32 int_val: 1 } } }
  }
  ret { key: "at" value: "top:indices:0" }
} }
"""


def test_a_function_is_instantiated_for_each_type():
    results = gk.compile(POLYMORPHIC, target="reference")([1.0, 5, 2], [1, 2, 9])
    assert [result.tolist() for result in results] == [[1], [2]]


def test_errors_in_a_function_name_it():
    with pytest.raises(InvalidArgumentError, match=r"no output named 'index' \(in the function Largest\)"):
        load_model(POLYMORPHIC.replace("top:indices", "top:index"))


def test_mlir_text_takes_the_same_options():
    text = gk.convert_graph_def(classifier(), "")
    model = gk.compile(text, constants={"scale": 0}, shapes={"x": [1, None]}, target="reference")
    assert [(spec.name, spec.shape) for spec in model.inputs] == [("x:0", (1, 2))]
    assert model(np.ones((1, 2))).tolist() == [[0.5, 0.5]]
    assert described(load_model(text, Selection(inputs=["scale", "x"])).inputs) == ["scale []", "x [?,2]"]
    with pytest.raises(InvalidArgumentError, match="the inputs must be exactly x:0, scale:0"):
        load_model(text, Selection(inputs=["x"]))
