"""References that are not variables: the first handles of tables, queues and stacks, and constants left by freezing."""

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.ir.types import F32, I32, I64
from support.graph_builder import Graph, Tensor, shape_attr


def looped(g, start, captured, step, count=3):
    """`start` after `step(value, *captured)` has run `count` times, in a loop of TensorFlow 1."""
    frame = {"frame_name": f"loop{len(g.proto.node)}"}
    inside = [g.op("RefEnter", x, is_constant=True, **frame) for x in captured]
    limit = g.op("Enter", g.const(count, np.int32), is_constant=True, **frame)
    entered = [g.op("Enter", x, **frame) for x in (g.const(0, np.int32), start)]
    merged = [g.op("Merge", [x, Tensor(f"{x.node}/next:0", x.dtype)])[0] for x in entered]
    going = g.op("LoopCond", g.op("Less", merged[0], limit))
    (_, trip), (last, value) = (g.op("Switch", x, going) for x in merged)
    trip, value = g.op("Identity", trip), g.op("Identity", value)
    following = g.op("AddV2", trip, g.const(1, np.int32, after=[trip])), step(value, *inside)
    for x, result in zip(entered, following):
        g.op("NextIteration", result, name=f"{x.node}/next")
    return g.op("Exit", last)


def branched(g, p, start, captured, step):
    """`step(start, *captured)` if `p`, else `start`."""
    no, yes = g.op("Switch", start, p)
    return g.op("Merge", [no, step(g.op("Identity", yes), *(g.op("RefSwitch", x, p)[1] for x in captured))])[0]


def table(g):
    handle = g.op("HashTable", key_dtype=I64, value_dtype=I64)
    filled = g.op("InitializeTable", handle, g.const([1, 2, 4], np.int64), g.const([2, 4, 8], np.int64))
    start = g.const(1, np.int64, after=[filled])
    return start, handle, lambda x, h: g.op("LookupTableFind", h, x, g.const(0, np.int64, after=[x]))


def queue(g):
    handle = g.op("FIFOQueue", component_types=(I64,), shapes=(shape_attr(()),))
    filled = g.op("QueueEnqueueMany", handle, [g.const([2, 4, 8], np.int64)])
    return (
        g.const(1, np.int64, after=[filled]),
        handle,
        lambda x, h: g.op("QueueDequeue", h, component_types=(I64,), after=[x]),
    )


def stack(g):
    handle, pushed = g.op("Stack", elem_type=I64), []
    for number in (8, 4, 2):
        pushed = [g.op("StackPush", handle, g.const(number, np.int64), after=pushed)]
    return g.const(1, np.int64, after=pushed), handle, lambda x, h: g.op("StackPop", h, elem_type=I64, after=[x])


def array(g):
    g.proto.versions.producer = 15
    handle = g.op("TensorArray", g.const(5, np.int32), dtype=I64)
    flow = g.op("TensorArrayUnpack", handle, g.const([0, 2, 4, 0, 8], np.int64), g.const(0))

    def read(x, h):
        return g.op("TensorArrayRead", h, g.op("Cast", x, DstT=I32), g.const(0, after=[x]), dtype=I64)

    return g.const(1, np.int64, after=[flow]), handle, read


def frozen(g):
    return (
        g.const(1, np.int64),
        g.const(1, np.int64),
        lambda x, h: g.op("Mul", g.op("AssignAdd", h, x), g.const(1, np.int64, after=[x])),
    )


@pytest.mark.parametrize("make", [table, queue, stack, array, frozen])
@pytest.mark.parametrize(
    ("nest", "if_true", "if_false"), [("loop", 8, 8), ("cond", 2, 1), ("cond-loop", 8, 1), ("loop-cond", 8, 1)]
)
def test_a_reference_enters_control_flow(make, nest, if_true, if_false):
    """Each kind doubles a 1 with every step."""
    g = Graph()
    p, (start, handle, step) = g.placeholder("p", None, bool), make(g)
    if nest == "loop":
        y = looped(g, start, [handle], step)
    elif nest == "cond":
        y = branched(g, p, start, [handle], step)
    elif nest == "loop-cond":
        y = looped(g, start, [handle, p], lambda x, h, p: branched(g, p, x, [h], step))
    else:
        y = branched(g, p, start, [handle], lambda x, h: g.op("Identity", looped(g, x, [h], step), after=[x]))
    for taken, expected in ((True, if_true), (False, if_false)):
        assert gk.compile(g.proto, ["p"], [y.name], target="reference")(taken) == expected


UPDATES = {
    "Assign": (lambda g, v, x: g.op("Assign", v, x), [10, 20]),
    "AssignSub": (lambda g, v, x: g.op("AssignSub", g.op("RefIdentity", v), x), [-9, -18]),
    "ScatterAdd": (lambda g, v, x: g.op("ScatterAdd", v, g.const([1, 1], np.int32), x), [1, 32]),
    "ScatterNdUpdate": (lambda g, v, x: g.op("ScatterNdUpdate", v, g.const([[1], [0]], np.int32), x), [20, 10]),
    "ApplyGradientDescent": (lambda g, v, x: g.op("ApplyGradientDescent", v, g.const(0.5), x), [-4, -8]),
}


@pytest.mark.parametrize("shape", [[2], None])
@pytest.mark.parametrize("name", UPDATES)
def test_each_call_updates_a_frozen_variable_afresh(name, shape):
    g, (update, expected) = Graph(), UPDATES[name]
    variable = g.const([1, 2])
    updated = update(g, variable, g.placeholder("x", shape))
    later = g.op("Neg", g.op("Identity", variable), after=[updated])
    known = g.op("Cast", g.op("IsVariableInitialized", variable, dtype=F32), DstT=F32)
    model = gk.compile(g.proto, ["x"], [updated.name, later.name, known.name], target="cpu" if shape else "reference")
    for _ in range(2):
        assert [y.tolist() for y in model([10, 20])] == [expected, [-n for n in expected], 1]


@pytest.mark.oracle
@pytest.mark.parametrize("resource", [False, True])
def test_a_batch_norm_and_a_loop_that_were_frozen_carelessly(resource):
    """Only the variables' nodes are replaced, as the first freezing scripts did."""
    tf = pytest.importorskip("tensorflow")
    v1 = tf.compat.v1
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default() as graph:
            x, training = v1.placeholder(tf.float32, None, "x"), v1.placeholder(tf.bool, None, "training")
            mean, w = (v1.Variable(value, use_resource=resource) for value in ([1.0, 2.0], [[0.5, 1.0], [2.0, 3.0]]))
            centre = tf.cond(training, lambda: tf.identity(v1.assign_sub(mean, tf.reduce_mean(x, 0))), mean.read_value)
            y = tf.while_loop(lambda i, _: i < 2, lambda i, y: (i + 1, y @ w + tf.gather(w, i)), [0, x - centre])[1]
            start = v1.global_variables_initializer()
    finally:
        v1.enable_control_flow_v2()
    rows, frozen_graph = np.float32([[1, 2], [3, 5]]), graph.as_graph_def()
    with v1.Session(graph=graph) as session:
        session.run(start)
        for variable, value in zip((mean, w), session.run([mean, w])):
            (node,) = (node for node in frozen_graph.node if node.name == variable.op.name)
            attrs = {"dtype": v1.AttrValue(type=1), "value": v1.AttrValue(tensor=tf.make_tensor_proto(value))}
            node.CopyFrom(v1.NodeDef(name=node.name, op="Const", attr=attrs))
        model = gk.compile(frozen_graph, ["x", "training"], [y.name])
        for flag in (False, True, True):
            session.run(start)
            np.testing.assert_allclose(model(rows, flag), session.run(y, {x: rows, training: flag}), rtol=1e-6)
