"""Compares `auto-mixed-precision` with Grappler's, and prints the outcomes as JSON.

    PYTHONPATH=tests python -m support.amp_oracle DTYPE [FOLDER ...]

With no folders it makes its own graphs. A folder has `model.pb` and `case.json`.
"""

import json
import os
import random
import sys
import warnings
from pathlib import Path

# Grappler silently does nothing for bfloat16 without oneDNN.
DTYPE = sys.argv[1]
os.environ["TF_ENABLE_ONEDNN_OPTS"] = str(int(DTYPE == "bfloat16"))
# ruff: noqa: E402

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf.device_properties_pb2 import NamedDevice
from tensorflow.python.framework import kernels
from tensorflow.python.grappler import cluster, tf_optimizer

import graphkiln.passes.pipelines  # noqa: F401 - registers the passes
from graphkiln.dialects.tf.precision_lists import WITHOUT_KERNEL, op_lists
from graphkiln.dialects.tf.signatures import signature_of
from graphkiln.frontend.export.graph_def import export_graph_def
from graphkiln.frontend.readers import read_model
from graphkiln.frontend.translation import Request, translate
from graphkiln.ir.pass_manager import run_passes
from graphkiln.ir.types import BF16, F16, F32, I32
from support.any_op import required_attributes
from support.graph_builder import Graph

v1 = tf.compat.v1


def by_grappler(graph_def, fetches, dtype):
    meta = v1.MetaGraphDef(graph_def=graph_def)
    meta.collection_def["train_op"].node_list.value.extend(fetches)
    config = v1.ConfigProto()
    options = config.graph_options.rewrite_options
    options.optimizers.append("auto_mixed_precision" + ("_onednn_bfloat16" if dtype == "bfloat16" else ""))
    options.min_graph_nodes, options.meta_optimizer_iterations, options.fail_on_optimizer_errors = -1, options.ONE, True
    gpu = {"type": "GPU", "environment": {"architecture": "8.0", "cuda": "12000", "cudnn": "9000"}}
    place = "/job:localhost/replica:0/task:0/device"
    devices = [NamedDevice(name=f"{place}:{device['type']}:0", properties=device) for device in (gpu, {"type": "CPU"})]
    machine = cluster.Cluster(devices=devices) if dtype == "float16" else None  # the GPU is only declared
    return tf_optimizer.OptimizeGraph(config, meta, cluster=machine)


def make_do_without_cuda():
    """tensorflow-cpu must be told to imagine a GPU, and then has few kernels for it. Give ours the same handicap."""
    os.environ["TF_AUTO_MIXED_PRECISION_GRAPH_REWRITE_SIMULATE_GPU"] = "true"
    lists = op_lists(F16, {})
    needing_cudnn = [op for op in lists if op.startswith(("BatchMatMul", "Conv3D", "Depthwise"))]
    os.environ["TF_AUTO_MIXED_PRECISION_GRAPH_REWRITE_ALLOWLIST_ADD"] = ",".join(needing_cudnn)

    def runs_in_half(kernel):
        allowed = [c.allowed_values.list.type for c in kernel.constraint if c.name in ("T", "element_dtype")]
        return kernel.device_type in ("GPU", "DEFAULT") and all(tf.half.as_datatype_enum in types for types in allowed)

    WITHOUT_KERNEL[F16] = {
        op for op in lists if not any(map(runs_in_half, kernels.get_registered_kernels_for_op(op).kernel))
    }


def by_graphkiln(graph_def, fetches, dtype):
    module = translate(read_model(graph_def), Request(inputs=(), outputs=fetches))
    run_passes(module, f"auto-mixed-precision{{dtype={dtype}}}", verify_each=True)
    return v1.GraphDef.FromString(export_graph_def(module).SerializeToString())


def summary(graph_def, dtype):
    """The 16-bit type attributes, and the number of casts each way, in the graph and in each function."""
    number, found = tf.as_dtype(dtype).as_datatype_enum, set()
    for scope, nodes in [("", graph_def.node), *((f.signature.name, f.node_def) for f in graph_def.library.function)]:
        casts = [node.attr["DstT"].type == number for node in nodes if "-CastTo" in node.name]
        if casts:
            found.add(f"{scope}: {sum(casts)} casts to 16 bits, {len(casts) - sum(casts)} back")
        for node in (node for node in nodes if "-CastTo" not in node.name):
            for name, value in node.attr.items():
                slots = [slot for slot, type_ in enumerate([value.type, *value.list.type]) if type_ == number]
                found.update(f"{scope}/{node.name} {node.op} {name} {slot}" for slot in slots)
    return found


def compare(family, name, graph_def, fetches):
    theirs, ours = (summary(by(graph_def, fetches, DTYPE), DTYPE) for by in (by_grappler, by_graphkiln))
    difference = [f"-{item}" for item in sorted(theirs - ours)] + [f"+{item}" for item in sorted(ours - theirs)]
    return {"family": family, "name": name, "dtype": DTYPE, "converted": len(theirs), "difference": difference[:9]}


def random_graph(seed):
    rng, g = random.Random(seed), Graph()
    values = [g.placeholder("x", [4, 4]), g.const(np.eye(4)), g.op("Identity", g.ref_variable("v", np.eye(4)))]
    axis, vector = g.const(0, np.int32), g.const(np.ones(4))

    def norm(x):
        image = g.op("Reshape", x, g.const([1, 2, 2, 4], np.int32))
        y = g.op(rng.choice(["FusedBatchNorm", "FusedBatchNormV3"]), image, vector, vector, vector, vector)[0]
        return g.op("Reshape", y, g.const([4, 4], np.int32))

    makers = [
        *[lambda a, b: g.op("MatMul", a, b)] * 3,
        *[lambda a, b: g.op(rng.choice(["AddV2", "Mul", "Maximum", "Pow", "SquaredDifference", "Atan2"]), a, b)] * 2,
        *[lambda a, b: g.op(rng.choice(["Relu", "Tanh", "Exp", "Identity", "Sigmoid", "Square", "Sin", "Neg"]), a)] * 4,
        lambda a, b: g.op("AddV2", g.op(rng.choice(["Sum", "Mean", "Max"]), a, axis, keep_dims=True), b),
        lambda a, b: rng.choice(g.op("Split", axis, g.op("ConcatV2", [a, b], axis), num_split=2)),
        lambda a, b: rng.choice(g.op("IdentityN", [a, b])),
        lambda a, b: g.op("Cast", g.op("Greater", a, b), DstT=F32),
        lambda a, b: g.op("SelectV2", g.op("Less", a, b), a, b),
        lambda a, b: norm(a),
    ]
    values.append(g.op("MatMul", *rng.choices(values, k=2)))
    for _ in range(rng.randint(3, 25)):
        values.append(rng.choice(makers)(rng.choice(values[-3:]), rng.choice(values)))
    ends = values[-1], rng.choice(values[4:])
    fetches = {(g.op("Identity", end) if end.node.startswith("Cast") else end).name for end in ends}  # see DEFECTS
    nodes = list(g.proto.node)
    if seed % 2:  # one step depends on the order of the nodes
        rng.shuffle(nodes)
    graph_def = v1.GraphDef(versions={"producer": 1000})
    for node in nodes:
        graph_def.node.add().ParseFromString(node.SerializeToString())
    return graph_def, sorted(fetches)


def listed_op_graph(op_type):
    """Every float32 port of the op is joined to a MatMul. Shapes are unknown, so nothing needs to fit."""
    g, signature = Graph(), signature_of(op_type)
    attrs = required_attributes(signature)
    for name in signature.type_attrs:
        if signature.attrs[name].type == "type" and F32 in (signature.attrs[name].allowed or [F32]):
            attrs[name] = F32
        elif signature.attrs[name].type == "type" and I32 in signature.attrs[name].allowed:
            attrs[name] = I32
    x = g.placeholder("x")
    product = g.op("MatMul", x, x)
    inputs = [
        product if d == F32 else g.placeholder(f"in{i}", None, d) for i, d in enumerate(signature.input_dtypes(attrs))
    ]
    g.node(op_type, inputs, name="subject", **attrs)
    ends = []
    for port, dtype in enumerate(signature.output_dtypes(attrs)):
        result = type(x)(f"subject:{port}", dtype)
        ends.append(g.op("Identity", g.op("MatMul", result, x) if dtype == F32 else result).name)
    g.proto.versions.producer = 0
    return v1.GraphDef.FromString(g.proto.SerializeToString()), ends


def control_flow_graphs():
    def loop(x):
        return tf.while_loop(lambda i, y: i < 3, lambda i, y: (i + 1, tf.tanh(y @ y)), (0, x))[1]

    def branches(x):
        return tf.cond(x[0, 0] > 0, lambda: tf.nn.relu(x @ x), lambda: tf.exp(x)) @ x

    def through_a_list(x):
        items = tf.raw_ops.TensorListFromTensor(tensor=x @ x, element_shape=[4])
        return tf.raw_ops.TensorListStack(input_handle=items, element_shape=[4], element_dtype=tf.float32) @ x

    def list_in_a_loop(x):
        return tf.map_fn(lambda row: (row[None] @ x)[0], x @ x) @ x

    def fetched_cast(x):
        cast = tf.cast(x > 0, tf.float32)
        return [cast, tf.identity(cast @ cast)]

    for version, switch in ((1, v1.disable_control_flow_v2), (2, v1.enable_control_flow_v2)):
        switch()
        for build in (loop, branches, through_a_list, list_in_a_loop, fetched_cast)[: 3 + version]:
            with tf.Graph().as_default() as graph:
                built = build(v1.placeholder(tf.float32, [4, 4], "x"))
                results = built if isinstance(built, list) else [tf.identity(built)]
            yield f"{build.__name__} {version}", graph.as_graph_def(), [result.name for result in results]


DEFECTS = ("list_in_a_loop 2", "fetched_cast 2")
"""Grappler converts a list that a function still reads as float32, and changes the type of a fetched Cast."""


def gives_float32(graph_def, fetches):
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with tf.Graph().as_default(), v1.Session(config=config) as session:
        tf.import_graph_def(graph_def, name="")
        try:
            return all(result.dtype == np.float32 for result in session.run(fetches, {"x:0": np.eye(4)}))
        except tf.errors.OpError:
            return False


def defect(name, graph_def, fetches):
    works = [gives_float32(by(graph_def, fetches, DTYPE), fetches) for by in (by_grappler, by_graphkiln)]
    return {
        "family": "defect",
        "name": name,
        "dtype": DTYPE,
        "converted": 1,
        "difference": [works] * (works != [False, True]),
    }


def outcomes(folders):
    for folder in map(Path, folders):
        fetches = json.loads((folder / "case.json").read_text())["outputs"]
        yield compare("model", folder.name, v1.GraphDef.FromString((folder / "model.pb").read_bytes()), fetches)
    if not folders:
        for seed in range(220):
            yield compare("random", seed, *random_graph(seed))
        for name, graph_def, fetches in control_flow_graphs():
            yield (
                defect(name, graph_def, fetches)
                if name in DEFECTS
                else compare("control flow", name, graph_def, fetches)
            )
        for op_type in sorted(op_lists(F16, {}) | op_lists(BF16, {})):
            if not op_type.startswith(("_", "Next", "Enter", "Exit", "Save", "TensorList")):
                yield compare("listed op", op_type, *listed_op_graph(op_type))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    if DTYPE == "float16" and not tf.test.is_built_with_cuda():
        make_do_without_cuda()
    print(json.dumps(list(outcomes(sys.argv[2:]))))
