"""Quantised types keep their names in the tf dialect and in files, and are plain integers below."""

import pickle

import numpy as np
import pytest

import graphkiln as gk
from graphkiln._formats.schema import message_class
from graphkiln._serving.protocol.messages import decode
from graphkiln._serving.protocol.tensor_protos import predict_response, read_input
from graphkiln.dialects.tf import dtypes
from graphkiln.frontend.export.graph_def import export_graph_def
from graphkiln.ir.pass_manager import run_passes
from graphkiln.ir.text.parser import parse_module
from graphkiln.ir.text.printer import print_module
from support.graph_builder import Graph, element, shape_attr
from support.op_draws.quantized import QINT8, QUINT8, TYPES

each_type = pytest.mark.parametrize("dtype", TYPES, ids=lambda dtype: dtype.names[0])


def extremes(dtype):
    limits = np.iinfo(dtype[0])
    return np.array([limits.min, 1, 2, limits.max], dtype[0])


def text(g, value):
    return g.const(np.array(value, object), object)


def assert_all_equal(found, expected):
    for array in found:
        np.testing.assert_array_equal(array, expected, strict=True)


@each_type
@pytest.mark.parametrize("shape", [[4], None])
def test_ops_that_move_elements_take_them(dtype, shape):
    g, codes = Graph(), extremes(dtype)
    x, count = g.placeholder("x", shape, dtype), g.const(4, np.int32)
    first = g.op("Slice", x, g.const([0], np.int32), g.const([2], np.int32))
    joined = g.op("ConcatV2", [first, g.const(codes[2:].view(dtype), dtype)], g.const(0, np.int32))
    array, flow = g.op("TensorArrayV3", count, dtype=x.dtype)
    positions = g.const(range(4), np.int32)
    filled = g.op("TensorArrayScatterV3", array, positions, x, flow)
    items = g.op("TensorListFromTensor", x, g.const([], np.int32))
    cond = g.function("cond", [np.int32, dtype], lambda f, i, _: f.op("Less", i, f.const(2, np.int32)))
    body = g.function("body", [np.int32, dtype], count_and_reverse)
    results = [
        g.op("Reshape", g.op("Identity", joined), g.const([-1], np.int32)),
        g.op("Cast", g.op("Cast", x, DstT=element(np.int64)), DstT=x.dtype),
        g.op("Bitcast", g.op("Bitcast", x, type=element(QUINT8)), type=x.dtype),
        g.op("TensorArrayGatherV3", array, positions, filled, dtype=x.dtype),
        g.op("TensorListStack", items, g.const([], np.int32), element_dtype=x.dtype),
        g.op("While", [g.const(0, np.int32), x], cond=cond, body=body)[1],
    ]
    model = gk.compile(g.proto, inputs=["x"], outputs=[result.name for result in results])
    assert (model.inputs[0].dtype, model.outputs[0].dtype) == (codes.dtype, codes.dtype)
    for feed in (codes, codes.view(dtype), codes.tolist()):
        assert_all_equal(model(feed), codes)
    assert dtype.names[0] in model.ir("tf")
    assert shape is None or "!tf_type.q" not in model.ir("prim")


def count_and_reverse(g, count, x):
    backwards = g.op("GatherV2", x, g.const([3, 2, 1, 0], np.int32), g.const(0, np.int32))
    return [g.op("Add", count, g.const(1, np.int32)), backwards]


def dequantized(g, codes, **attrs):
    return g.op("Dequantize", codes, g.const(-1), g.const(3), name="y", **attrs)


@each_type
def test_text_and_graph_defs_keep_the_type(dtype):
    g = Graph()
    dequantized(g, g.const(extremes(dtype).view(dtype), dtype, name="w"))
    written = gk.convert_graph_def(g.proto, pass_pipeline="", show_debug_info=True)
    assert f"tensor<4x!tf_type.{dtype.names[0]}>" in written
    [constant] = (node for node in export_graph_def(parse_module(written)).node if node.name == "w")
    assert constant == g.proto.node[0]


def test_a_constant_may_be_written_as_its_proto():
    proto = message_class("TensorProto")(dtype=dtypes.to_number(element(QINT8)), int_val=[-128, 5])
    proto.tensor_shape.dim.add(size=2)
    type_ = "tensor<2x!tf_type.qint8>"
    source = f"""func.func @main() -> {type_} {{
        %0 = "tf.Const"() <{{value = #tf_type.tensor_proto<"0xBYTES"> : {type_}}}> : () -> {type_}
        return %0 : {type_}
    }}"""
    module = parse_module(source.replace("BYTES", proto.SerializeToString().hex()))
    run_passes(module, "lower-to-prim", verify_each=True)
    assert "dense<[-128, 5]> : tensor<2xi8>" in print_module(module)
    with pytest.raises(gk.errors.InvalidArgumentError, match="not a TensorProto"):
        parse_module(source.replace("BYTES", "FF"))


def test_what_waits_for_a_rank_is_still_a_valid_graph():
    g = Graph()
    x, zero, one = g.placeholder("x", None, QUINT8), g.const(0), g.const(1)
    g.op("QuantizedMul", x, g.const(np.uint8([3]).view(QUINT8), QUINT8), zero, one, zero, one, name="y")
    model = gk.compile(g.proto, inputs=["x"], outputs=["y"], passes={"prim": "dce"})  # which verifies
    assert model([[1], [255]]).tolist() == [[3], [765]]


def test_a_feed_may_be_pinned_and_must_fit():
    g = Graph()
    dequantized(g, g.placeholder("x", [2], QUINT8))
    assert gk.compile(g.proto, outputs=["y"], constants={"x": [0, 255]})().tolist() == [-1, 3]
    with pytest.raises(gk.errors.InvalidArgumentError, match="must have dtype quint8, got int64 with the value 256"):
        gk.compile(g.proto, outputs=["y"])([0, 256])


@pytest.mark.parametrize("mode", ["MIN_COMBINED", "MIN_FIRST", "SCALED"])
@pytest.mark.parametrize("dtype", [QINT8, QUINT8])
def test_dequantized_weights_are_constants(mode, dtype):
    codes = np.random.default_rng(0).integers(0, 256, (300, 300), np.uint8).view(dtype)
    folded, fed = Graph(), Graph()
    dequantized(folded, folded.const(codes, dtype), mode=mode)
    dequantized(fed, fed.placeholder("x", codes.shape, dtype), mode=mode)
    model = gk.compile(folded.proto, outputs=["y"], target="reference")
    assert model.ir("prim").count('"prim.') == 1
    assert_all_equal([model()], gk.compile(fed.proto, outputs=["y"])(codes))


@pytest.mark.parametrize("writes", [False, True])
def test_variables_hold_them(writes):
    g, codes = Graph(), extremes(QUINT8)
    handle = g.resource_variable("v", codes.view(QUINT8), QUINT8)
    old = g.ref_variable("old", codes.view(QUINT8), QUINT8)
    after = [g.op("AssignVariableOp", handle, old)] if writes else []
    zero, top = g.const(0), g.const(255)
    g.op("QuantizedMul", g.read(handle, QUINT8, after=after), old, zero, top, zero, top, name="y")
    model = gk.compile(g.proto, inputs=[], outputs=["y"], init=["v/init", "old/init"])
    assert_all_equal([model(), pickle.loads(pickle.dumps(model))()], codes.astype(np.int32) ** 2)
    with gk.Session(g.proto) as session:
        session.run(["v/init", "old/init"])
        assert_all_equal([session.run("y:0")], codes.astype(np.int32) ** 2)


@each_type
def test_queues_and_datasets_hold_them(dtype):
    g, codes = Graph(), extremes(dtype)
    x, declared = g.const(codes.view(dtype), dtype), (element(dtype),)
    queue = g.op("FIFOQueueV2", component_types=declared)
    queued = g.op("QueueDequeueV2", queue, component_types=declared, after=[g.op("QueueEnqueueV2", queue, [x])])
    spec = {"output_types": declared, "output_shapes": (shape_attr([4]),)}
    dataset = g.op("TensorDataset", [x], output_shapes=spec["output_shapes"])
    same = g.function("same", [dtype], lambda f, y: f.op("Identity", y))
    single = g.op("DatasetToSingleElement", g.op("MapDataset", dataset, [], f=same, **spec), **spec)
    with gk.Session(g.proto) as session:
        assert_all_equal(session.run([queued.name, single.name]), codes)


@each_type
@pytest.mark.parametrize("op_type", ["SaveV2", "SaveSlices"])
def test_checkpoints_hold_them(tmp_path, op_type, dtype):
    g, codes, prefix = Graph(), extremes(dtype), bytes(tmp_path / "saved")
    place = text(g, prefix), text(g, [b"v"]), text(g, [b""])
    save = g.op(op_type, *place, [g.const(codes.view(dtype), dtype)])
    restored = g.op("RestoreV2", *place, dtypes=(element(dtype),))
    with gk.Session(g.proto, target="reference", allow_write=tmp_path) as session:
        session.run(save)
        assert_all_equal([session.run(restored.name)], codes)


@pytest.mark.oracle
def test_tensorflow_and_graphkiln_read_each_others_files(tmp_path):
    tf = pytest.importorskip("tensorflow")
    v1, codes = tf.compat.v1, extremes(QINT8)
    with tf.Graph().as_default() as graph, v1.Session() as session:
        variable = v1.Variable(tf.bitcast(codes, tf.qint8), trainable=False, name="v")
        tf.identity(variable, name="y")
        save = tf.raw_ops.SaveV2(
            prefix=str(tmp_path / "ours"), tensor_names=["v"], shape_and_slices=[""], tensors=[variable]
        )
        session.run(variable.initializer)
        v1.train.Saver().save(session, str(tmp_path / "theirs"))
    assert_all_equal([gk.compile(tmp_path / "theirs.meta", inputs=[], outputs=["y"])()], codes)
    with gk.Session(graph, allow_write=tmp_path) as session:
        session.run(variable.initializer.name)
        session.run(save.name)
    [found] = tf.raw_ops.RestoreV2(
        prefix=str(tmp_path / "ours"), tensor_names=["v"], shape_and_slices=[""], dtypes=[tf.qint8]
    )
    assert_all_equal([found.numpy()], codes)


@each_type
@pytest.mark.parametrize("as_content", [False, True])
def test_the_servers_messages_keep_the_type(dtype, as_content):
    reply = predict_response(None, {"x": extremes(dtype)}, {"x": element(dtype)}, as_content)
    proto = decode("PredictResponse", reply).outputs["x"]
    assert_all_equal([read_input(proto, "x", element(dtype), 100)], extremes(dtype))
