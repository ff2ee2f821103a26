"""Optimisers, TensorLists and TensorArrays compared with TensorFlow."""

import inspect

import numpy as np
import pytest

import graphkiln as gk
from graphkiln.dialects.tf.lowering.registry import lowerings
from support.engines import TARGETS

pytestmark = pytest.mark.oracle
tf = pytest.importorskip("tensorflow")
v1 = tf.compat.v1

OPTIMIZERS = sorted(name for name in lowerings() if name.startswith(("ResourceApply", "ResourceSparseApply")))
SWITCHES = ("use_nesterov", "update_slots", "multiply_linear_by_lr")


def assert_same_runs(graph, steps, feeds=None):
    """Run each of `steps` in turn in one session of each engine."""
    config = v1.ConfigProto()
    config.graph_options.rewrite_options.disable_meta_optimizer = True
    with v1.Session(graph=graph, config=config) as session:
        expected = [session.run(step, feeds) for step in steps]
    for target in TARGETS:
        with gk.Session(graph, target=target) as session:
            found = [session.run(step, feeds) for step in steps]
        for got, want in zip(tf.nest.flatten(found), tf.nest.flatten(expected), strict=True):
            if want is not None:
                np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6, strict=True)


@pytest.mark.parametrize("op_type", OPTIMIZERS)
def test_optimizer(op_type):
    rng, make = np.random.default_rng(0), getattr(tf.raw_ops, op_type)
    inputs = inspect.signature(make).parameters
    handles = {a.name for a in tf.Graph().op_def_for_type(op_type).input_arg if a.type == tf.resource.as_datatype_enum}
    given = {"lr_power": -0.7, "global_step": np.int64(3), "indices": [2, 0, 2, 1], "l1": 0.2}
    with tf.Graph().as_default() as graph:
        # A centred RMSProp needs its mean square above the square of its mean.
        variables = {n: tf.Variable(rng.uniform(0.3, 0.5, (4, 3)).astype("f")) for n in inputs if n in handles}
        operands = {name: variable.handle for name, variable in variables.items()}
        for name, parameter in inputs.items():
            if name not in handles and parameter.default is parameter.empty:
                shape = (4, 3) if name in ("grad", "delta") else ()
                operands[name] = given.get(name, rng.uniform(-1 if shape else 0.6, 0.9, shape).astype("f"))
        updates = [make(**operands, **{name: on for name in SWITCHES if name in inputs}) for on in (False, True)]
        values = [variable.read_value() for variable in variables.values()]
        start = v1.global_variables_initializer()
    assert_same_runs(graph, [start, updates[0], values, updates[1], values])


def test_random_ops_go_on_from_where_they_stopped():
    with tf.Graph().as_default() as graph:
        draws = [
            tf.raw_ops.RandomUniform(shape=[5], dtype=tf.float32, seed=1, seed2=2),
            tf.raw_ops.TruncatedNormal(shape=[3], dtype=tf.float64, seed=3, seed2=4),
            tf.raw_ops.RandomShuffle(value=tf.range(7), seed=5, seed2=6),
            tf.raw_ops.Multinomial(logits=[[0.0, 1.0, 0.5]], num_samples=9, seed=7, seed2=8),
        ]
    assert_same_runs(graph, [draws] * 3)


def rows_of_growing_length(x):
    def step(i, array):
        return i + 1, array.write(i, x[: i + 1])

    array = tf.TensorArray(x.dtype, 0, dynamic_size=True, infer_shape=False)
    return tf.while_loop(lambda i, _: i < tf.shape(x)[0], step, [0, array])[1].concat()


def split_and_rejoin(x):
    array = tf.TensorArray(x.dtype, 2, infer_shape=False, clear_after_read=False).split(x, [1, tf.shape(x)[0] - 1])
    return array.concat() * tf.reduce_sum(array.read(0))


def split_and_grow(x):
    array = tf.TensorArray(x.dtype, 2, dynamic_size=True, infer_shape=False).split(x, [1, tf.shape(x)[0] - 1])
    return array.write(2, x[:1] * 2).concat()


def split_and_use_one_part(x):
    return tf.TensorArray(x.dtype, 3, infer_shape=False).split(x, [1, 2, tf.shape(x)[0] - 3]).read(1)


def scatter_and_gather(x):
    return tf.TensorArray(x.dtype, 6, element_shape=[3]).scatter([4, 0, 5, 2], x).gather([5, 1, 4])


def map_with_a_branch(x):
    return tf.map_fn(lambda row: tf.cond(row[0] > 0, lambda: row * row, lambda: tf.sin(row)), x)


def branch(x):
    return tf.cond(x[0, 0] > 0, lambda: tf.tanh(x * x) * x, lambda: tf.sin(x[:2]) * x[1])


def loop_in_a_branch_in_a_loop(x):
    def inner(count, y):
        return tf.while_loop(lambda j, _: j < count, lambda j, z: (j + 1, tf.tanh(z) * x), [0, y])[1]

    def outer(i, y):
        return i + 1, tf.cond(tf.equal(i % 2, 0), lambda: inner(i, y), lambda: y * y)

    return tf.while_loop(lambda i, _: i < 5, outer, [0, x])[1]


def scan(x):
    return tf.scan(lambda total, row: tf.tanh(total) + row, x)


def growing_tensor(x):
    def step(i, rows):
        return i + 1, tf.concat([rows, rows[-1:] * x[i]], 0)

    invariants = [tf.TensorShape([]), tf.TensorShape([None, 3])]
    return tf.while_loop(lambda i, _: i < 3, step, [0, x], shape_invariants=invariants)[1]


@pytest.fixture(params=["v1", "v2"])
def control_flow(request):
    (v1.disable_control_flow_v2 if request.param == "v1" else v1.enable_control_flow_v2)()
    yield request.param
    v1.enable_control_flow_v2()


@pytest.mark.parametrize("shape", [[4, 3], [None, None]])
@pytest.mark.parametrize(
    "build",
    [
        rows_of_growing_length,
        split_and_rejoin,
        split_and_grow,
        split_and_use_one_part,
        scatter_and_gather,
        map_with_a_branch,
        branch,
        loop_in_a_branch_in_a_loop,
        scan,
        growing_tensor,
    ],
)
def test_lists_and_their_gradients(control_flow, build, shape):
    with tf.Graph().as_default() as graph:
        x = v1.placeholder(tf.float32, shape)
        fetches = [build(tf.ensure_shape(x, [None, 3]) if build is growing_tensor else x)]
        fetches.append(tf.convert_to_tensor(tf.gradients(tf.square(fetches[0]), x)[0]))
    assert_same_runs(graph, [fetches], {x: np.random.default_rng(0).normal(size=(4, 3)).astype("f")})


@pytest.mark.parametrize(("left", "right"), [((2, 3), (2, 3)), ((1, 3), (4, 1)), ((1, 1), (0, 3)), ((1, 1), (1, 1))])
def test_gradients_undo_a_broadcast_without_leaving_compiled_code(left, right):
    with tf.Graph().as_default() as graph:
        x, y, z = (v1.placeholder(tf.float32, [None] * rank) for rank in (2, 2, 1))
        gradients = tf.gradients(tf.reduce_mean(tf.reduce_sum(tf.square(x * y + z), 1)), [x, y, z])
    rng = np.random.default_rng(0)
    assert_same_runs(
        graph, [gradients], {t: rng.normal(size=s).astype("f") for t, s in ((x, left), (y, right), (z, 1))}
    )
    model = gk.compile(graph, outputs=[gradient.name for gradient in gradients], target="reference")
    assert "prim.host" not in model.ir("prim")
