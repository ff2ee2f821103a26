"""Ops that need a graph around them: generators, maps, slices of variables, locks, functions and Grappler's own."""

import threading

import numpy as np
import pytest

import graphkiln as gk
from support.both_sessions import assert_like_tensorflow, outcome

pytestmark = pytest.mark.oracle
tf = pytest.importorskip("tensorflow")
v1, raw = tf.compat.v1, tf.raw_ops
BOTH = ("cpu", "reference")


@pytest.fixture(autouse=True)
def graph():
    with tf.Graph().as_default() as graph:
        yield graph


def runs(*steps, feeds=None, targets=BOTH):
    start = v1.global_variables_initializer()
    return assert_like_tensorflow(lambda s: [outcome(s, step, feeds) for step in (start, *steps)][1:], targets)


def test_a_generator_moves_its_state_on():
    g = tf.random.Generator.from_state([-3, 5, 7], "philox")
    state = {"resource": g.state.handle, "algorithm": 1}
    draws = [
        g.normal([3]),
        g.binomial([4, 2], [5.0, 200.0], [0.7, 0.4]),
        raw.StatefulTruncatedNormal(shape=[3], **state),
        raw.StatefulUniformInt(shape=[3], minval=-4, maxval=9, **state),
    ]
    runs(*draws, draws[0], g.state.read_value(), targets=["cpu"])


def test_truncated_normals_by_each_of_the_three_methods():
    bounds = {"minvals": [-3.0, 0.2, 4.0, -np.inf], "maxvals": [2.0, 0.4, np.inf, -2.0]}
    stateless = tf.random.stateless_parameterized_truncated_normal([3, 4], [1, 2], 0.5, 1.0, **bounds)
    stateful = raw.ParameterizedTruncatedNormal(shape=[9], means=0.0, stdevs=2.0, minvals=1.0, maxvals=9.0, seed=4)
    runs(stateless, stateful, stateful, targets=["cpu"])


def test_a_learned_sampler_favours_what_it_has_seen():
    sampled = list(
        tf.random.learned_unigram_candidate_sampler(tf.constant([[2], [2], [5]], "int64"), 1, 4, False, 7, 1)
    )
    runs(sampled, sampled, sampled, targets=["cpu"])


@pytest.mark.parametrize("use_resource", [False, True])
def test_slices_and_quotients_of_a_variable(use_resource):
    x, at = v1.Variable(np.arange(24.0).reshape(2, 3, 4), use_resource=use_resource), v1.placeholder("int32", [])
    steps = [x[1, ::-2].assign(np.ones((2, 4))), x[..., at].assign(-np.ones((2, 3))), x[:, 1:].assign(np.ones((3, 3)))]
    runs(*steps, v1.scatter_div(x, [1, 1], np.full((2, 3, 4), 3.0)), feeds={at: 2})


def test_a_temporary_variable_starts_afresh_in_each_trip_of_a_loop():
    def step(i, total):
        with tf.control_dependencies([i]):
            ref = raw.TemporaryVariable(shape=[2], dtype=tf.float32, var_name="sum")
        added = v1.assign_add(v1.assign(ref, total), [1.0, 2.0])
        return i + 1, raw.DestroyTemporaryVariable(ref=added, var_name="sum")

    v1.disable_control_flow_v2()
    try:
        total = tf.while_loop(lambda i, _: i < 3, step, [0, tf.ones([2])], parallel_iterations=1)[1]
    finally:
        v1.enable_control_flow_v2()
    np.testing.assert_array_equal(runs(total, total), [[4, 7]] * 2)


def test_maps_are_values_and_have_gradients():
    from tensorflow.python.ops import map_ops as maps

    x = v1.placeholder("float32", [2])
    one = maps.tensor_map_insert(maps.empty_tensor_map(), "a", x)
    two = maps.tensor_map_insert(one, "b", x * x)
    y = maps.tensor_map_lookup(two, "a", tf.float32) * maps.tensor_map_lookup(two, "b", tf.float32)
    facts = [maps.tensor_map_size(one), maps.tensor_map_has_key(maps.tensor_map_erase(two, "a", tf.float32), "a")]
    missing = maps.tensor_map_lookup(one, "b", tf.float32)
    runs([y, facts, tf.gradients(y, x), maps.tensor_map_stack_keys(one, tf.string)], missing, feeds={x: [2, 3]})


@pytest.mark.parametrize("target", BOTH)
def test_a_critical_section_keeps_threads_apart_and_outlives_a_failure(target):
    count, works, section = tf.Variable(0), v1.placeholder("bool", []), tf.CriticalSection()

    def increment():
        with tf.control_dependencies([tf.Assert(works, ["no"])]):
            return count.assign(count + 1)

    step = section.execute(increment)
    with gk.Session(target=target) as session:
        session.run(count.initializer)
        with pytest.raises(gk.errors.InvalidArgumentError) as kept:
            session.run(step, {works: False})
        threads = [
            threading.Thread(target=lambda: [session.run(step, {works: True}) for _ in range(200)]) for _ in "abc"
        ]
        for act in (threading.Thread.start, threading.Thread.join):
            list(map(act, threads))
        assert session.run(count.read_value()) == 600 and "assertion failed" in kept.value.message


def test_ops_that_call_functions():
    from tensorflow.python.framework.function import Defun
    from tensorflow.python.ops import functional_ops

    x, stride = v1.placeholder("float32", [None, 2]), v1.placeholder("int32", [])
    legacy = Defun(tf.float32, tf.int32, func_name="legacy")(lambda y, n: tf.nn.relu(y * y - 4) * tf.cast(n, "float32"))
    body = Defun(tf.int32, tf.float32, func_name="body")(lambda i, y: y * 0.5 + tf.cast(i, "float32"))
    row = tf.function(lambda y: tf.reduce_sum(y * y)).get_concrete_function(tf.TensorSpec([2]))
    mapped = raw.MapDefun(arguments=[x], captured_inputs=[], output_types=[tf.float32], output_shapes=[[]], f=row)
    loops = [
        functional_ops.For(*bounds, [x], body, rewrite_with_while=False) for bounds in ((9, 0, stride), (0, 9, stride))
    ]
    runs(tf.gradients(legacy(x, 3), x), mapped, *loops, feeds={x: [[1, 2], [3, 4], [5, 6]], stride: -4})


def test_what_grappler_makes_of_a_network(graph):
    from tensorflow.python.grappler import tf_optimizer

    rng = np.random.default_rng(0)
    x = v1.placeholder("float32", [2, 6, 6, 4], name="x")

    def weights(*shape):
        return rng.uniform(0.1, 1, shape).astype("f") * rng.choice(np.float32([-1, 1] if shape[1:] else [1]), shape)

    y = tf.nn.leaky_relu(tf.nn.bias_add(tf.nn.conv2d(x, weights(3, 3, 4, 4), 1, "SAME"), weights(4)), 0.3)
    y = tf.nn.conv2d(y, weights(1, 1, 4, 4), 2, "VALID")
    y = tf.nn.elu(v1.nn.fused_batch_norm(y, *(weights(4) for _ in range(4)), is_training=False)[0])
    y = tf.nn.relu6(tf.nn.bias_add(tf.reshape(y, [2, 36]) @ weights(36, 5), weights(5)))
    y = tf.identity(tf.sqrt(tf.abs(tf.sin(y))), name="y")
    graph.add_to_collection("train_op", y)
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.optimizers.extend(["arithmetic", "remap"])
    meta = v1.train.export_meta_graph()
    for node in meta.graph_def.node:
        node.device = "/job:localhost/replica:0/task:0/device:CPU:0"
    optimized = tf_optimizer.OptimizeGraph(config, meta)
    assert {"_FusedConv2D", "_FusedMatMul", "_UnaryOpsComposition"} <= {node.op for node in optimized.node}
    for node in optimized.node:  # as TensorFlow wrote them before 2.11
        node.attr.pop("TArgs", None)
    feed = weights(2, 6, 6, 4)
    (found,) = gk.compile(optimized, inputs=["x"], outputs=["y"]).run({"x": feed})
    np.testing.assert_allclose(found, v1.Session().run(y, {x: feed}), atol=2e-4)


def test_lists_with_unset_elements_or_mixed_ranks():
    kind, empty = (
        {"element_dtype": tf.float32},
        raw.TensorListReserve(element_shape=-1, num_elements=3, element_dtype=tf.float32),
    )
    one = raw.TensorListSetItem(input_handle=empty, index=1, item=tf.ones([3, 2]))
    joined = raw.TensorListConcatV2(input_handle=one, element_shape=[-1, 2], leading_dims=[2, 3, 4], **kind)
    mixed = raw.TensorListSetItem(input_handle=one, index=0, item=5.0)
    reads = [raw.TensorListGetItem(input_handle=mixed, index=i, element_shape=-1, **kind) for i in (0, 1)]
    runs(list(joined), reads, raw.TensorListStack(input_handle=mixed, element_shape=-1, **kind))
