"""From IR back to a GraphDef."""

import numpy as np
import pytest

import graphkiln as gk
import graphkiln.passes.pipelines
from graphkiln.dialects.tf import dtypes
from graphkiln.dialects.tf.signatures import registered_ops, signature_of
from graphkiln.frontend.export.graph_def import export_graph_def
from graphkiln.frontend.readers import read_model
from graphkiln.frontend.tensorflow.attributes import write_attributes
from graphkiln.frontend.translation import Request, translate
from graphkiln.ir import PartialShape
from graphkiln.ir.pass_manager import run_passes
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.text.printer import print_module
from graphkiln.ir.types import F32
from support.any_op import required_attributes
from support.graph_builder import Graph


def test_every_registered_op_imports_prints_and_exports():
    g, inputs = Graph(), {}
    for op_type in registered_ops():
        signature = signature_of(op_type)
        attrs = required_attributes(signature)
        for dtype in set(signature.input_dtypes(attrs)) - inputs.keys():
            inputs[dtype] = g.placeholder(dtypes.enum_name(dtype), [1], dtype)
        if "shared_name" in attrs:
            attrs["shared_name"] = "shared"
        names = [inputs[dtype].node for dtype in signature.input_dtypes(attrs)]
        write_attributes(g.proto.node.add(name=f"n{op_type}", op=op_type, input=names).attr, attrs)
    g.proto.versions.producer = 0  # before any op was removed
    module = translate(read_model(g.proto), Request(inputs=(), outputs=()))
    exported = export_graph_def(parse_module(print_module(module, locations=True)))
    assert len(exported.node) == len(g.proto.node) > 1900
    for old, new in zip(g.proto.node, exported.node):
        assert new == old


def stateful_graph():
    """`y` is (v + x) read after the assignment, through a call; `top:1` is an index."""
    g = Graph()
    x, v = g.placeholder("x", [2]), g.op("VarHandleOp", name="v", dtype=F32, shape=PartialShape((2,)))
    reset = g.op("AssignVariableOp", v, g.const([1, 10]))
    added = g.op("AssignAddVariableOp", v, x, after=[reset])
    read = g.function("read", [dtypes.RESOURCE], lambda f, handle: f.read(handle))
    y = g.op("StatefulPartitionedCall", [v], f=read, Tout=(F32,), name="y", after=[added])
    g.op("TopKV2", y, g.const(1, np.int32), name="top")
    return g.proto


def exported(pipeline, *, locations):
    module = translate(read_model(stateful_graph()), Request(outputs=["y", "top:1", "x"]))
    run_passes(module, pipeline)
    return export_graph_def(parse_module(print_module(module, locations=locations)))


@pytest.mark.parametrize("locations", [False, True])
@pytest.mark.parametrize("pipeline", ["", "flatten-graph", "tf-standard-pipeline"])
@pytest.mark.parametrize("engine", ["graphkiln", pytest.param("tensorflow", marks=pytest.mark.oracle)])
def test_names_and_the_order_of_effects_survive(engine, pipeline, locations):
    graph_def, fetches = exported(pipeline, locations=locations), ["y:0", "top:1", "x:0"]
    graph_def.node.reverse()  # so that only edges can give the order
    if engine == "graphkiln":
        results = gk.compile(graph_def, outputs=fetches, target="reference").run({"x:0": [2, 3]})
    else:
        tf = pytest.importorskip("tensorflow").compat.v1
        with tf.Graph().as_default(), tf.Session() as session:
            tf.import_graph_def(tf.GraphDef.FromString(graph_def.SerializeToString()), name="")
            results = session.run(fetches, {"x:0": [2, 3]})
    assert [result.tolist() for result in results] == [[3, 13], [1], [2, 3]]


def test_an_unregistered_op_is_kept_with_a_warning():
    g = Graph()
    g.node("Mystery", [g.placeholder("x", [1])], name="m", level=3, modes=("a", "b"))
    g.proto.node.add(name="y", op="Neg", input=["m:1"]).attr["T"].type = dtypes.to_number(F32)
    g.proto.node[1].input[0] = "x"
    with pytest.warns(UserWarning, match="not registered, and are kept opaque: Mystery"):
        text = gk.convert_graph_def(g.proto, "", show_debug_info=True)
    assert "-> (tensor<*x!tf_type.unknown>, tensor<*xf32>)" in text
    assert export_graph_def(parse_module(text)) == g.proto


def test_lower_dialects_cannot_be_exported():
    module = parse_module('func.func @main() {\n"other.op"() : () -> ()\nreturn\n}')
    with pytest.raises(
        gk.errors.InvalidArgumentError, match=r"only the tf dialect can become a GraphDef, not other\.op"
    ):
        export_graph_def(module)
